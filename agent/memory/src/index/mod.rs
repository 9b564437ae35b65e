//! A full-text index in one SQLite file. It holds nothing that its sources do not, so it is never synced to
//! disk, and a damaged one is thrown away.

pub(crate) mod chunks;
mod ranking;
pub(crate) mod words;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Transaction, TransactionBehavior, params};

pub use self::ranking::Hit;
pub(crate) use self::ranking::{Query, search};
use crate::error::remove_if_present;
use crate::{Error, Result};

/// Part of the file's name, so that another release builds its own.
const FORMAT: u32 = 1;
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS sources (name TEXT PRIMARY KEY, stamp TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS chunks (id INTEGER PRIMARY KEY, source TEXT, at INTEGER, terms TEXT, text TEXT);
    CREATE INDEX IF NOT EXISTS chunks_source ON chunks (source);
    CREATE TABLE IF NOT EXISTS counts (term TEXT PRIMARY KEY, count INTEGER NOT NULL) WITHOUT ROWID;
    CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(terms, content='', columnsize=0, detail=none, tokenize=ascii);
    PRAGMA user_version = 1;";
/// Rows of `counts` that no term can be. The others say how many chunks hold a term.
const ALL_CHUNKS: &str = " chunks";
const ALL_BYTES: &str = " bytes";
/// A chunk's priority is the top of its id, so that the most trusted chunks come first for every term.
const PRIORITY_SHIFT: u32 = 48;
/// Readers wait while a batch is committed.
const BATCH_SOURCES: usize = 250;

pub struct Document {
    pub text: String,
    pub at: Timestamp,
    /// How far it is trusted, up to 100.
    pub priority: u8,
}

pub(crate) struct Index(Connection);

pub(crate) fn file_in(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}.{FORMAT}.db"))
}

/// Runs `work`, and once more without these index files if one proves damaged.
pub(crate) fn healing<T>(files: &[PathBuf], work: impl Fn() -> Result<T>) -> Result<T> {
    let is_damage = |code| matches!(code, ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase);
    match work() {
        Err(Error::Index(error)) if error.sqlite_error_code().is_some_and(is_damage) => {
            files.iter().try_for_each(|file| remove_if_present(file))?;
            work()
        }
        done => done,
    }
}

impl Index {
    pub fn open(file: &Path) -> Result<Self> {
        if !file.exists() {
            file.parent().map_or(Ok(()), midwatch_config::create_private_dir)?;
        }
        let index = Self(Connection::open(file)?);
        index.0.busy_timeout(Duration::from_secs(20))?;
        index.0.execute_batch("PRAGMA synchronous = OFF; PRAGMA secure_delete = ON")?;
        if index.0.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? == 0 {
            index.write(|_| Ok(index.0.execute_batch(SCHEMA)?))?;
        }
        Ok(index)
    }

    pub fn stamp(&self, name: &str) -> Result<Option<String>> {
        let mut statement = self.0.prepare_cached("SELECT stamp FROM sources WHERE name = ?")?;
        Ok(statement.query_row([name], |row| row.get(0)).optional()?)
    }

    /// Makes the sources whose names start with `prefix` those of `present`, each a name and a stamp.
    /// Only those with a new stamp are read. Returns how many were read, and how many are gone.
    pub fn sync(
        &self,
        prefix: &str,
        present: &[(String, String)],
        read: impl Fn(&str) -> Result<Option<Document>>,
    ) -> Result<(usize, usize)> {
        let sql = "SELECT name, stamp FROM sources WHERE name >= ?1 AND name < ?1 || char(1114111)";
        let mut statement = self.0.prepare_cached(sql)?;
        let rows = statement.query_map([prefix], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let mut known: HashMap<String, String> = rows.collect::<rusqlite::Result<_>>()?;
        let changed: Vec<_> =
            present.iter().filter(|(name, stamp)| known.remove(name).as_ref() != Some(stamp)).collect();
        if !known.is_empty() {
            self.write(|change| known.keys().try_for_each(|name| change.remove(name)))?;
        }
        for batch in changed.chunks(BATCH_SOURCES) {
            self.write(|change| {
                batch.iter().try_for_each(|(name, stamp)| change.put(name, stamp, read(name)?))
            })?;
        }
        if changed.len() > BATCH_SOURCES {
            self.compact()?;
        }
        Ok((changed.len(), known.len()))
    }

    /// Rewrites the word lists as one, which is quicker to search and keeps no word of a removed chunk.
    pub fn compact(&self) -> Result<()> {
        Ok(self.0.execute_batch("INSERT INTO words (words) VALUES ('optimize')")?)
    }

    /// One writer at a time, among all processes.
    pub fn write<T>(&self, work: impl FnOnce(&mut Change<'_>) -> Result<T>) -> Result<T> {
        let transaction = Transaction::new_unchecked(&self.0, TransactionBehavior::Immediate)?;
        let mut change = Change { db: &self.0, counts: HashMap::new() };
        let value = work(&mut change)?;
        let mut counts = Vec::from_iter(change.counts.into_iter().filter(|(_, by)| *by != 0));
        counts.sort_unstable();
        for (term, by) in counts {
            let sql = "INSERT INTO counts VALUES (?1, ?2) ON CONFLICT DO UPDATE SET count = count + ?2";
            self.0.prepare_cached(sql)?.execute(params![term, by])?;
            if by < 0 {
                self.0.prepare_cached("DELETE FROM counts WHERE term = ? AND count <= 0")?.execute([term])?;
            }
        }
        transaction.commit()?;
        Ok(value)
    }
}

pub(crate) struct Change<'a> {
    db: &'a Connection,
    counts: HashMap<String, i64>,
}

impl Change<'_> {
    /// With no document, only the stamp is kept.
    pub fn put(&mut self, name: &str, stamp: &str, document: Option<Document>) -> Result<()> {
        self.remove(name)?;
        self.db.prepare_cached("INSERT INTO sources VALUES (?, ?)")?.execute([name, stamp])?;
        let Some(Document { text, at, priority }) = document else { return Ok(()) };
        let first = i64::from(priority) << PRIORITY_SHIFT;
        let sql = "SELECT coalesce(max(id), ?1) FROM chunks WHERE id BETWEEN ?1 AND ?2";
        let range = [first, first + (1 << PRIORITY_SHIFT) - 1];
        let last: i64 = self.db.prepare_cached(sql)?.query_row(range, |row| row.get(0))?;
        for (id, chunk) in (last + 1..).zip(chunks::chunks(&text)) {
            let terms = words::of_document(chunk);
            let row = params![id, name, at.as_second(), terms, chunk];
            self.db.prepare_cached("INSERT INTO chunks VALUES (?, ?, ?, ?, ?)")?.execute(row)?;
            self.db
                .prepare_cached("INSERT INTO words (rowid, terms) VALUES (?, ?)")?
                .execute(params![id, terms])?;
            self.count(&terms, 1);
        }
        Ok(())
    }

    pub fn remove(&mut self, name: &str) -> Result<()> {
        if self.db.prepare_cached("DELETE FROM sources WHERE name = ?")?.execute([name])? == 0 {
            return Ok(());
        }
        let mut statement =
            self.db.prepare_cached("DELETE FROM chunks WHERE source = ? RETURNING id, terms")?;
        let rows = statement.query_map([name], |row| Ok((row.get(0)?, row.get(1)?)))?;
        for (id, terms) in rows.collect::<rusqlite::Result<Vec<(i64, String)>>>()? {
            let sql = "INSERT INTO words (words, rowid, terms) VALUES ('delete', ?, ?)";
            self.db.prepare_cached(sql)?.execute(params![id, terms])?;
            self.count(&terms, -1);
        }
        Ok(())
    }

    fn count(&mut self, terms: &str, sign: i64) {
        let distinct: HashSet<_> = terms.split_ascii_whitespace().collect();
        let totals = [(ALL_CHUNKS, 1), (ALL_BYTES, terms.len() as i64)];
        for (term, by) in distinct.into_iter().map(|term| (term, 1)).chain(totals) {
            match self.counts.get_mut(term) {
                Some(count) => *count += sign * by,
                None => drop(self.counts.insert(term.into(), sign * by)),
            }
        }
    }
}
