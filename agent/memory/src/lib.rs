//! What is remembered between tasks: notes, their search index, and taste learnt from reviews.
//! It knows no queue and has no clock: callers say what happened, and when.
//!
//! Start reading at [`Memory`] and [`Briefing`].

mod briefing;
mod error;
mod files;
mod history;
mod index;
mod notes;
mod scope;
mod secrets;
pub mod taste;
#[cfg(test)]
mod tests;
mod tools;

pub use briefing::{Briefing, style_in};
pub use error::{Error, Result};
pub use files::without_ending;
pub use history::{History, transcript};
pub use index::{Document, Hit};
pub use notes::{Found, Kind, MAX_NOTE_BYTES, Memory, Note, task_note};
pub use scope::Scope;
