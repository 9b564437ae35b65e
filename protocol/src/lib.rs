//! The types that every other crate speaks: ops in, events and tasks out. No I/O.

mod conversation;
mod event;
mod gate;
mod op;
mod remote;
mod review;
mod routine;
mod spec;
mod task;
mod text;
mod wire;

pub use conversation::*;
pub use event::*;
pub use gate::*;
pub use midwatch_config::{Effort, Network, Priority, Span, Usd};
pub use op::*;
pub use remote::*;
pub use review::*;
pub use routine::*;
pub use spec::*;
pub use task::*;
pub use text::*;
pub use wire::*;

pub type TaskId = i64;
