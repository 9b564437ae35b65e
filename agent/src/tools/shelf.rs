//! Tools that are not known until something is started, such as those of MCP servers.

use std::rc::Rc;

use async_trait::async_trait;
use midwatch_isolation::Sandbox;

use super::Tool;

/// Names and descriptions of its tools are third-party text.
#[async_trait(?Send)]
pub trait Shelf {
    /// A short line for the first message, so that the model knows what to search for.
    fn hint(&self) -> String;

    /// Finds out what tools there are: all, or those that could have the name `wanted`.
    /// Returns what went wrong, for the model and the user.
    async fn stock(&self, wanted: Option<&str>, sandbox: &Sandbox) -> Vec<String>;

    /// The tools that are known so far.
    fn tools(&self) -> Vec<Rc<dyn Tool>>;
}
