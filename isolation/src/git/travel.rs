//! Repositories and unfinished work on their way between machines.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::program::{self, Run};
use super::save::SPARE_INDEX;
use super::{Bundle, Checkout, GitError, Repository, at, config_file, is_object_id};
use crate::Sandbox;

const SNAPSHOT: &str = "refs/midwatch/snapshot";
const LATEST_PINS: &str = "--count=32";

fn check_ids<'a>(ids: impl IntoIterator<Item = &'a str>) -> Result<(), GitError> {
    let sound = ids.into_iter().all(is_object_id);
    sound.then_some(()).ok_or_else(|| GitError::BadBundle("it names no commit".to_owned()))
}

impl Bundle {
    /// Where in `folder` the bundle that ends in `tip` is kept.
    pub fn path_in(folder: &Path, tip: &str) -> Result<PathBuf, GitError> {
        check_ids([tip]).map(|()| folder.join(format!("{tip}.bundle")))
    }

    /// One that came from another machine. Importing it checks what is claimed here.
    pub fn received(folder: &Path, start: &str, tip: &str) -> Result<Bundle, GitError> {
        let file = Self::path_in(folder, tip)?;
        Ok(Bundle { file, start: start.into(), tip: tip.into(), lfs: Vec::new(), notes: Vec::new() })
    }

    pub fn move_to(&self, folder: &Path) -> Result<(), GitError> {
        fs::rename(&self.file, Self::path_in(folder, &self.tip)?).map_err(at(folder))
    }
}

impl Repository {
    /// Opens or makes a repository with no files checked out, for commits like `example`.
    pub fn mirror(dir: &Path, example: &str, env: &BTreeMap<String, String>) -> Result<Repository, GitError> {
        check_ids([example])?;
        if !dir.join(".git/HEAD").exists() {
            crate::paths::create_private(dir).map_err(at(dir))?;
            let format = if example.len() == 40 { "--object-format=sha1" } else { "--object-format=sha256" };
            program::git(dir, env).args(["init", "--quiet", "--template=", format]).bytes()?;
        }
        Repository::discover(dir, env)
    }

    pub fn is_pinned(&self, commit: &str) -> bool {
        is_object_id(commit) && self.layout.common.join("refs/midwatch/base").join(commit).is_file()
    }

    /// What a sender may leave out.
    pub fn latest_pins(&self) -> Result<Vec<String>, GitError> {
        let listing = [
            "for-each-ref",
            LATEST_PINS,
            "--sort=-committerdate",
            "--format=%(objectname)",
            "refs/midwatch/base",
        ];
        Ok(self.git().args(listing).line()?.lines().map(str::to_owned).collect())
    }

    /// The commits at which a shallow clone's history ends.
    pub fn shallow_ends(&self) -> Vec<String> {
        let list = config_file::read_text(&self.layout.common.join("shallow")).unwrap_or_default();
        list.lines().map(str::to_owned).collect()
    }

    /// The name and address that the user commits under.
    pub fn committer(&self) -> Result<[String; 2], GitError> {
        Ok(self.settings()?.identity().map(|(_, value)| value.to_owned()))
    }

    /// Writes `commit` and its history to a bundle, without what the receiver says that it has.
    pub fn export(&self, commit: &str, theirs: &[String], file: &Path) -> Result<(), GitError> {
        check_ids(theirs.iter().map(String::as_str).chain([commit]))?;
        self.pin(commit)?;
        // A receiver that has a later commit lacks nothing, and git writes no empty bundle.
        let is_useful = |other: &&String| {
            self.git()
                .args(["merge-base", "--is-ancestor", commit, other])
                .answer()
                .is_ok_and(|found| found.is_none())
        };
        let mut create = self.git();
        create.args(["bundle", "create", "--quiet"]).arg(file).arg(format!("refs/midwatch/base/{commit}"));
        create.arg("--not").args(theirs.iter().take(32).filter(is_useful)).bytes().map(drop)
    }

    /// Takes in a bundle from `export`, and pins its commit once all of that commit's history is here.
    pub fn receive(&self, file: &Path, commit: &str, shallow_ends: &[String]) -> Result<(), GitError> {
        check_ids(shallow_ends.iter().map(String::as_str).chain([commit]))?;
        let mut ends = self.shallow_ends();
        if !shallow_ends.iter().all(|end| ends.contains(end)) {
            ends.extend_from_slice(shallow_ends);
            let path = self.layout.common.join("shallow");
            crate::paths::write_durably(&path, (ends.join("\n") + "\n").as_bytes()).map_err(at(&path))?;
        }
        let pack = Bundle::pack_in(file).map_err(at(file))?;
        let received = self.durable_git().args(["index-pack", "--stdin", "--fix-thin"]).stdin(pack).bytes();
        let whole =
            ["rev-list", "--objects", "--quiet", &format!("{commit}^{{commit}}"), "--not", "--all", "--"];
        received.and_then(|_| self.git().args(whole).bytes()).map_err(GitError::into_bad_bundle)?;
        self.pin(commit)
    }
}

impl Checkout {
    /// The task's commits, with one more for its working tree. `None` when that is as it was the last time.
    pub async fn portable_snapshot(&self, sandbox: &Sandbox) -> Result<Option<Bundle>, GitError> {
        let (inside, start) = (self.inside(sandbox), &self.record.start);
        if !inside.is_writable() {
            return Ok(None);
        }
        self.prepare(&inside)?;
        let script = format!(
            "{SPARE_INDEX}
            git add --all --ignore-errors || [ $? = 1 ]
            tree=$(git write-tree)
            head=$(git rev-parse HEAD) || head={start}
            [ $head = {start} ] || git merge-base --is-ancestor {start} $head || head={start}
            last=$(git rev-parse {SNAPSHOT}^{{tree}} {SNAPSHOT}^ 2>/dev/null) || last=$(git rev-parse {start}^{{tree}} {start})
            if [ \"$(echo $last)\" = \"$tree $head\" ]; then echo {start}; exit; fi
            tip=$(git commit-tree -m Snapshot -p $head $tree)
            rm -f .git/{SNAPSHOT}.lock
            git update-ref {SNAPSHOT} $tip
            echo $tip"
        );
        let [tip] = inside.ids("add", &script).await?;
        if tip == *start {
            return Ok(None);
        }
        self.bundle(&inside, tip, Vec::new()).await.map(Some)
    }

    /// Makes the checkout what it was at a snapshot, whose objects its repository must have.
    pub async fn restore(&self, sandbox: &Sandbox, tip: &str) -> Result<(), GitError> {
        check_ids([tip])?;
        let script = format!(
            "rm -f .git/index.lock
            git read-tree --reset -u {tip}
            git reset --quiet {tip}^ --
            git update-ref {SNAPSHOT} {tip}"
        );
        self.inside(sandbox).script("read-tree", &script).await.map(drop)
    }
}
