//! Locks that git left in the user's repository when it was killed, or lost power, while moving a ref for us.

use std::fs;
use std::time::Duration;

use super::Repository;

/// How long git waits for a lock, by `core.filesRefLockTimeout`. One that lasts longer is taken as abandoned.
const PATIENCE: Duration = Duration::from_secs(5);

impl Repository {
    /// Makes way for pointing the ref `name` at `commit`. False if an abandoned lock stays, as it may be another's.
    ///
    /// A lock is ours if it is among our own refs, or holds the very commit that we are placing.
    pub(super) fn clear_own_lock(&self, name: &str, commit: &str) -> bool {
        let lock = self.common_dir().join(format!("{name}.lock"));
        let age = fs::metadata(&lock).and_then(|lock| lock.modified()).ok().and_then(|at| at.elapsed().ok());
        if age.is_none_or(|age| age < PATIENCE) {
            return true;
        }
        let is_ours = name.starts_with("refs/midwatch/")
            || fs::read_to_string(&lock).is_ok_and(|held| held.trim_end() == commit);
        is_ours && fs::remove_file(&lock).is_ok()
    }
}
