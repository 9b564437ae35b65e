//! The messages that a model is sent, and their size.

use midwatch_protocol::{Compaction, Message, Speaker, ToolResult, Turn};

use crate::{clip, prompt};

/// More than any dialect wraps around a message or a call.
const WRAPPING: usize = 48;
/// More tokens than any provider counts for one image.
const IMAGE: usize = 8000;
/// Results up to this long are not worth clearing.
const SHORT_RESULT: usize = 200;

const CLEARED: &str = "[Old result cleared to save room.]";
const WITHHELD: &str =
    "[The call ran, but the provider rejected a request with its result, so it is left out.]";
const NO_IMAGE: &str = "\n[The provider rejected a request with this image, so it is left out.]";
const DROPPED: &str =
    "[Some earlier turns were left out to save room. Look at the files and git for what is done.]";
const NOTES: &str = "Earlier turns were replaced by your notes on them:\n\n";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Role {
    /// The user's own words, which no compaction touches.
    Pinned,
    Notes,
    Gap,
    Other,
}

#[derive(Debug, PartialEq)]
pub(crate) struct History {
    /// Starts with the worked examples, which only small models are shown.
    messages: Vec<Message>,
    examples: usize,
    /// One for each message after the examples.
    roles: Vec<Role>,
    size: usize,
    pinned: usize,
    /// Only ever rises, by at least the tokens that each change can add.
    growth: usize,
}

/// Roughly bytes, and never less than tokens.
pub(crate) fn size(message: &Message) -> usize {
    WRAPPING
        + match message {
            Message::User(text) => text.len(),
            Message::Tool(result) => {
                result.call_id.len() + result.name.len() + result.text.len() + IMAGE * result.images.len()
            }
            Message::Assistant(turn) => {
                let calls =
                    turn.calls.iter().map(|c| WRAPPING + c.id.len() + c.name.len() + c.arguments.len());
                turn.text.len() + calls.sum::<usize>() + echoed_reasoning(turn)
            }
        }
}

fn echoed_reasoning(turn: &Turn) -> usize {
    match (&turn.native, turn.usage) {
        (None, _) => 0,
        (Some(_), Some(usage)) => turn.reasoning.len().max(usage.output_tokens.min(1 << 24) as usize),
        (Some(native), None) => native.to_string().len(),
    }
}

fn is_turn(message: &Message) -> bool {
    matches!(message, Message::Assistant(_))
}

/// A person's answers are never cleared.
fn is_clearable(result: &ToolResult) -> bool {
    (result.text.len() > SHORT_RESULT || !result.images.is_empty())
        && !result.text.starts_with(prompt::ANSWERED)
}

impl Default for History {
    fn default() -> Self {
        let messages = prompt::examples();
        Self { examples: messages.len(), messages, roles: Vec::new(), size: 0, pinned: 0, growth: 0 }
    }
}

impl History {
    pub fn messages(&self) -> &[Message] {
        &self.messages[self.examples..]
    }

    pub fn with_examples(&self) -> &[Message] {
        &self.messages
    }

    pub fn examples_size(&self) -> usize {
        self.messages[..self.examples].iter().map(size).sum()
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn pinned_size(&self) -> usize {
        self.pinned
    }

    /// The size of all that compaction can shrink.
    pub fn loose_size(&self) -> usize {
        self.size - self.pinned
    }

    pub fn growth(&self) -> usize {
        self.growth
    }

    pub fn push(&mut self, message: Message) {
        self.insert(self.roles.len(), message, Role::Other);
    }

    pub fn push_user(&mut self, text: String, from: Speaker) {
        let role = if matches!(from, Speaker::Task | Speaker::Person) { Role::Pinned } else { Role::Other };
        // Someone may speak to a task before it has begun.
        self.insert(if from == Speaker::Task { 0 } else { self.roles.len() }, Message::User(text), role);
    }

    fn insert(&mut self, at: usize, message: Message, role: Role) {
        let size = size(&message);
        self.size += size;
        self.growth += size;
        self.pinned += if role == Role::Pinned { size } else { 0 };
        self.messages.insert(self.examples + at, message);
        self.roles.insert(at, role);
    }

    /// Where the last `keep` turns begin. No call before it has its result after it.
    fn cut(&self, keep: usize) -> usize {
        let messages = self.messages();
        match keep.checked_sub(1) {
            Some(skip) => {
                (0..messages.len()).rev().filter(|at| is_turn(&messages[*at])).nth(skip).unwrap_or(0)
            }
            None => messages.iter().rposition(|m| !matches!(m, Message::User(_))).map_or(0, |last| last + 1),
        }
    }

    pub fn before(&self, keep: usize) -> &[Message] {
        &self.messages()[..self.cut(keep)]
    }

    pub fn turns(&self) -> usize {
        self.messages().iter().filter(|message| is_turn(message)).count()
    }

    /// How many of the newest turns fit in `room` with their results.
    pub fn turns_within(&self, room: usize) -> usize {
        let mut used = 0;
        let fitting = self.messages().iter().rev().take_while(|message| {
            used += size(message);
            used <= room
        });
        fitting.filter(|message| is_turn(message)).count()
    }

    pub fn results(messages: &[Message]) -> impl Iterator<Item = &ToolResult> {
        messages.iter().filter_map(|message| match message {
            Message::Tool(result) => Some(result),
            _ => None,
        })
    }

    /// What clearing the results before the last `keep` turns would free.
    pub fn clearable_size(&self, keep: usize) -> usize {
        let results = Self::results(self.before(keep)).filter(|result| is_clearable(result));
        results.map(|result| result.text.len() + IMAGE * result.images.len() - CLEARED.len()).sum()
    }

    /// What could be the reason that a provider rejects every request, likeliest first.
    pub fn suspect(&self) -> Option<Compaction> {
        let newest = &self.messages()[self.cut(1)..];
        if Self::results(self.messages()).any(|result| !result.images.is_empty()) {
            Some(Compaction::ImagesWithheld)
        } else {
            Self::results(newest).any(|result| result.text != WITHHELD).then_some(Compaction::ResultsWithheld)
        }
    }

    pub fn compact(&mut self, compaction: Compaction) {
        let everything = 0..self.roles.len();
        match compaction {
            Compaction::ResultsCleared { keep } => self.change_results(0..self.cut(keep), |result| {
                if is_clearable(result) {
                    (result.text, result.images) = (CLEARED.into(), Vec::new());
                }
            }),
            Compaction::ResultsClipped { bytes } => self.change_results(everything, |result| {
                (result.text, result.images) = (clip::ends(&result.text, bytes).into(), Vec::new());
            }),
            Compaction::ImagesWithheld => self.change_results(everything, |result| {
                if !std::mem::take(&mut result.images).is_empty() {
                    result.text.push_str(NO_IMAGE);
                }
            }),
            Compaction::ResultsWithheld => {
                self.change_results(self.cut(1)..everything.end, |result| result.text = WITHHELD.into());
            }
            Compaction::Summarised { keep, text } => self.fold(keep, format!("{NOTES}{text}"), Role::Notes),
            Compaction::TurnsDropped { keep } => self.fold(keep, DROPPED.into(), Role::Gap),
            Compaction::ReasoningDropped => {}
        }
        for message in &mut self.messages {
            if let Message::Assistant(turn) = message {
                turn.native = None;
            }
        }
        self.size = self.messages().iter().map(size).sum();
        // A note can be more tokens than what it replaces, and so can a turn rendered afresh.
        self.growth += WITHHELD.len() * self.roles.len();
    }

    fn change_results(&mut self, range: std::ops::Range<usize>, change: impl Fn(&mut ToolResult)) {
        for message in &mut self.messages[self.examples..][range] {
            if let Message::Tool(result) = message {
                change(result);
            }
        }
    }

    fn fold(&mut self, keep: usize, note: String, role: Role) {
        let cut = self.cut(keep);
        let stays = |old: Role| old == Role::Pinned || (old == Role::Notes && role == Role::Gap);
        let folded = self.messages.drain(self.examples..self.examples + cut).zip(self.roles.drain(..cut));
        let (messages, roles): (Vec<_>, Vec<_>) = folded.filter(|(_, role)| stays(*role)).unzip();
        let end = roles.len();
        self.messages.splice(self.examples..self.examples, messages);
        self.roles.splice(..0, roles);
        self.insert(end, Message::User(note), role);
    }
}
