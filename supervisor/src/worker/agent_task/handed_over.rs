//! A task that another agent's program works on: run it, examine the work, and run it again if that is red.

use std::ops::ControlFlow;

use jiff::Timestamp;
use midwatch_agent::{Host, Occasion, as_data};
use midwatch_config::{HookEvent, OtherAgent};
use midwatch_protocol::{Event, Speaker, Turn};
use midwatch_providers::Catalog;
use midwatch_queue::Release;
use serde_json::json;

use super::{AgentTask, Gate, Rounds};
use crate::Result;
use crate::worker::memory::Recall;
use crate::worker::other_agent;

impl AgentTask<'_> {
    pub(super) async fn hand_over(
        &self,
        agent: &OtherAgent,
        recall: Recall<'_>,
        gate: &Gate<'_>,
        catalog: &Catalog<'_>,
    ) -> Result<Release> {
        let (job, workspace, mut brief) = (self.job, self.workspace, self.brief()?);
        if let Some(why) = gate.hooks.begin(gate, &mut brief).await? {
            return Ok(job.fail(&why));
        }
        let (store, sandbox) = (job.seat.store, workspace.sandbox().await?);
        recall.add_to(&mut brief).await?;
        let attachments =
            brief.attachments.iter().map(|item| as_data(&item.source, &item.text, sandbox.files()));
        let check =
            brief.verify.iter().map(|check| format!("When you finish, this check must pass: {check}"));
        let task: Vec<_> =
            [brief.prompt.clone()].into_iter().chain(attachments).chain(check).chain(brief.hints).collect();
        loop {
            store.take_mail(job.lease, &|text| job.masked(text), Timestamp::now())?;
            let (mut rounds, mut answer, mut replies, mut feedback) =
                (Rounds::default(), None, Vec::new(), None);
            for entry in store.journal(job.id(), 0) {
                let event = entry?.event;
                rounds.count(&event);
                match event {
                    Event::Turn(turn) => answer = Some(turn.text),
                    Event::User { text, from: Speaker::Person } => {
                        answer = None;
                        replies.push(text);
                    }
                    Event::User { text, .. } => (answer, feedback) = (None, Some(text)),
                    _ => {}
                }
            }
            if let Some(answer) = answer {
                match self.examine(answer, &mut rounds, gate, catalog).await? {
                    ControlFlow::Break(release) => return Ok(release),
                    ControlFlow::Continue((from, text)) => {
                        self.findings.borrow_mut().verified.take_if(|passed| *passed);
                        workspace.reopen().await?;
                        job.record(&Event::User { text, from })?;
                        continue;
                    }
                }
            }
            let mut parts = task.clone();
            for prompt in [&brief.prompt].into_iter().chain(&replies) {
                let ruling = gate
                    .fire(Occasion::new(HookEvent::UserPromptSubmit, 0, "", json!({"prompt": prompt})))
                    .await?;
                if let Some(why) = ruling.block {
                    return Ok(job.fail(&format!("the prompt was not sent: {why}")));
                }
                parts.extend(ruling.context);
            }
            parts.extend(replies.iter().map(|reply| format!("The user has added: {reply}")));
            parts.extend(feedback.map(|text| format!("The checkout holds an earlier attempt. {text}")));
            let (prompt, model) = (job.masked(&parts.join("\n\n")), self.work.model.clone());
            match other_agent::run(job, agent, sandbox, &workspace.policy(), &prompt).await? {
                Ok(text) => job.record(&Event::Turn(Turn { model, text, ..Turn::default() }))?,
                Err(why) => return Ok(job.fail(&format!("{model} failed with {why}"))),
            }
        }
    }
}
