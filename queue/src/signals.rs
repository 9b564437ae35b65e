//! Events on their way to rules. They are stored, so that a crash while one is debounced loses nothing.

use std::time::Duration;

use jiff::Timestamp;
use midwatch_protocol::{RoutineId, State, TaskId, Trigger, one_line};
use rusqlite::params;

use crate::sql::{Json, Time};
use crate::{Result, Store, StoredRoutine};

const MOST_WAITING: i64 = 200;
/// A stream of events puts a run off for at most this many times the debounce.
const PATIENCE: u32 = 10;
/// How long after its end a task may still be the cause of what is seen.
const AFTERGLOW: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq)]
pub struct Signal {
    pub id: i64,
    pub text: String,
    /// How many rules set each other off to cause it.
    pub chain: u32,
}

impl Store {
    pub fn active_rules(&self) -> Result<Vec<StoredRoutine>> {
        self.routines_where("SELECT id FROM routines WHERE listens IS NOT NULL AND paused IS NULL", [])
    }

    /// `cause` is a trigger in words, such as `webhook deploy`.
    pub fn rules_for(&self, cause: &str) -> Result<Vec<StoredRoutine>> {
        self.routines_where("SELECT id FROM routines WHERE listens = ?", [cause])
    }

    /// Returns false when the rule has no room for another event.
    pub fn signal(&self, rule: &StoredRoutine, text: &str, chain: u32, now: Timestamp) -> Result<bool> {
        self.write(|| {
            // A repeat gets a new id, so that a run being prepared does not take it for one that it saw.
            let repeat = "DELETE FROM signals WHERE routine_id = ? AND text = ? RETURNING at, chain";
            let (at, earlier) = self.row(repeat, params![rule.id, text])?.unwrap_or((Time(now), chain));
            if self.value("SELECT count(*) FROM signals WHERE routine_id = ?", [rule.id])?
                >= Some(MOST_WAITING)
            {
                return Ok(false);
            }
            let sql = "INSERT INTO signals (routine_id, at, text, chain) VALUES (?, ?, ?, ?)";
            self.exec(sql, params![rule.id, at, text, chain.min(earlier)])?;
            self.plan_signals(rule, now).map(|()| true)
        })
    }

    /// Makes a rule due once its events have settled, or never if it has none.
    pub fn plan_signals(&self, rule: &StoredRoutine, now: Timestamp) -> Result<()> {
        let Trigger::Rule { debounce, .. } = rule.routine.trigger else { return Ok(()) };
        let first = self.value::<Time>("SELECT min(at) FROM signals WHERE routine_id = ?", [rule.id])?;
        self.plan_routine(
            rule.id,
            first.map(|Time(first)| (now + debounce.0).min(first + debounce.0 * PATIENCE)),
            now,
        )
    }

    pub fn signals(&self, rule: RoutineId) -> Result<Vec<Signal>> {
        let rows =
            self.rows("SELECT id, text, chain FROM signals WHERE routine_id = ? ORDER BY id", [rule])?;
        Ok(rows.into_iter().map(|(id, text, chain)| Signal { id, text, chain }).collect())
    }

    /// Forgets the events that were dealt with, and plans for any that came meanwhile.
    pub fn settle_signals(
        &self,
        rule: &StoredRoutine,
        dealt_with: &[Signal],
        cursor: Option<&str>,
        now: Timestamp,
    ) -> Result<()> {
        for signal in dealt_with {
            self.exec("DELETE FROM signals WHERE id = ?", [signal.id])?;
        }
        self.exec("UPDATE routines SET cursor = coalesce(?, cursor) WHERE id = ?", params![cursor, rule.id])?;
        self.plan_signals(rule, now)
    }

    /// The longest chain among tasks that work outside a private checkout, and so may have caused an event.
    pub fn suspected_chain(&self, now: Timestamp) -> Result<u32> {
        let running = "SELECT max(chain) FROM tasks WHERE state = 'in_progress' AND base_commit IS NULL";
        let ended = "SELECT max(chain) FROM tasks WHERE ended_at > ? AND base_commit IS NULL";
        Ok(self.value(running, [])?.max(self.value(ended, [Time(now - AFTERGLOW)])?).unwrap_or(0))
    }

    /// Tells the rules that listen for one of an ended task's tags.
    pub(crate) fn signal_ending(&self, id: TaskId, state: State, now: Timestamp) -> Result<()> {
        let word = match state {
            State::Completed => "completed",
            State::Failed | State::DeadLetter => "failed",
            _ => return Ok(()),
        };
        let sql = "SELECT tags, chain, local_only FROM tasks WHERE id = ? AND tags IS NOT NULL";
        let Some((Json::<Vec<String>>(tags), chain, local_only)) = self.row::<(_, u32, bool)>(sql, [id])?
        else {
            return Ok(());
        };
        for tag in tags {
            for rule in self.rules_for(&format!("{word} {tag}"))? {
                let is_its_own = self.routine_that_queued(id)?.is_some_and(|origin| origin.id == rule.id);
                if rule.paused.is_none() && !is_its_own {
                    let discreet = local_only && rule.routine.options.local_only != Some(true);
                    self.signal(&rule, &self.account_of(id, discreet)?, chain, now)?;
                }
            }
        }
        Ok(())
    }

    /// How an ended task went, for another task to read. A `discreet` account holds none of its content.
    pub fn account_of(&self, id: TaskId, discreet: bool) -> Result<String> {
        let task = self.task_even_if_removed(id)?;
        let heading = format!("task {id} is {}", task.state);
        if discreet {
            return Ok(format!("{heading}; it is local-only, so the rest is withheld"));
        }
        let facts = [
            ("title", Some(task.title)),
            ("reason", task.reason),
            ("branch", task.branch),
            ("review", task.review.map(|review| review.to_string())),
            ("result", task.result.map(|result| one_line(&result, 4000))),
            ("errors", task.errors),
        ];
        let facts = facts.into_iter().filter_map(|(name, fact)| Some(format!("\n{name}: {}", fact?)));
        Ok(std::iter::once(heading).chain(facts).collect())
    }
}
