//! One prompt or command, fanned out over files.

use std::collections::HashMap;
use std::path::Path;

use globset::{GlobBuilder, GlobMatcher};
use midwatch_config::TaskOptions;
use midwatch_protocol::{MAX_BATCH_TASKS, NewTask, Wanted, one_line};

use super::{Draft, Preparer, TITLE_WIDTH, title_of};
use crate::{Error, Result};

const PLACEHOLDER: &str = "{file}";

/// `*` stays within a folder and `**` crosses folders.
pub fn glob(pattern: &str) -> Result<GlobMatcher> {
    if Path::new(pattern).is_absolute() || pattern.split('/').any(|part| part == "..") {
        return Err(Error::Input(format!(
            "`{pattern}` leaves this folder; name another with --repo, and a pattern within it"
        )));
    }
    let glob = GlobBuilder::new(pattern.trim_start_matches("./")).literal_separator(true).build();
    Ok(glob.map_err(Error::input)?.compile_matcher())
}

impl Preparer<'_> {
    /// A task for each file that matches and that git does not ignore.
    pub fn each(&mut self, pattern: &str, wanted: &Wanted, options: &TaskOptions) -> Result<Vec<NewTask>> {
        let ((dir, project, _), matcher) = (self.place(&options.repo)?, glob(pattern)?);
        let walk = ignore::WalkBuilder::new(&dir)
            .hidden(false)
            .filter_entry(|entry| entry.file_name() != ".git")
            .build();
        let matches =
            |path: &Path| path.strip_prefix(&dir).is_ok_and(|path| matcher.is_match(path)) && path.is_file();
        let mut files: Vec<_> = walk
            .flatten()
            .map(ignore::DirEntry::into_path)
            .filter(|path| matches(path))
            .take(MAX_BATCH_TASKS + 1)
            .collect();
        if files.is_empty() || files.len() > MAX_BATCH_TASKS {
            return Err(Error::Input(format!(
                "`{pattern}` must match from 1 to {MAX_BATCH_TASKS} files in {}; `**/` looks into subfolders",
                dir.display()
            )));
        }
        files.sort();
        // A private checkout is entered at its top.
        let start = if matches!(wanted, Wanted::Shell(_)) || options.in_place == Some(true) {
            &dir
        } else {
            &project
        };
        let task = |path: &std::path::PathBuf| {
            let file = path
                .strip_prefix(start)
                .unwrap_or(path)
                .to_str()
                .filter(|name| !name.contains(char::is_control));
            let file =
                file.ok_or_else(|| Error::Input(format!("{path:?} is not a plain file name; rename it")))?;
            let mut options = options.clone();
            let wanted = match wanted {
                Wanted::Shell(line)
                    if line.contains(&format!("'{PLACEHOLDER}"))
                        || line.contains(&format!("\"{PLACEHOLDER}")) =>
                {
                    return Err(Error::Input(format!(
                        "{PLACEHOLDER} is quoted for you; leave out the quotes around it"
                    )));
                }
                Wanted::Shell(line) => {
                    let word = format!("'./{}'", file.replace('\'', r"'\''"));
                    Wanted::Shell(if line.contains(PLACEHOLDER) {
                        line.replace(PLACEHOLDER, &word)
                    } else {
                        format!("{line} {word}")
                    })
                }
                Wanted::Prompt(prompt) if prompt.contains(PLACEHOLDER) => {
                    Wanted::Prompt(prompt.replace(PLACEHOLDER, file))
                }
                Wanted::Prompt(prompt) => {
                    options.title = Some(one_line(&format!("{file}: {}", title_of(prompt)), TITLE_WIDTH));
                    Wanted::Prompt(format!("{prompt}\n\nThe file: {file}"))
                }
            };
            self.task(Draft { wanted, options, attachments: Vec::new() }, &HashMap::new())
        };
        files.iter().map(task).collect()
    }
}
