//! What a task's journal holds. Everything else about a run is read from it.

use serde::{Deserialize, Serialize};

use crate::{ToolResult, Turn};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    /// A runner took the task up.
    Started {
        attempt: u32,
        host: String,
    },
    /// The system prompt, fixed for the whole conversation.
    System {
        text: String,
    },
    /// Text for the model in the user's role.
    User {
        text: String,
        from: Speaker,
    },
    Turn(Turn),
    /// Written before a call runs, so that a crash never runs it twice.
    CallStarted {
        call_id: String,
    },
    CallResult(ToolResult),
    Question(Question),
    /// A person's answer to the question about `call_id`.
    Answer {
        call_id: String,
        answer: Answer,
    },
    /// The conversation moved to another model.
    ModelChanged {
        from: String,
        to: String,
        why: String,
    },
    /// What the model sees of the conversation was changed. The journal keeps all of it.
    Compacted(Compaction),
    /// A provider refused a request as too long, which showed the model's real context window.
    WindowLearned {
        model: String,
        tokens: u64,
    },
    /// The conversation is over, until someone says more.
    Ended(Ending),
    /// A setup or verify command ended.
    Check {
        step: Step,
        command: String,
        passed: bool,
        output: String,
    },
    /// The goal check's verdict on `subject`, a digest of the task and diff. `None` if it gave none.
    Judged {
        model: String,
        subject: String,
        met: Option<bool>,
        why: String,
    },
    /// Commits of the files that an in-place task began with, and of those that it has left so far.
    Snapshot {
        before: String,
        after: String,
    },
    /// What a shell task printed.
    Output {
        text: String,
    },
    /// What a tool needs again after a crash, such as the todo list. An empty value ends it.
    Kept {
        key: String,
        value: String,
    },
    /// An event of a conversation within this one: a sub-agent's, whose `id` is its call's, or a hook's.
    Nested {
        id: String,
        name: String,
        event: Box<Event>,
    },
    /// What one hook made of one occasion. `key` stands for the two.
    Hooked {
        key: String,
        ruling: Ruling,
    },
    /// Something that the user may want to know.
    Note {
        text: String,
    },
    /// The runner let the task go, in this state.
    Stopped {
        state: String,
        reason: Option<String>,
    },
}

impl Event {
    pub fn innermost(&self) -> &Self {
        if let Self::Nested { event, .. } = self { event.innermost() } else { self }
    }
}

/// What hooks say.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ruling {
    pub block: Option<String>,
    /// Why a person must approve the call.
    pub ask: Option<String>,
    /// Approves a call in a person's place.
    pub allow: bool,
    /// For the model.
    pub context: Vec<String>,
}

/// Every kind also drops signed reasoning, which is valid only after the exact history that led to it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Compaction {
    /// Tool results before the last `keep` turns give way to a short note.
    ResultsCleared { keep: usize },
    /// All before the last `keep` turns gives way to `text`, except what the user said.
    Summarised { keep: usize, text: String },
    /// All before the last `keep` turns is left out, except what the user said and the last summary.
    TurnsDropped { keep: usize },
    /// Every tool result is cut to its head and tail.
    ResultsClipped { bytes: usize },
    /// The provider rejected a request that held images.
    ImagesWithheld,
    /// The provider rejected the request that followed the newest tool results.
    ResultsWithheld,
    /// The provider no longer accepts the signed reasoning.
    ReasoningDropped,
}

impl std::fmt::Display for Compaction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::ResultsCleared { .. } => "cleared old tool results to make room",
            Self::Summarised { .. } => "summarised earlier turns to make room",
            Self::TurnsDropped { .. } => "dropped the oldest turns to make room",
            Self::ResultsClipped { .. } => "shortened tool results to make room",
            Self::ImagesWithheld => "left out images after the provider rejected a request",
            Self::ResultsWithheld => "left out the newest tool results after the provider rejected a request",
            Self::ReasoningDropped => "left out reasoning that the provider no longer accepts",
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "how", rename_all = "snake_case")]
pub enum Ending {
    /// The model gave its final answer, which is its last turn's text.
    Finished,
    GaveUp {
        reason: String,
    },
    Failed {
        reason: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Speaker {
    /// The task's prompt and its context.
    Task,
    /// A later message from the user.
    Person,
    /// The output of a red check.
    Verify,
    /// What the goal check found missing.
    Judge,
    /// Why the final answer does not match its schema.
    Schema,
    /// Why a hook will not let the work end.
    Hook,
    /// A nudge or warning from the loop.
    Midwatch,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Setup,
    Verify,
}

/// Something only a person can settle.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    pub call_id: String,
    pub kind: QuestionKind,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QuestionKind {
    /// A call matched an `ask` rule.
    Approval,
    /// The model asked.
    Open,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Approve,
    Deny {
        why: Option<String>,
    },
    /// To an approval, this refuses the call and tells the model what to do instead.
    Reply {
        text: String,
    },
}
