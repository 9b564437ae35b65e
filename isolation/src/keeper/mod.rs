//! The keeper: our own program, executed again, which outlives its owner just long enough to clean up.

mod client;
mod processes;
mod runner;
mod signals;
mod wire;

use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;

pub(crate) use self::client::Client;
use crate::sandbox::{Mechanisms, Setup};

pub(crate) const ARGUMENT: &str = "--keep-task-processes";

pub(crate) fn serve() -> ! {
    // SAFETY: the owner passed the control socket as stdin, and nothing else here uses that.
    let control = unsafe { UnixStream::from_raw_fd(0) };
    std::process::exit(i32::from(keep(control).is_err()))
}

fn keep(control: UnixStream) -> io::Result<()> {
    rustix::process::setsid()?;
    let setup: Setup = wire::read_frame(&control)?;
    let lock = setup.scratch.as_ref().map(|scratch| File::create(scratch.lock())).transpose()?;
    lock.iter().try_for_each(File::lock)?;
    if setup.confinement.is_some() {
        runner::refuse(&control, "this system offers no confinement");
        return Ok(());
    }
    runner::serve(&control, &setup, Mechanisms::default())
}

fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
}
