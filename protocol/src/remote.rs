//! Tasks that run on other machines, and what can be asked of the mesh and of pools.

use std::path::PathBuf;

use midwatch_config::{PoolAccess, Terms};
use serde::{Deserialize, Serialize};

use crate::{AgentWork, Answer, Network, Span, TaskId};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    #[default]
    Here,
    /// Ours, and meant for another machine.
    Away(Box<Away>),
    /// Another machine's, run here.
    Guest(Box<Guest>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Away {
    pub wish: Wish,
    /// Whether this machine's workers may take it as well.
    pub here_too: bool,
    /// This machine has no model or key for it.
    pub host_must_pay: bool,
    /// The user named no model, so a lender's will do.
    pub any_model: bool,
    /// A shell command's checkout and network.
    pub shell: Option<AgentWork>,
}

/// What decides which machines can take a task.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Wish {
    pub on: On,
    pub labels: Vec<String>,
    pub network: Network,
    pub local_only: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum On {
    Any,
    /// By its id, which nobody else can take as they could its name.
    Peer(String),
    Pool(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Guest {
    /// The id that its owner knows it by.
    pub id_at_home: TaskId,
    pub models: Vec<ModelFacts>,
    /// The most that its setup may reach.
    pub setup_network: Network,
    /// The lender's own settings and state.
    pub hidden: Vec<PathBuf>,
    pub shell: Option<AgentWork>,
}

/// Enough about a model to talk to it through someone else.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ModelFacts {
    pub name: String,
    pub context_window: u64,
    pub max_output: u64,
    pub images: bool,
    pub small: bool,
    /// The dearest dollars for a million tokens in and out; zeros when someone else keeps the budget.
    pub rates: (f64, f64),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub name: Option<String>,
    pub role: Option<String>,
    pub team: Option<String>,
    pub listen: Option<String>,
}

/// Machines are named as the user typed them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PeerOp {
    /// Turns the mesh on. What is `None` stays as it was.
    Share(Profile),
    Disconnect,
    Leave,
    Status,
    Invite(Span),
    Join {
        code: String,
        address: Option<String>,
        profile: Profile,
    },
    Revoke(String),
    /// With no `members`, for the whole team.
    Lend {
        terms: Terms,
        members: Vec<String>,
    },
    Reclaim,
    Ping(String),
    /// With no `to`, for every member.
    Send {
        to: Option<String>,
        text: String,
    },
    /// Marks what it returns as read.
    Inbox {
        all: bool,
    },
    Pool(Box<PoolOp>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "it is always boxed")]
pub enum PoolOp {
    Join { pool: String, member: Option<String>, access: PoolAccess, terms: Terms },
    List,
    Drain(String),
    Leave(String),
    Key,
    Pair { pool: String, key: String, allowed: bool },
    Send { pool: String, member: String, steer: Steer },
}

/// What a paired key may ask of a supervisor.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Steer {
    List,
    Add { prompt: String, repo: PathBuf },
    Stop(TaskId),
    Retry(TaskId),
    Answer(TaskId, Answer),
    Pause,
    Resume,
}

impl PeerOp {
    /// Its name in the record of ops; `None` for one that only looks.
    pub fn recorded_as(&self) -> Option<&'static str> {
        Some(match self {
            Self::Share(_) => "peer share",
            Self::Disconnect => "peer disconnect",
            Self::Leave => "peer leave",
            Self::Invite(_) => "peer invite",
            Self::Join { .. } => "peer join",
            Self::Revoke(_) => "peer revoke",
            Self::Lend { .. } => "peer lend",
            Self::Reclaim => "peer reclaim",
            Self::Send { .. } => "peer send",
            Self::Pool(op) => match **op {
                PoolOp::Join { .. } => "pool join",
                PoolOp::Drain(_) => "pool drain",
                PoolOp::Leave(_) => "pool leave",
                PoolOp::Pair { allowed: true, .. } => "pool pair",
                PoolOp::Pair { .. } => "pool unpair",
                PoolOp::Send { .. } => "pool send",
                PoolOp::List | PoolOp::Key => return None,
            },
            Self::Status | Self::Ping(_) | Self::Inbox { .. } => return None,
        })
    }
}
