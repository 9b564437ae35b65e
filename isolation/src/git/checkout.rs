//! A task's private clone, and what we remember about it beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::clone::Draft;
use super::{GitError, Repository, at, is_object_id};
use crate::paths::{self, remove_tree};

#[derive(Clone, Debug)]
pub struct CheckoutPlan {
    /// The working tree. Our own files go beside it, in `DIR.record`, which the task must not reach.
    pub dir: PathBuf,
    pub base: String,
    /// The commits of dependencies, merged onto `base`.
    pub merge: Vec<String>,
    pub branch: String,
    /// Globs, from the repository's root, of ignored files to copy in. They are never committed.
    pub copy: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Checkout {
    pub(super) dir: PathBuf,
    pub(super) record: Record,
}

/// Written last, so it also marks a checkout as finished.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Record {
    pub start: String,
    /// Commits that the user's repository keeps, which a bundle can leave out.
    pub known: Vec<String>,
    pub branch: String,
    /// Enough to rebuild a deleted `.git`.
    pub skeleton: BTreeMap<String, String>,
    pub copied: BTreeSet<String>,
    pub lfs_store: PathBuf,
}

/// What the setup command left in the working tree.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct SetupOutput {
    pub untracked: Vec<String>,
    /// Tracked files, with the id of the content that setup gave them.
    pub changed: BTreeMap<String, String>,
}

pub(super) const RECORD_FILE: &str = "checkout.json";
pub(super) const SETUP_FILE: &str = "setup.json";

impl Checkout {
    /// Reuses a finished checkout without running git in it, and redoes a half-made one.
    pub fn open_or_create(repo: &Repository, plan: &CheckoutPlan) -> Result<Checkout, GitError> {
        let dir = paths::real(&plan.dir).map_err(at(&plan.dir))?;
        let record = match read_json(&record_folder(&dir).join(RECORD_FILE))? {
            Some(record) if dir.is_dir() => record,
            _ => create(repo, plan, &dir)?,
        };
        Ok(Checkout { dir, record })
    }

    /// Deletes the checkout at `dir`, its record and its bundles.
    pub fn remove(dir: &Path) -> io::Result<()> {
        // The record goes first, so that what a crash leaves is never taken for a whole checkout.
        remove_tree(&record_folder(dir))?;
        remove_tree(dir)
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The commit that the task started from, after merges.
    pub fn start_commit(&self) -> &str {
        &self.record.start
    }

    pub(super) fn record_path(&self, name: &str) -> PathBuf {
        record_folder(&self.dir).join(name)
    }
}

fn record_folder(dir: &Path) -> PathBuf {
    dir.with_added_extension("record")
}

fn create(repo: &Repository, plan: &CheckoutPlan, dir: &Path) -> Result<Record, GitError> {
    if !is_plain_branch_name(&plan.branch) {
        return Err(GitError::BadBranchName(plan.branch.clone()));
    }
    let resolve = |rev: &String| if is_object_id(rev) { Ok(rev.clone()) } else { repo.resolve(rev) };
    let known = [&plan.base].into_iter().chain(&plan.merge).map(resolve).collect::<Result<Vec<_>, _>>()?;
    let folder = record_folder(dir);
    Checkout::remove(dir).and_then(|()| paths::create_private(&folder)).map_err(at(dir))?;
    // A name of its own keeps out any git that a killed attempt left running.
    let place = tempfile::Builder::new().prefix("draft-").tempdir_in(&folder).map_err(at(&folder))?;
    let tree = place.path().join("tree");

    let draft = Draft::create(repo, &tree, &known[0], Some(&plan.branch))?;
    let start = if plan.merge.is_empty() { known[0].clone() } else { draft.merge(&known)? };
    draft.add_submodules()?;
    let copied = draft.copy_in(&plan.copy)?;
    let mut skeleton = draft.skeleton.clone();
    let excludes = skeleton.entry("info/exclude".to_owned()).or_default();
    excludes.extend(copied.iter().map(|path| exclude_line(path)));
    draft.write("info/exclude", excludes)?;
    let (branch, copied) = (plan.branch.clone(), copied.into_iter().collect());
    let record = Record { start, known, branch, skeleton, copied, lfs_store: draft.lfs_store() };

    fs::rename(&tree, dir).map_err(at(dir))?;
    write_json(&folder.join(RECORD_FILE), &record)?;
    Ok(record)
}

fn is_plain_branch_name(name: &str) -> bool {
    let is_plain = |part: &str| {
        part.starts_with(char::is_alphanumeric)
            && part.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter))
    };
    name.split('/').all(|part| {
        is_plain(part) && !part.contains("..") && !part.ends_with(".lock") && !part.ends_with('.')
    })
}

/// A line for an ignore file that matches just this path.
pub(super) fn exclude_line(path: &str) -> String {
    let escape = |letter| match letter {
        '\\' | '*' | '?' | '[' | ' ' => format!("\\{letter}"),
        '\n' | '\r' | char::REPLACEMENT_CHARACTER => "?".to_owned(),
        _ => letter.to_string(),
    };
    format!("/{}\n", path.chars().map(escape).collect::<String>())
}

pub(super) fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>, GitError> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).map_err(at(path)),
    }
}

pub(super) fn write_json(path: &Path, value: &impl Serialize) -> Result<(), GitError> {
    serde_json::to_vec(value)
        .map_err(io::Error::from)
        .and_then(|json| paths::write_durably(path, &json))
        .map_err(at(path))
}
