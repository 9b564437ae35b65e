//! The crate's tests. No address in them is ever contacted but that of a server the test has started.

mod catalog;
mod errors;
mod fuzz;
mod hosts;
mod http;
mod local;
mod recordings;
mod requests;
mod script;
mod server;
mod streams;
mod support;
