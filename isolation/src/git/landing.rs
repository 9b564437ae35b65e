//! Git as the user runs it, with their identity, signing, hooks and terminal. Only `accept` comes here.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::program::{Run, is_inherited};
use super::repository::option;
use super::{GitError, Repository, at, fields, text};
use crate::paths::{self, remove_tree};

/// Hook managers keep the real hooks in the tree, under these names.
const HOOK_SETTINGS: &[&str] = &[".husky/", ".pre-commit-config.", "lefthook", ".lefthook", ".lintstagedrc"];
const MAX_TEXT: u64 = 64 << 10;

pub struct Landing<'a> {
    repository: &'a Repository,
    /// Absolute, so that git never looks for hooks in the tree that is being committed.
    hooks: Option<PathBuf>,
    /// Held as long as this lives, or any git that it started.
    lock: File,
}

impl Repository {
    fn users_git(&self, dir: &Path) -> Command {
        let mut git = Command::new("git");
        let kept = self.env.iter().filter(|(name, _)| is_inherited(name) || *name == "GIT_ASKPASS");
        git.current_dir(dir).env_clear().envs(kept);
        git
    }
}

impl<'a> Landing<'a> {
    pub fn new(repository: &'a Repository, lock: File) -> Result<Self, GitError> {
        let root = repository.root();
        let hooks = root.join(repository.users_git(root).args(["rev-parse", "--git-path", "hooks"]).line()?);
        Ok(Self { repository, hooks: Some(paths::real(&hooks).unwrap_or(hooks)), lock })
    }

    pub fn without_hooks(self) -> Self {
        Self { hooks: None, ..self }
    }

    fn git(&self, dir: &Path) -> Command {
        let mut git = self.repository.users_git(dir);
        git.arg("-c").arg(option("core.hooksPath=", self.hooks.as_deref().unwrap_or("/dev/null".as_ref())));
        git.args(["-c", "core.fsmonitor=false", "-c", "submodule.recurse=false"]);
        git
    }

    /// Runs to its end and returns what it printed. That goes to a file, which outlives us as a pipe would not.
    fn finish(&self, verb: &str, git: &mut Command) -> Result<String, GitError> {
        let mut run = || {
            let (mut log, mut said) = (tempfile::tempfile()?, Vec::new());
            git.stdin(self.lock.try_clone()?).stdout(log.try_clone()?).stderr(log.try_clone()?);
            let status = git.status()?;
            log.seek(std::io::SeekFrom::Start(log.metadata()?.len().saturating_sub(MAX_TEXT)))?;
            log.take(MAX_TEXT).read_to_end(&mut said)?;
            Ok((status, text(&said).trim().to_owned()))
        };
        match run().map_err(GitError::NoGit)? {
            (status, said) if status.success() => Ok(said),
            (status, said) => Err(GitError::Failed {
                command: verb.into(),
                message: if said.is_empty() { status.to_string() } else { said },
            }),
        }
    }

    fn hook_files(&self) -> Vec<PathBuf> {
        let entries = self.hooks.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
        entries.filter(|path| path.extension().is_none_or(|ending| ending != "sample")).collect()
    }

    /// The first of these paths that is a hook, or that a hook names, links to or is set up by.
    pub fn hook_among<'p>(&self, changed: &[&'p str]) -> Option<&'p str> {
        let (folder, files, root) = (self.hooks.as_ref()?, self.hook_files(), self.repository.root());
        let read = |file: &PathBuf| {
            let mut bytes = Vec::new();
            File::open(file)
                .and_then(|file| file.take(MAX_TEXT).read_to_end(&mut bytes))
                .ok()
                .map(|_| text(&bytes))
        };
        let scripts: Vec<_> = files.iter().filter_map(read).collect();
        let words = scripts
            .iter()
            .flat_map(|script| script.split(|c: char| c.is_whitespace() || "\"';()".contains(c)));
        let words: Vec<_> = words.collect();
        let linked: Vec<_> = files.iter().flat_map(|file| paths::real(file)).collect();
        // A file system may ignore letter case.
        let lower = |path: &Path| PathBuf::from(path.to_string_lossy().to_lowercase());
        changed.iter().copied().find(|path| {
            let (whole, tail) = (lower(&root.join(path)), format!("/{path}"));
            whole.starts_with(lower(folder))
                || lower(folder).starts_with(&whole)
                || linked.iter().any(|file| lower(file) == whole)
                || words.iter().any(|word| word == path || word.ends_with(&tail))
                || (!files.is_empty() && HOOK_SETTINGS.iter().any(|name| path.starts_with(name)))
        })
    }

    /// Commits `tree` on `parent` in a worktree that git does not list, and moves no branch.
    pub fn commit(&self, parent: &str, tree: &str, message: &str) -> Result<String, GitError> {
        // Inside the git folder, so that settings which depend on where the repository lies still apply.
        let place = self.repository.common_dir().join("midwatch-accept");
        let (git_dir, dir) = (place.join("git"), place.join("tree"));
        remove_tree(&place).map_err(at(&place))?;
        for (folder, name, content) in [
            (&git_dir, "HEAD", parent),
            (&git_dir, "commondir", "../.."),
            (&git_dir, "message", message),
            (&dir, ".git", "gitdir: ../git"),
        ] {
            let written = fs::create_dir_all(folder)
                .and_then(|()| fs::write(folder.join(name), format!("{content}\n")));
            written.map_err(at(folder))?;
        }
        let commit = || {
            let files_for_hooks = (!self.hook_files().is_empty()).then_some("-u");
            let mut fill = self.git(&dir);
            fill.args(["read-tree", "--no-sparse-checkout", "--reset"]).args(files_for_hooks).arg(tree);
            self.finish("read-tree", &mut fill)?;
            let mut git = self.git(&dir);
            git.args(["-c", "gc.auto=0", "-c", "maintenance.auto=false", "-c", "core.fsync=committed"]);
            git.args(["commit", "--quiet", "--cleanup=whitespace", "--file"]).arg(git_dir.join("message"));
            self.finish("commit", &mut git)?;
            self.git(&dir).args(["rev-parse", "HEAD"]).line()
        };
        let commit = commit();
        remove_tree(&place).map_err(at(&place))?;
        commit
    }

    /// Moves `branch` from `old` to its child `new`, with the files of any worktree that is on it.
    /// False, with nothing changed, when the branch is no longer at `old`.
    pub fn advance(&self, branch: &str, old: &str, new: &str) -> Result<bool, GitError> {
        let (repository, name) = (self.repository, format!("refs/heads/{branch}"));
        if self.is_being_rebased(&name) {
            let message = format!("{branch} is being rebased; finish or abort that first");
            return Err(GitError::Failed { command: "merge".into(), message });
        }
        let listing = repository.git().args(["worktree", "list", "--porcelain", "-z"]).bytes()?;
        let listing: Vec<_> = fields(&listing).map(text).collect();
        let entry = listing.iter().position(|field| field.strip_prefix("branch ") == Some(&name));
        let worktree =
            entry.and_then(|at| listing[..at].iter().rev().find_map(|field| field.strip_prefix("worktree ")));
        if repository.resolve(&name)? != old {
            return Ok(false);
        }
        let is_here = repository.current_branch()?.as_deref() == Some(branch);
        let worktree = if is_here { Some(repository.root()) } else { worktree.map(Path::new) };
        let mut git = self.git(worktree.filter(|dir| dir.is_dir()).unwrap_or(repository.root()));
        git.args(["-c", "core.fsync=reference"]).env("GIT_REFLOG_ACTION", "midwatch accept");
        if worktree.is_some_and(Path::is_dir) {
            git.args(["-c", &format!("branch.{branch}.mergeOptions=")]);
            git.args(["merge", "--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore", new]);
        } else {
            git.args(["update-ref", "-m", "midwatch accept", &name, new, old]);
        }
        // Out of reach of Ctrl-C and of whatever kills our group, so that it never stops halfway.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut git, 0);
        self.finish("merge", &mut git).map(|_| true)
    }

    /// Such a branch looks free, since its worktree is detached meanwhile.
    fn is_being_rebased(&self, name: &str) -> bool {
        let common = self.repository.common_dir();
        let linked = fs::read_dir(common.join("worktrees")).into_iter().flatten().flatten();
        linked.map(|entry| entry.path()).chain([common.to_owned()]).any(|git_dir| {
            let head = |kind| fs::read_to_string(git_dir.join(kind).join("head-name"));
            ["rebase-merge", "rebase-apply"].into_iter().flat_map(head).any(|head| head.trim() == name)
        })
    }

    /// The remote that `branch` follows, else `origin`, with its address.
    pub fn remote_of(&self, branch: &str) -> Result<(String, String), GitError> {
        let settings = self.repository.settings()?;
        let remote = settings.get(&format!("branch.{branch}.remote")).unwrap_or("origin");
        let url = settings.get(&format!("remote.{remote}.url")).ok_or_else(|| GitError::Failed {
            command: "push".into(),
            message: format!("there is no remote `{remote}`; add it with `git remote add`"),
        })?;
        Ok((remote.into(), url.into()))
    }

    /// Returns the commit that the remote has on `branch`.
    pub fn fetch(&self, remote: &str, branch: &str) -> Result<String, GitError> {
        let tracking = format!("refs/remotes/{remote}/{branch}");
        let wanted = format!("+refs/heads/{branch}:{tracking}");
        let mut git = self.git(self.repository.root());
        self.finish("fetch", git.args(["fetch", "--quiet", "--no-tags", "--", remote, &wanted]))?;
        self.repository.resolve(&tracking)
    }

    /// Never forces.
    pub fn push(&self, remote: &str, commit: &str, branch: &str) -> Result<(), GitError> {
        let mut git = self.git(self.repository.root());
        git.args(["push", "--quiet", "--", remote, &format!("{commit}:refs/heads/{branch}")]);
        self.finish("push", &mut git).map(drop)
    }
}
