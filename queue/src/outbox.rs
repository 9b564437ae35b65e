//! Notifications, written in the transaction that gives rise to them and kept until delivered.

use jiff::Timestamp;
use midwatch_protocol::{Hold, NoticeKind, Notification, State, TaskId, Usd, one_line};
use rusqlite::params;

use crate::error::refuse;
use crate::sql::{Json, Time, Word};
use crate::{Result, Store};

const MOST_MESSAGES: u32 = 5;

#[derive(Debug, Clone, PartialEq)]
pub struct Outgoing {
    pub id: i64,
    pub at: Timestamp,
    pub tries: u32,
    /// The channels that have it already.
    pub reached: Vec<String>,
    pub notification: Notification,
}

impl Store {
    pub fn notify(&self, notification: &Notification, now: Timestamp) -> Result<()> {
        let sql = "INSERT INTO outbox (at, due_at, notification) VALUES (?, 0, ?)";
        self.exec(sql, params![Time(now), Json(notification)]).map(drop)
    }

    pub fn next_notification_due(&self) -> Result<Option<Timestamp>> {
        Ok(self.value::<Time>("SELECT min(due_at) FROM outbox", [])?.map(|time| time.0))
    }

    pub fn due_notifications(&self, now: Timestamp) -> Result<Vec<Outgoing>> {
        let sql = "SELECT id, at, tries, reached, notification FROM outbox WHERE due_at <= ? ORDER BY id LIMIT 1000";
        let outgoing = |(id, Time(at), tries, Json(reached), Json(notification))| Outgoing {
            id,
            at,
            tries,
            reached,
            notification,
        };
        Ok(self.rows(sql, [Time(now)])?.into_iter().map(outgoing).collect())
    }

    /// Keeps it for another try at `again`, or forgets it.
    pub fn settle_notification(&self, outgoing: &Outgoing, again: Option<Timestamp>) -> Result<()> {
        match again {
            Some(again) => self.exec(
                "UPDATE outbox SET tries = tries + 1, due_at = ?, reached = ? WHERE id = ?",
                params![Time(again), Json(&outgoing.reached), outgoing.id],
            ),
            None => self.exec("DELETE FROM outbox WHERE id = ?", [outgoing.id]),
        }
        .map(drop)
    }

    /// An agent's own words to its owner.
    pub fn send_message(&self, id: TaskId, text: &str, now: Timestamp) -> Result<()> {
        let sql = "UPDATE tasks SET messages_sent = messages_sent + 1 WHERE id = ? AND messages_sent < ?";
        if self.exec(sql, params![id, MOST_MESSAGES])? == 0 {
            refuse!("a task may send {MOST_MESSAGES} notifications; put the rest in the final message");
        }
        self.notify_about(id, NoticeKind::Message, "has a message", text, now)
    }

    fn notify_about(
        &self,
        id: TaskId,
        kind: NoticeKind,
        what: &str,
        detail: &str,
        now: Timestamp,
    ) -> Result<()> {
        let (title, local_only): (String, _) =
            self.row("SELECT title, local_only FROM tasks WHERE id = ?", [id])?.unwrap_or_default();
        let body = format!("{title}: {}", one_line(detail, 1000));
        self.notify(
            &Notification { kind, task: Some(id), title: format!("task {id} {what}"), body, local_only },
            now,
        )
    }

    /// Tells the owner of a task's new state, if it is news.
    pub(crate) fn announce(&self, id: TaskId, now: Timestamp) -> Result<()> {
        let sql = "SELECT state, hold, reason, batch_id FROM tasks WHERE id = ? AND NOT foreground";
        let Some((Word(state), hold, reason, batch)) =
            self.row::<(_, Option<Word<Hold>>, Option<String>, Option<i64>)>(sql, [id])?
        else {
            return Ok(());
        };
        let reason = reason.unwrap_or_default();
        match (state, hold) {
            (State::Waiting, Some(Word(hold))) if self.is_first_to_need_a_person(id, hold)? => {
                self.notify_about(id, NoticeKind::NeedsPerson, "needs you", &reason, now)?;
            }
            (State::Failed | State::DeadLetter, _) => {
                // The end of the batch counts the other failures.
                let other = "SELECT 1 FROM tasks WHERE batch_id = ? AND state IN ('failed', 'dead_letter') AND id != ?";
                if !self.exists(other, params![batch, id])? {
                    self.notify_about(id, NoticeKind::Failed, "failed", &reason, now)?;
                }
            }
            _ => {}
        }
        batch.map_or(Ok(()), |batch| self.announce_batch(batch, now))
    }

    /// One cause, such as a provider with no credit, is told once however many tasks it holds.
    fn is_first_to_need_a_person(&self, id: TaskId, hold: Hold) -> Result<bool> {
        if !self.task(id)?.needs_person() {
            return Ok(false);
        }
        let alike = "SELECT 1 FROM tasks this JOIN tasks other ON other.state = 'waiting'
            WHERE this.id = ? AND other.id != this.id AND other.hold = this.hold AND other.due_at IS NULL
            AND NOT other.foreground AND CASE this.hold
                WHEN 'batch_budget' THEN other.batch_id = this.batch_id
                WHEN 'settings' THEN other.project = this.project
                WHEN 'daily_budget' THEN 1
                ELSE substr(other.model, 1, instr(other.model, '/')) = substr(this.model, 1, instr(this.model, '/')) END";
        Ok(hold == Hold::Question || !self.exists(alike, [id])?)
    }

    fn announce_batch(&self, id: i64, now: Timestamp) -> Result<()> {
        let moving = "SELECT 1 FROM tasks WHERE batch_id = ? AND state IN ('pending', 'in_progress')";
        let parked = "SELECT 1 FROM tasks WHERE batch_id = ? AND state = 'waiting' AND due_at IS NOT NULL AND hold != 'dependency'";
        if self.exists(moving, [id])? || self.exists(parked, [id])? {
            return self.exec("UPDATE batches SET announced = 0 WHERE id = ? AND announced", [id]).map(drop);
        }
        let first = "UPDATE batches SET announced = 1 WHERE id = ? AND NOT announced RETURNING name, spent";
        let Some((name, spent)) = self.row::<(String, i64)>(first, [id])? else { return Ok(()) };
        let counts = "SELECT state, count(*), max(local_only) FROM tasks WHERE batch_id = ? GROUP BY state";
        let counts: Vec<(String, i64, bool)> = self.rows(counts, [id])?;
        let tally: Vec<_> = counts.iter().map(|(state, count, _)| format!("{count} {state}")).collect();
        let notification = Notification {
            kind: NoticeKind::BatchEnded,
            task: None,
            title: format!("batch {id} ended: {}", tally.join(", ")),
            body: format!("{} spent {}", one_line(&name, 200), Usd(spent)),
            local_only: counts.iter().any(|count| count.2),
        };
        self.notify(&notification, now)
    }
}
