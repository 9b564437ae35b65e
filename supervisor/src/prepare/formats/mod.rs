//! The formats of batch files. Each finds keys and values with their lines; `fields` gives them meaning.

mod fields;
mod json_lines;
mod markdown;
#[cfg(test)]
mod tests;
mod toml_tables;

use std::collections::HashSet;
use std::path::Path;

use midwatch_config::{TaskOptions, Usd};
use midwatch_protocol::{MAX_BATCH_TASKS, Wanted};

pub use self::fields::Fields;
pub use self::toml_tables::to_json;

type Result<T> = std::result::Result<T, Problem>;

#[derive(Debug, PartialEq)]
pub struct Problem {
    pub line: usize,
    pub text: String,
}

impl Problem {
    pub fn at(line: usize, text: impl ToString) -> Self {
        Self { line, text: text.to_string() }
    }
}

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub line: usize,
    pub name: Option<String>,
    pub wanted: Wanted,
    pub options: TaskOptions,
    /// Which of the file's `defaults` apply.
    pub section: usize,
}

#[derive(Debug)]
pub struct BatchFile {
    pub budget: Option<Usd>,
    pub defaults: Vec<TaskOptions>,
    pub entries: Vec<Entry>,
    /// The names of ticked items, which nothing has to wait for.
    pub done: HashSet<String>,
}

/// Where each line ends.
struct Lines(Vec<usize>);

impl Lines {
    fn new(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(at, _)| at).collect())
    }

    fn of(&self, offset: usize) -> usize {
        self.0.partition_point(|end| *end < offset) + 1
    }
}

pub const EXTENSIONS: [&str; 7] = ["jsonl", "ndjson", "json", "toml", "md", "markdown", "txt"];

pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// By the file's ending. With no telling one, as from a pipe, by its first character.
pub fn read(path: &Path, text: &str) -> Result<BatchFile> {
    let mut file = BatchFile {
        budget: None,
        defaults: vec![TaskOptions::default()],
        entries: Vec::new(),
        done: HashSet::new(),
    };
    let text = &text.replace("\r\n", "\n").replace('\r', "\n");
    match &*extension(path) {
        "toml" => toml_tables::read(text, &mut file),
        "md" | "markdown" => markdown::read(text, &mut file),
        "jsonl" | "ndjson" | "json" => json_lines::read(text, &mut file),
        _ if text.trim_start().starts_with('{') => json_lines::read(text, &mut file),
        _ => markdown::read(text, &mut file),
    }?;
    Ok(file)
}

impl BatchFile {
    fn add(&mut self, mut fields: Fields, section: usize) -> Result<()> {
        let line = fields.line;
        if self.entries.len() == MAX_BATCH_TASKS {
            return Err(Problem::at(
                line,
                format!("a batch holds at most {MAX_BATCH_TASKS} tasks; split it"),
            ));
        }
        let (name, wanted) = (fields.text("name")?, fields.wanted());
        // A misspelt `prompt` is better reported as that than as a missing one.
        let options = fields.options(&[])?;
        self.entries.push(Entry { line, name, wanted: wanted?, options, section });
        Ok(())
    }

    /// Takes `budget` and `defaults` from the top of a JSON Lines or TOML file.
    fn set_heading(&mut self, mut heading: Fields, defaults: Fields) -> Result<()> {
        self.budget = heading.take("budget")?;
        heading.refuse_the_rest(&["budget", "defaults", "task"])?;
        self.defaults[0] = defaults.shared_options()?;
        Ok(())
    }
}
