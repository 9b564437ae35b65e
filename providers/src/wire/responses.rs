//! OpenAI Responses, with nothing stored at the provider.

use std::collections::BTreeMap;

use midwatch_protocol::{Effort, Stop};
use serde_json::{Value, json};

use super::Target;
use super::chat::data_url;
use super::decoder::{Draft, Parser};
use super::history::{History, Piece, Reply, Step};
use super::json::{Array, Object, filled, items, text};
use crate::{Fault, FaultKind, Request};

const USAGE: [&str; 3] = ["input_tokens", "output_tokens", "input_tokens_details"];

pub(super) fn write(
    body: &mut Object<'_>,
    target: &Target<'_>,
    request: &Request<'_>,
    history: &History<'_>,
) {
    body.put("model", target.id).put("stream", true).put("store", false);
    body.put("include", ["reasoning.encrypted_content"]).maybe("instructions", filled(request.system));
    body.maybe("prompt_cache_key", target.cache_key(request));
    if !request.tools.is_empty() {
        let mut tools = body.array("tools");
        for tool in request.tools {
            tools.object().put("type", "function").tool(tool, "parameters").put("strict", false);
        }
    }
    let mut input = body.array("input");
    for step in &history.steps {
        match step {
            Step::User(text) => say(&mut input, "user", text),
            Step::Reply(reply) => write_reply(&mut input, reply),
        }
    }
    drop(input);
    // The least that it accepts.
    body.put("max_output_tokens", request.max_output.max(16));
    if let Some(effort) = target.effort(request) {
        let most = if target.id.contains("gpt-") && !target.id.contains("oss") {
            Effort::XHigh
        } else {
            Effort::High
        };
        body.object("reasoning").put("effort", effort.min(most));
    }
}

fn say(input: &mut Array<'_>, role: &str, text: &str) {
    input.object().put("type", "message").put("role", role).put("content", text);
}

fn write_reply(input: &mut Array<'_>, reply: &Reply<'_>) {
    for piece in reply.pieces(|item| item["type"] == "function_call") {
        match piece {
            Piece::Native(item) => input.push(item),
            Piece::Text(text) => say(input, "assistant", text),
            Piece::Call(call, item) => {
                let mut entry = input.object();
                entry.put("type", "function_call").maybe("id", item["id"].as_str()).put("call_id", &call.id);
                entry.put("name", call.name).put("arguments", call.arguments);
            }
        }
    }
    for call in &reply.calls {
        let mut entry = input.object();
        entry.put("type", "function_call_output").put("call_id", &call.id);
        if call.images.is_empty() {
            entry.put("output", &call.result);
            continue;
        }
        let mut parts = entry.array("output");
        parts.object().put("type", "input_text").put("text", &call.result);
        for image in call.images {
            parts.object().put("type", "input_image").put("image_url", data_url(image)).put("detail", "auto");
        }
    }
}

#[derive(Default)]
pub(super) struct Events {
    /// The finished items by output index, since their ids can change from one event to the next.
    items: BTreeMap<u64, Value>,
    /// From the output index of a call to its place.
    places: BTreeMap<u64, usize>,
    refused: bool,
}

impl Events {
    fn call(&mut self, index: u64, item: &Value, draft: &mut Draft) {
        let place = *self.places.entry(index).or_insert_with(|| draft.call("", "", String::new()));
        let call = &mut draft.calls[place];
        for (field, key) in
            [(&mut call.id, "call_id"), (&mut call.name, "name"), (&mut call.arguments, "arguments")]
        {
            if let Some(value) = filled(text(&item[key])) {
                *field = value.into();
            }
        }
    }

    fn done(&mut self, index: u64, item: &Value, draft: &mut Draft) {
        draft.thinks_unseen = false;
        let kept = match text(&item["type"]) {
            "function_call" => {
                self.call(index, item, draft);
                json!({ "type": "function_call", "id": item["id"] })
            }
            "message" | "reasoning" => item.clone(),
            _ => return,
        };
        self.items.insert(index, kept);
    }

    fn close(&mut self, response: &Value, draft: &mut Draft) {
        if self.items.is_empty() {
            (0..).zip(items(&response["output"])).for_each(|(index, item)| self.done(index, item, draft));
        }
        if draft.text.is_empty() {
            let messages = self.items.values().filter(|item| item["type"] == "message");
            draft.text =
                messages.flat_map(|item| items(&item["content"])).map(|part| text(&part["text"])).collect();
        }
        draft.openai_usage(&response["usage"], USAGE);
        draft.closed = true;
    }
}

impl Parser for Events {
    fn event(&mut self, event: &Value, draft: &mut Draft) -> Result<(), Fault> {
        let index = event["output_index"].as_u64().unwrap_or(self.items.len() as u64);
        let (item, response) = (&event["item"], &event["response"]);
        match text(&event["type"]).trim_start_matches("response.") {
            "output_text.delta" => draft.text += text(&event["delta"]),
            "refusal.delta" => {
                self.refused = true;
                draft.text += text(&event["delta"]);
            }
            "reasoning_summary_text.delta" | "reasoning_text.delta" => {
                draft.reasoning += text(&event["delta"])
            }
            "output_item.added" if item["type"] == "function_call" => self.call(index, item, draft),
            "output_item.added" => draft.thinks_unseen = item["type"] == "reasoning",
            "function_call_arguments.delta" => {
                if let Some(place) = self.places.get(&index) {
                    draft.calls[*place].arguments += text(&event["delta"]);
                }
            }
            "output_item.done" => self.done(index, item, draft),
            "completed" | "incomplete" => {
                self.close(response, draft);
                let whole = event["type"] == "response.completed" && response["status"] != "incomplete";
                let refused = self.refused || response["incomplete_details"]["reason"] == "content_filter";
                draft.stop = Some(Ok(if refused {
                    Stop::Refusal
                } else if whole {
                    Stop::End
                } else {
                    Stop::Length
                }));
            }
            "failed" => {
                return Err(Fault::new(FaultKind::Overloaded, "the reply failed, with no reason given"));
            }
            _ => {}
        }
        Ok(())
    }

    fn native(&mut self, _: &Draft) -> Option<Value> {
        let mut kept: Vec<_> = std::mem::take(&mut self.items).into_values().collect();
        // Reasoning is refused without the item that followed it, and cannot be found by its id alone.
        while kept.pop_if(|last| last["type"] == "reasoning").is_some() {}
        let is_empty = |item: &Value| {
            item["type"] == "reasoning"
                && item["encrypted_content"].is_null()
                && items(&item["content"]).is_empty()
        };
        if kept.iter().any(is_empty) {
            kept.retain(|item| !is_empty(item));
            kept.iter_mut()
                .filter(|item| item["type"] == "function_call")
                .for_each(|item| item["id"] = Value::Null);
        }
        kept.iter().any(|item| item["type"] == "reasoning" || !item["phase"].is_null()).then(|| kept.into())
    }
}
