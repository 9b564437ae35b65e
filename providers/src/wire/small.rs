//! Tool calls for models that cannot make proper ones: read from their text, or forced by a schema.

use std::fmt::Write;

use midwatch_protocol::{Charge, Message, Stop, ToolCall, ToolSpec, Turn};
use serde_json::{Map, Value, json};

use super::json::{fields, filled, items, text};
use crate::{Delta, Fault, FaultKind, Request};

const MARKS: [&str; 4] = ["<tool_call>", "[TOOL_CALLS]", "<|python_tag|>", "<function="];
const MAX_CALLS: usize = 64;

/// Turns calls that the model wrote as text into real ones. Prose that merely mentions a call is left
/// alone: it takes one of the marks that models are trained on, or a reply that is nothing but the call.
pub(crate) fn take_calls_from_text(turn: &mut Turn, tools: &[ToolSpec]) {
    if turn.stop != Stop::End || !turn.calls.is_empty() {
        return;
    }
    let start = MARKS.iter().filter_map(|mark| turn.text.find(mark)).min();
    let (before, written) = turn.text.split_at(start.unwrap_or(0));
    if before.ends_with('`') || before.matches("```").count() % 2 == 1 {
        return;
    }
    let calls = match start {
        Some(_) if written.contains("<function=") => tagged_calls(written, tools),
        Some(_) => marked_calls(written, tools),
        None => {
            let bare = written.trim().trim_start_matches("```json").trim_matches('`');
            serde_json::from_str(bare).ok().and_then(|json| json_calls(&json, tools))
        }
    };
    if let Some(calls) = calls.filter(|calls| (1..=MAX_CALLS).contains(&calls.len())) {
        turn.text.truncate(before.trim_end().len());
        (turn.calls, turn.native) = (calls, None);
    }
}

/// JSON after each mark.
fn marked_calls(mut written: &str, tools: &[ToolSpec]) -> Option<Vec<ToolCall>> {
    let mut calls = Vec::new();
    while let Some(rest) = MARKS.iter().find_map(|mark| written.strip_prefix(mark)) {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        calls.extend(json_calls(&values.next()?.ok()?, tools)?);
        written = rest[values.byte_offset()..].trim_start().trim_start_matches("</tool_call>").trim_start();
    }
    Some(calls)
}

/// One call or a list of them. `None` unless every one names a declared tool.
fn json_calls(json: &Value, tools: &[ToolSpec]) -> Option<Vec<ToolCall>> {
    let one = |call: &Value| {
        let call = call.get("function").filter(|function| function.is_object()).unwrap_or(call);
        let name = call.get("name").or(call.get("tool"))?;
        let tool = tools.iter().find(|tool| *name == *tool.name)?;
        let arguments = ["arguments", "parameters", "args"].into_iter().find_map(|key| call.get(key))?;
        let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned);
        Some(ToolCall { id: String::new(), name: tool.name.clone(), arguments })
    };
    if json.is_array() { items(json).iter().map(one).collect() } else { Some(vec![one(json)?]) }
}

/// `<function=NAME><parameter=KEY>VALUE</parameter></function>`, where only the schema tells text from JSON.
fn tagged_calls(written: &str, tools: &[ToolSpec]) -> Option<Vec<ToolCall>> {
    let one = |written: &str| {
        let (name, body) = written.split_once("</function>")?.0.split_once('>')?;
        let tool = tools.iter().find(|tool| tool.name == name)?;
        let mut arguments: Map<String, Value> = serde_json::from_str(body).unwrap_or_default();
        for parameter in body.split("<parameter=").skip(1) {
            let (key, value) = parameter.split_once("</parameter>")?.0.split_once('>')?;
            let value = value.strip_prefix('\n').unwrap_or(value);
            let value = value.strip_suffix('\n').unwrap_or(value);
            let is_text = tool.parameters["properties"][key]["type"] == "string";
            let typed = serde_json::from_str(value).ok().filter(|_| !is_text);
            arguments.insert(key.into(), typed.unwrap_or_else(|| value.into()));
        }
        Some(ToolCall { id: String::new(), name: name.into(), arguments: Value::from(arguments).to_string() })
    };
    written.split("<function=").skip(1).map(one).collect()
}

/// A request retold without tools: each reply is one JSON object, which the server decodes against
/// `schema`, so that a call of an unknown tool or with wrong arguments cannot be produced.
pub(crate) struct Constrained {
    system: String,
    messages: Vec<Message>,
    pub schema: Value,
}

impl Constrained {
    pub fn new(request: &Request<'_>) -> Self {
        let mut system = format!(
            "{}\n\nReply with one JSON object: {{\"tool\":NAME,\"arguments\":{{...}}}} to use a tool, or \
             {{\"answer\":TEXT}} when the task is done. The tools:",
            request.system
        );
        let closed = |properties: Value| {
            let required: Vec<_> = fields(&properties).map(|(key, _)| key).collect();
            json!({ "type": "object", "required": required, "additionalProperties": false, "properties": properties })
        };
        let mut choices = Vec::new();
        for ToolSpec { name, description, parameters } in request.tools {
            let keys: Vec<_> = fields(&parameters["properties"]).map(|(key, _)| key.as_str()).collect();
            write!(system, "\n- {name}({}): {description}", keys.join(", ")).unwrap_or_default();
            choices.push(closed(json!({ "tool": { "const": name }, "arguments": parameters })));
        }
        choices.push(closed(json!({ "answer": { "type": "string" } })));
        let messages = request.messages.iter().map(retell).collect();
        Self { system, messages, schema: json!({ "anyOf": choices }) }
    }

    pub fn request<'a>(&'a self, original: &Request<'a>) -> Request<'a> {
        Request { system: &self.system, tools: &[], messages: &self.messages, ..*original }
    }

    /// The turn that the JSON in `turn` stands for.
    pub fn read(
        mut turn: Turn,
        tools: &[ToolSpec],
        on_delta: &mut dyn FnMut(Delta<'_>),
    ) -> Result<Turn, Fault> {
        let said = std::mem::take(&mut turn.text);
        turn.native = None;
        if turn.stop != Stop::End {
            return Ok(turn);
        }
        let json = serde_json::from_str::<Value>(&said).unwrap_or_default();
        if json["answer"].is_string() {
            turn.text = text(&json["answer"]).into();
            on_delta(Delta::Text(&turn.text));
        } else if let Some(calls) = json_calls(&json, tools) {
            turn.calls = calls;
        } else {
            let billed =
                turn.usage.map_or(Charge::Unknown, |usage| Charge::Used { usage, cost: turn.cost_usd });
            let problem =
                "the reply ignored its schema; if this goes on, set constrained = false for the model";
            return Err(Fault::new(FaultKind::BadGeneration, problem).billed(billed));
        }
        Ok(turn)
    }
}

fn retell(message: &Message) -> Message {
    match message {
        Message::User(text) => Message::User(text.clone()),
        Message::Tool(result) => Message::User(format!("Result of {}:\n{}", result.name, result.text)),
        Message::Assistant(turn) => {
            let calls = turn.calls.iter().map(|call| {
                let arguments = serde_json::from_str(&call.arguments).unwrap_or_else(|_| json!({}));
                json!({ "tool": call.name, "arguments": arguments })
            });
            let answer =
                filled(&turn.text).filter(|_| turn.calls.is_empty()).map(|text| json!({ "answer": text }));
            let lines: Vec<_> = calls.chain(answer).map(|step| step.to_string()).collect();
            Message::Assistant(Turn { text: lines.join("\n"), ..Turn::default() })
        }
    }
}
