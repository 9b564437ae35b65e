//! OpenAI Chat Completions, and the many vendors that nearly follow it.

use std::collections::BTreeMap;

use midwatch_protocol::{Effort, Image, Stop};
use serde_json::{Map, Value};

use super::anthropic::CACHE_MARK;
use super::decoder::{Draft, Parser};
use super::history::{Call, History, Reply, Step};
use super::json::{Array, Object, append, fields, filled, items, text};
use super::{Quirk, Quirks, Target, write_function_tools};
use crate::{Fault, Request};

pub(super) const USAGE: [&str; 3] = ["prompt_tokens", "completion_tokens", "prompt_tokens_details"];
/// A tool message cannot hold images, so a user's message brings them.
pub(super) const IMAGES_FOLLOW: &str = "The images from the tool results:";

pub(super) fn write(
    body: &mut Object<'_>,
    target: &Target<'_>,
    request: &Request<'_>,
    history: &History<'_>,
) {
    let has = |quirk| target.quirks.has(quirk);
    body.put("model", target.id).put("stream", true);
    if !has(Quirk::NoStreamOptions) {
        body.object("stream_options").put("include_usage", true);
    }
    body.maybe("prompt_cache_key", target.cache_key(request));
    write_function_tools(body, request.tools);
    let marks = has(Quirk::ClaudeCacheMarks) && target.is_claude();
    let mut messages =
        Messages { list: body.array("messages"), quirks: target.quirks, marks, after_tool: false };
    if let Some(system) = filled(request.system) {
        messages.say("system", None, system, true);
    }
    for (place, step) in history.steps.iter().enumerate() {
        let recent = place + 2 >= history.steps.len();
        match step {
            Step::User(text) => messages.say("user", None, text, recent),
            Step::Reply(reply) => messages.reply(reply, recent),
        }
    }
    drop(messages);
    let limit = if has(Quirk::MaxCompletionTokens) { "max_completion_tokens" } else { "max_tokens" };
    body.put(limit, request.max_output);
    match target.effort(request) {
        Some(effort) if has(Quirk::NestedEffort) => {
            body.object("reasoning").put("effort", effort.min(Effort::XHigh));
        }
        effort => {
            body.maybe("reasoning_effort", effort.map(|effort| effort.min(Effort::High)));
        }
    }
    if let Some(schema) = target.reply_schema {
        let mut format = body.object("response_format");
        format.put("type", "json_schema").object("json_schema").put("name", "step").put("schema", schema);
    }
}

struct Messages<'a> {
    list: Array<'a>,
    quirks: Quirks,
    /// Whether content is written as parts, which can carry cache marks.
    marks: bool,
    after_tool: bool,
}

impl Messages<'_> {
    fn start(&mut self, role: &str) -> Object<'_> {
        let after_tool = std::mem::replace(&mut self.after_tool, role == "tool");
        if after_tool && role == "user" && self.quirks.has(Quirk::AssistantAfterTool) {
            self.list.object().put("role", "assistant").put("content", "I have the results.");
        }
        let mut message = self.list.object();
        message.put("role", role);
        message
    }

    fn say(&mut self, role: &str, call_id: Option<&str>, text: &str, marked: bool) {
        let marks = self.marks;
        let mut message = self.start(role);
        message.maybe("tool_call_id", call_id);
        if marks {
            let mut parts = message.array("content");
            let mut part = parts.object();
            part.put("type", "text").put("text", text);
            if marked {
                part.raw("cache_control", CACHE_MARK);
            }
        } else {
            message.put("content", text);
        }
    }

    fn reply(&mut self, reply: &Reply<'_>, marked: bool) {
        let native = reply.native.unwrap_or(&Value::Null);
        let required = self.quirks.has(Quirk::ReasoningContentRequired);
        let mut message = self.start("assistant");
        if let Some(thinking) = native["thinking"].as_str() {
            let mut parts = message.array("content");
            parts
                .object()
                .put("type", "thinking")
                .array("thinking")
                .object()
                .put("type", "text")
                .put("text", thinking);
            if let Some(text) = reply.text {
                parts.object().put("type", "text").put("text", text);
            }
        } else {
            message.put("content", reply.text);
        }
        message.maybe("reasoning_content", native["reasoning_content"].as_str().or(required.then_some("")));
        message.maybe("reasoning", native.get("reasoning"));
        message.maybe("reasoning_details", native.get("reasoning_details"));
        write_calls(&mut message, &reply.calls, &native["extra_content"]);
        drop(message);
        for (place, call) in reply.calls.iter().enumerate() {
            self.say("tool", Some(&call.id), &call.result, marked && place + 1 == reply.calls.len());
        }
        if reply.images().next().is_some() {
            write_images(&mut self.start("user"), reply);
        }
    }
}

/// `extras` holds each call's `extra_content`, where Google keeps its signatures.
pub(super) fn write_calls(message: &mut Object<'_>, calls: &[Call<'_>], extras: &Value) {
    if !calls.is_empty() {
        let mut list = message.array("tool_calls");
        for (place, call) in calls.iter().enumerate() {
            let mut entry = list.object();
            entry.put("id", &call.id).put("type", "function");
            entry.maybe("extra_content", extras.get(place).filter(|extra| !extra.is_null()));
            entry.object("function").put("name", call.name).put("arguments", call.arguments);
        }
    }
}

pub(super) fn write_images(message: &mut Object<'_>, reply: &Reply<'_>) {
    let mut parts = message.array("content");
    parts.object().put("type", "text").put("text", IMAGES_FOLLOW);
    for image in reply.images() {
        parts.object().put("type", "image_url").object("image_url").put("url", data_url(image));
    }
}

pub(super) fn data_url(image: &Image) -> String {
    format!("data:{};base64,{}", image.media_type, image.base64)
}

#[derive(Default)]
pub(super) struct Events {
    quirks: Quirks,
    /// From a call's index on the wire to its place.
    places: BTreeMap<u64, usize>,
    extras: BTreeMap<usize, Value>,
    details: Vec<Value>,
    /// Where the reasoning came, and so where it goes back.
    reasoning_field: &'static str,
    refused: bool,
}

impl Events {
    pub fn new(quirks: Quirks) -> Self {
        Self { quirks, ..Self::default() }
    }

    fn call(&mut self, piece: &Value, draft: &mut Draft) {
        let (id, name) = (text(&piece["id"]), text(&piece["function"]["name"]));
        let index = piece["index"].as_u64();
        let known = match index {
            Some(index) => self.places.get(&index).copied(),
            None if name.is_empty() => draft.calls.len().checked_sub(1),
            None => None,
        };
        let continues = |place: &usize| id.is_empty() || [id, ""].contains(&draft.calls[*place].id.as_str());
        let place = known.filter(continues).unwrap_or_else(|| draft.call("", "", String::new()));
        self.places.extend(index.map(|index| (index, place)));
        let call = &mut draft.calls[place];
        for (field, value) in [(&mut call.id, id), (&mut call.name, name)] {
            if field.is_empty() {
                *field = value.into();
            }
        }
        match &piece["function"]["arguments"] {
            whole @ Value::Object(_) => call.arguments = whole.to_string(),
            more => call.arguments += text(more),
        }
        self.extras.extend(piece.get("extra_content").map(|extra| (place, extra.clone())));
    }

    /// Text and summaries come in fragments, with a signature last; encrypted entries come whole.
    fn detail(&mut self, piece: &Value) {
        let key =
            text(&piece["type"]).strip_prefix("reasoning.").filter(|key| matches!(*key, "text" | "summary"));
        let open = self.details.last_mut().filter(|last| {
            last["type"] == piece["type"]
                && last["index"] == piece["index"]
                && text(&last["signature"]).is_empty()
        });
        let (Some(key), Some(last)) = (key, open) else { return self.details.push(piece.clone()) };
        append(last, key, text(&piece[key]));
        for (name, value) in fields(piece).filter(|(name, value)| *name != key && !value.is_null()) {
            last[name] = value.clone();
        }
    }

    fn think(&mut self, field: &'static str, more: &str, draft: &mut Draft) {
        self.reasoning_field = field;
        draft.reasoning += more;
    }
}

impl Parser for Events {
    fn event(&mut self, event: &Value, draft: &mut Draft) -> Result<(), Fault> {
        let choice = &event["choices"][0];
        let delta = &choice["delta"];
        draft.text += text(&delta["content"]);
        for part in items(&delta["content"]) {
            draft.text += text(&part["text"]);
            for thought in items(&part["thinking"]) {
                self.think("thinking", text(&thought["text"]), draft);
            }
        }
        draft.text += text(&delta["refusal"]);
        self.refused |= !text(&delta["refusal"]).is_empty();
        if let Some(field) =
            ["reasoning_content", "reasoning"].into_iter().find(|f| !text(&delta[f]).is_empty())
        {
            self.think(field, text(&delta[field]), draft);
        }
        items(&delta["reasoning_details"]).iter().for_each(|piece| self.detail(piece));
        items(&delta["tool_calls"]).iter().for_each(|piece| self.call(piece, draft));
        // A gateway may repeat the finish reason, and a later "stop" must not hide a cut.
        if matches!(draft.stop, None | Some(Ok(Stop::End))) {
            let reason = text(&choice["finish_reason"]);
            draft.stop_for(if self.refused && !reason.is_empty() { "refusal" } else { reason });
        }
        for usage in [&event["x_groq"]["usage"], &choice["usage"], &event["usage"]] {
            draft.openai_usage(usage, USAGE);
        }
        Ok(())
    }

    fn native(&mut self, draft: &Draft) -> Option<Value> {
        let mut native = Map::new();
        let field = self.reasoning_field;
        if !self.details.is_empty() {
            native.insert("reasoning_details".into(), std::mem::take(&mut self.details).into());
        } else if !field.is_empty() && (field != "reasoning" || self.quirks.has(Quirk::EchoReasoning)) {
            native.insert(field.into(), draft.reasoning.as_str().into());
        }
        if !self.extras.is_empty() {
            let extras = (0..draft.calls.len()).map(|place| self.extras.remove(&place));
            native.insert("extra_content".into(), extras.collect());
        }
        (!native.is_empty()).then(|| native.into())
    }
}
