//! One model call: through the gate at every attempt, and retried in place while that can help.

use std::time::Duration;

use jiff::Timestamp;
use midwatch_protocol::{Charge, Event, Grant, Message, Purpose, Quote, Stop, Turn, Unavailable};
use midwatch_providers::{Delta, Fault, FaultKind, Model, Request};
use tokio::time::Instant;

use crate::{Denied, Halt, Host, meter};

const FIRST_WAIT: Duration = Duration::from_millis(250);
/// A provider that asks for more than this is not waited for in place.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// When to look again at a spent allowance that names no reset.
const UNKNOWN_RESET: Duration = Duration::from_secs(30 * 60);
const FURTHEST_RESET: Duration = Duration::from_secs(32 * 86_400);
/// Below this a reply is more likely to be cut off than to be of use.
const USEFUL_OUTPUT: u64 = 1024;

/// Why a call gave no reply.
#[derive(Debug, Clone, PartialEq)]
pub enum Setback {
    Unavailable(Unavailable),
    Outage(String),
    NotLocal,
    Limit,
    /// The same request would fail again.
    Rejected(Fault),
    Halt(Halt),
}

impl From<Halt> for Setback {
    fn from(halt: Halt) -> Self {
        Self::Halt(halt)
    }
}

impl Setback {
    pub fn explain(&self, model: &str) -> String {
        match self {
            Self::Unavailable(unavailable) => unavailable.why.clone(),
            Self::Outage(why) | Self::Halt(Halt(why)) => why.clone(),
            Self::Rejected(fault) => fault.message.clone(),
            Self::NotLocal => format!("{model} is not on this machine, and the task is local-only"),
            Self::Limit => "a limit was reached".into(),
        }
    }

    pub(crate) fn unfit(why: String) -> Self {
        Self::Rejected(Fault::new(FaultKind::BadRequest, why))
    }
}

/// How long to keep trying one model.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Patience {
    /// For failures that are free.
    time: Duration,
    /// For those that are billed, or slow by nature.
    broken_replies: u32,
    stalls: u32,
}

impl Patience {
    pub const FULL: Self = Self { time: Duration::from_secs(180), broken_replies: 8, stalls: 3 };
    /// When there is something else to try.
    pub const SHORT: Self = Self { time: Duration::from_secs(6), broken_replies: 2, stalls: 1 };
    const NONE: Self = Self { time: Duration::ZERO, broken_replies: 0, stalls: 0 };
}

pub(crate) struct Retries<'a> {
    host: &'a dyn Host,
    left: Patience,
    failures: u32,
    since: Option<Instant>,
}

impl<'a> Retries<'a> {
    pub fn new(host: &'a dyn Host, patience: Patience) -> Self {
        Self { host, left: patience, failures: 0, since: None }
    }

    pub async fn prepare(mut self, model: &mut Model) -> Result<(), Setback> {
        while let Err(fault) = model.prepare().await {
            self.wait_out(model, fault).await?;
        }
        Ok(())
    }

    /// `input_tokens` is an upper bound.
    pub async fn call(
        mut self,
        model: &Model,
        purpose: Purpose,
        mut request: Request<'_>,
        input_tokens: u64,
    ) -> Result<Reply, Setback> {
        let host = self.host;
        let quote = Quote {
            model: model.name.clone(),
            key_source: model.key_source.clone(),
            purpose,
            local: model.local,
            input_tokens,
            max_output: request.max_output,
            min_output: request.max_output.min(USEFUL_OUTPUT),
            rates: model.worst_rates(input_tokens),
        };
        let mut on_delta = |delta: Delta<'_>| {
            if let (Delta::Text(text), Purpose::Turn) = (delta, purpose) {
                host.delta(text);
            }
        };
        loop {
            let grant = host.reserve(&quote).await.map_err(|denied| match denied {
                Denied::Provider(unavailable) => Setback::Unavailable(unavailable),
                Denied::NotLocal => Setback::NotLocal,
                Denied::Limit => Setback::Limit,
                Denied::Halt(halt) => Setback::Halt(halt),
            })?;
            request.max_output = grant.max_output;
            match model.complete(&request, &mut on_delta).await {
                Ok(turn) => return Ok(Reply { grant, turn, stalls: request.stalls }),
                Err(fault) => {
                    host.settle(grant, fault.billed, None)?;
                    request.stalls += u32::from(fault.kind == FaultKind::Stalled);
                    self.wait_out(model, fault).await?;
                }
            }
        }
    }

    /// Returns when it is time for another attempt.
    async fn wait_out(&mut self, model: &Model, fault: Fault) -> Result<(), Setback> {
        use FaultKind::*;
        let elapsed = self.since.get_or_insert_with(Instant::now).elapsed();
        let spend = |left: &mut u32| left.checked_sub(1).map(|rest| *left = rest).is_some();
        let may_retry = match (fault.kind, fault.retry_after) {
            (Overflow | StaleReasoning | BadRequest, _) => return Err(Setback::Rejected(fault)),
            (NoCredit | BadKey, _) => return self.hold(model, fault, None),
            (UsageWindow, None) => return self.hold(model, fault, Some(UNKNOWN_RESET)),
            (_, Some(wait)) if wait > LONGEST_WAIT => return self.hold(model, fault, Some(wait)),
            (Throttled | UsageWindow | Overloaded | Unreachable, _) => elapsed < self.left.time,
            (Cut | BadGeneration, _) => spend(&mut self.left.broken_replies),
            (Stalled, _) => spend(&mut self.left.stalls),
        };
        if !may_retry {
            return Err(Setback::Outage(fault.message));
        }
        // Most outages are over within a minute, and their end should be noticed soon.
        let ceiling = Duration::from_secs(if elapsed < LONGEST_WAIT { 4 } else { 15 });
        let backoff = (FIRST_WAIT * (1 << self.failures.min(6))).min(ceiling);
        let wait =
            backoff.max(fault.retry_after.unwrap_or_default()) + backoff.mul_f64(fastrand::f64() / 4.0);
        if self.failures == 0 {
            self.host.record(&Event::Note { text: format!("Retrying: {fault}") })?;
        }
        self.failures += 1;
        tokio::time::sleep(wait).await;
        Ok(())
    }

    fn hold(&self, model: &Model, fault: Fault, wait: Option<Duration>) -> Result<(), Setback> {
        let until = wait.and_then(|wait| Timestamp::now().checked_add(wait.min(FURTHEST_RESET)).ok());
        let unavailable = Unavailable { provider: model.provider_id().into(), why: fault.message, until };
        self.host.hold_provider(&unavailable)?;
        Err(Setback::Unavailable(unavailable))
    }
}

/// A turn that has been bought and is still to be settled.
#[must_use]
pub(crate) struct Reply {
    pub grant: Grant,
    pub turn: Turn,
    /// How often the deadlines had been doubled by the time it came.
    pub stalls: u32,
}

impl Reply {
    pub fn charge(&self) -> Charge {
        self.turn.usage.map_or(Charge::Unknown, |usage| Charge::Used { usage, cost: self.turn.cost_usd })
    }

    /// Empty if the model declined.
    pub fn text(&self) -> &str {
        if self.turn.stop == Stop::Refusal { "" } else { self.turn.text.trim() }
    }
}

/// A call outside the conversation, with no tools.
pub(crate) async fn aside(
    retries: Retries<'_>,
    model: &Model,
    purpose: Purpose,
    system: &str,
    text: String,
    max_output: u64,
) -> Result<Reply, Setback> {
    let bound = meter::bound(system.len() + text.len());
    let messages = &[Message::User(text)];
    let request =
        Request { system, tools: &[], messages, max_output, effort: None, cache_key: "", stalls: 0 };
    retries.call(model, purpose, request, bound).await
}

/// A question outside the conversation. The reply is empty if the model declined.
pub struct Aside<'a> {
    pub purpose: Purpose,
    pub system: &'a str,
    pub text: &'a str,
    pub max_output: u64,
}

impl Aside<'_> {
    async fn buy(&self, host: &dyn Host, model: &mut Model, patience: Patience) -> Result<Reply, Setback> {
        Retries::new(host, patience).prepare(model).await?;
        aside(
            Retries::new(host, patience),
            model,
            self.purpose,
            self.system,
            self.text.into(),
            self.max_output,
        )
        .await
    }

    /// One gated attempt, for a nicety such as a title.
    pub async fn ask_once(&self, host: &dyn Host, model: &mut Model) -> Result<String, Setback> {
        let reply = self.buy(host, model, Patience::NONE).await?;
        let (text, charge) = (reply.text().to_owned(), reply.charge());
        host.settle(reply.grant, charge, None)?;
        Ok(text)
    }

    /// The event that `read` makes of the reply is journalled together with the charge.
    pub async fn ask_and_record(
        &self,
        host: &dyn Host,
        model: &mut Model,
        read: &dyn Fn(&str) -> Event,
    ) -> Result<Event, Setback> {
        let reply = self.buy(host, model, Patience::SHORT).await?;
        let (event, charge) = (read(reply.text()), reply.charge());
        host.settle(reply.grant, charge, Some(&event))?;
        Ok(event)
    }
}
