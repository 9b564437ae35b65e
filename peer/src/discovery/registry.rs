//! A folder with one file for each machine, which that machine rewrites as its heartbeat.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

use super::Sighting;
use crate::PeerId;

pub const HEARTBEAT: Duration = Duration::from_secs(30);
const STALE: Duration = Duration::from_secs(90);
const MAX_FILES: usize = 2048;
const MAX_FILE: u64 = 4096;

pub struct Registry {
    folder: PathBuf,
    own: PathBuf,
    watcher: Option<RecommendedWatcher>,
    pub touched: Arc<Notify>,
}

impl Registry {
    pub fn new(folder: &Path, id: &PeerId) -> Self {
        let own = folder.join(format!("{}.json", id.as_str()));
        Self { folder: folder.into(), own, watcher: None, touched: Arc::default() }
    }

    pub fn beat(&mut self, own: &Sighting) -> io::Result<()> {
        std::fs::create_dir_all(&self.folder)?;
        // Others can write here, so a link that they left under our name is replaced, never followed.
        let draft = self.own.with_extension(format!("{:x}", fastrand::u64(..)));
        serde_json::to_writer(io::BufWriter::new(std::fs::File::create_new(&draft)?), own)?;
        std::fs::rename(&draft, &self.own)?;
        // A shared folder may send no events at all; the scan at each beat is enough then.
        if self.watcher.is_none() {
            let touched = self.touched.clone();
            let config = notify::Config::default().with_event_kinds(EventKindMask::CORE);
            let mut watcher = RecommendedWatcher::new(move |_| touched.notify_one(), config).ok();
            watcher.take_if(|watcher| watcher.watch(&self.folder, RecursiveMode::NonRecursive).is_err());
            self.watcher = watcher;
        }
        Ok(())
    }

    /// Ages are measured against our own file, so only the folder's clock counts.
    pub fn scan(&self) -> Vec<Sighting> {
        let now = self.own.metadata().and_then(|file| file.modified()).unwrap_or_else(|_| SystemTime::now());
        let read = |entry: std::fs::DirEntry| {
            let (path, file) = (entry.path(), entry.metadata().ok()?);
            let is_fresh = now.duration_since(file.modified().ok()?).unwrap_or_default() < STALE;
            (file.is_file() && is_fresh && path != self.own && path.extension()? == "json").then_some(())?;
            serde_json::from_str::<Sighting>(&midwatch_config::read_text(&path, MAX_FILE).ok()?)
                .ok()?
                .checked()
        };
        std::fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten()
            .take(MAX_FILES)
            .filter_map(read)
            .collect()
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        drop(std::fs::remove_file(&self.own));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_fresh_and_sound_files_count() {
        let folder = tempfile::tempdir().unwrap();
        let sighting = |name: &str| Sighting {
            id: PeerId::of(name.as_bytes()),
            name: name.into(),
            protocol: 1,
            addresses: vec!["127.0.0.1:1".into()],
        };
        let [ours, _fresh, stale, _badly_named] = ["ours", "fresh", "stale", "\u{1b}[31m"].map(|name| {
            let mut registry = Registry::new(folder.path(), &sighting(name).id);
            registry.beat(&sighting(name)).unwrap();
            registry
        });
        let file = std::fs::File::options().write(true).open(&stale.own).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
        std::fs::write(folder.path().join("half.json"), "{\"id\":").unwrap();
        assert_eq!(ours.scan(), [sighting("fresh")]);
    }
}
