//! Turns signals into a descriptor that `poll` can wait on.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, Ordering};

static WAKER: AtomicI32 = AtomicI32::new(-1);

extern "C" fn wake(_: libc::c_int) {
    // SAFETY: `write` may be called in a signal handler, and the descriptor is never closed.
    unsafe { libc::write(WAKER.load(Ordering::Relaxed), [0u8].as_ptr().cast(), 1) };
}

pub struct Signals(UnixStream);

impl Signals {
    /// Only the owner's going ends a keeper, so the usual fatal signals merely wake it. They are caught
    /// rather than ignored, since commands would inherit that.
    pub fn catch() -> io::Result<Signals> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        WAKER.store(writer.into_raw_fd(), Ordering::Relaxed);
        for signal in [libc::SIGCHLD, libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT, libc::SIGPIPE]
        {
            // SAFETY: the handler does nothing that a signal handler may not.
            unsafe { libc::signal(signal, wake as *const () as libc::sighandler_t) };
        }
        Ok(Signals(reader))
    }

    pub fn clear(&self) {
        let _ = (&self.0).read(&mut [0; 256]);
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
