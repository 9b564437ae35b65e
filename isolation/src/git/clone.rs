//! Builds a clone that borrows its objects. No task has touched it yet, so git runs here unconfined.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::layout::Layout;
use super::program::{self, Run};
use super::repository::{Settings, option};
use super::{GitError, LFS_SETTINGS, Repository, at, config_file, fields, text};
use crate::paths;

/// They decide how files look on disk. Filters, remotes and the rest stay behind: they run programs or
/// hold credentials.
const CARRIED_SETTINGS: &[&str] = &[
    "core.autocrlf",
    "core.eol",
    "core.ignorecase",
    "core.precomposeunicode",
    "core.longpaths",
    "extensions.objectformat",
];

pub(super) struct Draft<'a> {
    source: &'a Repository,
    dir: &'a Path,
    settings: Settings,
    /// The files that make `.git` this clone, by their path in it.
    pub skeleton: BTreeMap<String, String>,
}

impl<'a> Draft<'a> {
    /// Writes `.git` by hand, which is several times faster than `git clone`, and checks `commit` out.
    pub fn create(
        source: &'a Repository,
        dir: &'a Path,
        commit: &str,
        branch: Option<&str>,
    ) -> Result<Draft<'a>, GitError> {
        let settings = source.settings()?;
        let draft = Draft { source, dir, skeleton: skeleton(source, &settings), settings };
        for (name, content) in &draft.skeleton {
            draft.write(name, content)?;
        }
        draft.write("packed-refs", &refs(source, branch)?)?;
        match branch {
            Some(branch) => {
                draft.write("HEAD", &format!("ref: refs/heads/{branch}\n"))?;
                draft.write(&format!("refs/heads/{branch}"), &format!("{commit}\n"))?;
            }
            None => draft.write("HEAD", &format!("{commit}\n"))?,
        }
        fs::create_dir_all(dir.join(".git/refs")).map_err(at(dir))?;
        draft.fetch_missing_files(commit)?;
        draft.git().args(["read-tree", "--reset", "-u", commit]).bytes()?;
        Ok(draft)
    }

    pub fn write(&self, name: &str, content: &str) -> Result<(), GitError> {
        let path = self.dir.join(".git").join(name);
        create_parent(&path).and_then(|()| fs::write(&path, content)).map_err(at(&path))
    }

    pub fn lfs_store(&self) -> PathBuf {
        self.source.lfs_store(&self.settings)
    }

    /// Sees the same settings as git in the sandbox will, so the two agree on what is changed.
    fn git(&self) -> Command {
        let mut git = program::git(self.dir, &self.source.env);
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").args(["--git-dir=.git", "--work-tree=."]);
        // Left to itself, LFS would hard-link the user's content to where the task can overwrite it.
        if self.lfs_store().is_dir() {
            git.arg("-c").arg(option("lfs.storage=", &self.lfs_store()));
        }
        git
    }

    /// Only the source knows where to get what a partial clone lacks, and a diff makes it fetch them at once.
    fn fetch_missing_files(&self, commit: &str) -> Result<(), GitError> {
        if self.settings.is_partial_clone() {
            let empty = self.source.git().args(["hash-object", "-t", "tree", "--stdin"]).line()?;
            self.source.git().args(["diff-tree", "-r", "--shortstat", &empty, commit]).bytes()?;
        }
        Ok(())
    }

    /// Merges the later commits onto the first, and returns the new HEAD, which the source then has too.
    pub fn merge(&self, commits: &[String]) -> Result<String, GitError> {
        for commit in commits.iter().skip(1) {
            self.fetch_missing_files(commit)?;
            let merge =
                ["merge", "--quiet", "--no-edit", "-m", "Merge work that this task depends on", commit];
            if let Err(error) = self.git().args(merge).bytes() {
                let unmerged = self.git().args(["diff", "--name-only", "--diff-filter=U", "-z"]).bytes()?;
                let files: Vec<String> = fields(&unmerged).map(text).collect();
                return Err(if files.is_empty() {
                    error
                } else {
                    GitError::Conflict { commit: commit.clone(), files }
                });
            }
        }
        let head = self.git().args(["rev-parse", "HEAD"]).line()?;
        let pack = self
            .git()
            .args(["pack-objects", "--quiet", "--stdout", "--revs", "--local"])
            .feed(format!("{head}\n--not\n{}\n", commits.join("\n")).as_bytes())?
            .bytes()?;
        self.source.git().args(["unpack-objects", "-q"]).feed(&pack)?.bytes()?;
        Ok(head)
    }

    /// Clones each submodule that the user has checked out. The others stay empty, as they are for the user.
    pub fn add_submodules(&self) -> Result<(), GitError> {
        if !self.dir.join(".gitmodules").exists() {
            return Ok(());
        }
        let index = self.git().args(["ls-files", "--stage", "-z"]).bytes()?;
        for entry in fields(&index).filter_map(|entry| entry.strip_prefix(b"160000 ")).map(text) {
            let Some((commit, path)) = entry.split_once(" 0\t") else { continue };
            let Some(layout) = Layout::at(&self.source.root().join(path)) else { continue };
            let source = Repository { layout, env: self.source.env.clone() };
            if source.object(&format!("{commit}^{{commit}}"))?.is_none() {
                return Err(GitError::SubmoduleCommit {
                    path: source.root().to_owned(),
                    commit: commit.to_owned(),
                });
            }
            Draft::create(&source, &self.dir.join(path), commit, None)?.add_submodules()?;
        }
        Ok(())
    }

    /// Copies the user's untracked files that match, and returns their paths. Links are copied as links.
    pub fn copy_in(&self, globs: &[String]) -> Result<Vec<String>, GitError> {
        if globs.is_empty() {
            return Ok(Vec::new());
        }
        let listing = self
            .source
            .git()
            .args(["--glob-pathspecs", "ls-files", "--others", "-z", "--"])
            .args(globs)
            .bytes()?;
        let mut copied = Vec::new();
        for name in fields(&listing).map(text).filter(|name| !name.ends_with('/')) {
            let (from, to) = (self.source.root().join(&name), self.dir.join(&name));
            // The commit may have its own file there, or a link that leads out of the checkout.
            if paths::real(&to).is_ok_and(|real| real == to) && !to.exists() {
                create_parent(&to).and_then(|()| paths::copy_entry(&from, &to)).map_err(at(&from))?;
                copied.push(name);
            }
        }
        Ok(copied)
    }
}

fn create_parent(path: &Path) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

fn skeleton(source: &Repository, settings: &Settings) -> BTreeMap<String, String> {
    let unix = if cfg!(unix) { "true" } else { "false" };
    let mut config = vec![
        (
            "core.repositoryformatversion",
            if settings.get("extensions.objectformat").is_some() { "1" } else { "0" },
        ),
        ("core.filemode", unix),
        ("core.symlinks", unix),
        ("core.logallrefupdates", "true"),
        ("commit.gpgsign", "false"),
        ("gc.auto", "0"),
        ("maintenance.auto", "false"),
        ("submodule.active", "."),
    ];
    config.extend(settings.identity());
    config.extend(CARRIED_SETTINGS.iter().filter_map(|key| Some((*key, settings.get(key)?))));
    config.extend(settings.get("filter.lfs.clean").iter().flat_map(|_| LFS_SETTINGS));

    let common = &source.layout.common;
    let excludes = [
        config_file::global_ignore(settings.get("core.excludesfile"), &source.env),
        Some(common.join("info/exclude")),
    ];
    let excludes =
        excludes.iter().flatten().filter_map(|file| config_file::read_text(file)).map(|text| text + "\n");
    let mut files = BTreeMap::from([
        ("config".to_owned(), config_file::render(config)),
        ("objects/info/alternates".to_owned(), format!("{}\n", common.join("objects").display())),
        ("info/exclude".to_owned(), excludes.collect()),
    ]);
    for name in ["shallow", "info/attributes"] {
        files.extend(config_file::read_text(&common.join(name)).map(|content| (name.to_owned(), content)));
    }
    files
}

/// The source's branches and tags, for `git log main` and `git describe`, but no other task's.
fn refs(source: &Repository, branch: Option<&str>) -> Result<String, GitError> {
    let listing =
        ["for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/remotes", "refs/tags"];
    let listing = source.git().args(listing).line()?;
    let clashes = |name: &Path| {
        name.starts_with("midwatch")
            || branch.is_some_and(|branch| name.starts_with(branch) || Path::new(branch).starts_with(name))
    };
    let kept = listing
        .lines()
        .filter(|line| !line.split_once(" refs/heads/").is_some_and(|(_, name)| clashes(name.as_ref())));
    Ok(kept.flat_map(|line| [line, "\n"]).collect())
}
