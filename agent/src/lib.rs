//! The query and tool loop. It knows no queue: whoever runs it is a [`Host`].
//!
//! Start reading at [`Agent::run`].

mod agent;
mod calls;
mod clip;
mod compaction;
mod context;
mod data;
mod extensions;
mod gate;
mod history;
mod host;
mod inquiry;
mod meter;
mod prompt;
mod rules;
mod state;
mod stuck;
mod tools;
mod turn;

pub use agent::{Agent, Attachment, Brief, Outcome};
pub use compaction::COMPACT;
pub use data::{as_data, fenced};
pub use extensions::{Call, Library, Nested, Occasion, extend};
pub use gate::{Aside, Setback};
pub use host::{Denied, Halt, Host};
pub use meter::bound as token_bound;
pub use rules::{RuleError, Rules, Subject};
pub use tools::{
    EditCheck, PLANNING, Shelf, Then, Tool, ToolContext, ToolError, ToolOutput, can_wipe_work,
    check_arguments, count, spec as tool_spec, text,
};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
