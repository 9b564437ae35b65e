//! A task as every front end sees it.

use std::path::PathBuf;

use jiff::Timestamp;
use midwatch_config::words;
use serde::{Deserialize, Serialize};

use crate::{Priority, TaskId, Usage, Usd};

words!(State {
    Pending = "pending",
    InProgress = "in_progress",
    Waiting = "waiting",
    Completed = "completed",
    Failed = "failed",
    Cancelled = "cancelled",
    DeadLetter = "dead_letter",
});

impl State {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::InProgress | Self::Waiting)
    }
}

words!(
    /// How an ended task ended.
    Outcome {
        Verified = "verified",
        /// Finished with no verify command.
        Unverified = "unverified",
        NothingToDo = "nothing_to_do",
        /// The model said that it could not do it.
        Blocked = "blocked",
        Failed = "failed",
        LimitReached = "limit_reached",
        RetriesUsedUp = "retries_used_up",
        Cancelled = "cancelled",
    }
);

impl Outcome {
    pub fn state(self) -> State {
        match self {
            Self::Verified | Self::Unverified | Self::NothingToDo => State::Completed,
            Self::Blocked | Self::Failed | Self::LimitReached => State::Failed,
            Self::RetriesUsedUp => State::DeadLetter,
            Self::Cancelled => State::Cancelled,
        }
    }
}

words!(
    /// What a waiting task waits for.
    Hold {
        Dependency = "dependency",
        Question = "question",
        Key = "key",
        /// A settings file is broken, or no longer has its model.
        Settings = "settings",
        /// Its repository was moved or removed.
        Repository = "repository",
        Provider = "provider",
        DailyBudget = "daily_budget",
        BatchBudget = "batch_budget",
        /// Its `run` ended before it did.
        Interrupted = "interrupted",
        Sleep = "sleep",
    }
);

words!(Kind { Agent = "agent", Shell = "shell" });

words!(
    /// How the user dealt with an ended task.
    Review {
        Accepted = "accepted",
        Rejected = "rejected",
        /// Merged as part of the task that repaired it.
        Repaired = "repaired",
        /// A later run of its schedule took its place. It was not merged.
        Superseded = "superseded",
        Seen = "seen",
    }
);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub title: String,
    pub kind: Kind,
    pub state: State,
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<Hold>,
    pub priority: Priority,
    pub attempts: u32,
    pub turns: u32,
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_source: Option<String>,
    pub host: Option<String>,
    pub worker_pid: Option<u32>,
    pub branch: Option<String>,
    /// The commit that the work started from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// The commit that `branch` was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    pub verified: Option<bool>,
    pub flags: Vec<String>,
    pub result: Option<String>,
    /// The last 20 lines of what went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub errors: Option<String>,
    pub usage: Usage,
    pub cost_usd: Option<Usd>,
    pub tags: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<i64>,
    pub project: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<Review>,
    pub created_at: Timestamp,
    /// When it starts or goes on by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<Timestamp>,
    pub running_ms: u64,
}

impl Task {
    pub fn needs_person(&self) -> bool {
        self.state == State::Waiting && self.due_at.is_none()
    }

    /// Whether nothing more will happen to it unless someone acts.
    pub fn is_settled(&self) -> bool {
        self.state.has_ended() || self.needs_person()
    }
}

/// The decision that ends a task.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conclusion {
    pub outcome: Outcome,
    pub reason: Option<String>,
}

impl Conclusion {
    pub fn new(outcome: Outcome, reason: impl Into<String>) -> Self {
        Self { outcome, reason: Some(reason.into()) }
    }
}
