//! One user's folders and environment, and opening the store that is in them.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use midwatch_agent::Library;
use midwatch_config::{Env, Loaded, Mask, Paths, Settings, stored_keys};
use midwatch_protocol::{Author, TaskId};
use midwatch_providers::Catalog;
use midwatch_queue::Store;

use crate::{Error, Result, locks};

const DAMAGED: &str = "damaged-";

#[derive(Debug, Clone)]
pub struct Home {
    pub paths: Paths,
    pub env: Env,
}

impl Home {
    pub fn find(mut env: Env) -> Result<Self> {
        let paths = Paths::find(&env)?;
        // Our own child processes start in another folder.
        for (name, folder) in [("MIDWATCH_HOME", &paths.config), ("MIDWATCH_STATE", &paths.state)] {
            if let Some(value) = env.0.get_mut(name).filter(|value| !value.is_empty()) {
                *value = folder.to_string_lossy().into_owned();
            }
        }
        Ok(Self { paths, env })
    }

    /// The user's settings, with the project's on top if one is named.
    pub fn settings(&self, project: Option<&Path>) -> Result<Loaded> {
        Ok(Loaded::load(&self.paths, project, &self.env)?)
    }

    /// The skills, commands and sub-agents that the user has in a project.
    pub fn library(&self, project: &Path, settings: &Settings) -> Library {
        Library::find(&self.paths, &self.env, Some(project), &settings.plugins)
    }

    pub fn catalog<'a>(&'a self, settings: &'a Settings) -> Catalog<'a> {
        Catalog::new(settings, &self.env, &self.paths)
    }

    /// The plain variables and the secret ones, given every variable that can hold a key.
    pub fn split_env(&self, key_variables: &[String]) -> (Env, Env) {
        self.env.split(&key_variables.iter().map(String::as_str).collect::<Vec<_>>())
    }

    /// Like `split_env`, by the user's settings. A broken settings file must not get in the way of `stop`.
    pub(crate) fn split_env_leniently(&self) -> (Env, Env) {
        let settings = self.settings(None).unwrap_or_default().settings;
        self.split_env(&self.catalog(&settings).key_variables())
    }

    /// Hides these secrets and the stored keys.
    pub(crate) fn mask(&self, secrets: &Env) -> Mask {
        let mut mask = Mask::default();
        secrets.key_like_values().for_each(|value| mask.add(value));
        stored_keys(&self.paths).iter().for_each(|key| mask.add(key.expose()));
        mask
    }

    /// `text` without this user's keys, for what is stored outside a task.
    pub fn masked(&self, text: &str) -> String {
        self.mask(&self.split_env_leniently().1).apply(text).into_owned()
    }

    pub fn person(&self) -> Author {
        let name = ["USER", "USERNAME", "LOGNAME"].iter().find_map(|name| self.env.get(name));
        Author::Person(name.unwrap_or("user").to_owned())
    }

    pub fn open_store(&self) -> Result<Store> {
        self.open_store_unexplained().map_err(|error| self.explain(error))
    }

    /// Leaves a damaged database where it is.
    pub fn open_store_unexplained(&self) -> Result<Store> {
        self.paths.prepare()?;
        refuse_network_disk(&self.paths.state)?;
        let path = self.paths.database();
        let is_new = !path.exists();
        let store = Store::open(&path)?;
        if is_new {
            self.skip_used_ids(&store)?;
        }
        Ok(store)
    }

    /// Keeps a new or restored database from handing out an id that a task's folder still carries.
    pub(crate) fn skip_used_ids(&self, store: &Store) -> Result<()> {
        let names = file_names(&self.paths.tasks());
        let highest = names.iter().filter_map(|name| name.split('-').next()?.parse::<TaskId>().ok()).max();
        Ok(highest.map_or(Ok(()), |id| store.skip_ids_through(id))?)
    }

    /// Sets the database aside if `error` says that it is damaged, and then says where it went.
    pub fn explain(&self, error: Error) -> Error {
        if !matches!(error, Error::Store(midwatch_queue::Error::Damaged(_))) {
            return error;
        }
        let Ok(Some(_nobody_serves)) = locks::try_hold(&locks::supervisor(&self.paths)) else {
            return Error::Failed(format!("{error}; run `midwatch daemon stop`, then `midwatch doctor`"));
        };
        match self.set_database_aside(DAMAGED) {
            Ok(folder) => Error::Failed(format!(
                "{error}. It is kept in {}. The next command starts an empty queue; \
                 `midwatch backup --restore FILE` brings back a backup",
                folder.display()
            )),
            Err(other) => Error::Failed(format!("{error}, and {other}")),
        }
    }

    pub(crate) fn set_database_aside(&self, prefix: &str) -> Result<PathBuf> {
        let folder =
            self.paths.state.join(format!("{prefix}{}", Timestamp::now().strftime("%Y%m%dT%H%M%S%.3f")));
        midwatch_config::create_private_dir(&folder)?;
        let database = self.paths.database();
        let stem = database.file_name().unwrap_or_default().to_string_lossy();
        for name in file_names(&self.paths.state).iter().filter(|name| name.starts_with(&*stem)) {
            std::fs::rename(self.paths.state.join(name), folder.join(name))
                .map_err(Error::io("move the database"))?;
        }
        Ok(folder)
    }

    /// Damaged databases that were set aside and that the user has not yet removed.
    pub fn damaged_databases(&self) -> Vec<PathBuf> {
        let names = file_names(&self.paths.state).into_iter().filter(|name| name.starts_with(DAMAGED));
        names.map(|name| self.paths.state.join(name)).collect()
    }

    pub fn free_megabytes(&self) -> Option<u64> {
        fs4::available_space(&self.paths.state).ok().map(|bytes| bytes / 1_000_000)
    }
}

pub(crate) fn file_names(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

/// SQLite's write-ahead log needs shared memory, which these file systems do not keep coherent.
#[cfg(target_os = "linux")]
fn refuse_network_disk(state: &Path) -> Result<()> {
    const NFS_SMB_AND_9P: [u32; 5] = [0x6969, 0x517b, 0xff53_4d42, 0xfe53_4d42, 0x0102_1997];
    match rustix::fs::statfs(state) {
        Ok(disk) if NFS_SMB_AND_9P.contains(&(disk.f_type as u32)) => Err(Error::Input(format!(
            "{} is on a network file system, where the database is not safe; set MIDWATCH_STATE to a local folder",
            state.display()
        ))),
        _ => Ok(()),
    }
}

#[cfg(not(target_os = "linux"))]
fn refuse_network_disk(_: &Path) -> Result<()> {
    Ok(())
}
