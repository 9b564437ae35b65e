//! Turns whatever a task left in its checkout into commits, and brings them out.

use std::fs;
use std::path::PathBuf;

use super::bundle::{self, Bundle};
use super::checkout::{SETUP_FILE, SetupOutput, exclude_line, read_json, write_json};
use super::inside::{Inside, quote};
use super::{Checkout, GitError};
use crate::Sandbox;

/// The working tree as the last save found it.
const SAVED: &str = "refs/midwatch/saved";
const CHECKPOINT: &str = "refs/midwatch/checkpoint";
const RESULT: &str = "refs/midwatch/result";
/// Makes the rest of a script use a copy of the index.
pub(super) const SPARE_INDEX: &str = "export GIT_INDEX_FILE=.git/midwatch-index
    rm -f .git/midwatch-index .git/midwatch-index.lock
    cp -p .git/index .git/midwatch-index || git read-tree HEAD";
const UNFINISHED: &str =
    ".git/MERGE_HEAD .git/CHERRY_PICK_HEAD .git/REVERT_HEAD .git/rebase-merge .git/rebase-apply";
/// A new folder with more files than this is setup's own; a smaller one may yet get the task's files too.
const FEW_FILES: usize = 20;
const MAX_NESTING: usize = 4;

/// What to try when git fails, in order.
#[derive(Clone, Copy)]
enum Repair {
    IndexAndConfig,
    Everything,
}

impl Checkout {
    /// Call after setup, so that what it wrote is never committed. Only the first call counts, since on a
    /// later one the task's own work is there too.
    pub async fn ignore_untracked(&self, sandbox: &Sandbox) -> Result<(), GitError> {
        let inside = self.inside(sandbox);
        let path = self.record_path(SETUP_FILE);
        if path.exists() || !inside.is_writable() {
            return Ok(());
        }
        let list = "git ls-files -z --others --exclude-standard";
        let mut files = inside.names("ls-files", list).await?;
        files.sort();
        let mut untracked = Vec::new();
        for entry in inside.names("ls-files", &format!("{list} --directory --no-empty-directory")).await? {
            let within = &files[files.partition_point(|file| *file < entry)..];
            let within = &within[..within.partition_point(|file| file.starts_with(&entry))];
            match entry.ends_with('/') && within.len() <= FEW_FILES {
                true => untracked.extend_from_slice(within),
                false => untracked.push(entry),
            }
        }
        let [tree] = inside.ids("add", &format!("{SPARE_INDEX}\ngit add --update\ngit write-tree")).await?;
        let changed =
            inside.changes("HEAD", &tree).await?.into_iter().map(|change| (change.path, change.new_id));
        write_json(&path, &SetupOutput { untracked, changed: changed.collect() })?;
        self.prepare(&inside).map(drop)
    }

    /// Commits the working tree on top of the task's own commits, with no hooks or signing, and bundles
    /// the result. `None` when the tree equals the start commit's; see also [`Checkout::left_behind`].
    pub async fn save(&self, sandbox: &Sandbox, message: &str) -> Result<Option<Bundle>, GitError> {
        let inside = self.inside(sandbox);
        if !inside.is_writable() {
            return Ok(None);
        }
        let mut notes = Vec::new();
        let mut committed = self.commit(&inside, message, &mut notes).await;
        for repair in [Repair::IndexAndConfig, Repair::Everything] {
            if committed.as_ref().is_err_and(may_be_damage)
                && self.repair(&inside, repair, &mut notes).await.is_ok()
            {
                committed = self.commit(&inside, message, &mut notes).await;
            }
        }
        notes.dedup();
        let Some(tip) = committed? else { return Ok(None) };
        notes.extend(self.left_behind(sandbox).await.unwrap_or_else(|error| vec![error.to_string()]));
        self.bundle(&inside, tip, notes).await.map(Some)
    }

    /// Notes on work that no branch can carry: stashes, and changes inside submodules.
    pub async fn left_behind(&self, sandbox: &Sandbox) -> Result<Vec<String>, GitError> {
        let inside = self.inside(sandbox);
        let script =
            "if git rev-parse --quiet --verify refs/stash >/dev/null; then echo 'Stashed changes'; fi
            if [ -f .gitmodules ]; then
                git diff-files --raw --ignore-submodules=none | while IFS='\t' read -r modes path; do
                    case $modes in :160000*) echo \"Changes inside the submodule $path\";; esac
                done
            fi";
        let found = inside.lines("diff-files", script).await?;
        let mut notes: Vec<_> = found
            .iter()
            .map(|what| format!("{what} are not on the branch; they stay in {}", self.dir.display()))
            .collect();
        let moved = inside
            .changes(&self.record.start, "HEAD")
            .await?
            .into_iter()
            .filter(|change| change.is_submodule);
        notes.extend(moved.map(|change| {
            format!(
                "The submodule {} now points at {}; commits made in it stay in {}",
                change.path,
                change.new_id,
                self.dir.display()
            )
        }));
        Ok(notes)
    }

    /// Puts the working tree back as the last [`Checkout::save`] found it. Ignored files stay.
    pub async fn discard_changes(&self, sandbox: &Sandbox) -> Result<(), GitError> {
        let inside = self.inside(sandbox);
        if inside.is_writable() {
            self.prepare(&inside)?;
            let script = format!(
                "rm -f .git/index.lock
                git read-tree --reset -u {SAVED}
                git clean -ffdq
                git symbolic-ref HEAD refs/heads/{branch}
                git reset --quiet {RESULT} --",
                branch = quote(&self.record.branch)
            );
            inside.script("read-tree", &script).await?;
        }
        Ok(())
    }

    /// Adds the working tree to the history of `refs/midwatch/checkpoint`, leaving HEAD and the index alone.
    pub async fn checkpoint(&self, sandbox: &Sandbox) -> Result<(), GitError> {
        let inside = self.inside(sandbox);
        if inside.is_writable() {
            self.prepare(&inside)?;
            let script = format!(
                "{SPARE_INDEX}
                git add --all --ignore-errors || [ $? = 1 ]
                tree=$(git write-tree)
                last=$(git rev-parse --quiet --verify {CHECKPOINT}) || last={start}
                case $(git rev-parse $last^{{tree}} {start}^{{tree}}) in *$tree*) exit;; esac
                rm -f .git/{CHECKPOINT}.lock
                git update-ref {CHECKPOINT} \"$(git commit-tree -m Checkpoint -p $last $tree)\"",
                start = self.record.start
            );
            inside.script("add", &script).await?;
        }
        Ok(())
    }

    /// The checkpoints as a bundle, one commit each, for when the task destroyed its own work.
    pub async fn checkpoints(&self, sandbox: &Sandbox) -> Result<Option<Bundle>, GitError> {
        let inside = self.inside(sandbox);
        let script = format!("git rev-parse --quiet --verify {CHECKPOINT} || echo {}", self.record.start);
        let [tip] = inside.ids("rev-parse", &script).await?;
        if tip == self.record.start || self.holds_copied_files(&inside, &tip).await? {
            return Ok(None);
        }
        self.bundle(&inside, tip, Vec::new()).await.map(Some)
    }

    pub(super) fn inside<'a>(&'a self, sandbox: &'a Sandbox) -> Inside<'a> {
        Inside { sandbox, dir: &self.dir }
    }

    /// Puts back the lines that `.git` must have, whatever the task did to it.
    pub(super) fn prepare(&self, inside: &Inside) -> Result<SetupOutput, GitError> {
        let setup: SetupOutput = read_json(&self.record_path(SETUP_FILE))?.unwrap_or_default();
        for (name, lines) in self.record.skeleton.iter().filter(|(name, _)| *name != "config") {
            inside.ensure_lines(name, lines)?;
        }
        inside.ensure_lines(
            "info/exclude",
            &setup.untracked.iter().map(|path| exclude_line(path)).collect::<String>(),
        )?;
        Ok(setup)
    }

    async fn repair(
        &self,
        inside: &Inside<'_>,
        repair: Repair,
        notes: &mut Vec<String>,
    ) -> Result<(), GitError> {
        let (start, branch) = (&self.record.start, &self.record.branch);
        match repair {
            Repair::IndexAndConfig => {
                inside.script("reset", "[ ! -L .git ]\nrm -rf .git/index .git/config .git/commondir").await?;
                notes.push("Git failed in the checkout, so its index and config were reset".to_owned());
            }
            Repair::Everything => {
                // Set aside, not deleted, since the task's commits may still be sound.
                let script = "mkdir -p .git-rebuilt
                    if [ -e .git ] || [ -L .git ]; then mv .git .git-rebuilt/damaged; fi
                    mv .git-rebuilt .git";
                inside.script("init", script).await?;
                inside.write("HEAD", &format!("ref: refs/heads/{branch}\n"))?;
                inside.write(&format!("refs/heads/{branch}"), &format!("{start}\n"))?;
                *notes = vec![
                    "The checkout's .git was deleted or damaged; its files were saved as one commit"
                        .to_owned(),
                ];
            }
        }
        self.record.skeleton.get("config").map_or(Ok(()), |config| inside.write("config", config))
    }

    /// Returns the tip, unless its tree is the start commit's.
    async fn commit(
        &self,
        inside: &Inside<'_>,
        message: &str,
        notes: &mut Vec<String>,
    ) -> Result<Option<String>, GitError> {
        let (start, branch) = (&self.record.start, quote(&format!("refs/heads/{}", self.record.branch)));
        let setup = self.prepare(inside)?;
        let script = format!(
            "rm -f .git/*.lock .git/{branch}.lock .git/refs/midwatch/*.lock
            git rev-parse {start}^{{tree}}
            for name in HEAD {branch}; do
                if git merge-base --is-ancestor {start} $name; then git rev-parse $name; else echo {start}; fi
            done"
        );
        let [start_tree, head, branch_tip] = inside.ids("rev-parse", &script).await?;
        let mut parents = match head == branch_tip {
            true => vec![head],
            false => {
                inside
                    .lines("merge-base", &format!("git merge-base --independent {head} {branch_tip}"))
                    .await?
            }
        };
        for parent in parents.clone() {
            if self.holds_copied_files(inside, &parent).await? {
                notes.push("The task committed files that were copied in, so its commits were folded into one without them".to_owned());
                parents = vec![start.clone()];
                break;
            }
        }
        let parent = quote(parents.first().unwrap_or(start));

        let worktree = stage(inside, &parent, notes).await?;
        let unwanted = inside.changes(&parent, &worktree).await?.into_iter().filter(|change| {
            self.record.copied.contains(&change.path)
                || setup.changed.get(&change.path) == Some(&change.new_id)
        });
        inside.write("midwatch-unwanted", &unwanted.map(|change| change.path + "\0").collect::<String>())?;
        inside.write("midwatch-message", &format!("{}\n", message.replace('\0', "").trim()))?;
        let script = format!(
            "git update-ref {SAVED} {worktree}
            tree={worktree}
            if [ -s .git/midwatch-unwanted ]; then
                git reset --quiet --pathspec-from-file=.git/midwatch-unwanted --pathspec-file-nul {parent}
                tree=$(git write-tree)
            fi
            tip={parent}
            if [ {count} != 1 ] || [ $tree != \"$(git rev-parse {parent}^{{tree}})\" ]; then
                tip=$(git commit-tree -F .git/midwatch-message {parents} $tree)
            fi
            printf 'update %s %s\\n' {branch} $tip {RESULT} $tip | git update-ref --stdin
            git symbolic-ref HEAD {branch}
            rm -rf {UNFINISHED}
            printf '%s\\n' $tree $tip",
            count = parents.len(),
            parents = parents.iter().map(|parent| format!("-p {} ", quote(parent))).collect::<String>(),
        );
        let [tree, tip] = inside.ids("commit-tree", &script).await?;
        Ok((tree != start_tree).then_some(tip))
    }

    async fn holds_copied_files(&self, inside: &Inside<'_>, tip: &str) -> Result<bool, GitError> {
        if self.record.copied.is_empty() {
            return Ok(false);
        }
        let script = format!(
            "git rev-list {}..{} | git diff-tree --stdin -r -m -z --root --name-only --no-commit-id --no-renames",
            self.record.start,
            quote(tip)
        );
        Ok(inside.names("diff-tree", &script).await?.iter().any(|name| self.record.copied.contains(name)))
    }

    pub(super) async fn bundle(
        &self,
        inside: &Inside<'_>,
        tip: String,
        notes: Vec<String>,
    ) -> Result<Bundle, GitError> {
        let script = format!(
            "rm -rf .git/midwatch.bundle .git/midwatch.bundle.lock
            git update-ref refs/midwatch/bundle {tip}
            git bundle create --quiet .git/midwatch.bundle refs/midwatch/bundle --not {}",
            self.record.known.join(" ")
        );
        inside.script("bundle", &script).await?;
        let file = self.record_path(&format!("{tip}.bundle"));
        bundle::store(inside.sandbox.files().open(&self.dir.join(".git/midwatch.bundle"))?, &file, None)?;
        Ok(Bundle { file, start: self.record.start.clone(), tip, lfs: self.new_lfs_content(inside)?, notes })
    }

    /// Copies out the LFS content that the user's repository lacks.
    fn new_lfs_content(&self, inside: &Inside) -> Result<Vec<PathBuf>, GitError> {
        let files = inside.sandbox.files();
        let children = |folder: PathBuf| {
            files
                .resolve(&folder)
                .into_iter()
                .flat_map(fs::read_dir)
                .flatten()
                .flatten()
                .map(|entry| entry.path())
        };
        let mut stored = Vec::new();
        for path in children(self.dir.join(".git/lfs/objects")).flat_map(children).flat_map(children) {
            let hash = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            if bundle::lfs_path(&self.record.lfs_store, hash).is_some_and(|theirs| !theirs.exists()) {
                let target = self.record_path("lfs").join(hash);
                if target.exists()
                    || files.open(&path).map_or(Ok(false), |file| bundle::store(file, &target, Some(hash)))?
                {
                    stored.push(target);
                }
            }
        }
        Ok(stored)
    }
}

/// With a full disk or no sandbox, a repair would only do harm.
fn may_be_damage(error: &GitError) -> bool {
    let text = error.to_string();
    !matches!(error, GitError::Sandbox(_))
        && !["No space left", "Out of diskspace", "quota exceeded"].iter().any(|words| text.contains(words))
}

/// Makes the index match the working tree, and returns that tree.
async fn stage(inside: &Inside<'_>, parent: &str, notes: &mut Vec<String>) -> Result<String, GitError> {
    // An entry marked assume-unchanged or skip-worktree would hide a change that the check can see.
    let script = format!(
        "for path in {UNFINISHED}; do if [ -e $path ]; then echo unfinished; fi; done
        if [ ! -f .git/index ] || git ls-files -v | grep -q '^[hsS]'; then rm -f .git/index; git read-tree {parent}; fi"
    );
    if !inside.lines("read-tree", &script).await?.is_empty() {
        notes.push(
            "A merge or rebase was under way; the files were saved as they were, with any conflict markers"
                .to_owned(),
        );
    }
    // Git would record a repository that the task made as a bare pointer. Once the index has an entry in
    // it, it is an ordinary folder, and `add` drops that entry again.
    for _ in 0..MAX_NESTING {
        let untracked = inside.names("ls-files", "git ls-files -z --others --exclude-standard").await?;
        let nested = untracked.iter().filter(|name| name.ends_with('/'));
        let entries: String = nested
            .map(|name| format!(" --cacheinfo 100644 $empty {}", quote(&format!("{name}.midwatch-none"))))
            .collect();
        if entries.is_empty() {
            break;
        }
        inside
            .script(
                "update-index",
                &format!("empty=$(git hash-object -w --stdin)\ngit update-index --add{entries}"),
            )
            .await?;
    }
    // Status 1 means that all but some unreadable files were added.
    let script = "said=$(git add --all --ignore-errors 2>&1) || case $? in
            1) printf '%s\\n' \"$said\";;
            *) printf '%s' \"$said\" >&2; exit 1;;
        esac";
    let skipped = inside.lines("add", script).await?;
    if let Some(first) = skipped.iter().find(|line| line.starts_with("error")) {
        notes.push(format!("Some files could not be saved ({first})"));
    }
    let [tree] = inside.ids("write-tree", "git write-tree").await?;
    Ok(tree)
}
