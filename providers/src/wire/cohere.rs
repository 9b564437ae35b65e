//! Cohere's v2 chat.

use midwatch_protocol::Usage;
use serde_json::{Value, json};

use super::chat::{write_calls, write_images};
use super::decoder::{Draft, Parser};
use super::history::{History, Reply};
use super::json::{Array, Object, count, filled, text};
use super::{Target, write_function_tools, write_messages};
use crate::{Fault, Request};

pub(super) fn write(
    body: &mut Object<'_>,
    target: &Target<'_>,
    request: &Request<'_>,
    history: &History<'_>,
) {
    body.put("model", target.id).put("stream", true);
    write_function_tools(body, request.tools);
    write_messages(body, request, history, write_reply);
    body.put("max_tokens", request.max_output);
    if let Some(budget) = target.effort(request).and_then(|effort| super::thinking_budget(effort, request)) {
        body.object("thinking").put("type", "enabled").put("token_budget", budget);
    }
}

fn write_reply(messages: &mut Array<'_>, reply: &Reply<'_>) {
    let native = reply.native.unwrap_or(&Value::Null);
    let mut message = messages.object();
    message.put("role", "assistant");
    if let Some(thinking) = native["thinking"].as_str() {
        let mut parts = message.array("content");
        parts.object().put("type", "thinking").put("thinking", thinking);
        if let Some(text) = reply.text {
            parts.object().put("type", "text").put("text", text);
        }
    } else if reply.calls.is_empty() {
        message.maybe("content", reply.text);
    } else {
        // Words beside calls are a plan here.
        message.maybe("tool_plan", native["tool_plan"].as_str().or(reply.text));
    }
    write_calls(&mut message, &reply.calls, &Value::Null);
    drop(message);
    for call in &reply.calls {
        messages.object().put("role", "tool").put("tool_call_id", &call.id).put("content", &call.result);
    }
    if reply.images().next().is_some() {
        write_images(messages.object().put("role", "user"), reply);
    }
}

#[derive(Default)]
pub(super) struct Events {
    /// Whether the reasoning came as a plan rather than as thinking.
    planned: bool,
}

impl Parser for Events {
    fn event(&mut self, event: &Value, draft: &mut Draft) -> Result<(), Fault> {
        let message = &event["delta"]["message"];
        let function = &message["tool_calls"]["function"];
        match text(&event["type"]) {
            "content-start" | "content-delta" => {
                draft.text += text(&message["content"]["text"]);
                draft.reasoning += text(&message["content"]["thinking"]);
            }
            "tool-plan-delta" => {
                self.planned = true;
                draft.reasoning += text(&message["tool_plan"]);
            }
            "tool-call-start" => {
                let id = text(&message["tool_calls"]["id"]);
                draft.call(id, text(&function["name"]), text(&function["arguments"]).into());
            }
            "tool-call-delta" => {
                let place =
                    event["index"].as_u64().map(|index| index as usize).filter(|at| *at < draft.calls.len());
                if let Some(place) = place.or(draft.calls.len().checked_sub(1)) {
                    draft.calls[place].arguments += text(&function["arguments"]);
                }
            }
            "message-end" => {
                let usage = &event["delta"]["usage"];
                let read = |tokens: &Value, cache_read_tokens| {
                    let (input_tokens, output_tokens) =
                        (count(&tokens["input_tokens"])?, count(&tokens["output_tokens"])?);
                    Some(Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens: 0 })
                };
                draft.billable = read(&usage["billed_units"], 0);
                draft.usage =
                    read(&usage["tokens"], count(&usage["cached_tokens"]).unwrap_or(0)).or(draft.billable);
                draft.stop_for(text(&event["delta"]["finish_reason"]));
                draft.closed = true;
            }
            _ => {}
        }
        Ok(())
    }

    fn native(&mut self, draft: &Draft) -> Option<Value> {
        filled(&draft.reasoning)
            .map(|said| json!({ if self.planned { "tool_plan" } else { "thinking" }: said }))
    }
}
