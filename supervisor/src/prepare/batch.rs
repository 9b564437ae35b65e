//! Batch files: many tasks, queued all or none.

use std::collections::HashMap;
use std::path::Path;

use midwatch_config::{TaskOptions, read_text};
use midwatch_protocol::{MAX_BATCH_TASKS, NewTask, Wanted};

use super::formats::{self, Entry, Problem};
use super::{Draft, Preparer};
use crate::{Error, Result};

pub const MAX_FILE_BYTES: u64 = 128 << 20;

impl Preparer<'_> {
    /// The tasks of a file. `shared` fills in what a task leaves unset, ahead of the file's own defaults.
    pub fn file(&mut self, path: &Path, shared: &TaskOptions) -> Result<Vec<NewTask>> {
        self.file_text(path, &read_text(path, MAX_FILE_BYTES)?, shared)
    }

    pub fn file_text(&mut self, path: &Path, text: &str, shared: &TaskOptions) -> Result<Vec<NewTask>> {
        let at = |Problem { line, text }| Error::Input(format!("{}, line {line}: {text}", path.display()));
        let file = formats::read(path, text).map_err(at)?;
        if file.entries.is_empty() {
            let problem = format!(
                "holds no task to do; write from 1 to {MAX_BATCH_TASKS}, as `- [ ] ...`, [[task]] or JSON Lines"
            );
            return Err(Error::Input(format!("{} {problem}", path.display())));
        }
        if let Some(batch) = &mut self.batch {
            batch.budget = batch.budget.or(file.budget);
        }
        let mut names = HashMap::new();
        for (index, entry) in file.entries.iter().enumerate() {
            if let Some(first) = entry.name.clone().and_then(|name| names.insert(name, index)) {
                let first = file.entries[first].line;
                return Err(at(Problem::at(entry.line, format!("line {first} has this name already"))));
            }
        }
        let defaults = file.defaults.into_iter().map(|defaults| shared.clone().or(&defaults));
        let defaults: Vec<_> = defaults.map(|all| (all.for_shell(), all)).collect();
        let prepare = |Entry { line, wanted, mut options, section, .. }| {
            let (for_shell, all) = &defaults[section];
            options.after.retain(|name| names.contains_key(name) || !file.done.contains(name));
            let options = options.or(if matches!(wanted, Wanted::Shell(_)) { for_shell } else { all });
            let task = self.task(Draft { wanted, options, attachments: Vec::new() }, &names);
            task.map_err(|error| at(Problem::at(line, error)))
        };
        file.entries.into_iter().map(prepare).collect()
    }
}
