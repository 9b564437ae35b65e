//! Tasks that are out on loan to another machine, and other machines' tasks that are here as guests.

use jiff::Timestamp;
use midwatch_protocol::{Conclusion, Event, Outcome, TaskId, Usage, Usd, Wish};
use rusqlite::params;
use serde::{Deserialize, Serialize};

use crate::records::Record;
use crate::sql::{Json, count};
use crate::{Checkpoint, Lease, Release, Result, Runner, Store};

/// The runner of a task on loan. It is no process of this machine, so it outlives every one.
pub(crate) const AWAY: &str = "away";

/// How a guest's runner let it go. What follows from that is for its owner's queue to decide.
#[derive(Serialize, Deserialize)]
pub struct Parting(pub Release);

impl Record for Parting {
    const KIND: &'static str = "parting";
}

/// What a guest had done before it came.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Past {
    pub journal: Vec<Event>,
    pub turns: u32,
    pub spent: Usd,
    pub running_ms: u64,
    /// The branch that it already has at home, and that branch's commit.
    pub branch: Option<(String, String)>,
}

impl Store {
    /// Each different wish among the ready tasks.
    pub fn wishes(&self) -> Result<Vec<Wish>> {
        let sql = "SELECT wish FROM tasks WHERE ready_at IS NOT NULL AND wish > ? ORDER BY wish LIMIT 1";
        let (mut all, mut last) = (Vec::new(), String::new());
        while let Some(wish) = self.value::<String>(sql, [&last])? {
            all.extend(serde_json::from_str::<Wish>(&wish));
            last = wish;
        }
        Ok(all)
    }

    /// The most urgent ready task with one of these wishes. Work that is only in a checkout here stays here.
    pub fn next_to_lend(&self, wishes: &[Wish]) -> Result<Option<TaskId>> {
        let sql = "SELECT priority, id FROM tasks WHERE ready_at IS NOT NULL AND wish = ? AND doom IS NULL
            AND (away_only OR NOT unsaved OR EXISTS (SELECT 1 FROM records WHERE kind = ? AND name = CAST(id AS TEXT)))
            ORDER BY priority, id LIMIT 1";
        let heads =
            wishes.iter().map(|wish| self.row::<(i64, TaskId)>(sql, params![Json(wish), Checkpoint::KIND]));
        Ok(heads.collect::<Result<Vec<_>>>()?.into_iter().flatten().min().map(|(_, id)| id))
    }

    /// Says why the ready tasks with this wish have not started.
    pub fn explain_wait(&self, wish: &Wish, reason: &str) -> Result<()> {
        let sql = "UPDATE tasks SET reason = ?2 WHERE ready_at IS NOT NULL AND wish = ?1 AND away_only AND reason IS NOT ?2";
        self.write(|| self.exec(sql, params![Json(wish), reason])).map(drop)
    }

    /// Fails the ready tasks with this wish, with their work saved. Returns whether there were any.
    pub fn give_up_wish(&self, wish: &Wish, reason: &str, now: Timestamp) -> Result<bool> {
        let sql = "SELECT id FROM tasks WHERE ready_at IS NOT NULL AND wish = ? AND doom IS NULL";
        let ending = Conclusion::new(Outcome::Failed, reason);
        self.write(|| {
            let ids = self.values(sql, [Json(wish)])?;
            ids.iter().try_for_each(|id| self.end_after_saving(*id, &ending, now))?;
            Ok(!ids.is_empty())
        })
    }

    /// Whether this lease runs out is judged by its keeper's own timer, so it has no date.
    pub fn lend(&self, id: TaskId, host: &str) -> Result<Lease> {
        self.write(|| {
            let lease = self.claim(
                id,
                &Runner { name: AWAY.into(), pid: 0, foreground: false },
                Timestamp::UNIX_EPOCH,
            )?;
            self.exec("UPDATE tasks SET worker_pid = NULL, host = ? WHERE id = ?", params![host, id])?;
            Ok(lease)
        })
    }

    /// Tasks on loan that were stopped or have messages waiting.
    pub fn loans_with_orders(&self) -> Result<Vec<TaskId>> {
        let sql = "SELECT id FROM tasks WHERE doom IS NOT NULL AND runner = ?1
            UNION SELECT id FROM tasks WHERE runner = ?1 AND id IN (SELECT task_id FROM inbox)";
        self.values(sql, [AWAY])
    }

    pub fn unread_mail(&self, id: TaskId) -> Result<Vec<String>> {
        self.values("SELECT text FROM inbox WHERE task_id = ? ORDER BY id", [id])
    }

    pub fn take_oldest_mail(&self, lease: Lease) -> Result<Option<String>> {
        let sql = "DELETE FROM inbox WHERE id = (SELECT min(id) FROM inbox WHERE task_id = ?) RETURNING text";
        self.under(lease, || self.value(sql, [lease.task]))
    }

    /// What a lender paid counts towards the task's budget, and towards none of its owner's.
    pub fn note_lent_call(
        &self,
        lease: Lease,
        model: &str,
        payer: &str,
        usage: Usage,
        cost: Usd,
    ) -> Result<()> {
        let sql =
            "UPDATE tasks SET model = ?, key_source = ?, spent = spent + ?, input_tokens = input_tokens + ?,
            output_tokens = output_tokens + ?, cache_read_tokens = cache_read_tokens + ?,
            cache_write_tokens = cache_write_tokens + ? WHERE id = ?";
        let [cost, input, output, read, written] = [
            cost.0.max(0) as u64,
            usage.input_tokens,
            usage.output_tokens,
            usage.cache_read_tokens,
            usage.cache_write_tokens,
        ]
        .map(count);
        self.under(lease, || {
            self.exec(sql, params![model, payer, cost, input, output, read, written, lease.task])
        })
        .map(drop)
    }

    /// Also what is known of a task whose cost is not.
    pub fn spent_by(&self, id: TaskId) -> Result<Usd> {
        Ok(Usd(self.value("SELECT spent FROM tasks WHERE id = ?", [id])?.unwrap_or(0)))
    }

    pub fn has_unsaved_work(&self, id: TaskId) -> Result<bool> {
        self.exists("SELECT 1 FROM tasks WHERE id = ? AND unsaved", [id])
    }

    pub fn seed_guest(&self, id: TaskId, past: &Past, now: Timestamp) -> Result<()> {
        let (branch, commit) = past.branch.clone().unzip();
        self.write(|| {
            past.journal.iter().try_for_each(|event| self.push(id, event, now))?;
            let sql = "UPDATE tasks SET turns = ?, spent = ?, running_ms = ?, branch = ?, tip_commit = ?5, base_commit = ?5
                WHERE id = ?";
            let spent = count(past.spent.0.max(0) as u64);
            self.exec(sql, params![past.turns, spent, count(past.running_ms), branch, commit, id]).map(drop)
        })
    }

    /// A message for a guest. One that comes too late is left with its owner.
    pub fn post_to_guest(&self, id: TaskId, text: &str) -> Result<()> {
        self.write(|| self.post(id, text))
    }

    pub fn release_guest(&self, lease: Lease, release: &Release, now: Timestamp) -> Result<()> {
        self.write(|| {
            // Its earlier worker crashed, which is no ending of the task's own. With no parting it counts as lost.
            if let Some(crash) = self.doom(lease.task)?.filter(|doom| doom.outcome != Outcome::Cancelled) {
                return self.release(lease, &Release::End(crash), now);
            }
            self.put_record(lease.task, &Parting(release.clone()))?;
            self.release(lease, &Release::End(Conclusion::new(Outcome::Cancelled, "handed back")), now)
        })
    }

    /// Leaves nothing of a guest but what it added to the day's spending.
    pub fn erase_guest(&self, id: TaskId) -> Result<()> {
        self.write(|| {
            self.drop_record::<Parting>(id)?;
            self.exec("DELETE FROM ledger WHERE task_id = ?", [id])?;
            self.exec("DELETE FROM outbox", [])?;
            self.erase(id)
        })
    }
}
