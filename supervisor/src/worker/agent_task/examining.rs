//! Holding finished work to its hooks, schema, check and goal.

use std::ops::ControlFlow;

use midwatch_agent::{self as agent};
use midwatch_config::HookEvent;
use midwatch_inspect::OutputSchema;
use midwatch_isolation::Output;
use midwatch_protocol::{Conclusion, Event, Outcome, Speaker, one_line};
use midwatch_providers::Catalog;
use midwatch_queue::Release;
use serde_json::json;

use crate::worker::gate::Gate;
use crate::worker::goal::{self, Judgement};
use crate::{Error, Result};

use super::{AgentTask, Findings};

/// How often an answer that does not match its schema goes back.
const SCHEMA_ROUNDS: u32 = 3;

/// How often the work has gone back to the model since the user last spoke.
#[derive(Default)]
pub(super) struct Rounds {
    red_checks: u32,
    misshapen: u32,
    judged: bool,
    objections: u32,
}

impl Rounds {
    pub fn count(&mut self, event: &Event) {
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

impl AgentTask<'_> {
    /// Holds finished work to its schema, its check and its goal. It ends, or goes back with what is wrong.
    pub(super) async fn examine(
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
    pub(super) async fn objection(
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
}
