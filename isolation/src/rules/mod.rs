//! A policy turned into one table of real paths, which the kernel and the file tools both enforce.

pub(crate) mod defaults;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::git::layout::Layout;
use crate::paths::{self, Link};
use crate::policy::{Policy, Scratch};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Access {
    Hidden,
    Read,
    Write,
}

/// The rule for the longest matching path decides; a path with no rule is hidden.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Rules {
    /// Sorted, so a folder comes before what it holds.
    pub grants: BTreeMap<PathBuf, Access>,
    /// The links on the way to the grants, which a private root has to repeat.
    pub links: Vec<Link>,
    pub protected: Vec<PathBuf>,
}

impl Rules {
    pub fn allow_all() -> Rules {
        Rules { grants: BTreeMap::from([(PathBuf::new(), Access::Write)]), ..Rules::default() }
    }

    pub fn new(policy: &Policy, scratch: &Scratch) -> Rules {
        let mut rules = if policy.confined { Rules::confined(policy, scratch) } else { Rules::allow_all() };
        if !policy.confined {
            rules.grant(&policy.workdir, workdir_access(policy));
        }
        for path in &policy.protected {
            rules.protect(path);
        }
        // `core.hooksPath = .` must not cost a task all of its work.
        rules.protected.retain(|path| !policy.workdir.starts_with(path));
        rules.protected.sort();
        rules.protected.dedup_by(|inner, outer| inner.starts_with(outer));
        rules
    }

    /// Of two rules for one path the later wins, but reading never narrows writing.
    fn confined(policy: &Policy, scratch: &Scratch) -> Rules {
        let mut rules = Rules::default();
        for path in defaults::secret(policy).iter().chain(&policy.hidden) {
            rules.grant(path, Access::Hidden);
        }
        for path in policy.write.iter().chain([&policy.caches]) {
            rules.grant(path, Access::Write);
        }
        rules.grant(&policy.workdir, workdir_access(policy));
        rules.grant_own_repository(policy);
        for path in defaults::readable(policy).iter().chain(&policy.read) {
            rules.grant_unless_covered(path, Access::Read);
        }
        for path in &policy.hidden {
            rules.grant(path, Access::Hidden);
        }
        rules.grants.extend([
            (scratch.root().to_owned(), Access::Hidden),
            (scratch.tmp(), Access::Write),
            (scratch.home(), Access::Write),
            (scratch.output(), Access::Read),
        ]);
        rules
    }

    /// In a subfolder, linked worktree or submodule, git needs more than the working folder. Only a
    /// repository whose config the policy protects counts, so a private checkout's `.git` grants nothing.
    fn grant_own_repository(&mut self, policy: &Policy) {
        let is_ours =
            |layout: &Layout| policy.protected.contains(&layout.common.join("config")) && layout.is_mutual();
        let Some(layout) = Layout::find(&policy.workdir).filter(is_ours) else { return };
        if defaults::holds_home(&layout.root, policy) {
            return;
        }
        self.grant_unless_covered(&layout.common, workdir_access(policy));
        for folder in [layout.root.clone()].into_iter().chain(layout.object_folders()) {
            self.grant_unless_covered(&folder, Access::Read);
        }
    }

    /// The folders above `path` that a task can change, outermost first.
    pub fn writable_ancestors<'a>(&self, path: &'a Path) -> Vec<&'a Path> {
        let mut folders: Vec<_> =
            path.ancestors().skip(1).filter(|folder| self.access(folder) == Access::Write).collect();
        folders.reverse();
        folders
    }

    /// The folders that a task must not rename, or it would carry a narrower rule away from its path.
    #[cfg(unix)]
    pub fn pinned_folders(&self) -> std::collections::BTreeSet<&Path> {
        let narrower =
            self.grants.iter().filter(|(_, access)| **access != Access::Write).map(|(path, _)| path);
        narrower.chain(&self.protected).flat_map(|path| self.writable_ancestors(path)).collect()
    }

    pub fn access(&self, path: &Path) -> Access {
        path.ancestors()
            .chain([Path::new("")])
            .find_map(|folder| self.grants.get(folder))
            .copied()
            .unwrap_or(Access::Hidden)
    }

    /// Letter case is ignored, since many file systems do.
    pub fn is_protected(&self, path: &Path) -> bool {
        self.protected.iter().any(|protected| {
            path.ancestors().any(|folder| folder.as_os_str().eq_ignore_ascii_case(protected))
        })
    }

    /// Whether a task can reach `folder` or anything beneath it.
    pub fn reaches_into(&self, folder: &Path) -> bool {
        self.access(folder) != Access::Hidden
            || self.grants.iter().any(|(path, access)| *access != Access::Hidden && path.starts_with(folder))
            || self.links.iter().any(|link| link.path.starts_with(folder))
    }

    fn grant(&mut self, path: &Path, access: Access) {
        if let Some(path) = self.locate(path, access) {
            self.grants.insert(path, access);
        }
    }

    fn grant_unless_covered(&mut self, path: &Path, access: Access) {
        if let Some(path) = self.locate(path, access).filter(|path| self.access(path) < access) {
            self.grants.insert(path, access);
        }
    }

    fn locate(&mut self, path: &Path, access: Access) -> Option<PathBuf> {
        if !path.exists() {
            return None;
        }
        let mut links = Vec::new();
        let real = paths::trace(path, &mut links, &|_| None).ok()?;
        links.retain(|link| access != Access::Hidden && !self.links.contains(link));
        self.links.extend(links);
        Some(real)
    }

    /// Protects what `path` leads to and each link on the way, as far as the task could change them.
    fn protect(&mut self, path: &Path) {
        let mut links = Vec::new();
        let real = paths::trace(path, &mut links, &|_| None);
        for path in links.into_iter().map(|link| link.path).chain(real) {
            if self.access(&path) == Access::Write {
                self.protected.push(path);
            }
        }
    }
}

fn workdir_access(policy: &Policy) -> Access {
    if policy.read_only { Access::Read } else { Access::Write }
}
