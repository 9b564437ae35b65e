//! The agent's host: the journal, the budget gate, and the way to a person.

use std::cell::Cell;
use std::time::Duration;

use async_trait::async_trait;
use jiff::{Timestamp, ZonedDateTime};
use midwatch_agent::{Denied, Halt, Host, Occasion};
use midwatch_config::{Limits, Settings};
use midwatch_protocol::{
    AgentWork, Answer, Charge, Conclusion, Event, Grant, Hold, Outcome, Question, Quote, Ruling, Unavailable,
};
use midwatch_providers::{Catalog, Model};
use midwatch_queue::{Caps, Lease, Limit, Release, Store, Verdict};

use super::hooks::Hooks;
use super::job::Job;
use super::workspace::Workspace;
use crate::{Home, locks};

const FIRST_WAIT: Duration = Duration::from_millis(10);
const LONGEST_WAIT: Duration = Duration::from_millis(500);

pub struct Gate<'a> {
    job: &'a Job<'a>,
    workspace: &'a Workspace<'a>,
    settings: &'a Settings,
    limits: &'a Limits,
    pub hooks: Hooks<'a>,
    /// Which limit last refused a call.
    reached: Cell<Option<Limit>>,
    said_unpriced: Cell<bool>,
}

fn halt(error: impl std::fmt::Display) -> Halt {
    Halt(error.to_string())
}

impl<'a> Gate<'a> {
    pub fn new(
        job: &'a Job<'a>,
        workspace: &'a Workspace<'a>,
        work: &'a AgentWork,
        settings: &'a Settings,
    ) -> Self {
        Self {
            job,
            workspace,
            settings,
            limits: &settings.limits,
            hooks: Hooks::new(job, work, settings, workspace),
            reached: Cell::new(None),
            said_unpriced: (job.task.turns > 0).into(),
        }
    }

    /// What becomes of a task that the gate stopped.
    pub fn after_limit(&self) -> Release {
        release_at(self.reached.get(), &self.job.resume_command(), self.job.is_foreground(), self.limits)
    }
}

/// `resume` is the command that takes the task up again.
pub fn release_at(reached: Option<Limit>, resume: &str, is_foreground: bool, limits: &Limits) -> Release {
    let end = |reason: String| Release::End(Conclusion::new(Outcome::LimitReached, reason));
    let tomorrow = |spent: String| {
        if is_foreground {
            return end(format!("{spent}; raise it in your settings or wait for tomorrow, then `{resume}`"));
        }
        let midnight = ZonedDateTime::now().tomorrow().and_then(|day| day.start_of_day());
        let until = midnight.ok().map(|time| time.timestamp()).filter(|_| limits.auto_resume);
        let reason = format!("{spent}; it can go on tomorrow, or after you raise that and run `{resume}`");
        Release::Park { hold: Hold::DailyBudget, reason, until }
    };
    match reached {
        Some(Limit::Turns(turns)) => {
            end(format!("it used its {turns} turns; `{resume} --max-turns N` continues it"))
        }
        Some(Limit::Task(cap)) => end(format!(
            "its budget of {cap} has no room for another turn; `{resume} --budget USD` continues it"
        )),
        Some(Limit::Ancestor(payer, cap)) => {
            end(format!("it is paid from task {payer}'s budget of {cap}, which has no room for another turn"))
        }
        Some(Limit::Routine(cap)) => end(format!(
            "its --job-budget of {cap} has no room for another turn until earlier spending leaves the window"
        )),
        Some(Limit::TaskTokens(cap)) => end(format!(
            "its model has no known price and it reached limits.task_tokens ({cap}); raise that, then `{resume}`"
        )),
        Some(Limit::Batch(cap)) => {
            let reason = format!("its batch's budget of {cap} is used up; `{resume} --budget USD` raises it");
            Release::Park { hold: Hold::BatchBudget, reason, until: None }
        }
        Some(Limit::Day(cap)) => tomorrow(format!("today's limits.daily_budget of {cap} is used up")),
        Some(Limit::DayTokens(cap)) => tomorrow(format!("today's limits.daily_tokens of {cap} are used up")),
        None => end("it reached a limit".into()),
    }
}

/// Waits while only other tasks' calls are in the way.
pub async fn pass_gate(
    home: &Home,
    store: &Store,
    lease: Lease,
    quote: &Quote,
    limits: &Limits,
) -> crate::Result<Result<Grant, Verdict>> {
    let mut wait = FIRST_WAIT;
    loop {
        let now = ZonedDateTime::now();
        let caps = Caps {
            day: now.date().to_string(),
            daily_budget: limits.daily_budget,
            daily_tokens: limits.daily_tokens,
            task_tokens: limits.task_tokens,
        };
        match store.reserve(lease, quote, &caps, now.timestamp())? {
            Verdict::Granted(grant) => return Ok(Ok(grant)),
            // What is in the way may be the reservation of a `run` that was killed.
            Verdict::Wait => locks::bury_the_dead(&home.paths, store)?,
            refusal => return Ok(Err(refusal)),
        }
        tokio::time::sleep(wait).await;
        wait = LONGEST_WAIT.min(wait * 2);
    }
}

#[async_trait(?Send)]
impl Host for Gate<'_> {
    fn record(&self, event: &Event) -> Result<(), Halt> {
        self.job.record(event).map_err(halt)
    }

    async fn reserve(&self, quote: &Quote) -> Result<Grant, Denied> {
        let (job, seat) = (self.job, self.job.seat);
        if quote.rates.is_none() && !self.said_unpriced.replace(true) {
            let (model, tokens) = (&quote.model, self.limits.task_tokens);
            let note = format!(
                "{model} has no known price, so this task is capped at {tokens} tokens, not in dollars"
            );
            job.note(&note).map_err(|error| Denied::Halt(halt(error)))?;
        }
        let passed = pass_gate(seat.home, seat.store, job.lease, quote, self.limits).await;
        passed.map_err(|error| Denied::Halt(halt(error)))?.map_err(|refusal| match refusal {
            Verdict::Held(hold) => Denied::Provider(hold),
            Verdict::Stop(limit) => {
                self.reached.set(Some(limit));
                Denied::Limit
            }
            _ => Denied::NotLocal,
        })
    }

    fn settle(&self, grant: Grant, charge: Charge, event: Option<&Event>) -> Result<(), Halt> {
        let (store, lease) = (self.job.seat.store, self.job.lease);
        let settled = store.write(|| {
            store.settle(lease, &grant, charge)?;
            event.map_or(Ok(()), |event| store.append(lease, event, Timestamp::now()))
        });
        self.job.seat.observer.changed(store);
        settled.map_err(halt)
    }

    fn hold_provider(&self, unavailable: &Unavailable) -> Result<(), Halt> {
        // The next guest may well have another payer.
        if self.job.spec.guest().is_some() {
            return Ok(());
        }
        self.job.seat.store.hold_provider(unavailable).map_err(halt)
    }

    fn take_messages(&self) -> Result<Vec<Event>, Halt> {
        self.job
            .seat
            .store
            .take_mail(self.job.lease, &|text| self.job.masked(text), Timestamp::now())
            .map_err(halt)
    }

    async fn ask(&self, question: &Question) -> Result<Option<Answer>, Halt> {
        Ok(self.job.off_the_clock(self.job.seat.observer.ask(question)).await)
    }

    async fn before_risky_call(&self) {
        self.workspace.checkpoint().await;
    }

    async fn after_changing_call(&self) -> Result<(), Halt> {
        self.workspace.snapshot_for_owner().await.map_err(halt)
    }

    fn delta(&self, text: &str) {
        self.job.seat.observer.delta(text);
    }

    fn has_hooks(&self) -> bool {
        self.hooks.are_in_force()
    }

    async fn fire(&self, occasion: Occasion<'_>) -> Result<Ruling, Halt> {
        self.hooks.fire(self, occasion).await
    }

    fn model(&self, name: &str) -> Result<Model, String> {
        let catalog = Catalog::new(self.settings, &self.job.whole_env, &self.job.seat.home.paths);
        let model = self.job.model(&catalog, name).map_err(|problem| problem.to_string())?;
        model.secrets().into_iter().for_each(|secret| self.job.mask.borrow_mut().add(secret));
        Ok(model)
    }
}
