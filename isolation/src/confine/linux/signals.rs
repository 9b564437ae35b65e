//! Keeps signals inside the task where there is no PID namespace and Landlock is too old to: seccomp
//! holds each call that sends one until the keeper has checked its target.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use rustix::process::Pid;
use seccompiler::SeccompAction;

use super::checked;
use super::seccomp::Calls;
use crate::keeper::processes;

/// Called in the runner. Returns the descriptor that [`vet`] serves.
pub(super) fn divert() -> io::Result<OwnedFd> {
    let mut calls = Calls::default();
    calls.always(&[
        libc::SYS_kill,
        libc::SYS_tkill,
        libc::SYS_tgkill,
        libc::SYS_rt_sigqueueinfo,
        libc::SYS_rt_tgsigqueueinfo,
    ]);
    // The compiler has no word for this action, so it is swapped in afterwards.
    let mut steps = calls.compile(SeccompAction::Trace(0))?;
    for step in steps.iter_mut().filter(|step| step.k == libc::SECCOMP_RET_TRACE) {
        step.k = libc::SECCOMP_RET_USER_NOTIF;
    }
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr().cast() };
    // SAFETY: the program outlives the call, which returns a new descriptor.
    unsafe {
        let descriptor = libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER,
            &program,
        );
        checked(descriptor).map(|descriptor| OwnedFd::from_raw_fd(descriptor as i32))
    }
}

/// Called in the keeper. Lets through the signals that are aimed at the runner's descendants.
pub(crate) fn vet(requests: &OwnedFd, runner: Pid) {
    let mut waiting = [rustix::event::PollFd::new(requests, rustix::event::PollFlags::IN)];
    while rustix::io::retry_on_intr(|| rustix::event::poll(&mut waiting, None)).is_ok()
        && waiting[0].revents().contains(rustix::event::PollFlags::IN)
    {
        // SAFETY: the structure is plain numbers, and the kernel wants it zeroed.
        let mut request: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request fills that structure.
        if unsafe { libc::ioctl(requests.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request) } < 0 {
            continue;
        }
        let verdict = match request.data.args[0] as i32 {
            // The caller's own group.
            0 => Some(true),
            -1 => Some(false),
            target => processes::is_beneath(target, runner.as_raw_pid()),
        };
        let (error, flags) = match verdict {
            Some(true) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Some(false) => (-libc::EPERM, 0),
            None => (-libc::ESRCH, 0),
        };
        let response = libc::seccomp_notif_resp { id: request.id, val: 0, error, flags };
        // SAFETY: this request reads that structure. It fails only if the caller has died.
        unsafe { libc::ioctl(requests.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }
}
