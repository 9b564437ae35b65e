//! Requests over HTTP: addresses, credentials, deadlines and limits.

mod auth;
mod client;
mod endpoint;
mod google;
pub(crate) mod local;
mod remote;
mod sigv4;
mod slots;
mod transcriber;

pub(crate) use auth::Auth;
#[cfg(test)]
pub(crate) use client::cryptography;
pub use client::{Route, is_loopback, post, read_up_to, root_cause};
pub(crate) use endpoint::Endpoint;
pub(crate) use google::GoogleLogin;
pub(crate) use remote::Remote;
pub(crate) use sigv4::AwsKeys;
pub(crate) use slots::Slots;
pub use transcriber::Transcriber;
