//! A project's settings may tighten anything. The rest counts only while its content's hash is accepted.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use crate::files::remove_if_present;
use crate::layers::{MAX_FILE, dotted, parse};
use crate::{
    Error, Network, Paths, Settings, Switch, digest, project_settings_file, read_text, write_private,
};

fn record(paths: &Paths, file: &Path) -> PathBuf {
    let file = file.canonicalize().unwrap_or_else(|_| file.into());
    paths.state.join("trust").join(digest(file.as_os_str().as_encoded_bytes()))
}

pub(crate) fn is_trusted(paths: &Paths, file: &Path, text: &str) -> bool {
    std::fs::read_to_string(record(paths, file)).is_ok_and(|accepted| accepted == digest(text))
}

/// Accepts the project's settings as they are now, and returns the text that was accepted.
pub fn trust(paths: &Paths, project: &Path) -> Result<String, Error> {
    let file = project_settings_file(project);
    let text = read_text(&file, MAX_FILE)?;
    parse(&file, &text)?;
    write_private(&record(paths, &file), digest(&text).as_bytes())?;
    Ok(text)
}

pub fn revoke_trust(paths: &Paths, project: &Path) -> Result<bool, Error> {
    remove_if_present(&record(paths, &project_settings_file(project)))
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
            true
        }
        _ => keep(section.to_owned()),
    });
    removed
}
