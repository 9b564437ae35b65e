//! Drives the real loop and a real sandbox with a scripted model.
#![cfg(unix)]
#![allow(clippy::unwrap_used)]

mod compaction;
mod conversation;
mod faults;
mod files;
mod permissions;
mod resume;
mod rig;

midwatch_isolation::serve_keeper_before_main!();
