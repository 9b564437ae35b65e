//! What a task is to do. It is checked and fixed at submission.

use std::path::PathBuf;

use jiff::Timestamp;
use midwatch_config::Permissions;
use serde::{Deserialize, Serialize};

use crate::{Effort, Network, Place, Priority, Span, TaskId, Usd};

pub const MAX_PROMPT_BYTES: usize = 4 << 20;
pub const MAX_BATCH_TASKS: usize = 100_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub work: Work,
    /// Where a shell or in-place task runs; for a private checkout, the repository.
    pub dir: PathBuf,
    /// The folder whose `.midwatch/config.toml` applies.
    pub project: PathBuf,
    pub timeout: Option<Span>,
    pub retries: u32,
    #[serde(default)]
    pub place: Place,
}

impl Spec {
    /// The prompt, or a shell task's command.
    pub fn text(&self) -> &str {
        match &self.work {
            Work::Agent(work) => &work.prompt,
            Work::Shell(command) => command,
        }
    }

    pub fn is_local_only(&self) -> bool {
        self.agent().is_some_and(|work| work.local_only)
    }

    pub fn agent(&self) -> Option<&AgentWork> {
        match &self.work {
            Work::Agent(work) => Some(work),
            Work::Shell(_) => None,
        }
    }

    /// What shapes its sandbox and checkout: an agent's work, or a shell command's on another machine.
    pub fn sandboxed(&self) -> Option<&AgentWork> {
        self.agent().or(match &self.place {
            Place::Here => None,
            Place::Away(away) => away.shell.as_ref(),
            Place::Guest(guest) => guest.shell.as_ref(),
        })
    }

    pub fn checkout(&self) -> Option<&CheckoutSpec> {
        self.sandboxed()?.checkout.as_ref()
    }

    pub fn away(&self) -> Option<&crate::Away> {
        if let Place::Away(away) = &self.place { Some(away) } else { None }
    }

    pub fn guest(&self) -> Option<&crate::Guest> {
        if let Place::Guest(guest) = &self.place { Some(guest) } else { None }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Agent(Box<AgentWork>),
    /// The user's own command: no model and no sandbox.
    Shell(String),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentWork {
    pub prompt: String,
    /// Third-party text that the prompt is about, such as the event that set a rule off.
    pub attachments: Vec<Attachment>,
    pub model: String,
    pub fallback: Vec<String>,
    /// Does the work in place of our loop. `model` is then only a name for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_agent: Option<midwatch_config::OtherAgent>,
    pub effort: Option<Effort>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub style: Option<midwatch_config::Style>,
    pub local_only: bool,
    /// Whether the title is ours to improve with the title model.
    pub untitled: bool,
    pub setup: Option<String>,
    pub verify: Option<String>,
    pub goal_model: Option<String>,
    /// The JSON Schema that the final answer must match.
    pub output_schema: Option<serde_json::Value>,
    /// Whether its change is recorded however it stops, even in place.
    pub snapshots: bool,
    /// The checkout is someone else's work, so its instruction files are not obeyed.
    pub foreign: bool,
    pub budget: Usd,
    pub max_turns: u32,
    pub network: Network,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub read_only: bool,
    pub unconfined: bool,
    pub permissions: Permissions,
    /// `None` to work in place.
    pub checkout: Option<CheckoutSpec>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    pub source: String,
    pub text: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckoutSpec {
    /// A commit id.
    pub base: String,
    /// The branch that the work is meant for, if the base was named by one.
    pub target: Option<String>,
    pub copy: Vec<String>,
    pub repairs: Option<Repair>,
}

/// The base is another task's work, put on top of the commit `onto`, and this task takes its place.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Repair {
    pub task: TaskId,
    pub onto: String,
}

/// A task that is not in the queue yet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NewTask {
    pub title: String,
    pub priority: Priority,
    pub after: Vec<Dependency>,
    pub at: Option<Timestamp>,
    pub deadline: Option<Timestamp>,
    pub tags: Vec<String>,
    pub key: Option<String>,
    pub spec: Spec,
}

impl NewTask {
    /// One that may start at once.
    pub fn new(title: String, priority: Priority, spec: Spec) -> Self {
        Self {
            title,
            priority,
            after: Vec::new(),
            at: None,
            deadline: None,
            tags: Vec::new(),
            key: None,
            spec,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dependency {
    Task(TaskId),
    /// Another task of the same submission, by its place in the list.
    Sibling(usize),
}
