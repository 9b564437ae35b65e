//! What can go wrong with commands and files.

use std::io;
use std::path::PathBuf;

/// A command could not be run. A command that ran and failed is an [`Output`](crate::Output).
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot confine this task: {0}. To run it with no sandbox, pass `--sandbox off`")]
    CannotConfine(String),
    #[error("cannot use the folder {}: {source}", path.display())]
    Folder { path: PathBuf, source: io::Error },
    #[error("cannot start the command: {0}")]
    Spawn(String),
    #[error("the process that runs this task's commands failed: {0}")]
    Keeper(#[from] io::Error),
}

/// A file could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("the sandbox does not let this task read {}; `--read DIR` allows a folder", .0.display())]
    ReadDenied(PathBuf),
    #[error("the sandbox does not let this task write {}; `--write DIR` allows a folder", .0.display())]
    WriteDenied(PathBuf),
    #[error("the sandbox does not let this task write {}, because it runs with `--read-only`", .0.display())]
    ReadOnly(PathBuf),
    #[error(
        "the sandbox protects {}, because it decides what later runs outside the sandbox; change it by hand",
        .0.display()
    )]
    Protected(PathBuf),
    #[error("{} is not a regular file", .0.display())]
    NotAFile(PathBuf),
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
}

impl FileError {
    pub fn is_not_found(&self) -> bool {
        matches!(self, FileError::Io { source, .. } if source.kind() == io::ErrorKind::NotFound)
    }

    /// Whether the policy refused, rather than the system.
    pub fn is_denial(&self) -> bool {
        !matches!(self, FileError::Io { .. } | FileError::NotAFile(_))
    }
}
