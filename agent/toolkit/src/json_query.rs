//! Picks values out of a JSON file.

use async_trait::async_trait;
use midwatch_agent::{Subject, Tool, ToolContext, ToolError, ToolOutput, text, tool_spec};
use midwatch_protocol::ToolSpec;
use serde_json::{Value, json};
use serde_json_path::JsonPath;

const LONGEST_QUERY: usize = 500;
/// Parsing takes time that doubles with each level of nesting, and each descent multiplies the matches.
const MOST_BRACKETS: usize = 12;
const MOST_DESCENTS: usize = 2;
const MOST_OUTPUT: usize = 1 << 20;

struct JsonQuery {
    spec: ToolSpec,
}

pub(crate) fn tool() -> Box<dyn Tool> {
    let description =
        "Query a JSON file with JSONPath, such as $.items[?@.price > 10].name. Gives one match a line.";
    let properties = json!({"path": {"type": "string"}, "query": {"type": "string"}});
    Box::new(JsonQuery { spec: tool_spec("json_query", description, 2, properties) })
}

#[async_trait(?Send)]
impl Tool for JsonQuery {
    has_spec!();

    fn read_only(&self) -> bool {
        true
    }

    fn subjects<'a>(&self, arguments: &'a Value) -> Vec<Subject<'a>> {
        vec![Subject::Read(text(arguments, "path"))]
    }

    async fn run(&self, arguments: Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        let query = text(&arguments, "query").trim();
        if query.len() > LONGEST_QUERY
            || query.matches(['[', '(']).count() > MOST_BRACKETS
            || query.matches("..").count() > MOST_DESCENTS
        {
            return Err(ToolError::failed(
                "The query is too intricate. Split it up, or use a shell command.",
            ));
        }
        let query = JsonPath::parse(query).map_err(|error| {
            ToolError::Failed(format!("That is not JSONPath, which starts with $: {error}"))
        })?;
        let search = move |files: &_| {
            let (document, _) = crate::read_json(files, text(&arguments, "path"))?;
            let found = query.query(&document);
            let mut lines = format!("{} found", found.len());
            for value in found {
                if lines.len() > MOST_OUTPUT {
                    return Ok(lines + "\n[and more]");
                }
                lines += &format!("\n{value}");
            }
            Ok(lines)
        };
        context.with_files(search).await.map(Into::into)
    }
}
