//! What the supervisor and a runner say to each other. The store holds the facts; these only say "look".

use midwatch_config::{Env, Span};
use midwatch_queue::Lease;
use serde::{Deserialize, Serialize};

use crate::keyring::Keyring;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Take(Assignment),
    /// Renew the lease now, and see whether the task was stopped.
    Look,
    /// The supervisor is leaving on purpose: do not bring it back.
    Retire,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub lease: Lease,
    pub lease_length: Span,
    pub secrets: Env,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    /// The secrets that the runner was given, for a supervisor that lost them in a crash.
    Keys(Keyring),
    Changed,
    Delta(String),
    Released,
}
