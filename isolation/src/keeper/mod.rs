//! The keeper: our own program, executed again, which outlives its owner just long enough to clean up.
//!
//! It stays unconfined, holds the task's lock, serves the proxy and restores protected paths. Its child, the
//! runner, confines itself and starts the commands. Either ends all the rest when the other dies.

mod client;
mod lasting;
pub(crate) mod processes;
mod runner;
mod signals;
mod wire;

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

pub(crate) use self::client::Client;
use self::signals::Signals;
use crate::confine::{self, Attempt};
use crate::enforcement::Mechanisms;
use crate::sandbox::Setup;
use crate::{Network, protect, proxy};

pub(crate) const ARGUMENT: &str = "--keep-task-processes";

/// A runner that is confined and serving.
struct Started {
    pid: Pid,
    /// The proxy's listener if there is one, then whatever the confinement needs the keeper to serve.
    descriptors: Vec<OwnedFd>,
}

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
    let setup: Setup = wire::read_frame(&control)?;
    let lock = setup.scratch.as_ref().map(|scratch| File::create(scratch.lock())).transpose()?;
    lock.iter().try_for_each(File::lock)?;
    let signals = Signals::catch()?;
    // Only a keeper that was killed leaves a snapshot behind.
    setup.scratch.iter().for_each(protect::restore);

    match start_runner(&control, &setup) {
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

/// Tries the strongest confinement first.
fn start_runner(control: &UnixStream, setup: &Setup) -> Result<Started, String> {
    let mut outcome = Err(String::new());
    for attempt in confine::attempts(setup.confinement.as_ref()) {
        outcome = outcome.or_else(|_| try_runner(control, setup, attempt).map_err(|error| error.to_string()));
    }
    outcome
}

fn try_runner(control: &UnixStream, setup: &Setup, attempt: Attempt) -> io::Result<Started> {
    if let Some(scratch) = &setup.scratch {
        protect::snapshot(scratch, &setup.workdir, &setup.rules, attempt.locks_paths())?;
    }
    let (ours, theirs) = UnixStream::pair()?;
    let Some(pid) = attempt.fork()? else {
        drop(ours);
        exit(become_runner(control, setup.clone(), attempt, theirs))
    };
    drop(theirs);
    let report =
        wire::read_frame::<Result<(), String>>(&ours).and_then(|report| report.map_err(io::Error::other));
    report.inspect_err(|_| wait_for_exit(pid))?;
    Ok(Started { pid, descriptors: wire::receive_descriptors(&ours).unwrap_or_default() })
}

fn become_runner(
    control: &UnixStream,
    mut setup: Setup,
    attempt: Attempt,
    mut keeper: UnixStream,
) -> io::Result<()> {
    let entered = enter(&mut setup, attempt);
    keeper.write_all(&wire::frame(&entered.as_ref().map(drop).map_err(ToString::to_string))?)?;
    let (mechanisms, descriptors) = entered?;
    if !descriptors.is_empty() {
        wire::send_descriptors(&keeper, &descriptors.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
    }
    drop((keeper, descriptors));
    runner::serve(control, &setup, mechanisms)
}

fn enter(setup: &mut Setup, attempt: Attempt) -> io::Result<(Mechanisms, Vec<OwnedFd>)> {
    let mut descriptors = Vec::new();
    let Some(confinement) = setup.confinement.clone() else {
        return Ok((Mechanisms::default(), descriptors));
    };
    attempt.isolate(setup, &confinement)?;
    let mut proxy_port = None;
    if let Network::Hosts(hosts) = &confinement.network {
        // Made here, it listens on the task's loopback, while the keeper connects from the machine's.
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = listener.local_addr()?.port();
        setup.env.extend(proxy::variables(port, hosts));
        descriptors.push(listener.into());
        proxy_port = Some(port);
    }
    let mechanisms = attempt.restrict(setup, &confinement, proxy_port, &mut descriptors)?;
    // A task that has spoilt its own home folder only loses these conveniences.
    confinement.seeds.iter().for_each(|seed| drop(seed.plant()));
    Ok((mechanisms, descriptors))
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
        thread::Builder::new().spawn(move || confine::vet_signals(&requests, runner.pid))?;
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
