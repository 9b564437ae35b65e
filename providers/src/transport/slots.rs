//! A limit on the requests in flight to one endpoint, across processes. A slot is a file lock, so a
//! killed worker frees its own.

use std::fs::{File, TryLockError};
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use midwatch_config::{create_private_dir, digest};
use reqwest::Url;

use super::is_loopback;

/// Waiting on a lock would block the thread, and could not be cancelled.
const RECHECK: Duration = Duration::from_millis(25);

#[derive(Clone)]
pub(crate) struct Slots {
    folder: PathBuf,
    name: String,
    count: u32,
}

impl Slots {
    pub fn new(folder: PathBuf, endpoint: &Url, count: u16) -> Self {
        let host = if is_loopback(endpoint) { "localhost" } else { endpoint.host_str().unwrap_or_default() };
        let name = digest(format!("{host}:{}", endpoint.port_or_known_default().unwrap_or(0)));
        Self { folder, name: format!("endpoint-{}", &name[..16]), count: count.into() }
    }

    /// Waits for a slot, which is held until the file is dropped.
    pub(super) async fn take(&self) -> io::Result<Held> {
        create_private_dir(&self.folder).map_err(io::Error::other)?;
        // Whoever holds the turnstile is next, so a worker that has just finished cannot push in again.
        let _turnstile = self.lock_any(0..1).await?;
        self.lock_any(1..self.count + 1).await
    }

    async fn lock_any(&self, numbers: Range<u32>) -> io::Result<Held> {
        loop {
            for number in numbers.clone() {
                let file = File::create(self.folder.join(format!("{}.{number}", self.name)))?;
                match file.try_lock() {
                    Ok(()) => return Ok(Held(file)),
                    Err(TryLockError::WouldBlock) => {}
                    Err(TryLockError::Error(error)) => return Err(error),
                }
            }
            tokio::time::sleep(RECHECK).await;
        }
    }
}

pub(super) struct Held(File);

/// Closing is not enough while a forked child still shares the descriptor.
impl Drop for Held {
    fn drop(&mut self) {
        drop(self.0.unlock());
    }
}
