//! File locks as proof of life: the system drops one the moment its holder dies, and never during sleep.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use midwatch_config::Paths;
use midwatch_queue::Store;

use crate::home::file_names;
use crate::{Error, Result, socket};

const RUNNER_PREFIX: &str = "runner-";

pub fn supervisor(paths: &Paths) -> PathBuf {
    paths.locks().join("supervisor")
}

pub fn new_runner_name() -> String {
    format!("{RUNNER_PREFIX}{:016x}", fastrand::u64(..))
}

pub fn runner(paths: &Paths, name: &str) -> PathBuf {
    paths.locks().join(name)
}

fn open(path: &Path) -> Result<File> {
    let file = File::options().create(true).truncate(false).write(true).open(path);
    file.map_err(Error::io(format!("open {}", path.display())))
}

pub fn hold(path: &Path) -> Result<File> {
    let file = open(path)?;
    file.lock().map_err(Error::io(format!("lock {}", path.display())))?;
    Ok(file)
}

/// `None` when another process holds it.
pub fn try_hold(path: &Path) -> Result<Option<File>> {
    let file = open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(Error::io(format!("lock {}", path.display()))(error)),
    }
}

pub fn is_held(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) => file.try_lock_shared().is_err(),
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    }
}

/// Blocks until nobody holds it.
pub fn wait_until_free(path: &Path) {
    drop(File::open(path).and_then(|file| file.lock_shared()));
}

pub fn remove_runner(paths: &Paths, name: &str) {
    socket::remove(paths, name);
    drop(std::fs::remove_file(runner(paths, name)));
}

/// Takes back the task of a runner whose lock is free.
pub fn bury(paths: &Paths, store: &Store, name: &str, cause: &str) -> Result<()> {
    store.reclaim(name, cause, Timestamp::now())?;
    remove_runner(paths, name);
    Ok(())
}

/// Does what a supervisor would for runners that died while there was none.
pub fn bury_the_dead(paths: &Paths, store: &Store) -> Result<()> {
    let dead = store.leases()?.into_iter().filter(|(held, ..)| !is_held(&runner(paths, &held.name)));
    dead.into_iter().try_for_each(|(held, ..)| bury(paths, store, &held.name, "its worker died"))
}

pub fn any_runner_lives(paths: &Paths) -> bool {
    runner_names(paths).any(|name| is_held(&runner(paths, &name)))
}

/// Removes the files of runners that were killed while idle. A new file may be about to be locked.
pub fn sweep(paths: &Paths) {
    for name in runner_names(paths) {
        let path = runner(paths, &name);
        let age = path.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
        if age > Some(Duration::from_secs(60)) && !is_held(&path) {
            remove_runner(paths, &name);
        }
    }
}

fn runner_names(paths: &Paths) -> impl Iterator<Item = String> {
    file_names(&paths.locks()).into_iter().filter(|name| name.starts_with(RUNNER_PREFIX))
}
