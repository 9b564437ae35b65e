//! A server across its connections: started when first needed, and again when it is found dead.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use midwatch_config::McpServer;
use midwatch_isolation::Sandbox;
use serde_json::Value;

use crate::connection::{Connection, Opening};
use crate::plan::Plan;
use crate::{Asker, Error, Offer, Place, Request, Service, Surroundings, oauth, transport};

const TRIES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const USUAL_CALL: Duration = Duration::from_secs(300);
const USUAL_START: Duration = Duration::from_secs(60);

enum Source {
    Defined(Box<McpServer>, Rc<Surroundings>),
    InProcess(Arc<dyn Service>),
}

/// Dropping it ends whatever it started.
pub struct Server {
    source: Source,
    timeout: Option<Duration>,
    connection: Option<Connection>,
    /// Keeps a program that runs outside the task's sandbox from outliving us.
    keeper: Option<Sandbox>,
    confined: bool,
}

impl Server {
    pub fn new(definition: McpServer, around: Rc<Surroundings>) -> Self {
        let timeout = definition.settings.timeout.map(|span| span.0);
        Self { timeout, ..Self::of(Source::Defined(definition.into(), around)) }
    }

    pub fn in_process(service: Arc<dyn Service>) -> Self {
        Self::of(Source::InProcess(service))
    }

    fn of(source: Source) -> Self {
        Self { source, timeout: None, connection: None, keeper: None, confined: false }
    }

    /// Whether it was started as a program in the task's sandbox.
    pub fn is_confined(&self) -> bool {
        self.confined
    }

    /// What it offers, or `None` if that is as it was the last time.
    pub async fn new_offer(&mut self, sandbox: &Sandbox) -> Result<Option<Offer>, Error> {
        let connection = self.take_connection(sandbox).await?;
        let offer = connection.new_offer(self.timeout.unwrap_or(USUAL_START)).await;
        self.settle(connection, offer).await
    }

    /// A request that may have reached the server is never sent again.
    pub async fn request(
        &mut self,
        request: Request<'_>,
        sandbox: &Sandbox,
        asker: &dyn Asker,
    ) -> Result<Value, Error> {
        let mut connection = self.take_connection(sandbox).await?;
        let result = connection.request(request, asker, self.timeout.unwrap_or(USUAL_CALL)).await;
        self.settle(connection, result).await
    }

    /// Keeps the connection for next time, unless `result` shows that it is of no more use.
    async fn settle<T>(&mut self, mut connection: Connection, result: Result<T, Error>) -> Result<T, Error> {
        match (result, &mut connection.child) {
            (result @ (Ok(_) | Err(Error::Refused(_))), _) => {
                self.connection = Some(connection);
                result
            }
            (Err(error), child) => Err(match child.take() {
                Some(child) => child.explain(error).await,
                None => self.note_challenge(error),
            }),
        }
    }

    /// `mcp login` asks for the rights that a task was last found to lack.
    fn note_challenge(&self, error: Error) -> Error {
        let (Error::NeedsLogin { challenge, .. }, Source::Defined(definition, around)) =
            (&error, &self.source)
        else {
            return error;
        };
        if let (Some(challenge), Ok(Plan::Remote(remote))) = (challenge, Plan::of(definition, around)) {
            oauth::Vault::of(&remote.url, &around.paths).note_challenge(challenge);
        }
        Error::NeedsLogin { server: definition.name.clone(), challenge: challenge.clone() }
    }

    async fn take_connection(&mut self, sandbox: &Sandbox) -> Result<Connection, Error> {
        if let Some(connection) = self.connection.take().filter(|connection| !connection.is_closed()) {
            return Ok(connection);
        }
        let (patience, mut tried) = (self.timeout.unwrap_or(USUAL_START), 0);
        loop {
            let opening = if tried % 2 == 0 { Opening::Initialize } else { Opening::Discover };
            let opened = tokio::time::timeout(patience, Box::pin(self.connect(sandbox, opening))).await;
            tried += 1;
            match opened.unwrap_or(Err(Error::TimedOut(patience.as_secs()))) {
                Ok(connection) => return Ok(connection),
                Err(Error::Broken(why)) if tried == TRIES => {
                    return Err(Error::Broken(format!("after {TRIES} tries, {why}")));
                }
                Err(error) if matches!(error, Error::Broken(_)) || opening == Opening::Discover => {
                    tokio::time::sleep(FIRST_PAUSE * (1 << (tried - 1))).await;
                }
                Err(error) => return Err(self.note_challenge(error)),
            }
        }
    }

    async fn connect(&mut self, sandbox: &Sandbox, opening: Opening) -> Result<Connection, Error> {
        let (definition, around) = match &self.source {
            Source::Defined(definition, around) => (definition, around),
            Source::InProcess(service) => return transport::in_process(Arc::clone(service), opening).await,
        };
        match Plan::of(definition, around)? {
            Plan::Remote(remote) => transport::remote(&remote, around, opening).await,
            Plan::Program(command, Place::Inside) => {
                self.confined = true;
                transport::program(&command, sandbox, opening).await
            }
            Plan::Program(command, Place::Outside) => {
                let keeper = self.keeper.insert(Sandbox::unconfined().map_err(Error::refused)?);
                transport::program(&command, keeper, opening).await
            }
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use midwatch_config::{Env, Paths};
    use midwatch_protocol::ToolSpec;
    use serde_json::json;

    use super::*;
    use crate::{Elicitation, OfferedTool, Response};

    pub fn surroundings() -> Surroundings {
        Surroundings {
            paths: Paths::under("unused".as_ref()),
            env: Env::default(),
            plain_env: Env::default(),
            route: Default::default(),
            network: Default::default(),
            local_only: false,
            changeable: Vec::new(),
        }
    }

    struct Echo;

    impl Service for Echo {
        fn tools(&self) -> Vec<OfferedTool> {
            let spec = ToolSpec {
                name: "echo".into(),
                description: "Echoes".into(),
                parameters: json!({"type": "object"}),
            };
            vec![OfferedTool { spec, read_only: true }]
        }

        fn call(&self, _: &str, arguments: Value) -> Result<Value, String> {
            Ok(arguments)
        }
    }

    #[async_trait::async_trait(?Send)]
    impl Asker for Echo {
        async fn ask(&self, _: &Elicitation) -> Option<Response> {
            None
        }
    }

    #[tokio::test]
    async fn a_server_in_this_process_answers_in_both_generations_of_the_protocol() {
        for opening in [Opening::Initialize, Opening::Discover] {
            let mut connection = transport::in_process(Arc::new(Echo), opening).await.unwrap();
            assert_eq!(connection.new_offer(USUAL_START).await.unwrap().unwrap().tools, Echo.tools());
            let request = Request::Tool { name: "echo", arguments: &json!({"a": 1}) };
            let result = connection.request(request, &Echo, USUAL_CALL).await.unwrap();
            assert_eq!(result["structuredContent"], json!({"a": 1}));
        }
    }
}
