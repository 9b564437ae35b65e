//! The moves between states. Every change of state goes through here, so dependents always hear of it.

use jiff::Timestamp;
use midwatch_protocol::{Conclusion, Event, Hold, State, TaskId};
use rusqlite::params;

use crate::sql::{Json, Time, Word};
use crate::{Result, Store};

pub(crate) enum Move<'a> {
    Queue {
        at: Option<Timestamp>,
    },
    /// With no `until`, it takes a person.
    Park {
        hold: Hold,
        reason: &'a str,
        until: Option<Timestamp>,
    },
    End(&'a Conclusion),
}

impl Store {
    pub(crate) fn shift(&self, id: TaskId, to: Move<'_>, now: Timestamp) -> Result<()> {
        let (state, reason, hold, due, outcome) = match to {
            Move::Queue { at } => (State::Pending, None, None, at.filter(|at| *at > now), None),
            Move::Park { hold, reason, until } => (State::Waiting, Some(reason), Some(hold), until, None),
            Move::End(ending) => {
                (ending.outcome.state(), ending.reason.as_deref(), None, None, Some(ending.outcome))
            }
        };
        self.exec(
            "UPDATE tasks SET state = ?2, reason = ?3, hold = ?4, due_at = ?5, outcome = ?6, ended_at = ?7,
                ready_at = NULL, runner = NULL, worker_pid = NULL, lease_expires = NULL,
                doom = iif(?2 = 'pending', doom, NULL), foreground = foreground AND ?2 != 'pending'
             WHERE id = ?1",
            params![
                id,
                state.as_str(),
                reason,
                hold.map(Hold::as_str),
                due.map(Time),
                outcome.map(|outcome| outcome.as_str()),
                outcome.map(|_| Time(now))
            ],
        )?;
        if state != State::Pending {
            self.push(id, &Event::Stopped { state: state.to_string(), reason: reason.map(Into::into) }, now)?;
        }
        let mut affected = self.dependents(id)?;
        affected.extend((state == State::Pending).then_some(id));
        self.reconsider(affected, now)?;
        self.announce(id, now)?;
        if state.has_ended() {
            self.signal_ending(id, state, now)?;
            self.run_ended(id, state, now)?;
        }
        if state == State::Pending { Ok(()) } else { self.wake_if_children_ended(id, now) }
    }

    /// Ends a task that no worker holds. If its checkout may hold work, a worker saves that first.
    pub(crate) fn end_after_saving(&self, id: TaskId, ending: &Conclusion, now: Timestamp) -> Result<()> {
        let sql = "UPDATE tasks SET doom = ?, failures = 0 WHERE id = ? AND unsaved";
        let unsaved = self.exec(sql, params![Json(ending), id])? > 0;
        self.shift(id, if unsaved { Move::Queue { at: None } } else { Move::End(ending) }, now)
    }

    pub(crate) fn dependents(&self, id: TaskId) -> Result<Vec<TaskId>> {
        self.values("SELECT task_id FROM dependencies WHERE after_id = ?", [id])
    }

    /// Works out from their dependencies whether these queued tasks are ready, must wait their turn, or
    /// are stuck; and passes that on down the graph.
    pub(crate) fn reconsider(&self, mut ids: Vec<TaskId>, now: Timestamp) -> Result<()> {
        while let Some(id) = ids.pop() {
            let queued = "SELECT state, doom IS NOT NULL FROM tasks WHERE id = ? AND (state = 'pending' OR hold = 'dependency')";
            let Some((Word::<State>(before), doomed)) = self.row::<(_, bool)>(queued, [id])? else {
                continue;
            };
            let worst =
                "SELECT t.id, t.state, t.ended_at IS NOT NULL OR (t.state = 'waiting' AND t.due_at IS NULL)
                    OR t.hold IS 'dependency' AS stuck
                FROM dependencies JOIN tasks t ON t.id = after_id
                WHERE task_id = ? AND t.state != 'completed' ORDER BY stuck DESC, t.id LIMIT 1";
            let blocker: Option<(TaskId, Word<State>, bool)> =
                if doomed { None } else { self.row(worst, [id])? };
            let after = if let Some((other, Word(state), true)) = blocker {
                let reason = if state == State::Waiting {
                    format!("it comes after task {other}, which is waiting; see `midwatch show {other}`")
                } else {
                    format!(
                        "it comes after task {other}, which ended as {state}; `midwatch retry {other}` frees both"
                    )
                };
                let sql = "UPDATE tasks SET state = 'waiting', hold = 'dependency', reason = ?, ready_at = NULL WHERE id = ?";
                self.exec(sql, params![reason, id])?;
                State::Waiting
            } else {
                self.exec(
                    "UPDATE tasks SET state = 'pending', hold = NULL, reason = NULL,
                        ready_at = iif(?1 AND due_at IS NULL, coalesce(ready_at, ?2), NULL) WHERE id = ?3",
                    params![blocker.is_none(), Time(now), id],
                )?;
                State::Pending
            };
            if after != before {
                ids.extend(self.dependents(id)?);
            }
        }
        Ok(())
    }
}
