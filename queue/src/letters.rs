//! Mail between machines: kept until it is delivered, in order, and taken in once.

use jiff::Timestamp;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use crate::error::refuse;
use crate::sql::Time;
use crate::{Result, Store};

pub const MAX_LETTER_BYTES: usize = 16 << 10;
/// For each machine: letters waiting for it, unread ones from it, and read ones that are kept.
const QUOTA: i64 = 200;
const MAX_AUTHOR_BYTES: usize = 200;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Letter {
    pub stamp: i64,
    pub author: String,
    pub text: String,
}

impl Store {
    pub fn send_letter(&self, to: &str, letter: &Letter, now: Timestamp) -> Result<()> {
        self.file_letter("out", to, letter, now)
    }

    pub fn receive_letter(&self, from: &str, letter: &Letter, now: Timestamp) -> Result<()> {
        self.file_letter("unread", from, letter, now)
    }

    fn file_letter(&self, into: &str, peer: &str, letter: &Letter, now: Timestamp) -> Result<()> {
        let Letter { stamp, author, text } = letter;
        if text.trim().is_empty() || text.len() > MAX_LETTER_BYTES || author.len() > MAX_AUTHOR_BYTES {
            refuse!("a message must have some text, and at most {} KiB", MAX_LETTER_BYTES >> 10);
        }
        self.write_durably(|| {
            if self.exists("SELECT 1 FROM letters WHERE peer = ? AND stamp = ?", params![peer, stamp])? {
                return Ok(());
            }
            if self.value("SELECT count(*) FROM letters WHERE box = ? AND peer = ?", [into, peer])?
                >= Some(QUOTA)
            {
                refuse!(
                    "{QUOTA} earlier messages are still waiting to be read there; try again once they are"
                );
            }
            let sql = "INSERT INTO letters (box, peer, stamp, at, author, text) VALUES (?, ?, ?, ?, ?, ?)";
            self.exec(sql, params![into, peer, stamp, Time(now), author, text]).map(drop)
        })
    }

    pub fn next_letter_for(&self, peer: &str) -> Result<Option<Letter>> {
        let sql =
            "SELECT stamp, author, text FROM letters WHERE box = 'out' AND peer = ? ORDER BY id LIMIT 1";
        Ok(self.row(sql, [peer])?.map(|(stamp, author, text)| Letter { stamp, author, text }))
    }

    /// Synced, since a repeat after later letters were read might no longer be recognised.
    pub fn letter_arrived(&self, peer: &str, stamp: i64) -> Result<()> {
        let sql = "DELETE FROM letters WHERE box = 'out' AND peer = ? AND stamp = ?";
        self.write_durably(|| self.exec(sql, params![peer, stamp])).map(drop)
    }

    /// Each letter with its sender and the time that it came, oldest first. They then count as read.
    pub fn read_letters(&self, read_ones_too: bool) -> Result<Vec<(String, Timestamp, Letter)>> {
        self.write(|| {
            let sql = "SELECT peer, at, stamp, author, text FROM letters
                WHERE box IN ('unread', iif(?, 'read', 'unread')) ORDER BY id";
            let rows = self.rows(sql, [read_ones_too])?;
            self.exec("UPDATE letters SET box = 'read' WHERE box = 'unread'", [])?;
            let old = "DELETE FROM letters WHERE box = 'read' AND id <= (SELECT id FROM letters AS newer
                WHERE box = 'read' AND peer = letters.peer ORDER BY id DESC LIMIT 1 OFFSET ?)";
            self.exec(old, [QUOTA])?;
            let letter = |(peer, Time(at), stamp, author, text)| (peer, at, Letter { stamp, author, text });
            Ok(rows.into_iter().map(letter).collect())
        })
    }
}
