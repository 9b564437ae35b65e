//! A project's settings may tighten anything. The rest counts only while its content's hash is accepted.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use crate::files::{read_optional, remove_if_present};
use crate::layers::{MAX_FILE, dotted, parse};
use crate::{Error, Network, Paths, Settings, Switch, digest, project_settings_file, write_private};

/// The files of a project that can start programs or widen a task's rights.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProjectFile {
    Settings,
    McpServers,
}

impl ProjectFile {
    pub const ALL: [Self; 2] = [Self::Settings, Self::McpServers];

    pub fn path(self, project: &Path) -> PathBuf {
        match self {
            Self::Settings => project_settings_file(project),
            Self::McpServers => project.join(".mcp.json"),
        }
    }

    /// Named after the project, so that a link to another project's file does not borrow its trust.
    fn record(self, paths: &Paths, project: &Path) -> PathBuf {
        let file = self.path(&project.canonicalize().unwrap_or_else(|_| project.into()));
        paths.state.join("trust").join(digest(file.as_os_str().as_encoded_bytes()))
    }

    pub(crate) fn is_trusted(self, paths: &Paths, project: &Path, text: &str) -> bool {
        std::fs::read_to_string(self.record(paths, project)).is_ok_and(|accepted| accepted == digest(text))
    }
}

/// Accepts those of `files` that exist, as they are now. Returns each with the text that was accepted.
pub fn trust(paths: &Paths, project: &Path, files: &[ProjectFile]) -> Result<Vec<(PathBuf, String)>, Error> {
    let mut found = Vec::new();
    for &file in files {
        let path = file.path(project);
        let Some(text) = read_optional(&path, MAX_FILE)? else { continue };
        if file == ProjectFile::Settings {
            parse(&path, &text)?;
        }
        found.push((file, path, text));
    }
    let accept = |(file, path, text): (ProjectFile, PathBuf, String)| {
        write_private(&file.record(paths, project), digest(&text).as_bytes()).map(|()| (path, text))
    };
    found.into_iter().map(accept).collect()
}

pub fn revoke_trust(paths: &Paths, project: &Path) -> Result<(), Error> {
    ProjectFile::ALL.iter().try_for_each(|file| remove_if_present(&file.record(paths, project)).map(drop))
}

/// Removes every key that could widen what `current` allows, and returns their names.
pub(crate) fn keep_what_tightens(table: &mut Table, wanted: &Settings, current: &Settings) -> Vec<String> {
    let (new, old) = (&wanted.defaults, current.defaults.clone().or(&Settings::built_in_task_options()));
    let tightens = |key: &str| match key {
        "permissions.deny" | "permissions.ask" | "defaults.tag" | "defaults.tags" => true,
        // The check runs in the same sandbox as the repository's own code.
        "defaults.verify" => {
            old.sandbox == Some(Switch::On) && new.verify.as_deref().map(str::trim) != Some("")
        }
        "defaults.budget" => new.budget <= old.budget,
        "defaults.max_turns" => new.max_turns <= old.max_turns,
        "defaults.timeout" => new.timeout <= old.timeout,
        "defaults.retries" => new.retries <= old.retries,
        "defaults.priority" => new.priority >= old.priority,
        "defaults.network" => new.network == Some(Network::Off),
        "defaults.sandbox" => new.sandbox == Some(Switch::On),
        "defaults.read_only" => new.read_only == Some(true),
        "defaults.local_only" => new.local_only == Some(true),
        "limits.daily_budget" => wanted.limits.daily_budget <= current.limits.daily_budget,
        "limits.task_tokens" => wanted.limits.task_tokens <= current.limits.task_tokens,
        "limits.daily_tokens" => wanted.limits.daily_tokens <= current.limits.daily_tokens,
        "limits.verify_rounds" => wanted.limits.verify_rounds <= current.limits.verify_rounds,
        "memory.enabled" => !wanted.memory.enabled,
        "memory.taste" => !wanted.memory.taste,
        "limits.auto_resume" => !wanted.limits.auto_resume,
        _ => false,
    };
    let mut removed = Vec::new();
    let mut keep = |key: String| {
        let kept = tightens(&key);
        removed.extend((!kept).then_some(key));
        kept
    };
    table.retain(|section, value| match value {
        Value::Table(inner) => {
            inner.retain(|key, _| keep(dotted(section, key)));
            !inner.is_empty()
        }
        _ => keep(section.to_owned()),
    });
    removed
}
