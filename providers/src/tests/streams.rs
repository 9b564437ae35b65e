//! From response bytes to turns.

use midwatch_protocol::{Charge, Stop, Usd};
use serde_json::{Value, json};

use super::support::*;
use crate::FaultKind;
use crate::wire::Dialect;

pub fn sse(events: &[Value]) -> Vec<u8> {
    events.iter().flat_map(|event| format!("data: {event}\n\n").into_bytes()).collect()
}

pub fn chat(delta: Value, finish: Option<&str>) -> Value {
    json!({ "choices": [{ "delta": delta, "finish_reason": finish }] })
}

#[test]
fn every_dialect_reads_its_fixture_in_pieces_of_any_size() {
    for target in targets() {
        let bytes = fixture(&target);
        let turn = decode(&target, &bytes).unwrap();
        assert_eq!((&*turn.reasoning, &*turn.text, turn.stop), ("Two files.", "Reading both ✓", Stop::End));
        let calls: Vec<_> = turn.calls.iter().map(|call| (&*call.name, &*call.arguments)).collect();
        assert_eq!(calls, [("read", r#"{"path":"ä.txt"}"#), ("read", r#"{"path":"b.txt"}"#)]);
        let usage = turn.usage.unwrap();
        let cached = if target.dialect == Dialect::Ollama { 0 } else { 70 };
        assert_eq!((usage.input_tokens, usage.output_tokens, usage.cache_read_tokens), (100, 20, cached));
        for size in [1, 2, 3, 7, 64] {
            assert_eq!(decode_in(&target, &bytes, || size).unwrap(), turn, "{}", target.name);
        }
    }
}

#[test]
fn a_stream_that_ends_early_is_cut_or_has_the_whole_reply() {
    for target in targets() {
        let bytes = fixture(&target);
        let whole = decode(&target, &bytes).unwrap();
        for end in (0..bytes.len()).step_by(5) {
            match decode(&target, &bytes[..end]) {
                Ok(turn) => assert_eq!((&turn.text, &turn.calls), (&whole.text, &whole.calls)),
                Err(fault) => assert_eq!((fault.kind, fault.billed), (FaultKind::Cut, Charge::Unknown)),
            }
        }
    }
}

#[test]
fn framing_as_servers_really_send_it_changes_nothing() {
    let (target, text) = (target(Dialect::Chat), fixture_text(Dialect::Chat));
    let clean = decode(&target, text.as_bytes()).unwrap();
    for odd in [
        format!("\u{feff}{text}").into_bytes(),
        text.replace('\n', "\r\n").into(),
        text.replace("data: ", "data:").replace("}\n", "}  \n").into(),
        text.replace("\n\n", "\n").replace("data: [DONE]", "").into(),
        text.trim_end().into(),
        [b": \xff\n\n", text.as_bytes()].concat(),
    ] {
        assert_eq!(decode_in(&target, &odd, || 1).unwrap(), clean);
    }
}

#[test]
fn calls_are_told_apart_without_an_index_or_at_a_used_one() {
    let call = |index: Option<u8>, id: &str, name: &str, arguments: &str| {
        let function = json!({ "name": name, "arguments": arguments });
        chat(json!({ "tool_calls": [{ "index": index, "id": id, "function": function }] }), None)
    };
    let events = [
        call(Some(1), "a", "one", "{"),
        call(Some(1), "", "", "}"),
        call(Some(1), "b", "two", "null"),
        call(None, "", "three", "{\"bad"),
        chat(json!({}), Some("stop")),
    ];
    let turn = decode(&target(Dialect::Chat), &sse(&events)).unwrap();
    let calls: Vec<_> = turn.calls.iter().map(|call| (&*call.id, &*call.name, &*call.arguments)).collect();
    assert_eq!(calls, [("a", "one", "{}"), ("b", "two", "{}"), ("", "three", "{\"bad")]);
    assert_eq!(turn.usage, None);
}

#[test]
fn each_way_of_stopping_is_told_apart() {
    use {Dialect::*, FaultKind::*};
    for (dialect, usual, instead, expected) in [
        (Anthropic, "n\":\"tool_use", "n\":\"max_tokens", Ok(Stop::Length)),
        (Anthropic, "n\":\"tool_use", "n\":\"pause_turn", Ok(Stop::Pause)),
        (Anthropic, "n\":\"tool_use", "n\":\"refusal", Ok(Stop::Refusal)),
        (Anthropic, "n\":\"tool_use", "n\":\"schema_enforcement_failed", Err(BadGeneration)),
        (Chat, "n\":\"tool_calls", "n\":\"length", Ok(Stop::Length)),
        (Chat, "n\":\"tool_calls", "n\":\"a_new_word", Ok(Stop::End)),
        (Chat, "n\":\"tool_calls", "n\":\"insufficient_system_resource", Err(Overloaded)),
        (
            Chat,
            "data: [DONE]",
            "error: {\"code\":400,\"message\":\"exceeds the available context size\"}",
            Err(Overflow),
        ),
        (Responses, "response.completed", "response.incomplete", Ok(Stop::Length)),
        (Responses, "response.completed", "response.failed", Err(Overloaded)),
        (Gemini, "STOP", "SAFETY", Ok(Stop::Refusal)),
        (Gemini, "STOP", "MALFORMED_FUNCTION_CALL", Err(BadGeneration)),
        (Gemini, "STOP", "MISSING_THOUGHT_SIGNATURE", Err(StaleReasoning)),
        (Cohere, "TOOL_CALL", "TIMEOUT", Err(Overloaded)),
        (Ollama, "\"done\":true", "\"error\":\"error parsing tool call\"", Err(BadGeneration)),
        (Converse, "tool_use", "guardrail_intervened", Ok(Stop::Refusal)),
    ] {
        let (target, text) = (target(dialect), fixture_text(dialect).replace(usual, instead));
        let outcome = decode(&target, &encode(&target, text.as_bytes()));
        assert!(outcome.as_ref().err().is_none_or(|fault| fault.billed != Charge::Nothing));
        assert_eq!(outcome.map(|turn| turn.stop).map_err(|fault| fault.kind), expected, "{instead}");
    }
}

#[test]
fn bedrock_frames_carry_errors_and_checksums() {
    let target = target(Dialect::Converse);
    let fault = decode(&target, &frame(":exception-type", "throttlingException", br#"{"message":"Slow"}"#));
    let fault = fault.unwrap_err();
    assert_eq!((fault.kind, &*fault.message, fault.billed), (FaultKind::Throttled, "Slow", Charge::Nothing));
    let mut bytes = fixture(&target);
    bytes[40] ^= 1;
    assert_eq!(decode(&target, &bytes).unwrap_err().message, "sent a damaged frame");
}

#[test]
fn a_gateways_cost_includes_what_the_users_own_key_paid() {
    let cost = |extra: Value| {
        let mut usage = extra;
        (usage["prompt_tokens"], usage["completion_tokens"]) = (1.into(), 1.into());
        let events = [chat(json!({}), Some("stop")), json!({ "usage": usage })];
        decode(&target(Dialect::Chat), &sse(&events)).unwrap().cost_usd
    };
    let details = json!({ "upstream_inference_cost": 2.0 });
    assert_eq!(cost(json!({ "cost": 0.5, "cost_details": details })), Some(Usd(500_000)));
    assert_eq!(cost(json!({ "cost": 0.5, "is_byok": true, "cost_details": details })), Some(Usd(2_500_000)));
    assert_eq!(cost(json!({ "cost_in_usd_ticks": 5e9 })), Some(Usd(500_000)));
    assert_eq!(cost(json!({ "cost": -1 })), None);
}
