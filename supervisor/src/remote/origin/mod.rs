//! The origin's half of a remote task: it owns the lease, offers the work, and takes it back.

mod reports;

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use midwatch_isolation::{Bundle, Checkout, CheckoutPlan, GitError, Repository, remove_tree};
use midwatch_protocol::{AgentWork, Conclusion, Event, Hold, Network, On, Outcome, TaskId, Work, one_line};
use midwatch_queue::{Checkpoint, Lease, Past, Record, Release};
use serde::{Deserialize, Serialize};

use super::paying::Bought;
use super::wire::{Offer, Order, Source};
use super::{News, Remote};
use crate::home::file_names;
use crate::link::Notice;
use crate::worker::{self, blocking};
use crate::{Error, Result};

const AFTER_A_REFUSAL: Duration = Duration::from_secs(2);
const MAX_REASON: usize = 2000;

/// A task that another machine has, under one lease.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Loan {
    pub lease: Lease,
    pub name: String,
    pub holder: On,
    /// For people.
    pub host: String,
    pub start: Option<String>,
    /// How far its reports have been taken in.
    pub cursor: u64,
    pub reported_bytes: u64,
    /// Whether a pool's broker has its offer.
    #[serde(default)]
    pub queued: bool,
    pub begun: bool,
    pub mail_read: usize,
    /// What becomes of it now that our gate has stopped it.
    pub verdict: Option<Release>,
    pub bought: Option<Bought>,
}

impl Record for Loan {
    const KIND: &'static str = "loan";
}

/// Loans are named `TASK-LEASE-RANDOM`, since a restored backup hands the same numbers out again.
pub fn task_in(name: &str) -> Option<TaskId> {
    name.split('-').next()?.parse().ok()
}

/// A name from another machine goes into subjects and file names.
pub fn is_loan_name(name: &str) -> bool {
    (1..=100).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

impl Remote {
    pub(in crate::remote) fn lend(&self, id: TaskId, holder: On, host: &str) -> Result<Loan> {
        let loan = self.store.write(|| {
            let lease = self.store.lend(id, host)?;
            let loan = Loan {
                lease,
                name: format!("{id}-{}-{:012x}", lease.number, fastrand::u64(..1 << 48)),
                holder,
                host: host.into(),
                start: None,
                cursor: 0,
                reported_bytes: 0,
                queued: false,
                begun: false,
                mail_read: 0,
                verdict: None,
                bought: None,
            };
            self.store.put_record(id, &loan).map(|()| loan)
        })?;
        self.tell(News::Said(id, Notice::Changed));
        Ok(loan)
    }

    /// Only the newest lease is found; whatever comes under an older one is refused.
    pub(in crate::remote) fn loan(&self, name: &str) -> Result<Loan> {
        let found = task_in(name).map(|id| self.store.record::<Loan>(id)).transpose()?.flatten();
        found.filter(|loan| loan.name == name).ok_or_else(|| Error::input("that task was taken back"))
    }

    pub(in crate::remote) fn change_loan(&self, name: &str, change: impl FnOnce(&mut Loan)) -> Result<()> {
        let mut loan = self.loan(name)?;
        change(&mut loan);
        Ok(self.store.put_record(loan.lease.task, &loan)?)
    }

    pub(in crate::remote) fn folder_of(&self, id: TaskId) -> Result<PathBuf> {
        let folder = self.home.paths.task(id, self.store.task(id)?.created_at);
        midwatch_config::create_private_dir(&folder)?;
        Ok(folder)
    }

    pub(in crate::remote) fn bundle_of(&self, id: TaskId, tip: &str) -> Result<PathBuf> {
        Ok(Bundle::path_in(&self.folder_of(id)?, tip)?)
    }

    /// Runs `work` on the task's repository, on another thread.
    pub(in crate::remote) async fn in_repository<T: Send + 'static>(
        &self,
        id: TaskId,
        work: impl FnOnce(Repository) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (dir, env) = (self.store.spec(id)?.dir, self.store.env(id)?.plain.0);
        blocking(move || work(Repository::discover(&dir, &env)?)).await
    }

    /// A bundle of the commit that the task starts from, without `theirs`.
    pub(in crate::remote) async fn export(
        &self,
        loan: &Loan,
        theirs: Vec<String>,
    ) -> Result<tempfile::TempPath> {
        let (start, file) = (self.loan(&loan.name)?.start.unwrap_or_default(), self.scratch_file()?);
        self.in_repository(loan.lease.task, move |repository| {
            Ok(repository.export(&start, &theirs, &file).map(|()| file)?)
        })
        .await
    }

    /// Puts a bundle in the task's folder, whole or not at all, unless it is there.
    pub(in crate::remote) async fn fetch_bundle(
        &self,
        id: TaskId,
        tip: &str,
        fetch: impl AsyncFnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        let path = self.bundle_of(id, tip)?;
        if path.exists() {
            return Ok(());
        }
        let file = self.scratch_file()?;
        fetch(&file).await?;
        file.persist(path).map_err(|error| Error::io("keep a bundle")(error.error))
    }

    /// With no `models`; whoever will pay adds them.
    pub(in crate::remote) async fn offer(&self, loan: &Loan) -> Result<Offer> {
        let (store, id) = (&self.store, loan.lease.task);
        let (task, spec, checkpoint) = (store.task(id)?, store.spec(id)?, store.checkpoint(id)?);
        let mut work = spec.sandboxed().cloned().unwrap_or_default();
        let folder = self.folder_of(id)?;
        keep_only(&folder, checkpoint.as_ref());
        let mut source = None;
        if let Some(wanted) = work.checkout.take() {
            let settled =
                checkpoint.as_ref().map(|checkpoint| checkpoint.start.clone()).or(task.commit.clone());
            let merge = if settled.is_some() {
                Vec::new()
            } else {
                worker::work_of_dependencies(store, id, &spec.project)?
            };
            let (base, dir) = (settled.unwrap_or(wanted.base), folder.join("merging"));
            let plan = CheckoutPlan { dir, base, merge, branch: "merging".into(), copy: Vec::new() };
            source = Some(self.in_repository(id, move |repository| describe(&repository, &plan)).await?);
        }
        self.change_loan(&loan.name, |loan| loan.start = source.as_ref().map(|source| source.start.clone()))?;
        let mut past =
            Past { running_ms: task.running_ms, branch: task.branch.zip(task.commit), ..Past::default() };
        let shell = match spec.work.clone() {
            Work::Shell(command) => Some(command),
            Work::Agent(_) => {
                work.attachments.extend(worker::results_of_dependencies(store, id)?);
                work.permissions =
                    worker::binding_rules(&work, &self.home.settings(Some(&spec.project))?.settings);
                past.journal = store.journal(id, 0).map(|entry| Ok(entry?.event)).collect::<Result<_>>()?;
                (past.turns, past.spent) = (task.turns, store.spent_by(id)?);
                None
            }
        };
        let offer = Offer {
            name: loan.name.clone(),
            task: id,
            title: task.title,
            priority: task.priority,
            shell,
            work: AgentWork { untitled: false, ..work },
            timeout: spec.timeout,
            source,
            checkpoint: checkpoint.map(|checkpoint| checkpoint.tip),
            past,
            models: Vec::new(),
            any_model: spec.away().is_some_and(|away| away.any_model),
            order: self.order(loan)?,
        };
        let json = serde_json::to_string(&offer).map_err(Error::input)?;
        serde_json::from_str(&self.mask_for(id)?.apply(&json)).map_err(Error::input)
    }

    pub(in crate::remote) fn order(&self, loan: &Loan) -> Result<Order> {
        let (id, mut unread) = (loan.lease.task, self.store.unread_mail(loan.lease.task)?);
        if !unread.is_empty() {
            let mask = self.mask_for(id)?;
            unread.iter_mut().for_each(|text| *text = mask.apply(text).into_owned());
        }
        Ok(Order {
            stop: loan.verdict.is_some() || self.store.doom(id)?.is_some(),
            read: loan.mail_read,
            unread,
        })
    }

    /// Ends the lease without the host's word. `is_a_crash` uses up one of an agent's retries, unless it got on.
    pub(in crate::remote) fn take_back(&self, name: &str, why: &str, is_a_crash: bool) -> Result<()> {
        let loan = self.loan(name)?;
        let (spec, reason) =
            (self.store.spec(loan.lease.task)?, format!("{}: {}", loan.host, one_line(why, MAX_REASON)));
        // With the network, a command may have had effects that outlast its checkout.
        let may_repeat = match &spec.work {
            Work::Agent(_) => !is_a_crash,
            Work::Shell(_) => spec.sandboxed().is_some_and(|work| work.network == Network::Off),
        };
        self.close_loan(name, || {
            if loan.begun {
                self.store.append(
                    loan.lease,
                    &Event::Note { text: format!("taken back from {reason}") },
                    Timestamp::now(),
                )?;
            }
            Ok(match loan.verdict {
                Some(Release::End(conclusion)) => {
                    self.store.set_doom(loan.lease.task, &conclusion)?;
                    Release::Requeue
                }
                Some(verdict) => verdict,
                None if may_repeat || !loan.begun => Release::Requeue,
                None => Release::Retry { reason, backoff: Duration::ZERO },
            })
        })
    }

    /// Ends the lease over something that was refused, there or here.
    pub(in crate::remote) fn give_up_on(&self, name: &str, error: &Error) -> Result<()> {
        let reason = format!("{}: {}", self.loan(name)?.host, one_line(&error.to_string(), MAX_REASON));
        self.close_loan(name, || {
            Ok(match error {
                Error::Git(GitError::Conflict { .. } | GitError::NotARepository(_)) => {
                    Release::End(Conclusion::new(Outcome::Failed, error.to_string()))
                }
                Error::Settings(_) => {
                    Release::Park { hold: Hold::Settings, reason: error.to_string(), until: None }
                }
                _ => Release::Retry { reason, backoff: AFTER_A_REFUSAL },
            })
        })
    }

    pub(in crate::remote) fn close_loan(
        &self,
        name: &str,
        decide: impl FnOnce() -> midwatch_queue::Result<Release>,
    ) -> Result<()> {
        let (store, Loan { lease, bought, .. }) = (&self.store, self.loan(name)?);
        store.write(|| {
            // It was paid for, so it is not bought again, whether or not the host lived to record it.
            if let Some(bought) = bought.filter(|bought| bought.is_a_turn) {
                store.append(lease, &Event::Turn(bought.turn), Timestamp::now())?;
            }
            store.release(lease, &decide()?, Timestamp::now())?;
            store.drop_record::<Loan>(lease.task)
        })?;
        keep_only(&self.folder_of(lease.task)?, store.checkpoint(lease.task)?.as_ref());
        self.close_purse(name);
        self.progress.send_replace(());
        self.tell(News::Moved);
        Ok(())
    }
}

/// Whatever else is there is stale: a half-fetched bundle, or a checkout whose work is on the branch.
fn keep_only(folder: &Path, checkpoint: Option<&Checkpoint>) {
    let is_stale = |name: &String| checkpoint.is_none_or(|checkpoint| !name.starts_with(&checkpoint.tip));
    for path in file_names(folder).into_iter().filter(is_stale).map(|name| folder.join(name)) {
        drop(std::fs::remove_file(&path).or_else(|_| remove_tree(&path)));
    }
}

/// The work of dependencies is merged here, so that every host starts from the same commit.
fn describe(repository: &Repository, plan: &CheckoutPlan) -> Result<Source> {
    let mut start = plan.base.clone();
    if !plan.merge.is_empty() {
        start = Checkout::open_or_create(repository, plan)?.start_commit().into();
        Checkout::remove(&plan.dir).map_err(Error::io("remove a temporary checkout"))?;
    }
    let key = midwatch_config::digest(repository.root().as_os_str().as_encoded_bytes());
    Ok(Source { key, start, shallow_ends: repository.shallow_ends(), committer: repository.committer()? })
}
