//! What a person says to a task: steering, answers and approvals.

use jiff::Timestamp;
use midwatch_protocol::{
    Answer, Event, Hold, Kind, MAX_PROMPT_BYTES, Question, QuestionKind, Speaker, State, TaskId,
};
use rusqlite::params;

use crate::error::refuse;
use crate::states::Move;
use crate::{Lease, Result, Store};

impl Store {
    pub fn answer(&self, id: TaskId, answer: &Answer, now: Timestamp) -> Result<()> {
        self.write(|| {
            let task = self.task(id)?;
            if task.kind == Kind::Shell {
                refuse!(
                    "task {id} is a shell command, so there is no model to answer; see `midwatch retry {id}`"
                );
            }
            if let Answer::Reply { text } = answer
                && (text.trim().is_empty() || text.len() > MAX_PROMPT_BYTES)
            {
                refuse!("a reply must have some text, and at most 4 MiB");
            }
            match (self.open_question(id)?, answer) {
                (Some(Question { kind: QuestionKind::Open, .. }), Answer::Approve) => {
                    refuse!("task {id} asked a question, not for approval; use `midwatch reply {id} TEXT`")
                }
                (Some(Question { call_id, .. }), _) => {
                    self.push(id, &Event::Answer { call_id, answer: answer.clone() }, now)?;
                    self.shift(id, Move::Queue { at: None }, now)
                }
                (None, Answer::Reply { text }) => {
                    self.post(id, text)?;
                    match task.waiting_for {
                        Some(Hold::Interrupted | Hold::Sleep) => {
                            self.shift(id, Move::Queue { at: None }, now)
                        }
                        _ if task.state.has_ended() => self.reopen(id, now),
                        _ => Ok(()),
                    }
                }
                (None, _) => refuse!("task {id} is {} and is not asking for approval", task.state),
            }
        })
    }

    /// The question that the task is parked on.
    pub fn open_question(&self, id: TaskId) -> Result<Option<Question>> {
        let task = self.task(id)?;
        if (task.state, task.waiting_for) != (State::Waiting, Some(Hold::Question)) {
            return Ok(None);
        }
        Ok(match self.last_entry(id, "question")?.map(|entry| entry.event) {
            Some(Event::Question(question)) => Some(question),
            _ => None,
        })
    }

    pub(crate) fn post(&self, id: TaskId, text: &str) -> Result<()> {
        self.exec("INSERT INTO inbox (task_id, text) VALUES (?, ?)", params![id, text]).map(drop)
    }

    pub fn has_mail(&self, id: TaskId) -> Result<bool> {
        self.exists("SELECT 1 FROM inbox WHERE task_id = ?", [id])
    }

    /// Moves unread messages into the journal, through `clean`, and returns them.
    pub fn take_mail(
        &self,
        lease: Lease,
        clean: &dyn Fn(&str) -> String,
        now: Timestamp,
    ) -> Result<Vec<Event>> {
        if !self.has_mail(lease.task)? {
            return Ok(Vec::new());
        }
        self.under(lease, || {
            let texts: Vec<String> =
                self.values("SELECT text FROM inbox WHERE task_id = ? ORDER BY id", [lease.task])?;
            self.exec("DELETE FROM inbox WHERE task_id = ?", [lease.task])?;
            let events: Vec<_> =
                texts.iter().map(|text| Event::User { text: clean(text), from: Speaker::Person }).collect();
            events.iter().try_for_each(|event| self.push(lease.task, event, now))?;
            Ok(events)
        })
    }
}
