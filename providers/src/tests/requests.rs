//! From histories to request bodies, across dialects.

use std::io::{Seek, Write};

use midwatch_protocol::{Effort, Image, Message, Stop, ToolCall, ToolResult, Turn};
use serde_json::{Value, json};

use super::streams::{chat, sse};
use super::support::*;
use crate::Request;
use crate::wire::{Dialect, Quirks, Target};

/// A task, and the fixture's turn by each of `authors` with its results, which come in the wrong order.
fn history(authors: &[Target<'_>]) -> Vec<Message> {
    let mut messages = vec![user("Read both files.")];
    for author in authors {
        let mut turn = decode(author, &fixture(author)).unwrap();
        for (call, id) in turn.calls.iter_mut().zip(["made1", "made2"]).filter(|(call, _)| call.id.is_empty())
        {
            call.id = id.into();
        }
        let results =
            [(1, "result b"), (0, "result a")].map(|(at, text)| Message::Tool(result(&turn.calls[at], text)));
        messages.push(Message::Assistant(turn));
        messages.extend(results);
    }
    messages
}

/// Broken arguments, a bad name, a lost result, a stray one, an image, blank text and a last word by the model.
fn damaged_history() -> Vec<Message> {
    let call = |id: &str, name: &str, arguments: &str| ToolCall {
        id: id.into(),
        name: name.into(),
        arguments: arguments.into(),
    };
    let calls = vec![
        call("x", "read", "{\"pa"),
        call("x", "no such.tool", "[]"),
        call("y", "read", r#"{"a":"\ud800"}"#),
    ];
    let images = vec![Image { media_type: "image/png".into(), base64: "aW1hZ2U=".into() }];
    let pictured = ToolResult { images, is_error: true, ..result(&calls[0], "") };
    let stray = result(&call("gone", "read", ""), "stray");
    let said = |text: &str, calls| Message::Assistant(Turn { text: text.into(), calls, ..Turn::default() });
    vec![
        said("", calls),
        user("Hurry."),
        Message::Tool(pictured),
        Message::Tool(stray),
        said(" \n", vec![]),
        user(" "),
        said("Done.", vec![]),
    ]
}

/// The calls and results in a body of any dialect, in order, as (id, arguments) and (id, text).
fn exchanges(body: &Value, found: &mut Vec<(Option<String>, Value)>) {
    let first = |paths: &[&str]| paths.iter().find_map(|path| body.pointer(path));
    let id = first(&["/call_id", "/tool_call_id", "/tool_use_id", "/toolUseId", "/id"]);
    let id = id.map(|id| id.as_str().unwrap().to_owned());
    let is_result =
        body["role"] == "tool" || body["type"] == "tool_result" || body.get("toolUseId").is_some();
    let arguments =
        first(&["/function/arguments", "/arguments", "/args", "/input"]).filter(|found| !found.is_array());
    let text = first(&["/content/0/text", "/content"]).filter(|_| is_result);
    let text = text.or(first(&["/output/0/text", "/output", "/response/output", "/response/error"]));
    match (arguments, text, body) {
        (Some(Value::String(written)), ..) => found.push((id, serde_json::from_str(written).unwrap())),
        (Some(value), ..) | (_, Some(value), _) => found.push((id, value.clone())),
        (.., Value::Array(items)) => items.iter().for_each(|item| exchanges(item, found)),
        (.., Value::Object(fields)) => fields.values().for_each(|field| exchanges(field, found)),
        _ => {}
    }
}

/// The arguments and results, after checking that each round of `width` calls has its results under the same, unique ids.
fn paired(body: &Value, width: usize) -> (Vec<Value>, Vec<String>) {
    let mut found = Vec::new();
    exchanges(body, &mut found);
    let (ids, values): (Vec<_>, Vec<_>) = found.into_iter().unzip();
    let mut call_ids = Vec::new();
    for round in ids.chunks(2 * width) {
        assert_eq!(round[..width], round[width..], "{body}");
        call_ids.extend(round[..width].iter().flatten().cloned());
    }
    assert_eq!(call_ids.iter().collect::<std::collections::HashSet<_>>().len(), call_ids.len());
    (values, call_ids)
}

#[test]
fn every_ordered_pair_of_dialects_can_fail_over() {
    let round =
        [json!({ "path": "ä.txt" }), json!({ "path": "b.txt" }), json!("result a"), json!("result b")];
    for from in targets() {
        for to in targets().into_iter().filter(|to| to.name != from.name) {
            let moved = body(&to, &history(&[from, from]));
            let (values, ids) = paired(&moved, 2);
            assert_eq!(values, [round.clone(), round.clone()].concat(), "{} to {}", from.name, to.name);
            assert!(
                ids.iter().all(|id| id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()))
            );
            let text = moved.to_string();
            assert_eq!(text.matches("Reading both ✓").count(), 2);
            assert!(
                ![SIGNATURE, "Two files.", "rs_1", "fc_0"].iter().any(|foreign| text.contains(foreign)),
                "{text}"
            );
            let stand_ins = text.matches("skip_thought_signature_validator").count();
            assert_eq!(stand_ins, if to.dialect == Dialect::Gemini { 2 } else { 0 });

            let back = body(&from, &history(&[from, to]));
            assert_eq!(paired(&back, 2).0, values);
            let own = if matches!(from.dialect, Dialect::Cohere | Dialect::Ollama) {
                "Two files."
            } else {
                SIGNATURE
            };
            assert_eq!(back.to_string().matches(own).count(), 1, "{back}");
        }
    }
}

#[test]
fn each_request_extends_the_last_byte_for_byte() {
    let gateway = Target { quirks: Quirks::parse(["claude-cache-marks"]).unwrap(), ..target(Dialect::Chat) };
    for to in targets().into_iter().chain([gateway]) {
        let mut messages = history(&[to, target(Dialect::Gemini), target(Dialect::Cohere), to]);
        messages.extend(damaged_history());
        messages.push(Message::Assistant(Turn { text: "Really.".into(), ..Turn::default() }));
        let render = |end: usize| {
            let text = String::from_utf8(to.body(&request(&messages[..end], &tools()))).unwrap();
            let text = text.replace(r#","cache_control":{"type":"ephemeral"}"#, "");
            text.replace(r#",{"cachePoint":{"type":"default"}}"#, "")
        };
        let asked =
            (1..=messages.len()).filter(|at| matches!(messages.get(*at), None | Some(Message::Assistant(_))));
        for pair in asked.map(render).collect::<Vec<_>>().windows(2) {
            let history_end = pair[0].rfind(']').unwrap();
            assert!(pair[1].starts_with(&pair[0][..history_end]), "{}\n{}", pair[0], pair[1]);
        }
    }
}

#[test]
fn a_damaged_history_is_repaired_for_every_dialect() {
    let lost = json!("The call was interrupted and its effect is unknown.");
    for to in targets() {
        let sent = body(&to, &damaged_history());
        let expected = [json!({}), json!({}), json!({}), json!("(no output)"), lost.clone(), lost.clone()];
        assert_eq!(paired(&sent, 3).0, expected, "{}", to.name);
        let text = sent.to_string();
        assert_eq!(text.matches("Continue.").count(), 2);
        assert!(["aW1hZ2U=", "stray", "Hurry."].iter().all(|kept| text.contains(kept)));
        assert!(!["no such.tool", "\" \\n\"", "$schema"].iter().any(|gone| text.contains(gone)));
        let blind = body(&Target { images: false, ..to }, &damaged_history()).to_string();
        assert!(!blind.contains("aW1hZ2U=") && blind.contains("cannot see"));
    }
}

#[test]
fn anthropic_gets_cache_marks_its_own_blocks_and_a_paused_turn_back() {
    let claude = target(Dialect::Anthropic);
    let mark = json!({ "type": "ephemeral" });
    let call = |id, path| json!({ "type": "tool_use", "id": id, "name": "read", "input": { "path": path } });
    assert_eq!(
        body(&claude, &history(&[claude]))["messages"],
        json!([
            { "role": "user", "content": [{ "type": "text", "text": "Read both files.", "cache_control": mark }] },
            { "role": "assistant", "content": [
                { "type": "thinking", "thinking": "Two files.", "signature": SIGNATURE },
                { "type": "text", "text": "Reading both ✓" },
                call("toolu_00", "ä.txt"),
                call("toolu_01", "b.txt"),
            ] },
            { "role": "user", "content": [
                { "type": "tool_result", "tool_use_id": "toolu_00", "content": "result a" },
                { "type": "tool_result", "tool_use_id": "toolu_01", "content": "result b", "cache_control": mark },
            ] },
        ])
    );
    assert_eq!(body(&claude, &history(&[claude; 9])).to_string().matches("cache_control").count(), 3);
    let paused = Turn { model: claude.name.into(), text: "So".into(), stop: Stop::Pause, ..Turn::default() };
    let sent = body(&claude, &[user("Go."), Message::Assistant(paused)]);
    assert_eq!(sent["messages"].as_array().unwrap().last().unwrap()["role"], "assistant");
}

#[test]
fn effort_maps_to_each_dialect() {
    for (dialect, id, quirks, path, expected) in [
        (Dialect::Anthropic, "claude-opus-5-6", "", "/output_config/effort", json!("max")),
        (Dialect::Anthropic, "claude-haiku-4-5", "", "/thinking/budget_tokens", json!(4000)),
        (Dialect::Chat, "m", "", "/reasoning_effort", json!("high")),
        (Dialect::Chat, "m", "nested-effort", "/reasoning/effort", json!("xhigh")),
        (Dialect::Chat, "m", "no-effort", "/reasoning_effort", json!(null)),
        (Dialect::Responses, "gpt-6.2-sol", "", "/reasoning/effort", json!("xhigh")),
        (
            Dialect::Gemini,
            "gemini-4-neon",
            "",
            "/generationConfig/thinkingConfig/thinkingLevel",
            json!("HIGH"),
        ),
        (Dialect::Cohere, "m", "", "/thinking/token_budget", json!(4000)),
        (Dialect::Ollama, "m", "", "/think", json!(true)),
        (
            Dialect::Converse,
            "openai.gpt",
            "",
            "/additionalModelRequestFields/reasoning_effort",
            json!("high"),
        ),
    ] {
        let to = Target { id, quirks: Quirks::parse(quirks.split_whitespace()).unwrap(), ..target(dialect) };
        let sent = to.body(&Request { effort: Some(Effort::Max), ..request(&[user("Go.")], &[]) });
        let sent: Value = serde_json::from_slice(&sent).unwrap();
        assert_eq!(sent.pointer(path).unwrap_or(&Value::Null), &expected, "{sent}");
    }
}

#[test]
fn quirks_shape_a_chat_request() {
    let names =
        "max-completion-tokens no-stream-options reasoning-content-required assistant-after-tool cache-key";
    let to = Target { quirks: Quirks::parse(names.split(' ')).unwrap(), ..target(Dialect::Chat) };
    let own =
        decode(&to, &sse(&[chat(json!({ "reasoning_content": "Hm.", "content": "Yes." }), Some("stop"))]));
    let mut messages = history(&[target(Dialect::Gemini)]);
    messages.extend([user("More."), Message::Assistant(own.unwrap())]);
    let sent = body(&to, &messages);
    let column =
        |key: &str| Value::from_iter(sent["messages"].as_array().unwrap().iter().map(|one| one[key].clone()));
    let roles =
        json!(["system", "user", "assistant", "tool", "tool", "assistant", "user", "assistant", "user"]);
    assert_eq!(column("role"), roles);
    assert_eq!(column("reasoning_content"), json!([null, null, "", null, null, null, null, "Hm.", null]));
    let options =
        ["max_completion_tokens", "max_tokens", "stream_options", "prompt_cache_key"].map(|key| &sent[key]);
    assert_eq!(json!(options), json!([8000, null, null, "task-1"]));
}

#[test]
#[ignore = "needs a Python with tests/sdk/requirements.txt in MIDWATCH_SDK_PYTHON"]
fn bodies_fit_the_vendors_own_types() {
    let python = std::env::var("MIDWATCH_SDK_PYTHON").expect("MIDWATCH_SDK_PYTHON is not set");
    let (mut cases, tools, schema) = (Vec::new(), tools(), json!({ "type": "object" }));
    let everyone = history(&targets());
    for dialect in Dialect::ALL {
        let plain = target(dialect);
        let quirks = Quirks::parse(["max-completion-tokens", "cache-key"]).unwrap();
        let other = Target { id: "claude-haiku-4-5", quirks, reply_schema: Some(&schema), ..plain };
        for (to, messages, tools, effort) in [
            (plain, &everyone, &tools[..], Some(Effort::Max)),
            (plain, &damaged_history(), &tools, Some(Effort::Low)),
            (plain, &everyone, &[], None),
            (other, &everyone, &tools, Some(Effort::High)),
        ] {
            let sent = String::from_utf8(to.body(&Request { effort, ..request(messages, tools) })).unwrap();
            // The check must be able to fail, and deep inside a body.
            cases.push((dialect, sent.replacen(r#""role":"user""#, r#""role":"user","bogus":1"#, 1), false));
            cases.push((dialect, sent, true));
        }
    }
    let mut input = tempfile::tempfile().unwrap();
    for (dialect, sent, _) in &cases {
        writeln!(input, r#"{{"dialect":"{}","body":{sent}}}"#, dialect.as_str()).unwrap();
    }
    input.rewind().unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sdk/check_bodies.py");
    let output = std::process::Command::new(python).arg(script).stdin(input).output().unwrap();
    let verdicts = String::from_utf8(output.stdout).unwrap();
    assert_eq!(verdicts.lines().count(), cases.len(), "{}", String::from_utf8_lossy(&output.stderr));
    for (verdict, (dialect, sent, valid)) in verdicts.lines().zip(cases) {
        assert_eq!(verdict == "ok", valid, "{dialect:?}: {verdict}\n{sent}");
    }
}
