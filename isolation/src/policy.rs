//! What a task may do.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Error, paths};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Network {
    #[default]
    Off,
    On,
    /// Only these, through the filtering proxy: `HOST`, `HOST:PORT` or `*.DOMAIN`.
    Hosts(Vec<String>),
}

#[derive(Clone, Debug)]
pub struct Policy {
    /// False is `--sandbox off`.
    pub confined: bool,
    pub workdir: PathBuf,
    pub read_only: bool,
    /// This task's private folder, kept across resumes. The sandbox creates it and lays it out.
    pub scratch: PathBuf,
    /// Tool caches that the tasks of one repository share. The user's own tools never see them.
    pub caches: PathBuf,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Out of reach, apart from any folder beneath them that this policy names.
    pub hidden: Vec<PathBuf>,
    /// Unchanged when the task ends, whether or not they exist.
    pub protected: Vec<PathBuf>,
    pub network: Network,
    /// The submitter's environment, without secrets.
    pub env: BTreeMap<String, String>,
}

impl Policy {
    /// Confined, with no network, no extra folders and an empty environment.
    pub fn new(
        workdir: impl Into<PathBuf>,
        scratch: impl Into<PathBuf>,
        caches: impl Into<PathBuf>,
    ) -> Policy {
        Policy {
            confined: true,
            workdir: workdir.into(),
            read_only: false,
            scratch: scratch.into(),
            caches: caches.into(),
            read: Vec::new(),
            write: Vec::new(),
            hidden: Vec::new(),
            protected: Vec::new(),
            network: Network::Off,
            env: BTreeMap::new(),
        }
    }

    /// The folder that a variable names, if it is absolute.
    pub(crate) fn env_path(&self, name: &str) -> Option<PathBuf> {
        self.env.get(name).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    /// The user's real home folder.
    pub(crate) fn home(&self) -> Option<PathBuf> {
        self.env_path("HOME").or_else(std::env::home_dir)
    }
}

/// The layout of a task's private folder. The task sees only `tmp`, `home` and `output`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Scratch(PathBuf);

impl Scratch {
    pub fn create(root: &Path) -> Result<Scratch, Error> {
        let scratch = Scratch(create_folder(root)?);
        for folder in [scratch.tmp(), scratch.home(), scratch.output()] {
            paths::create_private(&folder).map_err(|source| Error::Folder { path: folder, source })?;
        }
        Ok(scratch)
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn tmp(&self) -> PathBuf {
        self.0.join("tmp")
    }

    pub fn home(&self) -> PathBuf {
        self.0.join("home")
    }

    pub fn output(&self) -> PathBuf {
        self.0.join("output")
    }

    /// How the protected paths looked, for as long as they may need restoring.
    pub fn snapshot(&self) -> PathBuf {
        self.0.join("protected.json")
    }

    /// What restoring them took away.
    pub fn displaced(&self) -> PathBuf {
        self.0.join("displaced")
    }

    pub fn notes(&self) -> PathBuf {
        self.0.join("notes")
    }

    /// Held for as long as any process of the task lives.
    pub fn lock(&self) -> PathBuf {
        self.0.join("lock")
    }
}

/// Makes an owner-only folder and returns its real path.
pub(crate) fn create_folder(path: &Path) -> Result<PathBuf, Error> {
    paths::create_private(path)
        .and_then(|()| paths::real(path))
        .map_err(|source| Error::Folder { path: path.to_owned(), source })
}
