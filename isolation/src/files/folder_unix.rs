//! A folder reached without following links, and the files directly in it.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, renameat, unlinkat};
use rustix::io::Errno;

#[cfg(target_os = "linux")]
const SEARCH: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);
#[cfg(not(target_os = "linux"))]
const SEARCH: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY);

pub(super) struct Folder(OwnedFd);

impl Folder {
    pub fn open(path: &Path) -> io::Result<Folder> {
        Folder::walk(path, |folder, name| folder.at(name, SEARCH))
    }

    pub fn create(path: &Path) -> io::Result<Folder> {
        Folder::walk(path, |folder, name| match folder.at(name, SEARCH) {
            Err(Errno::NOENT) => match mkdirat(&folder.0, name, Mode::from_raw_mode(0o777)) {
                Ok(()) | Err(Errno::EXIST) => folder.at(name, SEARCH),
                Err(error) => Err(error),
            },
            opened => opened,
        })
    }

    fn walk(path: &Path, step: impl Fn(&Folder, &OsStr) -> Result<OwnedFd, Errno>) -> io::Result<Folder> {
        let root = Folder(rustix::fs::open("/", SEARCH | OFlags::CLOEXEC, Mode::empty())?);
        path.iter().skip(1).try_fold(root, |folder, name| Ok(Folder(step(&folder, name)?)))
    }

    fn at(&self, name: &OsStr, flags: OFlags) -> Result<OwnedFd, Errno> {
        let careful = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        openat(&self.0, name, flags | careful, Mode::from_raw_mode(0o666))
    }

    pub fn read(&self, name: &OsStr) -> io::Result<File> {
        Ok(self.at(name, OFlags::RDONLY)?.into())
    }

    pub fn update(&self, name: &OsStr) -> io::Result<File> {
        Ok(self.at(name, OFlags::RDWR)?.into())
    }

    pub fn create_new(&self, name: &OsStr) -> io::Result<File> {
        Ok(self.at(name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?.into())
    }

    pub fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        Ok(renameat(&self.0, from, &self.0, to)?)
    }

    pub fn remove(&self, name: &OsStr) -> io::Result<()> {
        Ok(unlinkat(&self.0, name, AtFlags::empty())?)
    }
}

/// Whether a new file in its place would lose hard links or its owner.
pub(super) fn must_keep_inode(file: &File) -> io::Result<bool> {
    let metadata = file.metadata()?;
    let ours = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    Ok(metadata.nlink() > 1 || (metadata.uid(), metadata.gid()) != ours)
}
