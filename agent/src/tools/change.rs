//! The two tools that change a file.

use std::io::Read;
use std::path::Path;

use async_trait::async_trait;
use midwatch_config::Mask;
use midwatch_isolation::Files;
use midwatch_protocol::ToolSpec;
use serde_json::{Value, json};

use super::replace::{Miss, replace, with_crlf};
use super::{Tool, ToolContext, ToolError, ToolOutput, spec, text};
use crate::{Subject, clip};

const LARGEST_EDIT: u64 = 256 << 20;
const NEAREST_BYTES: usize = 3000;
const BOM: &str = "\u{feff}";

/// Has a say in what `write` and `edit` put into a file.
pub trait EditCheck {
    /// Why `new` must not take the place of `old`, which is read only when asked for.
    fn objection(&self, path: &str, old: &dyn Fn() -> String, new: &str) -> Option<String>;
}

fn check(
    context: &ToolContext<'_>,
    path: &str,
    old: &dyn Fn() -> String,
    new: &str,
) -> Result<(), ToolError> {
    let objection = context.agent.brief.edit_check.as_ref().and_then(|check| check.objection(path, old, new));
    objection.map_or(Ok(()), |why| Err(ToolError::Failed(format!("{path} is unchanged: {why}"))))
}

pub(super) struct Write(ToolSpec);

impl Write {
    pub fn new() -> Self {
        let properties = json!({"path": {"type": "string"}, "content": {"type": "string"}});
        Self(spec("write", "Create or replace a file. Missing folders are made.", 2, properties))
    }
}

#[async_trait(?Send)]
impl Tool for Write {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn subjects<'a>(&self, arguments: &'a Value) -> Vec<Subject<'a>> {
        vec![Subject::Write(text(arguments, "path"))]
    }

    async fn run(&self, arguments: Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        let (files, path) = (context.files().await?, text(&arguments, "path"));
        let old = || {
            let file = files.open(Path::new(path)).ok();
            file.and_then(|file| std::io::read_to_string(file.take(LARGEST_EDIT)).ok()).unwrap_or_default()
        };
        check(context, path, &old, text(&arguments, "content"))?;
        context
            .with_files(move |files| write(files, text(&arguments, "path"), text(&arguments, "content")))
            .await
    }
}

/// `read` shows neither a byte order mark nor CRLF, so a file that is written again keeps them.
fn write(files: &Files, path: &str, content: &str) -> Result<ToolOutput, ToolError> {
    let mut start = Vec::new();
    if let Ok(file) = files.open(Path::new(path)) {
        file.take(64 * 1024).read_to_end(&mut start)?;
    }
    let is_foreign = str::from_utf8(&start).is_err_and(|error| error.error_len().is_some());
    if is_foreign && content.contains(char::REPLACEMENT_CHARACTER) {
        return Err(ToolError::Failed(format!(
            "{path} is not UTF-8, so this would lose characters. Use edit."
        )));
    }
    let mut lines =
        start.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n")).peekable();
    let crlf = lines.peek().is_some() && lines.all(|line| line.ends_with(b"\r\n")) && !content.contains('\r');
    let bom = if start.starts_with(BOM.as_bytes()) && !content.starts_with(BOM) { BOM } else { "" };
    let content = if crlf { with_crlf(content) } else { content.into() };
    files.write(Path::new(path), [bom, &content].concat().as_bytes())?;
    Ok(format!("ok, saved {path}{}", if crlf { " with its CRLF line ends" } else { "" }).into())
}

pub(super) struct Edit(ToolSpec);

impl Edit {
    pub fn new() -> Self {
        let string = json!({"type": "string"});
        let properties = json!({"path": string, "old": string, "new": string, "all": {"type": "boolean"}});
        let description =
            "Replace the text old with new in a file. Unless all is set, old must occur exactly once.";
        Self(spec("edit", description, 3, properties))
    }
}

#[async_trait(?Send)]
impl Tool for Edit {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    /// A miss shows part of the file, so an edit is a read too.
    fn subjects<'a>(&self, arguments: &'a Value) -> Vec<Subject<'a>> {
        vec![Subject::Write(text(arguments, "path")), Subject::Read(text(arguments, "path"))]
    }

    async fn run(&self, arguments: Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        check(
            context,
            text(&arguments, "path"),
            &|| text(&arguments, "old").into(),
            text(&arguments, "new"),
        )?;
        let mask = context.mask.clone();
        context.with_files(move |files| edit(files, &arguments, &mask)).await
    }
}

fn edit(files: &Files, arguments: &Value, mask: &Mask) -> Result<ToolOutput, ToolError> {
    let [path, old, new] = ["path", "old", "new"].map(|name| text(arguments, name));
    let refuse = |why: String| ToolError::Failed(format!("{path} is unchanged: {why}"));
    if old.is_empty() {
        return Err(refuse("old is empty. Name the text to replace, or use write.".into()));
    }
    let file = files.open(Path::new(path))?;
    let size = file.metadata()?.len();
    if size > LARGEST_EDIT {
        return Err(refuse(format!("it is over {} MiB. Use a shell command.", LARGEST_EDIT >> 20)));
    }
    let mut content = Vec::with_capacity(size as usize);
    file.take(2 * LARGEST_EDIT).read_to_end(&mut content)?;
    let all = arguments["all"] == true;
    let most_matches = if all { content.len() / old.len() } else { 1 };
    let grows_too_much = |count: usize| count.saturating_mul(new.len()) as u64 > 2 * LARGEST_EDIT;
    if grows_too_much(most_matches) && grows_too_much(memchr::memmem::find_iter(&content, old).count()) {
        return Err(refuse("the result would be too large.".into()));
    }

    let replaced = replace(&content, old, new, all).map_err(|miss| match miss {
        Miss::Absent(None) => refuse("old was not found. Read the file again.".into()),
        Miss::Absent(Some((line, span))) => {
            let nearest = String::from_utf8_lossy(&content[span]);
            let nearest = mask.apply(&nearest).replace("\r\n", "\n");
            let nearest = clip::ends(&nearest, NEAREST_BYTES);
            refuse(format!("old was not found. The nearest text, from line {line}:\n{nearest}"))
        }
        Miss::Several(lines) => refuse(format!(
            "old occurs more than once, first at lines {lines:?}. Add the text around it, or set all."
        )),
    })?;
    if replaced.content == content {
        return Err(refuse("new is the same as what is there.".into()));
    }
    files.write(Path::new(path), &replaced.content)?;
    let mut report = format!("ok, saved {path}");
    report.extend((replaced.count > 1).then(|| format!(" ({} places)", replaced.count)));
    report
        .extend(replaced.loosely.then_some(" (old differed in blanks or quotes; the file's style was kept)"));
    Ok(report.into())
}
