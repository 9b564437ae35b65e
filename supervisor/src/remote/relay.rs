//! Models that are reached through the supervisor, so that a worker needs neither a key nor the mesh's.

use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use interprocess::local_socket::traits::tokio::Listener as _;
use midwatch_config::Settings;
use midwatch_peer::{PeerId, Team};
use midwatch_protocol::{Effort, Message, ModelFacts, TaskId, ToolSpec, Turn};
use midwatch_providers::{
    Catalog, Delta, Fault, FaultKind, Model, Price, Pricing, Provider, Request, ResolveError,
};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, BufReader};
use tokio::sync::mpsc;

use super::Advert;
use crate::{Client, Error, Home, Result, socket};

const SOCKET: &str = "relay";
pub const BACKLOG: usize = 256;
pub const BEAT: Duration = Duration::from_secs(5);
/// More tokens than any provider counts for one image.
const IMAGE_TOKENS: usize = 8000;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Call {
    pub model: String,
    system: String,
    tools: Vec<ToolSpec>,
    messages: Vec<Message>,
    pub max_output: u64,
    effort: Option<Effort>,
    /// Empty for a call outside the conversation.
    pub cache_key: String,
    stalls: u32,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Piece {
    Text(String),
    Alive,
    Done(Box<Result<Turn, Fault>>),
}

pub type Pieces = mpsc::Sender<Piece>;

impl Call {
    pub async fn make(&self, model: &Model, pieces: &Pieces) -> Result<Turn, Fault> {
        let Self { system, tools, messages, cache_key, effort, .. } = self;
        let (max_output, stalls) = (self.max_output.clamp(1, model.max_output), self.stalls.min(3));
        let request = Request { system, tools, messages, max_output, effort: *effort, cache_key, stalls };
        let mut pass_on = |delta: Delta<'_>| {
            if let Delta::Text(text) = delta {
                drop(pieces.try_send(Piece::Text(text.into())));
            }
        };
        model.complete(&request, &mut pass_on).await
    }

    /// What identifies the request, and the most tokens that it can be.
    pub fn measure(&self) -> (String, u64) {
        let json = serde_json::json!((&self.model, &self.system, &self.tools, &self.messages)).to_string();
        let images = self.messages.iter().flat_map(|message| match message {
            Message::Tool(result) => &result.images[..],
            _ => &[],
        });
        let size = images.fold(json.len(), |size, image| size - image.base64.len() + IMAGE_TOKENS);
        (midwatch_config::digest(&json), midwatch_agent::token_bound(size))
    }
}

/// Sends signs of life while `work` runs, and then what came of it.
pub async fn answer(pieces: &Pieces, work: impl Future<Output = Result<Turn, Fault>>) {
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(BEAT, &mut work).await {
            Ok(outcome) => return drop(pieces.send(Piece::Done(outcome.into())).await),
            Err(_) => drop(pieces.try_send(Piece::Alive)),
        }
    }
}

pub fn unreachable(why: impl std::fmt::Display) -> Fault {
    Fault::new(FaultKind::Unreachable, why.to_string())
}

pub fn refusal(why: impl std::fmt::Display) -> Fault {
    Fault::new(FaultKind::BadRequest, why.to_string())
}

/// Serves the workers of `home` for as long as this thread lives. `make` is told which guest is calling, if one is.
pub fn serve(
    home: &Home,
    make: impl AsyncFn(Option<TaskId>, Call, &Pieces) -> Result<Turn, Fault> + 'static,
) -> Result<()> {
    let listener = socket::listen(&home.paths, SOCKET).map_err(Error::io("listen on a socket"))?;
    let make = Rc::new(make);
    tokio::task::spawn_local(async move {
        loop {
            let Ok(stream) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let make = make.clone();
            tokio::task::spawn_local(async move {
                let mut reader = BufReader::new(&stream);
                let (guest, call) =
                    serde_json::from_slice(&socket::receive_line(&mut reader).await.ok()?).ok()?;
                let (pieces, mut outbox) = mpsc::channel(BACKLOG);
                let making = async move { answer(&pieces, make(guest, call, &pieces)).await };
                let sending = async {
                    while let Some(piece) = outbox.recv().await {
                        drop(socket::send(&mut &stream, &piece).await);
                    }
                };
                tokio::select! { _ = futures_util::future::join(making, sending) => Some(()), _hung_up = reader.read_u8() => None }
            });
        }
    });
    Ok(())
}

struct Relay {
    home: Home,
    guest: Option<TaskId>,
    model: String,
}

#[async_trait(?Send)]
impl Provider for Relay {
    async fn complete(
        &self,
        request: &Request<'_>,
        on_delta: &mut dyn FnMut(Delta<'_>),
    ) -> Result<Turn, Fault> {
        let call = Call {
            model: self.model.clone(),
            system: request.system.into(),
            tools: request.tools.into(),
            messages: request.messages.into(),
            max_output: request.max_output,
            effort: request.effort,
            cache_key: request.cache_key.into(),
            stalls: request.stalls,
        };
        let exchange = async {
            let stream = socket::connect(&self.home.paths, SOCKET).await?;
            socket::send(&mut &stream, &(self.guest, call)).await?;
            let mut reader = BufReader::new(&stream);
            loop {
                match serde_json::from_slice(&socket::receive_line(&mut reader).await?)? {
                    Piece::Text(text) => on_delta(Delta::Text(&text)),
                    Piece::Alive => {}
                    Piece::Done(outcome) => return Ok::<_, std::io::Error>(*outcome),
                }
            }
        };
        let lost = match exchange.await {
            Ok(outcome) => return outcome,
            Err(lost) => lost,
        };
        if self.guest.is_none() {
            let home = self.home.clone();
            drop(tokio::task::spawn_blocking(move || Client::new(&home).open_store().map(drop)).await);
        }
        Err(unreachable(format!(
            "{} is reached through the supervisor, which does not answer ({lost})",
            self.model
        )))
    }
}

/// With no `rates`, for a caller whose budget is kept elsewhere.
pub fn facts_of(model: &Model, rates: Option<midwatch_protocol::Rates>) -> ModelFacts {
    let Model { context_window, max_output, images, small, .. } = *model;
    let rates = rates.map_or((0.0, 0.0), |rates| (rates.input, rates.output));
    ModelFacts { name: model.name.clone(), context_window, max_output, images, small, rates }
}

pub fn relayed(home: &Home, guest: Option<TaskId>, facts: &ModelFacts) -> Model {
    let relay = Relay { home: home.clone(), guest, model: facts.name.clone() };
    let mut model = Model::with_provider(&facts.name, Rc::new(relay));
    (model.context_window, model.max_output) =
        (facts.context_window.clamp(1024, 1 << 30), facts.max_output.clamp(1, 1 << 20));
    (model.images, model.small) = (facts.images, facts.small);
    if let (input, output) = facts.rates
        && input + output > 0.0
    {
        model.pricing = Pricing::Known(Price { input, output, ..Price::default() });
    }
    model
}

/// The lender of `peer/NAME/MODEL`, and the model as that lender names it.
pub fn find_lent(team: &Team, name: &str) -> Result<(PeerId, ModelFacts), String> {
    let parts = name.split_once('/').and_then(|(_, rest)| rest.split_once('/'));
    let (lender, wanted) = parts.ok_or("write a teammate's model as peer/NAME/MODEL")?;
    let (id, member) = team.find(lender).map_err(|error| error.to_string())?;
    let is_wanted = |facts: &ModelFacts| {
        facts.name == wanted || facts.name.split_once('/').is_some_and(|(_, short)| short == wanted)
    };
    let facts = Advert::of(member).and_then(|advert| advert.models.into_iter().find(is_wanted));
    let missing = || format!("{lender} does not lend you {wanted}; `midwatch peer list` shows what it lends");
    Ok((id.clone(), facts.ok_or_else(missing)?))
}

pub fn resolve_model(home: &Home, catalog: &Catalog<'_>, name: &str) -> Result<Model, ResolveError> {
    peer_model(home, catalog.settings(), name).unwrap_or_else(|| catalog.resolve(name))
}

/// `None` unless `name` is `peer/...`.
pub fn peer_model(home: &Home, settings: &Settings, name: &str) -> Option<Result<Model, ResolveError>> {
    name.split('/').next().filter(|provider| provider.eq_ignore_ascii_case("peer"))?;
    let team = Team::load(&super::mesh_folder(&home.paths)).map_err(|error| error.to_string());
    let model = team.and_then(|team| {
        let facts = ModelFacts { name: name.into(), rates: (0.0, 0.0), ..find_lent(&team, name)?.1 };
        let mut model = relayed(home, None, &facts);
        model.local = super::counts_as_local(settings, &team);
        Ok(model)
    });
    Some(model.map_err(|problem| ResolveError::Settings { provider: "peer".into(), problem }))
}
