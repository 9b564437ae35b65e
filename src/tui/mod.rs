//! The views that take over a terminal, and what they share.

pub mod chat;
pub mod diff;
pub mod keys;
pub mod terminal;
pub mod text;
pub mod theme;
pub mod top;
