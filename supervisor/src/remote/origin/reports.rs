//! Taking in what a host reports, and deciding what of it counts.

use std::time::Duration;

use jiff::Timestamp;
use midwatch_isolation::{Bundle, Repository, branch_name};
use midwatch_protocol::{AgentWork, Conclusion, Event, Hold, On, Outcome, Speaker, Usage, Usd, one_line};
use midwatch_queue::{Checkpoint, Release, SavedWork};

use crate::link::Notice;
use crate::remote::wire::{Ending, Handback, Report, retime};
use crate::remote::{News, Remote};
use crate::worker::{self, blocking};
use crate::{Error, Result};

use super::{AFTER_A_REFUSAL, Loan, MAX_REASON};

/// What one lease may add to a journal.
const MAX_REPORTED_BYTES: u64 = 256 << 20;
const MAX_FLAGS: usize = 20;

impl Remote {
    /// Takes in a report whose bundles are in the task's folder. Returns whether the loan is over.
    pub(in crate::remote) async fn absorb(&self, name: &str, report: Report) -> Result<bool> {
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
}
