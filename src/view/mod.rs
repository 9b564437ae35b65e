//! How tasks and journals read on a terminal.

mod journal;
mod task;

pub use journal::narrate;
pub use task::{cost, duration, local_time, state, summary};
