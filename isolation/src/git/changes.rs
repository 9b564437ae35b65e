//! What differs between two commits.

use serde::{Deserialize, Serialize};

use super::program::Run;
use super::{GitError, Repository, fields, text};

const MAX_DIFF: usize = 4 << 20;
/// Ends a diff that was too long.
pub const DIFF_CUT: &str = "\n[... the rest of the diff is left out ...]\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeStatus {
    Added,
    Modified,
    Deleted,
    Renamed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub path: String,
    pub status: ChangeStatus,
    pub renamed_from: Option<String>,
    /// Lines; 0 for a binary file.
    pub added: u64,
    pub removed: u64,
    /// Bytes at the tip; 0 for a deleted file or a submodule.
    pub size: u64,
}

/// One record of `--raw -z` output.
pub(super) struct RawChange {
    pub path: String,
    pub renamed_from: Option<String>,
    pub status: ChangeStatus,
    pub new_id: String,
    pub is_submodule: bool,
}

/// Takes the raw records from the front of `fields`.
pub(super) fn parse_raw<'a>(
    fields: &mut std::iter::Peekable<impl Iterator<Item = &'a [u8]>>,
) -> Vec<RawChange> {
    let next = || {
        let header = text(fields.next_if(|field| field.starts_with(b":"))?);
        let [_, mode, _, new_id, status] = header.split(' ').collect::<Vec<_>>()[..] else { return None };
        let status = match status.chars().next()? {
            'A' => ChangeStatus::Added,
            'D' => ChangeStatus::Deleted,
            'R' => ChangeStatus::Renamed,
            _ => ChangeStatus::Modified,
        };
        let renamed_from = if status == ChangeStatus::Renamed { fields.next().map(text) } else { None };
        Some(RawChange {
            path: text(fields.next()?),
            renamed_from,
            status,
            new_id: new_id.to_owned(),
            is_submodule: mode == "160000",
        })
    };
    std::iter::from_fn(next).collect()
}

impl Repository {
    pub fn changes(&self, base: &str, tip: &str) -> Result<Vec<Change>, GitError> {
        let listing = self.diff_tree(&["-z", "--raw", "--numstat"], base, tip).bytes()?;
        let mut fields = fields(&listing).peekable();
        let raw = parse_raw(&mut fields);
        let ids: String = raw.iter().map(|change| format!("{}\n", change.new_id)).collect();
        let sizes =
            self.git().args(["cat-file", "--batch-check=%(objectsize)"]).feed(ids.as_bytes())?.line()?;
        let describe = |(change, size): (RawChange, &str)| {
            let counts = fields.next().map(text).unwrap_or_default();
            let mut counts = counts.split('\t').map(|count| count.parse().unwrap_or(0));
            if change.renamed_from.is_some() {
                fields.nth(1);
            }
            Change {
                path: change.path,
                status: change.status,
                renamed_from: change.renamed_from,
                added: counts.next().unwrap_or(0),
                removed: counts.next().unwrap_or(0),
                size: size.parse().unwrap_or(0),
            }
        };
        Ok(raw.into_iter().zip(sizes.lines()).map(describe).collect())
    }

    /// A unified diff, cut after 4 MiB with a line that says so.
    pub fn diff(&self, base: &str, tip: &str) -> Result<String, GitError> {
        let mut patch = self.diff_tree(&["--patch"], base, tip).capped(MAX_DIFF)?;
        if patch.len() > MAX_DIFF {
            patch.truncate(patch.iter().rposition(|byte| *byte == b'\n').unwrap_or(0));
            patch.extend(DIFF_CUT.as_bytes());
        }
        Ok(text(&patch))
    }

    /// Like `diff`, with nothing left out.
    pub fn whole_diff(&self, base: &str, tip: &str) -> Result<String, GitError> {
        Ok(text(&self.diff_tree(&["--patch", "--unified=8"], base, tip).bytes()?))
    }

    /// A patch that turns the one tree into exactly the other.
    pub fn patch(&self, base: &str, tip: &str) -> Result<Vec<u8>, GitError> {
        self.diff_tree(&["--patch", "--binary", "--full-index"], base, tip).bytes()
    }

    fn diff_tree(&self, format: &[&str], base: &str, tip: &str) -> std::process::Command {
        let mut git = self.git();
        git.args(["diff-tree", "-r", "-M", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none"])
            .args(format);
        git.args(["--end-of-options", base, tip, "--"]);
        git
    }
}
