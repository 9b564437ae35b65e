//! Turns what a user asked for into tasks, checking everything that can be checked now: a mistake must
//! show at 23:00, not at 07:00.

mod batch;
mod each;
mod formats;
mod models;
mod other_agent;
mod places;
mod repositories;
mod routine;
mod times;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use jiff::ZonedDateTime;
use midwatch_agent::{Library, Rules};
use midwatch_config::{Env, Settings, Switch, TaskOptions, project_root};
use midwatch_protocol::{
    AgentWork, Attachment, Changes, Dependency, MAX_PROMPT_BYTES, NewBatch, NewTask, Priority, Spec,
    Submission, Wanted, Work, one_line,
};

pub use self::batch::MAX_FILE_BYTES;
pub use self::each::glob;
pub use self::formats::{EXTENSIONS, extension};
use self::models::Models;
use self::repositories::Repositories;
pub use self::routine::{CATCH_UP, RoutineDraft, is_still_declared, zone_name};
pub use self::times::parse_time;
use crate::{Error, Home, Result};

pub const TITLE_WIDTH: usize = 72;
/// One argument to `sh -c` cannot be much longer.
const MAX_COMMAND_BYTES: usize = 120 << 10;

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
                (destination, has_model) = (self.destination(&options, &options, &settings)?, true);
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
                destination = self.destination(&given, &options, &settings)?;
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

    /// Checks changes to an existing task as its first options were checked.
    pub fn changes(&mut self, spec: &Spec, options: TaskOptions, prompt: Option<String>) -> Result<Changes> {
        if spec.agent().is_some_and(|work| work.other_agent.is_some()) {
            other_agent::refuse_pretence(&options)?;
        }
        let (at, deadline) = self.start_and_deadline(&options)?;
        let TaskOptions { title, mut model, setup, verify, priority, budget, max_turns, timeout, .. } =
            options.clone();
        let changeable = TaskOptions {
            title,
            model: model.clone(),
            setup,
            verify,
            priority,
            budget,
            max_turns,
            timeout,
            at: options.at.clone(),
            deadline: options.deadline.clone(),
            ..Default::default()
        };
        if let Some(name) = differing_option(&options, &changeable) {
            return Err(Error::Input(format!(
                "--{name} is fixed when a task is added; add a new task to change it"
            )));
        }
        prompt.as_deref().map_or(Ok(()), |text| check_text("prompt", text, MAX_PROMPT_BYTES))?;
        if let Some(work) = spec.agent().filter(|_| model.is_some() || budget.is_some()) {
            let (.., settings) = self.place(&Some(spec.project.clone()))?;
            let rules =
                models::Rules { local_only: work.local_only, dollar_cap: budget.is_some(), mode: self.mode };
            let name = self.absolute_script(model.as_ref().unwrap_or(&work.model));
            let checked =
                self.models.check(self.home, &settings, &spec.project, &name, rules, &mut self.notes)?;
            model = model.map(|_| checked);
        }
        let TaskOptions { title, setup, verify, .. } = changeable;
        let title = title.map(|title| one_line(&title, 200));
        Ok(Changes {
            title,
            prompt,
            model,
            setup,
            verify,
            priority,
            at,
            deadline,
            budget,
            max_turns,
            timeout,
        })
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

    fn with_command_expanded(
        &mut self,
        prompt: String,
        project: &Path,
        settings: &Settings,
    ) -> Result<String> {
        if !prompt.trim_start().starts_with('/') {
            return Ok(prompt);
        }
        let library = Library::find(&self.home.paths, &self.home.env, Some(project), &settings.plugins);
        let expanded = library.expand(&prompt).map_err(Error::Input)?.unwrap_or(prompt);
        self.notes.extend(library.problems);
        check_text("prompt", &expanded, MAX_PROMPT_BYTES).map(|()| expanded)
    }

    fn folder(&self, option: &str, path: &Path) -> Result<PathBuf> {
        let at_home =
            path.strip_prefix("~").ok().zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
        match dunce::canonicalize(at_home.unwrap_or_else(|| self.cwd.join(path))) {
            Ok(real) if real.is_dir() => Ok(real),
            _ => Err(Error::Input(format!(
                "--{option} {} is not a folder; name one that exists",
                path.display()
            ))),
        }
    }

    fn absolute_script(&self, model: &str) -> String {
        model
            .strip_prefix("script/")
            .map_or(model.into(), |file| format!("script/{}", self.cwd.join(file).display()))
    }

    fn agent_work(
        &mut self,
        prompt: String,
        attachments: Vec<Attachment>,
        options: &mut TaskOptions,
        dir: &Path,
        settings: &Settings,
    ) -> Result<AgentWork> {
        *options = std::mem::take(options).or(&Settings::built_in_task_options());
        let command = |name, line: &Option<String>| {
            let line = line.clone().filter(|line| !line.trim().is_empty());
            line.as_deref().map_or(Ok(()), |line| check_text(name, line, MAX_COMMAND_BYTES)).map(|()| line)
        };
        let folders = |option, paths: &[PathBuf]| {
            paths.iter().map(|path| self.folder(option, path)).collect::<Result<_>>()
        };
        let mut work = AgentWork {
            prompt,
            attachments,
            effort: options.effort,
            local_only: options.local_only == Some(true),
            untitled: options.title.is_none(),
            setup: command("setup command", &options.setup)?,
            verify: command("verify command", &options.verify)?,
            budget: options.budget.unwrap_or_default(),
            max_turns: options.max_turns.unwrap_or_default(),
            network: options.network.clone().unwrap_or_default(),
            read: folders("read", &options.read)?,
            write: folders("write", &options.write)?,
            read_only: options.read_only == Some(true),
            unconfined: options.sandbox == Some(Switch::Off),
            permissions: settings.permissions.clone(),
            ..AgentWork::default()
        };
        if work.max_turns == 0 || options.timeout.is_some_and(|timeout| timeout.0.is_zero()) {
            return Err(Error::input(
                "--max-turns and --timeout must be above zero; for no practical limit give a large one",
            ));
        }
        if work.unconfined && (work.read_only || matches!(work.network, midwatch_config::Network::Hosts(_))) {
            return Err(Error::input(
                "--read-only and --network HOST need the sandbox; leave out `--sandbox off`",
            ));
        }

        let names_a_base = options.base.is_some() || options.with_changes == Some(true);
        if options.in_place == Some(true) && names_a_base {
            return Err(Error::input(
                "--in-place works on the folder as it is; leave out --base and --with-changes",
            ));
        }
        if !options.in_place.unwrap_or(self.mode == Mode::Foreground && !names_a_base) {
            work.checkout = Some(self.repositories.checkout(self.home, dir, options, &mut self.notes)?);
        }
        if !work.unconfined && options.on.is_none() && !self.sandbox_works {
            midwatch_isolation::probe().refusal.map_or(Ok(()), |refusal| Err(Error::Input(refusal)))?;
            self.sandbox_works = true;
        }
        Ok(work)
    }

    fn choose_models(
        &mut self,
        work: &mut AgentWork,
        options: &TaskOptions,
        has_own_budget: bool,
        project: &Path,
        settings: &Settings,
    ) -> Result<()> {
        let dollar_cap = has_own_budget
            || self.has_job_budget
            || self.batch.as_ref().is_some_and(|batch| batch.budget.is_some());
        let first = match options.model.clone() {
            Some(named) => named,
            None => self.models.default_for(self.home, settings, project)?,
        };
        let rules = models::Rules { local_only: work.local_only, dollar_cap, mode: self.mode };
        let mut check = |name: &str| {
            let name = self.absolute_script(name);
            self.models.check(self.home, settings, project, &name, rules, &mut self.notes)
        };
        work.model = check(&first)?;
        if let Some(name) = options.goal_model.as_ref().filter(|name| !name.is_empty() && !work.read_only) {
            work.goal_model =
                Some(check(name).map_err(|error| Error::Input(format!("goal model: {error}")))?);
            work.snapshots = work.checkout.is_none();
            if work.snapshots && !project.join(".git").exists() {
                return Err(Error::input(
                    "a goal check needs a git repository; pass --goal-model \"\" to go without",
                ));
            }
        }
        for name in &options.fallback {
            match check(name) {
                Ok(name) => work.fallback.extend((name != work.model).then_some(name)),
                // A fallback from the settings is no reason to refuse a task that may not use it.
                Err(Error::NotLocal(_)) => {}
                Err(error) => return Err(Error::Input(format!("fallback {name}: {error}"))),
            }
        }
        Ok(())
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

/// The settings' defaults, with their relative paths taken from the project.
fn defaults_for(settings: &Settings, project: &Path) -> TaskOptions {
    let mut defaults = settings.defaults.clone();
    (defaults.model, defaults.fallback) = (settings.model.clone(), settings.fallback.clone());
    for path in defaults.read.iter_mut().chain(&mut defaults.write).filter(|path| !path.starts_with("~")) {
        *path = project.join(&path);
    }
    defaults
}

fn check_text(what: &str, text: &str, limit: usize) -> Result<()> {
    if text.len() > limit {
        let size =
            if limit >= 1 << 20 { format!("{} MiB", limit >> 20) } else { format!("{} KiB", limit >> 10) };
        return Err(Error::Input(format!(
            "the {what} is over the limit of {size}; put the bulk in a file and name that"
        )));
    }
    if text.trim().is_empty() || text.contains('\0') {
        return Err(Error::Input(format!("the {what} is empty or is not text; say what to do")));
    }
    Ok(())
}

/// A shell task has no model and no sandbox, so an option for either would only pretend.
fn refuse_agent_options(options: &TaskOptions) -> Result<()> {
    match differing_option(options, &options.for_shell()) {
        Some(name) => Err(Error::Input(format!(
            "--{name} does not apply to a shell command, which has no model and no sandbox; leave it out"
        ))),
        None => Ok(()),
    }
}

/// The flag of an option that `all` sets and `allowed` does not.
fn differing_option(all: &TaskOptions, allowed: &TaskOptions) -> Option<String> {
    if all == allowed {
        return None;
    }
    let (all, allowed) = (serde_json::json!(all), serde_json::json!(allowed));
    all.as_object()?
        .iter()
        .find(|(name, value)| allowed[name] != **value)
        .map(|(name, _)| name.replace('_', "-"))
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

/// The first line that says something, up to the end of its first sentence if it is long.
pub fn title_of(prompt: &str) -> String {
    let line = prompt
        .lines()
        .map(|line| line.trim_start_matches(['#', '*', '-', '>', ' ', '\t']))
        .find(|line| !line.trim().is_empty());
    let line = line.unwrap_or(prompt);
    let sentence = line
        .split_once(". ")
        .map(|(first, _)| first)
        .filter(|first| line.len() > TITLE_WIDTH && first.len() > 15);
    one_line(sentence.unwrap_or(line).trim_end().trim_end_matches(['.', ':']), TITLE_WIDTH)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_is_the_start_of_the_prompt() {
        assert_eq!(title_of("\n# Fix the date parser.\r\nIt fails on leap days."), "Fix the date parser");
        let long =
            "Rename the settings module. It is used in many places, so look for all of them with care.";
        assert_eq!(title_of(long), "Rename the settings module");
    }
}
