//! The Model Context Protocol: reaching servers, logging in to them, and being one.
//! It is the only crate that sees rmcp's types, and it knows nothing of the loop or the queue.

mod connection;
mod elicitation;
mod error;
mod login;
mod oauth;
mod outside;
mod plan;
mod serve;
mod server;
mod transport;

pub use connection::{Offer, OfferedTool, Request};
pub use elicitation::{Asker, Elicitation, Response};
pub use error::Error;
pub use login::log_in;
pub use oauth::forget_login;
pub use outside::detach;
pub use plan::{Place, Surroundings, secrets};
pub use serve::{Service, serve_stdio};
pub use server::Server;

/// rmcp's types cannot be written as literals, and their JSON form is the one that the protocol fixes.
fn typed<T: serde::de::DeserializeOwned>(value: serde_json::Value) -> Result<T, Error> {
    serde_json::from_value(value).map_err(Error::refused)
}

fn untyped(value: impl serde::Serialize) -> serde_json::Value {
    serde_json::to_value(value).unwrap_or_default()
}

fn implementation() -> rmcp::model::Implementation {
    rmcp::model::Implementation::new("midwatch", env!("CARGO_PKG_VERSION"))
}
