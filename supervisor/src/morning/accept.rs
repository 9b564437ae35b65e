//! The merge queue: try each branch on its target, check the result, and only then move the target.

use std::path::{Path, PathBuf};

use midwatch_config::digest;
use midwatch_isolation::{Landing, Repository};
use midwatch_protocol::{Decision, Op, Review, Spec, Task, TaskId, printable};
use midwatch_queue::Store;
use serde::Serialize;

use super::pull_request::Forge;
use super::recheck::Recheck;
use super::work::{Project, Work, foundations, is_accepted, no_change, paths};
use super::{Check, Group, record, repair, report};
use crate::{Error, Home, Result, locks};

/// How often to start over because the target moved while the check ran.
const ROUNDS: usize = 3;
const SUMMARY_BYTES: usize = 2000;

#[derive(Debug, Clone, Default)]
pub struct AcceptOptions {
    /// In place of the branch that the task started from.
    pub into: Option<String>,
    pub pull_request: bool,
    /// Queue a task to mend a conflict or a red check.
    pub fix: bool,
    pub no_hooks: bool,
}

#[derive(Debug, Serialize)]
pub struct Acceptance {
    pub id: TaskId,
    pub title: String,
    #[serde(flatten)]
    pub landed: Landed,
}

/// In the last three cases nothing has changed. `fix` is the task that was queued to mend it.
#[derive(Debug, Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Landed {
    Merged { target: String, commit: String, verified: bool },
    AlreadyMerged { target: String },
    PullRequest { url: String, commit: String },
    Conflict { target: String, files: Vec<String>, fix: Option<TaskId> },
    Red { target: String, check: Check, fix: Option<TaskId> },
    Refused { why: String },
}

impl Landed {
    pub fn is_in(&self) -> bool {
        matches!(self, Self::Merged { .. } | Self::AlreadyMerged { .. } | Self::PullRequest { .. })
    }
}

pub struct MergeQueue<'a> {
    home: &'a Home,
    store: &'a Store,
    options: AcceptOptions,
    /// The checks of what has landed. Later work must keep those green too.
    passed: Vec<(Ground, String)>,
}

/// A project, a target and a setup command. Tasks that share these can run each other's checks.
type Ground = (PathBuf, String, Option<String>);

/// A task on its way into `target`.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub task: &'a Task,
    pub spec: &'a Spec,
    pub work: &'a Work,
    pub target: &'a str,
    pub repository: &'a Repository,
}

impl<'a> MergeQueue<'a> {
    pub fn new(home: &'a Home, store: &'a Store, options: AcceptOptions) -> Self {
        Self { home, store, options, passed: Vec::new() }
    }

    /// The tasks that the report calls ready: those of the repository at `dir`, or all if there is none.
    pub fn ready(&self, dir: &Path) -> Result<Vec<TaskId>> {
        let common =
            |dir: &Path| Some(Repository::discover(dir, &self.home.env.0).ok()?.common_dir().to_owned());
        let (here, mut items) = (common(dir), report(self.home, self.store)?.items);
        items.retain(|item| {
            item.group == Group::Ready && (here.is_none() || common(&item.task.project) == here)
        });
        Ok(items.iter().map(|item| item.task.id).collect())
    }

    /// The same tasks, once each, and each after those that it builds on.
    pub fn order(&self, ids: &[TaskId]) -> Result<Vec<TaskId>> {
        let (mut ordered, mut stack) = (Vec::new(), ids.iter().rev().copied().collect::<Vec<_>>());
        while let Some(&id) = stack.last() {
            let below = foundations(self.store, id, &self.store.task(id)?.project)?;
            match below.iter().find(|task| ids.contains(&task.id) && !ordered.contains(&task.id)) {
                Some(first) => stack.push(first.id),
                None => ordered.extend(stack.pop().filter(|id| !ordered.contains(id))),
            }
        }
        Ok(ordered)
    }

    /// `progress` is told of each slow step as it begins.
    pub fn accept(&mut self, id: TaskId, progress: &dyn Fn(&str)) -> Result<Acceptance> {
        let title = self.store.task(id)?.title;
        let landed = match self.take_turn(id, progress) {
            Err(Error::Store(error)) if !error.is_refusal() => return Err(error.into()),
            landed => landed.unwrap_or_else(|error| Landed::Refused { why: error.to_string() }),
        };
        Ok(Acceptance { id, title, landed })
    }

    fn take_turn(&mut self, id: TaskId, progress: &dyn Fn(&str)) -> Result<Landed> {
        let (home, store, spec) = (self.home, self.store, self.store.spec(id)?);
        spec.checkout().ok_or_else(|| no_change(id))?;
        let repository = Repository::discover(&spec.project, &home.env.0)?;
        let name =
            format!("accept-{}", &digest(repository.common_dir().as_os_str().as_encoded_bytes())[..16]);
        let path = home.paths.locks().join(&name);
        let lock = locks::try_hold(&path)?.map(Ok).unwrap_or_else(|| {
            progress("waiting for another `accept` in this repository");
            locks::hold(&path)
        })?;
        let landing = Landing::new(&repository, lock)?;
        let landing = if self.options.no_hooks { landing.without_hooks() } else { landing };

        let (task, project) = (self.ended(id)?, Project::open(home, &spec.project)?);
        let work = Work::of(store, &project, &task, &spec)?.ok_or_else(|| no_change(id))?;
        let target = self.options.into.clone().or(work.target.clone());
        let Some(target) = target.as_ref().filter(|name| project.tips.contains_key(*name)) else {
            let problem = target
                .map_or("it did not start from a branch".into(), |name| format!("there is no branch {name}"));
            return Err(Error::Input(format!(
                "{problem}; name one with `midwatch accept {id} --into BRANCH`"
            )));
        };
        if Some(target) == task.branch.as_ref() {
            return Err(Error::Input(format!("{target} is the task's own branch; name another with --into")));
        }
        for below in foundations(store, id, &task.project)?.iter().filter(|below| !is_accepted(below)) {
            if !repository.is_ancestor(below.commit.as_deref().unwrap_or_default(), &project.tips[target])? {
                let (first, fate) = (
                    below.id,
                    below
                        .review
                        .filter(|review| *review != Review::Seen)
                        .map_or("not accepted", Review::as_str),
                );
                return Err(Error::Input(format!(
                    "it builds on task {first}, which is {fate}; `midwatch accept {first} {id}` takes both"
                )));
            }
        }
        let candidate = Candidate { task: &task, spec: &spec, work: &work, target, repository: &repository };
        for _ in 0..ROUNDS {
            if let Some(landed) = self.land(&candidate, &landing, &home.paths.state.join(&name), progress)? {
                return Ok(landed);
            }
        }
        Err(Error::Failed(format!("{target} kept moving while the check ran; try again")))
    }

    fn ended(&self, id: TaskId) -> Result<Task> {
        match self.store.task(id)? {
            task if task.state.has_ended() => Ok(task),
            task if task.is_settled() => {
                Err(Error::Input(format!("it waits for you: {}", task.reason.unwrap_or_default())))
            }
            task => {
                Err(Error::Input(format!("it is still {}; `midwatch wait {id}` waits for it", task.state)))
            }
        }
    }

    /// `None` when the target moved meanwhile.
    fn land(
        &mut self,
        candidate: &Candidate,
        landing: &Landing,
        folder: &Path,
        progress: &dyn Fn(&str),
    ) -> Result<Option<Landed>> {
        let (Candidate { task, spec, work, repository, .. }, home, store) =
            (*candidate, self.home, self.store);
        let (id, target) = (task.id, candidate.target.to_owned());
        let forge = self.options.pull_request.then(|| Forge::find(home, landing, &target)).transpose()?;
        let head = match &forge {
            Some(forge) => landing.fetch(&forge.remote, &target)?,
            None => repository.resolve(&format!("refs/heads/{target}"))?,
        };
        let start = work.start(repository, Some(&head))?;
        let merged = repository.merge(&start, &head, &work.tip)?;
        // An `accept` that was killed may have moved the target and not lived to record it.
        let earlier = repository.find_commit(&start, &head, &work.trailer())?;
        if earlier.is_some() || (merged.conflicts.is_empty() && merged.tree == repository.tree_of(&head)?) {
            if task.review != Some(Review::Accepted) {
                self.note_accepted(candidate, start, earlier.unwrap_or(head), None)?;
            }
            return Ok(Some(Landed::AlreadyMerged { target }));
        }

        let (agent, settings) =
            (spec.agent().ok_or_else(|| no_change(id))?, home.settings(Some(&spec.project))?.settings);
        let kind = (spec.project.clone(), target.clone(), agent.setup.clone());
        let own = agent.verify.clone().or_else(|| settings.defaults.verify.clone());
        let others = self.passed.iter().filter(|(other, line)| *other == kind && Some(line) != own.as_ref());
        let checks: Vec<_> = own.iter().chain(others.map(|(_, line)| line)).cloned().collect();
        let trial = repository.trial_commit(&merged.tree, &head)?;
        let fix = |problem: repair::Problem| {
            self.options.fix.then(|| repair::queue(home, candidate, &head, &trial, problem)).transpose()
        };
        if !merged.conflicts.is_empty() {
            let fix = fix(repair::Problem::Conflict(&merged.conflicts))?;
            return Ok(Some(Landed::Conflict { target, files: merged.conflicts, fix }));
        }
        if let Some(hook) = landing.hook_among(&paths(&repository.changes(&head, &trial)?)) {
            return Err(Error::Input(format!(
                "it changes {hook}, which your git hooks would run outside the sandbox; \
                 read `midwatch diff {id}`, then `midwatch accept {id} --no-hooks`"
            )));
        }
        let recheck = Recheck {
            home,
            store,
            id,
            spec,
            work: agent,
            settings: &settings,
            repository,
            head: &head,
            folder,
        };
        checks
            .first()
            .iter()
            .for_each(|line| progress(&format!("task {id}: running `{line}` on the merged result")));
        let mut red = recheck.run(&trial, &checks)?;
        let mut commit = trial.clone();
        if red.is_none() {
            commit = landing.commit(&head, &merged.tree, &message(task, work))?;
            if repository.tree_of(&commit)? != merged.tree {
                progress(&format!("task {id}: a hook changed files, so the check runs again"));
                red = recheck.run(&commit, &checks)?;
            }
        }
        if let Some(check) = red {
            let Check { step, command, output, .. } = check.clone();
            record(home, store, &[Op::FailedOnMerge { id, step, command, output }])?;
            let fix = fix(repair::Problem::Red(&check))?;
            return Ok(Some(Landed::Red { target, check, fix }));
        }

        if self.ended(id)?.commit != task.commit {
            return Err(Error::Failed(format!("it did more work meanwhile; see `midwatch diff {id}`")));
        }
        if let Some(forge) = forge {
            let (url, commit) = forge.open(home, landing, candidate, &head, commit)?;
            self.note_accepted(candidate, start, commit.clone(), Some(url.clone()))?;
            return Ok(Some(Landed::PullRequest { url, commit }));
        }
        let moved = landing.advance(&target, &head, &commit).map_err(|error| {
            Error::Failed(format!("{target} was left as it is, with your uncommitted work: {error}"))
        })?;
        if !moved {
            return Ok(None);
        }
        self.note_accepted(candidate, start, commit.clone(), None)?;
        self.passed.extend(own.map(|line| (kind, line)).filter(|new| !self.passed.contains(new)));
        Ok(Some(Landed::Merged { target, commit, verified: !checks.is_empty() }))
    }

    fn note_accepted(
        &self,
        candidate: &Candidate,
        base: String,
        kept: String,
        url: Option<String>,
    ) -> Result<()> {
        let decision = Decision {
            base: Some(base),
            tip: Some(candidate.work.tip.clone()),
            kept: Some(kept),
            url,
            ..Decision::new(Review::Accepted)
        };
        let repaired = |spec: &Spec| Some(spec.checkout()?.repairs.as_ref()?.task);
        let (mut ops, mut next) = (Vec::new(), repaired(candidate.spec));
        while let Some(id) = next.filter(|id| self.ended(*id).is_ok()) {
            ops.push(Op::Decide {
                id,
                decision: Decision { review: Review::Repaired, base: None, tip: None, ..decision.clone() },
            });
            next = repaired(&self.store.spec(id)?);
        }
        ops.push(Op::Decide { id: candidate.task.id, decision });
        record(self.home, self.store, &ops)
    }
}

pub(super) fn summary(task: &Task) -> String {
    let summary = printable(task.result.as_deref().unwrap_or_default());
    summary[..summary.floor_char_boundary(SUMMARY_BYTES)].trim().into()
}

fn message(task: &Task, work: &Work) -> String {
    format!("{}\n\n{}\n\nMidwatch-Task: {}\n{}", task.title, summary(task), task.id, work.trailer())
}
