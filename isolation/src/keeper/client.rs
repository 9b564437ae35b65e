//! The owner's side of the keeper.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Child, Stdio};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;

use super::wire::{self, Reply, Request};
use crate::enforcement::Mechanisms;
use crate::sandbox::Setup;
use crate::{Command, Error, Exit, Process};

const MAX_REPLY: u64 = 64 << 10;
/// What a shell exits with when it cannot start a program.
const CANNOT_RUN: i32 = 126;

static SPARE: Mutex<Option<Keeper>> = Mutex::new(None);

/// One keeper process.
pub struct Keeper {
    control: UnixStream,
    child: Option<Child>,
}

impl Keeper {
    fn spawn(option: Option<&str>) -> Result<Keeper, Error> {
        let (control, theirs) = UnixStream::pair()?;
        let child = process::Command::new(own_program()?)
            .arg0("midwatch")
            .arg(super::ARGUMENT)
            .args(option)
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Keeper { control, child: Some(child) })
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = self.control.shutdown(Shutdown::Both);
        if let Some(mut child) = self.child.take() {
            let _ = std::thread::Builder::new().spawn(move || child.wait());
        }
    }
}

pub struct Client {
    setup: Vec<u8>,
    /// Replaced when found dead: without namespaces a task can kill the process that runs its commands.
    keeper: Mutex<Arc<Keeper>>,
}

impl Client {
    pub fn launch_spare() {
        let keeper = Keeper::spawn(Some(super::SPARE)).ok();
        *SPARE.lock().unwrap_or_else(PoisonError::into_inner) = keeper;
    }

    /// Starts a keeper, which loads while the caller works out the setup.
    pub fn launch() -> Result<Keeper, Error> {
        SPARE.lock().unwrap_or_else(PoisonError::into_inner).take().map_or_else(|| Keeper::spawn(None), Ok)
    }

    pub fn new(keeper: Keeper, setup: Setup) -> Result<Client, Error> {
        let setup = wire::frame(&setup)?;
        (&keeper.control).write_all(&setup)?;
        Ok(Client { setup, keeper: Mutex::new(Arc::new(keeper)) })
    }

    pub async fn ready(&self) -> Result<Mechanisms, Error> {
        match self.ask(&Request::Ready, &[]).await? {
            Some(Reply::Ready(mechanisms)) => Ok(mechanisms),
            other => Err(failure(other)),
        }
    }

    pub async fn end_processes(&self) -> Result<(), Error> {
        match self.ask(&Request::EndProcesses, &[]).await? {
            Some(Reply::Ended | Reply::CannotConfine(_)) => Ok(()),
            // The next keeper is ready only when the processes of the last are dead.
            _ => self.ready().await.map(drop),
        }
    }

    pub async fn run(&self, command: &Command, on_output: &mut dyn FnMut(&[u8])) -> Result<Exit, Error> {
        let (reader, writer) = io::pipe()?;
        let reader = OwnedFd::from(reader);
        let mut output = pipe::Receiver::from_owned_fd(reader.try_clone()?)?;
        let mut channel =
            self.send(&Request::Run(command.clone()), &[reader.as_fd(), writer.as_fd()]).await?;
        let mut buffer = Vec::with_capacity(64 << 10);
        let reply = {
            let mut reply = std::pin::pin!(channel.reply());
            loop {
                buffer.clear();
                // `writer` is still open here, so the pipe never reports its end.
                tokio::select! {
                    biased;
                    reply = &mut reply => break reply,
                    read = output.read_buf(&mut buffer) => read.map(|_| on_output(&buffer))?,
                }
            }
        };
        // Only what is there now, since a background process may go on writing for ever.
        buffer.resize(rustix::io::ioctl_fionread(&reader).map_err(io::Error::from)? as usize, 0);
        if let Ok(length @ 1..) = rustix::io::read(&reader, &mut buffer[..]) {
            on_output(&buffer[..length]);
        }
        match reply {
            Some(Reply::Exited(exit)) => Ok(exit),
            None => Ok(Exit::Signal(libc::SIGKILL)),
            other => Err(failure(other)),
        }
    }

    pub(super) async fn start(
        &self,
        command: &Command,
        on_terminal: bool,
        streams: [BorrowedFd<'_>; 3],
    ) -> Result<Process, Error> {
        // It does not hold on to the keeper, so that the sandbox can close while the process lives.
        let Channel { mut stream, .. } =
            self.send(&Request::Start { command: command.clone(), on_terminal }, &streams).await?;
        Ok(Process::new(async move {
            match read_reply(&mut stream).await {
                Ok(Reply::Exited(exit)) => exit,
                Ok(_) => Exit::Code(CANNOT_RUN),
                Err(_) => Exit::Signal(libc::SIGKILL),
            }
        }))
    }

    /// Returns once the keeper has ended everything and exited.
    pub async fn close(self) {
        let keeper = self.keeper.into_inner().unwrap_or_else(PoisonError::into_inner);
        let Some(mut keeper) = Arc::into_inner(keeper) else { return };
        let _ = keeper.control.shutdown(Shutdown::Both);
        let stdout = keeper.child.as_mut().and_then(|child| child.stdout.take());
        if let Some(Ok(mut stdout)) = stdout.map(|stdout| pipe::Receiver::from_owned_fd(stdout.into())) {
            let _ = stdout.read(&mut [0]).await;
        }
    }

    async fn ask(&self, request: &Request, descriptors: &[BorrowedFd<'_>]) -> Result<Option<Reply>, Error> {
        Ok(self.send(request, descriptors).await?.reply().await)
    }

    async fn send(&self, request: &Request, descriptors: &[BorrowedFd<'_>]) -> Result<Channel, Error> {
        let frame = wire::frame(request).map_err(|error| Error::Spawn(error.to_string()))?;
        let (mut ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        // Nearly every request fits at once, and then the keeper never waits for us.
        let written = ours.write(&frame)?;
        let keeper = self.deliver(&[&[theirs.as_fd()], descriptors].concat())?;
        drop(theirs);
        let mut stream = tokio::net::UnixStream::from_std(ours)?;
        stream.write_all(&frame[written..]).await?;
        Ok(Channel { stream, keeper })
    }

    fn deliver(&self, descriptors: &[BorrowedFd]) -> Result<Arc<Keeper>, Error> {
        let mut keeper = self.keeper.lock().unwrap_or_else(PoisonError::into_inner);
        if wire::send_descriptors(&keeper.control, descriptors).is_err() {
            *keeper = Arc::new(Client::launch()?);
            (&keeper.control).write_all(&self.setup)?;
            wire::send_descriptors(&keeper.control, descriptors)?;
        }
        Ok(Arc::clone(&keeper))
    }
}

struct Channel {
    stream: tokio::net::UnixStream,
    keeper: Arc<Keeper>,
}

impl Channel {
    /// `None` when the keeper died first.
    async fn reply(&mut self) -> Option<Reply> {
        let reply = read_reply(&mut self.stream).await;
        reply.inspect_err(|_| drop(self.keeper.control.shutdown(Shutdown::Both))).ok()
    }
}

async fn read_reply(stream: &mut tokio::net::UnixStream) -> io::Result<Reply> {
    let mut bytes = Vec::new();
    let _ = stream.take(MAX_REPLY).read_to_end(&mut bytes).await;
    wire::read_frame(&bytes[..])
}

fn failure(reply: Option<Reply>) -> Error {
    match reply {
        Some(Reply::CannotConfine(why)) => Error::CannotConfine(why),
        Some(Reply::CannotSpawn(why)) => Error::Spawn(why),
        _ => Error::Keeper(io::Error::other("it ended without an answer")),
    }
}

/// On Linux this is the running program even after its file was replaced or deleted.
fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}
