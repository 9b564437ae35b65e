//! All that the loop knows. It changes only by applying events, so a replayed run is the live one.

use std::collections::{BTreeMap, VecDeque};

use midwatch_protocol::{
    Answer, Compaction, Ending, Event, Message, Question, Speaker, Stop, ToolCall, ToolResult, Turn,
};

use crate::history::History;
use crate::prompt;
use crate::stuck::{Watch, is_nudge};

const INTERRUPTED: &str = "Interrupted: this call was running when the task stopped, and its effect is unknown. \
    Check what it did before running it again.";
const NOT_RUN: &str = "Not run: the turn ended before this call.";
const CUT_OFF: &str = "Not run: the reply was cut off by the output limit. Make smaller calls; \
    for example, write a long file in parts.";

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Next {
    #[default]
    Turn,
    Nudge(&'static str),
    /// The ending is yet to be recorded.
    End(Ending),
    Ended(Ending),
}

/// A call of the latest turn that has no result yet.
#[derive(Debug, PartialEq)]
pub(crate) struct OpenCall {
    pub call: ToolCall,
    /// Why it must not be run, if so.
    pub void: Option<&'static str>,
    pub asked: bool,
    pub answer: Option<Answer>,
    /// What it asked while it ran, until that is answered.
    pub inquiry: Option<Question>,
    pub replies: Vec<(String, Answer)>,
    /// The journal of its sub-agent, which can go on from there whatever interrupted it.
    pub nested: Vec<Event>,
}

impl OpenCall {
    /// A call that asks while it runs is suspended, and may be run again once it has its answer.
    fn ask(&mut self, question: Question) {
        if self.void == Some(INTERRUPTED) || !self.nested.is_empty() {
            (self.void, self.inquiry) = (None, Some(question));
        } else {
            self.asked = true;
        }
    }

    fn hear(&mut self, answer: Answer) {
        let nested_call = self.nested.iter().rev().find_map(|event| match event {
            Event::Question(question) => Some(question.call_id.clone()),
            _ => None,
        });
        match (self.inquiry.take(), nested_call) {
            (Some(_), Some(call_id)) => self.nested.push(Event::Answer { call_id, answer }),
            (Some(question), None) => self.replies.push((question.text, answer)),
            (None, _) => self.answer = self.asked.then_some(answer),
        }
    }

    pub fn result(&self, text: String, is_error: bool) -> ToolResult {
        ToolResult {
            call_id: self.call.id.clone(),
            name: self.call.name.clone(),
            text,
            is_error,
            images: Vec::new(),
        }
    }

    pub fn abandoned(&self) -> ToolResult {
        self.result(self.void.unwrap_or(NOT_RUN).into(), true)
    }
}

/// What a provider last said about the size of a request.
#[derive(Debug, PartialEq)]
pub(crate) struct Counted {
    pub model: String,
    pub tokens: u64,
    /// The history's size and growth at the time.
    pub size: usize,
    pub growth: usize,
    pub compacted_since: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct State {
    pub system: Option<String>,
    pub begun: bool,
    pub turns: i64,
    /// What the user has said since the last turn. `None` is the task's prompt.
    pub unanswered: Vec<Option<String>>,
    pub history: History,
    pub open: VecDeque<OpenCall>,
    /// What is due once no call is open.
    pub next: Next,
    pub last_text: String,
    pub model: Option<String>,
    pub counted: Option<Counted>,
    pub windows: BTreeMap<String, u64>,
    pub kept: BTreeMap<String, String>,
    /// Times in a row that turns were folded away with hardly a turn in between.
    pub hasty_folds: u32,
    turns_since_fold: u32,
    watch: Watch,
}

impl State {
    pub fn apply(&mut self, event: Event) {
        match event {
            Event::System { text } => self.system = Some(text),
            Event::User { text, from } => self.hear(text, from),
            Event::Turn(turn) => self.take_turn(turn),
            // Whoever runs the call holds on to it. To anyone else, it has been interrupted.
            Event::CallStarted { call_id } => {
                self.change_call(&call_id, |open| open.void = open.nested.is_empty().then_some(INTERRUPTED))
            }
            Event::Nested { id, event, .. } => self.change_call(&id, |open| {
                open.void = None;
                open.nested.push(*event);
            }),
            Event::CallResult(result) => self.close_call(result),
            Event::Question(question) => {
                self.change_call(&question.call_id.clone(), |open| open.ask(question))
            }
            Event::Answer { call_id, answer } => self.change_call(&call_id, |open| open.hear(answer)),
            Event::Kept { key, value } => drop(self.kept.insert(key, value)),
            Event::ModelChanged { to, .. } => self.model = Some(to),
            Event::Compacted(compaction) => self.compact(compaction),
            Event::WindowLearned { model, tokens } => drop(self.windows.insert(model, tokens)),
            Event::Ended(ending) => {
                self.open.iter_mut().for_each(|open| open.void = open.void.or(Some(NOT_RUN)));
                // The cure for a failure may be to give the server a larger window.
                if matches!(ending, Ending::Failed { .. }) {
                    self.windows.clear();
                }
                self.next = Next::Ended(ending);
            }
            _ => {}
        }
    }

    fn hear(&mut self, text: String, from: Speaker) {
        self.abandon_calls();
        if from != Speaker::Midwatch || !is_nudge(&text) {
            self.watch = Watch::default();
            self.hasty_folds = 0;
        }
        if matches!(from, Speaker::Task | Speaker::Person) {
            self.unanswered.push((from == Speaker::Person).then(|| text.clone()));
        }
        self.begun |= from == Speaker::Task;
        self.next = Next::Turn;
        if !text.trim().is_empty() {
            self.history.push_user(text, from);
        }
    }

    fn take_turn(&mut self, mut turn: Turn) {
        self.abandon_calls();
        if let Some(usage) = turn.usage.filter(|usage| usage.input_tokens > 0) {
            self.counted = Some(Counted {
                model: turn.model.clone(),
                tokens: usage.input_tokens,
                size: self.history.size(),
                growth: self.history.growth(),
                compacted_since: false,
            });
        }
        self.model = Some(turn.model.clone());
        self.turns += 1;
        self.unanswered.clear();
        self.turns_since_fold += 1;
        self.next = self.watch.after_turn(&turn, self.system.as_deref() == Some(prompt::SMALL_SYSTEM));
        self.last_text.clone_from(&turn.text);

        let void = match turn.stop {
            Stop::Length => Some(CUT_OFF),
            Stop::Refusal => Some(NOT_RUN),
            Stop::End | Stop::Pause => None,
        };
        if void.is_some() {
            // Providers reject their own half-written blocks.
            turn.native = None;
        }
        let open = |call: &ToolCall| OpenCall {
            call: call.clone(),
            void,
            asked: false,
            answer: None,
            inquiry: None,
            replies: Vec::new(),
            nested: Vec::new(),
        };
        self.open = turn.calls.iter().map(open).collect();
        let is_blank = turn.calls.is_empty() && turn.text.trim().is_empty();
        if !is_blank || (turn.stop == Stop::Pause && turn.native.is_some()) {
            self.history.push(Message::Assistant(turn));
        }
    }

    fn change_call(&mut self, id: &str, change: impl FnOnce(&mut OpenCall)) {
        if let Some(open) = self.open.iter_mut().find(|open| open.call.id == id) {
            change(open);
        }
    }

    fn close_call(&mut self, result: ToolResult) {
        let place = self.open.iter().position(|open| open.call.id == result.call_id);
        let Some(open) = place.and_then(|place| self.open.remove(place)) else { return };
        self.watch.saw(&open.call, &result.text);
        self.history.push(Message::Tool(result));
        if self.open.is_empty() && self.next == Next::Turn {
            self.next = self.watch.after_results();
        }
    }

    /// Keeps the history valid even if the journal has lost a record.
    fn abandon_calls(&mut self) {
        while let Some(open) = self.open.front() {
            self.close_call(open.abandoned());
        }
    }

    fn compact(&mut self, compaction: Compaction) {
        self.abandon_calls();
        if matches!(compaction, Compaction::Summarised { .. } | Compaction::TurnsDropped { .. }) {
            self.hasty_folds = if self.turns_since_fold <= 1 { self.hasty_folds + 1 } else { 0 };
            self.turns_since_fold = 0;
        }
        if let Some(counted) = &mut self.counted {
            counted.compacted_since = true;
        }
        self.history.compact(compaction);
    }
}
