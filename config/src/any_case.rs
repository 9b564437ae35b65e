//! Names in other programs' formats, in whatever letter case people wrote them.

use std::path::{Path, PathBuf};

use serde_json::Value;

/// Only the `known` keys of an object, spelt as they are there.
pub(crate) fn known_keys(value: &Value, known: &[&str]) -> Value {
    let Some(fields) = value.as_object() else { return value.clone() };
    let spelling = |key: &str| known.iter().find(|known| known.eq_ignore_ascii_case(key)).copied();
    fields.iter().filter_map(|(key, field)| Some((spelling(key)?, field.clone()))).collect()
}

/// The path beneath `folder`, spelt as it is on disk.
pub fn join_in_any_case(folder: &Path, path: &str) -> PathBuf {
    path.split('/').fold(folder.into(), |folder: PathBuf, step| {
        if folder.join(step).exists() {
            return folder.join(step);
        }
        let mut names = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
        let likely = names.find(|name| name.eq_ignore_ascii_case(step));
        folder.join(likely.unwrap_or(step.into()))
    })
}
