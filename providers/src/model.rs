//! A model that is ready to be called.

use std::collections::HashSet;
use std::rc::Rc;

use async_trait::async_trait;
use midwatch_config::ModelSettings;
use midwatch_protocol::{Charge, Effort, Message, Rates, ToolSpec, Turn};

use crate::transport::{Remote, local};
use crate::wire::short_id;
use crate::{Fault, Pricing};

/// Assumed when nobody says; an overflow error corrects it.
const USUAL_WINDOW: u64 = 128_000;
const USUAL_OUTPUT: u64 = 8192;
/// The output limit is reserved against the budget on every call, so a model's full limit is too dear.
const LARGEST_OUTPUT: u64 = 32_000;

#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    pub system: &'a str,
    pub tools: &'a [ToolSpec],
    pub messages: &'a [Message],
    pub max_output: u64,
    pub effort: Option<Effort>,
    /// The same for every request of one conversation.
    pub cache_key: &'a str,
    /// How often this request has stalled. The deadlines double for each.
    pub stalls: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delta<'a> {
    Text(&'a str),
    Reasoning(&'a str),
}

#[async_trait(?Send)]
pub trait Provider {
    /// One attempt at the next turn.
    async fn complete(
        &self,
        request: &Request<'_>,
        on_delta: &mut dyn FnMut(Delta<'_>),
    ) -> Result<Turn, Fault>;
}

#[derive(Clone)]
pub struct Model {
    /// `PROVIDER/MODEL`.
    pub name: String,
    pub context_window: u64,
    /// A sensible limit for one request.
    pub max_output: u64,
    pub pricing: Pricing,
    /// Whether requests stay on the user's machine.
    pub local: bool,
    pub images: bool,
    /// Whether it wants the profile for small models.
    pub small: bool,
    pub key_source: Option<String>,
    pub(crate) backend: Backend,
}

#[derive(Clone)]
pub(crate) enum Backend {
    Remote(Rc<Remote>),
    InProcess(Rc<dyn Provider>),
}

/// What a catalog or a server says of a model.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Facts {
    pub window: Option<u64>,
    pub output: Option<u64>,
    pub images: bool,
    pub small: bool,
}

impl Model {
    /// A free, local model with usual limits.
    pub fn with_provider(name: &str, provider: Rc<dyn Provider>) -> Self {
        Self::new(name, Backend::InProcess(provider))
    }

    pub(crate) fn new(name: &str, backend: Backend) -> Self {
        Self {
            name: name.into(),
            context_window: USUAL_WINDOW,
            max_output: USUAL_OUTPUT,
            pricing: Pricing::Free,
            local: true,
            images: false,
            small: false,
            key_source: None,
            backend,
        }
    }

    /// Takes on `facts` wherever the user's settings are silent.
    pub(crate) fn adopt(&mut self, facts: Facts, settings: &ModelSettings) {
        self.context_window = settings.context_window.or(facts.window).unwrap_or(USUAL_WINDOW);
        let sensible = facts.output.unwrap_or(USUAL_OUTPUT).min(LARGEST_OUTPUT).min(self.context_window / 4);
        self.max_output = settings.max_output.unwrap_or(sensible).max(1);
        self.images = settings.images.unwrap_or(facts.images);
        self.small = settings.small.unwrap_or(facts.small);
    }

    pub fn provider_id(&self) -> &str {
        self.name.split_once('/').map_or(&self.name, |(provider, _)| provider)
    }

    /// What must be masked wherever it turns up.
    pub fn secrets(&self) -> Vec<&str> {
        match &self.backend {
            Backend::Remote(remote) => remote.endpoint.auth.secrets(),
            Backend::InProcess(_) => Vec::new(),
        }
    }

    /// The dearest rates that can apply to a prompt of up to `input_tokens`; `None` when unknown.
    pub fn worst_rates(&self, input_tokens: u64) -> Option<Rates> {
        self.pricing.worst_rates(input_tokens)
    }

    /// Builds its HTTP client now, which for TLS means reading every root certificate. Any fault shows later.
    pub fn warm_up(&self) {
        if let Backend::Remote(remote) = &self.backend {
            drop(remote.endpoint.route.client(&remote.endpoint.base));
        }
    }

    /// Call once before the first request. A local server is asked for the model's real window and
    /// abilities, and whether it only forwards to a hosted one. Nothing else touches the network.
    pub async fn prepare(&mut self) -> Result<(), Fault> {
        let Backend::Remote(remote) = &mut self.backend else { return Ok(()) };
        let Some(served) = local::inspect(remote).await? else { return Ok(()) };
        let remote = Rc::make_mut(remote);
        remote.served = served;
        let mut settings = remote.settings.clone();
        let wanted = settings.context_window.or(served.facts.window);
        settings.context_window = wanted.map(|window| window.min(served.ceiling.unwrap_or(window)));
        if served.forwarded {
            self.local = false;
            self.pricing = Pricing::Unknown.overridden(&settings).unwrap_or(Pricing::Unknown);
        }
        self.adopt(served.facts, &settings);
        Ok(())
    }

    /// One attempt, with no retry. Call ids are never empty and differ from all in the history.
    pub async fn complete(
        &self,
        request: &Request<'_>,
        on_delta: &mut dyn FnMut(Delta<'_>),
    ) -> Result<Turn, Fault> {
        let outcome = match &self.backend {
            Backend::Remote(remote) => remote.complete(self, request, on_delta).await,
            Backend::InProcess(provider) => provider.complete(request, on_delta).await,
        };
        let mut turn = outcome.map_err(|fault| match fault.billed {
            Charge::Used { usage, cost: None } => {
                fault.billed(Charge::Used { usage, cost: self.pricing.cost(Some(usage)) })
            }
            _ => fault,
        })?;
        turn.model.clone_from(&self.name);
        turn.key_source.clone_from(&self.key_source);
        turn.cost_usd = turn.cost_usd.or_else(|| self.pricing.cost(turn.usage));
        make_ids_unique(&mut turn, request.messages);
        Ok(turn)
    }
}

fn make_ids_unique(turn: &mut Turn, history: &[Message]) {
    let earlier = |id: &str| {
        let used = |turn: &Turn| turn.calls.iter().any(|call| call.id == id);
        history.iter().any(|message| matches!(message, Message::Assistant(turn) if used(turn)))
    };
    let mut seen = HashSet::new();
    for call in &mut turn.calls {
        while call.id.is_empty() || earlier(&call.id) || !seen.insert(call.id.clone()) {
            call.id = short_id(fastrand::u64(..));
        }
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Model").field("name", &self.name).finish_non_exhaustive()
    }
}
