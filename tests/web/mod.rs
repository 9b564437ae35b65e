//! `midwatch web`.

mod api;
mod browser;
mod guards;
mod streams;
