//! What was typed before, in a file that only its owner can read: one JSON string a line.

use std::io::Write;
use std::path::PathBuf;

use midwatch_config::write_private;
use midwatch_supervisor::{Error, Home, Result};

const KEPT: usize = 1000;
/// A longer message is remembered only until the chat ends.
const LONGEST_SAVED: usize = 16 << 10;

pub struct History {
    file: PathBuf,
    /// Oldest first. Read when first needed.
    entries: Option<Vec<String>>,
    /// How far back the user has stepped, and what they had typed before that.
    back: usize,
    draft: String,
}

impl History {
    pub fn new(home: &Home) -> Self {
        Self { file: home.paths.state.join("history.jsonl"), entries: None, back: 0, draft: String::new() }
    }

    pub fn entries(&mut self) -> &mut Vec<String> {
        self.entries.get_or_insert_with(|| {
            let text = String::from_utf8_lossy(&std::fs::read(&self.file).unwrap_or_default()).into_owned();
            text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
        })
    }

    /// A message that begins with a space is not saved, and keys never are.
    pub fn add(&mut self, message: &str, home: &Home) -> Result<()> {
        self.back = 0;
        if self.entries().last().is_some_and(|last| last == message) {
            return Ok(());
        }
        self.entries().push(message.into());
        if message.starts_with(' ') || message.len() > LONGEST_SAVED {
            return Ok(());
        }
        let line = format!("{}\n", serde_json::json!(home.masked(message)));
        if !self.file.exists() || self.entries().len() > 2 * KEPT {
            let old = std::fs::read_to_string(&self.file).unwrap_or_default();
            let kept = midwatch_protocol::last_lines(&old, KEPT);
            self.entries
                .iter_mut()
                .for_each(|entries| drop(entries.drain(..entries.len().saturating_sub(KEPT))));
            return Ok(write_private(&self.file, format!("{kept}\n{line}").trim_start().as_bytes())?);
        }
        // Appending lets several chats share the file.
        let file = std::fs::File::options().append(true).open(&self.file);
        file.and_then(|mut file| file.write_all(line.as_bytes())).map_err(Error::io("save the history"))
    }

    /// The entry before or after the one in the box; past the newest comes what was being typed.
    pub fn step(&mut self, by: isize, typed: String) -> Option<String> {
        let count = self.entries().len();
        let back = self.back.checked_add_signed(-by).filter(|back| *back <= count)?;
        if std::mem::replace(&mut self.back, back) == 0 {
            self.draft = typed;
        }
        Some(self.entries().get(count - back).cloned().unwrap_or_else(|| self.draft.clone()))
    }
}
