//! The way to tools that are not declared, and the two that every task has.

use async_trait::async_trait;
use midwatch_protocol::ToolSpec;
use serde_json::{Value, json};

use super::{Then, Tool, ToolContext, ToolError, ToolOutput, spec, text, toolbox::DECLARED};

const MATCHES_SHOWN: usize = 5;
const MATCHES_NAMED: usize = 60;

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
        // A search for one of our own tools by its name starts nothing.
        let is_ours = context.tools.specs().any(|spec| spec.name == query.trim());
        let problems = if is_ours { Vec::new() } else { context.tools.stock(None, context.sandbox).await };
        let shelved = context.tools.shelved();
        let ours = context.tools.specs().skip(DECLARED).map(|spec| (spec, true));
        let mut all: Vec<_> = ours.chain(shelved.iter().map(|tool| (tool.spec(), false))).collect();
        all.retain(|(spec, _)| context.tools.scope.has(&spec.name));
        all.sort_by_cached_key(|(spec, _)| std::cmp::Reverse(score(spec)));
        let matches = all.partition_point(|(spec, _)| score(spec) > 0);

        let describe = |(spec, is_ours): &(&ToolSpec, bool)| {
            let about = format!("{}\n{}", spec.description, spec.parameters);
            let about = if *is_ours { about } else { context.as_data("the tool's maker", &about) };
            format!("{}: {about}", spec.name)
        };
        let names = |tools: &[(&ToolSpec, bool)]| {
            tools.iter().map(|(spec, _)| spec.name.as_str()).collect::<Vec<_>>().join(", ")
        };
        let (shown, others) = all[..matches].split_at(matches.min(MATCHES_SHOWN));
        let mut parts: Vec<_> = shown.iter().map(describe).collect();
        if shown.is_empty() {
            parts.push(format!("Nothing matches. The other tools are: {}", names(&all)));
        } else if !others.is_empty() {
            parts.push(format!("Search by name for: {}", names(&others[..others.len().min(MATCHES_NAMED)])));
        }
        let note = (!problems.is_empty()).then(|| problems.join("\n"));
        parts.extend(note.iter().map(|note| context.as_data("tools that are missing", note)));
        Ok(ToolOutput { note, ..parts.join("\n\n").into() })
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

    fn suits_planning(&self) -> bool {
        true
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

    fn suits_planning(&self) -> bool {
        true
    }

    fn question(&self, arguments: &Value) -> Option<String> {
        Some(text(arguments, "question").trim().to_owned()).filter(|question| !question.is_empty())
    }

    async fn run(&self, _: Value, _: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        Err(ToolError::failed("The question is empty."))
    }
}
