//! Local servers and small models.

use std::time::Duration;

use futures_util::FutureExt;
use midwatch_protocol::{Effort, Message, Turn};
use serde_json::{Value, json};

use super::server::{Answer, Server, Then};
use super::streams::{chat, sse};
use super::support::*;
use crate::wire::Dialect;
use crate::wire::small::take_calls_from_text;
use crate::{FaultKind, Model, Pricing, Request};

/// An Ollama that shows `shown` over a plain model, and replies `said` after reading `read` tokens.
async fn ollama(shown: Value, said: &str, read: u64, settings: &str) -> (Server, World, Model) {
    let info =
        json!({ "general.architecture": "x", "x.context_length": 131_072, "general.parameter_count": 2e9 });
    let mut all = json!({ "model_info": info, "capabilities": ["completion", "tools"] });
    all.as_object_mut().unwrap().extend(shown.as_object().unwrap().clone());
    let reply = json!({ "message": { "content": said }, "done": true, "prompt_eval_count": read });
    let server =
        Server::new(move |seen| Answer::json(if seen.path == "/api/show" { &all } else { &reply }.clone()))
            .await;
    let world = World::new(settings, &[("OLLAMA_HOST", &server.url)]);
    let mut model = world.model("ollama/m");
    model.prepare().await.unwrap();
    (server, world, model)
}

#[tokio::test]
async fn ollama_is_told_the_window_and_not_asked_to_think_in_vain() {
    for (shown, settings, window) in [
        (json!({}), "", 32_768),
        (json!({ "parameters": "stop \"x\"\nnum_ctx     4096" }), "", 4096),
        (json!({}), "models.'ollama/m'.context_window = 65536", 65_536),
        (json!({}), "models.'ollama/m'.context_window = 1000000", 131_072),
    ] {
        let (server, _world, model) = ollama(shown, "Hi", 10, settings).await;
        model
            .complete(&Request { effort: Some(Effort::High), ..request(&[], &[]) }, &mut |_| {})
            .await
            .unwrap();
        assert!(
            model.local && model.small && model.context_window == window && model.max_output <= window / 4
        );
        let sent = server.last().json();
        assert_eq!(
            json!([sent["options"]["num_ctx"], sent["think"], sent["truncate"]]),
            json!([window, null, false])
        );
    }
}

#[tokio::test]
async fn a_cloud_model_behind_ollama_is_neither_local_nor_free() {
    let (_server, _world, model) = ollama(json!({ "remote_host": "https://cloud.invalid" }), "", 1, "").await;
    assert_eq!((model.local, model.pricing), (false, Pricing::Unknown));
}

#[tokio::test]
async fn a_prompt_cut_in_silence_is_an_overflow() {
    let long = [user(&"word ".repeat(6000))];
    for (read, cut) in [(8192, true), (900, true), (6100, false)] {
        let (_server, _world, model) = ollama(json!({ "parameters": "num_ctx 8192" }), "Hi", read, "").await;
        let outcome = model.complete(&request(&long, &[]), &mut |_| {}).await;
        assert_eq!(outcome.err().map(|fault| fault.kind), cut.then_some(FaultKind::Overflow));
    }
    let usage = json!({ "usage": { "prompt_tokens": 4096, "completion_tokens": 1 } });
    let server = Server::always(Answer::new(200, sse(&[chat(json!({}), Some("stop")), usage]))).await;
    let model = World::new("", &[("OPENAI_COMPATIBLE_BASE_URL", &server.url)]).model("openai-compatible/m");
    assert_eq!(
        model.complete(&request(&long, &[]), &mut |_| {}).await.unwrap_err().kind,
        FaultKind::Overflow
    );
}

#[tokio::test]
async fn the_other_servers_tell_their_windows() {
    let server = Server::new(|seen| match seen.path.as_str() {
        "/props?model=m" => Answer::json(json!({ "default_generation_settings": { "n_ctx": 2048 } })),
        "/api/v0/models" => {
            Answer::json(json!({ "data": [{ "id": "m", "loaded_context_length": 4096 }, {}] }))
        }
        "/v1/models" => Answer::json(json!({ "data": [{ "id": "m", "max_model_len": 40_000 }] })),
        _ => Answer::new(404, ""),
    })
    .await;
    let env = ["LLAMA_CPP_BASE_URL", "LMSTUDIO_BASE_URL", "VLLM_BASE_URL", "OPENAI_COMPATIBLE_BASE_URL"];
    let world = World::new("", &env.map(|name| (name, &*server.url)));
    for (name, window, asked) in [
        ("openai-compatible/m", 128_000, 0),
        ("llama.cpp/m", 2048, 2),
        ("lmstudio/m", 4096, 3),
        ("vllm/m", 40_000, 4),
        ("llama.cpp/older", 8192, 6),
    ] {
        let mut model = world.model(name);
        model.prepare().await.unwrap();
        assert_eq!((model.context_window, server.seen().len()), (window, asked), "{name}");
    }
    assert_eq!(server.last().headers["connection"], "close");
}

#[tokio::test]
async fn requests_to_one_endpoint_wait_their_turn() {
    let server = Server::new(|seen| match seen.json()["model"].as_str() {
        Some("slow") => Answer { then: Then::Silence, ..Answer::new(200, "") },
        _ => Answer::of(Dialect::Chat),
    })
    .await;
    let world = World::mock(&server.url, "concurrency = 1");
    let (slow, quick) = (world.model("mock/slow"), world.model("mock/quick"));
    let (mut holder, mut waiter) = (ask(&slow).boxed_local(), ask(&quick).boxed_local());
    assert!((&mut holder).now_or_never().is_none());
    assert!(tokio::time::timeout(Duration::from_millis(200), &mut waiter).await.is_err());
    assert!(server.seen().iter().all(|seen| seen.json()["model"] == "slow"));
    drop(holder);
    assert_eq!(waiter.await.unwrap().calls.len(), 2);
}

#[test]
fn calls_are_read_from_text_but_not_from_prose() {
    let call = r#"{"name": "read", "arguments": {"path": "7"}}"#;
    let tagged = "<tool_call>\n<function=read>\n<parameter=path>\n7\n</parameter>\n</function>\n</tool_call>";
    for (said, calls, left) in [
        (format!("Let me look.\n<tool_call>{call}</tool_call>\n<tool_call>[{call}]"), 2, "Let me look."),
        (format!("[TOOL_CALLS][{call}]"), 1, ""),
        (format!("```json\n{call}\n```"), 1, ""),
        (call.replace("arguments", "parameters"), 1, ""),
        (tagged.into(), 1, ""),
        (format!("You could send {call} next."), 0, ""),
        (format!("It printed:\n```\n<tool_call>{call}</tool_call>\n```"), 0, ""),
        (call.replace("read", "unknown"), 0, ""),
        (r#"{"name": "read"}"#.into(), 0, ""),
    ] {
        let mut turn = Turn { text: said.clone(), ..Turn::default() };
        take_calls_from_text(&mut turn, &tools());
        assert_eq!((turn.calls.len(), &*turn.text), (calls, if calls > 0 { left } else { &said }));
        assert!(turn.calls.iter().all(|call| call.arguments == r#"{"path":"7"}"#));
    }
}

#[tokio::test]
async fn a_hosted_models_text_is_never_run() {
    let said = json!({ "content": r#"<tool_call>{"name":"read","arguments":{}}</tool_call>"# });
    let server = Server::always(Answer::new(200, sse(&[chat(said, Some("stop"))]))).await;
    for (settings, calls) in [("", 0), ("local = true", 1)] {
        assert_eq!(
            ask(&World::mock(&server.url, settings).model("mock/m")).await.unwrap().calls.len(),
            calls
        );
    }
}

#[tokio::test]
async fn a_model_without_tools_is_decoded_against_a_schema() {
    let no_tools = || json!({ "capabilities": ["completion"] });
    let step = r#"{"tool":"read","arguments":{"path":"a"}}"#;
    let (server, _world, model) = ollama(no_tools(), step, 10, "").await;
    let turn = ask(&model).await.unwrap();
    assert_eq!((&*turn.text, &*turn.calls[0].arguments), ("", r#"{"path":"a"}"#));
    let answer = Message::Tool(result(&turn.calls[0], "hello"));
    let history = [user("Go."), Message::Assistant(turn), answer];
    model.complete(&request(&history, &tools()), &mut |_| {}).await.unwrap();
    let sent = server.last().json();
    assert_eq!(sent["format"]["anyOf"][0]["properties"]["tool"]["const"], "read");
    let told = json!([sent["tools"], sent["messages"][2]["content"], sent["messages"][3]["content"]]);
    assert_eq!(told, json!([null, step, "Result of read:\nhello"]));
    let (_server, _world, model) = ollama(no_tools(), r#"{"answer":"Done."}"#, 10, "").await;
    assert_eq!(ask(&model).await.unwrap().text, "Done.");
    let (_server, _world, model) = ollama(no_tools(), "Sure!", 10, "").await;
    assert_eq!(ask(&model).await.unwrap_err().kind, FaultKind::BadGeneration);
}
