//! Confinement by Seatbelt.

use std::ffi::{CStr, CString, c_char, c_int};
use std::io;
use std::os::fd::OwnedFd;

use rustix::process::Pid;

use crate::enforcement::Mechanisms;
use crate::sandbox::{Confinement, Setup};

unsafe extern "C" {
    fn sandbox_init(profile: *const c_char, flags: u64, error: *mut *mut c_char) -> c_int;
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Attempt {
    confined: bool,
}

pub(crate) fn attempts(confinement: Option<&Confinement>) -> Vec<Attempt> {
    vec![Attempt { confined: confinement.is_some() }]
}

impl Attempt {
    pub fn locks_paths(self) -> bool {
        self.confined
    }

    pub fn fork(self) -> io::Result<Option<Pid>> {
        super::fork()
    }

    /// There are no namespaces to set up.
    pub fn begin(self) -> io::Result<()> {
        Ok(())
    }

    pub fn isolate(self, _: &mut Setup) -> io::Result<()> {
        Ok(())
    }

    pub fn restrict(
        self,
        setup: &Setup,
        confinement: &Confinement,
        _: Option<u16>,
        _: &mut Vec<OwnedFd>,
    ) -> io::Result<Mechanisms> {
        let profile = CString::new(super::seatbelt::profile(&setup.rules, &confinement.network))?;
        let mut error = std::ptr::null_mut();
        // SAFETY: the profile is a C string, and on failure `error` is null or another.
        let why = unsafe {
            if sandbox_init(profile.as_ptr(), 0, &mut error) == 0 {
                return Ok(Mechanisms::default());
            }
            if error.is_null() { c"no reason given" } else { CStr::from_ptr(error) }
        };
        Err(io::Error::other(format!("Seatbelt refused ({})", why.to_string_lossy())))
    }
}
