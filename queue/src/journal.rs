//! Each task's append-only list of events.

use jiff::Timestamp;
use midwatch_protocol::{Event, TaskId};
use rusqlite::params;
use serde::Serialize;

use crate::sql::{Json, Time};
use crate::{Lease, Result, Store};

const PAGE: usize = 256;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Entry {
    #[serde(flatten)]
    pub event: Event,
    pub seq: i64,
    pub at: Timestamp,
}

/// Which way to read from an entry's number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stretch {
    After(i64),
    Before(i64),
}

impl Store {
    pub fn append(&self, lease: Lease, event: &Event, now: Timestamp) -> Result<()> {
        self.under(lease, || {
            if let step @ (Event::Turn(_) | Event::CallResult(_)) = event.innermost() {
                let sql =
                    "UPDATE tasks SET headway = 2, turns = turns + ?1 WHERE id = ?2 AND (?1 OR headway < 2)";
                self.exec(sql, params![matches!(step, Event::Turn(_)), lease.task])?;
            }
            self.push(lease.task, event, now)
        })
    }

    pub(crate) fn push(&self, id: TaskId, event: &Event, now: Timestamp) -> Result<()> {
        let sql = "INSERT INTO journal VALUES (?1, (SELECT coalesce(max(seq), 0) + 1 FROM journal WHERE task_id = ?1), ?2, ?3)";
        self.exec(sql, params![id, Time(now), Json(event)]).map(drop)
    }

    /// The entries after number `after`. One that cannot be read becomes a note that says so.
    pub fn journal(&self, id: TaskId, after: i64) -> impl Iterator<Item = Result<Entry>> {
        crate::sql::paged(after, PAGE, |entry: &Entry| entry.seq, move |after| self.page(id, after))
    }

    fn page(&self, id: TaskId, after: i64) -> Result<Vec<Entry>> {
        let mut statement = self.statement(
            "SELECT seq, at, event FROM journal WHERE task_id = ? AND seq > ? ORDER BY seq LIMIT ?",
        )?;
        let entries = statement.query_map([id, after, PAGE as i64], read_entry)?;
        Ok(entries.collect::<rusqlite::Result<_>>()?)
    }

    /// The nearest entries, oldest first. It stops with the one that brings their stored size to `bytes`.
    pub fn journal_stretch(&self, id: TaskId, stretch: Stretch, bytes: usize) -> Result<Vec<Entry>> {
        let (range, seq) = match stretch {
            Stretch::After(seq) => ("seq > ? ORDER BY seq", seq),
            Stretch::Before(seq) => ("seq < ? ORDER BY seq DESC", seq),
        };
        let mut statement = self.statement(&format!(
            "SELECT seq, at, event, octet_length(event) FROM journal WHERE task_id = ? AND {range}"
        ))?;
        let (mut rows, mut entries, mut size) = (statement.query([id, seq])?, Vec::new(), 0);
        while size < bytes
            && let Some(row) = rows.next()?
        {
            size += row.get::<_, u32>(3)? as usize;
            entries.push(read_entry(row)?);
        }
        entries.sort_by_key(|entry| entry.seq);
        Ok(entries)
    }

    pub fn journal_length(&self, id: TaskId) -> Result<i64> {
        Ok(self.value("SELECT max(seq) FROM journal WHERE task_id = ?", [id])?.unwrap_or(0))
    }

    /// The prompt with its context, as the model was given it.
    pub fn first_message(&self, id: TaskId) -> Result<Option<String>> {
        let sql = r#"SELECT event ->> 'text' FROM journal WHERE task_id = ? AND substr(event, 1, 14) = '{"type":"user"'
            AND event ->> 'from' = 'task' ORDER BY seq LIMIT 1"#;
        self.value(sql, [id])
    }

    /// Each task that is not removed, with a text that changes whenever the task does.
    pub fn task_stamps(&self) -> Result<Vec<(TaskId, String)>> {
        let sql = "SELECT id, concat_ws(' ', created_at, (SELECT max(seq) FROM journal WHERE task_id = tasks.id),
            (SELECT max(id) FROM ops WHERE task_id = tasks.id), length(title)) FROM tasks WHERE removed_at IS NULL";
        self.rows(sql, [])
    }

    /// The newest entry whose `type` is `kind`.
    pub fn last_entry(&self, id: TaskId, kind: &str) -> Result<Option<Entry>> {
        let mut statement = self.statement(
            "SELECT seq, at, event FROM journal WHERE task_id = ?1 AND substr(event, 1, length(?2)) = ?2 ORDER BY seq DESC LIMIT 1",
        )?;
        let mut entries = statement.query_map(params![id, format!("{{\"type\":\"{kind}\"")], read_entry)?;
        Ok(entries.next().transpose()?)
    }
}

fn read_entry(row: &rusqlite::Row<'_>) -> rusqlite::Result<Entry> {
    let seq = row.get(0)?;
    let damaged = |_| Event::Note { text: format!("journal entry {seq} is damaged and was skipped") };
    Ok(Entry {
        seq,
        at: row.get::<_, Time>(1)?.0,
        event: row.get::<_, Json<Event>>(2).map_or_else(damaged, |json| json.0),
    })
}
