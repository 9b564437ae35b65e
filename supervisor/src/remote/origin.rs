//! The origin's half of a remote task: it owns the lease, keeps the journal, and decides what counts.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use midwatch_isolation::{Bundle, Checkout, CheckoutPlan, GitError, Repository, branch_name, remove_tree};
use midwatch_protocol::{
    AgentWork, Conclusion, Event, Hold, Network, On, Outcome, Speaker, TaskId, Usage, Usd, Work, one_line,
};
use midwatch_queue::{Checkpoint, Lease, Past, Record, Release, SavedWork};
use serde::{Deserialize, Serialize};

use super::paying::Bought;
use super::wire::{Ending, Handback, Offer, Order, Report, Source, retime};
use super::{News, Remote};
use crate::home::file_names;
use crate::link::Notice;
use crate::worker::{self, blocking};
use crate::{Error, Result};

const AFTER_A_REFUSAL: Duration = Duration::from_secs(2);
/// What one lease may add to a journal.
const MAX_REPORTED_BYTES: u64 = 256 << 20;
const MAX_REASON: usize = 2000;
const MAX_FLAGS: usize = 20;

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
    pub(super) fn lend(&self, id: TaskId, holder: On, host: &str) -> Result<Loan> {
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
    pub(super) fn loan(&self, name: &str) -> Result<Loan> {
        let found = task_in(name).map(|id| self.store.record::<Loan>(id)).transpose()?.flatten();
        found.filter(|loan| loan.name == name).ok_or_else(|| Error::input("that task was taken back"))
    }

    pub(super) fn change_loan(&self, name: &str, change: impl FnOnce(&mut Loan)) -> Result<()> {
        let mut loan = self.loan(name)?;
        change(&mut loan);
        Ok(self.store.put_record(loan.lease.task, &loan)?)
    }

    pub(super) fn folder_of(&self, id: TaskId) -> Result<PathBuf> {
        let folder = self.home.paths.task(id, self.store.task(id)?.created_at);
        midwatch_config::create_private_dir(&folder)?;
        Ok(folder)
    }

    pub(super) fn bundle_of(&self, id: TaskId, tip: &str) -> Result<PathBuf> {
        Ok(Bundle::path_in(&self.folder_of(id)?, tip)?)
    }

    /// Runs `work` on the task's repository, on another thread.
    pub(super) async fn in_repository<T: Send + 'static>(
        &self,
        id: TaskId,
        work: impl FnOnce(Repository) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (dir, env) = (self.store.spec(id)?.dir, self.store.env(id)?.plain.0);
        blocking(move || work(Repository::discover(&dir, &env)?)).await
    }

    /// A bundle of the commit that the task starts from, without `theirs`.
    pub(super) async fn export(&self, loan: &Loan, theirs: Vec<String>) -> Result<tempfile::TempPath> {
        let (start, file) = (self.loan(&loan.name)?.start.unwrap_or_default(), self.scratch_file()?);
        self.in_repository(loan.lease.task, move |repository| {
            Ok(repository.export(&start, &theirs, &file).map(|()| file)?)
        })
        .await
    }

    /// Puts a bundle in the task's folder, whole or not at all, unless it is there.
    pub(super) async fn fetch_bundle(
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
    pub(super) async fn offer(&self, loan: &Loan) -> Result<Offer> {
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

    pub(super) fn order(&self, loan: &Loan) -> Result<Order> {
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

    /// Takes in a report whose bundles are in the task's folder. Returns whether the loan is over.
    pub(super) async fn absorb(&self, name: &str, report: Report) -> Result<bool> {
        let mut loan = self.loan(name)?;
        let id = loan.lease.task;
        if report.host_pays {
            self.close_purse(name);
        }
        if report.after == loan.cursor {
            let old = self.store.checkpoint(id)?;
            loan.reported_bytes += serde_json::json!(report.events).to_string().len() as u64;
            if loan.reported_bytes > MAX_REPORTED_BYTES {
                return Err(Error::Input(format!(
                    "it sent over {} MiB of journal",
                    MAX_REPORTED_BYTES >> 20
                )));
            }
            let mask = self.mask_for(id)?;
            self.store.write(|| self.copy(&mut loan, &report, &mask))?;
            if let Some(old) = old.filter(|old| report.checkpoint.as_ref().is_some_and(|new| *new != old.tip))
            {
                drop(std::fs::remove_file(self.bundle_of(id, &old.tip)?));
            }
            self.progress.send_replace(());
            self.tell(News::Said(id, Notice::Changed));
        } else if report.upto != loan.cursor {
            return Err(Error::input("its reports are out of order"));
        }
        match report.ending {
            None => return Ok(false),
            Some(Ending::Released(handback)) => self.receive(&loan, *handback, report.host_pays).await?,
            Some(Ending::Evicted(why)) => self.take_back(name, &why, false)?,
            Some(Ending::Lost(why)) => self.take_back(name, &why, true)?,
        }
        Ok(true)
    }

    /// A host cannot speak for the user, nor say what state the task is in.
    fn copy(
        &self,
        loan: &mut Loan,
        report: &Report,
        mask: &midwatch_config::Mask,
    ) -> midwatch_queue::Result<()> {
        let (store, lease, now) = (&self.store, loan.lease, Timestamp::now());
        for event in &report.events {
            match event {
                Event::Started { host, .. } => {
                    if matches!(loan.holder, On::Pool(_)) {
                        loan.host = one_line(host, 80);
                    }
                    loan.begun = true;
                    store.start(lease, &loan.host, now)?;
                }
                Event::Stopped { .. } | Event::Answer { .. } | Event::Snapshot { .. } => {}
                Event::User { from: Speaker::Person, .. } => {
                    if let Some(text) = store.take_oldest_mail(lease)? {
                        loan.mail_read += 1;
                        store.append(
                            lease,
                            &Event::User { text: mask.apply(&text).into(), from: Speaker::Person },
                            now,
                        )?;
                    }
                }
                Event::Turn(turn) if report.host_pays => {
                    let (usage, cost) = (turn.usage.unwrap_or_default(), turn.cost_usd.unwrap_or_default());
                    store.note_lent_call(
                        lease,
                        &one_line(&turn.model, 200),
                        &format!("lent by {}", loan.host),
                        usage,
                        cost,
                    )?;
                    store.append(lease, event, now)?;
                }
                Event::Turn(turn) => {
                    let ours = loan.bought.take().map(|bought| bought.turn);
                    store.append(lease, &Event::Turn(ours.unwrap_or_else(|| turn.clone())), now)?;
                }
                _ => store.append(lease, event, now)?,
            }
        }
        if let Some((start, tip)) = loan.start.clone().zip(report.checkpoint.clone()) {
            store.note_checkout(lease, &start)?;
            store.put_record(lease.task, &Checkpoint { start, tip })?;
        }
        loan.cursor = report.upto;
        store.put_record(lease.task, loan)
    }

    async fn receive(&self, loan: &Loan, handback: Handback, host_pays: bool) -> Result<()> {
        let (store, lease, id) = (&self.store, loan.lease, loan.lease.task);
        let (task, work) = (store.task(id)?, store.spec(id)?.sandboxed().cloned().unwrap_or_default());
        let release = self.judge(loan, handback.release, &work)?;
        let from_host = handback.flags.iter().take(MAX_FLAGS);
        let mut flags: Vec<_> =
            from_host.map(|flag| format!("{}: {}", loan.host, one_line(flag, MAX_REASON))).collect();
        let is_saved = matches!(release, Release::End(_)) && handback.saved;
        let mut branch = task.branch.clone().zip(task.commit.clone());
        if let Some(start) =
            loan.start.clone().filter(|_| is_saved && (handback.tip.is_some() || branch.is_some()))
        {
            let (folder, tip, is_agent) = (self.folder_of(id)?, handback.tip, task.model.is_some());
            let base = task.base.clone().filter(|_| branch.is_some()).unwrap_or(start.clone());
            let repaired = work.checkout.as_ref().and_then(|checkout| checkout.repairs.as_ref());
            let base = repaired.map_or(base, |repair| repair.onto.clone());
            let wanted = task.branch.clone().unwrap_or_else(|| branch_name(id, &task.title));
            let work = work.clone();
            let bring_home = move |repository: Repository| {
                if let Some(tip) = tip {
                    let bundle = Bundle::received(&folder, &start, &tip)?;
                    branch = Some((repository.import(&bundle, &wanted, task.commit.as_deref())?, tip));
                }
                let tip = branch.as_ref().filter(|_| is_agent).map(|(_, tip)| tip);
                let found = tip.map(|tip| worker::flags_for(&repository, &base, tip, &work));
                Ok((branch, found.unwrap_or_default()))
            };
            let found;
            (branch, found) = match self.in_repository(id, bring_home).await {
                Ok(home) => home,
                Err(error) => return self.give_up_on(&loan.name, &error),
            };
            flags.extend(found);
        }
        let unseen = Usd(handback.spent.0.saturating_sub(store.spent_by(id)?.0));
        let verified = handback.verified.filter(|_| work.verify.is_some());
        self.close_loan(&loan.name, || {
            if host_pays && unseen > Usd::ZERO {
                let model = task.model.as_deref().unwrap_or_default();
                store.note_lent_call(
                    lease,
                    model,
                    &format!("lent by {}", loan.host),
                    Usage::default(),
                    unseen,
                )?;
            }
            let ran = Duration::from_millis(handback.running_ms.saturating_sub(task.running_ms));
            store.renew(lease, ran, Timestamp::UNIX_EPOCH)?;
            handback.errors.iter().try_for_each(|errors| store.note_errors(lease, errors))?;
            store.note_result(lease, handback.result.as_deref(), verified, &flags)?;
            if is_saved {
                loan.start.iter().try_for_each(|start| store.note_checkout(lease, start))?;
                store.note_saved(lease, &SavedWork { branch, left_behind: false })?;
                store.drop_record::<Checkpoint>(id)?;
            } else if let (Release::End(conclusion), Some(_)) = (&release, store.checkpoint(id)?) {
                // A worker here makes the branch from the checkpoint.
                store.set_doom(id, conclusion)?;
                return Ok(Release::Requeue);
            }
            Ok(release)
        })?;
        if !store.superseded_branches(id)?.is_empty() {
            let (home, env) = (self.home.clone(), store.env(id)?.plain);
            self.note(
                blocking(move || crate::routines::retire_superseded_branches(&home.open_store()?, id, &env))
                    .await,
            );
        }
        Ok(())
    }

    /// What a host's word for a release is worth.
    fn judge(&self, loan: &Loan, release: Release, work: &AgentWork) -> Result<Release> {
        let short = |reason: &str| one_line(reason, MAX_REASON);
        let ordered = self.store.doom(loan.lease.task)?.map(Release::End).or(loan.verdict.clone());
        Ok(match retime(release, Timestamp::UNIX_EPOCH, Timestamp::now()) {
            Release::End(Conclusion { outcome: Outcome::Cancelled, .. }) => {
                ordered.unwrap_or(Release::Requeue)
            }
            Release::End(Conclusion { outcome, reason }) => {
                let is_hollow = outcome == Outcome::Verified && work.verify.is_none();
                let outcome = if is_hollow { Outcome::Unverified } else { outcome };
                Release::End(Conclusion { outcome, reason: reason.as_deref().map(short) })
            }
            Release::Park {
                hold: hold @ (Hold::Question | Hold::Provider | Hold::Settings),
                reason,
                until,
            } => Release::Park { hold, reason: short(&reason), until },
            Release::Park { reason, .. } => {
                Release::Retry { reason: short(&reason), backoff: AFTER_A_REFUSAL }
            }
            Release::Retry { reason, backoff } => Release::Retry { reason: short(&reason), backoff },
            Release::Requeue => Release::Requeue,
        })
    }

    /// Ends the lease without the host's word. `is_a_crash` uses up one of an agent's retries, unless it got on.
    pub(super) fn take_back(&self, name: &str, why: &str, is_a_crash: bool) -> Result<()> {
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
    pub(super) fn give_up_on(&self, name: &str, error: &Error) -> Result<()> {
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

    pub(super) fn close_loan(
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
