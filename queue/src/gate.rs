//! The one gate before every model call: it checks policy and reserves the worst case, across processes.

use jiff::Timestamp;
use midwatch_protocol::{Charge, Grant, Hold, Purpose, Quote, TaskId, Unavailable, Usage, Usd};
use rusqlite::params;

use crate::sql::{Time, count};
use crate::states::Move;
use crate::{Error, Lease, Result, Store};

/// The limits that come from settings rather than from the task.
#[derive(Debug, Clone)]
pub struct Caps {
    /// Today's local date.
    pub day: String,
    pub daily_budget: Usd,
    pub daily_tokens: u64,
    pub task_tokens: u64,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Granted(Grant),
    /// Only other tasks' calls are in the way: ask again shortly.
    Wait,
    Stop(Limit),
    Held(Unavailable),
    NotLocal,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    Turns(u32),
    Task(Usd),
    /// The budget of a task that this one descends from.
    Ancestor(TaskId, Usd),
    Routine(Usd),
    Batch(Usd),
    Day(Usd),
    TaskTokens(u64),
    DayTokens(u64),
}

/// One cap, in millionths of a dollar or in tokens.
struct Purse {
    limit: Limit,
    left: i64,
    reserved: i64,
}

struct Account {
    batch: Option<i64>,
    routine: Option<i64>,
    turns: u32,
}

impl Store {
    pub fn reserve(&self, lease: Lease, quote: &Quote, caps: &Caps, now: Timestamp) -> Result<Verdict> {
        let id = lease.task;
        self.under(lease, || {
            let sql = "SELECT local_only, max_turns, batch_id, routine_id, turns FROM tasks WHERE id = ?";
            let (local_only, max_turns, batch, routine, turns): (bool, u32, _, _, _) =
                self.row(sql, [id])?.ok_or(Error::NoSuchTask(id))?;
            let account = Account { batch, routine, turns };
            if local_only && !quote.local {
                return Ok(Verdict::NotLocal);
            }
            if let Some(hold) = self.provider_hold(quote.provider(), now)? {
                return Ok(Verdict::Held(hold));
            }
            if quote.purpose == Purpose::Turn && turns >= max_turns {
                return Ok(Verdict::Stop(Limit::Turns(max_turns)));
            }

            // Dollars per million tokens are millionths of a dollar per token; with no price, tokens count.
            let (input_rate, output_rate) = quote.rates.map_or((1.0, 1.0), |rates| (rates.input, rates.output));
            let worst = |output: u64| (quote.input_tokens as f64 * input_rate + output as f64 * output_rate).ceil() as i64;
            let least = worst(quote.min_output.min(quote.max_output));
            let mut max_output = quote.max_output;
            if worst(max_output) > 0 {
                let purses = self.purses(id, &account, quote.rates.is_some(), caps, now)?;
                if let Some(empty) = purses.iter().find(|purse| purse.left < least) {
                    return Ok(Verdict::Stop(empty.limit));
                }
                let free = purses.iter().map(|purse| purse.left - purse.reserved).min().unwrap_or(i64::MAX);
                if free < least || self.should_let_others_finish(id, &account, least)? {
                    return Ok(Verdict::Wait);
                }
                if worst(max_output) > free {
                    max_output = ((free - worst(0)) as f64 / output_rate) as u64;
                }
            }
            self.exec(
                "INSERT INTO ledger (task_id, batch_id, routine_id, at, day, model, key_source, open, cost, input_tokens, output_tokens)
                 VALUES (?, ?, ?, ?, ?, ?, ?, 1, ?, ?, ?)",
                params![
                    id,
                    batch,
                    routine,
                    Time(now),
                    caps.day,
                    quote.model,
                    quote.key_source,
                    quote.rates.map(|_| worst(max_output)),
                    count(quote.input_tokens),
                    count(max_output)
                ],
            )?;
            Ok(Verdict::Granted(Grant { id: self.connection.last_insert_rowid(), max_output }))
        })
    }

    fn purses(
        &self,
        id: TaskId,
        account: &Account,
        priced: bool,
        caps: &Caps,
        now: Timestamp,
    ) -> Result<Vec<Purse>> {
        let open = "SELECT task_id, batch_id, day, iif(?1, coalesce(cost, 0), iif(cost IS NULL, input_tokens + output_tokens, 0)),
            routine_id FROM ledger WHERE open";
        let open = self.rows::<(TaskId, Option<i64>, String, i64, Option<i64>)>(open, [priced])?;
        let payers =
            open.iter().map(|call| Ok((self.lineage(call.0)?, call.3))).collect::<Result<Vec<_>>>()?;
        let today = open.iter().filter(|call| call.2 == caps.day).map(|call| call.3).sum();
        let (day_spent, day_tokens): (i64, i64) = self
            .row("SELECT spent, unpriced_tokens FROM days WHERE day = ?", [&caps.day])?
            .unwrap_or_default();
        let purse = |limit, left, reserved| Purse { limit, left, reserved };
        let mut purses = Vec::new();
        // A task's budget covers all that descends from it.
        for payer in self.lineage(id)? {
            let sql =
                "SELECT budget, spent + spent_below, unpriced_tokens + tokens_below FROM tasks WHERE id = ?";
            let (budget, spent, tokens): (i64, i64, i64) =
                self.row(sql, [payer])?.ok_or(Error::NoSuchTask(payer))?;
            let reserved = payers.iter().filter(|(line, _)| line.contains(&payer)).map(|call| call.1).sum();
            purses.push(match priced {
                false => {
                    purse(Limit::TaskTokens(caps.task_tokens), count(caps.task_tokens) - tokens, reserved)
                }
                true if payer == id => purse(Limit::Task(Usd(budget)), budget - spent, reserved),
                true => purse(Limit::Ancestor(payer, Usd(budget)), budget - spent, reserved),
            });
        }
        if !priced {
            purses.push(purse(
                Limit::DayTokens(caps.daily_tokens),
                count(caps.daily_tokens) - day_tokens,
                today,
            ));
            return Ok(purses);
        }
        if let Some((budget, spent)) =
            account.routine.map_or(Ok(None), |routine| self.routine_cap(routine, now))?
        {
            let reserved = open.iter().filter(|call| call.4 == account.routine).map(|call| call.3).sum();
            purses.push(purse(Limit::Routine(budget), budget.0 - spent.0, reserved));
        }
        if let Some((budget, spent)) = self.batch_cap(account.batch)? {
            let reserved = open.iter().filter(|call| call.1 == account.batch).map(|call| call.3).sum();
            purses.push(purse(Limit::Batch(Usd(budget)), budget - spent, reserved));
        }
        purses.push(purse(Limit::Day(caps.daily_budget), caps.daily_budget.0 - day_spent, today));
        Ok(purses)
    }

    fn batch_cap(&self, batch: Option<i64>) -> Result<Option<(i64, i64)>> {
        let sql = "SELECT budget, spent FROM batches WHERE id = ? AND budget IS NOT NULL";
        batch.map_or(Ok(None), |batch| self.row(sql, [batch]))
    }

    /// A task does not make its first call while its batch has only enough left for those under way,
    /// going by what the batch's latest completed tasks cost.
    fn should_let_others_finish(&self, id: TaskId, account: &Account, least: i64) -> Result<bool> {
        let Some((budget, spent)) = self.batch_cap(account.batch.filter(|_| account.turns == 0))? else {
            return Ok(false);
        };
        let typical = "SELECT CAST(avg(spent) AS INTEGER) FROM
            (SELECT spent FROM tasks WHERE batch_id = ? AND state = 'completed' AND spent > 0 ORDER BY id DESC LIMIT 20)";
        let typical: i64 = self.value(typical, [account.batch])?.unwrap_or(0);
        let started = "SELECT spent FROM tasks WHERE batch_id = ? AND state = 'in_progress' AND id != ?
            AND (turns > 0 OR EXISTS (SELECT 1 FROM ledger WHERE open AND task_id = tasks.id))";
        let started: Vec<i64> = self.values(started, params![account.batch, id])?;
        let owed: i64 = started.iter().map(|spent| (typical - spent).max(0) + least).sum();
        Ok(!started.is_empty() && budget - spent - owed < typical + least)
    }

    pub fn settle(&self, lease: Lease, grant: &Grant, charge: Charge) -> Result<()> {
        self.under(lease, || self.close(grant.id, charge))
    }

    /// A call whose end nobody saw may have been billed in full.
    pub(crate) fn close_reservations(&self, id: TaskId) -> Result<()> {
        let open = self.values("SELECT id FROM ledger WHERE open AND task_id = ?", [id])?;
        open.into_iter().try_for_each(|call| self.close(call, Charge::Unknown))
    }

    fn close(&self, call: i64, charge: Charge) -> Result<()> {
        let sql = "SELECT task_id, batch_id, day, model, key_source, cost, input_tokens + output_tokens FROM ledger WHERE id = ? AND open";
        let Some((id, batch, day, model, key_source, reserved, reserved_tokens)) =
            self.row::<(TaskId, Option<i64>, String, String, Option<String>, Option<i64>, i64)>(sql, [call])?
        else {
            return Ok(());
        };
        let (usage, cost, tokens) = match charge {
            Charge::Nothing => return self.exec("DELETE FROM ledger WHERE id = ?", [call]).map(drop),
            Charge::Unknown => (Usage::default(), reserved, reserved_tokens),
            Charge::Used { usage, cost } => (
                usage,
                cost.map(|usd| usd.0).or(reserved),
                count(usage.input_tokens) + count(usage.output_tokens),
            ),
        };
        // A gateway may report a cost for a call that we could only cap by tokens: then both count.
        let (spent, unpriced) = (cost.unwrap_or(0), if reserved.is_none() { tokens } else { 0 });
        let [input, output, read, written] =
            [usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens]
                .map(count);
        self.exec(
            "UPDATE ledger SET open = 0, cost = ?, input_tokens = ?, output_tokens = ?, cache_read_tokens = ?,
                cache_write_tokens = ? WHERE id = ?",
            params![cost, input, output, read, written, call],
        )?;
        self.exec(
            "UPDATE tasks SET spent = spent + ?, unpriced_tokens = unpriced_tokens + ?, cost_unknown = cost_unknown OR ?,
                input_tokens = input_tokens + ?, output_tokens = output_tokens + ?,
                cache_read_tokens = cache_read_tokens + ?, cache_write_tokens = cache_write_tokens + ?,
                model = ?, key_source = ? WHERE id = ?",
            params![spent, unpriced, cost.is_none(), input, output, read, written, model, key_source, id],
        )?;
        for ancestor in self.lineage(id)?.into_iter().skip(1) {
            let sql = "UPDATE tasks SET spent_below = spent_below + ?, tokens_below = tokens_below + ? WHERE id = ?";
            self.exec(sql, [spent, unpriced, ancestor])?;
        }
        if batch.is_some() {
            self.exec("UPDATE batches SET spent = spent + ? WHERE id = ?", params![spent, batch])?;
        }
        self.exec(
            "INSERT INTO days VALUES (?1, ?2, ?3)
             ON CONFLICT DO UPDATE SET spent = spent + ?2, unpriced_tokens = unpriced_tokens + ?3",
            params![day, spent, unpriced],
        )
        .map(drop)
    }

    /// When a shared budget stops one task, unstarted tasks that it would stop too wait without a checkout.
    pub(crate) fn park_alike(
        &self,
        id: TaskId,
        hold: Hold,
        reason: &str,
        until: Option<Timestamp>,
        now: Timestamp,
    ) -> Result<()> {
        if !matches!(hold, Hold::BatchBudget | Hold::DailyBudget) {
            return Ok(());
        }
        let sql = "SELECT other.id FROM tasks this JOIN tasks other ON other.state = 'pending' WHERE this.id = ?1
            AND other.ready_at IS NOT NULL AND other.turns = 0 AND other.doom IS NULL AND other.model = this.model
            AND other.project = this.project AND (?2 OR other.batch_id = this.batch_id)";
        for other in self.values::<TaskId>(sql, params![id, hold == Hold::DailyBudget])? {
            let reason = reason.replace(&format!("retry {id}"), &format!("retry {other}"));
            self.shift(other, Move::Park { hold, reason: &reason, until }, now)?;
        }
        Ok(())
    }

    pub fn hold_provider(&self, hold: &Unavailable) -> Result<()> {
        let sql = "REPLACE INTO provider_holds VALUES (?, ?, ?)";
        self.write(|| self.exec(sql, params![hold.provider, hold.why, hold.until.map(Time)])).map(drop)
    }

    pub fn provider_hold(&self, provider: &str, now: Timestamp) -> Result<Option<Unavailable>> {
        let sql = "SELECT why, until FROM provider_holds WHERE provider = ? AND (until IS NULL OR until > ?)";
        let row: Option<(String, Option<Time>)> = self.row(sql, params![provider, Time(now)])?;
        Ok(row.map(|(why, until)| Unavailable {
            provider: provider.into(),
            why,
            until: until.map(|time| time.0),
        }))
    }

    /// Forgets which providers lacked a key or credit, now that a person may have seen to it.
    pub fn forget_personal_holds(&self) -> Result<()> {
        self.exec("DELETE FROM provider_holds WHERE until IS NULL", []).map(drop)
    }
}
