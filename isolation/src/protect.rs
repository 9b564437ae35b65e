//! Puts protected paths back as they were, where the kernel could not keep them read-only.
//!
//! Restoring runs only when every process of the task is dead, so nothing changes beneath it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::paths;
use crate::policy::Scratch;
use crate::rules::{Access, Rules};

const MAX_BYTES: u64 = 32 << 20;

#[derive(Serialize, Deserialize)]
struct Snapshot {
    workdir: PathBuf,
    /// The folders above the protected paths, outermost first. `None` is one that did not exist.
    anchors: BTreeMap<PathBuf, Option<Anchor>>,
    nodes: BTreeMap<PathBuf, Node>,
}

#[derive(Serialize, Deserialize)]
struct Anchor {
    identity: (u64, u64),
    mode: u32,
}

#[derive(PartialEq, Serialize, Deserialize)]
enum Node {
    Absent,
    /// A socket, or a folder with rules of its own.
    Ignored,
    Link(PathBuf),
    File {
        mode: u32,
        content: Vec<u8>,
    },
    Folder {
        mode: u32,
        entries: BTreeMap<PathBuf, Node>,
    },
}

/// Whether a mount or a Seatbelt rule can hold this path read-only.
pub(crate) fn can_be_locked(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|metadata| !metadata.is_symlink())
}

/// Records the protected paths; with `locked`, only those that the kernel cannot hold.
pub(crate) fn snapshot(scratch: &Scratch, workdir: &Path, rules: &Rules, locked: bool) -> io::Result<()> {
    if rules.protected.is_empty() {
        return Ok(());
    }
    let mut snapshot =
        Snapshot { workdir: workdir.to_owned(), anchors: BTreeMap::new(), nodes: BTreeMap::new() };
    let mut budget = MAX_BYTES;
    for path in rules.protected.iter().filter(|path| !(locked && can_be_locked(path))) {
        for folder in rules.writable_ancestors(path) {
            let anchor = |metadata: Metadata| Anchor {
                identity: system::identity(&metadata),
                mode: system::mode(&metadata),
            };
            snapshot.anchors.insert(folder.to_owned(), fs::symlink_metadata(folder).ok().map(anchor));
        }
        snapshot.nodes.insert(path.clone(), read(path, rules, &mut budget)?);
    }
    fs::write(scratch.snapshot(), serde_json::to_vec(&snapshot)?)
}

fn read(path: &Path, rules: &Rules, budget: &mut u64) -> io::Result<Node> {
    let Ok(metadata) = fs::symlink_metadata(path) else { return Ok(Node::Absent) };
    let too_large = || {
        io::Error::other(format!("{} takes the protected files past {} MiB", path.display(), MAX_BYTES >> 20))
    };
    *budget = budget.checked_sub(metadata.len()).ok_or_else(too_large)?;
    let mode = system::mode(&metadata);
    Ok(
        if rules.grants.contains_key(path)
            && (rules.access(path) == Access::Hidden || !rules.protected.iter().any(|root| root == path))
        {
            Node::Ignored
        } else if metadata.is_symlink() {
            Node::Link(fs::read_link(path)?)
        } else if metadata.is_file() {
            Node::File { mode, content: fs::read(path)? }
        } else if metadata.is_dir() {
            let entries =
                children(path)?.into_iter().map(|child| Ok((child.clone(), read(&child, rules, budget)?)));
            Node::Folder { mode, entries: entries.collect::<io::Result<_>>()? }
        } else {
            Node::Ignored
        },
    )
}

fn children(folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

/// Restores the snapshot, if there is one, and leaves notes for [`take_notes`].
pub(crate) fn restore(scratch: &Scratch) {
    let stored =
        fs::read(scratch.snapshot()).ok().and_then(|bytes| serde_json::from_slice::<Snapshot>(&bytes).ok());
    let Some(snapshot) = stored else { return };
    let mut restorer = Restorer { scratch, notes: Vec::new() };
    for (path, anchor) in &snapshot.anchors {
        let outcome = restorer.restore_anchor(path, anchor.as_ref(), &snapshot.workdir);
        restorer.report(path, outcome);
    }
    for (path, node) in &snapshot.nodes {
        let outcome = restorer.restore_node(path, node);
        restorer.report(path, outcome);
    }
    // With the paths restored, a full disk may cost the notes but nothing else.
    if !restorer.notes.is_empty() {
        let notes = fs::File::options().create(true).append(true).open(scratch.notes());
        let _ = notes.and_then(|mut file| {
            restorer.notes.iter().try_for_each(|note| writeln!(file, "{}", note.replace('\n', " ")))
        });
    }
    let _ = fs::remove_file(scratch.snapshot());
}

pub(crate) fn take_notes(scratch: &Scratch) -> Vec<String> {
    let notes = fs::read_to_string(scratch.notes()).unwrap_or_default();
    let _ = fs::remove_file(scratch.notes());
    notes.lines().map(str::to_owned).collect()
}

struct Restorer<'a> {
    scratch: &'a Scratch,
    notes: Vec<String>,
}

impl Restorer<'_> {
    fn report(&mut self, path: &Path, outcome: io::Result<bool>) {
        let (path, kept) = (path.display(), self.scratch.displaced());
        match outcome {
            Ok(false) => {}
            Ok(true) => self.notes.push(format!(
                "The protected path {path} changed while the task ran and was put back; anything that it replaced is in {}",
                kept.display()
            )),
            Err(error) => self.notes.push(format!("The protected path {path} could not be put back ({error}); check it before you run git there")),
        }
    }

    /// Undoes the renaming of a folder such as `.git`. Says whether anything had changed.
    fn restore_anchor(&self, path: &Path, anchor: Option<&Anchor>, workdir: &Path) -> io::Result<bool> {
        let current = fs::symlink_metadata(path).ok();
        let is_in_place = |anchor: &Anchor| {
            current.as_ref().is_some_and(|now| !now.is_symlink() && system::identity(now) == anchor.identity)
        };
        match anchor {
            Some(anchor) if is_in_place(anchor) => restore_mode(path, anchor.mode),
            Some(anchor)
                if let Some(moved) =
                    find(workdir, anchor.identity).filter(|moved| !moved.starts_with(path)) =>
            {
                self.displace(path)?;
                fs::rename(moved, path)?;
                restore_mode(path, anchor.mode).map(|_| true)
            }
            _ if current.is_some_and(|now| now.is_symlink() || (anchor.is_some() && !now.is_dir())) => {
                self.displace(path).map(|()| true)
            }
            _ => Ok(false),
        }
    }

    fn restore_node(&self, path: &Path, node: &Node) -> io::Result<bool> {
        if paths::real(path.parent().unwrap_or(path))? != path.parent().unwrap_or(path) {
            return Err(io::Error::other("a folder above it became a link"));
        }
        let current = fs::symlink_metadata(path).ok();
        let is_intact = match (node, &current) {
            (Node::Ignored, _) | (Node::Absent, None) => true,
            (Node::Link(target), _) => fs::read_link(path).is_ok_and(|now| now == *target),
            (Node::File { mode, content }, Some(now)) => {
                now.is_file()
                    && (system::mode(now), now.len()) == (*mode, content.len() as u64)
                    && fs::read(path).is_ok_and(|now| now == *content)
            }
            (Node::Folder { .. }, Some(now)) => now.is_dir(),
            _ => false,
        };
        if !is_intact {
            self.displace(path)?;
            create(path, node)?;
        }
        let mut changed = !is_intact;
        if let Node::Folder { mode, entries } = node {
            changed |= restore_mode(path, *mode)?;
            for child in
                children(path)?.iter().filter(|child| !entries.contains_key(*child)).chain(entries.keys())
            {
                changed |= self.restore_node(child, entries.get(child).unwrap_or(&Node::Absent))?;
            }
        }
        Ok(changed)
    }

    /// Keeps what is in the way, since it may be the user's own edit.
    fn displace(&self, path: &Path) -> io::Result<()> {
        let keep = || {
            fs::symlink_metadata(path)?;
            fs::create_dir_all(self.scratch.displaced())?;
            let folder = tempfile::Builder::new().prefix("").tempdir_in(self.scratch.displaced())?.keep();
            let kept = folder.join(path.file_name().unwrap_or_default());
            fs::rename(path, &kept).or_else(|_| copy_tree(path, &kept))
        };
        let _ = keep();
        paths::remove_tree(path)
    }
}

fn create(path: &Path, node: &Node) -> io::Result<()> {
    let parent = || path.parent().map_or(Ok(()), fs::create_dir_all);
    match node {
        Node::Absent | Node::Ignored => Ok(()),
        Node::Link(target) => parent().and_then(|()| paths::symlink(target, path)),
        Node::File { mode, content } => {
            parent().and_then(|()| fs::write(path, content)).and_then(|()| system::set_mode(path, *mode))
        }
        Node::Folder { .. } => fs::create_dir_all(path),
    }
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(from)?;
    if metadata.is_dir() {
        fs::create_dir(to)?;
        children(from)?
            .iter()
            .try_for_each(|child| copy_tree(child, &to.join(child.file_name().unwrap_or_default())))
    } else if metadata.is_symlink() || (metadata.is_file() && metadata.len() <= MAX_BYTES) {
        paths::copy_entry(from, to)
    } else {
        Ok(())
    }
}

fn restore_mode(path: &Path, mode: u32) -> io::Result<bool> {
    if system::mode(&fs::symlink_metadata(path)?) == mode {
        Ok(false)
    } else {
        system::set_mode(path, mode).map(|()| true)
    }
}

/// The folder beneath `root` with this identity.
fn find(root: &Path, identity: (u64, u64)) -> Option<PathBuf> {
    let mut folders = std::collections::VecDeque::from([root.to_owned()]);
    while let Some(folder) = folders.pop_front() {
        for child in children(&folder).unwrap_or_default() {
            match fs::symlink_metadata(&child) {
                Ok(metadata) if metadata.is_dir() && system::identity(&metadata) == identity => {
                    return Some(child);
                }
                Ok(metadata) if metadata.is_dir() => folders.push_back(child),
                _ => {}
            }
        }
    }
    None
}

fn born(metadata: &Metadata) -> u64 {
    metadata
        .created()
        .ok()
        .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok())
        .map_or(0, |age| age.as_nanos() as u64)
}

#[cfg(unix)]
mod system {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    use super::*;

    /// An inode's number is reused as soon as it is free, hence the time of birth.
    pub fn identity(metadata: &Metadata) -> (u64, u64) {
        (metadata.ino(), born(metadata))
    }

    pub fn mode(metadata: &Metadata) -> u32 {
        metadata.mode() & 0o7777
    }

    pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
        fs::set_permissions(path, fs::Permissions::from_mode(mode))
    }
}

#[cfg(windows)]
mod system {
    use super::*;

    pub fn identity(metadata: &Metadata) -> (u64, u64) {
        (0, born(metadata))
    }

    pub fn mode(metadata: &Metadata) -> u32 {
        metadata.permissions().readonly().into()
    }

    pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
        let mut permissions = fs::metadata(path)?.permissions();
        permissions.set_readonly(mode != 0);
        fs::set_permissions(path, permissions)
    }
}
