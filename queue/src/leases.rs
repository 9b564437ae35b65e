//! Handing a task to a runner, and taking it back. Only the newest lease of a task can write.

use std::time::Duration;

use jiff::Timestamp;
use midwatch_protocol::{Conclusion, Event, Hold, Kind, Outcome, State, TaskId, last_lines};
use rusqlite::params;
use serde::{Deserialize, Serialize};

use crate::error::refuse;
use crate::sql::{Json, Time, Word, count};
use crate::states::Move;
use crate::{Error, Result, Store};

const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);
const CRASH_BACKOFF: Duration = Duration::from_secs(1);
/// Tries for a worker that dies before it does anything of the task's own, or while only saving work.
const HARMLESS_CRASHES: u32 = 5;
const ERROR_LINES: usize = 20;
const ERROR_BYTES: usize = 8000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub task: TaskId,
    pub number: i64,
}

/// A process that can hold a lease: a worker, or a `run`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Runner {
    /// Unique for all time, unlike a process id.
    pub name: String,
    pub pid: u32,
    pub foreground: bool,
}

/// Why a runner lets a task go.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Release {
    End(Conclusion),
    /// Uses no attempt. With no `until`, it takes a person.
    Park {
        hold: Hold,
        reason: String,
        until: Option<Timestamp>,
    },
    /// Tries again after `backoff`, doubled for each failure in a row, while retries last.
    Retry {
        reason: String,
        backoff: Duration,
    },
    /// Back to the queue at once, through no fault of the task.
    Requeue,
}

/// Where a checkout's work now stands in the user's repository.
#[derive(Debug, Clone, PartialEq)]
pub struct SavedWork {
    /// The branch and its commit; `None` when nothing changed.
    pub branch: Option<(String, String)>,
    /// The checkout also holds work that no branch can carry, such as a stash, so it must be kept.
    pub left_behind: bool,
}

impl Store {
    pub fn claim(&self, id: TaskId, runner: &Runner, expires: Timestamp) -> Result<Lease> {
        let number = self.write(|| {
            self.value(
                "UPDATE tasks SET state = 'in_progress', lease = lease + 1, runner = ?, worker_pid = ?, foreground = ?,
                    lease_expires = ?, ready_at = NULL, headway = 0, reason = NULL
                 WHERE id = ? AND ready_at IS NOT NULL RETURNING lease",
                params![runner.name, runner.pid, runner.foreground, Time(expires), id],
            )
        })?;
        match number {
            Some(number) => Ok(Lease { task: id, number }),
            None => refuse!("task {id} is not ready to run; see `midwatch show {id}`"),
        }
    }

    /// Runs `change` in one transaction with the proof that the lease still stands.
    pub fn under<T>(&self, lease: Lease, change: impl FnOnce() -> Result<T>) -> Result<T> {
        self.write(|| {
            let sql = "SELECT 1 FROM tasks WHERE id = ? AND lease = ? AND state = 'in_progress'";
            if self.exists(sql, [lease.task, lease.number])? {
                change()
            } else {
                Err(Error::StaleLease(lease.task))
            }
        })
    }

    /// Must be recorded before anything of the task runs: it is how a crash is known to have had effects.
    pub fn start(&self, lease: Lease, host: &str, now: Timestamp) -> Result<()> {
        self.under(lease, || {
            // Coming back from a park is the same attempt.
            let attempt = self.value(
                "UPDATE tasks SET headway = 1, host = ?, attempts = max(attempts, 1) WHERE id = ? RETURNING attempts",
                params![host, lease.task],
            )?;
            self.push(lease.task, &Event::Started { attempt: attempt.unwrap_or(1), host: host.into() }, now)
        })
    }

    /// `ran` is the time spent running since the last renewal.
    pub fn renew(&self, lease: Lease, ran: Duration, expires: Timestamp) -> Result<()> {
        let sql = "UPDATE tasks SET running_ms = running_ms + ?, lease_expires = ? WHERE id = ?";
        self.under(lease, || {
            self.exec(sql, params![count(ran.as_millis() as u64), Time(expires), lease.task])
        })
        .map(drop)
    }

    /// The ending that the task has been told to take, such as a stop.
    pub fn doom(&self, id: TaskId) -> Result<Option<Conclusion>> {
        Ok(self.value::<Json<_>>("SELECT doom FROM tasks WHERE id = ?", [id])?.map(|json| json.0))
    }

    /// From here on the checkout may hold work, so the task cannot end until that is saved.
    pub fn note_checkout(&self, lease: Lease, base: &str) -> Result<()> {
        let sql = "UPDATE tasks SET unsaved = 1, base_commit = iif(tip_commit IS NULL, ?, base_commit) WHERE id = ?";
        self.under(lease, || self.exec(sql, params![base, lease.task])).map(drop)
    }

    pub fn note_saved(&self, lease: Lease, saved: &SavedWork) -> Result<()> {
        let (branch, commit) = saved.branch.clone().unzip();
        let sql = "UPDATE tasks SET unsaved = ?, branch = ?, tip_commit = ? WHERE id = ?";
        self.under(lease, || self.exec(sql, params![saved.left_behind, branch, commit, lease.task])).map(drop)
    }

    pub fn note_title(&self, lease: Lease, title: &str) -> Result<()> {
        self.under(lease, || {
            self.exec("UPDATE tasks SET title = ? WHERE id = ?", params![title, lease.task])?;
            let sql = "UPDATE specs SET spec = json_set(spec, '$.work.agent.untitled', json('false')) WHERE task_id = ?";
            self.exec(sql, [lease.task]).map(drop)
        })
    }

    pub fn note_result(
        &self,
        lease: Lease,
        result: Option<&str>,
        verified: Option<bool>,
        flags: &[String],
    ) -> Result<()> {
        let sql = "UPDATE tasks SET result = coalesce(?, result), verified = ?, flags = ? WHERE id = ?";
        let flags = (!flags.is_empty()).then_some(Json(flags));
        self.under(lease, || self.exec(sql, params![result, verified, flags, lease.task])).map(drop)
    }

    pub fn note_errors(&self, lease: Lease, text: &str) -> Result<()> {
        self.under(lease, || self.add_errors(lease.task, text))
    }

    fn add_errors(&self, id: TaskId, text: &str) -> Result<()> {
        let old: Option<String> = self.value("SELECT errors FROM tasks WHERE id = ?", [id])?;
        let all = format!("{}\n{text}", old.unwrap_or_default());
        let kept = last_lines(all.trim_start(), ERROR_LINES);
        let kept = &kept[kept.ceil_char_boundary(kept.len().saturating_sub(ERROR_BYTES))..];
        self.exec("UPDATE tasks SET errors = ? WHERE id = ?", params![kept, id]).map(drop)
    }

    pub fn release(&self, lease: Lease, release: &Release, now: Timestamp) -> Result<()> {
        let id = lease.task;
        self.under(lease, || {
            self.close_reservations(id)?;
            match (release, self.doom(id)?) {
                // A message that came too late for the last turn must not be lost.
                (Release::End(ending), None)
                    if ending.outcome.state() == State::Completed && self.has_mail(id)? =>
                {
                    self.shift(id, Move::Queue { at: None }, now)
                }
                (Release::End(ending), _) => self.shift(id, Move::End(ending), now),
                (_, Some(doom)) => self.end_after_saving(id, &doom, now),
                (Release::Park { hold, reason, until }, None) => {
                    self.shift(id, Move::Park { hold: *hold, reason, until: *until }, now)?;
                    self.park_alike(id, *hold, reason, *until, now)
                }
                (Release::Retry { reason, backoff }, None) => {
                    self.retry_or_give_up(id, reason, *backoff, 0, now)
                }
                (Release::Requeue, None) => self.shift(id, Move::Queue { at: None }, now),
            }
        })
    }

    /// Takes back the task of a runner that is proven dead, and returns its id.
    pub fn reclaim(&self, runner: &str, cause: &str, now: Timestamp) -> Result<Option<TaskId>> {
        self.write(|| {
            let sql = "SELECT id, kind, headway, foreground, failures FROM tasks WHERE state = 'in_progress' AND runner = ?";
            let Some((id, Word::<Kind>(kind), headway, foreground, failures)) =
                self.row::<(TaskId, _, u8, bool, u32)>(sql, [runner])?
            else {
                return Ok(None);
            };
            self.close_reservations(id)?;
            self.push(id, &Event::Note { text: cause.into() }, now)?;
            match (self.doom(id)?, headway) {
                (Some(doom), _) => {
                    let sql = "UPDATE tasks SET failures = failures + 1 WHERE id = ? AND unsaved";
                    let save_again = failures < HARMLESS_CRASHES && self.exec(sql, [id])? > 0;
                    self.shift(id, if save_again { Move::Queue { at: None } } else { Move::End(&doom) }, now)?;
                }
                (None, _) if foreground => {
                    let reason = format!("its `run` was killed; `midwatch run --resume {id}` continues it");
                    self.shift(id, Move::Park { hold: Hold::Interrupted, reason: &reason, until: None }, now)?;
                }
                (None, 0) => self.retry_or_give_up(id, cause, Duration::ZERO, HARMLESS_CRASHES, now)?,
                (None, 2) if kind == Kind::Agent => {
                    self.exec("UPDATE tasks SET failures = 0, attempts = attempts + 1 WHERE id = ?", [id])?;
                    self.shift(id, Move::Queue { at: None }, now)?;
                }
                (None, _) => self.retry_or_give_up(id, cause, CRASH_BACKOFF, 0, now)?,
            }
            Ok(Some(id))
        })
    }

    fn retry_or_give_up(
        &self,
        id: TaskId,
        reason: &str,
        backoff: Duration,
        extra_tries: u32,
        now: Timestamp,
    ) -> Result<()> {
        self.add_errors(id, reason)?;
        let sql =
            "UPDATE tasks SET failures = iif(headway = 2 AND kind = 'agent', 1, failures + 1) WHERE id = ?
            RETURNING failures, retries";
        let (failures, retries): (u32, u32) = self.row(sql, [id])?.ok_or(Error::NoSuchTask(id))?;
        if failures > retries.saturating_add(extra_tries) {
            let ending = match retries {
                0 => Conclusion::new(Outcome::Failed, reason),
                _ => Conclusion::new(Outcome::RetriesUsedUp, format!("{reason} ({failures} times in a row)")),
            };
            return self.end_after_saving(id, &ending, now);
        }
        self.exec("UPDATE tasks SET attempts = attempts + (headway > 0) WHERE id = ?", [id])?;
        self.shift(id, Move::Queue { at: Some(now + jittered_backoff(backoff, failures)) }, now)
    }

    /// Every runner of this machine that holds a task, with that task and when its lease runs out.
    pub fn leases(&self) -> Result<Vec<(Runner, Lease, Timestamp)>> {
        let sql = "SELECT runner, worker_pid, foreground, id, lease, lease_expires FROM tasks
            WHERE state = 'in_progress' AND runner != ?";
        let rows = self.rows(sql, [crate::loans::AWAY])?.into_iter();
        Ok(rows
            .map(|(name, pid, foreground, task, number, Time(expires))| {
                (Runner { name, pid, foreground }, Lease { task, number }, expires)
            })
            .collect())
    }
}

pub fn jittered_backoff(first: Duration, failures: u32) -> Duration {
    let full = first.saturating_mul(1 << failures.saturating_sub(1).min(20)).min(LONGEST_BACKOFF);
    full.mul_f64(0.5 + fastrand::f64() / 2.0)
}
