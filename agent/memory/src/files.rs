//! Finding the files of notes, and telling when one has changed.

use std::fs::Metadata;
use std::path::Path;

pub(crate) fn stamp(file: &Metadata) -> String {
    let modified = file.modified().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    format!("{:x} {:x}", modified.unwrap_or_default().as_nanos(), file.len())
}

pub(crate) fn stamp_of(path: &Path) -> Option<String> {
    path.metadata().ok().as_ref().map(stamp)
}

pub fn without_ending(name: &str) -> &str {
    let is_markdown = |(_, ending): &(&str, &str)| {
        ["md", "markdown"].iter().any(|known| ending.eq_ignore_ascii_case(known))
    };
    name.rsplit_once('.').filter(is_markdown).map_or(name, |(stem, _)| stem)
}

/// A note's name leaves out `.md`, and keeps any other spelling of that.
pub(crate) fn file_name(note: &str) -> String {
    if without_ending(note) == note { format!("{note}.md") } else { note.into() }
}

/// By the names of their notes.
pub(crate) fn markdown_files(folder: &Path) -> Vec<(String, Metadata)> {
    let mut files = files_below(folder);
    files.retain(|(name, _)| without_ending(name) != name);
    for (name, _) in &mut files {
        if let Some(stem) = name.strip_suffix(".md").filter(|stem| without_ending(stem) == *stem) {
            name.truncate(stem.len());
        }
    }
    files
}

/// By their paths below `folder`. Links and hidden files are left alone.
pub(crate) fn files_below(folder: &Path) -> Vec<(String, Metadata)> {
    let (mut files, mut folders) = (Vec::new(), vec![String::new()]);
    while let Some(below) = folders.pop() {
        for entry in std::fs::read_dir(folder.join(&below)).into_iter().flatten().flatten() {
            let (Ok(name), Ok(file)) = (entry.file_name().into_string(), entry.metadata()) else { continue };
            if file.is_dir() && !name.starts_with('.') {
                folders.push(format!("{below}{name}/"));
            } else if file.is_file() && !name.starts_with('.') {
                files.push((format!("{below}{name}"), file));
            }
        }
    }
    files
}
