//! Keeps a server or a hook that runs outside the sandbox away from files that the task could have changed.

use std::path::{Path, PathBuf};

use midwatch_config::create_private_dir;
use midwatch_isolation::Command;

use crate::Surroundings;

const MOST_LINKS: usize = 40;

/// `command`, to be run in an empty folder and without variables that lead into the task's folders.
pub fn detach(command: Command, words: &[String], around: &Surroundings) -> Result<Command, String> {
    let folder = around.paths.state.join("mcp");
    create_private_dir(&folder).map_err(|error| error.to_string())?;
    let changeable: Vec<_> = around.changeable.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let is_tainted = |path: &Path| passes_through(&folder.join(path), &changeable, MOST_LINKS);
    let tainted_in = |text: &str| {
        let parts = text.split(|c: char| c.is_whitespace() || "=:,;'\"()<>|&".contains(c));
        let mut paths =
            parts.chain([text]).chain(text.split_once('=').map(|(_, value)| value)).map(Path::new);
        paths
            .find(|path| (path.is_absolute() || path.starts_with("..")) && is_tainted(path))
            .map(Path::to_owned)
    };

    let mut env = around.plain_env.0.clone();
    let path = env.remove("PATH").unwrap_or_default();
    let search: Vec<_> =
        std::env::split_paths(&path).filter(|entry| entry.is_absolute() && !is_tainted(entry)).collect();
    let program = words.first().map(Path::new).filter(|program| !program.is_absolute());
    if program.is_some_and(|program| program.components().count() > 1) {
        return Err(
            "outside the sandbox it does not start in the project, so its command needs a whole path; \
            or set `sandbox = \"on\"` for it"
                .into(),
        );
    }
    let found =
        program.and_then(|name| search.iter().map(|entry| entry.join(name)).find(|file| file.is_file()));
    let named = words.iter().chain(command.added_env.values()).chain(env.get("HOME"));
    let tainted =
        named.filter_map(|text| tainted_in(text)).chain(found.filter(|file| is_tainted(file))).next();
    if let Some(path) = tainted {
        return Err(format!(
            "it would run outside the sandbox with {}, which this task can change; set `sandbox = \"on\"` for it",
            path.display()
        ));
    }
    env.retain(|_, value| tainted_in(value).is_none());
    let search = std::env::join_paths(search).map_err(|error| format!("PATH is not valid: {error}"))?;
    env.insert("PATH".into(), search.to_string_lossy().into());
    Ok(command.env(env).cwd(folder))
}

/// Whether any step on the way to `path`, links included, lies in one of `folders`.
fn passes_through(path: &Path, folders: &[PathBuf], links_left: usize) -> bool {
    path.ancestors().any(|step| {
        let Some((parent, name)) =
            step.parent().and_then(|parent| parent.canonicalize().ok()).zip(step.file_name())
        else {
            return false;
        };
        let real = parent.join(name);
        folders.iter().any(|folder| real.starts_with(folder))
            || real.read_link().is_ok_and(|target| {
                links_left == 0 || passes_through(&parent.join(target), folders, links_left - 1)
            })
    })
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_that_only_passes_through_the_tasks_folder_counts() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        let task = [root.join("task")];
        std::fs::create_dir(&task[0]).unwrap();
        symlink("/bin/sh", root.join("task/hop")).unwrap();
        symlink("task/hop", root.join("start")).unwrap();
        symlink("loop", root.join("loop")).unwrap();
        let is_tainted = |name| passes_through(&root.join(name), &task, MOST_LINKS);
        assert!(["start", "task/not/yet", "loop"].into_iter().all(is_tainted));
        assert!(!is_tainted("task-two"));
    }
}
