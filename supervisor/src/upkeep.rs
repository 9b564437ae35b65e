//! Retention and backups. Only what is ours, and already saved, is removed.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use midwatch_config::Limits;
use midwatch_isolation::{Repository, remove_tree};
use midwatch_queue::Store;
use serde::Serialize;

use crate::home::file_names;
use crate::{Error, Home, Result, locks};

#[derive(Debug, Default, Serialize)]
pub struct Swept {
    pub checkouts: usize,
    pub caches: usize,
    pub tasks: usize,
}

/// `checkout_age` is how long ago a task must have ended for its checkout to go.
pub fn collect_garbage(home: &Home, store: &Store, limits: &Limits, checkout_age: Duration) -> Result<Swept> {
    let (paths, now, mut swept) = (&home.paths, Timestamp::now(), Swept::default());
    // Things are moved here in one step, so that a task taken up again never finds half a folder.
    let trash = paths.state.join("trash");
    midwatch_config::create_private_dir(&trash)?;
    let discard =
        |folder: &Path| std::fs::rename(folder, trash.join(format!("{:x}", fastrand::u64(..)))).is_ok();

    let mut freed_bases = BTreeSet::new();
    for id in store.spare_folders(now - checkout_age, now)? {
        let (task, spec) = (store.task_even_if_removed(id)?, store.spec(id)?);
        if let Some(moved) = store.give_up_folder(id, || discard(&paths.task(id, task.created_at)))? {
            swept.checkouts += usize::from(moved);
            if let Some(work) = spec.agent().filter(|work| moved && work.checkout.is_some()) {
                let folder = paths.task(id, task.created_at).join("checkout");
                crate::hooks::checkout_removed(home, id, &folder, work.local_only)?;
            }
            freed_bases.extend(spec.checkout().map(|checkout| (spec.project.clone(), checkout.base.clone())));
        }
    }
    let in_use = store.write(|| {
        let in_use = store.bases_in_use()?;
        let wanted: Vec<_> =
            in_use.iter().map(|(project, _)| paths.project_caches(Path::new(project))).collect();
        let caches = file_names(&paths.caches()).into_iter().map(|name| paths.caches().join(name));
        swept.caches = caches.filter(|cache| !wanted.contains(cache) && discard(cache)).count();
        Ok(in_use)
    })?;
    for (project, base) in freed_bases {
        if !in_use.iter().any(|(_, used)| used.as_ref() == Some(&base)) {
            // The repository may be gone, and its pin with it.
            drop(Repository::discover(&project, &home.env.0).and_then(|repository| repository.unpin(&base)));
        }
    }
    for name in file_names(&trash) {
        remove_tree(&trash.join(&name)).map_err(Error::io(format!("empty {}", trash.display())))?;
    }
    crate::memory::forget_tasks(home, &store.purgeable(now - limits.keep_tasks.0, now)?)?;
    swept.tasks = store.purge(now - limits.keep_tasks.0, now)?;
    locks::sweep(paths);
    Ok(swept)
}

/// Writes a consistent, owner-only copy of the database to a new file, while work goes on.
pub fn back_up(store: &Store, to: &Path) -> Result<()> {
    if to.exists() {
        return Err(Error::Input(format!("{} exists; name a new file", to.display())));
    }
    let failed = || Error::io(format!("write {}", to.display()));
    let folder = to.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let copy = tempfile::NamedTempFile::new_in(folder).map_err(failed())?;
    store.backup(copy.path())?;
    copy.as_file().sync_all().map_err(failed())?;
    copy.persist_noclobber(to).map(drop).map_err(|error| failed()(error.error))
}

/// Replaces the database with a backup, paused, and returns the folder where the old one is kept.
pub fn restore_backup(home: &Home, from: &Path) -> Result<std::path::PathBuf> {
    let paths = &home.paths;
    paths.prepare()?;
    let lock = locks::try_hold(&locks::supervisor(paths))?.filter(|_| !locks::any_runner_lives(paths));
    let Some(_nobody_serves) = lock else {
        return Err(Error::input("midwatch is running; run `midwatch daemon stop` and let its tasks finish"));
    };
    let scratch = tempfile::tempdir_in(&paths.state).map_err(Error::io("make a temporary folder"))?;
    let copy = scratch.path().join("copy");
    let unusable = |problem: &dyn std::fmt::Display| {
        Error::Input(format!("cannot restore {}: {problem}", from.display()))
    };
    if std::fs::copy(from, &copy).map_err(|error| unusable(&error))? == 0 {
        return Err(unusable(&"it is empty"));
    }
    {
        let store = Store::open(&copy)
            .and_then(|store| store.check().map(|()| store))
            .map_err(|error| unusable(&error))?;
        home.skip_used_ids(&store)?;
        if let Ok(Some(newest)) = Store::open(&paths.database()).and_then(|old| old.newest_id()) {
            store.skip_ids_through(newest)?;
        }
        // Tasks that were queued then may have run since, so a person should look first.
        store.set_paused(true)?;
    }
    let kept = home.set_database_aside("replaced-")?;
    std::fs::rename(&copy, paths.database()).map_err(Error::io("put the backup in place"))?;
    Ok(kept)
}
