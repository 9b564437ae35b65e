//! A tool call as a person needs to see it.

use midwatch_protocol::ToolCall;
use serde_json::Value;

#[derive(Debug, Clone)]
pub struct Call {
    pub id: String,
    /// For a call through `tool_call`, the tool that it reaches.
    pub name: String,
    pub arguments: Value,
}

impl Call {
    pub fn of(call: &ToolCall) -> Self {
        let mut arguments =
            serde_json::from_str(&call.arguments).unwrap_or_else(|_| Value::from(&*call.arguments));
        let mut name = call.name.clone();
        if let Some(inner) = arguments["name"].as_str().filter(|_| name == "tool_call") {
            (name, arguments) = (inner.into(), arguments["arguments"].clone());
        }
        Self { id: call.id.clone(), name, arguments }
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.arguments[key].as_str()
    }

    /// The argument that says most about it.
    pub fn subject(&self) -> String {
        let keys = ["command", "pattern", "path", "url", "query", "question", "prompt", "name"];
        match (keys.iter().find_map(|key| self.text(key)), &self.arguments) {
            (Some(main), _) => main.into(),
            (None, Value::Object(all))
                if all.is_empty() || self.name.starts_with("plan_") || self.name == "todo_list" =>
            {
                String::new()
            }
            (None, Value::Null) => String::new(),
            (None, all) => all.to_string(),
        }
    }

    /// The text that it replaces in a file, unless it writes all of it, and the new text.
    pub fn change(&self) -> Option<(Option<&str>, &str)> {
        match self.name.as_str() {
            "edit" => Some((Some(self.text("old")?), self.text("new")?)),
            "write" => Some((None, self.text("content")?)),
            _ => None,
        }
    }
}
