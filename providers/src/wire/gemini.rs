//! Google's generateContent, also as Vertex serves it.

use midwatch_protocol::{Effort, Stop, Usage};
use serde_json::{Value, json};

use super::Target;
use super::chat::IMAGES_FOLLOW;
use super::decoder::{Draft, Parser};
use super::history::{History, Piece, Reply, Step};
use super::json::{Array, Object, append, count, filled, items, text};
use crate::{Fault, Request};

/// Google's stand-in for the signature of a call that the model did not make.
const UNSIGNED: &str = "skip_thought_signature_validator";

pub(super) fn write(
    body: &mut Object<'_>,
    target: &Target<'_>,
    request: &Request<'_>,
    history: &History<'_>,
) {
    if let Some(system) = filled(request.system) {
        body.object("systemInstruction").array("parts").object().put("text", system);
    }
    if !request.tools.is_empty() {
        let mut tools = body.array("tools");
        let mut group = tools.object();
        let mut functions = group.array("functionDeclarations");
        for tool in request.tools {
            functions.object().tool(tool, "parametersJsonSchema");
        }
    }
    let mut contents = body.array("contents");
    for step in &history.steps {
        match step {
            Step::User(text) => {
                contents.object().put("role", "user").array("parts").object().put("text", text);
            }
            Step::Reply(reply) => write_reply(&mut contents, reply),
        }
    }
    drop(contents);
    let mut config = body.object("generationConfig");
    let mut thinking = config.put("maxOutputTokens", request.max_output).object("thinkingConfig");
    // The summaries also show that a long thought has not stalled.
    thinking.put("includeThoughts", true);
    match target.effort(request).map(|effort| effort.min(Effort::High)) {
        Some(effort) if target.id.contains("gemini-2") => {
            thinking.put("thinkingBudget", 1024 << (2 * effort as u32))
        }
        effort => thinking.maybe("thinkingLevel", effort.map(|effort| effort.as_str().to_uppercase())),
    };
}

fn write_reply(contents: &mut Array<'_>, reply: &Reply<'_>) {
    let mut ids = Vec::new();
    let mut content = contents.object();
    let mut parts = content.put("role", "model").array("parts");
    for piece in reply.pieces(|part| part.get("functionCall").is_some()) {
        match piece {
            Piece::Native(part) => parts.push(part),
            Piece::Text(text) => {
                parts.object().put("text", text);
            }
            Piece::Call(call, native) => {
                let id = native["functionCall"].get("id").map(|_| &call.id);
                let stand_in = (ids.is_empty() && native.is_null()).then_some(UNSIGNED);
                let mut part = parts.object();
                part.object("functionCall")
                    .maybe("id", id)
                    .put("name", call.name)
                    .raw("args", call.arguments);
                part.maybe("thoughtSignature", native["thoughtSignature"].as_str().or(stand_in));
                ids.push(id);
            }
        }
    }
    drop(parts);
    drop(content);
    if !ids.is_empty() {
        let mut content = contents.object();
        let mut parts = content.put("role", "user").array("parts");
        for (call, id) in reply.calls.iter().zip(ids) {
            let mut part = parts.object();
            let mut response = part.object("functionResponse");
            let key = if call.is_error { "error" } else { "output" };
            response.maybe("id", id).put("name", call.name).object("response").put(key, &call.result);
        }
    }
    if reply.images().next().is_some() {
        let mut content = contents.object();
        let mut parts = content.put("role", "user").array("parts");
        parts.object().put("text", IMAGES_FOLLOW);
        for image in reply.images() {
            parts.object().object("inlineData").put("mimeType", &image.media_type).put("data", &image.base64);
        }
    }
}

#[derive(Default)]
pub(super) struct Events {
    parts: Vec<Value>,
}

impl Events {
    fn part(&mut self, part: &Value, draft: &mut Draft) {
        let signature = part["thoughtSignature"].as_str();
        let said = text(&part["text"]);
        let thought = part["thought"] == true;
        *(if thought { &mut draft.reasoning } else { &mut draft.text }) += said;
        if let Some(call) = part.get("functionCall") {
            draft.call(text(&call["id"]), text(&call["name"]), call["args"].to_string());
            let id = filled(text(&call["id"])).map_or_else(|| json!({}), |id| json!({ "id": id }));
            self.parts.push(json!({ "functionCall": id, "thoughtSignature": signature }));
        } else if signature.is_some() {
            let mut part = part.clone();
            append(&mut part, "text", "");
            self.parts.push(part);
        } else if !thought && !said.is_empty() {
            match self.parts.last_mut().filter(|last| last.get("thoughtSignature").is_none()) {
                Some(last) => append(last, "text", said),
                None => self.parts.push(json!({ "text": said })),
            }
        }
    }
}

impl Parser for Events {
    fn event(&mut self, event: &Value, draft: &mut Draft) -> Result<(), Fault> {
        let candidate = &event["candidates"][0];
        items(&candidate["content"]["parts"]).iter().for_each(|part| self.part(part, draft));
        draft.stop_for(text(&candidate["finishReason"]));
        if event["promptFeedback"].get("blockReason").is_some() {
            draft.stop = Some(Ok(Stop::Refusal));
        }
        let tokens = |key: &str| count(&event["usageMetadata"][key]);
        if let Some(input_tokens) = tokens("promptTokenCount") {
            draft.usage = Some(Usage {
                input_tokens,
                output_tokens: tokens("candidatesTokenCount").unwrap_or(0)
                    + tokens("thoughtsTokenCount").unwrap_or(0),
                cache_read_tokens: tokens("cachedContentTokenCount").unwrap_or(0),
                cache_write_tokens: 0,
            });
        }
        Ok(())
    }

    fn native(&mut self, _: &Draft) -> Option<Value> {
        let needed = self.parts.iter().any(|part| part.get("thoughtSignature").is_some());
        needed.then(|| std::mem::take(&mut self.parts).into())
    }
}
