//! One task under one lease: its journal, its clock, and what can interrupt it.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::Timestamp;
use midwatch_config::{Env, Mask, Span};
use midwatch_isolation::Sandbox;
use midwatch_protocol::{Answer, Conclusion, Event, Outcome, Question, Spec, Task, TaskId, Work};
use midwatch_providers::{Catalog, Model, ResolveError};
use midwatch_queue::{Lease, Release, Store};

use super::door::Door;
use super::{agent_task, shell_task};
use crate::link::Assignment;
use crate::remote::{relayed, resolve_model};
use crate::{Error, Home, Result, log, routines};

/// Also the most running time that a crash can leave uncounted.
const RENEW_EVERY: Duration = Duration::from_secs(5);
const AFTER_A_FAULT: Duration = Duration::from_secs(5);

/// Whoever watches a task as it runs.
#[async_trait(?Send)]
pub trait Observer {
    /// The journal has new entries.
    fn changed(&self, store: &Store);
    fn delta(&self, text: &str);
    /// `None` when nobody is there to answer.
    async fn ask(&self, question: &Question) -> Option<Answer>;
    /// Runs beside a task in the foreground. When it returns, the task is interrupted as by a signal.
    async fn accompany(&self) {
        std::future::pending().await
    }
    /// MCP servers that it brings along, such as an editor's.
    fn servers(&self) -> &[(String, midwatch_config::McpSettings)] {
        &[]
    }
}

/// What a runner brings to every task.
#[derive(Clone, Copy)]
pub struct Seat<'a> {
    pub home: &'a Home,
    pub store: &'a Store,
    pub door: &'a Door,
    pub observer: &'a dyn Observer,
}

pub struct Job<'a> {
    pub seat: Seat<'a>,
    pub lease: Lease,
    /// As it was when the lease began.
    pub task: Task,
    pub spec: Spec,
    /// The submitter's variables that are not secret.
    pub plain_env: Env,
    /// Those, and the secret ones that are at hand.
    pub whole_env: Env,
    /// Secret variables that the submitter had and that a restart has lost.
    pub lost_secrets: Vec<String>,
    pub mask: RefCell<Mask>,
    clock_stopped: Cell<bool>,
    lease_length: Span,
    counted_until: Cell<Instant>,
    ran: Cell<Duration>,
}

impl<'a> Job<'a> {
    /// Runs the task and releases its lease. An error means that the lease could not be released.
    pub async fn run(seat: Seat<'a>, assignment: Assignment, shells: &mut Option<Sandbox>) -> Result<()> {
        let (store, lease) = (seat.store, assignment.lease);
        let job = Self::load(seat, assignment)?;
        let start = || store.start(lease, &gethostname::gethostname().to_string_lossy(), Timestamp::now());
        let release = match &job.spec.work {
            Work::Shell(command) => match store.doom(lease.task)? {
                Some(doom) => Ok(Release::End(doom)),
                None => {
                    // Not even a power cut may make it look as if the command never began.
                    store.write_durably(start)?;
                    shell_task::run(&job, command, shells).await
                }
            },
            Work::Agent(work) => {
                start()?;
                agent_task::run(&job, work).await
            }
        };
        let release = release.unwrap_or_else(|error| job.after_error(&error));
        store.write(|| {
            job.renew()?;
            match job.spec.guest() {
                Some(_) => store.release_guest(lease, &release, Timestamp::now()),
                None => store.release(lease, &release, Timestamp::now()),
            }
        })?;
        if job.spec.checkout().is_some()
            && let Err(error) = routines::retire_superseded_branches(store, lease.task, &job.plain_env)
        {
            log::write(&seat.home.paths, format!("a superseded branch stays: {error}"));
        }
        seat.observer.changed(store);
        Ok(())
    }

    fn load(seat: Seat<'a>, assignment: Assignment) -> Result<Self> {
        let Assignment { lease, lease_length, secrets } = assignment;
        let (task, env) = (seat.store.task(lease.task)?, seat.store.env(lease.task)?);
        let mask = seat.home.mask(&secrets);
        Ok(Self {
            seat,
            lease,
            spec: seat.store.spec(lease.task)?,
            lost_secrets: env.secrets.into_keys().filter(|name| !secrets.0.contains_key(name)).collect(),
            whole_env: env.plain.0.clone().into_iter().chain(secrets.0).collect(),
            plain_env: env.plain,
            mask: mask.into(),
            clock_stopped: false.into(),
            lease_length,
            counted_until: Instant::now().into(),
            ran: Duration::from_millis(task.running_ms).into(),
            task,
        })
    }

    pub fn id(&self) -> TaskId {
        self.lease.task
    }

    /// The id that its owner knows it by.
    pub fn shown_id(&self) -> TaskId {
        self.spec.guest().map_or(self.id(), |guest| guest.id_at_home)
    }

    /// A guest has only the models that it was admitted with, whatever it names.
    pub fn model(&self, catalog: &Catalog<'_>, name: &str) -> Result<Model, ResolveError> {
        let Some(guest) = self.spec.guest() else { return resolve_model(self.seat.home, catalog, name) };
        let missing = || ResolveError::Settings {
            provider: name.into(),
            problem: "nobody pays for it on this host".into(),
        };
        let facts = guest.models.iter().find(|facts| facts.name == name).ok_or_else(missing)?;
        Ok(relayed(self.seat.home, Some(self.id()), facts))
    }

    pub fn is_foreground(&self) -> bool {
        self.seat.door.runner.foreground
    }

    /// The command that takes the task up again.
    pub fn resume_command(&self) -> String {
        format!(
            "midwatch {} {}",
            if self.is_foreground() { "run --resume" } else { "retry" },
            self.shown_id()
        )
    }

    pub fn masked(&self, text: &str) -> String {
        self.mask.borrow().apply(text).into_owned()
    }

    pub fn record(&self, event: &Event) -> midwatch_queue::Result<()> {
        self.seat.store.append(self.lease, event, Timestamp::now())?;
        self.seat.observer.changed(self.seat.store);
        Ok(())
    }

    pub fn note(&self, text: &str) -> midwatch_queue::Result<()> {
        self.record(&Event::Note { text: self.masked(text) })
    }

    pub fn fail(&self, reason: &str) -> Release {
        Release::End(Conclusion::new(Outcome::Failed, self.masked(reason)))
    }

    /// Tries again later; a `run` has no later, so it fails.
    pub fn retry(&self, reason: &str, backoff: Duration) -> Release {
        if self.is_foreground() {
            self.fail(reason)
        } else {
            Release::Retry { reason: self.masked(reason), backoff }
        }
    }

    pub fn after_error(&self, error: &Error) -> Release {
        let floor = self.seat.home.settings(None).unwrap_or_default().settings.limits.min_free_mb;
        let short_of_space = self.seat.home.free_megabytes().is_some_and(|free| free < floor);
        let is_gone =
            self.spec.checkout().is_some() && self.spec.guest().is_none() && !self.spec.dir.is_dir();
        match error {
            // The supervisor holds dispatch until there is room, so this costs the task no attempt.
            _ if short_of_space && self.spec.agent().is_some() && !self.is_foreground() => Release::Requeue,
            _ if is_gone => Release::Park {
                hold: midwatch_protocol::Hold::Repository,
                reason: format!(
                    "{}; then `{}`",
                    midwatch_isolation::GitError::Gone(self.spec.dir.clone()),
                    self.resume_command()
                ),
                until: None,
            },
            Error::Sandbox(
                midwatch_isolation::Error::CannotConfine(_) | midwatch_isolation::Error::Folder { .. },
            )
            | Error::Git(
                midwatch_isolation::GitError::Conflict { .. }
                | midwatch_isolation::GitError::NotARepository(_),
            )
            | Error::Input(_)
            | Error::Settings(_) => self.fail(&error.to_string()),
            _ => self.retry(&error.to_string(), AFTER_A_FAULT),
        }
    }

    /// The monotonic clock leaves out time that the machine spent asleep.
    fn renew(&self) -> midwatch_queue::Result<()> {
        let elapsed = self.counted_until.replace(Instant::now()).elapsed();
        let ran = if self.clock_stopped.get() { Duration::ZERO } else { elapsed };
        self.ran.set(self.ran.get() + ran);
        self.seat.store.renew(self.lease, ran, Timestamp::now() + self.lease_length.0)
    }

    /// Waiting for a person or for another task does not count towards the timeout.
    pub async fn off_the_clock<T>(&self, wait: impl Future<Output = T>) -> T {
        let counted = self.counted_until.replace(Instant::now()).elapsed();
        self.clock_stopped.set(true);
        let value = wait.await;
        self.clock_stopped.set(false);
        self.counted_until.set(Instant::now().checked_sub(counted).unwrap_or_else(Instant::now));
        value
    }

    pub fn time_left(&self) -> Duration {
        self.spec.timeout.map_or(Duration::MAX, |timeout| timeout.0.saturating_sub(self.ran.get()))
    }

    /// Runs `work` until it ends or the task is stopped, signalled or out of time.
    pub async fn unless_interrupted(&self, work: impl Future<Output = Result<Release>>) -> Result<Release> {
        let interruption = async {
            loop {
                let nap = RENEW_EVERY.min(self.lease_length.0 / 3).min(self.time_left());
                drop(tokio::time::timeout(nap, self.seat.door.bell.notified()).await);
                self.renew()?;
                if let Some(release) = self.interruption()? {
                    return Ok(release);
                }
            }
        };
        tokio::select! { biased; release = work => release, release = interruption => release }
    }

    /// Keeps the lease alive through work that must not be interrupted, such as saving.
    pub async fn renewing<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let renewals = async {
            loop {
                let nap = RENEW_EVERY.min(self.lease_length.0 / 3);
                drop(tokio::time::timeout(nap, self.seat.door.bell.notified()).await);
                self.renew()?;
            }
        };
        tokio::select! { biased; done = work => done, failed = renewals => failed }
    }

    fn interruption(&self) -> Result<Option<Release>> {
        let resume = self.resume_command();
        Ok(if let Some(doom) = self.seat.store.doom(self.id())? {
            Some(Release::End(doom))
        } else if self.seat.door.is_terminated() {
            Some(match &self.spec.work {
                _ if self.is_foreground() => Release::End(Conclusion::new(
                    Outcome::Cancelled,
                    format!("interrupted; `{resume}` continues it"),
                )),
                Work::Agent(_) => Release::Requeue,
                Work::Shell(_) => self.retry("its worker was told to end", AFTER_A_FAULT),
            })
        } else {
            self.spec.timeout.filter(|_| self.time_left().is_zero()).map(|timeout| {
                let reason =
                    format!("it ran for its whole timeout of {timeout}; `{resume}` gives it as long again");
                Release::End(Conclusion::new(Outcome::LimitReached, reason))
            })
        })
    }
}
