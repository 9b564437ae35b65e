//! Giving memory back once the supervisor has nothing to do.

use std::time::{Duration, Instant};

const QUIET: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct Rest {
    due: Option<Instant>,
}

impl Rest {
    pub fn postpone(&mut self) {
        self.due = Some(Instant::now() + QUIET);
    }

    pub fn nap(&self) -> Option<Duration> {
        self.due.map(|due| due.saturating_duration_since(Instant::now()))
    }

    pub fn take_if_due(&mut self) {
        if self.due.take_if(|due| *due <= Instant::now()).is_some() {
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            release_memory();
        }
    }
}

/// Frees the heap that a large batch left behind, and unmaps this program's code. The code stays in the
/// system's file cache for as long as there is room, and what is needed comes back by itself.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn release_memory() {
    use libc::{c_int, c_void, dl_phdr_info};

    unsafe extern "C" fn unmap_read_only_parts(
        program: *mut dl_phdr_info,
        _: usize,
        _: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, with `dlpi_phnum` headers.
        let (base, parts) = unsafe {
            (
                (*program).dlpi_addr,
                std::slice::from_raw_parts((*program).dlpi_phdr, (*program).dlpi_phnum.into()),
            )
        };
        let page = rustix::param::page_size();
        for part in parts.iter().filter(|part| part.p_type == libc::PT_LOAD && part.p_flags & libc::PF_W == 0)
        {
            let start = (base + part.p_vaddr) as usize;
            let (first, last) =
                (start.next_multiple_of(page), (start + part.p_filesz as usize) / page * page);
            // SAFETY: these whole pages are never written, so they read back from the file the same.
            unsafe { libc::madvise(first as *mut c_void, last.saturating_sub(first), libc::MADV_DONTNEED) };
        }
        // The first object is the program; the libraries are shared with other processes.
        1
    }

    // SAFETY: neither call has preconditions, and the callback has the signature that the loader expects.
    unsafe {
        libc::malloc_trim(0);
        libc::dl_iterate_phdr(Some(unmap_read_only_parts), std::ptr::null_mut());
    }
}
