//! Where a repository keeps its parts, found without starting git.

use std::fs;
use std::path::{Path, PathBuf};

use super::config_file;
use crate::paths;

const MAX_DEPTH: usize = 8;
/// The files of a git folder that make git run programs, or look elsewhere for files that do.
const CONTROL_FILES: &[&str] = &["config", "config.worktree", "commondir", "hooks"];

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub root: PathBuf,
    pub git_dir: PathBuf,
    /// Differs from `git_dir` in a linked worktree.
    pub common: PathBuf,
}

impl Layout {
    pub fn find(dir: &Path) -> Option<Layout> {
        paths::real(dir).ok()?.ancestors().find_map(Layout::at)
    }

    /// The repository whose working tree starts at `root`.
    pub fn at(root: &Path) -> Option<Layout> {
        let entry = root.join(".git");
        let git_dir = pointer(&entry, "gitdir:").or_else(|| paths::real(&entry).ok())?;
        let common = pointer(&git_dir.join("commondir"), "")
            .filter(|common| git_dir.parent() == Some(&common.join("worktrees")));
        let common = common.unwrap_or_else(|| git_dir.clone());
        git_dir.join("HEAD").is_file().then(|| Layout { root: root.to_owned(), git_dir, common })
    }

    /// Whether the git folder agrees that this is its working tree. Anyone can write a `.git` file.
    pub fn is_mutual(&self) -> bool {
        let entry = self.root.join(".git");
        let names_root = |(key, value): &(String, String)| {
            key == "core.worktree"
                && paths::real(&self.git_dir.join(value)).is_ok_and(|tree| tree == self.root)
        };
        self.git_dir == entry
            || pointer(&self.git_dir.join("gitdir"), "") == Some(entry)
            || config_file::read(&self.git_dir.join("config")).iter().any(names_root)
    }

    /// This repository and its checked-out submodules, at any depth.
    pub fn with_submodules(self) -> Vec<Layout> {
        let mut all = vec![self];
        let mut next = 0;
        while let Some(root) = all.get(next).map(|layout| layout.root.clone()) {
            let entries = config_file::read(&root.join(".gitmodules"));
            let folders = entries
                .iter()
                .filter(|(key, _)| key == "submodule.path")
                .flat_map(|(_, path)| paths::real(&root.join(path)));
            let inner = folders.filter(|folder| folder.starts_with(&root) && *folder != root);
            all.extend(inner.filter_map(|folder| Layout::at(&folder)).filter(Layout::is_mutual));
            next += 1;
        }
        all
    }

    /// The object folder and those that it borrows from.
    pub fn object_folders(&self) -> Vec<PathBuf> {
        let mut all = vec![self.common.join("objects")];
        let mut next = 0;
        while let Some(folder) = all.get(next).cloned() {
            let list = config_file::read_text(&folder.join("info/alternates")).unwrap_or_default();
            for borrowed in list.lines().flat_map(|line| paths::real(&folder.join(line))) {
                if borrowed.join("pack").is_dir() && !all.contains(&borrowed) {
                    all.push(borrowed);
                }
            }
            next += 1;
        }
        all
    }

    fn control_paths(&self, found: &mut Vec<PathBuf>) {
        let entry = self.root.join(".git");
        if entry != self.git_dir {
            found.push(entry);
        }
        git_folder_paths(&self.common, 0, found);
        for worktree in subfolders(&self.common.join("worktrees")) {
            found.extend(["config.worktree", "commondir", "gitdir"].map(|name| worktree.join(name)));
        }
        let home = std::env::home_dir();
        let global = home.iter().flat_map(|home| [home.join(".gitconfig"), home.join(".config/git/config")]);
        let files = global.chain([self.common.join("config"), self.git_dir.join("config.worktree")]);
        let mut files: Vec<_> = files.map(|file| (file, 0)).collect();
        while let Some((file, depth)) = files.pop() {
            for (key, value) in config_file::read(&file) {
                let from = |base| config_file::path(&value, base, home.as_deref());
                match key.as_str() {
                    "core.hookspath" if !value.is_empty() => found.push(hooks_folder(from(&self.root))),
                    "include.path" | "includeif.path" if depth < MAX_DEPTH => {
                        let included = from(file.parent().unwrap_or(&file));
                        found.push(included.clone());
                        files.push((included, depth + 1));
                    }
                    _ => {}
                }
            }
        }
    }
}

/// Husky's hooks in `.husky/_` only run the scripts beside that folder.
fn hooks_folder(path: PathBuf) -> PathBuf {
    if path.ends_with(".husky/_") { path.with_file_name("") } else { path }
}

fn git_folder_paths(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) {
    if depth > MAX_DEPTH {
        return;
    }
    // A submodule's name may hold slashes, so not every folder under `modules` is a git folder.
    let children = if folder.join("HEAD").is_file() {
        found.extend(CONTROL_FILES.iter().chain(&["objects/info/alternates"]).map(|name| folder.join(name)));
        let hooks = fs::read_dir(folder.join("hooks")).into_iter().flatten().flatten();
        found.extend(
            hooks.filter(|hook| hook.file_type().is_ok_and(|kind| kind.is_symlink())).map(|hook| hook.path()),
        );
        subfolders(&folder.join("modules"))
    } else {
        subfolders(folder)
    };
    for child in children {
        git_folder_paths(&child, depth + 1, found);
    }
}

fn subfolders(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
        .collect()
}

/// The path that a one-line file names, relative to the file's folder.
fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    paths::real(&file.parent()?.join(config_file::read_text(file)?.strip_prefix(prefix)?.trim())).ok()
}

/// What a task that works in the user's own folder must leave unchanged: git's hooks and config, whatever
/// redirects to others, and `.midwatch`.
///
/// A [`Policy`](crate::Policy) that protects these also lets the task use that repository, even from a
/// subfolder or a linked worktree.
pub fn protected_paths(workdir: &Path) -> Vec<PathBuf> {
    let workdir = paths::real(workdir).unwrap_or_else(|_| workdir.to_owned());
    let settings = |folder: &Path| [".midwatch", ".mcp.json"].map(|name| folder.join(name));
    let mut found = settings(&workdir).to_vec();
    if let Some(layout) = Layout::find(&workdir) {
        if layout.root != workdir {
            found.push(workdir.join(".git"));
            found.extend(settings(&layout.root));
        }
        layout.with_submodules().iter().for_each(|layout| layout.control_paths(&mut found));
    }
    found.sort();
    found.dedup();
    found
}
