//! The durable store: task states, leases, journals and the ledger, in one SQLite file.
//!
//! There is no async, network or clock here: every caller says what time it is.

mod answers;
mod board;
mod control;
mod costs;
mod dispatch;
mod environments;
mod error;
mod family;
mod gate;
mod journal;
mod leases;
mod letters;
mod loans;
mod morning;
mod outbox;
mod read;
mod records;
mod routines;
mod signals;
mod sql;
mod states;
mod store;
mod submit;
mod upkeep;

#[cfg(test)]
mod tests;

pub use board::{Lane, Stint};
pub use costs::{CostGroup, CostRow};
pub use environments::StoredEnv;
pub use error::{Error, Result};
pub use gate::{Caps, Limit, Verdict};
pub use journal::{Entry, Stretch};
pub use leases::{Lease, Release, Runner, SavedWork, jittered_backoff};
pub use letters::{Letter, MAX_LETTER_BYTES};
pub use loans::{Parting, Past};
pub use outbox::Outgoing;
pub use read::{Batch, Filter};
pub use records::{Checkpoint, MEMBERSHIP, Record};
pub use routines::StoredRoutine;
pub use signals::Signal;
pub use store::{FORMAT_VERSION, Store};
pub use upkeep::RESTORE_WINDOW;
