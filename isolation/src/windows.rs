//! Commands on Windows: never confined, each in a job object that dies with this process.

use std::fs::File;
use std::io::{self, Read};
use std::process::Stdio;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use process_wrap::tokio::{ChildWrapper, CommandWrap, JobObject, KillOnDrop};
use tokio::sync::{mpsc, watch};

use crate::enforcement::Mechanisms;
use crate::sandbox::Setup;
use crate::{Command, Error, Exit, Piped, Process, protect};

/// How long output may trail the shell's exit while a background process holds the pipe.
const LINGER: Duration = Duration::from_millis(50);

pub struct Launch;

pub struct Client {
    setup: Setup,
    /// Finished commands, whose jobs hold what they left running.
    jobs: Mutex<Vec<Box<dyn ChildWrapper>>>,
    lock: Mutex<Option<File>>,
    /// Tells lasting processes to end.
    sweeps: watch::Sender<()>,
}

impl Client {
    pub fn launch() -> Result<Launch, Error> {
        Ok(Launch)
    }

    pub fn new(_: Launch, setup: Setup) -> Result<Client, Error> {
        Ok(Client { setup, jobs: Mutex::default(), lock: Mutex::default(), sweeps: watch::Sender::new(()) })
    }

    pub async fn ready(&self) -> Result<Mechanisms, Error> {
        if self.setup.confinement.is_some() {
            return Err(Error::CannotConfine("midwatch has no sandbox for Windows".to_owned()));
        }
        if let Some(scratch) = &self.setup.scratch {
            let lock = File::options().append(true).read(true).create(true).open(scratch.lock())?;
            let locked = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock));
            *guard(&self.lock) = Some(locked.await.map_err(io::Error::other)??);
            protect::restore(scratch);
            protect::snapshot(scratch, &self.setup.workdir, &self.setup.rules, false)?;
        }
        Ok(Mechanisms::default())
    }

    pub async fn run(&self, command: &Command, on_output: &mut dyn FnMut(&[u8])) -> Result<Exit, Error> {
        let (reader, writer) = io::pipe()?;
        let mut job = self.start(command, [Stdio::null(), writer.try_clone()?.into(), writer.into()])?;
        let mut output = read_in_background(reader);
        let mut deadline = std::pin::pin!(tokio::time::sleep(command.timeout.unwrap_or(Duration::MAX)));
        let exit = loop {
            tokio::select! {
                Some(bytes) = output.recv() => on_output(&bytes),
                status = job.inner_mut().wait() => break Exit::Code(status?.code().unwrap_or(1)),
                () = &mut deadline => break job.start_kill().map(|()| Exit::TimedOut)?,
            }
        };
        let rest = async {
            while let Some(bytes) = output.recv().await {
                on_output(&bytes);
            }
        };
        let _ = tokio::time::timeout(LINGER, rest).await;
        guard(&self.jobs).push(job);
        Ok(exit)
    }

    pub async fn spawn(&self, command: &Command) -> Result<Piped, Error> {
        let mut job = self.start(command, [(); 3].map(|()| Stdio::piped()))?;
        let pipes = job.stdin().take().zip(job.stdout().take()).zip(job.stderr().take());
        let ((stdin, stdout), stderr) = pipes.ok_or_else(|| io::Error::other("the process has no pipes"))?;
        let mut sweeps = self.sweeps.subscribe();
        let process = Process::new(async move {
            let status = tokio::select! {
                status = job.inner_mut().wait() => status.ok(),
                _ = sweeps.changed() => None,
            };
            Exit::Code(status.and_then(|status| status.code()).unwrap_or(1))
        });
        Ok(Piped { process, stdin: Box::new(stdin), stdout: Box::new(stdout), stderr: Box::new(stderr) })
    }

    pub async fn spawn_on_terminal(&self, _: &Command, _rows: u16, _cols: u16) -> Result<Piped, Error> {
        Err(Error::Spawn("midwatch has no terminal for tasks on Windows".to_owned()))
    }

    fn start(
        &self,
        command: &Command,
        [input, output, errors]: [Stdio; 3],
    ) -> Result<Box<dyn ChildWrapper>, Error> {
        let mut shell = tokio::process::Command::new("sh");
        shell
            .args(["-c", "--", &command.line])
            .current_dir(self.setup.workdir.join(command.cwd.as_deref().unwrap_or(&self.setup.workdir)));
        // Few programs start without the system's own variables.
        let system = ["SystemRoot", "ComSpec", "PATHEXT"]
            .into_iter()
            .filter_map(|name| Some((name, std::env::var_os(name)?)));
        shell.env_clear().envs(system).envs(command.env.as_ref().unwrap_or(&self.setup.env));
        shell.envs(&command.added_env).stdin(input).stdout(output).stderr(errors);
        CommandWrap::from(shell).wrap(KillOnDrop).wrap(JobObject).spawn().map_err(|error| {
            Error::Spawn(format!("{error}; `sh` comes with Git for Windows and must be on PATH"))
        })
    }

    pub async fn end_processes(&self) -> Result<(), Error> {
        self.sweeps.send_replace(());
        let jobs = std::mem::take(&mut *guard(&self.jobs));
        for mut job in jobs {
            job.start_kill()?;
        }
        Ok(())
    }

    pub async fn close(self) {
        let _ = self.end_processes().await;
        if guard(&self.lock).is_some() {
            self.setup.scratch.iter().for_each(protect::restore);
        }
    }
}

fn guard<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Goes on reading after the receiver has gone, so that background processes never block.
fn read_in_background(mut pipe: io::PipeReader) -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel(4);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = pipe.read(&mut buffer) {
            let _ = sender.blocking_send(buffer[..length].to_vec());
        }
    });
    receiver
}
