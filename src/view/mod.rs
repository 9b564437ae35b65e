//! How tasks and journals read on a terminal.

mod call;
pub mod comments;
pub mod html;
mod journal;
pub mod markdown;
pub mod report;
mod task;

pub use call::Call;
pub use journal::narrate;
pub use task::{cost, count, duration, local_time, state, summary};
