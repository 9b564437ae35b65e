//! A folder and the files directly in it. Windows tasks are never confined, so plain paths will do.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

pub(super) struct Folder(PathBuf);

impl Folder {
    pub fn open(path: &Path) -> io::Result<Folder> {
        // The verbatim form makes names such as `nul` ordinary files.
        fs::canonicalize(path).map(Folder)
    }

    pub fn create(path: &Path) -> io::Result<Folder> {
        fs::create_dir_all(path)?;
        Folder::open(path)
    }

    pub fn read(&self, name: &OsStr) -> io::Result<File> {
        File::open(self.0.join(name))
    }

    pub fn update(&self, name: &OsStr) -> io::Result<File> {
        File::options().write(true).open(self.0.join(name))
    }

    pub fn create_new(&self, name: &OsStr) -> io::Result<File> {
        File::create_new(self.0.join(name))
    }

    pub fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        fs::rename(self.0.join(from), self.0.join(to))
    }

    pub fn remove(&self, name: &OsStr) -> io::Result<()> {
        fs::remove_file(self.0.join(name))
    }
}

/// A new file in its place would lose its access list and hard links.
pub(super) fn must_keep_inode(_: &File) -> io::Result<bool> {
    Ok(true)
}
