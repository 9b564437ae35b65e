//! From the bytes of a response to a turn: what every dialect shares.

use midwatch_protocol::{Charge, Stop, ToolCall, Turn, Usage, Usd};
use serde_json::{Value, json};

use super::Dialect;
use super::errors::{classify_event, describe_page};
use super::framing::Framing;
use super::json::count;
use crate::{Delta, Fault, FaultKind};

const MAX_STREAM: usize = 64 << 20;
const MAX_OUTPUT: usize = 16 << 20;
const MAX_CALLS: usize = 1000;
/// How much is kept of a body that shows no event, to say what it was.
const MAX_HEAD: usize = 64 << 10;

pub(super) trait Parser {
    fn event(&mut self, event: &Value, draft: &mut Draft) -> Result<(), Fault>;

    /// What has to be sent back with this turn, if its text and calls are not enough.
    fn native(&mut self, draft: &Draft) -> Option<Value>;
}

/// A turn as far as it has come.
#[derive(Default)]
pub(super) struct Draft {
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<ToolCall>,
    pub usage: Option<Usage>,
    /// The usage that the price applies to, where that differs.
    pub billable: Option<Usage>,
    /// What a gateway says it charged.
    pub cost: Option<Usd>,
    /// Why the model stopped, once the provider has said.
    pub stop: Option<Result<Stop, Fault>>,
    /// The model is in a block of reasoning of which nothing is shown.
    pub thinks_unseen: bool,
    /// The dialect's last event has come.
    pub closed: bool,
}

impl Draft {
    /// Starts a call and returns its place.
    pub fn call(&mut self, id: &str, name: &str, arguments: String) -> usize {
        self.calls.push(ToolCall { id: id.into(), name: name.into(), arguments });
        self.calls.len() - 1
    }

    /// Takes any dialect's word for why the model stopped.
    pub fn stop_for(&mut self, reason: &str) {
        let failed = |kind| Err(Fault::new(kind, format!("the reply stopped with `{reason}`")));
        self.stop = Some(match reason.to_ascii_lowercase().as_str() {
            "" => return,
            "length" | "max_tokens" | "max_output_tokens" | "model_length" | "continuation" => {
                Ok(Stop::Length)
            }
            "pause_turn" => Ok(Stop::Pause),
            "refusal"
            | "content_filter"
            | "content_filtered"
            | "guardrail_intervened"
            | "sensitive"
            | "safety"
            | "recitation"
            | "prohibited_content"
            | "blocklist"
            | "spii"
            | "language" => Ok(Stop::Refusal),
            "model_context_window_exceeded" => failed(FaultKind::Overflow),
            "missing_thought_signature" => failed(FaultKind::StaleReasoning),
            "error" | "timeout" | "insufficient_system_resource" | "network_error" | "abort" => {
                failed(FaultKind::Overloaded)
            }
            "schema_enforcement_failed" | "unexpected_tool_call" | "too_many_tool_calls" | "other" => {
                failed(FaultKind::BadGeneration)
            }
            word if word.starts_with("malformed_") => failed(FaultKind::BadGeneration),
            _ => Ok(Stop::End),
        });
    }

    /// Reads the usage of Chat Completions or Responses, which differ only in their names.
    pub fn openai_usage(&mut self, usage: &Value, [input, output, details]: [&str; 3]) {
        let (Some(input_tokens), Some(output)) = (count(&usage[input]), count(&usage[output])) else {
            return;
        };
        // Some vendors leave reasoning out of the output, and only the total shows it.
        let rest = count(&usage["total_tokens"]).unwrap_or(0).saturating_sub(input_tokens);
        let cached =
            [&usage[details]["cached_tokens"], &usage["prompt_cache_hit_tokens"], &usage["cached_tokens"]];
        let written = [&usage[details]["cache_write_tokens"], &usage["cache_creation_input_tokens"]];
        self.usage = Some(Usage {
            input_tokens,
            output_tokens: output.max(rest),
            cache_read_tokens: cached.into_iter().find_map(count).unwrap_or(0),
            cache_write_tokens: written.into_iter().find_map(count).unwrap_or(0),
        });
        // With the user's own upstream key, `cost` is only the gateway's fee.
        let upstream =
            usage["cost_details"]["upstream_inference_cost"].as_f64().or(usage["market_cost"].as_f64());
        let upstream = if usage["is_byok"] == true { upstream } else { Some(0.0) };
        let dollars = usage["cost"].as_f64().zip(upstream).map(|(fee, upstream)| fee + upstream);
        let dollars = dollars.or_else(|| Some(usage["cost_in_usd_ticks"].as_f64()? / 1e10));
        self.cost =
            dollars.filter(|dollars| (0.0..1e6).contains(dollars)).map(Usd::from_dollars).or(self.cost);
    }

    /// Takes fresh input, output, cache reads and cache writes, where the first leaves out the cache.
    pub fn usage_beside_cache(&mut self, tokens: [Option<u64>; 4]) {
        if let [Some(fresh), Some(output_tokens), read, written] = tokens {
            let (cache_read_tokens, cache_write_tokens) = (read.unwrap_or(0), written.unwrap_or(0));
            let input_tokens = fresh + cache_read_tokens + cache_write_tokens;
            self.usage = Some(Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens });
        }
    }

    fn has_output(&self) -> bool {
        !(self.text.is_empty() && self.reasoning.is_empty() && self.calls.is_empty())
    }
}

pub(crate) struct Decoder {
    framing: Framing,
    state: State,
    received: usize,
    head: Vec<u8>,
}

struct State {
    dialect: Dialect,
    parser: Box<dyn Parser>,
    draft: Draft,
    events: u64,
}

impl Decoder {
    pub(super) fn new(dialect: Dialect, framing: Framing, parser: Box<dyn Parser>) -> Self {
        let state = State { dialect, parser, draft: Draft::default(), events: 0 };
        Self { framing, state, received: 0, head: Vec::new() }
    }

    pub fn push(&mut self, bytes: &[u8], on_delta: &mut dyn FnMut(Delta<'_>)) -> Result<(), Fault> {
        self.received += bytes.len();
        if self.state.events == 0 {
            self.head.extend(bytes.iter().take(MAX_HEAD - self.head.len()));
        }
        let pushed = self.framing.push(bytes, &mut |payload| self.state.payload(payload, on_delta));
        if self.is_closed() {
            return Ok(());
        }
        pushed.map_err(|fault| self.charged(fault))?;
        if self.received > MAX_STREAM || self.progress() > MAX_OUTPUT {
            return Err(self.charged(Fault::new(FaultKind::Cut, "kept sending far past the output limit")));
        }
        Ok(())
    }

    /// Grows as the model writes. Keep-alives and empty events leave it as it is.
    pub fn progress(&self) -> usize {
        let Draft { text, reasoning, calls, .. } = &self.state.draft;
        text.len() + reasoning.len() + calls.iter().map(|call| 1 + call.arguments.len()).sum::<usize>()
    }

    pub fn has_output(&self) -> bool {
        self.state.draft.has_output()
    }

    /// The model has stopped, though its usage may be still to come.
    pub fn has_stopped(&self) -> bool {
        self.state.draft.stop.is_some()
    }

    pub fn thinks_unseen(&self) -> bool {
        self.state.draft.thinks_unseen
    }

    pub fn is_closed(&self) -> bool {
        self.state.draft.closed
    }

    /// The turn, and the usage to price it by.
    pub fn finish(mut self, on_delta: &mut dyn FnMut(Delta<'_>)) -> Result<(Turn, Option<Usage>), Fault> {
        match self.framing.finish(&mut |payload| self.state.payload(payload, on_delta)) {
            // Half an event after the stop can only be the usage.
            Err(fault) if !(fault.kind == FaultKind::Cut && self.has_stopped()) => {
                return Err(self.charged(fault));
            }
            _ => {}
        }
        let stop = match self.state.draft.stop.clone() {
            Some(stop) => stop,
            None if self.is_closed() && self.state.events > 0 => Ok(Stop::End),
            None => Err(self.unfinished()),
        };
        let stop = stop.map_err(|fault| self.charged(fault))?;
        let State { dialect, mut parser, mut draft, .. } = self.state;
        let native = parser.native(&draft).map(|native| json!({ dialect.as_str(): native }));
        for call in draft.calls.iter_mut().filter(|_| stop == Stop::End) {
            if matches!(call.arguments.trim(), "" | "null") {
                call.arguments = "{}".into();
            }
        }
        let Draft { text, reasoning, calls, usage, billable, cost: cost_usd, .. } = draft;
        let turn = Turn { text, reasoning, calls, stop, usage, native, cost_usd, ..Turn::default() };
        Ok((turn, billable.or(usage)))
    }

    fn unfinished(&self) -> Fault {
        let head = String::from_utf8_lossy(&self.head);
        match serde_json::from_str::<Value>(&head) {
            _ if self.state.events > 0 => {}
            Ok(body) => {
                let not_streamed = || {
                    let problem = "answered without streaming; check its base_url and dialect";
                    Fault::new(FaultKind::BadRequest, problem).billed(Charge::Unknown)
                };
                return classify_event(&body).unwrap_or_else(not_streamed);
            }
            Err(_) => {
                if let Some(page) = describe_page(&head) {
                    return Fault::new(
                        FaultKind::BadRequest,
                        format!("answered with {page}; check its base_url"),
                    );
                }
            }
        }
        Fault::new(FaultKind::Cut, "the reply ended before it was complete")
    }

    fn charged(&self, fault: Fault) -> Fault {
        let draft = &self.state.draft;
        match draft.usage {
            Some(usage) if draft.stop.is_some() => fault.billed(Charge::Used { usage, cost: draft.cost }),
            _ if draft.has_output()
                || draft.thinks_unseen
                || draft.stop.is_some()
                || fault.kind == FaultKind::Cut =>
            {
                fault.billed(Charge::Unknown)
            }
            _ => fault,
        }
    }
}

impl State {
    fn payload(&mut self, payload: &str, on_delta: &mut dyn FnMut(Delta<'_>)) -> Result<(), Fault> {
        let payload = payload.trim();
        if self.draft.closed || !payload.starts_with('{') {
            self.draft.closed |=
                payload == "[DONE]" && (self.dialect == Dialect::Chat || self.draft.stop.is_some());
            return Ok(());
        }
        // A server that leaves out the blank lines puts several events in one payload.
        for event in serde_json::Deserializer::from_str(payload).into_iter::<Value>() {
            let event =
                event.map_err(|_| Fault::new(FaultKind::Cut, "the reply broke off inside an event"))?;
            if let Some(fault) = classify_event(&event) {
                self.draft.openai_usage(&event["usage"], super::chat::USAGE);
                return Err(fault);
            }
            self.events += 1;
            let (text, reasoning) = (self.draft.text.len(), self.draft.reasoning.len());
            self.parser.event(&event, &mut self.draft)?;
            if self.draft.calls.len() > MAX_CALLS {
                return Err(Fault::new(
                    FaultKind::BadGeneration,
                    format!("the model made over {MAX_CALLS} calls"),
                ));
            }
            if self.draft.reasoning.len() > reasoning {
                self.draft.thinks_unseen = false;
                on_delta(Delta::Reasoning(&self.draft.reasoning[reasoning..]));
            }
            if self.draft.text.len() > text {
                on_delta(Delta::Text(&self.draft.text[text..]));
            }
        }
        Ok(())
    }
}
