//! The sandbox's rules for tools that run in our own process.

#[cfg_attr(unix, path = "folder_unix.rs")]
#[cfg_attr(windows, path = "folder_windows.rs")]
mod folder;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use self::folder::Folder;
use crate::policy::Scratch;
use crate::rules::{Access, Rules};
use crate::{FileError, paths};

/// Each path is resolved, judged, and then opened without following any link, so a task that swaps a
/// folder for a link in between gets an error.
#[derive(Clone, Debug)]
pub struct Files(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    workdir: PathBuf,
    rules: Rules,
    scratch: Option<Scratch>,
    /// Set once commands are known to see this folder as `/tmp`.
    private_tmp: OnceLock<PathBuf>,
}

impl Files {
    pub(crate) fn new(workdir: PathBuf, rules: Rules, scratch: Option<Scratch>) -> Files {
        Files(Arc::new(Shared { workdir, rules, scratch, private_tmp: OnceLock::new() }))
    }

    pub fn workdir(&self) -> &Path {
        &self.0.workdir
    }

    /// The absolute path with links resolved, if the task may read it. The file need not exist.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf, FileError> {
        let real = self.real(path)?;
        match self.0.rules.access(&real) {
            Access::Hidden => Err(FileError::ReadDenied(real)),
            Access::Read | Access::Write => Ok(real),
        }
    }

    /// The absolute path with links resolved, if the task may write it.
    pub fn resolve_for_writing(&self, path: &Path) -> Result<PathBuf, FileError> {
        let real = self.real(path)?;
        let read_only =
            || real.starts_with(self.workdir()) && self.0.rules.access(self.workdir()) == Access::Read;
        match self.0.rules.access(&real) {
            Access::Write if self.0.rules.is_protected(&real) => Err(FileError::Protected(real)),
            Access::Write => Ok(real),
            Access::Read if read_only() => Err(FileError::ReadOnly(real)),
            Access::Read | Access::Hidden => Err(FileError::WriteDenied(real)),
        }
    }

    /// Opens a regular file for reading. Never blocks on a FIFO or a device.
    pub fn open(&self, path: &Path) -> Result<File, FileError> {
        let real = self.resolve(path)?;
        let (parent, name) = split(&real)?;
        let file = Folder::open(parent).and_then(|folder| folder.read(name)).map_err(io_error(&real))?;
        regular(file, &real)
    }

    /// Makes parents as needed. Keeps the mode, symlinks and hard links; a full disk leaves the old content.
    pub fn write(&self, path: &Path, content: &[u8]) -> Result<(), FileError> {
        write_real(&self.resolve_for_writing(path)?, content)
    }

    /// Stores a file that the task can read but not change, and returns its path.
    pub fn stash(&self, name: &str, content: &[u8]) -> Result<PathBuf, FileError> {
        let scratch = self.scratch().ok_or_else(|| FileError::WriteDenied(name.into()))?;
        let plain = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
        let name: String =
            name.chars().take(100).map(|letter| if plain(letter) { letter } else { '_' }).collect();
        let path = scratch.output().join(name);
        write_real(&path, content).map(|()| path)
    }

    pub(crate) fn scratch(&self) -> Option<&Scratch> {
        self.0.scratch.as_ref()
    }

    pub(crate) fn mirror_private_tmp(&self) {
        if let Some(scratch) = self.scratch() {
            self.0.private_tmp.get_or_init(|| scratch.tmp());
        }
    }

    fn real(&self, path: &Path) -> Result<PathBuf, FileError> {
        let path = self.workdir().join(path);
        paths::trace(&path, &mut Vec::new(), &|step| self.in_private_tmp(step)).map_err(io_error(&path))
    }

    /// Where commands find `/tmp/NAME`. A name that only the real `/tmp` has stays there, to be refused.
    fn in_private_tmp(&self, path: &Path) -> Option<PathBuf> {
        let tmp = self.0.private_tmp.get().filter(|_| path.parent() == Some(Path::new("/tmp")))?;
        let private = tmp.join(path.file_name()?);
        (!self.0.rules.reaches_into(path) && (private.exists() || !path.exists())).then_some(private)
    }
}

fn io_error(path: &Path) -> impl Fn(io::Error) -> FileError {
    move |source| FileError::Io { path: path.to_owned(), source }
}

fn split(path: &Path) -> Result<(&Path, &OsStr), FileError> {
    path.parent().zip(path.file_name()).ok_or_else(|| FileError::NotAFile(path.to_owned()))
}

fn regular(file: File, path: &Path) -> Result<File, FileError> {
    if file.metadata().map_err(io_error(path))?.is_file() {
        Ok(file)
    } else {
        Err(FileError::NotAFile(path.to_owned()))
    }
}

fn write_real(path: &Path, content: &[u8]) -> Result<(), FileError> {
    let (parent, name) = split(path)?;
    let folder = Folder::create(parent).map_err(io_error(path))?;
    let written = match folder.update(name) {
        Ok(old) => {
            let old = regular(old, path)?;
            match folder::must_keep_inode(&old) {
                Ok(true) => overwrite(old, content),
                Ok(false) => replace(&folder, name, Some(&old), content),
                Err(error) => Err(error),
            }
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => replace(&folder, name, None, content),
        Err(error) => Err(error),
    };
    written.map_err(io_error(path))
}

fn replace(folder: &Folder, name: &OsStr, old: Option<&File>, content: &[u8]) -> io::Result<()> {
    let draft = format!(".midwatch-{:016x}", fastrand::u64(..));
    let draft = OsStr::new(&draft);
    let mut file = folder.create_new(draft)?;
    old.map_or(Ok(()), |old| file.set_permissions(old.metadata()?.permissions()))
        .and_then(|()| file.write_all(content))
        .and_then(|()| folder.rename(draft, name))
        .inspect_err(|_| drop(folder.remove(draft)))
}

/// Writes the part that needs new space first, so that running out of it can be undone.
fn overwrite(mut file: File, content: &[u8]) -> io::Result<()> {
    let old_length = file.seek(SeekFrom::End(0))?;
    let (within, beyond) = content.split_at(content.len().min(old_length as usize));
    file.write_all(beyond).inspect_err(|_| drop(file.set_len(old_length)))?;
    file.rewind()?;
    file.write_all(within)?;
    file.set_len(content.len() as u64)
}
