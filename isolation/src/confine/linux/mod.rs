//! Confinement by Landlock and seccomp, inside namespaces where those work.

mod landlock;
mod mounts;
mod seccomp;
mod signals;

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::{fs, io};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{DumpableBehavior, Gid, Pid, Uid, getegid, geteuid};
use rustix::thread::{CapabilitySet, CapabilitySets};

pub(crate) use self::signals::vet as vet_signals;
use super::checked;
use crate::Network;
use crate::enforcement::Mechanisms;
use crate::rules::Access;
use crate::sandbox::{Confinement, Setup};

/// The devices that every task may use.
const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Attempt {
    /// The `CLONE_NEW` flags; none for a plain child.
    namespaces: libc::c_int,
    private_network: bool,
    user: Uid,
    group: Gid,
}

pub(crate) fn attempts(confinement: Option<&Confinement>) -> Vec<Attempt> {
    let mut choices = Vec::new();
    if confinement.is_some_and(|confinement| confinement.limits.namespaces) {
        let flags = libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC;
        // In a user namespace, root would lose its say over files that other users own.
        choices.extend(geteuid().is_root().then_some(flags));
        choices.push(flags | libc::CLONE_NEWUSER);
    }
    let private_network = confinement.is_some_and(|confinement| confinement.network != Network::On);
    choices
        .into_iter()
        .chain([0])
        .map(|namespaces| Attempt { namespaces, private_network, user: geteuid(), group: getegid() })
        .collect()
}

impl Attempt {
    pub fn locks_paths(self) -> bool {
        self.namespaces != 0
    }

    /// `None` in the child.
    pub fn fork(self) -> io::Result<Option<Pid>> {
        if self.namespaces == 0 {
            return super::fork();
        }
        let flags = libc::c_long::from(self.namespaces | libc::SIGCHLD);
        // SAFETY: with no new stack this is a fork, and the keeper has a single thread.
        checked(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })
            .map(|pid| Pid::from_raw(pid as i32))
    }

    pub fn begin(self) -> io::Result<()> {
        if self.namespaces & libc::CLONE_NEWUSER != 0 {
            fs::write("/proc/self/setgroups", "deny")?;
            fs::write("/proc/self/uid_map", format!("{0} {0} 1", self.user.as_raw()))?;
            fs::write("/proc/self/gid_map", format!("{0} {0} 1", self.group.as_raw()))?;
        }
        if self.namespaces != 0 && self.private_network { enter_private_network() } else { Ok(()) }
    }

    pub fn isolate(self, setup: &mut Setup) -> io::Result<()> {
        // So that no command can join the keeper's process group.
        rustix::process::setsid()?;
        if let Some(scratch) = setup.scratch.as_ref().filter(|_| self.namespaces != 0) {
            mounts::enter_private_root(&setup.rules, scratch)?;
            if setup.rules.access(Path::new("/tmp")) == Access::Hidden {
                // The same folder by a short name, which leaves room in a socket's address.
                setup.env.insert("TMPDIR".to_owned(), "/tmp".to_owned());
            }
        }
        Ok(())
    }

    pub fn restrict(
        self,
        setup: &Setup,
        confinement: &Confinement,
        proxy_port: Option<u16>,
        for_keeper: &mut Vec<OwnedFd>,
    ) -> io::Result<Mechanisms> {
        let namespaces = self.namespaces != 0;
        let landlock_abi = match landlock::kernel_abi().min(confinement.limits.landlock_abi) {
            0 if !namespaces => {
                return Err(io::Error::other(
                    "this system allows neither namespaces nor Landlock (Linux 5.13)",
                ));
            }
            ..4 if !namespaces && proxy_port.is_some() => {
                return Err(io::Error::other(
                    "`--network HOST` needs namespaces or Linux 6.7; use `--network off` or `on`",
                ));
            }
            // The first ABI forbids every rename between folders, and the mounts do its job.
            1 if namespaces => 0,
            abi => abi,
        };
        let mut mechanisms = Mechanisms { namespaces, landlock_abi, vets_signals: false };
        rustix::thread::set_no_new_privs(true)?;
        if landlock_abi > 0 {
            landlock::restrict(&setup.rules, mechanisms, proxy_port)?;
        }
        self.drop_capabilities()?;
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        seccomp::restrict(mechanisms, &confinement.network)?;
        if !namespaces && landlock_abi < 6 {
            // This fails where a container's manager already listens, and is then reported as left open.
            let requests = signals::divert().ok();
            mechanisms.vets_signals = requests.is_some();
            for_keeper.extend(requests);
        }
        Ok(mechanisms)
    }

    /// Root keeps only what it takes to work on other users' files in the folders that it may write.
    fn drop_capabilities(self) -> io::Result<()> {
        let wanted = match (self.user.is_root(), self.namespaces) {
            (false, _) => CapabilitySet::empty(),
            (true, 0) => CapabilitySet::DAC_OVERRIDE,
            (true, _) => CapabilitySet::DAC_OVERRIDE | CapabilitySet::CHOWN | CapabilitySet::FOWNER,
        };
        let kept = rustix::thread::capabilities(None)?.permitted & wanted;
        Ok(rustix::thread::set_capabilities(
            None,
            CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
        )?)
    }
}

/// The rules hold real paths, so a link in one is something that a task has put there since.
fn open_without_links(path: &Path) -> io::Result<OwnedFd> {
    Ok(openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// A network with nothing but its own loopback.
fn enter_private_network() -> io::Result<()> {
    // SAFETY: this flag leaves descriptors and memory as they are.
    checked(unsafe { libc::unshare(libc::CLONE_NEWNET) }.into())?;
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: an `ifreq` is plain data, and this request reads only its name and flags.
    let result = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as libc::c_char, b'o' as libc::c_char]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    };
    checked(result.into()).map(drop)
}
