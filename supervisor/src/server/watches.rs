//! The folders that rules watch. What is seen becomes a signal in the store.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use ignore::gitignore::Gitignore;
use jiff::Timestamp;
use midwatch_protocol::{Cause, RoutineId, one_line};
use midwatch_queue::{Store, StoredRoutine};
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::mpsc;

use super::Happening;
use crate::prepare::glob;
use crate::{Error, Home, Result};

/// The most paths of one burst that a rule is told of.
const MOST_SEEN: usize = 200;

/// What a path means to a rule: nothing, or an event in words. No words say "look for yourself".
type Sieve = Box<dyn Fn(&Path) -> Option<String> + Send>;
type Seen = Arc<Mutex<BTreeSet<String>>>;

struct Watch {
    seen: Seen,
    watcher: Result<RecommendedWatcher>,
}

#[derive(Default)]
pub struct Watches(BTreeMap<RoutineId, Watch>);

impl Watches {
    /// Watches for exactly these rules.
    pub(super) fn sync(
        &mut self,
        home: &Home,
        store: &Store,
        rules: &[StoredRoutine],
        happenings: &mpsc::UnboundedSender<Happening>,
    ) -> Result<()> {
        self.0.retain(|id, watch| watch.watcher.is_ok() && rules.iter().any(|rule| rule.id == *id));
        for rule in rules {
            let Some(cause) = rule.routine.trigger.cause().filter(|_| !self.0.contains_key(&rule.id)) else {
                continue;
            };
            let Some((folder, mode, sieve)) = plan(home, cause, &rule.routine.project)? else { continue };
            let seen = Seen::default();
            let watcher = start(rule.id, &folder, mode, sieve, seen.clone(), happenings.clone());
            self.0.insert(
                rule.id,
                Watch { seen, watcher: watcher.map_err(|error| Error::Failed(error.to_string())) },
            );
            // A commit or a file may have come while nobody watched.
            if !matches!(cause, Cause::Changed { .. }) {
                store.signal(rule, "", 0, Timestamp::now())?;
            }
        }
        Ok(())
    }

    pub fn collect(&self, store: &Store, id: RoutineId) -> Result<()> {
        let Some(watch) = self.0.get(&id) else { return Ok(()) };
        let seen = std::mem::take(&mut *watch.seen.lock().unwrap_or_else(PoisonError::into_inner));
        let now = Timestamp::now();
        Ok(store.write(|| {
            let (rule, chain) = (store.routine(id)?, store.suspected_chain(now)?);
            seen.iter().try_for_each(|text| store.signal(&rule, text, chain, now).map(drop))
        })?)
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(|(id, watch)| {
            Some(format!(
                "rule {id} sees nothing ({}); fix that, then `midwatch on resume {id}`",
                watch.watcher.as_ref().err()?
            ))
        })
    }
}

fn plan(home: &Home, cause: &Cause, project: &Path) -> Result<Option<(PathBuf, RecursiveMode, Sieve)>> {
    Ok(Some(match cause.clone() {
        Cause::Changed { glob: pattern, under } => {
            let parts: Vec<_> = pattern.trim_start_matches("./").split('/').collect();
            let fixed =
                parts[..parts.len() - 1].iter().take_while(|part| !part.contains(['*', '?', '[', '{', '\\']));
            let deepest = under.join(fixed.collect::<PathBuf>());
            let folder = deepest
                .ancestors()
                .take_while(|folder| folder.starts_with(&under))
                .find(|folder| folder.is_dir());
            let is_flat = parts.len() == 1 && !pattern.contains("**");
            let mode = if is_flat { RecursiveMode::NonRecursive } else { RecursiveMode::Recursive };
            let folder = folder.unwrap_or(&under).to_owned();
            let (matcher, ignored) = (glob(&pattern)?, Gitignore::new(project.join(".gitignore")).0);
            // A pattern that starts in an ignored folder, or names an ignored file, means what it says.
            let named = if pattern.contains(['*', '?', '[', '{']) { deepest } else { under.join(&pattern) };
            let honours_ignores = !ignored.matched_path_or_any_parents(&named, true).is_ignore();
            let state = home.paths.state.clone();
            let sieve = move |path: &Path| {
                let relative =
                    path.strip_prefix(&under).ok().filter(|relative| matcher.is_match(relative))?;
                let is_noise = relative.iter().any(|part| part == ".git")
                    || path.starts_with(&state)
                    || (honours_ignores
                        && ignored.matched_path_or_any_parents(path, path.is_dir()).is_ignore());
                (!is_noise).then(|| one_line(&relative.to_string_lossy(), 1000))
            };
            (folder, mode, Box::new(sieve))
        }
        Cause::Commit { branch, git_dir, .. } => {
            let (reftable, heads) = (git_dir.join("reftable"), git_dir.join("refs/heads"));
            let (folder, moved) = match reftable.is_dir() {
                true => (reftable.clone(), reftable.join("tables.list")),
                false => (heads.clone(), heads.join(branch)),
            };
            (folder, RecursiveMode::Recursive, Box::new(move |path: &Path| (path == moved).then(String::new)))
        }
        Cause::Inbox { folder } => {
            (folder, RecursiveMode::NonRecursive, Box::new(|_: &Path| Some(String::new())))
        }
        Cause::Failed { .. } | Cause::Completed { .. } | Cause::Webhook { .. } => return Ok(None),
    }))
}

fn start(
    id: RoutineId,
    folder: &Path,
    mode: RecursiveMode,
    sieve: Sieve,
    seen: Seen,
    happenings: mpsc::UnboundedSender<Happening>,
) -> notify::Result<RecommendedWatcher> {
    let hear = move |event: notify::Result<notify::Event>| {
        let Ok(event) = event else { return };
        let overflow = event.need_rescan().then(|| "more changed than could be followed".to_owned());
        let mut seen = seen.lock().unwrap_or_else(PoisonError::into_inner);
        let known = seen.len();
        seen.extend(
            event.paths.iter().filter_map(|path| sieve(path)).chain(overflow).take(MOST_SEEN - known),
        );
        // One message stands for a whole burst.
        if known == 0 && !seen.is_empty() {
            drop(happenings.send(Happening::Seen(id)));
        }
    };
    let config = notify::Config::default().with_event_kinds(EventKindMask::CORE).with_follow_symlinks(false);
    let mut watcher = RecommendedWatcher::new(hear, config)?;
    watcher.watch(folder, mode)?;
    Ok(watcher)
}
