//! Hands the user a file that does not belong on the branch.

use std::io::Read;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use midwatch_agent::{Subject, Tool, ToolContext, ToolError, ToolOutput, text, tool_spec};
use midwatch_config::write_private;
use midwatch_isolation::Files;
use midwatch_protocol::{ToolSpec, one_line};
use serde_json::{Value, json};

const MOST_BYTES: u64 = 100 << 20;
const MOST_FILES: usize = 50;

struct SendFile {
    spec: ToolSpec,
    outbox: PathBuf,
}

pub(crate) fn tool(outbox: PathBuf) -> Box<dyn Tool> {
    let description =
        "Send the user a copy of a file, such as a report or a screenshot, without committing it.";
    let properties = json!({"path": {"type": "string"}, "caption": {"type": "string"}});
    Box::new(SendFile { spec: tool_spec("send_file", description, 1, properties), outbox })
}

#[async_trait(?Send)]
impl Tool for SendFile {
    has_spec!();

    fn subjects<'a>(&self, arguments: &'a Value) -> Vec<Subject<'a>> {
        vec![Subject::Read(text(arguments, "path"))]
    }

    async fn run(&self, arguments: Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        let (path, outbox) = (PathBuf::from(text(&arguments, "path")), self.outbox.clone());
        let copy = context.with_files(move |files| copy(files, &path, &outbox)).await?;
        let note = format!("it sent you {} {}", copy.display(), one_line(text(&arguments, "caption"), 500));
        Ok(ToolOutput { note: Some(note.trim_end().into()), .."ok, sent".into() })
    }
}

fn copy(files: &Files, path: &Path, outbox: &Path) -> Result<PathBuf, ToolError> {
    let sent = outbox.read_dir().into_iter().flatten().flatten();
    let sizes: Vec<_> = sent.map(|entry| entry.metadata().map_or(0, |about| about.len())).collect();
    let (room, mut content) = (MOST_BYTES.saturating_sub(sizes.iter().sum()), Vec::new());
    if files.open(path)?.take(room + 1).read_to_end(&mut content)? as u64 > room || sizes.len() >= MOST_FILES
    {
        return Err(ToolError::Failed(format!(
            "Not sent: a task sends at most {MOST_FILES} files and {} MiB.",
            MOST_BYTES >> 20
        )));
    }
    let name = one_line(&path.file_name().unwrap_or_default().to_string_lossy(), 60);
    let name = name.replace(|c: char| !c.is_alphanumeric() && !"._-".contains(c), "_");
    let mut copies = (sizes.len() + 1..).map(|number| outbox.join(format!("{number}-{name}")));
    let copy = copies.find(|copy| !copy.exists()).unwrap_or_default();
    write_private(&copy, &content).map(|()| copy).map_err(ToolError::failed)
}
