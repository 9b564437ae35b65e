//! Turns what a user asked for into tasks, checking everything that can be checked now: a mistake must
//! show at 23:00, not at 07:00.

mod agent_work;
mod batch;
mod changes;
mod each;
mod formats;
mod models;
mod other_agent;
mod places;
mod refusals;
mod repositories;
mod routine;
mod times;
mod title;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use jiff::ZonedDateTime;
use midwatch_agent::Rules;
use midwatch_config::{Env, Settings, TaskOptions, project_root};
use midwatch_protocol::{
    Attachment, Dependency, MAX_PROMPT_BYTES, NewBatch, NewTask, Priority, Spec, Submission, Wanted, Work,
    one_line,
};

use self::agent_work::defaults_for;
pub use self::batch::MAX_FILE_BYTES;
pub use self::each::glob;
pub use self::formats::{EXTENSIONS, extension};
use self::models::Models;
use self::refusals::{MAX_COMMAND_BYTES, check_text, refuse_agent_options};
use self::repositories::Repositories;
pub use self::routine::{CATCH_UP, RoutineDraft, is_still_declared, zone_name};
pub use self::times::parse_time;
pub use self::title::{TITLE_WIDTH, title_of};
use crate::{Error, Home, Result};

/// A task as it was asked for.
#[derive(Debug, Clone, PartialEq)]
pub struct Draft {
    pub wanted: Wanted,
    pub options: TaskOptions,
    pub attachments: Vec<Attachment>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// In a private checkout by default, and checked as far as can be.
    Queued,
    /// In place by default. The user is watching, so nothing is tried ahead of time.
    Foreground,
}

/// Prepares the tasks of one submission, asking about each project, model and repository only once.
pub struct Preparer<'a> {
    home: &'a Home,
    cwd: PathBuf,
    mode: Mode,
    batch: Option<NewBatch>,
    now: Option<ZonedDateTime>,
    /// For each value of `--repo`: the folder, its project, and that project's settings.
    places: HashMap<Option<PathBuf>, (PathBuf, PathBuf, Rc<Settings>)>,
    models: Models,
    repositories: Repositories,
    /// Opened only for a task that is meant for another machine.
    store: Option<midwatch_queue::Store>,
    sandbox_works: bool,
    uses_defaults: bool,
    has_job_budget: bool,
    notes: BTreeSet<String>,
}

impl<'a> Preparer<'a> {
    /// Relative paths in options are taken from `cwd`.
    pub fn new(home: &'a Home, cwd: PathBuf, mode: Mode, batch: Option<NewBatch>) -> Self {
        if mode == Mode::Foreground {
            midwatch_isolation::Sandbox::warm_up();
        }
        Self {
            home,
            cwd,
            mode,
            batch,
            now: None,
            places: HashMap::new(),
            models: Models::default(),
            repositories: Repositories::default(),
            store: None,
            sandbox_works: mode == Mode::Foreground,
            uses_defaults: true,
            has_job_budget: false,
            notes: BTreeSet::new(),
        }
    }

    /// For tasks that are not the user's kind of work, so that their `[defaults]` would not fit.
    /// Local-only is a policy, and stays.
    pub fn ignore_task_defaults(&mut self) {
        self.uses_defaults = false;
    }

    /// `names` maps the names used in a batch to places in it.
    pub fn task(&mut self, draft: Draft, names: &HashMap<String, usize>) -> Result<NewTask> {
        let Draft { wanted, options, attachments } = draft;
        let (dir, project, settings) = self.place(&options.repo)?;
        let (destination, has_model);
        let (text, options, work) = match wanted {
            Wanted::Shell(command) => {
                check_text("shell command", &command, MAX_COMMAND_BYTES)?;
                refuse_agent_options(&options)?;
                (destination, has_model) = (self.destination(&options, &options, &[], &settings)?, true);
                let shared = TaskOptions {
                    priority: settings.defaults.priority,
                    tag: settings.defaults.tag.clone(),
                    ..Default::default()
                };
                (one_line(&command, TITLE_WIDTH), options.or(&shared), Work::Shell(command))
            }
            Wanted::Prompt(prompt) => {
                check_text("prompt", &prompt, MAX_PROMPT_BYTES)?;
                let given = options.clone();
                let (title, mut options) =
                    (title_of(&prompt), options.or(&defaults_for(&settings, &project)));
                let prompt = self.with_command_expanded(prompt, &project, &settings)?;
                // A task that names a model is not for the settings' agent.
                let agent = options
                    .agent
                    .clone()
                    .filter(|name| !name.is_empty() && (given.agent.is_some() || given.model.is_none()));
                options.on.take_if(|_| agent.is_some());
                destination = self.destination(&given, &options, &settings.hooks, &settings)?;
                let mut work = self.agent_work(prompt, attachments, &mut options, &dir, &settings)?;
                let has_own_budget = given.budget.is_some() || settings.defaults.budget.is_some();
                has_model = self.find_payer(
                    destination.as_ref(),
                    &mut work,
                    &options,
                    |preparer, work| match &agent {
                        Some(name) => preparer.hand_over(name, work, &given, &settings),
                        None => preparer.choose_models(work, &options, has_own_budget, &project, &settings),
                    },
                )?;
                (title, options, Work::Agent(work.into()))
            }
        };
        let (at, deadline) = self.start_and_deadline(&options)?;
        let place = destination
            .map(|destination| self.send_away(destination, &work, &options, &dir, has_model))
            .transpose()?;
        let in_checkout = place.is_some() || matches!(&work, Work::Agent(work) if work.checkout.is_some());
        let dir = if in_checkout { project.clone() } else { dir };
        Ok(NewTask {
            title: options
                .title
                .as_deref()
                .map(|title| one_line(title, 200))
                .filter(|title| !title.is_empty())
                .unwrap_or(text),
            priority: options.priority.unwrap_or(Priority::Normal),
            after: options.after.iter().map(|name| dependency(name, names)).collect::<Result<_>>()?,
            at,
            deadline,
            tags: options.tag.iter().map(|tag| one_line(tag, 100)).filter(|tag| !tag.is_empty()).collect(),
            key: options.key.filter(|key| !key.is_empty()),
            spec: Spec {
                work,
                dir,
                project,
                timeout: options.timeout,
                retries: options.retries.unwrap_or(0),
                place: place.unwrap_or_default(),
            },
        })
    }

    /// Pins each base commit, and returns the submission with notes for the user.
    pub fn finish(self, tasks: Vec<NewTask>) -> Result<(Submission, Vec<String>)> {
        self.repositories.pin_bases()?;
        Ok(self.finish_unpinned(tasks))
    }

    /// The owner's plain variables and the notes, for what is not queued now.
    pub fn finish_routines(self) -> (Env, Vec<String>) {
        let (submission, notes) = self.finish_unpinned(Vec::new());
        (submission.env, notes)
    }

    /// Like `finish`, and changes nothing in any repository.
    pub fn finish_unpinned(self, tasks: Vec<NewTask>) -> (Submission, Vec<String>) {
        let key_variables: Vec<_> = self
            .places
            .values()
            .flat_map(|(.., settings)| self.home.catalog(settings).key_variables())
            .collect();
        let env = self.home.split_env(&key_variables).0;
        (Submission { tasks, batch: self.batch, env }, self.notes.into_iter().collect())
    }

    fn place(&mut self, repo: &Option<PathBuf>) -> Result<(PathBuf, PathBuf, Rc<Settings>)> {
        if let Some(known) = self.places.get(repo) {
            return Ok(known.clone());
        }
        let dir = repo.as_ref().map_or_else(|| Ok(self.cwd.clone()), |repo| self.folder("repo", repo))?;
        let project = project_root(&dir).to_owned();
        let mut loaded = self.home.settings(Some(&project))?;
        if !self.uses_defaults {
            let local_only = loaded.settings.defaults.local_only;
            (loaded.settings.defaults, loaded.settings.fallback) =
                (TaskOptions { local_only, ..Default::default() }, Vec::new());
        }
        self.notes.extend(loaded.trust_note());
        Rules::parse(&loaded.settings.permissions).map_err(Error::input)?;
        for hook in loaded.settings.hooks.iter().filter(|hook| hook.plugin.is_none()) {
            crate::hooks::rules_of(hook).map_err(Error::Input)?;
        }
        Ok(self.places.entry(repo.clone()).or_insert((dir, project, loaded.settings.into())).clone())
    }

    fn folder(&self, option: &str, path: &Path) -> Result<PathBuf> {
        match dunce::canonicalize(self.cwd.join(self.home.env.expand_tilde(path))) {
            Ok(real) if real.is_dir() => Ok(real),
            _ => Err(Error::Input(format!(
                "--{option} {} is not a folder; name one that exists",
                path.display()
            ))),
        }
    }

    fn start_and_deadline(
        &mut self,
        options: &TaskOptions,
    ) -> Result<(Option<jiff::Timestamp>, Option<jiff::Timestamp>)> {
        let mut time = |text: &Option<String>| {
            text.as_ref()
                .map(|text| parse_time(text, self.now.get_or_insert_with(ZonedDateTime::now)))
                .transpose()
        };
        let (at, deadline) = (time(&options.at)?, time(&options.deadline)?);
        match deadline {
            Some(deadline) if deadline <= jiff::Timestamp::now().max(at.unwrap_or_default()) => {
                Err(Error::Input(format!(
                    "the deadline {deadline:.0} comes before the task could start; give a later one"
                )))
            }
            _ => Ok((at, deadline)),
        }
    }
}

fn dependency(name: &str, names: &HashMap<String, usize>) -> Result<Dependency> {
    let name = name.trim();
    let known = names.get(name).map(|&index| Dependency::Sibling(index));
    known.or_else(|| name.trim_start_matches('#').parse().ok().map(Dependency::Task)).ok_or_else(|| {
        let likely = midwatch_config::nearest(name, names.keys().map(String::as_str));
        let hint = likely.map_or("give a task's id".into(), |likely| format!("did you mean `{likely}`?"));
        Error::Input(format!("`after` names `{name}`, which is no task; {hint}"))
    })
}
