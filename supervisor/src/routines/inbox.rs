//! An inbox folder: each file is queued as a batch, once, and then moved to `done` or `failed`.

use std::path::Path;

use midwatch_config::{create_private_dir, digest, read_text};
use midwatch_protocol::{NewBatch, Run, RunOutcome, Submission};

use super::Firing;
use crate::home::file_names;
use crate::prepare::{EXTENSIONS, MAX_FILE_BYTES, extension};
use crate::{Error, Mode, Preparer, Result, ops};

impl Firing<'_> {
    pub(super) fn empty_inbox(&self, folder: &Path) -> Result<()> {
        if let Some(later) = self.hours()?.0 {
            return self.commit(|_| self.store.plan_routine(self.stored.id, Some(later), self.now));
        }
        let (signals, mut names) = (self.store.signals(self.stored.id)?, file_names(folder));
        // Editors and downloads leave hidden files and other endings about while they write.
        names.retain(|name| !name.starts_with('.') && EXTENSIONS.contains(&&*extension(Path::new(name))));
        names.sort();
        names.iter().try_for_each(|name| self.take_file(folder, name))?;
        self.commit(|_| self.store.settle_signals(&self.stored, &signals, None, self.now))
    }

    fn take_file(&self, folder: &Path, name: &str) -> Result<()> {
        let (store, path) = (self.store, folder.join(name));
        // An empty file has only just been made.
        let Some(found) = path.metadata().ok().filter(|found| found.is_file() && found.len() > 0) else {
            return Ok(());
        };
        let text = read_text(&path, MAX_FILE_BYTES);
        let stamp = (name, found.modified().ok(), found.created().ok(), text.as_ref().map(digest).ok());
        let key = digest(format!("{stamp:?}"));
        let record = |outcome, note: String| {
            store.record_run(
                self.stored.id,
                Some(&key),
                &Run { at: self.now, outcome, task: None, note: Some(note) },
            )
        };
        if store.run_outcome(self.stored.id, &key)?.is_none() {
            let queued = text.map_err(Error::from).and_then(|text| self.batch(name, &text)).and_then(|new| {
                self.commit(|_| {
                    let ids = ops::submit_for(
                        store,
                        &self.stored,
                        &new.tasks,
                        new.batch.as_ref(),
                        Default::default(),
                        0,
                        self.now,
                    )?;
                    record(RunOutcome::Queued, format!("{name}: {} tasks, from {}", ids.len(), ids[0]))
                })
            });
            match queued {
                Err(Error::Store(error)) if !error.is_refusal() => return Err(error.into()),
                Err(error) => self.commit(|_| {
                    let problem = self.masked(&error.to_string());
                    self.tell_of_failure("refused a file", problem.clone())?;
                    record(RunOutcome::Failed, problem)
                })?,
                Ok(()) => {}
            }
        }
        let Some(outcome) = store.run_outcome(self.stored.id, &key)? else { return Ok(()) };
        let shelf = folder.join(if outcome == RunOutcome::Queued { "done" } else { "failed" });
        create_private_dir(&shelf)?;
        let moved =
            std::fs::rename(&path, shelf.join(format!("{}-{name}", self.now.strftime("%Y%m%dT%H%M%S%.3f"))));
        moved.map_err(Error::io(format!("move {}", path.display())))
    }

    fn batch(&self, name: &str, text: &str) -> Result<Submission> {
        let (routine, mut options) = (&self.stored.routine, self.stored.routine.options.clone());
        let batch = NewBatch { name: name.into(), budget: options.budget.take() };
        let mut preparer = Preparer::new(&self.home, routine.dir.clone(), Mode::Queued, Some(batch));
        preparer.cap_in_dollars(&routine.job);
        let tasks = preparer.file_text(Path::new(name), text, &options)?;
        Ok(preparer.finish(tasks)?.0)
    }
}
