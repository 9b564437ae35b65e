//! What a task does when it must wait for a provider, a time or a person.

use std::time::Duration;

use jiff::Timestamp;
use midwatch_protocol::{Conclusion, Hold, Outcome, Question, QuestionKind, Unavailable, one_line};
use midwatch_queue::Release;

use crate::Result;

use super::AgentTask;

impl AgentTask<'_> {
    /// A queued task parks and frees its slot. A `run` sleeps, if its time allows, and then gives `None`.
    pub(super) async fn wait_for(&self, unavailable: &Unavailable) -> Result<Option<Release>> {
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
    pub(super) async fn sleep(&self, until: Option<Timestamp>) -> Option<Release> {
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

    pub(super) fn park_for(&self, unavailable: &Unavailable) -> Release {
        let until = unavailable.until.filter(|_| self.settings.limits.auto_resume);
        let next =
            if until.is_some() { String::new() } else { format!("; then `{}`", self.job.resume_command()) };
        Release::Park {
            hold: Hold::Provider,
            reason: self.job.masked(&format!("{}{next}", unavailable.why)),
            until,
        }
    }

    pub(super) fn park_on(&self, question: &Question) -> Release {
        let (id, text) = (self.job.shown_id(), one_line(&question.text, 300));
        let reason = match question.kind {
            QuestionKind::Approval => {
                format!("it needs approval: {text} (`midwatch approve {id}` or `midwatch deny {id}`)")
            }
            QuestionKind::Open => format!("it asks: {text} (`midwatch reply {id} TEXT`)"),
        };
        Release::Park { hold: Hold::Question, reason: self.job.masked(&reason), until: None }
    }
}
