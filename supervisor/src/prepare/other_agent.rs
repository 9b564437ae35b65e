//! Checking a task for another agent's program, whose model calls and tool calls we never see.

use midwatch_config::{Network, Settings, TaskOptions};
use midwatch_protocol::AgentWork;

use super::Preparer;
use super::refusals::differing_option;
use crate::{Error, Result};

/// Refuses the options that only our own loop can honour.
pub(super) fn refuse_pretence(given: &TaskOptions) -> Result<()> {
    let honoured = TaskOptions {
        model: None,
        fallback: Vec::new(),
        effort: None,
        budget: None,
        max_turns: None,
        goal_model: None,
        on: None,
        ..given.clone()
    };
    differing_option(given, &honoured).map_or(Ok(()), |name| {
        Err(Error::Input(format!(
            "--{name} cannot hold for --agent, which calls its own models from this machine; leave it out, and limit it with --timeout"
        )))
    })
}

impl Preparer<'_> {
    /// `given` are the task's own options, without defaults.
    pub(super) fn hand_over(
        &mut self,
        name: &str,
        work: &mut AgentWork,
        given: &TaskOptions,
        settings: &Settings,
    ) -> Result<()> {
        refuse_pretence(given)?;
        let mut agent = settings.other_agent(name).map_err(Error::Input)?;
        if work.local_only {
            return Err(Error::input(
                "a local-only task cannot use --agent, which chooses where it sends your code",
            ));
        }
        if self.has_job_budget || self.batch.as_ref().is_some_and(|batch| batch.budget.is_some()) {
            return Err(Error::input(
                "a budget in dollars cannot hold for --agent, whose spending midwatch does not see",
            ));
        }
        let (program, arguments) = agent.command.trim().split_once(' ').unwrap_or((agent.command.trim(), ""));
        let mut folders = std::env::split_paths(self.home.env.get("PATH").unwrap_or_default());
        if cfg!(unix)
            && program.eq_ignore_ascii_case(name)
            && !folders.any(|folder| folder.join(program).is_file())
        {
            return Err(Error::Input(format!(
                "`{program}` is not on the PATH; install it and log in to it first"
            )));
        }
        // The sandbox has a home of its own, and shows only what it is told to.
        let file = self.home.env.expand_tilde(program);
        if file.is_absolute() {
            let missing = |error| {
                Error::Input(format!("{}: {error}; mend `command` under [agents.{name}]", file.display()))
            };
            let real = dunce::canonicalize(&file).map_err(missing)?;
            let line = midwatch_isolation::Command::program([&*real.to_string_lossy()])?.line;
            agent.command = format!("{line} {arguments}");
            work.read.push(real);
        }
        if given.network.is_none() && settings.defaults.network.is_none() {
            work.network = Network::On;
        }
        self.notes.insert(format!(
            "{name} runs with its own login and the network {}; budgets, permission rules and hooks on calls do not bind it",
            work.network
        ));
        (work.model, work.other_agent) = (format!("agent/{}", name.to_lowercase()), Some(agent));
        Ok(())
    }
}
