//! Sorts a provider's error into a class: by its body first, and by its status second.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use midwatch_protocol::Charge;
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::json::{filled, items, text};
use crate::{Fault, FaultKind};

/// A rate limit that asks for a longer wait than this is a usage window.
const LONGEST_THROTTLE: Duration = Duration::from_secs(300);
const LONGEST_WAIT: f64 = 35.0 * 86_400.0;

const STALE_REASONING: &[&str] = &[
    "bound to a different conversation",
    "`signature` in `thinking`",
    "`data` in `redacted_thinking`",
    "`redacted_thinking` blocks",
    "thought_signature",
    "thought signature",
    "invalid_encrypted_content",
    "encrypted_content",
    "of type 'reasoning' was provided without",
    "required 'reasoning' item",
];
const NO_CREDIT: &[&str] = &[
    "credit balance is too low",
    "reached your specified",
    "billing_error",
    "spend_limit_",
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_usage_limit_exceeded",
    "exceeded_current_quota_error",
    "insufficient balance",
    "insufficient credits",
    "credits are depleted",
    "used all available credits",
    "余额不足",
];
const USAGE_WINDOW: &[&str] = &["perday", "per day", "per-day", "usage_limit", "usage limit", "daily limit"];
const OVERFLOW: &[&str] = &[
    "prompt is too long",
    "prompt too long",
    "context_length_exceeded",
    "maximum context length",
    "maximum prompt length",
    "exceeds the context",
    "exceed context limit",
    "exceeds the maximum number of tokens",
    "exceeded model token limit",
    "input is too long",
    "input tokens exceeded",
    "too many tokens",
    "reduce the length of the messages",
    "too large for model with",
    "exceeds the available context size",
    "greater than the context length",
    "context window exceeds limit",
    "range of input length",
    "longer than the maximum model length",
    "`inputs` tokens + `max_new_tokens`",
];
const BAD_KEY: &[&str] = &["api_key_invalid", "incorrect api key", "invalid_api_key", "authentication_error"];
const BAD_GENERATION: &[&str] = &["tool_use_failed", "error parsing tool call", "failed to parse tool call"];
/// Sent as a 500 by local servers, though only a person can change it.
const PERMANENT: &[&str] = &["requires --jinja", "requires more system memory"];
/// What an error inside a 200 calls itself when it carries no status.
const THROTTLED: &[&str] = &["rate_limit", "throttling", "resource_exhausted", "slow_down"];
const INVALID: &[&str] = &["invalid_request", "validationexception", "invalid_prompt", "not_found_error"];

pub(crate) fn classify_response(status: u16, headers: &HeaderMap, body: &str) -> Fault {
    let header = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let json = serde_json::from_str::<Value>(body).unwrap_or_default();
    let json = json.get(0).unwrap_or(&json);
    let page = describe_page(body);
    let said = if page.is_some() { String::new() } else { body.to_lowercase() };
    let mut fault = classify(Some(status), &said, json, asked_wait(&header));
    if fault.kind == FaultKind::Overloaded && header("x-should-retry") == Some("false") {
        fault.kind = FaultKind::BadRequest;
    }
    if fault.kind == FaultKind::Throttled && fault.retry_after.is_none() {
        fault.retry_after = spent_allowance_reset(&header);
    }
    let detail = match page {
        _ if (300..400).contains(&status) => "a redirect, which is never followed; check its base_url".into(),
        Some(page) if status < 500 && status != 429 => {
            // A firewall's 403 says nothing about the key.
            fault.kind = if status == 403 { FaultKind::BadRequest } else { fault.kind };
            format!("{page}; check its base_url and your proxy")
        }
        Some(page) => page,
        None => message(json).unwrap_or_else(|| filled(body).unwrap_or("no reason given").into()),
    };
    fault.message = format!("HTTP {status}: {detail}");
    // A gateway that gave up waiting may have left the model running.
    if matches!(status, 504 | 524) { fault.billed(Charge::Unknown) } else { fault }
}

/// The error that an event of a 200 response reports, if it does.
pub(super) fn classify_event(event: &Value) -> Option<Fault> {
    let holders = [event, &event["response"], &event["choices"][0]];
    let is_error =
        |error: &&Value| error.as_object().is_some_and(|e| !e.is_empty()) || !text(error).is_empty();
    let nested = holders.into_iter().map(|holder| &holder["error"]).find(is_error);
    let mut error = nested.or((event["type"] == "error" || event["object"] == "error").then_some(event))?;
    while is_error(&&error["error"]) {
        error = &error["error"];
    }
    let status = ["status_code", "code"].into_iter().find_map(|key| error[key].as_u64());
    let status = status.filter(|status| (400..600).contains(status)).map(|status| status as u16);
    let mut fault = classify(status, &error.to_string().to_lowercase(), error, None);
    fault.message = message(error).unwrap_or_else(|| error.to_string());
    Some(fault)
}

fn classify(status: Option<u16>, said: &str, json: &Value, asked: Option<Duration>) -> Fault {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
    let mut retry_after = asked.max(wait_in_body(json.get("error").unwrap_or(json)));
    let limited = status.map_or_else(|| says(THROTTLED) || says(USAGE_WINDOW), |status| status == 429);
    let kind = match status {
        Some(402) => FaultKind::NoCredit,
        _ if says(NO_CREDIT) => FaultKind::NoCredit,
        // No wait makes room for a prompt that is larger than a whole minute's allowance.
        _ if limited && says(&["request too large"]) => FaultKind::Overflow,
        _ if limited && retry_after > Some(LONGEST_THROTTLE) => FaultKind::UsageWindow,
        _ if limited && says(USAGE_WINDOW) => {
            // Google names a wait of seconds even when the day's quota is spent.
            retry_after = retry_after.filter(|_| !says(&["perday"]));
            FaultKind::UsageWindow
        }
        _ if limited && says(&["overloaded"]) => FaultKind::Overloaded,
        _ if limited => FaultKind::Throttled,
        _ if says(BAD_GENERATION) => FaultKind::BadGeneration,
        _ if says(OVERFLOW) => FaultKind::Overflow,
        Some(413) => FaultKind::Overflow,
        Some(400) | None if says(STALE_REASONING) => FaultKind::StaleReasoning,
        _ if says(BAD_KEY) => FaultKind::BadKey,
        Some(401 | 403) => FaultKind::BadKey,
        _ if says(PERMANENT) => FaultKind::BadRequest,
        None if says(INVALID) => FaultKind::BadRequest,
        Some(408 | 409 | 424 | 498 | 500 | 502..) | None => FaultKind::Overloaded,
        Some(_) => FaultKind::BadRequest,
    };
    Fault { retry_after, ..Fault::new(kind, "") }
}

fn message(json: &Value) -> Option<String> {
    let error = json.get("error").unwrap_or(json);
    let places = [&error["metadata"]["raw"], &error["message"], error, &json["Message"], &json["detail"]];
    places.into_iter().find_map(|place| filled(text(place))).map(str::to_owned)
}

/// Names an HTML page by its title. `None` for anything else.
pub(crate) fn describe_page(body: &str) -> Option<String> {
    body.trim_start_matches('\u{feff}').trim_start().starts_with('<').then(|| {
        let start = body.to_ascii_lowercase().find("<title>").map(|at| at + "<title>".len());
        match start.and_then(|start| filled(body[start..].split('<').next()?)) {
            Some(title) => format!("a web page titled \"{}\"", midwatch_protocol::one_line(title, 80)),
            None => "a web page".into(),
        }
    })
}

type Header<'a, 'h> = &'a dyn Fn(&str) -> Option<&'h str>;

fn asked_wait(header: Header<'_, '_>) -> Option<Duration> {
    let millis = header("retry-after-ms").and_then(|millis| seconds(millis.parse::<f64>().ok()? / 1000.0));
    millis.max(header("retry-after").and_then(wait))
}

fn wait_in_body(error: &Value) -> Option<Duration> {
    let google = items(&error["details"]).iter().find_map(|detail| wait(detail["retryDelay"].as_str()?));
    let until = || Some(error["resets_at"].as_f64()? - Timestamp::now().as_second() as f64);
    google.or_else(|| seconds(error["resets_in_seconds"].as_f64().or_else(until)?))
}

/// When the last of the allowances that stand at zero comes back.
fn spent_allowance_reset(header: Header<'_, '_>) -> Option<Duration> {
    let resets = ["requests", "tokens", "input-tokens", "output-tokens"].into_iter().filter_map(|what| {
        let read = |part: &str| {
            header(&format!("anthropic-ratelimit-{what}-{part}"))
                .or(header(&format!("x-ratelimit-{part}-{what}")))
        };
        wait(read("reset").filter(|_| read("remaining") == Some("0"))?)
    });
    resets.max()
}

/// Seconds, a duration such as `6m0s`, or a time in either of the forms that headers use.
fn wait(text: &str) -> Option<Duration> {
    let time = || {
        let http_date = || jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok();
        Some(Timestamp::now().duration_until(text.parse::<Timestamp>().ok().or_else(http_date)?))
    };
    let span = || text.parse::<SignedDuration>().ok().or_else(time).map(|span| span.as_secs_f64());
    seconds(text.parse::<f64>().ok().or_else(span)?)
}

fn seconds(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds.clamp(0.0, LONGEST_WAIT)).ok()
}
