//! Following links by hand, for paths whose end may not exist.

#[cfg(unix)]
pub(crate) use std::os::unix::fs::symlink;
#[cfg(windows)]
pub(crate) use std::os::windows::fs::symlink_file as symlink;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

const MAX_LINKS: usize = 40;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Link {
    pub path: PathBuf,
    pub target: PathBuf,
}

/// The absolute path with every link and `..` resolved.
pub(crate) fn real(path: &Path) -> io::Result<PathBuf> {
    trace(path, &mut Vec::new(), &|_| None)
}

/// Like [`real`], and adds the links it followed to `links`. `redirect` may swap a path on the way for
/// another real one, as a mount would.
pub(crate) fn trace(
    path: &Path,
    links: &mut Vec<Link>,
    redirect: &dyn Fn(&Path) -> Option<PathBuf>,
) -> io::Result<PathBuf> {
    let mut rest = std::path::absolute(path)?;
    let mut done = PathBuf::new();
    'links: for _ in 0..MAX_LINKS {
        let mut components = rest.components();
        while let Some(component) = components.next() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(done.pop()),
                Component::Prefix(_) | Component::RootDir => done.push(component),
                Component::Normal(name) => {
                    done.push(name);
                    done = redirect(&done).unwrap_or(done);
                    if let Ok(target) = fs::read_link(&done) {
                        rest = target.join(components.as_path());
                        links.push(Link { path: done.clone(), target });
                        done.pop();
                        continue 'links;
                    }
                }
            }
        }
        #[cfg(target_os = "macos")]
        let done = as_spelt_on_disk(done);
        return Ok(done);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

/// File systems here ignore letter case, and the rules do not.
#[cfg(target_os = "macos")]
fn as_spelt_on_disk(path: PathBuf) -> PathBuf {
    let respell = |existing: &Path| {
        let mut spelt = fs::canonicalize(existing).ok()?;
        spelt.extend(path.strip_prefix(existing).ok()?);
        Some(spelt)
    };
    path.ancestors().find_map(respell).unwrap_or(path)
}

pub(crate) fn create_private(folder: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

/// Copies a file with its mode, or a link as a link.
pub(crate) fn copy_entry(from: &Path, to: &Path) -> io::Result<()> {
    match fs::read_link(from) {
        Ok(target) => symlink(target, to),
        Err(_) => fs::copy(from, to).map(drop),
    }
}

/// Removes a folder, file or link, if it exists. Never follows links, and copes with read-only folders.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let removed = match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            unlock_folders(path)?;
            fs::remove_dir_all(path)
        }),
        Ok(_) => fs::remove_file(path),
        Err(error) => Err(error),
    };
    removed.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn unlock_folders(root: &Path) -> io::Result<()> {
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        #[cfg(unix)]
        fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    Ok(())
}

/// Replaces a file in one step that survives a power cut.
pub(crate) fn write_durably(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    io::Write::write_all(&mut draft, content)?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}
