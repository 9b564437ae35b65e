//! One live session with a server.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use midwatch_protocol::ToolSpec;
use rmcp::model::{ClientConfig, ElicitRequestParams, ElicitResult, ProtocolVersion};
use rmcp::service::{
    ClientLifecycleMode, ClientServiceExt, NotificationContext, RequestContext, RunningService,
};
use rmcp::transport::IntoTransport;
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::transport::Child;
use crate::{Asker, Elicitation, Error, Response, implementation, typed, untyped};

const MOST_PAGES: usize = 100;
const MOST_TOOLS: usize = 2000;

#[derive(Debug, Clone, PartialEq)]
pub struct OfferedTool {
    pub spec: ToolSpec,
    /// The server's own word that the tool changes nothing.
    pub read_only: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Offer {
    pub tools: Vec<OfferedTool>,
    pub has_resources: bool,
    pub has_prompts: bool,
}

/// Each is answered with the protocol's own JSON for its result.
#[derive(Debug, Clone, Copy)]
pub enum Request<'a> {
    Tool { name: &'a str, arguments: &'a Value },
    Resources,
    Resource { uri: &'a str },
    Prompts,
    Prompt { name: &'a str, arguments: &'a Value },
}

/// Servers since protocol 2026-07-28 need not know the older opening, and older ones do not know theirs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Opening {
    Initialize,
    Discover,
}

type Question = (Elicitation, oneshot::Sender<Response>);

struct Handler {
    questions: mpsc::Sender<Question>,
    tools_changed: Arc<AtomicBool>,
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let capabilities = typed(json!({"elicitation": {"form": {}}})).unwrap_or_default();
        ClientConfig::new(capabilities, implementation())
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let ElicitRequestParams::FormElicitationParams { message, requested_schema, .. } = request else {
            return Err(ErrorData::invalid_params("only forms are supported", None));
        };
        let (reply, response) = oneshot::channel();
        drop(self.questions.try_send((Elicitation { message, schema: untyped(requested_schema) }, reply)));
        typed(response.await.map_or_else(|_| json!({"action": "cancel"}), Response::into_json))
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.tools_changed.store(true, Ordering::Relaxed);
    }
}

pub(crate) struct Connection {
    service: RunningService<RoleClient, Handler>,
    questions: mpsc::Receiver<Question>,
    tools_changed: Arc<AtomicBool>,
    opening: Opening,
    pub child: Option<Child>,
}

impl Connection {
    pub async fn open<T, E, A>(transport: T, opening: Opening) -> Result<Self, Error>
    where
        T: IntoTransport<RoleClient, E, A>,
        E: std::error::Error + Send + Sync + 'static,
    {
        let ((sender, questions), tools_changed) = (mpsc::channel(8), Arc::new(AtomicBool::new(true)));
        let lifecycle = match opening {
            Opening::Initialize => ClientLifecycleMode::Initialize,
            Opening::Discover => {
                ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] }
            }
        };
        let handler = Handler { questions: sender, tools_changed: Arc::clone(&tools_changed) };
        let service = Box::pin(handler.serve_with_lifecycle(transport, lifecycle)).await?;
        Ok(Self { service, questions, tools_changed, opening, child: None })
    }

    pub fn is_closed(&self) -> bool {
        self.service.is_transport_closed() || self.child.as_ref().is_some_and(Child::has_ended)
    }

    /// `None` when nothing has changed since the last time.
    pub async fn new_offer(&self, patience: Duration) -> Result<Option<Offer>, Error> {
        // The newer protocol says how long a list holds, and rmcp keeps it for that long.
        if !self.tools_changed.swap(false, Ordering::Relaxed) && self.opening == Opening::Initialize {
            return Ok(None);
        }
        let listed = tokio::time::timeout(patience, self.offer()).await;
        let offer = listed.unwrap_or(Err(Error::TimedOut(patience.as_secs())));
        offer.map(Some).inspect_err(|_| self.tools_changed.store(true, Ordering::Relaxed))
    }

    async fn offer(&self) -> Result<Offer, Error> {
        let can = self.service.peer_info().map(|info| untyped(&info.capabilities)).unwrap_or_default();
        let tools = match self.service.list_all_tools_with_max_pages(MOST_PAGES).await {
            Ok(listed) => listed.items,
            Err(_) if can["tools"].is_null() && !self.is_closed() => Vec::new(),
            Err(error) => return Err(error.into()),
        };
        if tools.len() > MOST_TOOLS {
            return Err(Error::Refused(format!("it offers more than {MOST_TOOLS} tools")));
        }
        let tool = |tool: rmcp::model::Tool| OfferedTool {
            read_only: tool.annotations.is_some_and(|hints| hints.read_only_hint == Some(true)),
            spec: ToolSpec {
                name: tool.name.into(),
                description: tool.description.unwrap_or_default().into(),
                parameters: Value::Object(Arc::unwrap_or_clone(tool.input_schema)),
            },
        };
        Ok(Offer {
            tools: tools.into_iter().map(tool).collect(),
            has_resources: can["resources"].is_object(),
            has_prompts: can["prompts"].is_object(),
        })
    }

    /// The time that `asker` takes does not count.
    pub async fn request(
        &mut self,
        request: Request<'_>,
        asker: &dyn Asker,
        patience: Duration,
    ) -> Result<Value, Error> {
        // What was asked between calls belongs to none of them.
        while self.questions.try_recv().is_ok() {}
        let mut result = Box::pin(send(&self.service, request));
        let mut deadline = Instant::now() + patience;
        loop {
            tokio::select! {
                result = &mut result => return result,
                Some((elicitation, reply)) = self.questions.recv() => {
                    let asked_at = Instant::now();
                    let response = asker.ask(&elicitation).await;
                    drop(reply.send(response.ok_or_else(|| Error::Broken("its question has no answer".into()))?));
                    deadline += asked_at.elapsed();
                }
                () = tokio::time::sleep_until(deadline) => return Err(Error::TimedOut(patience.as_secs())),
            }
        }
    }
}

async fn send(service: &RunningService<RoleClient, Handler>, request: Request<'_>) -> Result<Value, Error> {
    let named = |name, arguments: &Value| json!({"name": name, "arguments": arguments});
    Ok(match request {
        Request::Tool { name, arguments } => {
            untyped(service.call_tool(typed(named(name, arguments))?).await?)
        }
        Request::Prompt { name, arguments } => {
            untyped(service.get_prompt(typed(named(name, arguments))?).await?)
        }
        Request::Resource { uri } => untyped(service.read_resource(typed(json!({"uri": uri}))?).await?),
        Request::Prompts => {
            json!({"prompts": service.list_all_prompts_with_max_pages(MOST_PAGES).await?.items})
        }
        Request::Resources => {
            let resources = service.list_all_resources_with_max_pages(MOST_PAGES).await?.items;
            // Many servers have no templates, and say so with an error.
            let templates = service.list_all_resource_templates_with_max_pages(MOST_PAGES).await;
            json!({"resources": resources, "resourceTemplates": templates.map(|all| all.items).unwrap_or_default()})
        }
    })
}
