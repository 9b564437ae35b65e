//! The user's settings, reloaded when the file changes. A broken file leaves the last good one in force.

use midwatch_config::{Settings, create_private_dir};
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::mpsc;

use super::Happening;
use crate::{Home, Result, log};

pub struct LiveSettings {
    pub current: Settings,
    broken: Option<String>,
    watcher: notify::Result<RecommendedWatcher>,
}

impl LiveSettings {
    pub(super) fn watch(home: &Home, happenings: mpsc::UnboundedSender<Happening>) -> Result<Self> {
        create_private_dir(&home.paths.config)?;
        let touched = move |_| drop(happenings.send(Happening::SettingsTouched));
        let config = notify::Config::default().with_event_kinds(EventKindMask::CORE);
        let watcher = RecommendedWatcher::new(touched, config).and_then(|mut watcher| {
            // Folders, because editors save by rename; the second is where a linked file really is.
            watcher.watch(&home.paths.config, RecursiveMode::NonRecursive)?;
            if let Some(folder) =
                home.paths.settings_file().canonicalize().ok().as_deref().and_then(|file| file.parent())
            {
                watcher.watch(folder, RecursiveMode::NonRecursive)?;
            }
            Ok(watcher)
        });
        Ok(Self { current: home.settings(None)?.settings, broken: None, watcher })
    }

    pub fn reload(&mut self, home: &Home) {
        match home.settings(None) {
            Ok(loaded) => {
                if loaded.settings != self.current {
                    log::write(&home.paths, "settings reloaded");
                }
                (self.current, self.broken) = (loaded.settings, None);
            }
            Err(error) => {
                let warning = format!("the last good settings stay in force: {error}");
                if self.broken.replace(warning.clone()) != self.broken {
                    log::write(&home.paths, warning);
                }
            }
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let unwatched = self.watcher.as_ref().err().map(|error| {
            format!("settings are not watched ({error}); `midwatch daemon stop` makes the next supervisor read them")
        });
        self.broken.clone().into_iter().chain(unwatched)
    }
}
