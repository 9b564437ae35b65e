//! Puts the runner under the operating system's confinement.
//!
//! Each system offers `attempts`, strongest first. The keeper calls an attempt's `fork`, and the child calls
//! `begin`, which needs no setup, then `isolate` and `restrict`. If any of them fails, the keeper goes on to
//! the next attempt.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
#[cfg(any(target_os = "macos", test))]
mod seatbelt;

use std::io;

use rustix::process::Pid;

#[cfg(target_os = "linux")]
pub(crate) use self::linux::{Attempt, attempts, vet_signals};
#[cfg(target_os = "macos")]
pub(crate) use self::macos::{Attempt, attempts};

/// `None` in the child.
fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the keeper has a single thread until its runner has started.
    checked(unsafe { libc::fork() }.into()).map(|pid| Pid::from_raw(pid as i32))
}

/// The result of a C call that returns -1 and sets `errno`.
fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
