//! Which task runs next, and what the passing of time changes.

use jiff::Timestamp;
use midwatch_protocol::{Conclusion, Outcome, Priority, State, TaskId};

use crate::sql::{Time, Word};
use crate::states::Move;
use crate::{Result, Store};

/// Waiting this long is worth one level of priority.
const AGEING_MS: i64 = 3_600_000;

impl Store {
    /// The first task of each priority competes, by how long it has been ready. Nothing overtakes critical.
    pub fn next_ready(&self) -> Result<Option<TaskId>> {
        let mut heads = Vec::new();
        for &priority in Priority::ALL {
            let sql = "SELECT id, ready_at FROM tasks WHERE ready_at IS NOT NULL AND NOT away_only AND priority = ? ORDER BY id LIMIT 1";
            match self.row::<(TaskId, i64)>(sql, [priority as i64])? {
                Some((id, _)) if priority == Priority::Critical => return Ok(Some(id)),
                Some((id, ready)) => heads.push((ready + priority as i64 * AGEING_MS, id)),
                None => {}
            }
        }
        Ok(heads.into_iter().min().map(|(_, id)| id))
    }

    /// A task that only needs its work saved before it ends. These run even while dispatch is paused.
    pub fn next_doomed(&self) -> Result<Option<TaskId>> {
        self.value(
            "SELECT id FROM tasks WHERE doom IS NOT NULL AND ready_at IS NOT NULL ORDER BY id LIMIT 1",
            [],
        )
    }

    /// The next moment at which `advance` has something to do.
    pub fn next_due(&self) -> Result<Option<Timestamp>> {
        let due = self.value::<Time>("SELECT min(due_at) FROM tasks WHERE due_at IS NOT NULL", [])?;
        let deadline = self.value::<Time>(
            "SELECT deadline FROM tasks WHERE deadline IS NOT NULL AND ended_at IS NULL
                AND state != 'in_progress' AND doom IS NULL ORDER BY deadline LIMIT 1",
            [],
        )?;
        Ok(due.into_iter().chain(deadline).map(|time| time.0).min())
    }

    /// Ends what missed its deadline, and readies what has come due.
    pub fn advance(&self, now: Timestamp) -> Result<()> {
        if self.next_due()?.is_none_or(|due| due > now) {
            return Ok(());
        }
        self.write(|| {
            let late = "SELECT id FROM tasks WHERE deadline <= ? AND ended_at IS NULL AND state != 'in_progress' AND doom IS NULL";
            for id in self.values::<TaskId>(late, [Time(now)])? {
                let reason = format!("its deadline passed; `midwatch retry {id}` runs it anyway");
                self.end_after_saving(id, &Conclusion::new(Outcome::LimitReached, reason), now)?;
            }
            for id in self.values("SELECT id FROM tasks WHERE due_at <= ?", [Time(now)])? {
                self.shift(id, Move::Queue { at: None }, now)?;
            }
            Ok(())
        })
    }

    pub fn is_paused(&self) -> Result<bool> {
        self.exists("SELECT 1 FROM switches WHERE name = 'paused'", [])
    }

    pub fn set_paused(&self, paused: bool) -> Result<()> {
        let sql = if paused {
            "REPLACE INTO switches VALUES ('paused')"
        } else {
            "DELETE FROM switches WHERE name = 'paused'"
        };
        self.exec(sql, []).map(drop)
    }

    /// Whether any task will still move without a person.
    pub fn has_unsettled_work(&self) -> Result<bool> {
        Ok(self.exists("SELECT 1 FROM tasks WHERE state IN ('pending', 'in_progress')", [])?
            || self.exists("SELECT 1 FROM tasks WHERE due_at IS NOT NULL", [])?)
    }

    /// Whether anything depends on there being a supervisor.
    pub fn needs_supervisor(&self) -> Result<bool> {
        Ok(self
            .exists("SELECT 1 FROM tasks WHERE state IN ('pending', 'in_progress') AND NOT foreground", [])?
            || self.has_active_routines()?
            || self.next_notification_due()?.is_some()
            || self.has_memberships()?
            || self.exists("SELECT 1 FROM tasks WHERE due_at IS NOT NULL", [])?)
    }

    pub fn count_by_state(&self) -> Result<Vec<(State, u32)>> {
        let rows =
            self.rows("SELECT state, count(*) FROM tasks WHERE removed_at IS NULL GROUP BY state", [])?;
        Ok(rows.into_iter().map(|(Word(state), count)| (state, count)).collect())
    }
}
