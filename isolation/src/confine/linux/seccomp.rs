//! Denies the system calls that would get around the namespaces or this kernel's Landlock.

use std::collections::BTreeMap;
use std::io;

use libc::{c_int, c_long};
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
};

use crate::Network;
use crate::enforcement::Mechanisms;

const SOCKET_TYPE: u64 = 0xf;
const F_SETOWN_EX: c_int = 15;
const FIOSETOWN: c_int = 0x8901;
const SIOCSPGRP: c_int = 0x8902;

/// An argument's position, and a test of it against a value.
type Test = (u8, SeccompCmpOp, c_int);

/// Each call matches when all of its tests hold.
#[derive(Default)]
pub(super) struct Calls(Vec<(c_long, Vec<Test>)>);

impl Calls {
    pub fn always(&mut self, calls: &[c_long]) {
        self.0.extend(calls.iter().map(|call| (*call, Vec::new())));
    }

    fn when(&mut self, call: c_long, tests: impl IntoIterator<Item = Test>) {
        self.0.push((call, tests.into_iter().collect()));
    }

    /// A filter that takes `action` on these calls, and kills a process that uses another architecture's.
    pub fn compile(self, action: SeccompAction) -> io::Result<BpfProgram> {
        let build = || {
            let mut rules: BTreeMap<i64, Vec<SeccompRule>> = BTreeMap::new();
            for (call, tests) in self.0 {
                let conditions = tests.into_iter().map(|(index, op, value)| {
                    SeccompCondition::new(index, SeccompCmpArgLen::Dword, op, value as u64)
                });
                let conditions = conditions.collect::<Result<Vec<_>, _>>()?;
                let alternatives = rules.entry(call).or_default();
                if !conditions.is_empty() {
                    alternatives.push(SeccompRule::new(conditions)?);
                }
            }
            BpfProgram::try_from(SeccompFilter::new(
                rules,
                SeccompAction::Allow,
                action,
                std::env::consts::ARCH.try_into()?,
            )?)
        };
        build().map_err(|error: BackendError| io::Error::other(format!("seccomp failed ({error})")))
    }
}

pub(super) fn restrict(mechanisms: Mechanisms, network: &Network) -> io::Result<()> {
    let mut denied = Calls::default();
    denied.always(&[libc::SYS_io_uring_setup, libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key]);
    deny_sockets(&mut denied, mechanisms, network);
    if !mechanisms.namespaces {
        let mut absent = Calls::default();
        deny_shared_state(&mut denied, &mut absent, mechanisms.landlock_abi);
        if !absent.0.is_empty() {
            install(&absent.compile(SeccompAction::Errno(libc::ENOSYS as u32))?)?;
        }
    }
    install(&[&deny_x32()[..], &denied.compile(SeccompAction::Errno(libc::EPERM as u32))?].concat())
}

fn install(program: &BpfProgram) -> io::Result<()> {
    seccompiler::apply_filter(program).map_err(|error| io::Error::other(format!("seccomp failed ({error})")))
}

/// The x32 calls pass for x86-64 under other numbers, all with this bit, so no rule would match them.
fn deny_x32() -> [seccompiler::sock_filter; 3] {
    const X32: u32 = 0x4000_0000;
    let step = |code: u32, jf, k| seccompiler::sock_filter { code: code as u16, jt: 0, jf, k };
    [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, X32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
    ]
}

fn deny_sockets(
    denied: &mut Calls,
    Mechanisms { namespaces, landlock_abi, .. }: Mechanisms,
    network: &Network,
) {
    // Abstract sockets belong to the network namespace, and named ones to the file system.
    let unix_is_safe =
        if namespaces { *network != Network::On || landlock_abi >= 6 } else { landlock_abi >= 9 };
    let mut families = Vec::from_iter(unix_is_safe.then_some(libc::AF_UNIX));
    if namespaces || *network != Network::Off {
        families.extend([libc::AF_INET, libc::AF_INET6]);
    }
    if namespaces || *network == Network::On {
        families.push(libc::AF_NETLINK);
        denied.when(libc::SYS_socket, [(0, Eq, libc::AF_NETLINK), (2, Ne, libc::NETLINK_ROUTE)]);
    }
    denied.when(libc::SYS_socket, families.into_iter().map(|family| (0, Ne, family)));
    denied.when(libc::SYS_socketpair, [(0, Ne, libc::AF_UNIX)]);
    if !unix_is_safe {
        // One of a datagram pair can send to any address.
        for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
            denied.when(libc::SYS_socketpair, [(1, MaskedEq(SOCKET_TYPE), kind)]);
        }
    }
    if !namespaces && matches!(network, Network::Hosts(_)) {
        // Landlock's port rule covers only plain TCP's `connect` and `bind`.
        for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW, libc::SOCK_RDM, libc::SOCK_SEQPACKET, libc::SOCK_DCCP]
        {
            denied.when(libc::SYS_socket, [(0, Ne, libc::AF_UNIX), (1, MaskedEq(SOCKET_TYPE), kind)]);
        }
        denied.when(libc::SYS_socket, [(2, Ne, 0), (2, Ne, libc::IPPROTO_TCP)]);
        denied.always(&[libc::SYS_listen]);
        for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
            denied.when(call, [(flags, MaskedEq(libc::MSG_FASTOPEN as u64), libc::MSG_FASTOPEN)]);
        }
    }
}

/// `absent` is for calls that programs replace with older ones when the kernel seems to lack them.
fn deny_shared_state(denied: &mut Calls, absent: &mut Calls, landlock_abi: u32) {
    denied.always(&[
        libc::SYS_shmget,
        libc::SYS_shmat,
        libc::SYS_shmctl,
        libc::SYS_msgget,
        libc::SYS_msgsnd,
        libc::SYS_msgrcv,
        libc::SYS_msgctl,
        libc::SYS_semget,
        libc::SYS_semop,
        libc::SYS_semtimedop,
        libc::SYS_semctl,
        libc::SYS_mq_open,
        libc::SYS_mq_unlink,
    ]);
    denied.when(libc::SYS_prlimit64, [(0, Ne, 0)]);
    if landlock_abi < 6 {
        // These would have the kernel send a signal on the task's behalf.
        for (call, request) in [
            (libc::SYS_fcntl, libc::F_SETOWN),
            (libc::SYS_fcntl, F_SETOWN_EX),
            (libc::SYS_ioctl, FIOSETOWN),
            (libc::SYS_ioctl, SIOCSPGRP),
        ] {
            denied.when(call, [(1, Eq, request)]);
        }
        absent.always(&[libc::SYS_pidfd_send_signal]);
    }
    if landlock_abi < 3 {
        // Landlock does not yet see truncation that comes without opening for writing.
        let mask = (libc::O_ACCMODE | libc::O_TRUNC) as u64;
        for flags in [libc::O_RDONLY | libc::O_TRUNC, libc::O_ACCMODE | libc::O_TRUNC] {
            denied.when(libc::SYS_openat, [(2, MaskedEq(mask), flags)]);
            #[cfg(target_arch = "x86_64")]
            denied.when(libc::SYS_open, [(1, MaskedEq(mask), flags)]);
        }
        denied.always(&[libc::SYS_truncate]);
        absent.always(&[libc::SYS_openat2]);
    }
}
