//! Where settings, state and sockets live.

use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use crate::{Env, Error, create_private_dir, digest};

/// A socket address holds about 104 bytes, and a socket's own name takes up to 30 of them.
const LONGEST_SOCKET_FOLDER: usize = 70;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Paths {
    pub config: PathBuf,
    pub state: PathBuf,
    pub sockets: PathBuf,
}

impl Paths {
    pub fn find(env: &Env) -> Result<Self, Error> {
        let usual = Self::usual(env)?;
        match env.get("MIDWATCH_STATE").map(Path::new) {
            Some(state) => Ok(Self::new(usual.config, std::path::absolute(state).map_err(Error::io(state))?)),
            None => Ok(usual),
        }
    }

    fn usual(env: &Env) -> Result<Self, Error> {
        if let Some(home) = env.get("MIDWATCH_HOME").map(Path::new) {
            return Ok(Self::under(&std::path::absolute(home).map_err(Error::io(home))?));
        }
        let base = etcetera::choose_base_strategy().map_err(|_| Error::NoHome)?;
        let state = base.state_dir().unwrap_or_else(|| base.cache_dir());
        Ok(Self::new(base.config_dir().join("midwatch"), state.join("midwatch")))
    }

    /// State gets a folder of its own, so that watching the settings does not hear every database write.
    pub fn under(home: &Path) -> Self {
        Self::new(home.into(), home.join("state"))
    }

    pub fn new(config: PathBuf, state: PathBuf) -> Self {
        let mut sockets = state.join("run");
        if cfg!(unix) && sockets.as_os_str().len() > LONGEST_SOCKET_FOLDER {
            // Not $TMPDIR: every client must arrive at the same place.
            sockets = format!("/tmp/midwatch-{}", &digest(state.as_os_str().as_encoded_bytes())[..16]).into();
        }
        Self { config, state, sockets }
    }

    /// Creates the state and socket folders, and refuses a socket folder that others could use.
    pub fn prepare(&self) -> Result<(), Error> {
        create_private_dir(&self.locks())?;
        create_private_dir(&self.sockets)?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::MetadataExt;
            let owner = std::fs::metadata(self.locks()).map_err(Error::io(&self.state))?.uid();
            let folder = std::fs::symlink_metadata(&self.sockets).map_err(Error::io(&self.sockets))?;
            if !folder.is_dir() || folder.uid() != owner || folder.mode() & 0o077 != 0 {
                return Err(Error::invalid(&self.sockets, "other users can reach this folder; remove it"));
            }
        }
        Ok(())
    }

    pub fn settings_file(&self) -> PathBuf {
        self.config.join("config.toml")
    }

    pub fn keys(&self) -> PathBuf {
        self.config.join("keys")
    }

    pub fn database(&self) -> PathBuf {
        self.state.join("midwatch.db")
    }

    pub fn log(&self) -> PathBuf {
        self.state.join("logs").join("supervisor.log")
    }

    pub fn locks(&self) -> PathBuf {
        self.state.join("locks")
    }

    pub fn tasks(&self) -> PathBuf {
        self.state.join("tasks")
    }

    /// The time keeps folders apart even when a restored backup hands an id out again.
    pub fn task(&self, id: i64, created: jiff::Timestamp) -> PathBuf {
        self.tasks().join(format!("{id}-{:x}", created.as_millisecond()))
    }

    pub fn caches(&self) -> PathBuf {
        self.state.join("caches")
    }

    /// Tool caches are shared only by tasks of one project.
    pub fn project_caches(&self, project: &Path) -> PathBuf {
        self.caches().join(&digest(project.as_os_str().as_encoded_bytes())[..16])
    }
}

/// The nearest folder at or above `dir` that is a repository; else `dir` itself.
pub fn project_root(dir: &Path) -> &Path {
    dir.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(dir)
}

pub fn project_settings_file(project: &Path) -> PathBuf {
    project.join(".midwatch").join("config.toml")
}
