//! Changes one cell of a Jupyter notebook.

use std::path::Path;

use async_trait::async_trait;
use midwatch_agent::{Subject, Tool, ToolContext, ToolError, ToolOutput, count, text, tool_spec};
use midwatch_protocol::ToolSpec;
use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};
use serde_json::{Value, json};

struct NotebookEdit {
    spec: ToolSpec,
}

pub(crate) fn tool() -> Box<dyn Tool> {
    let description =
        "Edit a Jupyter notebook (.ipynb): replace, insert before or delete the cell at an index from 0.";
    let properties = json!({
        "path": {"type": "string"},
        "cell": {"type": "integer", "minimum": 0},
        "action": {"type": "string", "enum": ["replace", "insert", "delete"]},
        "source": {"type": "string"},
        "type": {"type": "string", "enum": ["code", "markdown", "raw"]},
    });
    Box::new(NotebookEdit { spec: tool_spec("notebook_edit", description, 3, properties) })
}

#[async_trait(?Send)]
impl Tool for NotebookEdit {
    has_spec!();

    fn subjects<'a>(&self, arguments: &'a Value) -> Vec<Subject<'a>> {
        vec![Subject::Write(text(arguments, "path")), Subject::Read(text(arguments, "path"))]
    }

    async fn run(&self, arguments: Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        let edit = move |files: &midwatch_isolation::Files| {
            let path = text(&arguments, "path");
            let (mut notebook, before) = crate::read_json(files, path)?;
            let cells = change(&mut notebook, &arguments)
                .map_err(|why| ToolError::Failed(format!("{path} is unchanged: {why}.")))?;
            files.write(Path::new(path), in_style_of(&before, &notebook)?.as_bytes())?;
            Ok(format!("ok, saved {path} with {cells} cells").into())
        };
        context.with_files(edit).await
    }
}

/// Returns how many cells there are afterwards.
fn change(notebook: &mut Value, arguments: &Value) -> Result<usize, String> {
    let has_ids = notebook["nbformat_minor"].as_u64() >= Some(5);
    let cells = notebook
        .get_mut("cells")
        .and_then(Value::as_array_mut)
        .filter(|cells| cells.iter().all(Value::is_object));
    let cells = cells.ok_or("it is not a notebook of format 4")?;
    let (index, action) = (count(arguments, "cell").unwrap_or_default(), text(arguments, "action"));
    if index >= cells.len() + usize::from(action == "insert") {
        return Err(format!("it has {} cells, counted from 0", cells.len()));
    }
    if action == "delete" {
        cells.remove(index);
        return Ok(cells.len());
    }
    let source = arguments["source"].as_str().ok_or("`source` is missing")?;
    if action == "insert" {
        cells.insert(index, json!({"cell_type": "code", "metadata": {}}));
        if has_ids {
            cells[index]["id"] = format!("{:016x}", fastrand::u64(..)).into();
        }
    }
    if let Some(cell) = cells[index].as_object_mut() {
        cell.extend(arguments.get("type").map(|kind| ("cell_type".into(), kind.clone())));
        cell.insert("source".into(), source.split_inclusive('\n').collect());
        // Old outputs would look like the results of the new code.
        cell.retain(|key, _| key != "outputs" && key != "execution_count");
        if cell.get("cell_type").is_some_and(|kind| kind == "code") {
            cell.shift_remove("attachments");
            cell.extend([("outputs".into(), json!([])), ("execution_count".into(), Value::Null)]);
        }
        cell.sort_keys();
    }
    Ok(cells.len())
}

/// With the indentation and line ends that the file had, so that the diff shows only the cell.
fn in_style_of(before: &str, notebook: &Value) -> Result<String, ToolError> {
    let second = before.lines().nth(1).unwrap_or(" ");
    let indent = &second[..second.len() - second.trim_start().len()];
    let mut bytes = Vec::new();
    let mut serializer =
        Serializer::with_formatter(&mut bytes, PrettyFormatter::with_indent(indent.as_bytes()));
    notebook.serialize(&mut serializer).map_err(ToolError::failed)?;
    let text = String::from_utf8_lossy(&bytes) + if before.ends_with('\n') { "\n" } else { "" };
    Ok(if before.contains("\r\n") { text.replace('\n', "\r\n") } else { text.into() })
}
