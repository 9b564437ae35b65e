//! Schedules and event rules: their definitions, and the history of their runs.

use std::collections::BTreeMap;
use std::path::Path;

use jiff::Timestamp;
use midwatch_config::Span;
use midwatch_protocol::{
    NoticeKind, Notification, Review, Routine, RoutineId, Run, RunOutcome, State, Task, TaskId, Usd,
};
use rusqlite::params;

use crate::error::refuse;
use crate::sql::{Json, Time, Word};
use crate::{Result, Store, StoredEnv};

/// A routine, and how it stands.
#[derive(Debug, Clone, PartialEq)]
pub struct StoredRoutine {
    pub id: RoutineId,
    pub routine: Routine,
    /// The task whose agent made it.
    pub parent: Option<TaskId>,
    pub paused: Option<String>,
    pub next_at: Option<Timestamp>,
    pub cursor: Option<String>,
    pub failures: u32,
    pub failed_at: Option<Timestamp>,
}

impl StoredRoutine {
    /// Such as `schedule 3`.
    pub fn label(&self) -> String {
        format!("{} {}", self.routine.trigger.cause().map_or("schedule", |_| "rule"), self.id)
    }

    /// Such as `midwatch cron resume 3`.
    pub fn command(&self, verb: &str) -> String {
        format!("midwatch {} {verb} {}", self.routine.trigger.cause().map_or("cron", |_| "on"), self.id)
    }
}

impl Store {
    pub fn add_routine(
        &self,
        routine: &Routine,
        env: &StoredEnv,
        parent: Option<TaskId>,
    ) -> Result<RoutineId> {
        let project = routine.project.to_string_lossy();
        let twin = "SELECT id FROM routines WHERE name = ? AND project = ? AND removed_at IS NULL";
        if let Some(twin) = self.value(twin, params![routine.name, project])? {
            let (name, twin) = (routine.name.as_deref().unwrap_or_default(), self.routine(twin)?);
            refuse!(
                "{} is called `{name}` already; pick another name, or `{}`",
                twin.label(),
                twin.command("rm")
            );
        }
        let listens = routine.trigger.cause().map(|_| routine.trigger.to_string());
        if let Some(cause) =
            listens.as_ref().filter(|cause| cause.starts_with("webhook ") || cause.starts_with("inbox "))
            && let Some(twin) = self.rules_for(cause)?.first()
        {
            refuse!(
                "{} has the {cause} already; pick another name, or `{}`",
                twin.label(),
                twin.command("rm")
            );
        }
        self.exec(
            "INSERT INTO routines (name, project, definition, listens, environment_id, parent_id) VALUES (?, ?, ?, ?, ?, ?)",
            params![routine.name, project, Json(routine), listens, self.intern_env(env)?, parent],
        )?;
        Ok(self.connection.last_insert_rowid())
    }

    /// Gives a schedule a new definition, and keeps its history and spending.
    pub fn redefine_routine(&self, id: RoutineId, routine: &Routine, env: &StoredEnv) -> Result<()> {
        let sql = "UPDATE routines SET definition = ?, environment_id = ? WHERE id = ?";
        self.exec(sql, params![Json(routine), self.intern_env(env)?, id]).map(drop)
    }

    pub fn find_routine(&self, id: RoutineId) -> Result<Option<StoredRoutine>> {
        let sql = "SELECT definition, parent_id, paused, next_at, cursor, failures, failed_at FROM routines
            WHERE id = ? AND removed_at IS NULL";
        let time = |time: Option<Time>| time.map(|time| time.0);
        Ok(self.row(sql, [id])?.map(|(Json(routine), parent, paused, next, cursor, failures, failed)| {
            StoredRoutine {
                id,
                routine,
                parent,
                paused,
                next_at: time(next),
                cursor,
                failures,
                failed_at: time(failed),
            }
        }))
    }

    pub fn routine(&self, id: RoutineId) -> Result<StoredRoutine> {
        match self.find_routine(id)? {
            Some(routine) => Ok(routine),
            None => {
                refuse!("there is no schedule or rule {id}; see `midwatch cron list` and `midwatch on list`")
            }
        }
    }

    pub(crate) fn routines_where(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
    ) -> Result<Vec<StoredRoutine>> {
        self.values(sql, params)?.into_iter().filter_map(|id| self.find_routine(id).transpose()).collect()
    }

    pub fn routines(&self) -> Result<Vec<StoredRoutine>> {
        self.routines_where("SELECT id FROM routines WHERE removed_at IS NULL ORDER BY id", [])
    }

    pub fn declared_routines(&self, project: &Path) -> Result<Vec<StoredRoutine>> {
        let sql = "SELECT id FROM routines WHERE removed_at IS NULL AND project = ? AND definition ->> 'declared' IS NOT NULL";
        self.routines_where(sql, [project.to_string_lossy()])
    }

    pub fn routines_of_task(&self, id: TaskId) -> Result<Vec<StoredRoutine>> {
        self.routines_where("SELECT id FROM routines WHERE removed_at IS NULL AND parent_id = ?", [id])
    }

    pub fn has_active_routines(&self) -> Result<bool> {
        self.exists("SELECT 1 FROM routines WHERE removed_at IS NULL AND paused IS NULL", [])
    }

    pub fn routine_env(&self, id: RoutineId) -> Result<StoredEnv> {
        let sql =
            "SELECT content FROM routines JOIN environments e ON e.id = environment_id WHERE routines.id = ?";
        Ok(self.value::<Json<_>>(sql, [id])?.map(|json| json.0).unwrap_or_default())
    }

    /// Sets when the routine is next looked at.
    pub fn plan_routine(&self, id: RoutineId, next: Option<Timestamp>, now: Timestamp) -> Result<()> {
        let sql = "UPDATE routines SET next_at = ?, planned_at = iif(listens IS NULL, ?, NULL) WHERE id = ? AND paused IS NULL";
        self.exec(sql, params![next.map(Time), Time(now), id]).map(drop)
    }

    /// The `most` routines that are due soonest, whether due yet or not.
    pub fn coming_routines(&self, most: usize) -> Result<Vec<(RoutineId, Timestamp)>> {
        let sql = "SELECT id, next_at FROM routines WHERE next_at IS NOT NULL ORDER BY next_at LIMIT ?";
        Ok(self.rows(sql, [most as i64])?.into_iter().map(|(id, Time(at))| (id, at)).collect())
    }

    /// Schedules whose next slot was worked out after `time`, by a clock that has since been set back.
    pub fn planned_after(&self, time: Timestamp) -> Result<Vec<StoredRoutine>> {
        self.routines_where("SELECT id FROM routines WHERE planned_at > ?", [Time(time)])
    }

    pub fn pause_routine(&self, id: RoutineId, why: &str) -> Result<()> {
        self.routine(id)?;
        let sql = "UPDATE routines SET paused = ?, next_at = NULL, planned_at = NULL WHERE id = ?";
        self.exec(sql, params![why, id]).map(drop)
    }

    /// Forgets its failures, and takes these secrets in place of those of the same names.
    pub fn resume_routine(&self, id: RoutineId, secrets: BTreeMap<String, String>) -> Result<()> {
        let mut env = self.routine_env(id)?;
        env.secrets.extend(secrets);
        let sql = "UPDATE routines SET paused = NULL, failures = 0, environment_id = ? WHERE id = ?";
        self.exec(sql, [self.intern_env(&env)?, id]).map(drop)
    }

    /// Its row stays, so that its runs under way keep their cap and its spending keeps its name.
    pub fn remove_routine(&self, id: RoutineId, now: Timestamp) -> Result<()> {
        self.pause_routine(id, "removed")?;
        self.exec("DELETE FROM signals WHERE routine_id = ?", [id])?;
        self.exec("UPDATE routines SET removed_at = ?, listens = NULL WHERE id = ?", params![Time(now), id])
            .map(drop)
    }

    pub fn run_outcome(&self, id: RoutineId, key: &str) -> Result<Option<RunOutcome>> {
        let sql = "SELECT outcome FROM runs WHERE routine_id = ? AND key = ?";
        Ok(self.value(sql, params![id, key])?.map(|Word(outcome)| outcome))
    }

    /// A `key` that is recorded already keeps its first record.
    pub fn record_run(&self, id: RoutineId, key: Option<&str>, run: &Run) -> Result<()> {
        self.exec(
            "INSERT OR IGNORE INTO runs (routine_id, key, at, outcome, task_id, note) VALUES (?, ?, ?, ?, ?, ?)",
            params![id, key, Time(run.at), run.outcome.as_str(), run.task, run.note],
        )
        .map(drop)
    }

    /// The latest `most` records, oldest first.
    pub fn runs(&self, id: RoutineId, most: u32) -> Result<Vec<Run>> {
        let sql = "SELECT at, outcome, task_id, note FROM runs WHERE routine_id = ? ORDER BY id DESC LIMIT ?";
        let rows = self.rows(sql, params![id, most])?.into_iter().rev();
        Ok(rows.map(|(Time(at), Word(outcome), task, note)| Run { at, outcome, task, note }).collect())
    }

    /// The newest task that it queued and that is still listed.
    pub fn last_run(&self, id: RoutineId) -> Result<Option<Task>> {
        let sql = "SELECT t.id FROM runs JOIN tasks t ON t.id = task_id
            WHERE runs.routine_id = ? AND t.removed_at IS NULL ORDER BY runs.id DESC LIMIT 1";
        self.value(sql, [id])?.map(|task| self.task(task)).transpose()
    }

    /// When it queued its `nth` newest task.
    pub fn nth_last_queued(&self, id: RoutineId, nth: u32) -> Result<Option<Timestamp>> {
        let sql =
            "SELECT at FROM runs WHERE routine_id = ? AND outcome = ? ORDER BY id DESC LIMIT 1 OFFSET ?";
        let at = self.value::<Time>(sql, params![id, RunOutcome::Queued.as_str(), nth.saturating_sub(1)])?;
        Ok(at.map(|time| time.0))
    }

    pub fn charge_to_routine(&self, task: TaskId, routine: RoutineId, chain: u32) -> Result<()> {
        let sql = "UPDATE tasks SET routine_id = coalesce(routine_id, ?), chain = max(chain, ?) WHERE id = ?";
        self.exec(sql, params![routine, chain, task]).map(drop)
    }

    /// Its budget if it has one, and what its finished calls within the window cost.
    pub fn routine_cap(&self, id: RoutineId, now: Timestamp) -> Result<Option<(Usd, Usd)>> {
        let defined = self.value::<Json<Routine>>("SELECT definition FROM routines WHERE id = ?", [id])?;
        let cap = defined.and_then(|Json(Routine { job, .. })| Some((job.job_budget?, job.window())));
        let Some((budget, Span(window))) = cap else { return Ok(None) };
        let sql = "SELECT sum(cost) FROM ledger WHERE routine_id = ? AND at > ? AND NOT open";
        Ok(Some((budget, Usd(self.value(sql, params![id, Time(now - window)])?.unwrap_or(0)))))
    }

    /// Counts a failure, and pauses the routine when there have been too many in a row.
    pub fn note_routine_failure(&self, id: RoutineId, now: Timestamp) -> Result<()> {
        self.exec(
            "UPDATE routines SET failures = failures + 1, failed_at = ? WHERE id = ?",
            params![Time(now), id],
        )?;
        let active = self.find_routine(id)?.filter(|stored| stored.paused.is_none());
        let Some(stored) = active.filter(|stored| stored.failures >= stored.routine.job.failures_allowed())
        else {
            return Ok(());
        };
        let why = format!("it failed {} times in a row", stored.failures);
        self.pause_routine(id, &why)?;
        let body = format!("{why}; see `{}`, then `{}`", stored.command("history"), stored.command("resume"));
        let title = format!("{} is paused", stored.label());
        self.notify(
            &Notification { kind: NoticeKind::Paused, task: None, title, body, local_only: false },
            now,
        )
    }

    pub(crate) fn routine_that_queued(&self, task: TaskId) -> Result<Option<StoredRoutine>> {
        Ok(self.routines_where("SELECT routine_id FROM runs WHERE task_id = ?", [task])?.pop())
    }

    /// What the end of a run means for its routine.
    pub(crate) fn run_ended(&self, task: TaskId, state: State, now: Timestamp) -> Result<()> {
        let Some(stored) = self.routine_that_queued(task)? else { return Ok(()) };
        self.plan_signals(&stored, now)?;
        match state {
            State::Failed | State::DeadLetter => self.note_routine_failure(stored.id, now),
            State::Completed => {
                self.exec("UPDATE routines SET failures = 0 WHERE id = ?", [stored.id])?;
                // A rule's runs answer different events, so none stands in for another.
                if stored.routine.trigger.cause().is_some() || self.task(task)?.branch.is_none() {
                    return Ok(());
                }
                let earlier = "SELECT t.id FROM runs JOIN tasks t ON t.id = task_id WHERE runs.routine_id = ? AND t.id < ?
                    AND t.review IS NULL AND t.branch IS NOT NULL AND t.ended_at IS NOT NULL
                    AND NOT EXISTS (SELECT 1 FROM dependencies WHERE after_id = t.id)";
                let earlier = self.values(earlier, [stored.id, task])?;
                earlier.into_iter().try_for_each(|id| self.set_review(id, Review::Superseded))
            }
            _ => Ok(()),
        }
    }

    /// The superseded runs of this task's schedule that still have a branch.
    pub fn superseded_branches(&self, task: TaskId) -> Result<Vec<Task>> {
        let sql = "SELECT t.id FROM runs this JOIN runs other ON other.routine_id = this.routine_id
            JOIN tasks t ON t.id = other.task_id WHERE this.task_id = ? AND t.review = 'superseded' AND t.branch IS NOT NULL";
        self.values(sql, [task])?.into_iter().map(|id| self.task_even_if_removed(id)).collect()
    }

    pub fn forget_superseded_branch(&self, task: TaskId) -> Result<()> {
        self.exec("UPDATE tasks SET branch = NULL WHERE id = ? AND review = 'superseded'", [task]).map(drop)
    }
}
