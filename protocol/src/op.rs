//! Every action that changes the queue, whoever asks for it.

use jiff::Timestamp;
use midwatch_config::Env;
use serde::{Deserialize, Serialize};

use crate::{Answer, NewTask, Priority, RoutineOp, Span, TaskId, Usd};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    Submit(Submission),
    Stop(TaskId),
    /// Runs an ended or waiting task again, from where it stopped.
    Retry {
        id: TaskId,
        changes: Changes,
    },
    Edit {
        id: TaskId,
        changes: Changes,
    },
    /// Changes a conversation between its turns, in whatever state, and adds to its journal.
    Amend {
        id: TaskId,
        changes: Changes,
        events: Vec<crate::Event>,
    },
    /// A reply steers a running task, answers a parked one, or continues a finished one.
    Answer {
        id: TaskId,
        answer: Answer,
    },
    Remove(TaskId),
    Restore(TaskId),
    Decide {
        id: TaskId,
        decision: crate::Decision,
    },
    /// A task's work failed this command on top of its target.
    FailedOnMerge {
        id: TaskId,
        step: crate::Step,
        command: String,
        output: String,
    },
    /// `repository` is the git folder that its worktrees share.
    Comment {
        repository: std::path::PathBuf,
        remarks: Vec<crate::Remark>,
    },
    AnswerComment {
        id: i64,
        status: Option<crate::CommentStatus>,
        text: Option<String>,
    },
    Pause,
    Resume,
    /// A key was stored, so tasks that wait for one may go on.
    KeysChanged,
    Routine(RoutineOp),
    /// An agent's message for its owner.
    Notify(String),
}

/// Tasks that are queued together or not at all.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub tasks: Vec<NewTask>,
    pub batch: Option<NewBatch>,
    /// The submitter's variables that are not secret.
    pub env: Env,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NewBatch {
    pub name: String,
    pub budget: Option<Usd>,
}

/// What can be changed after submission. `None` leaves a value alone.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    pub title: Option<String>,
    /// The prompt, or a shell task's command.
    pub prompt: Option<String>,
    pub model: Option<String>,
    pub effort: Option<crate::Effort>,
    pub setup: Option<String>,
    /// An empty one is none, here and for the goal model.
    pub verify: Option<String>,
    pub goal_model: Option<String>,
    /// A further rule for calls that need approval.
    pub ask: Option<String>,
    pub priority: Option<Priority>,
    pub at: Option<Timestamp>,
    pub deadline: Option<Timestamp>,
    pub budget: Option<Usd>,
    pub max_turns: Option<u32>,
    pub timeout: Option<Span>,
}

/// Who asked for an op.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Author {
    /// The owner, by login name, through a front end.
    Person(String),
    /// A task's agent, through its tools.
    Task(TaskId),
    /// A standing order of the owner's, such as a schedule, by its description.
    Automatic(String),
}

impl std::fmt::Display for Author {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Person(name) | Self::Automatic(name) => f.write_str(name),
            Self::Task(id) => write!(f, "task {id}"),
        }
    }
}

/// An op as the store remembers it.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct OpRecord {
    pub at: Timestamp,
    pub author: String,
    pub op: String,
}
