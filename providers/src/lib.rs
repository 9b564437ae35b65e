//! Everything between a conversation and a model: vendors, prices, wire dialects and HTTP.
//! It makes one attempt at a time, and knows nothing of tools, tasks or retries.

mod catalog;
mod fault;
mod model;
mod price;
mod script;
#[cfg(test)]
mod tests;
mod transport;
mod wire;

pub use catalog::{Catalog, ListSource, ListedModel, ModelList, ProviderStatus, ResolveError};
pub use fault::{Fault, FaultKind};
pub use model::{Delta, Model, Provider, Request};
pub use price::{LongPrompt, Price, Pricing};
pub use transport::{Route, Transcriber, is_loopback, post, read_up_to, root_cause};
