//! Trying merges and reading commits, with no working tree or index.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::program::Run;
use super::{GitError, Repository, text};

/// The change from `base` to `theirs`, to be made to `ours`. All are commit ids.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Merge {
    pub base: String,
    pub ours: String,
    pub theirs: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Merged {
    /// With conflict markers, where it conflicts.
    pub tree: String,
    /// The files that conflict; never empty for a merge that is not clean.
    pub conflicts: Vec<String>,
}

impl Repository {
    /// Needs git 2.40.
    pub fn merge_all(&self, merges: &[Merge]) -> Result<Vec<Merged>, GitError> {
        let line = |Merge { base, ours, theirs }: &Merge| format!("{base} -- {ours} {theirs}\n");
        let input: String = merges.iter().map(line).collect();
        let mut git = self.git();
        git.args(["merge-tree", "--stdin", "--name-only", "--no-messages", "-z"]);
        let output = git.feed(input.as_bytes())?.bytes().map_err(|error| match error {
            GitError::Failed { command, message }
                if message.contains("usage") || message.contains("malformed") =>
            {
                GitError::Failed { command, message: "this needs git 2.40 or later; upgrade git".into() }
            }
            other => other,
        })?;
        let mut fields = output.split(|byte| *byte == 0).map(text);
        let mut next = || {
            let (is_clean, tree) = (fields.next()? == "1", fields.next()?);
            let mut conflicts: Vec<_> = fields.by_ref().take_while(|name| !name.is_empty()).collect();
            if !is_clean && conflicts.is_empty() {
                conflicts.push("a renamed folder".into());
            }
            Some(Merged { tree, conflicts })
        };
        let short =
            || GitError::Failed { command: "merge-tree".into(), message: "it said too little".into() };
        merges.iter().map(|_| next().ok_or_else(short)).collect()
    }

    pub fn merge(&self, base: &str, ours: &str, theirs: &str) -> Result<Merged, GitError> {
        let merge = Merge { base: base.into(), ours: ours.into(), theirs: theirs.into() };
        Ok(self.merge_all(&[merge])?.remove(0))
    }

    /// A commit on no branch. The same tree and parent always give the same id.
    pub fn trial_commit(&self, tree: &str, parent: &str) -> Result<String, GitError> {
        let mut git = self.git();
        for role in ["AUTHOR", "COMMITTER"] {
            let facts = [("NAME", "midwatch"), ("EMAIL", "midwatch@localhost"), ("DATE", "1000000000 +0000")];
            git.envs(facts.map(|(fact, value)| (format!("GIT_{role}_{fact}"), value)));
        }
        git.args(["commit-tree", "-m", "Trial merge", "-p", parent, tree]).line()
    }

    pub fn tree_of(&self, commit: &str) -> Result<String, GitError> {
        self.object(&format!("{commit}^{{tree}}"))?.ok_or_else(|| GitError::UnknownRevision(commit.into()))
    }

    /// `None` when the two share no history, or none that a shallow clone has.
    pub fn merge_base(&self, one: &str, other: &str) -> Result<Option<String>, GitError> {
        self.git().args(["merge-base", "--end-of-options", one, other]).answer()
    }

    pub fn is_ancestor(&self, older: &str, newer: &str) -> Result<bool, GitError> {
        Ok(older == newer || self.merge_base(older, newer)?.as_deref() == Some(older))
    }

    /// The newest commit in `since..head` whose message has `words`.
    pub fn find_commit(&self, since: &str, head: &str, words: &str) -> Result<Option<String>, GitError> {
        let search = ["rev-list", "-1", "-F", &format!("--grep={words}"), head, "--not", since, "--"];
        Ok(Some(self.git().args(search).line()?).filter(|commit| !commit.is_empty()))
    }

    /// Each local branch's commit.
    pub fn branch_tips(&self) -> Result<BTreeMap<String, String>, GitError> {
        Ok(self.branches()?.into_iter().map(|(name, branch)| (name, branch.commit)).collect())
    }

    /// `None` when the commit has no such file, or one over `limit` bytes.
    pub fn file_at(&self, commit: &str, path: &str, limit: usize) -> Result<Option<String>, GitError> {
        match self.git().args(["cat-file", "blob", &format!("{commit}:{path}")]).capped(limit) {
            Err(GitError::Failed { .. }) => Ok(None),
            read => Ok(Some(read?).filter(|bytes| bytes.len() <= limit).map(|bytes| text(&bytes))),
        }
    }
}
