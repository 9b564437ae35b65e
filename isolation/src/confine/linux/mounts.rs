//! A private root that holds only what the rules grant.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{FileType, fstat};
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount, mount_change,
    move_mount, open_tree, unmount,
};

use super::{DEVICES, checked, open_without_links};
use crate::paths::{self, Link};
use crate::policy::Scratch;
use crate::protect;
use crate::rules::{Access, Rules};

const READ_ONLY: u64 = libc::MOUNT_ATTR_RDONLY;
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

enum Mount {
    /// A copy of part of the real tree, not yet attached.
    Bind(OwnedFd),
    /// Holds only the way to the mounts beneath it, and ends up read-only.
    Empty,
    Fresh {
        kind: &'static str,
        flags: MountFlags,
        options: &'static CStr,
    },
}

pub(super) fn enter_private_root(rules: &Rules, scratch: &Scratch) -> io::Result<()> {
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    let links = links(rules);
    let plan = plan(rules, scratch, &links)?;
    // Any folder will do to build on, now that every source is open.
    let stage = scratch.root();
    let staged = |path: &Path| stage.join(path.strip_prefix("/").unwrap_or(path));

    let mut empties = Vec::new();
    for (path, what) in &plan {
        let target = staged(path);
        let fresh = |kind, flags, options| {
            make_mount_point(&target, true)?;
            io::Result::Ok(mount(kind, &target, kind, flags | MountFlags::NOSUID, Some(options))?)
        };
        match what {
            Mount::Bind(tree) => {
                let point =
                    make_mount_point(&target, FileType::from_raw_mode(fstat(tree)?.st_mode).is_dir())?;
                move_mount(
                    tree,
                    "",
                    point,
                    "",
                    MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH,
                )?;
            }
            Mount::Empty => {
                fresh("tmpfs", MountFlags::NODEV, c"mode=755")?;
                empties.push(open_without_links(&target)?);
            }
            Mount::Fresh { kind, flags, options } => fresh(*kind, *flags, *options)?,
        }
    }
    for link in &links {
        let path = staged(&link.path);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        paths::symlink(&link.target, &path)
            .or_else(|error| if path.is_symlink() { Ok(()) } else { Err(error) })?;
    }
    empties.iter().try_for_each(|empty| set_attributes(empty, READ_ONLY, 0))?;

    rustix::process::chdir(stage)?;
    rustix::process::pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    Ok(rustix::process::chdir("/")?)
}

/// The links that no bound folder brings with it.
fn links(rules: &Rules) -> Vec<Link> {
    let devices = DEVICE_LINKS.map(|(path, target)| Link { path: path.into(), target: target.into() });
    rules
        .links
        .iter()
        .filter(|link| rules.access(&link.path) == Access::Hidden)
        .cloned()
        .chain(devices)
        .collect()
}

/// Sorted, so each mount follows the one that it lies in.
fn plan(rules: &Rules, scratch: &Scratch, links: &[Link]) -> io::Result<BTreeMap<PathBuf, Mount>> {
    let mut plan = BTreeMap::from([(PathBuf::from("/"), Mount::Empty)]);
    // A mount point cannot be renamed.
    for folder in rules
        .pinned_folders()
        .into_iter()
        .filter(|folder| folder.is_dir() && !rules.grants.contains_key(*folder))
    {
        plan.insert(folder.to_owned(), bind(folder, 0)?);
    }
    for (path, access) in rules.grants.iter().filter(|(path, _)| path.exists()) {
        let what = match access {
            Access::Write => bind(path, 0)?,
            Access::Read => bind(path, READ_ONLY)?,
            Access::Hidden if path.parent().is_none_or(|parent| rules.access(parent) == Access::Hidden) => {
                continue;
            }
            Access::Hidden if path.is_dir() => Mount::Empty,
            Access::Hidden => bind(Path::new("/dev/null"), READ_ONLY | libc::MOUNT_ATTR_NODEV)?,
        };
        plan.insert(path.clone(), what);
    }
    for path in rules.protected.iter().filter(|path| protect::can_be_locked(path)) {
        plan.insert(path.clone(), bind(path, READ_ONLY)?);
    }

    let tmp = Path::new("/tmp");
    if rules.access(tmp) == Access::Hidden {
        // The way to a grant in the real /tmp must not be the task's to change.
        let beneath = plan.keys().chain(links.iter().map(|link| &link.path));
        let ways: Vec<_> = beneath
            .filter_map(|path| Some(tmp.join(path.parent()?.strip_prefix(tmp).ok()?.iter().next()?)))
            .collect();
        for way in ways {
            plan.entry(way).or_insert(Mount::Empty);
        }
        // Nor may what an earlier attempt left in their place make a mount fail.
        for path in
            plan.keys().chain(links.iter().map(|link| &link.path)).filter(|path| path.parent() == Some(tmp))
        {
            paths::remove_tree(&scratch.tmp().join(path.file_name().unwrap_or_default()))?;
        }
        plan.insert(tmp.to_owned(), bind(&scratch.tmp(), 0)?);
    }
    for device in DEVICES.iter().map(Path::new).filter(|device| device.exists()) {
        plan.insert(device.to_owned(), bind(device, READ_ONLY)?);
    }
    let sealed = MountFlags::RDONLY | MountFlags::NODEV | MountFlags::NOEXEC;
    plan.insert("/proc".into(), Mount::Fresh { kind: "proc", flags: sealed, options: c"" });
    plan.insert(
        "/dev/pts".into(),
        Mount::Fresh { kind: "devpts", flags: MountFlags::NOEXEC, options: c"newinstance,ptmxmode=666" },
    );
    plan.entry("/dev/shm".into()).or_insert(Mount::Fresh {
        kind: "tmpfs",
        flags: MountFlags::NODEV,
        options: c"mode=1777",
    });
    Ok(plan)
}

fn bind(source: &Path, attributes: u64) -> io::Result<Mount> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let tree = open_tree(open_without_links(source)?, "", flags)?;
    set_attributes(&tree, attributes | libc::MOUNT_ATTR_NOSUID, libc::AT_RECURSIVE)?;
    Ok(Mount::Bind(tree))
}

fn set_attributes(mount: &OwnedFd, attributes: u64, flags: libc::c_int) -> io::Result<()> {
    let change = libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let (descriptor, flags) = (mount.as_raw_fd(), flags | libc::AT_EMPTY_PATH);
    // SAFETY: the path is a C string, and the structure is as large as we say.
    checked(unsafe {
        libc::syscall(libc::SYS_mount_setattr, descriptor, c"".as_ptr(), flags, &change, size_of_val(&change))
    })
    .map(drop)
}

fn make_mount_point(path: &Path, is_folder: bool) -> io::Result<OwnedFd> {
    match open_without_links(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && is_folder => fs::create_dir_all(path)?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::File::create_new(path)?;
        }
        opened => return opened,
    }
    open_without_links(path)
}
