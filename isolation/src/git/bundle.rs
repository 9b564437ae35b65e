//! A task's result, and its way into the user's repository.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::program::Run;
use super::{GitError, Repository, at, is_hex, is_object_id};

/// For the bundle, and for each LFS file.
const MAX_FILE: u64 = 8 << 30;
const MAX_HEADER: u64 = 1 << 20;
const MAX_NAMES_TRIED: usize = 100;

/// Its files lie where the task cannot reach them, but the task chose their content.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bundle {
    pub(super) file: PathBuf,
    pub(super) start: String,
    pub(super) tip: String,
    /// New LFS content, each file named by its hash.
    pub(super) lfs: Vec<PathBuf>,
    pub(super) notes: Vec<String>,
}

impl Bundle {
    pub fn tip(&self) -> &str {
        &self.tip
    }

    /// What was skipped, or could not be carried.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// A file that `git bundle` and `git fetch` can read.
    pub fn file(&self) -> &Path {
        &self.file
    }

    pub(super) fn pack_in(bundle: &Path) -> io::Result<File> {
        let mut file = File::open(bundle)?;
        let lines = BufReader::new((&file).take(MAX_HEADER)).split(b'\n').map_while(Result::ok);
        let header: usize = lines.take_while(|line| !line.is_empty()).map(|line| line.len() + 1).sum();
        file.seek(SeekFrom::Start(header as u64 + 1))?;
        Ok(file)
    }
}

/// Copies a file, all or nothing. With a `hash`, other content is dropped and the answer is false.
pub(super) fn store(mut source: File, target: &Path, hash: Option<&str>) -> Result<bool, GitError> {
    if source.metadata().map_err(at(target))?.len() > MAX_FILE {
        return Err(GitError::BadBundle(format!("it is larger than {} GiB", MAX_FILE >> 30)));
    }
    let mut copy = || {
        let folder = target.parent().unwrap_or(target);
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        io::copy(&mut (&mut source).take(MAX_FILE), draft.as_file_mut())?;
        if let Some(hash) = hash {
            let mut hasher = Sha256::new();
            io::copy(&mut draft.reopen()?, &mut hasher)?;
            if format!("{:x}", hasher.finalize()) != hash {
                return Ok(false);
            }
            draft.as_file().sync_all()?;
        }
        draft.flush()?;
        draft.persist(target)?;
        Ok(true)
    };
    copy().map_err(at(target))
}

/// Where an LFS store keeps the content with this hash.
pub(super) fn lfs_path(store: &Path, hash: &str) -> Option<PathBuf> {
    is_hex(hash, &[64]).then(|| store.join("objects").join(&hash[..2]).join(&hash[2..4]).join(hash))
}

pub(super) struct Branch {
    pub commit: String,
    checked_out: bool,
}

impl Repository {
    /// Checks the bundle's objects, stores them and points a branch at the tip. Safe to repeat.
    ///
    /// `branch` is used if it is absent, already there, or still at the commit `previous` and not checked
    /// out. Otherwise a free name like it is. Returns the name used.
    pub fn import(&self, bundle: &Bundle, branch: &str, previous: Option<&str>) -> Result<String, GitError> {
        self.receive_objects(bundle).map_err(GitError::into_bad_bundle)?;
        self.receive_lfs(bundle)?;
        // Another import may take the free name first, or its lock may turn out to be abandoned.
        let place = || self.place_branch(branch, &bundle.tip, previous);
        place().or_else(|_| place())
    }

    /// Checks and stores the objects, and makes no branch.
    pub fn receive_objects(&self, bundle: &Bundle) -> Result<(), GitError> {
        let (start, tip) = (&bundle.start, &bundle.tip);
        if !is_object_id(start) || !is_object_id(tip) {
            return Err(GitError::BadBundle("it names no commit".to_owned()));
        }
        let pack = Bundle::pack_in(&bundle.file).map_err(at(&bundle.file))?;
        self.durable_git().args(["unpack-objects", "-q", "--strict"]).stdin(pack).bytes()?;
        self.git().args(["rev-list", "--objects", "--quiet", tip, "--not", start, "--"]).bytes()?;
        let descends = self.git().args(["merge-base", "--is-ancestor", start, tip]).answer()?;
        descends.map(drop).ok_or_else(|| GitError::BadBundle(format!("it does not build on {start}")))
    }

    fn receive_lfs(&self, bundle: &Bundle) -> Result<(), GitError> {
        if bundle.lfs.is_empty() {
            return Ok(());
        }
        let lfs_store = self.lfs_store(&self.settings()?);
        for file in &bundle.lfs {
            let hash = file.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            if let Some(target) = lfs_path(&lfs_store, hash).filter(|target| !target.exists()) {
                store(File::open(file).map_err(at(file))?, &target, Some(hash))?;
            }
        }
        Ok(())
    }

    fn place_branch(&self, wanted: &str, tip: &str, previous: Option<&str>) -> Result<String, GitError> {
        let branches = self.branches()?;
        let is_within =
            |inner: &str, outer: &str| inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with('/'));
        // A branch called `midwatch` rules out every `midwatch/...`.
        let blocked = branches.keys().any(|name| is_within(wanted, name));
        let stem = if blocked { wanted.replace('/', "-") } else { wanted.to_owned() };
        let names = || {
            std::iter::once(stem.clone()).chain((2..MAX_NAMES_TRIED).map(|number| format!("{stem}-{number}")))
        };
        if let Some(name) = names().find(|name| branches.get(name).is_some_and(|branch| branch.commit == tip))
        {
            return Ok(name);
        }
        let expected = |name: &str| match branches.get(name) {
            Some(branch) => {
                previous.filter(|previous| branch.commit == *previous && !branch.checked_out && name == stem)
            }
            None => (!branches.keys().any(|other| is_within(other, name))).then_some(""),
        };
        let (old, name) = names()
            .filter_map(|name| Some((expected(&name)?, name)))
            .find(|(_, name)| self.clear_own_lock(&format!("refs/heads/{name}"), tip))
            .ok_or_else(|| GitError::BadBranchName(wanted.to_owned()))?;
        let update =
            ["update-ref", "--no-deref", "-m", "midwatch: result", &format!("refs/heads/{name}"), tip, old];
        self.durable_git().args(update).bytes().map(|_| name)
    }

    pub(super) fn branches(&self) -> Result<BTreeMap<String, Branch>, GitError> {
        let format =
            "--format=%(refname:lstrip=2) %(objectname) %(if)%(worktreepath)%(then)yes%(else)no%(end)";
        let listing = self.git().args(["for-each-ref", format, "refs/heads"]).line()?;
        let parse = |line: &str| {
            let [name, commit, checked_out] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
            Some((name.to_owned(), Branch { commit: commit.to_owned(), checked_out: checked_out == "yes" }))
        };
        Ok(listing.lines().filter_map(parse).collect())
    }

    /// The checkout may be deleted next, so what this writes has to survive a power cut.
    pub(super) fn durable_git(&self) -> std::process::Command {
        let mut git = self.git();
        git.args(["-c", "core.fsync=committed,reference", "-c", "core.fsyncMethod=batch"]);
        git
    }
}
