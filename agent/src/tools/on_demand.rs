//! The way to tools that are not declared, and the two that every task has.

use async_trait::async_trait;
use midwatch_protocol::ToolSpec;
use serde_json::{Value, json};

use super::{DECLARED, Then, Tool, ToolContext, ToolError, ToolOutput, spec, text};

const MATCHES_SHOWN: usize = 5;

/// Calls to it are unwrapped when they are parsed, so the real tool meets the same pipeline.
pub(super) fn caller() -> ToolSpec {
    let properties = json!({"name": {"type": "string"}, "arguments": {"type": "object"}});
    spec("tool_call", "Call a tool that is not listed here.", 1, properties)
}

pub(super) struct ToolSearch(ToolSpec);

impl ToolSearch {
    pub fn new() -> Self {
        Self(spec("tool_search", "Find more tools by keywords.", 1, json!({"query": {"type": "string"}})))
    }
}

#[async_trait(?Send)]
impl Tool for ToolSearch {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn read_only(&self) -> bool {
        true
    }

    async fn run(&self, arguments: Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        let query = text(&arguments, "query").to_lowercase();
        let words: Vec<_> =
            query.split(|c: char| !c.is_alphanumeric()).filter(|word| word.len() > 1).collect();
        let score = |spec: &ToolSpec| {
            let (name, description) = (spec.name.to_lowercase(), spec.description.to_lowercase());
            let hits = |text: &str| words.iter().filter(|word| text.contains(**word)).count();
            100 * usize::from(name == query) + 3 * hits(&name) + hits(&description)
        };
        let specs = || context.tools.specs().skip(DECLARED);
        let mut found: Vec<_> =
            specs().map(|spec| (score(spec), spec)).filter(|(score, _)| *score > 0).collect();
        if found.is_empty() {
            let names: Vec<_> = specs().map(|spec| spec.name.as_str()).collect();
            return Ok(format!("Nothing matches. The other tools are: {}", names.join(", ")).into());
        }
        found.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
        let describe =
            |(_, spec): &(_, &ToolSpec)| format!("{}: {}\n{}", spec.name, spec.description, spec.parameters);
        Ok(found.iter().take(MATCHES_SHOWN).map(describe).collect::<Vec<_>>().join("\n\n").into())
    }
}

pub(super) struct GiveUp(ToolSpec);

impl GiveUp {
    pub fn new() -> Self {
        let description =
            "End the task as failed, when it cannot be done. Say what you tried and what blocks it.";
        Self(spec("give_up", description, 1, json!({"reason": {"type": "string"}})))
    }
}

#[async_trait(?Send)]
impl Tool for GiveUp {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn run(&self, arguments: Value, _: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        let reason = Some(text(&arguments, "reason").trim()).filter(|reason| !reason.is_empty());
        let then = Then::GiveUp(reason.unwrap_or("the model gave no reason").into());
        Ok(ToolOutput { then, .."The task has ended as failed.".into() })
    }
}

pub(super) struct Ask(ToolSpec);

impl Ask {
    pub fn new() -> Self {
        let description = "Ask the user a question that you cannot settle. The task waits for the answer.";
        Self(spec("ask", description, 1, json!({"question": {"type": "string"}})))
    }
}

#[async_trait(?Send)]
impl Tool for Ask {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn question(&self, arguments: &Value) -> Option<String> {
        Some(text(arguments, "question").trim().to_owned()).filter(|question| !question.is_empty())
    }

    async fn run(&self, _: Value, _: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        Err(ToolError::failed("The question is empty."))
    }
}
