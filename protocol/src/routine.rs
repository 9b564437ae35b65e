//! Routines: schedules and event rules, which queue a task each time something happens.

use std::path::PathBuf;

use jiff::Timestamp;
use midwatch_config::{Env, JobOptions, TaskOptions, words};
use serde::{Deserialize, Serialize};

use crate::{Span, TaskId};

pub type RoutineId = i64;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wanted {
    Prompt(String),
    Shell(String),
}

/// It holds what was asked for, not a task: each run is prepared afresh.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Routine {
    pub name: Option<String>,
    pub trigger: Trigger,
    /// `None` for an inbox, whose files say what to do.
    pub wanted: Option<Wanted>,
    pub options: TaskOptions,
    pub job: JobOptions,
    /// Where relative paths start.
    pub dir: PathBuf,
    pub project: PathBuf,
    /// For one from the project's settings, a digest of its table there.
    pub declared: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    /// `catch_up` is how late a missed slot may still run.
    Cron {
        expression: String,
        catch_up: Span,
    },
    Rule {
        on: Cause,
        debounce: Span,
        per_hour: u32,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Changed {
        glob: String,
        under: PathBuf,
    },
    /// `git_dir` holds the repository's refs, and `since` is the branch's commit when the rule was made.
    Commit {
        branch: String,
        git_dir: PathBuf,
        since: String,
    },
    Failed {
        tag: String,
    },
    Completed {
        tag: String,
    },
    Webhook {
        name: String,
        token_digest: String,
    },
    Inbox {
        folder: PathBuf,
    },
}

impl Trigger {
    pub fn cause(&self) -> Option<&Cause> {
        match self {
            Self::Cron { .. } => None,
            Self::Rule { on, .. } => Some(on),
        }
    }
}

impl std::fmt::Display for Trigger {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cron { expression, .. } => f.write_str(expression),
            Self::Rule { on: Cause::Changed { glob, .. }, .. } => write!(f, "changed {glob}"),
            Self::Rule { on: Cause::Commit { branch, .. }, .. } => write!(f, "commit {branch}"),
            Self::Rule { on: Cause::Failed { tag }, .. } => write!(f, "failed {tag}"),
            Self::Rule { on: Cause::Completed { tag }, .. } => write!(f, "completed {tag}"),
            Self::Rule { on: Cause::Webhook { name, .. }, .. } => write!(f, "webhook {name}"),
            Self::Rule { on: Cause::Inbox { folder }, .. } => write!(f, "inbox {}", folder.display()),
        }
    }
}

/// `env` is the owner's variables that are not secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RoutineOp {
    Add {
        routine: Box<Routine>,
        env: Env,
    },
    /// Makes these the only routines that come from the project's settings.
    Declare {
        project: PathBuf,
        routines: Vec<Routine>,
        env: Env,
    },
    Pause(RoutineId),
    Resume(RoutineId),
    Remove(RoutineId),
}

words!(
    /// What came of a slot or an event.
    RunOutcome { Queued = "queued", Skipped = "skipped", Missed = "missed", Failed = "failed" }
);

/// One line of a routine's history.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Run {
    /// The slot, or when a rule or a person set it off.
    pub at: Timestamp,
    pub outcome: RunOutcome,
    pub task: Option<TaskId>,
    pub note: Option<String>,
}

words!(NoticeKind {
    NeedsPerson = "needs_person",
    Failed = "failed",
    BatchEnded = "batch_ended",
    /// A routine, or all dispatch.
    Paused = "paused",
    /// From an agent.
    Message = "message",
    /// Several, told as one.
    Digest = "digest",
});

/// Something that the owner is told without asking.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Notification {
    pub kind: NoticeKind,
    pub task: Option<TaskId>,
    /// Only our own words and numbers, so that it can go anywhere.
    pub title: String,
    pub body: String,
    /// The body must not leave this machine.
    pub local_only: bool,
}
