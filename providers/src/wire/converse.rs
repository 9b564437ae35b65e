//! Bedrock's Converse, which serves its models other than Claude.

use std::collections::BTreeMap;

use midwatch_protocol::Effort;
use serde_json::{Value, json};

use super::Target;
use super::decoder::{Draft, Parser};
use super::history::{History, Piece, Reply, Round};
use super::json::{Array, Object, append, count, filled, text};
use crate::{Fault, Request};

const CACHE_POINT: &str = r#"{"type":"default"}"#;

pub(super) fn write(
    body: &mut Object<'_>,
    target: &Target<'_>,
    request: &Request<'_>,
    history: &History<'_>,
) {
    // Other models refuse a cache point.
    let caches = target.is_claude() || target.id.contains("amazon.nova");
    let rounds = history.rounds();
    write_tools(body, request, &rounds);
    if let Some(system) = filled(request.system) {
        let mut blocks = body.array("system");
        blocks.object().put("text", system);
        if caches {
            blocks.object().raw("cachePoint", CACHE_POINT);
        }
    }
    let mut messages = body.array("messages");
    for (place, round) in rounds.iter().enumerate() {
        if let Some(reply) = round.reply {
            write_reply(&mut messages.object().put("role", "assistant").array("content"), reply);
        }
        let mut message = messages.object();
        let mut content = message.put("role", "user").array("content");
        write_answers(&mut content, round, caches);
        if target.is_claude() && place + 2 >= rounds.len() {
            content.object().raw("cachePoint", CACHE_POINT);
        }
    }
    drop(messages);
    body.object("inferenceConfig").put("maxTokens", request.max_output);
    match target.effort(request) {
        Some(effort) if target.is_claude() => {
            super::anthropic::write_effort(
                &mut body.object("additionalModelRequestFields"),
                target,
                effort,
                request,
            );
        }
        Some(effort) if target.id.contains("openai.") => {
            body.object("additionalModelRequestFields").put("reasoning_effort", effort.min(Effort::High));
        }
        _ => {}
    }
}

/// A history with calls is refused unless some tool is declared, so one of them stands in.
fn write_tools(body: &mut Object<'_>, request: &Request<'_>, rounds: &[Round<'_>]) {
    let stand_in = rounds.iter().find_map(|round| round.calls.first()).filter(|_| request.tools.is_empty());
    if request.tools.is_empty() && stand_in.is_none() {
        return;
    }
    let mut config = body.object("toolConfig");
    let mut tools = config.array("tools");
    if let Some(call) = stand_in {
        let mut entry = tools.object();
        let mut spec = entry.object("toolSpec");
        spec.put("name", call.name).put("description", "Not available now.");
        spec.raw("inputSchema", r#"{"json":{"type":"object"}}"#);
    }
    for tool in request.tools {
        let mut entry = tools.object();
        let mut spec = entry.object("toolSpec");
        spec.put("name", &tool.name).maybe("description", filled(&tool.description));
        spec.object("inputSchema").schema("json", tool);
    }
}

fn write_reply(content: &mut Array<'_>, reply: &Reply<'_>) {
    for piece in reply.pieces(|block| block.get("toolUse").is_some()) {
        match piece {
            Piece::Native(block) => content.push(block),
            Piece::Text(text) => {
                content.object().put("text", text);
            }
            Piece::Call(call, _) => {
                let mut block = content.object();
                block
                    .object("toolUse")
                    .put("toolUseId", &call.id)
                    .put("name", call.name)
                    .raw("input", call.arguments);
            }
        }
    }
}

/// Only some models take a `status`.
fn write_answers(content: &mut Array<'_>, round: &Round<'_>, with_status: bool) {
    for call in round.calls {
        let mut block = content.object();
        let mut result = block.object("toolResult");
        result.put("toolUseId", &call.id).maybe("status", (with_status && call.is_error).then_some("error"));
        let mut parts = result.array("content");
        parts.object().put("text", &call.result);
        for image in call.images {
            let format = image.media_type.trim_start_matches("image/");
            parts.object().object("image").put("format", format).object("source").put("bytes", &image.base64);
        }
    }
    for text in round.texts() {
        content.object().put("text", text);
    }
}

#[derive(Default)]
pub(super) struct Events {
    /// By index, with their deltas joined.
    blocks: BTreeMap<u64, Block>,
}

enum Block {
    Text(String),
    Reasoning(Value),
    Call(usize),
}

impl Events {
    fn delta(&mut self, index: u64, delta: &Value, draft: &mut Draft) {
        let thought = &delta["reasoningContent"];
        draft.text += text(&delta["text"]);
        draft.reasoning += text(&thought["text"]);
        let fresh =
            || if thought.is_null() { Block::Text(String::new()) } else { Block::Reasoning(json!({})) };
        match self.blocks.entry(index).or_insert_with(fresh) {
            Block::Text(said) => *said += text(&delta["text"]),
            Block::Call(place) => draft.calls[*place].arguments += text(&delta["toolUse"]["input"]),
            Block::Reasoning(block) => {
                for key in ["text", "signature", "redactedContent"] {
                    if let Some(more) = thought[key].as_str() {
                        append(block, key, more);
                    }
                }
            }
        }
    }
}

impl Parser for Events {
    fn event(&mut self, event: &Value, draft: &mut Draft) -> Result<(), Fault> {
        let index = event["contentBlockIndex"].as_u64().unwrap_or(0);
        if let Some(call) = event["start"].get("toolUse") {
            let place = draft.call(text(&call["toolUseId"]), text(&call["name"]), String::new());
            self.blocks.insert(index, Block::Call(place));
        }
        if let Some(delta) = event.get("delta") {
            self.delta(index, delta, draft);
        }
        draft.stop_for(text(&event["stopReason"]));
        let keys = ["inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"];
        draft.usage_beside_cache(keys.map(|key| count(&event["usage"][key])));
        draft.closed = draft.stop.is_some() && draft.usage.is_some();
        Ok(())
    }

    /// Unsigned reasoning is left out, since most models refuse to read it back.
    fn native(&mut self, _: &Draft) -> Option<Value> {
        let blocks = std::mem::take(&mut self.blocks).into_values().filter_map(|block| match block {
            Block::Text(said) => filled(&said).map(|said| json!({ "text": said })),
            Block::Call(_) => Some(json!({ "toolUse": {} })),
            Block::Reasoning(block) => Some(json!({ "reasoningContent": match block.get("redactedContent") {
                Some(redacted) => json!({ "redactedContent": redacted }),
                None => json!({ "reasoningText": { "text": text(&block["text"]), "signature": block.get("signature")? } }),
            } })),
        });
        let blocks: Vec<_> = blocks.collect();
        blocks.iter().any(|block| block.get("reasoningContent").is_some()).then(|| blocks.into())
    }
}
