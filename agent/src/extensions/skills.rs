//! The tool that finds a skill and loads its text.

use async_trait::async_trait;
use midwatch_protocol::{ToolSpec, one_line, printable};
use serde_json::{Value, json};

use super::library::named;
use super::page::Page;
use crate::{Tool, ToolContext, ToolError, ToolOutput, text, tool_spec};

const SHOWN: usize = 20;

struct Skills {
    spec: ToolSpec,
    pages: Vec<Page>,
}

pub(super) fn tool(mut pages: Vec<Page>) -> Box<dyn Tool> {
    let string = json!({"type": "string"});
    let about = "Load a skill by name, or search them by query. Skills are instructions for a kind of work, such as \
        to commit, review code or security, bump dependencies, hunt a flaky test, or plan a large task.";
    pages.retain(|page| !page.is_manual);
    let spec =
        tool_spec("skill_load", about, 0, json!({"name": string, "arguments": string, "query": string}));
    Box::new(Skills { spec, pages })
}

#[async_trait(?Send)]
impl Tool for Skills {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn read_only(&self) -> bool {
        true
    }

    async fn run(&self, arguments: Value, _: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        let name = text(&arguments, "name");
        if let Some(page) = named(&self.pages, name) {
            return Ok(printable(&page.with_its_files(text(&arguments, "arguments"))).into());
        }
        let list = listing(&self.pages, &format!("{name} {}", text(&arguments, "query")));
        match name {
            "" => Ok(list.into()),
            _ => Err(ToolError::Failed(format!("There is no skill of that name. The nearest are:\n{list}"))),
        }
    }
}

/// The pages that best fit `query`, a line each.
pub(super) fn listing(pages: &[Page], query: &str) -> String {
    let (query, mut lines) = (query.to_lowercase(), Vec::new());
    lines.extend(pages.iter().map(|page| format!("{}: {}", page.name, one_line(&page.description, 300))));
    lines.sort_by_cached_key(|line| {
        let line = line.to_lowercase();
        std::cmp::Reverse(query.split_whitespace().filter(|word| line.contains(word)).count())
    });
    lines.truncate(SHOWN);
    lines.join("\n")
}
