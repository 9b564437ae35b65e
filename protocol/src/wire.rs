//! What clients and the supervisor say on the socket, one JSON value a line.

use midwatch_config::Env;
use serde::{Deserialize, Serialize};

use crate::{Author, Op, TaskId};

pub const PROTOCOL_VERSION: u32 = 1;

/// A client's one message. `version`, and a `request` of `"shutdown"`, mean the same in every version.
#[derive(Debug, Serialize, Deserialize)]
pub struct Envelope<R> {
    pub version: u32,
    pub request: R,
    /// The client's secret variables. They stay in memory.
    #[serde(default)]
    pub secrets: Env,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// An op that is sent again with the same `ticket` is answered, not applied again.
    Apply {
        op: Box<Op>,
        author: Author,
        ticket: i64,
    },
    /// `env` is the client's variables that are not secret.
    Peer {
        op: Box<crate::PeerOp>,
        author: Author,
        ticket: i64,
        env: Env,
    },
    Status,
    /// Answered once these tasks are settled; with none, once every task is.
    Wait(Vec<TaskId>),
    /// Answered with `Changed` and `Delta` for as long as the connection lasts.
    Follow(Vec<TaskId>),
    Shutdown,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    /// The ids that the op made or touched.
    Done(Vec<TaskId>),
    Status(Status),
    /// What an op on the mesh has to say.
    Told(serde_json::Value),
    /// A followed task's state or journal moved on.
    Changed,
    Delta {
        id: TaskId,
        text: String,
    },
    /// Bad input: nothing was changed.
    Refused(String),
    Failed(String),
    /// A newer binary is taking over and nothing was changed: connect again.
    HandingOver,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub pid: u32,
    pub version: String,
    pub workers: u16,
    pub busy: usize,
    /// Why nothing is being started, if so.
    pub paused: Option<String>,
    /// Trouble that the supervisor is working around, such as a broken settings file.
    pub warnings: Vec<String>,
    /// Where webhook rules are served, while there is one.
    pub webhooks: Option<std::net::SocketAddr>,
}
