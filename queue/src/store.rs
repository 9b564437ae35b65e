//! Opening the file, migrating it, and transactions.

use std::cell::Cell;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode};

use crate::{Error, Result};

/// Step N takes format N to N + 1. A released step is never edited.
const MIGRATIONS: &[&[&str]] = &[&[
    include_str!("schema/1.sql"),
    include_str!("schema/routines.sql"),
    include_str!("schema/morning.sql"),
    include_str!("schema/remote.sql"),
]];
pub const FORMAT_VERSION: u32 = MIGRATIONS.len() as u32;
const WAL_LIMIT_BYTES: i64 = 16 << 20;
/// SQLite begins the log afresh after 1,000 pages.
const USUAL_LOG_BYTES: u64 = 4 << 20;

pub struct Store {
    pub(crate) connection: Connection,
    syncs_fully: Cell<bool>,
}

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        let mut connection = Connection::open(path)?;
        connection.busy_handler(Some(wait_for_writer))?;
        // Otherwise SQLite compiles a statement again for each new value, in case a partial index then fits.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        connection.set_prepared_statement_cache_capacity(96);
        let store = Self { connection, syncs_fully: Cell::new(false) };
        let found = store.format()?;
        store.connection.execute_batch(&format!(
            "PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = {WAL_LIMIT_BYTES}; PRAGMA cache_size = -1024"
        ))?;
        // A backup is written in the other journal mode.
        let mode: String = store.connection.pragma_query_value(None, "journal_mode", |row| row.get(0))?;
        if found < FORMAT_VERSION || mode != "wal" {
            store.migrate()?;
        }
        Ok(store)
    }

    fn format(&self) -> Result<u32> {
        match self.connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
            found if found > FORMAT_VERSION => Err(Error::NewerFormat { found, known: FORMAT_VERSION }),
            found => Ok(found),
        }
    }

    fn migrate(&self) -> Result<()> {
        // SQLite does not call the busy handler for this switch.
        let mut tries = 0;
        while let Err(error) = self.connection.pragma_update(None, "journal_mode", "WAL") {
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || !wait_for_writer(tries) {
                return Err(error.into());
            }
            tries += 1;
        }
        self.write(|| {
            for sql in MIGRATIONS[self.format()? as usize..].iter().copied().flatten() {
                self.connection.execute_batch(sql)?;
            }
            Ok(self.connection.pragma_update(None, "user_version", FORMAT_VERSION)?)
        })
    }

    /// Writes the header of a new write-ahead log, so that the next write need not wait for the disk.
    ///
    /// SQLite syncs a header so that it cannot be read together with an older log's frames. An empty file has
    /// none, since we remove logs and never empty one. The next full sync or checkpoint covers the header too.
    pub fn begin_log(&self) -> Result<()> {
        let log = self.log_file();
        self.connection.pragma_update(None, "synchronous", "OFF")?;
        self.syncs_fully.set(false);
        let begun = self.write(|| match std::fs::metadata(log).is_ok_and(|log| log.len() == 0) {
            true => Ok(self.connection.pragma_update(None, "user_version", self.format()?)?),
            false => Ok(()),
        });
        self.connection.pragma_update(None, "synchronous", "NORMAL")?;
        begun
    }

    /// Fills the log with zeros up to its usual length. A commit that does not lengthen it syncs much sooner.
    pub fn make_room_in_log(&self) -> Result<()> {
        let lengthen = || {
            let mut log = std::fs::File::options().append(true).open(self.log_file())?;
            // A page at a time, or the system would cache it in blocks that are slow to write back.
            (log.metadata()?.len()..USUAL_LOG_BYTES)
                .step_by(4096)
                .try_for_each(|_| log.write_all(&[0; 4096]))?;
            std::io::Result::Ok(log)
        };
        // With the write lock, nobody else is adding to it. Without the room, commits are only slower.
        drop(self.write(|| Ok(lengthen()))?.and_then(|log| log.sync_data()));
        Ok(())
    }

    fn log_file(&self) -> String {
        format!("{}-wal", self.connection.path().unwrap_or_default())
    }

    /// All of `change` or none of it, safe against a killed process. Inside another, it joins that one.
    pub fn write<T>(&self, change: impl FnOnce() -> Result<T>) -> Result<T> {
        self.transaction(false, change)
    }

    /// Like `write`, and safe against power loss too: for what a user is told succeeded.
    pub fn write_durably<T>(&self, change: impl FnOnce() -> Result<T>) -> Result<T> {
        self.transaction(true, change)
    }

    fn transaction<T>(&self, sync_fully: bool, change: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.connection.is_autocommit() {
            return change();
        }
        if self.syncs_fully.get() != sync_fully {
            self.connection.pragma_update(None, "synchronous", if sync_fully { "FULL" } else { "NORMAL" })?;
            self.syncs_fully.set(sync_fully);
        }
        self.exec("BEGIN IMMEDIATE", [])?;
        let result = change().and_then(|value| self.exec("COMMIT", []).map(|_| value));
        if !self.connection.is_autocommit() {
            self.exec("ROLLBACK", [])?;
        }
        result
    }
}

/// Our transactions last microseconds, where SQLite's own handler sleeps milliseconds. Gives up after a minute.
fn wait_for_writer(tries: i32) -> bool {
    std::thread::sleep(Duration::from_micros(if tries < 200 { 50 } else { 2000 }));
    tries < 30_000
}
