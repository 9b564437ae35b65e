//! Knowing when to look again. It asks SQLite, which also hears of `run` and `accept`, and needs no supervisor.

use std::time::{Duration, Instant, SystemTime};

use midwatch_queue::Store;
use midwatch_supervisor::{Home, Result};

const BRISK: Duration = Duration::from_millis(50);
const CALM: Duration = Duration::from_millis(250);
const CALM_AFTER: Duration = Duration::from_secs(2);
/// Peers and the supervisor come and go without a write.
const HEARTBEAT: Duration = Duration::from_secs(10);

pub struct Pulse {
    store: Store,
    file_born: Option<SystemTime>,
    version: i64,
    written: Instant,
    beaten: Instant,
}

fn file_born(home: &Home) -> Option<SystemTime> {
    home.paths.database().metadata().and_then(|file| file.created()).ok()
}

impl Pulse {
    pub fn new(home: &Home) -> Result<Self> {
        let (store, now) = (home.open_store_unexplained()?, Instant::now());
        Ok(Self { version: store.version()?, store, file_born: file_born(home), written: now, beaten: now })
    }

    /// How long to wait before the next `has_beaten`.
    pub fn nap(&self) -> Duration {
        if self.written.elapsed() < CALM_AFTER { BRISK } else { CALM }
    }

    /// Whether the board may have changed since this was last true.
    pub fn has_beaten(&mut self, home: &Home) -> bool {
        if let Some(version) = self.store.version().ok().filter(|version| *version != self.version) {
            (self.version, self.written) = (version, Instant::now());
        } else if self.beaten.elapsed() < HEARTBEAT {
            return false;
        } else if file_born(home) != self.file_born
            // A backup was restored.
            && let Ok(anew) = Self::new(home)
        {
            *self = anew;
        }
        self.beaten = Instant::now();
        true
    }
}
