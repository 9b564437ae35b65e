//! Forking the runner and putting it under confinement.

use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::process::Pid;

use super::{exit, runner, wait_for_exit, wire};
use crate::confine::{self, Attempt};
use crate::enforcement::{KernelLimits, Mechanisms};
use crate::sandbox::{Confinement, Setup};
use crate::{Network, protect, proxy};

/// A runner that is confined and serving.
pub struct Started {
    pub pid: Pid,
    /// The proxy's listener if there is one, then whatever the confinement needs the keeper to serve.
    pub descriptors: Vec<OwnedFd>,
}

/// A runner that waits for its setup, and exits if the link closes first.
pub struct Forked {
    pid: Pid,
    link: UnixStream,
    attempt: Attempt,
}

/// Tries the strongest confinement first. `early` is used only if it is just what would be tried.
pub fn runner(
    control: &UnixStream,
    setup: &Setup,
    lock: Option<&File>,
    mut early: Option<Forked>,
) -> Result<Started, String> {
    let attempts = confine::attempts(setup.confinement.as_ref());
    early.take_if(|early| attempts.first() != Some(&early.attempt)).into_iter().for_each(Forked::dismiss);
    let mut outcome = Err(String::new());
    for attempt in attempts {
        outcome = outcome.or_else(|_| {
            let forked = early.take().map_or_else(|| Forked::new(control, attempt), Ok);
            forked.and_then(|forked| forked.start(setup, lock)).map_err(|error| error.to_string())
        });
    }
    outcome
}

impl Forked {
    /// Makes the namespaces that a task has by default, before its setup is known.
    pub fn early(control: &UnixStream) -> Option<Forked> {
        let usual = Confinement { network: Network::Off, limits: KernelLimits::NONE, seeds: Vec::new() };
        Forked::new(control, *confine::attempts(Some(&usual)).first()?).ok()
    }

    fn new(control: &UnixStream, attempt: Attempt) -> io::Result<Forked> {
        let (link, theirs) = UnixStream::pair()?;
        let Some(pid) = attempt.fork()? else {
            drop(link);
            exit(become_runner(control, attempt, theirs))
        };
        Ok(Forked { pid, link, attempt })
    }

    fn start(self, setup: &Setup, lock: Option<&File>) -> io::Result<Started> {
        match self.confine(setup, lock) {
            Ok(descriptors) => Ok(Started { pid: self.pid, descriptors }),
            Err(error) => {
                self.dismiss();
                Err(error)
            }
        }
    }

    fn confine(&self, setup: &Setup, lock: Option<&File>) -> io::Result<Vec<OwnedFd>> {
        if let Some(scratch) = &setup.scratch {
            protect::snapshot(scratch, &setup.workdir, &setup.rules, self.attempt.locks_paths())?;
        }
        (&self.link).write_all(&wire::frame(setup)?)?;
        lock.iter().try_for_each(|lock| wire::send_descriptors(&self.link, &[lock.as_fd()]))?;
        wire::read_frame::<Result<(), String>>(&self.link)?.map_err(io::Error::other)?;
        Ok(wire::receive_descriptors(&self.link).unwrap_or_default())
    }

    fn dismiss(self) {
        drop(self.link);
        wait_for_exit(self.pid);
    }
}

fn become_runner(control: &UnixStream, attempt: Attempt, mut keeper: UnixStream) -> io::Result<()> {
    let begun = attempt.begin();
    let mut setup: Setup = wire::read_frame(&keeper)?;
    // Held here too, so that it outlasts a killed keeper for as long as the task's processes do.
    let lock = setup.scratch.as_ref().map(|_| wire::receive_descriptors(&keeper));
    let _lock = lock.map(|lock| lock.ok_or(io::ErrorKind::UnexpectedEof)).transpose()?;
    let entered = begun.and_then(|()| enter(&mut setup, attempt));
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
    attempt.isolate(setup)?;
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
