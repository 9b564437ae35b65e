//! What a person does to a task: stop, retry, edit, remove and restore.

use jiff::Timestamp;
use midwatch_protocol::{
    Answer, Changes, Conclusion, Event, Hold, Kind, Outcome, Review, State, Task, TaskId, Work,
};
use rusqlite::params;

use crate::error::refuse;
use crate::sql::{Json, Time};
use crate::states::Move;
use crate::{Result, Store};

impl Store {
    /// A running task is only marked; its runner ends it once told to look.
    pub fn stop(&self, id: TaskId, reason: &str, now: Timestamp) -> Result<()> {
        let ending = Conclusion::new(Outcome::Cancelled, reason);
        self.write(|| match self.task(id)?.state {
            State::InProgress => self.set_doom(id, &ending),
            State::Pending | State::Waiting => self.end_after_saving(id, &ending, now),
            state => refuse!("task {id} has already ended as {state}"),
        })
    }

    /// Gives a running task the ending that it takes once its work is saved.
    pub fn set_doom(&self, id: TaskId, ending: &Conclusion) -> Result<()> {
        self.exec("UPDATE tasks SET doom = ?, failures = 0 WHERE id = ?", params![Json(ending), id]).map(drop)
    }

    pub fn retry(&self, id: TaskId, changes: &Changes, now: Timestamp) -> Result<()> {
        self.write(|| {
            let task = self.task(id)?;
            match (task.state, task.waiting_for) {
                (State::InProgress, _) => refuse!("task {id} is running; `midwatch stop {id}` ends it"),
                (State::Completed, _) if task.kind == Kind::Agent => {
                    refuse!("task {id} is complete; `midwatch reply {id} TEXT` gives it more to do")
                }
                (_, Some(Hold::Question | Hold::Dependency)) => {
                    refuse!("task {id} cannot go on yet: {}", task.reason.unwrap_or_default())
                }
                _ => {}
            }
            self.edit_fields(&task, changes, now)?;
            if task.turns > 0 && matches!(task.outcome, Some(Outcome::Failed | Outcome::Blocked)) {
                let reason = task.reason.as_deref().unwrap_or_default();
                self.post(
                    id,
                    &format!("The last attempt failed: {reason}\nTry again from where things stand."),
                )?;
            }
            // The person may have fixed the key or the credit, which helps every task that it held.
            if task.waiting_for == Some(Hold::Provider) {
                self.exec("DELETE FROM provider_holds", [])?;
                self.wake(Hold::Provider, now)?;
            }
            self.reopen(id, now)?;
            changes.at.map_or(Ok(()), |at| self.shift(id, Move::Queue { at: Some(at) }, now))
        })
    }

    /// Queues a task for `run --resume`, with a reply or without. An open question is asked again.
    pub fn resume(
        &self,
        id: TaskId,
        reply: Option<&Answer>,
        changes: &Changes,
        now: Timestamp,
    ) -> Result<()> {
        if let Some(reply) = reply {
            self.answer(id, reply, now)?;
        }
        let task = self.task(id)?;
        if task.waiting_for != Some(Hold::Question) {
            return self.retry(id, changes, now);
        }
        self.edit_fields(&task, changes, now)?;
        self.reopen(id, now)
    }

    /// Queues a task again with its time and retries renewed. What it has spent still counts.
    pub(crate) fn reopen(&self, id: TaskId, now: Timestamp) -> Result<()> {
        self.exec(
            "UPDATE tasks SET failures = 0, doom = NULL, review = NULL, verified = NULL, has_folder = kind = 'agent' OR wish IS NOT NULL,
                running_ms = iif(ended_at IS NULL, running_ms, 0),
                attempts = attempts + (attempts > 0 AND ended_at IS NOT NULL),
                deadline = iif(deadline > ?, deadline, NULL)
             WHERE id = ?",
            params![Time(now), id],
        )?;
        self.shift(id, Move::Queue { at: None }, now)
    }

    pub fn edit(&self, id: TaskId, changes: &Changes, now: Timestamp) -> Result<()> {
        self.write(|| {
            let task = self.task(id)?;
            match task.state {
                State::Pending | State::Waiting => self.edit_fields(&task, changes, now)?,
                State::InProgress => {
                    refuse!("task {id} is running; steer it with `midwatch reply {id} TEXT`")
                }
                _ => refuse!("task {id} has ended; `midwatch retry {id}` takes the same options"),
            }
            match changes.at {
                Some(_) if task.waiting_for == Some(Hold::Question) => {
                    refuse!("task {id} waits for an answer, not a time")
                }
                Some(at) => self.shift(id, Move::Queue { at: Some(at) }, now),
                None => Ok(()),
            }
        })
    }

    pub fn amend(&self, id: TaskId, changes: &Changes, events: &[Event], now: Timestamp) -> Result<()> {
        self.write(|| {
            self.edit_fields(&self.task(id)?, changes, now)?;
            events.iter().try_for_each(|event| self.push(id, event, now))
        })
    }

    fn edit_fields(&self, task: &Task, changes: &Changes, now: Timestamp) -> Result<()> {
        let (id, mut changes, mut spec) = (task.id, changes.clone(), self.spec(task.id)?);
        if let (Some(Hold::BatchBudget), Some(budget)) = (task.waiting_for, changes.budget) {
            self.exec("UPDATE batches SET budget = ? WHERE id = ?", params![budget.0, task.batch])?;
            let held =
                "SELECT id FROM tasks WHERE batch_id = ? AND state = 'waiting' AND hold = 'batch_budget'";
            for other in self.values(held, [task.batch])? {
                self.shift(other, Move::Queue { at: None }, now)?;
            }
            changes.budget = None;
        }
        spec.timeout = changes.timeout.or(spec.timeout);
        match &mut spec.work {
            Work::Shell(command) => {
                let for_agents =
                    [&changes.model, &changes.setup, &changes.verify].iter().any(|text| text.is_some());
                if for_agents
                    || changes.effort.is_some()
                    || changes.budget.is_some()
                    || changes.max_turns.is_some()
                {
                    refuse!(
                        "task {id} is a shell command, which has no model, setup, verify, budget or turns"
                    );
                }
                *command = changes.prompt.unwrap_or_else(|| command.clone());
            }
            Work::Agent(work) => {
                if changes.prompt.is_some() && self.last_entry(id, "user")?.is_some() {
                    refuse!(
                        "task {id} has already read its prompt; add to it with `midwatch reply {id} TEXT`"
                    );
                }
                work.prompt = changes.prompt.unwrap_or_else(|| work.prompt.clone());
                work.model = changes.model.clone().unwrap_or_else(|| work.model.clone());
                work.setup = changes.setup.or(work.setup.take());
                work.verify = changes.verify.or(work.verify.take()).filter(|line| !line.is_empty());
                work.effort = changes.effort.or(work.effort);
                work.goal_model =
                    changes.goal_model.or(work.goal_model.take()).filter(|name| !name.is_empty());
                work.snapshots |= work.goal_model.is_some() && work.checkout.is_none();
                let rule = changes.ask.filter(|rule| !work.permissions.ask.contains(rule));
                work.permissions.ask.extend(rule);
                work.budget = changes.budget.unwrap_or(work.budget);
                work.max_turns = changes.max_turns.unwrap_or(work.max_turns);
                work.untitled &= changes.title.is_none();
            }
        }
        self.put_spec(id, &spec)?;
        self.exec(
            "UPDATE tasks SET title = coalesce(?, title), priority = coalesce(?, priority), deadline = coalesce(?, deadline),
                model = coalesce(?, model), budget = coalesce(?, budget), max_turns = coalesce(?, max_turns) WHERE id = ?",
            params![
                changes.title,
                changes.priority.map(|priority| priority as i64),
                changes.deadline.map(Time),
                changes.model,
                changes.budget.map(|usd| usd.0),
                changes.max_turns,
                id
            ],
        )
        .map(drop)
    }

    /// Queues every task that waits for a person because of `hold`.
    pub fn wake(&self, hold: Hold, now: Timestamp) -> Result<()> {
        let sql =
            "SELECT id FROM tasks WHERE state = 'waiting' AND hold = ? AND due_at IS NULL AND NOT foreground";
        self.write(|| {
            self.values(sql, [hold.as_str()])?
                .into_iter()
                .try_for_each(|id| self.shift(id, Move::Queue { at: None }, now))
        })
    }

    /// Hides a task, cancelling it first if it has not begun. Its key becomes free.
    pub fn remove(&self, id: TaskId, now: Timestamp) -> Result<()> {
        self.write(|| {
            if !self.task(id)?.state.has_ended() {
                if self
                    .exists("SELECT 1 FROM tasks WHERE id = ? AND (unsaved OR state = 'in_progress')", [id])?
                {
                    refuse!("task {id} has work under way; `midwatch stop {id}` saves it first");
                }
                self.stop(id, "removed before it finished", now)?;
            }
            self.exec("UPDATE tasks SET removed_at = ?, key = NULL WHERE id = ?", params![Time(now), id])
                .map(drop)
        })
    }

    pub fn restore(&self, id: TaskId) -> Result<()> {
        if self.exec("UPDATE tasks SET removed_at = NULL WHERE id = ? AND removed_at IS NOT NULL", [id])? == 0
        {
            self.task(id)?;
            refuse!("task {id} was not removed");
        }
        Ok(())
    }

    pub fn set_review(&self, id: TaskId, review: Review) -> Result<()> {
        let sql = "UPDATE tasks SET review = ? WHERE id = ? AND ended_at IS NOT NULL";
        if self.exec(sql, params![review.as_str(), id])? == 0 {
            refuse!("task {id} is still {}; `midwatch stop {id}` ends it", self.task(id)?.state);
        }
        Ok(())
    }
}
