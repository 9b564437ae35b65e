//! The todo list and plan mode. Both are kept in the journal.

use async_trait::async_trait;
use midwatch_agent::{PLANNING, Tool, ToolContext, ToolError, ToolOutput, text, tool_spec};
use midwatch_protocol::{ToolSpec, one_line};
use serde_json::{Value, json};

const TODO: &str = "todo";
const MOST_ITEMS: usize = 100;

struct Planning {
    spec: ToolSpec,
    act: fn(&Value, &ToolContext<'_>) -> Result<ToolOutput, ToolError>,
}

pub(crate) fn tools() -> [Box<dyn Tool>; 3] {
    let status = json!({"type": "string", "enum": ["pending", "in_progress", "done"]});
    let item = json!({"type": "object", "properties": {"text": {"type": "string"}, "status": status}, "required": ["text"]});
    let list = "Keep a todo list of your steps. Give items to replace the list, or nothing to see it.";
    let begin = "Enter plan mode: until plan_end, only tools that look will run.";
    let end = "Leave plan mode with your plan, which the user can read.";
    [
        Planning {
            spec: tool_spec("todo_list", list, 0, json!({"items": {"type": "array", "items": item}})),
            act: todo_list,
        },
        Planning { spec: tool_spec("plan_begin", begin, 0, json!({})), act: plan_begin },
        Planning { spec: tool_spec("plan_end", end, 1, json!({"plan": {"type": "string"}})), act: plan_end },
    ]
    .map(|tool| Box::new(tool) as _)
}

#[async_trait(?Send)]
impl Tool for Planning {
    has_spec!();

    fn suits_planning(&self) -> bool {
        true
    }

    async fn run(&self, arguments: Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        (self.act)(&arguments, context)
    }
}

fn todo_list(arguments: &Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
    let Some(items) = arguments["items"].as_array() else { return Ok(context.kept(TODO).into()) };
    if items.len() > MOST_ITEMS {
        return Err(ToolError::Failed(format!(
            "The list is unchanged: it holds at most {MOST_ITEMS} items."
        )));
    }
    let line = |item: &Value| {
        let mark = match text(item, "status") {
            "done" => 'x',
            "in_progress" => '>',
            _ => ' ',
        };
        format!("[{mark}] {}", one_line(text(item, "text"), 300))
    };
    let list = items.iter().map(line).collect::<Vec<_>>().join("\n");
    Ok(ToolOutput { keep: Some((TODO, list.clone())), ..list.into() })
}

fn plan_begin(_: &Value, _: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
    let text = "Plan mode is on. Read and search, then call plan_end {plan}.";
    Ok(ToolOutput { keep: Some((PLANNING, "on".into())), ..text.into() })
}

fn plan_end(arguments: &Value, _: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
    let note = Some(format!("its plan: {}", text(arguments, "plan")));
    Ok(ToolOutput {
        keep: Some((PLANNING, String::new())),
        note,
        .."Plan mode is off. Carry the plan out.".into()
    })
}
