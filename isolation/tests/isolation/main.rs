//! Real processes, sockets and git, all made by the tests themselves.
#![cfg(unix)]
#![allow(clippy::unwrap_used)]

mod checkouts;
mod commands;
mod files;
#[cfg(target_os = "linux")]
mod guards;
mod in_place;
mod repository;
mod support;
mod toolchains;

midwatch_isolation::serve_keeper_before_main!();
