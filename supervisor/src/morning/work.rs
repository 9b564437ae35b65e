//! Which commits a task's own work lies between, now that the user may have edited, rebased or accepted it.

use std::collections::BTreeMap;
use std::path::Path;

use midwatch_isolation::{Change, Repository};
use midwatch_protocol::{Event, Review, Spec, Task, TaskId};
use midwatch_queue::Store;
use serde::Serialize;

use crate::{Error, Home, Result};

/// A repository, and its branches at one moment.
pub struct Project {
    pub repository: Repository,
    pub tips: BTreeMap<String, String>,
}

impl Project {
    pub fn open(home: &Home, dir: &Path) -> Result<Self> {
        let repository = Repository::discover(dir, &home.env.0)?;
        Ok(Self { tips: repository.branch_tips()?, repository })
    }
}

#[derive(Debug)]
pub struct Work {
    /// Where the task began: after the user's uncommitted changes and the work of its dependencies.
    pub base: String,
    /// The branch's commit, or the task's last if the branch is gone.
    pub tip: String,
    /// What was accepted of it before a reply gave it more to do.
    accepted: Option<String>,
    pub target: Option<String>,
}

impl Work {
    /// `None` when the task has no branch.
    pub fn of(store: &Store, project: &Project, task: &Task, spec: &Spec) -> Result<Option<Self>> {
        let (Some(checkout), Some(base), Some(commit)) = (spec.checkout(), &task.base, &task.commit) else {
            return Ok(None);
        };
        let tip = task.branch.as_ref().and_then(|name| project.tips.get(name)).unwrap_or(commit).clone();
        let mut earlier = store.decisions(Some(task.id))?.into_iter().map(|record| record.decision);
        let accepted = earlier.rfind(|decision| {
            decision.review == Review::Accepted
                && decision.url.is_none()
                && decision.tip.as_ref() != Some(&tip)
        });
        Ok(Some(Self {
            base: checkout.repairs.as_ref().map_or(base, |repair| &repair.onto).clone(),
            tip,
            accepted: accepted.and_then(|decision| decision.tip),
            target: checkout.target.clone(),
        }))
    }

    /// The commit from which the change counts when it is brought onto `head`.
    pub fn start(&self, repository: &Repository, head: Option<&str>) -> Result<String> {
        let shared = repository.merge_base(head.unwrap_or(&self.base), &self.tip)?;
        let mut own = None;
        for commit in self.accepted.iter().chain([&self.base]) {
            if own.is_none()
                && (shared.as_ref() == Some(commit) || repository.is_ancestor(commit, &self.tip)?)
            {
                own = Some(commit.clone());
            }
        }

        let (own, shared) = match (own, shared) {
            (Some(own), Some(shared)) if own != shared => (own, shared),
            (own, shared) => return Ok(own.or(shared).unwrap_or_else(|| self.base.clone())),
        };
        Ok(match repository.merge_base(&own, &shared)? {
            Some(fork) if fork == shared => own,
            // The user merged the target into a branch that began from something else. Neither is its work.
            Some(fork) if fork != own => {
                let both = repository.merge(&fork, &shared, &own)?;
                if both.conflicts.is_empty() { repository.trial_commit(&both.tree, &shared)? } else { own }
            }
            _ => shared,
        })
    }

    /// The line by which the commit that holds this work is known.
    pub fn trailer(&self) -> String {
        format!("Midwatch-Commit: {}", self.tip)
    }
}

/// The tasks of this project whose commits a task starts from. One that changed nothing passes on its own.
pub fn foundations(store: &Store, id: TaskId, project: &Path) -> Result<Vec<Task>> {
    let (mut ids, mut seen, mut tasks) = (store.dependencies(id)?, 0, Vec::new());
    while let Some(&id) = ids.get(seen) {
        seen += 1;
        match store.task_even_if_removed(id) {
            Ok(task) if task.commit.is_some() && task.project == project => tasks.push(task),
            Ok(_) => {
                let unseen: Vec<_> =
                    store.dependencies(id)?.into_iter().filter(|id| !ids.contains(id)).collect();
                ids.extend(unseen);
            }
            Err(midwatch_queue::Error::NoSuchTask(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(tasks)
}

pub fn is_accepted(task: &Task) -> bool {
    matches!(task.review, Some(Review::Accepted | Review::Repaired))
}

/// Both names of a renamed file.
pub fn paths(changes: &[Change]) -> Vec<&str> {
    changes
        .iter()
        .flat_map(|change| change.renamed_from.iter().chain([&change.path]))
        .map(String::as_str)
        .collect()
}

#[derive(Debug, Serialize)]
pub struct Diff {
    pub base: String,
    pub tip: String,
    pub files: Vec<Change>,
    #[serde(skip)]
    pub(super) repository: Repository,
}

impl Diff {
    pub(super) fn between(repository: Repository, base: String, tip: String) -> Result<Self> {
        Ok(Self { files: repository.changes(&base, &tip)?, base, tip, repository })
    }

    /// What differs from `HEAD` in the repository at `dir`, new files included.
    pub fn uncommitted(home: &Home, dir: &Path) -> Result<Self> {
        let repository = Repository::discover(dir, &home.env.0)?;
        let (base, tip) = (repository.resolve("HEAD")?, repository.snapshot()?);
        Self::between(repository, base, tip)
    }

    /// To read: cut after 4 MiB, with binary files only named.
    pub fn text(&self) -> Result<String> {
        Ok(self.repository.diff(&self.base, &self.tip)?)
    }

    /// For `git apply` on `base`, which then gives exactly the tree of `tip`.
    pub fn patch(&self) -> Result<Vec<u8>> {
        Ok(self.repository.patch(&self.base, &self.tip)?)
    }
}

/// A task's own change. `None` when it made none, or worked in place with no record of the files kept.
pub fn diff(home: &Home, store: &Store, id: TaskId) -> Result<Option<Diff>> {
    let (task, spec) = (store.task(id)?, store.spec(id)?);
    let snapshot = store.last_entry(id, "snapshot")?.map(|entry| entry.event);
    if task.commit.is_none() && snapshot.is_none() {
        return Ok(None);
    }
    let project = Project::open(home, &task.project)?;
    let (base, tip) = match (Work::of(store, &project, &task, &spec)?, snapshot) {
        (Some(work), _) => {
            let head = work.target.as_ref().and_then(|name| project.tips.get(name));
            let start = work.start(&project.repository, head.map(String::as_str))?;
            // A branch that the user has merged by hand still has a change to show.
            (if start == work.tip { work.base } else { start }, work.tip)
        }
        (None, Some(Event::Snapshot { before, after })) => (before, after),
        _ => return Ok(None),
    };
    Diff::between(project.repository, base, tip).map(Some)
}

pub fn no_change(id: TaskId) -> Error {
    Error::Input(format!("task {id} has no branch; `midwatch show {id}` says how it stands"))
}
