//! Letting a task go: its last hooks, its commit and its flags.

use midwatch_config::HookEvent;
use midwatch_protocol::{Conclusion, Hold, Outcome, State};
use midwatch_queue::Release;
use serde_json::json;

use crate::Result;
use crate::worker::flags;
use crate::worker::gate::Gate;
use crate::worker::workspace::blocking;

use super::AgentTask;

const COMMIT_BODY_BYTES: usize = 2000;

impl AgentTask<'_> {
    /// Tells the hooks why the runner lets the task go.
    pub(super) async fn end_session(&self, gate: &Gate<'_>, release: &Release) -> Result<()> {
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

    /// Saves the work, however the task ended. Returns the final word and the flags.
    pub(super) async fn conclude(&self, mut conclusion: Conclusion) -> Result<(Release, Vec<String>)> {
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

    pub(super) fn commit_message(&self, prefix: &str) -> Result<String> {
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
