//! The user's repository, and the private checkouts that tasks work in.
//!
//! Once a task has touched a checkout, git runs there only inside the sandbox, and only a bundle comes out.

mod bundle;
mod changes;
mod checkout;
mod clone;
pub(crate) mod config_file;
mod inside;
mod landing;
pub(crate) mod layout;
mod merge;
pub(crate) mod program;
mod ref_locks;
mod repository;
mod save;
mod travel;

use std::io;
use std::path::{Path, PathBuf};

pub use bundle::Bundle;
pub use changes::{Change, ChangeStatus, DIFF_CUT};
pub use checkout::{Checkout, CheckoutPlan};
pub use landing::Landing;
pub use layout::protected_paths;
pub use merge::{Merge, Merged};
pub use repository::Repository;

/// Who commits when the user has set no identity.
pub(crate) const FALLBACK_IDENTITY: [(&str, &str); 2] =
    [("user.name", "midwatch"), ("user.email", "midwatch@localhost")];
pub(crate) const LFS_SETTINGS: [(&str, &str); 5] = [
    ("filter.lfs.clean", "git-lfs clean -- %f"),
    ("filter.lfs.smudge", "git-lfs smudge -- %f"),
    ("filter.lfs.process", "git-lfs filter-process"),
    ("filter.lfs.required", "true"),
    ("lfs.skipdownloaderrors", "true"),
];
const MAX_SLUG: usize = 40;

#[derive(Debug, thiserror::Error)]
pub enum GitError {
    #[error("cannot run git ({0}); install it and put it on PATH")]
    NoGit(io::Error),
    #[error("{} is not in a git repository; run `git init` and commit there, or pass `--repo DIR`", .0.display())]
    NotARepository(PathBuf),
    #[error("the repository at {} is gone; move it back, link that path to it, or if it was a worktree add it again", .0.display())]
    Gone(PathBuf),
    #[error("the repository has no commit yet; make one with `git commit`")]
    NoCommits,
    #[error(
        "the repository has no commit named {0:?}; `git log --oneline --all` lists them, and `git fetch --unshallow` completes a shallow clone"
    )]
    UnknownRevision(String),
    #[error("{0:?} cannot name a branch")]
    BadBranchName(String),
    #[error("the work this task depends on conflicts in {}; merge those branches by hand and pass `--base`", files.join(", "))]
    Conflict { commit: String, files: Vec<String> },
    #[error("the submodule {} lacks commit {commit}; run `git submodule update --recursive`", path.display())]
    SubmoduleCommit { path: PathBuf, commit: String },
    #[error("the task's bundle was refused: {0}")]
    BadBundle(String),
    #[error("`git {command}` failed: {message}")]
    Failed { command: String, message: String },
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Sandbox(#[from] crate::Error),
    #[error(transparent)]
    File(#[from] crate::FileError),
}

impl GitError {
    fn into_bad_bundle(self) -> Self {
        match self {
            Self::Failed { message, .. } => Self::BadBundle(message),
            other => other,
        }
    }
}

fn at(path: &Path) -> impl Fn(io::Error) -> GitError {
    move |source| GitError::Io { path: path.to_owned(), source }
}

/// `midwatch/ID-slug`, with the slug cut between words.
pub fn branch_name(id: i64, title: &str) -> String {
    let mut slug = String::new();
    for word in title.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty()) {
        if !slug.is_empty() && slug.len() + word.len() > MAX_SLUG {
            break;
        }
        slug.push('-');
        slug.push_str(&word[..word.len().min(MAX_SLUG)].to_ascii_lowercase());
    }
    format!("midwatch/{id}{}", if slug.is_empty() { "-task" } else { &slug })
}

/// The fields of `-z` output.
fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|field| !field.is_empty())
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn is_hex(name: &str, lengths: &[usize]) -> bool {
    lengths.contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_object_id(name: &str) -> bool {
    is_hex(name, &[40, 64])
}
