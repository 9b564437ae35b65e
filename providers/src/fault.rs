//! Why a model call failed, in the classes that decide what to do next.

use std::time::Duration;

use midwatch_protocol::Charge;

#[derive(Debug, Clone, PartialEq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    /// Short, with the provider and the fix, and without keys.
    pub message: String,
    pub retry_after: Option<Duration>,
    pub billed: Charge,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum FaultKind {
    /// A rate limit that clears within minutes.
    Throttled,
    /// An hourly, daily or weekly allowance is spent.
    UsageWindow,
    NoCredit,
    BadKey,
    Overloaded,
    Unreachable,
    /// The reply ended, or had to be ended, before it was whole.
    Cut,
    Stalled,
    /// The model wrote something unusable; another try may do better.
    BadGeneration,
    /// The prompt does not fit.
    Overflow,
    /// Signed reasoning was refused. Drop every `Turn::native` for good and try again.
    StaleReasoning,
    /// Trying again cannot help.
    BadRequest,
}

impl Fault {
    /// A fault that cost nothing and names no wait.
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after: None, billed: Charge::Nothing }
    }

    pub(crate) fn billed(self, billed: Charge) -> Self {
        Self { billed, ..self }
    }
}
