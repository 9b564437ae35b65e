//! Our tasks in a pool: queueing them, passing on orders, and collecting what became of them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use midwatch_peer::{Broker, Error as PeerError, Logged};
use midwatch_protocol::{On, Wish};
use tokio::sync::Mutex;

use super::{
    AGAIN, BEFORE_RECONNECTING, Bookmark, Entry, Member, Posting, WORK_BELL, bundle_name, lane,
    membership_name, orders, patiently, reports,
};
use crate::remote::origin::Loan;
use crate::remote::wire::Order;
use crate::{Error, Result};

const AT_ONCE: usize = 8;
/// In case a bell was lost.
const LOOK_ANYWAY: Duration = Duration::from_secs(5);
/// How long a task that was stopped waits for a member to save its work.
const AFTER_A_STOP: Duration = Duration::from_secs(30);
const WORTH_TRIMMING: u64 = 16 << 10;

impl Member {
    fn wishes(&self) -> Result<Vec<Wish>> {
        let ours = On::Pool(self.pool());
        Ok(self.remote.store.wishes()?.into_iter().filter(|wish| wish.on == ours).collect())
    }

    pub(super) fn explain_wait(&self, why: &str) -> Result<()> {
        let reason = format!("waiting for pool {}: {why}", self.pool());
        Ok(self.wishes()?.iter().try_for_each(|wish| self.remote.store.explain_wait(wish, &reason))?)
    }

    /// Everything goes to the broker as soon as it is ready, so that this machine may then go offline.
    pub(super) async fn keep_submitting(&self, broker: &Broker) -> Result<()> {
        let (remote, uploading, mut changes) =
            (&self.remote, Mutex::new(()), self.remote.changes.subscribe());
        let unsent = self.loans()?.into_iter().filter(|loan| !loan.queued);
        let mut sending: FuturesUnordered<_> =
            unsent.map(|loan| self.submit(broker, loan, &uploading)).collect();
        let mut refusal: Option<(String, Instant)> = None;
        loop {
            refusal.take_if(|(_, at)| at.elapsed() > BEFORE_RECONNECTING);
            let hindrance =
                self.broker().err().map(|error| error.to_string()).or(refusal.clone().map(|(why, _)| why));
            hindrance.iter().try_for_each(|why| self.explain_wait(why))?;
            while hindrance.is_none()
                && sending.len() < AT_ONCE
                && let Some(id) = remote.store.next_to_lend(&self.wishes()?)?
                && !remote.store.is_paused()?
            {
                let loan = remote.lend(id, On::Pool(self.pool()), &membership_name(&self.pool()))?;
                sending.push(self.submit(broker, loan, &uploading));
            }
            tokio::select! {
                Some(sent) = sending.next() => refusal = sent.map(|why| (why, Instant::now())).or(refusal),
                _ = changes.changed() => {}
                () = tokio::time::sleep(AGAIN), if hindrance.is_some() => {}
            }
        }
    }

    /// Returns the broker's refusal, if any. The task is then back in our own queue.
    async fn submit(&self, broker: &Broker, loan: Loan, uploading: &Mutex<()>) -> Option<String> {
        // With no answer the offer may be queued, so it is sent again under the same id, never taken back.
        let (settled, refusal) = match patiently(async || self.post(broker, &loan, uploading).await).await {
            Ok(()) => (self.remote.change_loan(&loan.name, |loan| loan.queued = true), None),
            Err(Error::Peer(PeerError::Refused(why))) => {
                (self.remote.take_back(&loan.name, &why, false), Some(why))
            }
            Err(error) => (self.remote.give_up_on(&loan.name, &error), None),
        };
        self.remote.note(settled.or_else(|error| if error.is_bad_input() { Ok(()) } else { Err(error) }));
        refusal
    }

    async fn post(&self, broker: &Broker, loan: &Loan, uploading: &Mutex<()>) -> Result<()> {
        let (remote, id) = (&self.remote, loan.lease.task);
        let (offer, spec) = (remote.offer(loan).await?, remote.store.spec(id)?);
        // A new name each day, since a file lasts only so long from when it was put there.
        let day = jiff::Timestamp::now().as_second() / 86_400;
        let source =
            offer.source.as_ref().map(|source| format!("source-{}-{}-{day}", self.id.short(), source.start));
        if let Some(name) = &source {
            let _alone = uploading.lock().await;
            if !broker.has_file(name).await? {
                broker.put_file(name, &remote.export(loan, Vec::new()).await?).await?;
            }
        }
        if let Some(tip) = &offer.checkpoint {
            broker.put_file(&bundle_name(&loan.name, tip), &remote.bundle_of(id, tip)?).await?;
        }
        let labels = spec.away().map(|away| away.wish.labels.clone()).unwrap_or_default();
        let lane = lane(offer.priority, offer.shell.is_some(), &offer.work.network, &labels);
        let submitter = self.joined.borrow().member.clone();
        broker
            .queue(&lane, &loan.name, &Posting { origin: self.id.clone(), submitter, source, offer })
            .await?;
        broker.ring(WORK_BELL, &lane).await;
        Ok(())
    }

    pub(super) async fn keep_collecting(&self, broker: &Broker) -> Result<()> {
        let (store, topics) = (&self.remote.store, reports(&self.id, "*"));
        let mut bell = broker.listen(&reports(&self.id, "bell")).await?;
        let mut sequence = store.record::<Bookmark>(self.pool())?.map_or(0, |bookmark| bookmark.sequence);
        loop {
            while futures_util::FutureExt::now_or_never(bell.next()).is_some() {}
            match patiently(async || Ok(broker.entry_after::<Entry>(&topics, sequence).await?)).await? {
                Some(logged) => {
                    sequence = logged.sequence;
                    self.collect(broker, logged).await?;
                    store.put_record(self.pool(), &Bookmark { birth: broker.birth(), sequence })?;
                }
                None => drop(tokio::time::timeout(LOOK_ANYWAY, bell.next()).await),
            }
        }
    }

    async fn collect(&self, broker: &Broker, logged: Logged<Entry>) -> Result<()> {
        let (remote, name) = (&self.remote, logged.name);
        let loan = match remote.loan(&name) {
            Ok(loan) if loan.holder == On::Pool(self.pool()) => loan,
            Err(error) if !error.is_bad_input() => return Err(error),
            // It is of an older lease, so it does not count.
            _ => return Ok(()),
        };
        let id = loan.lease.task;
        let mut spent_files: Vec<_> =
            remote.store.checkpoint(id)?.map(|checkpoint| checkpoint.tip).into_iter().collect();
        let absorbed = async {
            let report = logged.content?.report;
            if report.upto < loan.cursor {
                return Ok(false);
            }
            for tip in report.bundles() {
                let fetch = async |file: &std::path::Path| {
                    patiently(async || {
                        Ok(broker.get_file(&bundle_name(&name, tip), file, remote.bundle_limit()).await?)
                    })
                    .await
                };
                remote.fetch_bundle(id, tip, fetch).await?;
                spent_files.push(tip.clone());
            }
            remote.absorb(&name, report).await
        };
        let is_over = match absorbed.await {
            Ok(is_over) => is_over,
            Err(error @ (Error::Store(_) | Error::Failed(_))) => return Err(error),
            Err(_) if remote.loan(&name).is_err() => true,
            Err(error) => {
                remote.give_up_on(&name, &error)?;
                drop(self.give_order(broker, &name, &Order { stop: true, ..Order::default() }).await);
                true
            }
        };
        // A member that takes the task over needs the newest checkpoint.
        let needed = remote.store.checkpoint(id)?.filter(|_| !is_over).map(|checkpoint| checkpoint.tip);
        spent_files.dedup();
        for tip in spent_files.iter().filter(|tip| Some(*tip) != needed.as_ref()) {
            broker.remove_file(&bundle_name(&name, tip)).await;
        }
        if is_over && loan.reported_bytes > WORTH_TRIMMING {
            broker.trim(&reports(&self.id, &name)).await;
        }
        Ok(())
    }

    pub(super) async fn give_order(&self, broker: &Broker, name: &str, order: &Order) -> Result<()> {
        broker.append(&orders(&self.id, name), order).await?;
        broker.ring(&orders(&self.id, name), "").await;
        Ok(())
    }

    pub(super) async fn keep_ordering(&self, broker: &Broker) -> Result<()> {
        let (remote, mut changes) = (&self.remote, self.remote.changes.subscribe());
        let mut known = BTreeMap::<String, (Option<Order>, Option<Instant>)>::new();
        loop {
            let loans = remote
                .store
                .loans_with_orders()?
                .into_iter()
                .flat_map(|id| remote.store.record::<Loan>(id))
                .flatten();
            let loans: Vec<_> = loans.filter(|loan| loan.holder == On::Pool(self.pool())).collect();
            known.retain(|name, _| loans.iter().any(|loan| loan.name == *name));
            for loan in &loans {
                let (order, (given, stopped)) =
                    (remote.order(loan)?, known.entry(loan.name.clone()).or_default());
                if given.as_ref() != Some(&order) && self.give_order(broker, &loan.name, &order).await.is_ok()
                {
                    *given = Some(order.clone());
                }
                let has_waited =
                    order.stop && stopped.get_or_insert_with(Instant::now).elapsed() > AFTER_A_STOP;
                let is_unstarted = order.stop
                    && *given == Some(order)
                    && broker
                        .last_entry::<Entry>(&reports(&self.id, &loan.name))
                        .await
                        .is_ok_and(|entry| entry.is_none());
                if (has_waited || is_unstarted) && remote.loan(&loan.name).is_ok() {
                    remote.take_back(&loan.name, "it was stopped", false)?;
                }
            }
            tokio::select! { _ = changes.changed() => {}, () = tokio::time::sleep(LOOK_ANYWAY), if !loans.is_empty() => {} }
        }
    }
}
