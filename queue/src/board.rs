//! What live views read. Each answer is one short statement, so that no viewer holds a snapshot.

use std::path::PathBuf;

use jiff::Timestamp;
use midwatch_config::words;
use midwatch_protocol::{Event, State, TaskId, Usd};
use rusqlite::params;
use serde::Serialize;

use crate::sql::{Json, Time, Word};
use crate::{Result, Store};

words!(
    /// Where a task stands on the board, from the top down.
    Lane {
        NeedsYou = "needs_you",
        Running = "running",
        Review = "review",
        Failed = "failed",
        Queued = "queued",
        Done = "done",
    }
);

macro_rules! lane {
    () => {
        "CASE WHEN state = 'waiting' AND due_at IS NULL THEN 0 WHEN state = 'in_progress' THEN 1
            WHEN ended_at IS NULL THEN 4 WHEN review IS NOT NULL THEN 5 WHEN state != 'completed' THEN 3
            WHEN branch IS NOT NULL OR flags IS NOT NULL THEN 2 ELSE 5 END"
    };
}

/// One stretch of time for which a runner held a task.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Stint {
    pub task: TaskId,
    pub title: String,
    pub host: String,
    pub from: Timestamp,
    /// `None` while it lasts.
    pub until: Option<Timestamp>,
    /// The state that it left the task in.
    pub state: State,
}

impl Store {
    /// Differs from the last answer if another connection has written since.
    pub fn version(&self) -> Result<i64> {
        Ok(self.value("PRAGMA data_version", [])?.unwrap_or(0))
    }

    /// Lane by lane, the tasks whose id, title, tags or branch match `search`. Ended ones come newest first.
    pub fn lineup(&self, search: &str) -> Result<Vec<(TaskId, Lane)>> {
        let sql = concat!(
            "SELECT id, ",
            lane!(),
            ", coalesce(-ended_at, priority) FROM tasks WHERE removed_at IS NULL AND (?1 = '' OR ?1 = CAST(id AS TEXT)
                OR instr(lower(concat_ws(' ', title, tags, branch)), lower(?1)))"
        );
        let mut rows: Vec<(TaskId, u8, i64)> = self.rows(sql, [search.trim()])?;
        rows.sort_unstable_by_key(|&(id, lane, rank)| (lane, rank, id));
        Ok(rows.into_iter().map(|(id, lane, _)| (id, Lane::ALL[usize::from(lane)])).collect())
    }

    pub fn lane(&self, id: TaskId) -> Result<Lane> {
        let lane: Option<u8> = self.value(concat!("SELECT ", lane!(), " FROM tasks WHERE id = ?"), [id])?;
        Ok(Lane::ALL[usize::from(lane.ok_or(crate::Error::NoSuchTask(id))?)])
    }

    /// The stints of the `most` tasks that ran last, as far as they reach past `since`, by their start.
    pub fn stints(&self, since: Timestamp, most: u32) -> Result<Vec<Stint>> {
        let lately = "SELECT id, title, state FROM tasks WHERE attempts > 0 AND removed_at IS NULL
            AND (ended_at IS NULL OR ended_at >= ?) ORDER BY state != 'in_progress', ended_at DESC NULLS FIRST LIMIT ?";
        // The condition is that of the index, letter for letter.
        let marks = r#"SELECT seq, at, event FROM journal INDEXED BY journal_stints WHERE task_id = ?
            AND substr(event, 1, 17) IN ('{"type":"started"', '{"type":"stopped"') ORDER BY seq"#;
        let last_sign = "SELECT at FROM journal WHERE task_id = ? AND seq < ? ORDER BY seq DESC LIMIT 1";
        let mut stints = Vec::new();
        for (task, title, Word(now_in)) in
            self.rows::<(TaskId, String, Word<State>)>(lately, params![Time(since), most])?
        {
            let marks: Vec<(i64, Time, Json<Event>)> = self.rows(marks, [task])?;
            for (place, (_, Time(from), Json(mark))) in marks.iter().enumerate() {
                let Event::Started { host, .. } = mark else { continue };
                let (until, state) = match marks.get(place + 1) {
                    Some((_, at, Json(Event::Stopped { state, .. }))) => {
                        (Some(*at), state.parse().unwrap_or(now_in))
                    }
                    None if now_in == State::InProgress => (None, now_in),
                    // Going back to the queue leaves no mark.
                    next => {
                        (self.value(last_sign, [task, next.map_or(i64::MAX, |next| next.0)])?, State::Pending)
                    }
                };
                let (title, host, until) = (title.clone(), host.clone(), until.map(|time| time.0));
                stints.push(Stint { task, title, host, from: *from, until, state });
            }
        }
        stints.retain(|stint| stint.until.is_none_or(|until| until >= since));
        stints.sort_by_key(|stint| (stint.from, stint.task));
        Ok(stints)
    }

    /// What was spent in each step of `step_ms` from `since` on, without the steps that cost nothing.
    pub fn spending(&self, since: Timestamp, step_ms: i64) -> Result<Vec<(Timestamp, Usd)>> {
        // Ids rise with time, so only the end of the ledger is read.
        let sql = "SELECT ?1 + (at - ?1) / ?2 * ?2, sum(cost) FROM ledger
            WHERE id > coalesce((SELECT id FROM ledger WHERE at < ?1 ORDER BY id DESC LIMIT 1), 0)
                AND cost > 0 AND NOT open GROUP BY 1 ORDER BY 1";
        let rows = self.rows(sql, params![Time(since), step_ms])?;
        Ok(rows.into_iter().map(|(Time(at), cost)| (at, Usd(cost))).collect())
    }

    /// The projects of the newest tasks, the latest first.
    pub fn recent_projects(&self) -> Result<Vec<PathBuf>> {
        let sql = "SELECT project FROM (SELECT id, project FROM tasks ORDER BY id DESC LIMIT 500)
            GROUP BY project ORDER BY max(id) DESC LIMIT 20";
        Ok(self.values::<String>(sql, [])?.into_iter().map(PathBuf::from).collect())
    }
}
