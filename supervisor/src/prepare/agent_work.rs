//! The prompt, limits, checkout and models of an agent's task.

use std::path::{Path, PathBuf};

use midwatch_config::{Settings, Switch, TaskOptions};
use midwatch_protocol::{AgentWork, Attachment, MAX_PROMPT_BYTES};

use super::refusals::{MAX_COMMAND_BYTES, check_text};
use super::{Mode, Preparer, models};
use crate::{Error, Result};

impl Preparer<'_> {
    pub(super) fn with_command_expanded(
        &mut self,
        prompt: String,
        project: &Path,
        settings: &Settings,
    ) -> Result<String> {
        if !prompt.trim_start().starts_with('/') {
            return Ok(prompt);
        }
        let library = self.home.library(project, settings);
        let expanded = library.expand(&prompt).map_err(Error::Input)?.unwrap_or(prompt);
        self.notes.extend(library.problems);
        check_text("prompt", &expanded, MAX_PROMPT_BYTES).map(|()| expanded)
    }

    pub(super) fn absolute_script(&self, model: &str) -> String {
        model
            .strip_prefix("script/")
            .map_or(model.into(), |file| format!("script/{}", self.cwd.join(file).display()))
    }

    pub(super) fn agent_work(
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
            style: options.style,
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

    pub(super) fn choose_models(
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
}

/// The settings' defaults, with their relative paths taken from the project.
pub(super) fn defaults_for(settings: &Settings, project: &Path) -> TaskOptions {
    let mut defaults = settings.defaults.clone();
    (defaults.model, defaults.fallback) = (settings.model.clone(), settings.fallback.clone());
    for path in defaults.read.iter_mut().chain(&mut defaults.write).filter(|path| !path.starts_with("~")) {
        *path = project.join(&path);
    }
    defaults
}
