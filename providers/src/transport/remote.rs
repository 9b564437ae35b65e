//! One streamed call to a model behind an endpoint.

use std::time::Duration;

use midwatch_config::{ModelSettings, digest};
use midwatch_protocol::{Charge, Span, Turn};
use percent_encoding::utf8_percent_encode;
use reqwest::header::HeaderValue;
use reqwest::{Response, Url};
use serde_json::Value;
use tokio::time::{Instant, timeout, timeout_at};

use super::Endpoint;
use super::client::root_cause;
use super::endpoint::{RESERVED, send};
use super::local::{Served, check_truncation};
use crate::wire::small::{Constrained, take_calls_from_text};
use crate::wire::{Decoder, Dialect, Host, Quirk, Target};
use crate::{Delta, Fault, FaultKind, Model, Request};

/// How long the end of a finished reply's body is awaited, so that its connection can be used again.
const DRAIN: Duration = Duration::from_millis(100);
const MOST_DOUBLINGS: u32 = 6;
/// Hidden reasoning is paid for and can take many minutes, so giving up on it early is dear.
const PATIENCE_WITH_THOUGHT: u32 = 5;

#[derive(Clone)]
pub(crate) struct Remote {
    pub endpoint: Endpoint,
    /// As the provider knows the model.
    pub id: String,
    pub dialect: Dialect,
    pub settings: ModelSettings,
    pub served: Served,
}

struct Deadlines {
    /// For output to begin. Later, for more of it, however many keep-alives come.
    first_byte: Duration,
    /// For any byte, once output has begun.
    idle: Duration,
    whole: Duration,
}

impl Remote {
    pub async fn complete(
        &self,
        model: &Model,
        request: &Request<'_>,
        on_delta: &mut dyn FnMut(Delta<'_>),
    ) -> Result<Turn, Fault> {
        let constrained = self.settings.constrained.unwrap_or(self.served.lacks_tools);
        let outcome = if constrained && !request.tools.is_empty() {
            let plan = Constrained::new(request);
            let turn = self.exchange(model, &plan.request(request), Some(&plan.schema), &mut |_| {}).await;
            turn.and_then(|turn| Constrained::read(turn, request.tools, on_delta))
        } else {
            self.exchange(model, request, None, on_delta).await
        };
        let mut turn = outcome.map_err(|fault| self.endpoint.explain(fault))?;
        if !constrained && (model.local || model.small) {
            take_calls_from_text(&mut turn, request.tools);
        }
        Ok(turn)
    }

    async fn exchange(
        &self,
        model: &Model,
        request: &Request<'_>,
        reply_schema: Option<&Value>,
        on_delta: &mut dyn FnMut(Delta<'_>),
    ) -> Result<Turn, Fault> {
        let endpoint = &self.endpoint;
        let target = Target {
            name: &model.name,
            id: &self.id,
            dialect: self.dialect,
            host: endpoint.host,
            quirks: endpoint.quirks,
            images: model.images,
            api_version: endpoint.settings.api_version.as_deref(),
            window: model.context_window,
            reply_schema,
        };
        // A server refuses effort for a model that cannot think.
        let request = &Request { effort: request.effort.filter(|_| !self.served.lacks_thinking), ..*request };
        let _slot = match &endpoint.slots {
            Some(slots) => Some(slots.take().await.map_err(|error| {
                Fault::new(FaultKind::Overloaded, format!("cannot take a slot in the state folder ({error})"))
            })?),
            None => None,
        };
        let body = target.body(request);
        let size = body.len();
        let mut http = endpoint.request(self.dialect, self.url(), Some(body)).await?;
        if endpoint.quirks.has(Quirk::SessionHeader)
            && let Ok(session) = HeaderValue::from_str(&digest(request.cache_key)[..32])
        {
            http.headers_mut().insert("x-opencode-session", session);
        }
        let (deadlines, start) = (self.deadlines(request.stalls), Instant::now());
        let (wait, setting) =
            (deadlines.first_byte, "first_byte_timeout").min((deadlines.whole, "request_timeout"));
        let response = timeout(wait, send(&endpoint.route, http)).await;
        let response = response.map_err(|_| stalled("gave no answer in", wait, setting))??;
        let mut decoder = target.decoder();
        read_stream(response, &mut decoder, start, &deadlines, on_delta).await?;
        let (mut turn, billable) = decoder.finish(on_delta)?;
        turn.cost_usd = match turn.cost_usd {
            Some(reported) if !self.has_configured_price() => Some(reported),
            reported => model.pricing.cost(billable).or(reported),
        };
        check_truncation(self, model, request, size, &turn)?;
        Ok(turn)
    }

    fn has_configured_price(&self) -> bool {
        self.settings.input_price.or(self.settings.output_price).is_some()
    }

    fn url(&self) -> Url {
        let endpoint = &self.endpoint;
        let escaped = || utf8_percent_encode(&self.id, RESERVED).to_string();
        let google = || escaped().replace("%40", "@");
        let path = match (self.dialect, endpoint.host) {
            (Dialect::Anthropic, Host::Bedrock) => {
                &format!("model/{}/invoke-with-response-stream", escaped())
            }
            (Dialect::Anthropic, Host::Vertex) => {
                &format!("../anthropic/models/{}:streamRawPredict", google())
            }
            (Dialect::Anthropic, _) => "messages",
            (Dialect::Converse, _) => &format!("model/{}/converse-stream", escaped()),
            (Dialect::Gemini, _) => {
                return endpoint
                    .url(&format!("models/{}:streamGenerateContent", google()), &[("alt", "sse")]);
            }
            (Dialect::Responses, Host::Mantle) if self.id.contains("gpt-oss") => "../../v1/responses",
            (Dialect::Responses, Host::Mantle) => "../../openai/v1/responses",
            (Dialect::Responses, _) => "responses",
            (Dialect::Chat, Host::Mantle) => "../../v1/chat/completions",
            (Dialect::Chat, Host::Ollama) => "v1/chat/completions",
            (Dialect::Chat, _) => "chat/completions",
            (Dialect::Cohere, _) => "chat",
            (Dialect::Ollama, _) => "api/chat",
        };
        endpoint.url(path, &[])
    }

    fn deadlines(&self, stalls: u32) -> Deadlines {
        let Endpoint { settings, local, host, .. } = &self.endpoint;
        let idle = match self.dialect {
            // These servers say nothing while they gather a whole call.
            _ if host.is_local_server() => 300,
            Dialect::Anthropic => 30,
            Dialect::Gemini => 60,
            _ => 45,
        };
        let (first_byte, whole) = if *local || host.is_local_server() { (900, 7200) } else { (180, 3600) };
        let pick = |set: Option<Span>, usual| set.unwrap_or(Span::seconds(usual)).0;
        let patience = 1 << stalls.min(MOST_DOUBLINGS);
        Deadlines {
            first_byte: pick(settings.first_byte_timeout, first_byte) * patience,
            idle: pick(settings.idle_timeout, idle) * patience,
            whole: pick(settings.request_timeout, whole),
        }
    }
}

fn stalled(what: &str, wait: Duration, setting: &str) -> Fault {
    let problem = format!("{what} {}; if the model is only slow, raise {setting}", Span(wait));
    Fault::new(FaultKind::Stalled, problem).billed(Charge::Unknown)
}

async fn read_stream(
    mut response: Response,
    decoder: &mut Decoder,
    start: Instant,
    deadlines: &Deadlines,
    on_delta: &mut dyn FnMut(Delta<'_>),
) -> Result<(), Fault> {
    let Deadlines { first_byte, idle, whole } = *deadlines;
    let mut progress = start;
    while !decoder.is_closed() {
        let begun = decoder.has_stopped() || (decoder.has_output() && !decoder.thinks_unseen());
        let quiet = match (begun, decoder.thinks_unseen()) {
            (true, _) => first_byte.max(idle),
            (false, true) => first_byte * PATIENCE_WITH_THOUGHT,
            (false, false) => first_byte,
        };
        let mut limit = (start + whole, "was still writing after", whole, "request_timeout");
        limit = limit.min((progress + quiet, "wrote nothing for", quiet, "first_byte_timeout"));
        if begun {
            limit = limit.min((Instant::now() + idle, "fell silent for", idle, "idle_timeout"));
        }
        let (deadline, what, wait, setting) = limit;
        // A stream that always has bytes ready would never trip the timer.
        let chunk =
            timeout_at(deadline, response.chunk()).await.ok().filter(|_| Instant::now() < start + whole);
        let bytes = match chunk {
            Some(Ok(Some(bytes))) => bytes,
            Some(Ok(None)) => return Ok(()),
            // Only the usage can be missing now, and the turn is paid for.
            _ if decoder.has_stopped() => return Ok(()),
            Some(Err(error)) => {
                let problem = format!("the connection broke during the reply ({})", root_cause(&error));
                return Err(Fault::new(FaultKind::Cut, problem).billed(Charge::Unknown));
            }
            None => return Err(stalled(what, wait, setting)),
        };
        let before = decoder.progress();
        decoder.push(&bytes, on_delta)?;
        if decoder.progress() > before {
            progress = Instant::now();
        }
    }
    let drain = async { while let Ok(Some(_)) = response.chunk().await {} };
    timeout(DRAIN, drain).await.unwrap_or_default();
    Ok(())
}
