//! MCP servers as a shelf of tools.

mod content;
mod names;
mod tool;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use async_trait::async_trait;
use futures_util::future::join_all;
use midwatch_agent::{Shelf, Tool};
use midwatch_config::McpServers;
use midwatch_isolation::Sandbox;
use midwatch_mcp::{Server, Surroundings};
use midwatch_protocol::one_line;
use tokio::sync::Mutex;

const LONGEST_HINT: usize = 600;

pub(crate) struct Servers {
    stalls: Vec<Stall>,
    /// Broken definitions, until they have been reported.
    problems: RefCell<Vec<String>>,
    read_only: bool,
}

/// One server and its tools.
struct Stall {
    /// As it appears in the names of its tools.
    name: String,
    server: Rc<Mutex<Server>>,
    tools: RefCell<Vec<Rc<dyn Tool>>>,
    /// A server that has failed is tried again for a call, but does not hold up every search.
    has_failed: Cell<bool>,
}

impl Servers {
    pub fn new(servers: &McpServers, around: &Rc<Surroundings>, read_only: bool) -> Self {
        let mut stalls: Vec<Stall> = Vec::new();
        for definition in &servers.defined {
            let name =
                names::of_server(&definition.name, |name| stalls.iter().any(|stall| stall.name == name));
            let server = Rc::new(Server::new(definition.clone(), Rc::clone(around)).into());
            stalls.push(Stall { name, server, tools: RefCell::default(), has_failed: false.into() });
        }
        Self { stalls, problems: servers.problems.clone().into(), read_only }
    }
}

#[async_trait(?Send)]
impl Shelf for Servers {
    fn hint(&self) -> String {
        let names: Vec<_> = self.stalls.iter().map(|stall| stall.name.as_str()).collect();
        one_line(&format!("MCP servers, whose tools tool_search finds: {}", names.join(", ")), LONGEST_HINT)
    }

    async fn stock(&self, wanted: Option<&str>, sandbox: &Sandbox) -> Vec<String> {
        if wanted.is_some_and(|name| !name.starts_with(names::PREFIX)) {
            return Vec::new();
        }
        let is_wanted = |stall: &&Stall| match wanted {
            Some(name) => name.starts_with(&names::prefix(&stall.name)),
            None => !stall.has_failed.get(),
        };
        let stocked = self.stalls.iter().filter(is_wanted).map(|stall| stall.stock(sandbox, self.read_only));
        [join_all(stocked).await.concat(), self.problems.take()].concat()
    }

    fn tools(&self) -> Vec<Rc<dyn Tool>> {
        self.stalls.iter().flat_map(|stall| stall.tools.borrow().clone()).collect()
    }
}

impl Stall {
    async fn stock(&self, sandbox: &Sandbox, read_only: bool) -> Vec<String> {
        let mut server = self.server.lock().await;
        let offer = server.new_offer(sandbox).await;
        self.has_failed.set(offer.is_err());
        match offer {
            Ok(None) => Vec::new(),
            Ok(Some(offer)) => {
                let only_looking = read_only && !server.is_confined();
                let (tools, problems) = tool::from_offer(offer, &self.name, &self.server, only_looking);
                self.tools.replace(tools);
                problems
            }
            Err(error) => {
                self.tools.take();
                vec![format!("the MCP server {} cannot be used: {error}", self.name)]
            }
        }
    }
}
