//! The user's repository. Nothing here touches its working tree, index or config.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use super::layout::Layout;
use super::program::{self, Run};
use super::{FALLBACK_IDENTITY, GitError, at, fields, is_object_id, text};
use crate::paths;

#[derive(Clone)]
pub struct Repository {
    pub(super) layout: Layout,
    pub(super) env: Arc<BTreeMap<String, String>>,
}

/// Leaves out the environment, which may hold secrets.
impl std::fmt::Debug for Repository {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Repository").field(&self.layout.root).finish()
    }
}

impl Repository {
    /// The repository that holds `dir`. Git runs with `env` and nothing else.
    pub fn discover(dir: &Path, env: &BTreeMap<String, String>) -> Result<Repository, GitError> {
        let missing = || GitError::NotARepository(dir.to_owned());
        if !dir.is_dir() {
            return Err(GitError::Gone(dir.to_owned()));
        }
        let found = program::git(dir, env)
            .args(["rev-parse", "--show-toplevel", "--git-dir", "--git-common-dir"])
            .line();
        let found = found.map_err(|error| match &error {
            GitError::Failed { message, .. }
                if message.contains("not a git repository") || message.contains("work tree") =>
            {
                missing()
            }
            _ => error,
        })?;
        let mut folders = found.lines().flat_map(|line| paths::real(&dir.join(line)));
        let mut next = || folders.next().ok_or_else(missing);
        Ok(Repository {
            layout: Layout { root: next()?, git_dir: next()?, common: next()? },
            env: Arc::new(env.clone()),
        })
    }

    pub fn root(&self) -> &Path {
        &self.layout.root
    }

    /// The folder that holds the refs, which linked worktrees share.
    pub fn common_dir(&self) -> &Path {
        &self.layout.common
    }

    /// Git for this repository only, with no hooks, signing, prompts, optional locks or upkeep.
    pub fn git(&self) -> Command {
        let mut git = program::git(self.root(), &self.env);
        git.arg(option("--git-dir=", &self.layout.git_dir)).arg(option("--work-tree=", self.root()));
        git
    }

    /// The full id of the commit that `rev` names.
    pub fn resolve(&self, rev: &str) -> Result<String, GitError> {
        let found = match self.object(&format!("{rev}^{{commit}}")) {
            // Git complains, rather than just saying no, of a tree or a branch with no upstream.
            Err(GitError::Failed { .. }) if rev != "HEAD" => None,
            found => found?,
        };
        match found {
            Some(commit) => Ok(commit),
            None if rev == "HEAD" => Err(GitError::NoCommits),
            None => Err(GitError::UnknownRevision(rev.to_owned())),
        }
    }

    pub(super) fn object(&self, name: &str) -> Result<Option<String>, GitError> {
        let found =
            self.git().args(["rev-parse", "--quiet", "--verify", "--end-of-options", name]).answer()?;
        Ok(found.filter(|id| is_object_id(id)))
    }

    /// `None` when HEAD is detached.
    pub fn current_branch(&self) -> Result<Option<String>, GitError> {
        let head = self.git().args(["symbolic-ref", "--quiet", "HEAD"]).answer()?;
        Ok(head.and_then(|name| name.strip_prefix("refs/heads/").map(str::to_owned)))
    }

    /// Whether anything is staged, changed or untracked.
    pub fn has_uncommitted_work(&self) -> Result<bool, GitError> {
        let status = self
            .git()
            .args(["status", "--porcelain", "--untracked-files=normal", "--no-renames"])
            .capped(0)?;
        Ok(!status.is_empty())
    }

    /// A commit of the working tree, untracked files included, or HEAD when nothing differs.
    pub fn snapshot(&self) -> Result<String, GitError> {
        let folder = tempfile::tempdir().map_err(at(&std::env::temp_dir()))?;
        let (theirs, ours) = (self.layout.git_dir.join("index"), folder.path().join("index"));
        if let Ok(modified) = fs::metadata(&theirs).and_then(|metadata| metadata.modified()) {
            // Git trusts an entry only if it is older than the index, so the copy must be no newer.
            let copied = fs::copy(&theirs, &ours).and_then(|_| File::options().write(true).open(&ours));
            copied.and_then(|copy| copy.set_modified(modified)).map_err(at(&theirs))?;
        }
        self.git().env("GIT_INDEX_FILE", &ours).args(["add", "--all"]).bytes()?;
        let tree = self.git().env("GIT_INDEX_FILE", &ours).arg("write-tree").line()?;
        let head = self.object("HEAD")?;
        if let Some(head) = &head
            && self.object(&format!("{head}^{{tree}}"))?.as_ref() == Some(&tree)
        {
            return Ok(head.clone());
        }
        let mut commit = self.git();
        for (key, value) in self.settings()?.identity() {
            commit.arg("-c").arg(format!("{key}={value}"));
        }
        commit.args(["commit-tree", "-m", "Uncommitted work at submission", &tree]);
        commit.args(head.iter().flat_map(|head| ["-p", head])).line()
    }

    /// Keeps `commit` from being pruned while a task needs it.
    pub fn pin(&self, commit: &str) -> Result<(), GitError> {
        let name = pin_name(commit)?;
        let pin = || {
            self.clear_own_lock(&name, commit);
            self.git().args(["update-ref", &name, commit]).bytes().map(drop)
        };
        // A lock may turn out to be abandoned only once git has waited for it.
        pin().or_else(|_| pin())
    }

    pub fn unpin(&self, commit: &str) -> Result<(), GitError> {
        self.git().args(["update-ref", "-d", &pin_name(commit)?]).bytes().map(drop)
    }

    /// The objects and LFS content that a checkout borrows, and that its sandbox must be able to read.
    pub fn readable_paths(&self) -> Vec<PathBuf> {
        let layouts = self.layout.clone().with_submodules();
        let borrowed =
            |layout: &Layout| layout.object_folders().into_iter().chain([layout.common.join("lfs/objects")]);
        layouts.iter().flat_map(borrowed).filter(|folder| folder.is_dir()).collect()
    }

    pub(super) fn settings(&self) -> Result<Settings, GitError> {
        let listing = self.git().args(["config", "--list", "-z"]).bytes()?;
        let entries = fields(&listing).map(text).map(|entry| match entry.split_once('\n') {
            Some((key, value)) => (key.to_owned(), value.to_owned()),
            None => (entry, "true".to_owned()),
        });
        Ok(Settings(entries.collect()))
    }

    pub(super) fn lfs_store(&self, settings: &Settings) -> PathBuf {
        self.layout.common.join(settings.get("lfs.storage").unwrap_or("lfs"))
    }
}

/// The repository's settings from every level.
pub(super) struct Settings(BTreeMap<String, String>);

impl Settings {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn identity(&self) -> [(&str, &str); 2] {
        FALLBACK_IDENTITY.map(|(key, fallback)| (key, self.get(key).unwrap_or(fallback)))
    }

    pub fn is_partial_clone(&self) -> bool {
        self.0.keys().any(|key| key.ends_with(".promisor") || key == "extensions.partialclone")
    }
}

fn pin_name(commit: &str) -> Result<String, GitError> {
    is_object_id(commit)
        .then(|| format!("refs/midwatch/base/{commit}"))
        .ok_or_else(|| GitError::UnknownRevision(commit.to_owned()))
}

pub(super) fn option(name: &str, path: &Path) -> OsString {
    OsString::from_iter([name.as_ref(), path.as_os_str()])
}
