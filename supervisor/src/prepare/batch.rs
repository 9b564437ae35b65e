//! Batch files: many tasks, queued all or none.

use std::collections::HashMap;
use std::path::Path;

use midwatch_config::{Scalar, TaskOptions, explain_unknown, nearest, read_text};
use midwatch_protocol::{MAX_BATCH_TASKS, NewTask};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Draft, Preparer, Wanted};
use crate::{Error, Result};

const MAX_FILE_BYTES: u64 = 128 << 20;

struct Entry {
    line: usize,
    name: Option<String>,
    draft: Draft,
}

impl Preparer<'_> {
    /// The tasks of a JSON Lines file. `shared` fills in what a line leaves unset.
    pub fn file(&mut self, path: &Path, shared: &TaskOptions) -> Result<Vec<NewTask>> {
        let at = |line: usize, problem: &dyn std::fmt::Display| {
            Error::Input(format!("{}, line {line}: {problem}", path.display()))
        };
        let text = read_text(path, MAX_FILE_BYTES)?;
        let lines: Vec<_> = (1..)
            .zip(text.lines())
            .filter(|(_, text)| !text.trim().is_empty())
            .take(MAX_BATCH_TASKS + 1)
            .collect();
        if lines.is_empty() || lines.len() > MAX_BATCH_TASKS {
            return Err(Error::Input(format!(
                "{} must hold from 1 to {MAX_BATCH_TASKS} tasks, one a line",
                path.display()
            )));
        }
        let entries =
            lines.into_iter().map(|(line, text)| entry(line, text).map_err(|problem| at(line, &problem)));
        let entries: Vec<Entry> = entries.collect::<Result<_>>()?;
        let mut names = HashMap::new();
        for (index, entry) in entries.iter().enumerate() {
            if let Some(first) = entry.name.clone().and_then(|name| names.insert(name, index)) {
                return Err(at(entry.line, &format!("line {} has this name already", entries[first].line)));
            }
        }
        let for_shell = shared.for_shell();
        let prepare = |Entry { line, mut draft, .. }| {
            draft.options =
                draft.options.or(if matches!(draft.wanted, Wanted::Shell(_)) { &for_shell } else { shared });
            self.task(draft, &names).map_err(|error| at(line, &error))
        };
        entries.into_iter().map(prepare).collect()
    }
}

fn entry(line: usize, text: &str) -> Result<Entry, String> {
    let mut fields: Map<String, Value> = serde_json::from_str(text).map_err(|error| {
        format!("not a JSON object (column {}); write it like {{\"prompt\": \"...\"}}", error.column())
    })?;
    let mut take = |key| {
        let value = fields.remove(key).map(Option::<Scalar>::deserialize).transpose();
        value
            .map(|scalar| scalar.flatten().map(|scalar| scalar.0))
            .map_err(|error| format!("`{key}`: {error}"))
    };
    let (prompt, shell, name) = (take("prompt")?, take("shell")?, take("name")?);
    let options =
        TaskOptions::deserialize(Value::Object(fields.clone())).map_err(|_| first_problem(fields))?;
    let wanted = match (prompt, shell) {
        (Some(prompt), None) => Wanted::Prompt(prompt),
        (None, Some(command)) => Wanted::Shell(command),
        _ => return Err("a task needs either `prompt` or `shell`".into()),
    };
    Ok(Entry { line, name, draft: Draft { wanted, options, attachments: Vec::new() } })
}

/// Tries the keys one by one, since serde's own error does not say which was wrong.
fn first_problem(fields: Map<String, Value>) -> String {
    let problem = |(key, value): (String, Value)| {
        let error = TaskOptions::deserialize(Value::Object(Map::from_iter([(key.clone(), value)])))
            .err()?
            .to_string();
        Some(match (error.starts_with("unknown field"), nearest(&key, ["prompt", "shell", "name"])) {
            (true, Some(likely)) => format!("unknown key `{key}`; did you mean `{likely}`?"),
            (true, None) => explain_unknown(&error),
            (false, _) => format!("`{key}`: {error}"),
        })
    };
    fields.into_iter().find_map(problem).unwrap_or_else(|| "an option is given twice".into())
}
