//! Reading a change: what a reviewer should be warned of, where a comment belongs, and how to cut a diff
//! into parts. Text in, values out: it runs nothing and stores nothing.

pub mod anchor;
mod chunks;
pub mod diff;
mod flags;
mod schema;

pub use chunks::{Chunk, chunks};
pub use flags::flags;
pub use schema::OutputSchema;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, cases: 2000, failure_persistence: None, ..Default::default() }
}
