//! The views that take over a terminal, and what they share.

#![allow(dead_code, reason = "the views are on their way")]

pub mod diff;
pub mod keys;
pub mod terminal;
pub mod text;
pub mod theme;
