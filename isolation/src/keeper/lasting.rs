//! The owner's ends of a lasting process: pipes, or a terminal.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::thread;

use portable_pty::{PtySize, native_pty_system};
use rustix::fs::{Mode, OFlags};
use tokio::net::unix::pipe;

use super::Client;
use crate::{Command, Error, Piped};

impl Client {
    pub async fn spawn(&self, command: &Command) -> Result<Piped, Error> {
        let ((input, stdin), (stdout, output), (stderr, errors)) = (io::pipe()?, io::pipe()?, io::pipe()?);
        Ok(Piped {
            process: self.start(command, false, [input.as_fd(), output.as_fd(), errors.as_fd()]).await?,
            stdin: Box::new(pipe::Sender::from_owned_fd(stdin.into())?),
            stdout: Box::new(pipe::Receiver::from_owned_fd(stdout.into())?),
            stderr: Box::new(pipe::Receiver::from_owned_fd(stderr.into())?),
        })
    }

    pub async fn spawn_on_terminal(&self, command: &Command, rows: u16, cols: u16) -> Result<Piped, Error> {
        let failed = |error| Error::Spawn(format!("cannot open a terminal: {error}"));
        let pair =
            native_pty_system().openpty(PtySize { rows, cols, ..PtySize::default() }).map_err(failed)?;
        let path = pair.master.tty_name().ok_or_else(|| io::Error::other("the terminal has no name"))?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let theirs: OwnedFd = rustix::fs::open(&path, flags, Mode::empty()).map_err(io::Error::from)?;
        let process = self.start(command, true, [theirs.as_fd(); 3]).await?;

        // A terminal blocks, so a thread for each direction joins it to a pipe that does not.
        let (screen, keys) = (pair.master.try_clone_reader(), pair.master.take_writer());
        let ((output, shown), (typed, input)) = (io::pipe()?, io::pipe()?);
        relay(screen.map_err(failed)?, shown)?;
        relay(typed, keys.map_err(failed)?)?;
        Ok(Piped {
            process,
            stdin: Box::new(pipe::Sender::from_owned_fd(input.into())?),
            stdout: Box::new(pipe::Receiver::from_owned_fd(output.into())?),
            stderr: Box::new(tokio::io::empty()),
        })
    }
}

fn relay(mut from: impl Read + Send + 'static, mut to: impl Write + Send + 'static) -> io::Result<()> {
    thread::Builder::new().spawn(move || io::copy(&mut from, &mut to)).map(drop)
}
