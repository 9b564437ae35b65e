//! Anthropic Messages, also as Bedrock, Vertex and Foundry serve it.

use std::collections::BTreeMap;

use midwatch_protocol::{Effort, Stop};
use serde_json::{Value, json};

use super::decoder::{Draft, Parser};
use super::history::{History, Piece, Reply, Round};
use super::json::{Array, Object, append, count, filled, text};
use super::{Host, Target};
use crate::{Fault, Request};

pub(super) const CACHE_MARK: &str = r#"{"type":"ephemeral"}"#;

pub(super) fn write(
    body: &mut Object<'_>,
    target: &Target<'_>,
    request: &Request<'_>,
    history: &History<'_>,
) {
    match target.host {
        Host::Bedrock => body.put("anthropic_version", target.api_version.unwrap_or("bedrock-2023-05-31")),
        Host::Vertex => body
            .put("anthropic_version", target.api_version.unwrap_or("vertex-2023-10-16"))
            .put("stream", true),
        _ => body.put("model", target.id).put("stream", true),
    };
    if !request.tools.is_empty() {
        let mut tools = body.array("tools");
        for tool in request.tools {
            tools.object().tool(tool, "input_schema");
        }
    }
    if let Some(system) = filled(request.system) {
        body.array("system")
            .object()
            .put("type", "text")
            .put("text", system)
            .raw("cache_control", CACHE_MARK);
    }
    let rounds = history.rounds();
    let mut messages = body.array("messages");
    for (place, round) in rounds.iter().enumerate() {
        if let Some(reply) = round.reply {
            write_reply(&mut messages.object().put("role", "assistant").array("content"), reply);
        }
        if round.answers() > 0 {
            // The mark before the last finds the previous request's entry, however many blocks came since.
            let marked = (place + 2 >= rounds.len()).then_some(round.answers());
            write_answers(&mut messages.object().put("role", "user").array("content"), round, marked);
        }
    }
    drop(messages);
    body.put("max_tokens", request.max_output);
    if let Some(effort) = target.effort(request) {
        write_effort(body, target, effort, request);
    }
}

pub(super) fn write_effort(
    body: &mut Object<'_>,
    target: &Target<'_>,
    effort: Effort,
    request: &Request<'_>,
) {
    let is = |generation: &str| target.id.contains(generation);
    if is("claude-3") || is("-4-5") || is("-4-1") || is("-4-2025") {
        if let Some(budget) = super::thinking_budget(effort, request) {
            body.object("thinking").put("type", "enabled").put("budget_tokens", budget);
        }
    } else {
        let effort = if effort == Effort::XHigh && is("-4-6") { Effort::High } else { effort };
        body.object("output_config").put("effort", effort);
    }
}

fn write_reply(content: &mut Array<'_>, reply: &Reply<'_>) {
    for piece in reply.pieces(|block| block["type"] == "tool_use") {
        match piece {
            Piece::Native(block) => content.push(block),
            Piece::Text(text) => {
                content.object().put("type", "text").put("text", text);
            }
            Piece::Call(call, _) => {
                let mut block = content.object();
                block
                    .put("type", "tool_use")
                    .put("id", &call.id)
                    .put("name", call.name)
                    .raw("input", call.arguments);
            }
        }
    }
}

/// `marked` counts from 1 to the block that gets a cache mark.
fn write_answers(content: &mut Array<'_>, round: &Round<'_>, marked: Option<usize>) {
    let mut written = 0;
    let mut close = |block: &mut Object<'_>| {
        written += 1;
        if marked == Some(written) {
            block.raw("cache_control", CACHE_MARK);
        }
    };
    for call in round.calls {
        let mut block = content.object();
        block.put("type", "tool_result").put("tool_use_id", &call.id);
        if call.images.is_empty() {
            block.put("content", &call.result);
        } else {
            let mut parts = block.array("content");
            parts.object().put("type", "text").put("text", &call.result);
            for image in call.images {
                let mut part = parts.object();
                let mut source = part.put("type", "image").object("source");
                source.put("type", "base64").put("media_type", &image.media_type).put("data", &image.base64);
            }
        }
        close(block.maybe("is_error", call.is_error.then_some(true)));
    }
    for text in round.texts() {
        close(content.object().put("type", "text").put("text", text));
    }
}

#[derive(Default)]
pub(super) struct Events {
    /// By index. A call leaves only a placeholder here, and its place among the draft's calls.
    blocks: BTreeMap<u64, (Value, Option<usize>)>,
    /// Fresh input, output, cache read and cache write.
    tokens: [Option<u64>; 4],
}

impl Events {
    fn usage(&mut self, usage: &Value, draft: &mut Draft) {
        let keys =
            ["input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
        for (total, key) in self.tokens.iter_mut().zip(keys) {
            *total = count(&usage[key]).or(*total);
        }
        draft.usage_beside_cache(self.tokens);
    }
}

impl Parser for Events {
    fn event(&mut self, event: &Value, draft: &mut Draft) -> Result<(), Fault> {
        let index = event["index"].as_u64().unwrap_or(0);
        let delta = &event["delta"];
        match text(&event["type"]) {
            "message_start" => self.usage(&event["message"]["usage"], draft),
            "content_block_start" => {
                let block = &event["content_block"];
                draft.thinks_unseen = block["type"] == "thinking";
                let entry = if block["type"] == "tool_use" {
                    let whole = block["input"].as_object().is_some_and(|input| !input.is_empty());
                    let arguments = if whole { block["input"].to_string() } else { String::new() };
                    let call = draft.call(text(&block["id"]), text(&block["name"]), arguments);
                    (json!({ "type": "tool_use" }), Some(call))
                } else {
                    draft.text += text(&block["text"]);
                    draft.reasoning += text(&block["thinking"]);
                    (block.clone(), None)
                };
                self.blocks.insert(index, entry);
            }
            "content_block_delta" => {
                draft.text += text(&delta["text"]);
                draft.reasoning += text(&delta["thinking"]);
                match self.blocks.get_mut(&index) {
                    Some((_, Some(call))) => draft.calls[*call].arguments += text(&delta["partial_json"]),
                    Some((block, None)) => {
                        for key in ["text", "thinking", "signature"] {
                            if let Some(more) = delta[key].as_str() {
                                append(block, key, more);
                            }
                        }
                    }
                    None => {}
                }
            }
            "message_delta" => {
                self.usage(&event["usage"], draft);
                draft.stop_for(text(&delta["stop_reason"]));
            }
            "content_block_stop" => draft.thinks_unseen = false,
            "message_stop" => draft.closed = true,
            _ => {}
        }
        Ok(())
    }

    fn native(&mut self, draft: &Draft) -> Option<Value> {
        let cut_off = draft.stop == Some(Ok(Stop::Length));
        let blocks = std::mem::take(&mut self.blocks).into_values().map(|(block, _)| block);
        let blocks: Vec<_> = blocks
            .filter(|block| match text(&block["type"]) {
                "text" => filled(text(&block["text"])).is_some(),
                "thinking" => !(cut_off && text(&block["signature"]).is_empty()),
                kind => matches!(kind, "tool_use" | "redacted_thinking"),
            })
            .collect();
        blocks.iter().any(|block| text(&block["type"]).ends_with("thinking")).then(|| blocks.into())
    }
}
