//! Replays responses that other projects recorded from the real services.

use std::path::Path;

use midwatch_protocol::{Message, Stop, Turn};
use serde_json::{Value, json};

use super::support::*;
use crate::wire::{Dialect, Host, Target, classify_response};
use crate::{Fault, FaultKind};

fn describe(outcome: &Result<Turn, Fault>) -> Value {
    let turn = match outcome {
        Ok(turn) => turn,
        Err(fault) => {
            let error = match fault.kind {
                FaultKind::Throttled => "rate_limit",
                FaultKind::NoCredit => "quota",
                FaultKind::Overloaded => "overloaded",
                FaultKind::Overflow => "context_overflow",
                FaultKind::BadKey => "auth",
                FaultKind::BadRequest => "invalid_request",
                FaultKind::BadGeneration => "bad_generation",
                _ => &fault.message,
            };
            let wait = fault.retry_after.map(|wait| wait.as_millis() as u64);
            return json!({ "stop": "error", "error": error, "retry_after_ms": wait });
        }
    };
    let calls = turn.calls.iter().map(|call| {
        let arguments = serde_json::from_str::<Value>(&call.arguments).ok();
        json!({ "id": Some(&call.id).filter(|id| !id.is_empty()), "name": call.name, "arguments": arguments })
    });
    json!({
        "text": turn.text,
        "reasoning": turn.reasoning,
        "tool_calls": calls.collect::<Vec<_>>(),
        "stop": match turn.stop {
            Stop::End if !turn.calls.is_empty() => json!("tool_calls"),
            stop => json!(stop),
        },
        "input_tokens": turn.usage.map(|usage| usage.input_tokens),
        "output_tokens": turn.usage.map(|usage| usage.output_tokens),
        "cache_read_tokens": turn.usage.unwrap_or_default().cache_read_tokens,
        "cache_write_tokens": turn.usage.unwrap_or_default().cache_write_tokens,
    })
}

fn replay(file: &Path, random: &mut fastrand::Rng) {
    let about: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let bytes = std::fs::read(file.with_file_name(about["body"].as_str().unwrap())).unwrap();
    let target = match about["dialect"].as_str().unwrap() {
        "bedrock-anthropic" => Target { host: Host::Bedrock, ..target(Dialect::Anthropic) },
        dialect => target(dialect.parse().unwrap()),
    };
    let outcome = if about["status"] == 200 {
        let whole = decode(&target, &bytes);
        for longest in [1, 2, 5, 17, 100, 1000, 5000] {
            assert_eq!(decode_in(&target, &bytes, || random.usize(1..=longest)), whole, "{file:?}");
        }
        whole
    } else {
        let headers = about["headers"].as_object().unwrap().iter();
        let headers =
            headers.map(|(name, value)| (name.parse().unwrap(), value.as_str().unwrap().parse().unwrap()));
        let status = about["status"].as_u64().unwrap() as u16;
        Err(classify_response(status, &headers.collect(), &String::from_utf8_lossy(&bytes)))
    };
    for (key, found) in describe(&outcome).as_object().unwrap() {
        assert_eq!(found, &about["expect"][key], "{key} of {file:?}");
    }
    if let Ok(turn) = outcome {
        let next = body(&target, &[user("Go."), Message::Assistant(turn)]).to_string();
        for opaque in about["expect"]["echo"].as_array().unwrap() {
            assert!(next.contains(&opaque.to_string()), "{file:?} does not echo {opaque}");
        }
    }
}

#[test]
#[ignore = "needs the folder of recordings in MIDWATCH_RECORDINGS"]
fn all_recordings_match_whole_and_in_pieces() {
    let root = std::env::var("MIDWATCH_RECORDINGS").expect("MIDWATCH_RECORDINGS is not set");
    let list = |folder: &Path| std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = list(root.as_ref()).filter(|path| path.is_dir()).flat_map(|folder| list(&folder));
    let mut files: Vec<_> =
        files.filter(|file| file.extension().is_some_and(|ending| ending == "json")).collect();
    files.sort();
    let mut random = fastrand::Rng::with_seed(1);
    files.iter().for_each(|file| replay(file, &mut random));
    assert_eq!(files.len(), 68);
}
