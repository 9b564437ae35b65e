//! Drives the real binary over real sockets, git and SQLite. Only the model is scripted.
//! The tests look at processes through /proc, so they are built on Linux alone.
#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::print_stdout)]

mod support;

mod accepting;
mod acp;
mod bad_input;
mod batches;
mod budgets;
mod chaos;
mod chat;
mod crashes;
mod daemon;
mod docs;
mod extensions;
mod housekeeping;
mod local_models;
mod main_job;
mod mcp;
mod memory;
mod mesh;
mod notifications;
mod on_demand;
mod outcomes;
mod oversized;
mod pools;
mod provider_faults;
mod questions;
mod queueing;
mod reviewing;
mod rules;
mod schedules;
mod secrets;
mod stored;
mod subtasks;
mod taste;
mod third_party;
mod top;
mod voice;
mod web;
mod web_tools;
