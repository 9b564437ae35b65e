//! Ollama's own chat API, the only one of its routes on which a request can set the window.

use midwatch_protocol::{Effort, Usage};
use serde_json::{Value, json};

use super::decoder::{Draft, Parser};
use super::history::{History, Reply};
use super::json::{Array, Object, count, filled, items, text};
use super::{Target, write_function_tools, write_messages};
use crate::{Fault, Request};

pub(super) fn write(
    body: &mut Object<'_>,
    target: &Target<'_>,
    request: &Request<'_>,
    history: &History<'_>,
) {
    body.put("model", target.id).put("stream", true);
    // Asks for an error, rather than a prompt that is cut in silence.
    body.put("truncate", false).put("shift", false);
    write_function_tools(body, request.tools);
    write_messages(body, request, history, write_reply);
    body.object("options").put("num_ctx", target.window).put("num_predict", request.max_output);
    match target.effort(request) {
        Some(effort) if target.id.contains("gpt-oss") => body.put("think", effort.min(Effort::High)),
        effort => body.maybe("think", effort.map(|effort| effort > Effort::Low)),
    };
    body.maybe("format", target.reply_schema);
}

fn write_reply(messages: &mut Array<'_>, reply: &Reply<'_>) {
    let mut message = messages.object();
    message.put("role", "assistant").put("content", reply.text.unwrap_or_default());
    message.maybe("thinking", reply.native.and_then(|native| native["thinking"].as_str()));
    if !reply.calls.is_empty() {
        let mut calls = message.array("tool_calls");
        for call in &reply.calls {
            calls.object().object("function").put("name", call.name).raw("arguments", call.arguments);
        }
    }
    drop(message);
    for call in &reply.calls {
        let images: Vec<_> = call.images.iter().map(|image| &image.base64).collect();
        let mut message = messages.object();
        message.put("role", "tool").put("tool_name", call.name).put("content", &call.result);
        message.maybe("images", Some(images).filter(|images| !images.is_empty()));
    }
}

pub(super) struct Events;

impl Parser for Events {
    fn event(&mut self, event: &Value, draft: &mut Draft) -> Result<(), Fault> {
        let message = &event["message"];
        draft.text += text(&message["content"]);
        draft.reasoning += text(&message["thinking"]);
        for call in items(&message["tool_calls"]) {
            let function = &call["function"];
            draft.call(text(&call["id"]), text(&function["name"]), function["arguments"].to_string());
        }
        if event["done"] == true {
            draft.stop_for(filled(text(&event["done_reason"])).unwrap_or("stop"));
            draft.usage = count(&event["prompt_eval_count"]).map(|input_tokens| {
                let output_tokens = count(&event["eval_count"]).unwrap_or(0);
                Usage { input_tokens, output_tokens, ..Usage::default() }
            });
            draft.closed = true;
        }
        Ok(())
    }

    fn native(&mut self, draft: &Draft) -> Option<Value> {
        filled(&draft.reasoning).map(|thinking| json!({ "thinking": thinking }))
    }
}
