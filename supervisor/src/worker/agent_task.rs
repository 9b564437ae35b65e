//! An agent task from start to branch: models, checkout, setup, the loop, verify, and saving.

mod handed_over;

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::time::Duration;

use jiff::{Timestamp, ZonedDateTime};
use midwatch_agent::{self as agent, Agent, Attachment, Brief, Library, Rules};
use midwatch_config::{Hook, HookEvent, Permissions, Settings};
use midwatch_inspect::OutputSchema;
use midwatch_isolation::Output;
use midwatch_protocol::{
    AgentWork, Conclusion, Event, Hold, Outcome, Purpose, Question, QuestionKind, Speaker, State, TaskId,
    Unavailable, one_line,
};
use midwatch_providers::{Catalog, Model};
use midwatch_queue::{Release, Store};
use serde_json::json;

use super::flags;
use super::gate::Gate;
use super::goal::{self, Judgement};
use super::job::Job;
use super::task_tools::Desk;
use super::workspace::{Workspace, blocking};
use crate::prepare::TITLE_WIDTH;
use crate::remote::peer_tools;
use crate::{Error, Result};

/// An outage that outlasted the retries in place is likely to last a while longer.
const AFTER_AN_OUTAGE: Duration = Duration::from_secs(300);
/// How often an answer that does not match its schema goes back.
const SCHEMA_ROUNDS: u32 = 3;
const COMMIT_BODY_BYTES: usize = 2000;
const TITLE_PROMPT: &str =
    "Write a title of at most eight words for this coding task. Reply with the title alone.";

/// What is known of the result so far. It outlives an interruption.
#[derive(Default)]
struct Findings {
    message: Option<String>,
    verified: Option<bool>,
    /// The goal check's warning.
    doubt: Option<String>,
}

/// How often the work has gone back to the model since the user last spoke.
#[derive(Default)]
struct Rounds {
    red_checks: u32,
    misshapen: u32,
    judged: bool,
    objections: u32,
}

impl Rounds {
    fn count(&mut self, event: &Event) {
        match event {
            Event::User { from: Speaker::Verify, .. } => self.red_checks += 1,
            Event::User { from: Speaker::Schema, .. } => self.misshapen += 1,
            Event::User { from: Speaker::Hook, .. } => self.objections += 1,
            Event::User { from: Speaker::Judge, .. } => self.judged = true,
            Event::User { from: Speaker::Person, .. } => *self = Self::default(),
            _ => {}
        }
    }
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
        let recall = super::memory::Recall::begin(job, self.work, self.settings)?;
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
            return self.hand_over(agent, recall, gate, &catalog).await;
        }
        let desk = Desk::new(job);
        let mut brief = self.brief()?;
        // A guest, or one that reads a stranger's work, gets no say in the queue or the team.
        if job.spec.guest().is_none() && !self.work.foreign {
            brief.extra_tools = desk.tools();
            if self.settings.hooks.iter().any(Hook::keeps_tasks_here) {
                brief.extra_tools.retain(|tool| tool.spec().name != "peer_run");
            }
            brief
                .extra_tools
                .extend(peer_tools(job.seat.home, job.id()).into_iter().filter(|_| !self.work.local_only));
        }
        super::equipment::equip(&mut brief, job, self.work, self.settings, workspace.policy());
        library
            .problems
            .iter()
            .chain(&self.settings.plugin_problems)
            .try_for_each(|problem| job.note(problem))?;
        agent::extend(&mut brief, library);
        if let Some(why) = gate.hooks.begin(gate, &mut brief).await? {
            return Ok(job.fail(&why));
        }
        let sandbox = workspace.sandbox().await?;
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

    /// Holds finished work to its schema, its check and its goal. It ends, or goes back with what is wrong.
    async fn examine(
        &self,
        message: String,
        rounds: &mut Rounds,
        gate: &Gate<'_>,
        catalog: &Catalog<'_>,
    ) -> Result<ControlFlow<Release, (Speaker, String)>> {
        let (job, workspace) = (self.job, self.workspace);
        *self.findings.borrow_mut() = Findings { message: Some(message.clone()), ..Findings::default() };
        if let Some(objection) = self.objection(HookEvent::Stop, &message, rounds, gate).await? {
            return Ok(objection);
        }
        if let Some(schema) = &self.work.output_schema {
            match OutputSchema::compile(schema).map_err(Error::Input)?.read(&message) {
                Ok(value) => self.findings.borrow_mut().message = Some(value.to_string()),
                Err(why) if rounds.misshapen >= SCHEMA_ROUNDS => {
                    return Ok(ControlFlow::Break(
                        job.fail(&format!("its answer does not match the output schema: {why}")),
                    ));
                }
                Err(why) => {
                    rounds.misshapen += 1;
                    let feedback =
                        format!("Your answer does not match the schema: {why}\nReply with the JSON alone.");
                    return Ok(ControlFlow::Continue((Speaker::Schema, feedback)));
                }
            }
        }
        if let Some(check) = &self.work.verify {
            let Output { exit, text, .. } = workspace.verify(check, &self.commit_message("")?).await?;
            self.findings.borrow_mut().verified = Some(exit.success());
            if !exit.success() {
                let (short, red_checks) = (one_line(check, 80), rounds.red_checks);
                if red_checks >= self.settings.limits.verify_rounds {
                    let reason = format!("`{short}` still fails ({exit}) after {red_checks} rounds of fixes");
                    return Ok(ControlFlow::Break(job.fail(&reason)));
                }
                rounds.red_checks += 1;
                let feedback =
                    format!("The check `{check}` failed ({exit}). Fix the cause, not the check.\n\n{text}");
                return Ok(ControlFlow::Continue((Speaker::Verify, feedback)));
            }
        }
        if let Some(name) = &self.work.goal_model {
            let diff = workspace.diff(&self.commit_message("")?).await?;
            let doubt = match goal::judge(job, self.work, gate, catalog, name, &diff).await? {
                Judgement::Met => None,
                Judgement::NotMet(why) if !std::mem::replace(&mut rounds.judged, true) => {
                    let why = agent::fenced("a second model's opinion", &why);
                    let feedback = format!(
                        "A review of your diff finds the task not done. Finish it, or say why it is.\n\n{why}"
                    );
                    return Ok(ControlFlow::Continue((Speaker::Judge, feedback)));
                }
                Judgement::NotMet(why) => Some(format!("the goal check is not satisfied: {why}")),
                Judgement::Unsure(warning) => Some(warning),
            };
            self.findings.borrow_mut().doubt = doubt;
        }
        if let Some(objection) = self.objection(HookEvent::TaskCompleted, &message, rounds, gate).await? {
            return Ok(objection);
        }
        let outcome = if self.work.verify.is_some() { Outcome::Verified } else { Outcome::Unverified };
        Ok(ControlFlow::Break(Release::End(Conclusion { outcome, reason: None })))
    }

    /// What becomes of finished work that a hook objects to.
    async fn objection(
        &self,
        event: HookEvent,
        message: &str,
        rounds: &mut Rounds,
        gate: &Gate<'_>,
    ) -> Result<Option<ControlFlow<Release, (Speaker, String)>>> {
        let details = json!({"last_assistant_message": message, "stop_hook_active": rounds.objections > 0});
        let ruling = gate.hooks.announce(gate, event, "", details).await?;
        // The check ends every process in the sandbox.
        gate.hooks.wait_until_left(0).await?;
        let Some(why) = ruling.block else { return Ok(None) };
        rounds.objections += 1;
        Ok(Some(if rounds.objections > self.settings.limits.verify_rounds {
            ControlFlow::Break(self.job.fail(&one_line(&why, 500)))
        } else {
            ControlFlow::Continue((Speaker::Hook, why))
        }))
    }

    /// Tells the hooks why the runner lets the task go.
    async fn end_session(&self, gate: &Gate<'_>, release: &Release) -> Result<()> {
        let (why, message, event) = match release {
            Release::End(Conclusion { outcome, reason }) => {
                let has_failed = outcome.state() == State::Failed;
                ("ended", reason.as_deref(), has_failed.then_some(HookEvent::StopFailure))
            }
            Release::Park { reason, hold, .. } => {
                ("parked", Some(&**reason), (*hold != Hold::Sleep).then_some(HookEvent::Notification))
            }
            Release::Retry { reason, .. } => ("retry", Some(&**reason), Some(HookEvent::StopFailure)),
            _ => ("requeued", None, None),
        };
        for event in event.into_iter().chain([HookEvent::SessionEnd]) {
            let details = json!({"reason": why, "message": message, "attempt": self.job.task.attempts});
            gate.hooks.announce(gate, event, why, details).await?;
        }
        Ok(gate.hooks.wait_until_left(0).await?)
    }

    /// The task's model and fallbacks, without those that lack a key; or why it cannot start at all.
    fn usable_models(&self, catalog: &Catalog) -> Result<Result<Vec<Model>, Release>> {
        let (job, mut models, mut problems) = (self.job, Vec::new(), Vec::new());
        for name in [&self.work.model].into_iter().chain(&self.work.fallback) {
            match job.model(catalog, name) {
                Ok(model) => models.push(model),
                Err(problem) => problems.push((name, problem)),
            }
        }
        models.iter().flat_map(Model::secrets).for_each(|secret| job.mask.borrow_mut().add(secret));
        if let Some((_, problem)) = problems.first().filter(|_| models.is_empty()) {
            let hold = if problem.needs_key().is_some() { Hold::Key } else { Hold::Settings };
            let reason = job.masked(&format!("{problem}, then `{}`", job.resume_command()));
            return Ok(Err(Release::Park { hold, reason, until: None }));
        }
        for (name, problem) in problems {
            job.note(&format!("{name} is left out: {problem}"))?;
        }
        // Seen here, a hold costs no checkout and no setup.
        let holds =
            models.iter().map(|model| job.seat.store.provider_hold(model.provider_id(), Timestamp::now()));
        let holds: Option<Vec<_>> = holds.collect::<midwatch_queue::Result<_>>()?;
        let soonest =
            holds.and_then(|holds| holds.into_iter().min_by_key(|hold| hold.until.unwrap_or(Timestamp::MAX)));
        Ok(match soonest.filter(|_| !job.is_foreground()) {
            Some(hold) => Err(self.park_for(&hold)),
            None => Ok(models),
        })
    }

    /// A title is a nicety: whatever goes wrong, the one from the prompt stays.
    async fn improve_title(&self, catalog: &Catalog<'_>, gate: &Gate<'_>) -> Result<()> {
        // No model may see a prompt before the hooks that can block it.
        let is_screened = self.settings.hooks.iter().any(|hook| hook.event == HookEvent::UserPromptSubmit);
        let Some(name) = self.settings.title_model.as_ref().filter(|_| self.work.untitled && !is_screened)
        else {
            return Ok(());
        };
        let (store, lease) = (self.job.seat.store, self.job.lease);
        // Marks the title as settled first, so that a crash does not buy it twice.
        store.note_title(lease, &self.job.task.title)?;
        let prompt = self.job.masked(&one_line(&self.work.prompt, 4000));
        let question =
            agent::Aside { purpose: Purpose::Title, system: TITLE_PROMPT, text: &prompt, max_output: 200 };
        if let Ok(mut model) = self.job.model(catalog, name)
            && let Ok(title) = question.ask_once(gate, &mut model).await
            && !title.trim().is_empty()
        {
            store.note_title(lease, &one_line(title.trim().trim_matches(['"', '.']), TITLE_WIDTH))?;
        }
        Ok(())
    }

    fn brief(&self) -> Result<Brief> {
        let (job, work, store) = (self.job, self.work, self.job.seat.store);
        let given = work.attachments.iter().cloned().chain(results_of_dependencies(store, job.id())?);
        let attachments = given.map(|given| Attachment { source: given.source, text: given.text }).collect();
        let permissions = binding_rules(work, self.settings);
        Ok(Brief {
            prompt: match &work.output_schema {
                Some(schema) => format!(
                    "{}\n\nYour final reply must be JSON alone, matching this schema:\n{schema}",
                    work.prompt
                ),
                None => work.prompt.clone(),
            },
            foreign: work.foreign,
            attachments,
            verify: work.verify.clone(),
            read_only: work.read_only,
            network: if work.unconfined { midwatch_protocol::Network::On } else { work.network.clone() },
            today: ZonedDateTime::now().date().to_string(),
            effort: work.effort,
            cache_key: format!("midwatch-{}-{:x}", job.id(), job.task.created_at.as_millisecond()),
            rules: Rules::parse(&permissions).map_err(Error::input)?,
            mask: job.mask.borrow().clone(),
            ..Brief::default()
        })
    }

    /// A queued task parks and frees its slot. A `run` sleeps, if its time allows, and then gives `None`.
    async fn wait_for(&self, unavailable: &Unavailable) -> Result<Option<Release>> {
        let (job, why) = (self.job, &unavailable.why);
        let Some(until) = unavailable.until.filter(|_| job.is_foreground()) else {
            return Ok(Some(self.park_for(unavailable)));
        };
        let wait = || Timestamp::now().duration_until(until).try_into().unwrap_or(Duration::ZERO);
        if wait() > job.time_left() || job.task.deadline.is_some_and(|deadline| deadline < until) {
            let reason = format!(
                "{why}; that lasts until {until:.0}, past this run's time. `{}` continues it",
                job.resume_command()
            );
            return Ok(Some(Release::End(Conclusion::new(Outcome::LimitReached, job.masked(&reason)))));
        }
        job.note(&format!("{why}; waiting until {until:.0}"))?;
        while !wait().is_zero() {
            tokio::time::sleep(wait().min(Duration::from_secs(30))).await;
        }
        Ok(None)
    }

    /// A queued task parks and frees its slot. A `run` has no slot: it sleeps here, and gives `None`.
    async fn sleep(&self, until: Option<Timestamp>) -> Option<Release> {
        let Some(until) = until else { return Some(Release::Requeue) };
        if !self.job.is_foreground() {
            return Some(Release::Park {
                hold: Hold::Sleep,
                reason: "it chose to sleep".into(),
                until: Some(until),
            });
        }
        while Timestamp::now() < until && !self.job.seat.store.has_slept_enough(self.job.id()).unwrap_or(true)
        {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        None
    }

    fn park_for(&self, unavailable: &Unavailable) -> Release {
        let until = unavailable.until.filter(|_| self.settings.limits.auto_resume);
        let next =
            if until.is_some() { String::new() } else { format!("; then `{}`", self.job.resume_command()) };
        Release::Park {
            hold: Hold::Provider,
            reason: self.job.masked(&format!("{}{next}", unavailable.why)),
            until,
        }
    }

    fn park_on(&self, question: &Question) -> Release {
        let (id, text) = (self.job.shown_id(), one_line(&question.text, 300));
        let reason = match question.kind {
            QuestionKind::Approval => {
                format!("it needs approval: {text} (`midwatch approve {id}` or `midwatch deny {id}`)")
            }
            QuestionKind::Open => format!("it asks: {text} (`midwatch reply {id} TEXT`)"),
        };
        Release::Park { hold: Hold::Question, reason: self.job.masked(&reason), until: None }
    }

    /// Saves the work, however the task ended. Returns the final word and the flags.
    async fn conclude(&self, mut conclusion: Conclusion) -> Result<(Release, Vec<String>)> {
        let (job, completed) = (self.job, conclusion.outcome.state() == State::Completed);
        let saved = match self
            .workspace
            .save(&self.commit_message(if completed { "" } else { "Unfinished: " })?)
            .await
        {
            Ok(saved) => saved,
            Err(error) => {
                let folder = job.seat.home.paths.task(job.id(), job.task.created_at);
                let flag = format!("its work is not on a branch ({error}); it stays in {}", folder.display());
                let release = match job.after_error(&error) {
                    Release::Requeue => Release::Requeue,
                    release if completed => release,
                    _ => Release::End(conclusion),
                };
                return Ok((release, vec![flag]));
            }
        };
        let mut flags = saved.notes;
        match saved.change {
            // Its owner inspects it.
            Some(_) if job.spec.guest().is_some() => {}
            Some((repository, base, tip)) => {
                let work = self.work.clone();
                flags.extend(blocking(move || Ok(flags::flags_for(&repository, &base, &tip, &work))).await?);
            }
            None if completed && self.work.checkout.is_some() && !self.work.read_only => {
                conclusion = Conclusion::new(Outcome::NothingToDo, "nothing changed");
            }
            None => {}
        }
        Ok((Release::End(conclusion), flags))
    }

    fn commit_message(&self, prefix: &str) -> Result<String> {
        let task = self.job.seat.store.task(self.job.id())?;
        let findings = self.findings.borrow();
        let summary = midwatch_protocol::printable(findings.message.as_deref().unwrap_or_default());
        let summary = &summary[..summary.floor_char_boundary(COMMIT_BODY_BYTES)];
        let trailers = format!(
            "Midwatch-Task: {}\nMidwatch-Model: {}",
            self.job.shown_id(),
            task.model.unwrap_or_default()
        );
        let parts = [&format!("{prefix}{}", task.title), summary.trim(), &trailers];
        Ok(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n"))
    }
}

pub fn results_of_dependencies(store: &Store, id: TaskId) -> Result<Vec<midwatch_protocol::Attachment>> {
    let mut attachments = Vec::new();
    for id in store.dependencies(id)? {
        let Ok(task) = store.task_even_if_removed(id) else { continue };
        let output = || match store.last_entry(id, "output").ok()??.event {
            Event::Output { text } => Some(text),
            _ => None,
        };
        let text = format!("{}\n\n{}", task.title, task.result.or_else(output).unwrap_or_default());
        let source = format!("the result of task {id}, which came before this one");
        attachments.push(midwatch_protocol::Attachment { source, text });
    }
    Ok(attachments)
}

/// Rules added since submission bind too; rules dropped since still do.
pub fn binding_rules(work: &AgentWork, settings: &Settings) -> Permissions {
    let (then, now) = (&work.permissions, &settings.permissions);
    let both = |then: &[String], now: &[String]| {
        then.iter().chain(now.iter().filter(|rule| !then.contains(rule))).cloned().collect()
    };
    Permissions {
        allow: then.allow.clone(),
        ask: both(&then.ask, &now.ask),
        deny: both(&then.deny, &now.deny),
    }
}
