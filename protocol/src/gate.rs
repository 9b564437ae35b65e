//! What is said at the one gate before each model call.

use serde::{Deserialize, Serialize};

use crate::{Usage, Usd};

/// The worst case of one call.
#[derive(Debug, Clone, PartialEq)]
pub struct Quote {
    /// `PROVIDER/MODEL`.
    pub model: String,
    pub key_source: Option<String>,
    pub purpose: Purpose,
    /// Whether the request stays on this machine.
    pub local: bool,
    /// An upper bound.
    pub input_tokens: u64,
    pub max_output: u64,
    /// The smallest output limit that is still worth a call.
    pub min_output: u64,
    /// `None` when the price is unknown; zeros when it is free.
    pub rates: Option<Rates>,
}

impl Quote {
    pub fn provider(&self) -> &str {
        self.model.split_once('/').map_or(&self.model, |(provider, _)| provider)
    }
}

/// The dearest dollars per million tokens that can apply to a call.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rates {
    pub input: f64,
    pub output: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// The only kind that counts towards `--max-turns`.
    Turn,
    Compaction,
    Title,
    GoalCheck,
    Hook,
}

/// Leave to make one call, with its worst case reserved.
#[derive(Debug, PartialEq, Eq)]
pub struct Grant {
    pub id: i64,
    /// At most the quote's; lower near a cap.
    pub max_output: u64,
}

/// How a granted call ended, for the ledger.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Charge {
    /// The provider refused before doing any work.
    Nothing,
    Used {
        usage: Usage,
        cost: Option<Usd>,
    },
    /// The provider may have billed us and did not say how much: the whole reservation is spent.
    Unknown,
}

/// Why a provider cannot be used for now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unavailable {
    pub provider: String,
    pub why: String,
    /// `None` when it takes a person: a key, or credit.
    pub until: Option<jiff::Timestamp>,
}
