//! What the agent needs from whoever runs it.

use async_trait::async_trait;
use midwatch_protocol::{Answer, Charge, Event, Grant, Question, Quote, Ruling, Unavailable};
use midwatch_providers::Model;

use crate::Occasion;

#[async_trait(?Send)]
pub trait Host {
    /// Appends to the journal. The event is durable on return.
    fn record(&self, event: &Event) -> Result<(), Halt>;

    /// The gate, passed before every attempt of every model call.
    async fn reserve(&self, quote: &Quote) -> Result<Grant, Denied>;

    /// Charges a granted call and records what it bought, in one transaction.
    fn settle(&self, grant: Grant, charge: Charge, event: Option<&Event>) -> Result<(), Halt>;

    /// Tells other tasks to leave a provider alone.
    fn hold_provider(&self, unavailable: &Unavailable) -> Result<(), Halt>;

    /// What the user has said since the last call, already in the journal.
    fn take_messages(&self) -> Result<Vec<Event>, Halt>;

    /// `None` when nobody is there. The agent records the question and the answer.
    async fn ask(&self, question: &Question) -> Result<Option<Answer>, Halt>;

    /// Comes before a command that can wipe uncommitted work.
    async fn before_risky_call(&self);

    /// Comes after a call that may have changed files, and before its result is recorded.
    async fn after_changing_call(&self) -> Result<(), Halt> {
        Ok(())
    }

    /// Live text of a reply, which is not stored.
    fn delta(&self, text: &str);

    fn has_hooks(&self) -> bool {
        false
    }

    /// Runs the hooks that the occasion concerns. The same occasion gets the same ruling, without running them again.
    async fn fire(&self, _occasion: Occasion<'_>) -> Result<Ruling, Halt> {
        Ok(Ruling::default())
    }

    /// A model for a sub-agent or a hook that names its own.
    fn model(&self, name: &str) -> Result<Model, String> {
        Err(format!("there is no model {name}"))
    }
}

/// The run is broken: its lease is lost, or the store has failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Halt(pub String);

/// Why the gate refused a call.
#[derive(Debug, Clone, PartialEq)]
pub enum Denied {
    Provider(Unavailable),
    /// The task is local-only and this model is not.
    NotLocal,
    /// A budget or the turn limit is used up.
    Limit,
    Halt(Halt),
}
