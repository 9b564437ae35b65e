//! One editor session: a conversation, and the requests that wait on it.

use std::path::PathBuf;

use midwatch_config::project_root;
use midwatch_protocol::{Answer, Event, Outcome, Question, QuestionKind, Speaker, State, Task};
use midwatch_supervisor::conversation::{Conversation, Order, Update};
use midwatch_supervisor::{Error, Result};
use serde_json::{Value, json};

use super::{Refusal, respond, updates};
use crate::context::Context;
use crate::view::{self, Call};

pub struct Session<'a> {
    pub name: String,
    context: &'a Context<'a>,
    cwd: PathBuf,
    conversation: Conversation,
    /// The ids of the editor's requests that are yet to be answered.
    prompt: Option<Value>,
    load: Option<Value>,
    /// The id of our request for permission that is yet to be answered, and how many there have been.
    permission: Option<Value>,
    permissions: u64,
    is_cancelled: bool,
    /// What has been sent of the reply that is being written.
    streamed: String,
    open: Vec<Call>,
    usage: Option<Value>,
}

impl<'a> Session<'a> {
    pub fn new(context: &'a Context<'a>, name: &str, cwd: PathBuf, conversation: Conversation) -> Self {
        let (prompt, load, permission, permissions, is_cancelled, streamed, open, usage) = Default::default();
        Self {
            name: name.into(),
            context,
            cwd,
            conversation,
            prompt,
            load,
            permission,
            permissions,
            is_cancelled,
            streamed,
            open,
            usage,
        }
    }

    fn tell(&self, update: Value) {
        let params = json!({"sessionId": self.name, "update": update});
        self.context.ui.json(&json!({"jsonrpc": "2.0", "method": "session/update", "params": params}));
    }

    fn aside(&self, text: &str) {
        self.tell(updates::chunk("agent_message", &format!("\n\n{}\n\n", text.trim())));
    }

    pub fn offer_commands(&self) {
        let (home, project) = (self.context.home, project_root(&self.cwd));
        let library = home.library(project, &home.settings(Some(project)).unwrap_or_default().settings);
        let commands: Vec<_> = library
            .skills()
            .map(|(name, about)| json!({"name": name, "description": about, "input": {"hint": "details"}}))
            .collect();
        self.tell(json!({"sessionUpdate": "available_commands_update", "availableCommands": commands}));
    }

    pub fn load(&mut self, id: &Value, order: Order) {
        self.load = Some(id.clone());
        self.conversation.order(order);
    }

    pub fn prompt(&mut self, id: &Value, text: String) -> Result<()> {
        if self.prompt.is_some() || self.load.is_some() {
            return Err(Error::input("this session is busy; wait for its answer, or send session/cancel"));
        }
        if text.is_empty() || text.len() > midwatch_protocol::MAX_PROMPT_BYTES {
            return Err(Error::input("a prompt must have some text, and at most 4 MiB"));
        }
        (self.prompt, self.is_cancelled) = (Some(id.clone()), false);
        self.conversation.order(Order::Say(text));
        Ok(())
    }

    pub fn cancel(&mut self) {
        self.permission = None;
        if self.prompt.is_some() && !std::mem::replace(&mut self.is_cancelled, true) {
            self.conversation.order(Order::Interrupt);
        }
    }

    /// Answers what still waits, before the session goes.
    pub fn abandon(&mut self) {
        self.load.take().iter().for_each(|id| respond(self.context.ui, id, Ok(json!({}))));
        self.finish(Ok("cancelled"));
    }

    /// Only a plain yes allows a call: an error, or an option that was not offered, refuses it.
    pub fn hear_answer(&mut self, id: &Value, result: &Value) {
        if self.permission.take_if(|asked| asked == id).is_none() {
            return;
        }
        match (result["outcome"]["outcome"].as_str(), result["outcome"]["optionId"].as_str()) {
            (Some("selected"), Some("allow")) => self.conversation.order(Order::Answer(Answer::Approve)),
            (Some("cancelled"), _) => self.cancel(),
            _ => self.conversation.order(Order::Answer(Answer::Deny { why: None })),
        }
    }

    pub fn update(&mut self, update: Update) {
        match update {
            Update::Event(event) => self.event(event),
            Update::Delta(text) => {
                self.tell(updates::chunk("agent_message", &text));
                self.streamed += &text;
            }
            Update::Standing(standing) => {
                let usage = updates::usage(&standing);
                if std::mem::replace(&mut self.usage, usage.clone()) != usage {
                    usage.into_iter().for_each(|usage| self.tell(usage));
                }
            }
            Update::Asked(question) => self.ask(&question),
            Update::Opened => {
                self.load.take().iter().for_each(|id| respond(self.context.ui, id, Ok(json!({}))))
            }
            Update::Rested(Some(task)) => self.rested(&task),
            Update::Note(note) => self.aside(&note),
            Update::Problem(problem) => match self.load.take() {
                Some(id) => respond(self.context.ui, &id, Err(Error::Failed(problem).into())),
                None => self.finish(Err(Error::Failed(problem).into())),
            },
            Update::Working | Update::Rested(None) | Update::Printed { .. } => {}
        }
    }

    fn event(&mut self, event: Event) {
        match event {
            Event::User { text, from: Speaker::Person } => self.tell(updates::chunk("user_message", &text)),
            Event::Answer { answer: Answer::Reply { text }, .. } if self.load.is_some() => {
                self.tell(updates::chunk("user_message", &text))
            }
            Event::Turn(turn) => {
                // A reply that began again after a fault ends with the whole of its last try.
                let streamed = std::mem::take(&mut self.streamed);
                let unsent = if streamed.ends_with(&turn.text) {
                    ""
                } else {
                    turn.text.strip_prefix(&streamed).unwrap_or(&turn.text)
                };
                let thought = if streamed.is_empty() { &*turn.reasoning } else { "" };
                for (kind, text) in [("agent_thought", thought), ("agent_message", unsent)] {
                    (!text.is_empty()).then(|| self.tell(updates::chunk(kind, text)));
                }
                self.drop_open_calls();
                self.open = turn.calls.iter().map(Call::of).collect();
                self.open.iter().for_each(|call| self.tell(updates::call(call, &self.cwd)));
            }
            Event::CallStarted { call_id } => self.tell(updates::status(&call_id, "in_progress")),
            Event::CallResult(result) => {
                let call = self.open.extract_if(.., |call| call.id == result.call_id).next();
                self.tell(updates::result(&result, call.is_some_and(|call| call.change().is_some())));
            }
            Event::Kept { key, value } if key == "todo" => self.tell(updates::plan(&value)),
            Event::Check { .. }
            | Event::Judged { .. }
            | Event::ModelChanged { .. }
            | Event::Compacted(_)
            | Event::Note { .. } => {
                view::narrate(&event, false).iter().for_each(|line| self.aside(&line.unstyled()))
            }
            _ => {}
        }
    }

    fn drop_open_calls(&mut self) {
        std::mem::take(&mut self.open).iter().for_each(|call| self.tell(updates::status(&call.id, "failed")));
    }

    /// A question that needs words ends the turn, and the next prompt answers it.
    fn ask(&mut self, question: &Question) {
        if self.is_cancelled {
            return;
        }
        if question.kind == QuestionKind::Open || self.prompt.is_none() {
            self.aside(&question.text);
            return self.finish(Ok("end_turn"));
        }
        self.permissions += 1;
        let id = self.permission.insert(format!("{}/{}", self.name, self.permissions).into());
        // The title is the whole question, since a person must see all of what they approve.
        let params = json!({
            "sessionId": self.name,
            "toolCall": {"toolCallId": question.call_id, "title": question.text},
            "options": [
                {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
                {"optionId": "reject", "name": "Reject", "kind": "reject_once"},
            ],
        });
        self.context.ui.json(
            &json!({"jsonrpc": "2.0", "id": id, "method": "session/request_permission", "params": params}),
        );
    }

    fn rested(&mut self, task: &Task) {
        self.streamed.clear();
        if task.state.has_ended() {
            self.drop_open_calls();
        }
        let reason = task.reason.clone().unwrap_or_default();
        let stop = match (task.state, task.outcome) {
            _ if self.prompt.is_none() => return,
            (State::Completed, _) => return self.finish(Ok("end_turn")),
            (State::Cancelled, _) => return self.finish(Ok("cancelled")),
            (_, Some(Outcome::LimitReached)) => "max_turn_requests",
            (_, Some(Outcome::Blocked)) => "end_turn",
            _ => return self.finish(Err(Error::Failed(reason).into())),
        };
        self.aside(&reason);
        self.finish(Ok(stop));
    }

    fn finish(&mut self, stop: Result<&str, Refusal>) {
        let stop = if self.is_cancelled { Ok("cancelled") } else { stop };
        self.permission = None;
        if let Some(id) = self.prompt.take() {
            respond(self.context.ui, &id, stop.map(|reason| json!({"stopReason": reason})));
        }
    }
}
