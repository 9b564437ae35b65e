//! What a task's origin and its host say to each other, whatever carries it. Neither trusts the other's
//! sizes, paths or clock.

use std::time::Duration;

use jiff::Timestamp;
use midwatch_protocol::{AgentWork, Event, ModelFacts, Priority, Span, TaskId, Usd};
use midwatch_queue::{Past, Release};
use serde::{Deserialize, Serialize};

/// All that a machine needs to take a task up from where it stands.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Offer {
    /// Names this one lease of this one task.
    pub name: String,
    pub task: TaskId,
    pub title: String,
    pub priority: Priority,
    pub shell: Option<String>,
    pub work: AgentWork,
    pub timeout: Option<Span>,
    pub source: Option<Source>,
    pub checkpoint: Option<String>,
    pub past: Past,
    /// Those that the origin will pay for.
    pub models: Vec<ModelFacts>,
    pub any_model: bool,
    pub order: Order,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Source {
    /// Tells the origin's repositories apart.
    pub key: String,
    pub start: String,
    pub shallow_ends: Vec<String>,
    pub committer: [String; 2],
}

/// All that the owner wants of a running task, so that a repeated or lost order does no harm.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub stop: bool,
    /// How many messages the task has read under this lease.
    pub read: usize,
    pub unread: Vec<String>,
}

/// The next piece of a task's history. The origin takes all of it or none.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Report {
    /// The position that it follows on from, and the one that it leads to.
    pub after: u64,
    pub upto: u64,
    pub host_pays: bool,
    pub events: Vec<Event>,
    /// The files, no older than these events.
    pub checkpoint: Option<String>,
    pub ending: Option<Ending>,
}

impl Report {
    /// The commits whose bundles go with it.
    pub fn bundles(&self) -> impl Iterator<Item = &String> {
        let result = match &self.ending {
            Some(Ending::Released(outcome)) => outcome.tip.as_ref(),
            _ => None,
        };
        self.checkpoint.iter().chain(result)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Released(Box<Handback>),
    /// The lender wanted its machine back.
    Evicted(String),
    /// The host, or its worker, is gone.
    Lost(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Handback {
    /// A time in it counts from the moment of the report, which is written as 1970.
    pub release: Release,
    pub result: Option<String>,
    pub verified: Option<bool>,
    pub flags: Vec<String>,
    pub errors: Option<String>,
    /// Whether all of the work is in `tip`, or there was none.
    pub saved: bool,
    /// Where the work ends, if there is any that is new.
    pub tip: Option<String>,
    pub spent: Usd,
    pub running_ms: u64,
}

/// Moves the time in a release from one clock to another.
pub fn retime(release: Release, from: Timestamp, to: Timestamp) -> Release {
    const LONGEST: Duration = Duration::from_secs(32 * 86_400);
    match release {
        Release::Park { hold, reason, until } => {
            let wait =
                |until| Duration::try_from(from.duration_until(until)).unwrap_or_default().min(LONGEST);
            Release::Park { hold, reason, until: until.map(|until| to + wait(until)) }
        }
        other => other,
    }
}
