//! Error classes and waits.

use std::time::Duration;

use crate::FaultKind::*;
use crate::{Fault, wire::classify_response};

fn classify(status: u16, headers: &[(&'static str, &str)], body: &str) -> Fault {
    let headers =
        headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
    classify_response(status, &headers, body)
}

#[test]
fn the_body_decides_before_the_status() {
    for (status, body, kind) in [
        (429, r#"{"error":{"message":"too many tokens, please wait"}}"#, Throttled),
        (400, r#"{"message":"too many tokens"}"#, Overflow),
        (403, r#"{"error":{"message":"`inputs` tokens + `max_new_tokens` must be <= 8193"}}"#, Overflow),
        (429, r#"{"error":{"message":"Request too large for the model on tokens per min"}}"#, Overflow),
        (413, "", Overflow),
        (429, r#"{"error":{"code":"1113","message":"Insufficient balance"}}"#, NoCredit),
        (402, "", NoCredit),
        (429, r#"{"error":{"details":[{"quotaId":"RequestsPerDayPerProject"}]}}"#, UsageWindow),
        (429, r#"{"error":{"type":"engine_overloaded_error"}}"#, Overloaded),
        (400, r#"{"error":{"message":"thinking is bound to a different conversation"}}"#, StaleReasoning),
        (400, r#"[{"error":{"message":"Function call is missing a thought_signature"}}]"#, StaleReasoning),
        (403, r#"{"message":"The request signature we calculated does not match"}"#, BadKey),
        (403, "<html><title>Blocked</title></html>", BadRequest),
        (500, r#"{"error":{"message":"tools param requires --jinja flag"}}"#, BadRequest),
        (502, "<html>maximum context length</html>", Overloaded),
        (404, r#"{"detail":"Not Found"}"#, BadRequest),
    ] {
        assert_eq!(classify(status, &[], body).kind, kind, "{status} {body}");
    }
    assert_eq!(classify(500, &[("x-should-retry", "false")], "").kind, BadRequest);
    assert_eq!(classify(429, &[("retry-after", "7200")], "").kind, UsageWindow);
}

#[test]
fn waits_are_read_in_every_form() {
    let wait = |headers: &[(&'static str, &str)], body| classify(429, headers, body).retry_after;
    let millis = |millis| Some(Duration::from_millis(millis));
    assert_eq!(wait(&[("retry-after", "1.5")], ""), millis(1500));
    assert_eq!(wait(&[("retry-after", "1"), ("retry-after-ms", "0")], ""), millis(1000));
    assert_eq!(wait(&[("retry-after", "Wed, 21 Oct 2015 07:28:00 GMT")], ""), millis(0));
    assert_eq!(wait(&[("retry-after", "NaN")], ""), None);
    assert_eq!(wait(&[("retry-after", "1e300")], ""), millis(35 * 86_400_000));
    assert_eq!(wait(&[], r#"{"error":{"details":[{"retryDelay":"48s"}]}}"#), millis(48_000));
    assert_eq!(wait(&[], r#"{"error":{"resets_in_seconds":900}}"#), millis(900_000));
    let resets = [
        ("x-ratelimit-remaining-tokens", "0"),
        ("x-ratelimit-reset-tokens", "1m2s"),
        ("x-ratelimit-remaining-requests", "9"),
        ("x-ratelimit-reset-requests", "6m0s"),
    ];
    assert_eq!(wait(&resets, ""), millis(62_000));
}
