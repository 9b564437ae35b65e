//! What a conversation does, in the protocol's terms.

use std::path::Path;

use midwatch_protocol::{ToolResult, one_line};
use midwatch_supervisor::conversation::Standing;
use serde_json::{Value, json};

use crate::view::Call;

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

/// `kind` is `user_message`, `agent_message` or `agent_thought`.
pub fn chunk(kind: &str, words: &str) -> Value {
    json!({"sessionUpdate": format!("{kind}_chunk"), "content": text(words)})
}

pub fn call(call: &Call, cwd: &Path) -> Value {
    let kind = match call.name.as_str() {
        "read" => "read",
        "edit" | "write" => "edit",
        "grep" | "glob" | "tool_search" | "web_search" => "search",
        "shell" => "execute",
        "web_fetch" => "fetch",
        _ => "other",
    };
    let path = call.text("path").map(|path| cwd.join(path).to_string_lossy().into_owned());
    let diff = call
        .change()
        .zip(path.as_ref())
        .map(|((old, new), path)| json!({"type": "diff", "path": path, "oldText": old, "newText": new}));
    json!({
        "sessionUpdate": "tool_call",
        "toolCallId": call.id,
        "title": one_line(&format!("{} {}", call.name, call.subject()), 200),
        "kind": kind,
        "status": "pending",
        "rawInput": call.arguments,
        "locations": Vec::from_iter(path.as_ref().map(|path| json!({"path": path}))),
        "content": Vec::from_iter(diff),
    })
}

pub fn status(id: &str, status: &str) -> Value {
    json!({"sessionUpdate": "tool_call_update", "toolCallId": id, "status": status})
}

/// A change that was made keeps its diff as its content.
pub fn result(result: &ToolResult, is_change: bool) -> Value {
    let mut update = status(&result.call_id, if result.is_error { "failed" } else { "completed" });
    if result.is_error || !is_change {
        update["content"] = json!([{"type": "content", "content": text(&result.text)}]);
    }
    update
}

/// From the todo list as it is kept: a line each, such as `[x] Read the code`.
pub fn plan(todo: &str) -> Value {
    let entry = |line: &str| {
        let (mark, content) = line.split_once("] ")?;
        let status = match mark {
            "[x" => "completed",
            "[>" => "in_progress",
            _ => "pending",
        };
        Some(json!({"content": content, "priority": "medium", "status": status}))
    };
    json!({"sessionUpdate": "plan", "entries": todo.lines().filter_map(entry).collect::<Vec<_>>()})
}

pub fn usage(standing: &Standing) -> Option<Value> {
    let cost = standing.task.as_ref()?.cost_usd.map(|cost| json!({"amount": cost, "currency": "USD"}));
    Some(
        json!({"sessionUpdate": "usage_update", "used": standing.used, "size": standing.window?, "cost": cost}),
    )
}
