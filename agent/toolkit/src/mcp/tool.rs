//! One tool of a server, or the way to its resources or prompts.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use async_trait::async_trait;
use midwatch_agent::{Tool, ToolContext, ToolError, ToolOutput, tool_spec};
use midwatch_mcp::{Asker, Elicitation, Error, Offer, OfferedTool, Request, Response, Server};
use midwatch_protocol::{Answer, ToolSpec, one_line};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{content, names};

const LONGEST_DESCRIPTION: usize = 2000;
const LARGEST_SCHEMA: usize = 64 << 10;

enum Kind {
    /// By the server's own name for it.
    Tool(String),
    Resources,
    Prompts,
}

struct McpTool {
    spec: ToolSpec,
    kind: Kind,
    only_looks: bool,
    server_name: String,
    server: Rc<Mutex<Server>>,
}

/// The tools, and what was left out. `only_looking` drops those that the server does not call read-only.
pub(super) fn from_offer(
    offer: Offer,
    server_name: &str,
    server: &Rc<Mutex<Server>>,
    only_looking: bool,
) -> (Vec<Rc<dyn Tool>>, Vec<String>) {
    let resources = tool_spec(
        "resources",
        "List this server's resources, or read the one with a uri.",
        0,
        json!({"uri": {"type": "string"}}),
    );
    let prompt = json!({"name": {"type": "string"}, "arguments": {"type": "object"}});
    let prompts = tool_spec("prompts", "List this server's prompts, or get the one with a name.", 0, prompt);
    let offered = (offer.tools.into_iter())
        .map(|OfferedTool { spec, read_only }| (Kind::Tool(spec.name.clone()), spec, read_only))
        .chain(offer.has_resources.then_some((Kind::Resources, resources, true)))
        .chain(offer.has_prompts.then_some((Kind::Prompts, prompts, true)));

    let (mut tools, mut taken, mut unusable, mut withheld) =
        (Vec::<Rc<dyn Tool>>::new(), HashSet::new(), Vec::new(), 0);
    for (kind, offered, only_looks) in offered {
        let name = names::of_tool(server_name, &offered.name, |name| taken.contains(name));
        let takes_fields = offered.parameters.get("type").is_none_or(|kind| kind == "object");
        if !taken.insert(name.clone())
            || !takes_fields
            || offered.parameters.to_string().len() > LARGEST_SCHEMA
        {
            unusable.push(name);
        } else if only_looking && !only_looks {
            withheld += 1;
        } else {
            let spec = ToolSpec {
                name,
                description: one_line(&offered.description, LONGEST_DESCRIPTION),
                ..offered
            };
            tools.push(Rc::new(McpTool {
                spec,
                kind,
                only_looks,
                server_name: server_name.into(),
                server: Rc::clone(server),
            }));
        }
    }
    let problems = [
        (!unusable.is_empty()).then(|| format!("left out for a bad schema or a repeated name: {}", one_line(&unusable.join(", "), 500))),
        (withheld > 0).then(|| format!("this task is read-only, so it lacks {withheld} tools of the MCP server {server_name} that may change things")),
    ];
    (tools, problems.into_iter().flatten().collect())
}

#[async_trait(?Send)]
impl Tool for McpTool {
    has_spec!();

    fn suits_planning(&self) -> bool {
        self.only_looks
    }

    async fn run(&self, arguments: Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        let request = match &self.kind {
            Kind::Tool(name) => Request::Tool { name, arguments: &arguments },
            Kind::Resources => {
                arguments["uri"].as_str().map_or(Request::Resources, |uri| Request::Resource { uri })
            }
            Kind::Prompts => (arguments["name"].as_str()).map_or(Request::Prompts, |name| Request::Prompt {
                name,
                arguments: &arguments["arguments"],
            }),
        };
        let source = format!("the MCP server {}", self.server_name);
        let user = User { context, source: &source, stopped: RefCell::default() };
        let result = self.server.lock().await.request(request, context.sandbox, &user).await;
        if let Some(why) = user.stopped.take() {
            return Err(why);
        }
        Ok(match result {
            Ok(result) => content::output(&result, &source, context),
            Err(error) => {
                let (effect, note) = match error {
                    Error::Refused(_) => ("was refused", None),
                    Error::NeedsLogin { .. } => ("was refused", Some(format!("{source}: {error}"))),
                    Error::Broken(_) | Error::TimedOut(_) => {
                        ("failed, and its effect is unknown", Some(format!("{source} failed: {error}")))
                    }
                };
                let text = format!("The call {effect}.\n{}", context.as_data(&source, &error.to_string()));
                ToolOutput { is_error: true, note, ..text.into() }
            }
        })
    }
}

/// Puts a server's questions to the task's owner.
struct User<'a> {
    context: &'a ToolContext<'a>,
    source: &'a str,
    /// Why the call was given up.
    stopped: RefCell<Option<ToolError>>,
}

#[async_trait(?Send)]
impl Asker for User<'_> {
    async fn ask(&self, elicitation: &Elicitation) -> Option<Response> {
        let question = format!(
            "{} asks: {} {}",
            self.source,
            one_line(&elicitation.message, 2000),
            elicitation.instructions()
        );
        let (mut asked, mut tries) = (question.clone(), 1);
        loop {
            let answer =
                self.context.ask(&asked).await.map_err(|why| self.stopped.replace(Some(why))).ok()?;
            let Answer::Reply { text } = answer else { return Some(Response::Decline) };
            tries += 1;
            match elicitation.fill(&text) {
                Ok(response) => return Some(response),
                Err(problem) => asked = format!("(try {tries}: {problem}) {question}"),
            }
        }
    }
}
