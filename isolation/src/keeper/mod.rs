//! The keeper: our own program, executed again, which outlives its owner just long enough to clean up.
//!
//! It stays unconfined, holds the task's lock, serves the proxy and restores protected paths. Its child, the
//! runner, confines itself and starts the commands. Either ends all the rest when the other dies.

mod client;
mod lasting;
pub(crate) mod processes;
mod runner;
mod signals;
mod start;
mod wire;

use std::fs::{self, File};
use std::io;
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

pub(crate) use self::client::Client;
use self::signals::Signals;
use self::start::{Forked, Started};
use crate::sandbox::Setup;
use crate::{Network, protect, proxy};

pub(crate) const ARGUMENT: &str = "--keep-task-processes";
/// Follows `ARGUMENT` when the setup is still a while off.
const SPARE: &str = "--spare";

pub(crate) fn serve() -> ! {
    // SAFETY: the owner passed the control socket as stdin, and nothing else here uses that.
    let control = unsafe { UnixStream::from_raw_fd(0) };
    exit(keep(control))
}

fn exit(outcome: io::Result<()>) -> ! {
    // SAFETY: ends the process. It skips exit handlers, which a forked child must not run.
    unsafe { libc::_exit(outcome.is_err().into()) }
}

fn keep(control: UnixStream) -> io::Result<()> {
    rustix::process::setsid()?;
    close_inherited_descriptors();
    adopt_orphans();
    let early = std::env::args_os().any(|argument| argument == SPARE).then(|| Forked::early(&control));
    let setup: Setup = wire::read_frame(&control)?;
    let lock = setup.scratch.as_ref().map(|scratch| File::create(scratch.lock())).transpose()?;
    lock.iter().try_for_each(File::lock)?;
    let signals = Signals::catch()?;
    // Only a keeper that was killed leaves a snapshot behind.
    setup.scratch.iter().for_each(protect::restore);

    match start::runner(&control, &setup, lock.as_ref(), early.flatten()) {
        Ok(runner) => {
            // From here on the owner learns of the runner's death from its socket.
            drop(control);
            let pid = runner.pid;
            if serve_runner(runner, &setup).is_err() {
                let _ = kill_process(pid, Signal::KILL);
            }
            wait_for_exit(pid);
            runner::end_descendants(&signals, Duration::ZERO);
        }
        Err(why) => runner::refuse(&control, &why),
    }
    setup.scratch.iter().for_each(protect::restore);
    Ok(())
}

fn serve_runner(runner: Started, setup: &Setup) -> io::Result<()> {
    let mut descriptors = runner.descriptors.into_iter();
    if let Some(Network::Hosts(hosts)) =
        setup.confinement.as_ref().map(|confinement| confinement.network.clone())
    {
        let listener = descriptors.next().ok_or(io::ErrorKind::NotConnected)?;
        thread::Builder::new().spawn(move || proxy::serve(listener.into(), hosts))?;
    }
    #[cfg(target_os = "linux")]
    if let Some(requests) = descriptors.next() {
        thread::Builder::new().spawn(move || crate::confine::vet_signals(&requests, runner.pid))?;
    }
    Ok(())
}

/// A stopped runner could not notice that the owner has gone, so it is never left stopped.
fn wait_for_exit(runner: Pid) {
    while rustix::io::retry_on_intr(|| waitpid(Some(runner), WaitOptions::UNTRACED))
        .is_ok_and(|found| found.is_some_and(|(_, status)| status.stopped()))
    {
        let _ = kill_process(runner, Signal::CONT);
    }
}

/// What the owner inherited without close-on-exec would be a way out of the sandbox.
fn close_inherited_descriptors() {
    let entries = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: nothing in this process owns a descriptor above stderr yet.
        unsafe { libc::close(descriptor) };
    }
}

fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
}
