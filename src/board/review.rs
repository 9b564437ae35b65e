//! What the morning's judge needs of one task: the report's verdict, the diff, and the comments on it.

use midwatch_inspect::diff::parse;
use midwatch_protocol::{TaskId, spelt_out};
use midwatch_queue::Store;
use midwatch_supervisor::morning::{self, Check, Group, Placed};
use midwatch_supervisor::{Home, Result};
use serde::Serialize;

use crate::view;

#[derive(Serialize)]
pub struct Review {
    /// As in the report; `None` for a task that the report leaves out.
    pub group: Option<Group>,
    pub target: Option<String>,
    pub warnings: Vec<String>,
    pub check: Option<Check>,
    /// Whether it conflicts with its target or fails on it, which `accept` with `fix` mends.
    pub needs_fix: bool,
    pub files: Vec<File>,
    pub comments: Vec<Placed>,
}

#[derive(Serialize)]
pub struct File {
    pub path: String,
    /// The path with any control codes spelt out.
    pub name: String,
    pub added: u64,
    pub removed: u64,
    pub notes: Vec<String>,
    /// The sign, the number in the new file, and the text.
    pub lines: Vec<(char, usize, String)>,
}

impl Review {
    /// This runs git, so it is not for every refresh.
    pub fn read(home: &Home, store: &Store, id: TaskId) -> Result<Self> {
        let item = morning::item(home, store, store.task(id)?)?;
        let is_open = item.task.is_settled() && item.task.review.is_none();
        let mut review = Self {
            group: is_open.then_some(item.group),
            warnings: if is_open { view::report::warnings(&item) } else { item.task.flags.clone() },
            needs_fix: is_open && item.next.ends_with("--fix"),
            target: item.target,
            check: item.check,
            files: Vec::new(),
            comments: Vec::new(),
        };
        let Some(diff) = morning::diff(home, store, id)? else { return Ok(review) };
        let text = diff.text()?;
        let mut parsed: std::collections::HashMap<_, _> = std::collections::HashMap::new();
        for file in parse(&text) {
            // A file that becomes a link appears twice.
            let (notes, lines): &mut (Vec<_>, Vec<_>) = parsed.entry(file.path).or_default();
            notes.extend(file.notes.iter().map(|note| spelt_out(note).into()));
            lines.extend(file.lines.iter().map(|line| (line.sign, line.number, spelt_out(line.text).into())));
        }
        for change in diff.files {
            let (mut notes, lines) = parsed.remove(&change.path).unwrap_or_default();
            let shown = lines.iter().filter(|(sign, ..)| matches!(sign, '+' | '-')).count() as u64;
            if shown < change.added + change.removed {
                notes.push(format!(
                    "not all of it is shown; `midwatch export {id} --patch FILE` writes the whole"
                ));
            }
            let name = spelt_out(&change.path).replace('\n', "\\n");
            review.files.push(File {
                path: change.path,
                name,
                added: change.added,
                removed: change.removed,
                notes,
                lines,
            });
        }
        review.comments = morning::comments(home, store, &item.task.project, Some(id))?;
        Ok(review)
    }
}
