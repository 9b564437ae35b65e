//! An agent task from start to branch: models, checkout, setup, the loop, verify, and saving.

mod briefing;
mod ending;
mod examining;
mod handed_over;
mod models;
mod waiting;

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::time::Duration;

use midwatch_agent::{self as agent, Agent, Library};
use midwatch_config::{HookEvent, Settings};
use midwatch_protocol::{AgentWork, Conclusion, Hold, Outcome};
use midwatch_providers::{Catalog, Model};
use midwatch_queue::Release;
use serde_json::json;

pub use self::briefing::{binding_rules, results_of_dependencies};
use self::examining::Rounds;
use super::gate::Gate;
use super::job::Job;
use super::task_tools::Desk;
use super::workspace::Workspace;
use crate::Result;

/// An outage that outlasted the retries in place is likely to last a while longer.
const AFTER_AN_OUTAGE: Duration = Duration::from_secs(300);
/// What is known of the result so far. It outlives an interruption.
#[derive(Default)]
struct Findings {
    message: Option<String>,
    verified: Option<bool>,
    /// The goal check's warning.
    doubt: Option<String>,
}

struct AgentTask<'a> {
    job: &'a Job<'a>,
    work: &'a AgentWork,
    settings: &'a Settings,
    workspace: &'a Workspace<'a>,
    findings: RefCell<Findings>,
}

pub async fn run(job: &Job<'_>, work: &AgentWork) -> Result<Release> {
    let (home, doom) = (job.seat.home, job.seat.store.doom(job.id())?);
    let loaded = midwatch_config::Loaded::load(&home.paths, Some(&job.spec.project), &job.whole_env);
    let mut settings = match loaded {
        Ok(loaded) => loaded.settings,
        Err(_) if doom.is_some() => Settings::default(),
        Err(error) => {
            let reason = format!("{error}; fix it, then `{}`", job.resume_command());
            return Ok(Release::Park { hold: Hold::Settings, reason, until: None });
        }
    };
    for (name, server) in job.seat.observer.servers() {
        let origin = midwatch_config::Origin::User("the editor".into());
        settings.mcp_servers.define(name, server.clone(), &origin);
    }
    // A stranger's repository has no say in how the work is done.
    let project = (!work.foreign).then_some(&*job.spec.project);
    let library = if job.spec.guest().is_some() {
        // A guest is bound by its host's own hooks, and sees none of its host's files.
        settings.plugins.clear();
        settings.hooks.retain(|hook| hook.is_own);
        Library::default().with_bundled()
    } else {
        Library::find(&home.paths, &job.plain_env, project, &settings.plugins)
    };
    let mut workspace = Workspace::new(job, work, &settings);
    workspace.readable =
        settings.plugins.iter().map(|plugin| &plugin.folder).chain(&library.folders).cloned().collect();
    let gate = Gate::new(job, &workspace, work, &settings);
    let task =
        AgentTask { job, work, settings: &settings, workspace: &workspace, findings: RefCell::default() };
    let release = match doom {
        Some(doom) => Release::End(doom),
        None => {
            let release = job.unless_interrupted(task.work_on_it(&gate, library)).await;
            release.unwrap_or_else(|error| job.after_error(&error))
        }
    };
    job.renewing(task.end_session(&gate, &release)).await?;
    drop(gate);
    let (release, mut flags) = match release {
        Release::End(conclusion) => job.renewing(task.conclude(conclusion)).await?,
        // A CI job has no later, so its patch must hold the work of a run that parks too.
        parked @ Release::Park { .. } if work.snapshots => {
            let message = task.commit_message("Unfinished: ")?;
            let unsaved = job.renewing(workspace.save(&message)).await.err();
            (
                parked,
                Vec::from_iter(unsaved.map(|error| format!("its work so far could not be saved: {error}"))),
            )
        }
        other => (other, Vec::new()),
    };
    let Findings { message, verified, doubt } = task.findings.take();
    flags.extend(doubt);
    flags.extend(workspace.close().await);
    super::memory::leave_note(job, &settings, &release, verified)?;
    job.seat.store.note_result(job.lease, message.as_deref(), verified, &flags)?;
    Ok(release)
}

impl AgentTask<'_> {
    async fn work_on_it(&self, gate: &Gate<'_>, library: Library) -> Result<Release> {
        let (job, workspace) = (self.job, self.workspace);
        let catalog = Catalog::new(self.settings, &job.whole_env, &job.seat.home.paths);
        let models =
            if self.work.other_agent.is_some() { Ok(Vec::new()) } else { self.usable_models(&catalog)? };
        let models = match models {
            Ok(models) => models,
            Err(release) => return Ok(release),
        };
        // Looking things up fits beside the making of a checkout. In place, it would hold up the sandbox.
        let begin_recall = || super::memory::Recall::begin(job, self.work, self.settings);
        let early = self.work.checkout.is_some().then(begin_recall).transpose()?;
        let recall = || early.map_or_else(begin_recall, Ok);
        self.improve_title(&catalog, gate).await?;
        workspace.open().await?;
        if let Some(output) = workspace.set_up().await? {
            return Ok(job.fail(&format!(
                "setup failed ({}); `midwatch logs {}` has its output",
                output.exit,
                job.shown_id()
            )));
        }

        workspace.snapshot().await?;

        if let Some(agent) = &self.work.other_agent {
            return self.hand_over(agent, recall()?, gate, &catalog).await;
        }
        let desk = Desk::new(job);
        // The sandbox is asked for first, so that it is built while the rest is done.
        let (sandbox, recall, brief) = tokio::join!(biased; workspace.sandbox_for_agent(), async { recall() }, async {
            models.iter().take(1).for_each(Model::warm_up);
            self.equipped_brief(&desk, library)
        });
        let (sandbox, recall, mut brief) = (sandbox?, recall?, brief?);
        if let Some(why) = gate.hooks.begin(gate, &mut brief).await? {
            return Ok(job.fail(&why));
        }
        recall.add_to(&mut brief).await?;
        let mut agent = Agent::new(gate, sandbox, models, brief);
        let mut rounds = Rounds::default();
        for entry in job.seat.store.journal(job.id(), 0) {
            let event = entry?.event;
            rounds.count(&event);
            agent.replay(event);
        }
        if job.seat.store.has_mail(job.id())? {
            rounds = Rounds::default();
        }
        loop {
            let message = match agent.run().await? {
                agent::Outcome::Finished { message } => job.masked(&message),
                agent::Outcome::Unavailable(unavailable) => match self.wait_for(&unavailable).await? {
                    Some(release) => return Ok(release),
                    None => continue,
                },
                agent::Outcome::GaveUp { reason } => {
                    let reason = job.masked(&format!("the model could not do it: {reason}"));
                    return Ok(Release::End(Conclusion::new(Outcome::Blocked, reason)));
                }
                agent::Outcome::Failed { reason } => return Ok(job.fail(&reason)),
                agent::Outcome::Asked(question) => return Ok(self.park_on(&question)),
                agent::Outcome::Outage { reason } => return Ok(job.retry(&reason, AFTER_AN_OUTAGE)),
                agent::Outcome::Limit => return Ok(gate.after_limit()),
                agent::Outcome::Yielded => {
                    gate.hooks.announce(gate, HookEvent::TeammateIdle, "", json!({})).await?;
                    match self.sleep(desk.wake_at.take()).await {
                        Some(release) => return Ok(release),
                        None => continue,
                    }
                }
            };
            match self.examine(message, &mut rounds, gate, &catalog).await? {
                ControlFlow::Break(release) => return Ok(release),
                ControlFlow::Continue((from, feedback)) => {
                    self.findings.borrow_mut().verified.take_if(|passed| *passed);
                    workspace.reopen().await?;
                    agent.tell(from, &feedback)?;
                }
            }
        }
    }
}
