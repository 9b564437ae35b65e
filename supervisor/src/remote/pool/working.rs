//! Others' tasks from a pool. The broker's acknowledgement timer is the lease, and the log decides whose
//! work counts: a member that takes a task over extends its chain, after which the last one cannot.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use midwatch_peer::{Appended, Broker, Delivery, PeerId};
use midwatch_protocol::{Event, Hold, Network, Speaker, TaskId, Turn};
use midwatch_providers::Fault;
use midwatch_queue::Release;

use super::{AGAIN, Entry, Member, Posting, WORK_BELL, bundle_name, orders, patiently, reports};
use crate::remote::fair;
use crate::remote::host::Visit;
use crate::remote::origin::is_loan_name;
use crate::remote::relay::{self, Call, Pieces};
use crate::remote::wire::{Ending, Handback, Offer, Order, Report};
use crate::{Error, Result};

/// Work that is delivered again rings no bell.
const LOOK_ANYWAY: Duration = Duration::from_secs(5);
const AFTER_DECLINING: Duration = Duration::from_secs(1);
/// After this many deliveries, a task that a member cannot run goes back to its owner with the reason.
const MOST_DELIVERIES: i64 = 8;
/// Lets what happens in one moment share a report.
const GATHER: Duration = Duration::from_millis(20);

/// One task's chain of reports, as far as we know it.
struct Chain<'a> {
    broker: &'a Broker,
    origin: PeerId,
    name: String,
    taker: u64,
    length: u64,
    last: u64,
}

impl Chain<'_> {
    async fn read(&mut self) -> Result<Option<Report>> {
        let topic = reports(&self.origin, &self.name);
        let next = patiently(async || Ok(self.broker.entry_after::<Entry>(&topic, self.last).await?)).await?;
        let Some(logged) = next else { return Ok(None) };
        let report = logged.content?.report;
        (self.last, self.length) = (logged.sequence, report.upto);
        Ok(Some(report))
    }

    /// False when the task is another member's now. A full log is waited out, since nothing may be lost.
    async fn extend(&mut self, report: Report) -> bool {
        let entry = Entry {
            taker: self.taker,
            report: Report { after: self.length, upto: self.length + 1, ..report },
        };
        loop {
            match self.broker.append_after(&reports(&self.origin, &self.name), self.last, &entry).await {
                Ok(Appended::At(sequence)) => {
                    (self.last, self.length) = (sequence, self.length + 1);
                    self.broker.ring(&reports(&self.origin, "bell"), "").await;
                    return true;
                }
                Ok(Appended::Overtaken) => return false,
                Err(_) => tokio::time::sleep(AGAIN).await,
            }
        }
    }

    async fn end(&mut self, ending: Ending) -> Fate {
        if self.extend(Report { ending: Some(ending), ..Report::default() }).await {
            Fate::Finished
        } else {
            Fate::Overtaken
        }
    }

    async fn order(&self) -> Result<Option<Order>> {
        Ok(self
            .broker
            .last_entry(&orders(&self.origin, &self.name))
            .await?
            .and_then(|logged| logged.content.ok()))
    }
}

enum Fate {
    Finished,
    PassedOn(Duration),
    Overtaken,
}

/// Brings an offer up to date with what an earlier member reported.
fn fold(offer: &mut Offer, report: Report) {
    offer.checkpoint = report.checkpoint.or(offer.checkpoint.take());
    for event in report.events.into_iter().filter(|_| offer.shell.is_none()) {
        match &event {
            Event::Turn(turn) => {
                offer.past.turns += 1;
                offer.past.spent.0 = offer.past.spent.0.saturating_add(turn.cost_usd.unwrap_or_default().0);
            }
            Event::User { from: Speaker::Person, .. } => {
                offer.order.unread.drain(..offer.order.unread.len().min(1));
                offer.order.read += 1;
            }
            _ => {}
        }
        offer.past.journal.push(event);
    }
}

impl Member {
    fn can_run(&self, lane: &str) -> bool {
        let (Some(lending), [_, kind, network, labels]) =
            (self.host.lending(), &lane.split('.').collect::<Vec<_>>()[..])
        else {
            return false;
        };
        (*kind == "shell" || self.host.has_money() || !lending.local_models.is_empty())
            && (*network == "offline" || lending.terms.network != Network::Off)
            && labels
                .split('+')
                .all(|label| label.is_empty() || lending.terms.labels.iter().any(|ours| ours == label))
    }

    pub(super) async fn keep_working(&self, broker: &Broker) -> Result<()> {
        let (taken, mut to_start) = tokio::sync::mpsc::unbounded_channel();
        let taking = async {
            let (mut bell, mut lanes) = (broker.listen(WORK_BELL).await?, BTreeSet::new());
            let (mut next_look, lease) =
                (tokio::time::Instant::now(), self.remote.settings.borrow().limits.lease.0);
            loop {
                let slot = self.host.slots.wait("").await;
                if tokio::time::Instant::now() >= next_look {
                    next_look = tokio::time::Instant::now() + LOOK_ANYWAY.min(lease / 3);
                    lanes.extend(broker.lanes().await.unwrap_or_default().into_iter().map(|(lane, _)| lane));
                }
                while let Some(heard) = bell.next().now_or_never() {
                    lanes.insert(String::from_utf8_lossy(&heard.payload).into_owned());
                }
                lanes.retain(|lane| !self.joined.borrow().draining && self.can_run(lane));
                let Some(lane) = lanes.first().cloned() else {
                    drop(slot);
                    let rung = tokio::time::timeout_at(next_look, bell.next()).await;
                    lanes.extend(rung.map(|heard| String::from_utf8_lossy(&heard.payload).into_owned()));
                    continue;
                };
                let in_hand = InHand::new(self);
                match broker.take(&lane, lease).await {
                    Ok(Some(delivery)) => drop(taken.send((delivery, slot, in_hand))),
                    _ => drop(lanes.remove(&lane)),
                }
            }
        };
        let running = async {
            let mut jobs = FuturesUnordered::new();
            loop {
                tokio::select! {
                    Some((delivery, slot, in_hand)) = to_start.recv() => jobs.push(self.see_through(broker, delivery, slot, in_hand)),
                    Some(()) = jobs.next() => {}
                }
            }
        };
        tokio::select! { failed = taking => failed, never = running => never }
    }

    async fn see_through(&self, broker: &Broker, delivery: Delivery, slot: fair::Turn, _in_hand: InHand<'_>) {
        let keeping_alive = async {
            loop {
                tokio::time::sleep(delivery.lease / 4).await;
                delivery.still_working().await;
            }
        };
        match tokio::select! { fate = self.work_on(broker, &delivery, slot) => fate, never = keeping_alive => never }
        {
            Ok(Fate::Finished) => delivery.finish().await,
            Ok(Fate::PassedOn(after)) => delivery.pass_on(after).await,
            Ok(Fate::Overtaken) => {}
            Err(error) => {
                self.remote.note(Err(error));
                delivery.pass_on(AFTER_DECLINING).await;
            }
        }
    }

    async fn work_on(&self, broker: &Broker, delivery: &Delivery, slot: fair::Turn) -> Result<Fate> {
        let Posting { origin, source, mut offer, .. } =
            match patiently(async || Ok(broker.content(delivery).await?)).await {
                Ok::<Posting, _>(posting) if is_loan_name(&posting.offer.name) => posting,
                Err(error) if !error.is_bad_input() => return Err(error),
                // Nobody could be told of it either.
                _ => return Ok(Fate::Finished),
            };
        if self.host.visit(origin.as_str(), &offer.name).is_ok() {
            // We have it already; our signs of progress were only late.
            return Ok(Fate::Overtaken);
        }
        let mut chain =
            Chain { broker, origin, name: offer.name.clone(), taker: fastrand::u64(..), length: 0, last: 0 };
        let mut orders = broker.listen(&orders(&chain.origin, &chain.name)).await?;
        while let Some(report) = chain.read().await? {
            if report.ending.is_some() {
                return Ok(Fate::Finished);
            }
            fold(&mut offer, report);
        }
        let order = patiently(async || chain.order().await).await?.unwrap_or_default();
        if order.stop {
            return Ok(chain.end(Ending::Lost("it was stopped".into())).await);
        }
        let name = self.joined.borrow().member.clone();
        let (owner, started) = (chain.origin.clone(), Event::Started { attempt: 0, host: name.clone() });
        let admitted = async {
            let unpaid = || Error::Input(format!("it cannot pay for the model `{}`", offer.work.model));
            let payment = self
                .host
                .consider(owner.as_str(), &offer)?
                .filter(|payment| payment.is_the_hosts())
                .ok_or_else(unpaid)?;
            let checkpoint = self.fetch_files(broker, &owner, &offer, source.as_deref()).await?;
            let is_ours = chain.extend(Report { events: vec![started], ..Report::default() }).await;
            is_ours
                .then(|| self.host.admit(owner.as_str(), offer, payment, checkpoint.as_deref(), slot))
                .transpose()
        };
        let visit = match admitted.await {
            Ok(Some(visit)) => visit,
            Ok(None) => return Ok(Fate::PassedOn(AFTER_DECLINING)),
            Err(_) if delivery.number < MOST_DELIVERIES => return Ok(Fate::PassedOn(AFTER_DECLINING)),
            Err(error) => {
                return Ok(chain
                    .end(declined(&format!("no member of the pool could run it; {name} says: {error}")))
                    .await);
            }
        };
        let obeying = async {
            let mut order = Some(order);
            loop {
                if let Some((order, visit)) = order.zip(self.host.visit(&visit.owner, &visit.name).ok()) {
                    self.remote.note(self.host.obey(visit, &order));
                }
                drop(tokio::time::timeout(LOOK_ANYWAY, orders.next()).await);
                order = broker
                    .last_entry(&super::orders(&owner, &visit.name))
                    .await
                    .ok()
                    .flatten()
                    .and_then(|logged| logged.content.ok());
            }
        };
        let fate = tokio::select! { biased; never = obeying => never, fate = self.publish_all(&mut chain, &visit) => fate };
        self.published.send_modify(|published| published.retain(|task, _| *task != visit.task));
        self.host.visit(&visit.owner, &visit.name).map_or(Ok(()), |visit| self.host.forget(visit))?;
        fate
    }

    /// Returns the file of the checkpoint.
    async fn fetch_files(
        &self,
        broker: &Broker,
        owner: &PeerId,
        offer: &Offer,
        name: Option<&str>,
    ) -> Result<Option<tempfile::TempPath>> {
        let fetch = async |name: &str| {
            let file = self.remote.scratch_file()?;
            patiently(async || Ok(broker.get_file(name, &file, self.remote.bundle_limit()).await?))
                .await
                .map(|()| file)
        };
        if let Some((source, name)) = offer.source.as_ref().zip(name)
            && self.host.lacks(owner.as_str(), source).await?.is_some()
        {
            self.host.receive_source(owner.as_str(), source, &fetch(name).await?).await?;
        }
        match &offer.checkpoint {
            Some(tip) => fetch(&bundle_name(&offer.name, tip)).await.map(Some),
            None => Ok(None),
        }
    }

    async fn publish_all(&self, chain: &mut Chain<'_>, visit: &Visit) -> Result<Fate> {
        let (mut progress, mut after, mut stored) = (self.host.progress.subscribe(), 0, BTreeSet::new());
        'reports: loop {
            let Some(mut report) = self.host.report(&visit.owner, &visit.name, after)? else {
                drop(progress.changed().await);
                tokio::time::sleep(GATHER).await;
                continue;
            };
            for tip in report.bundles() {
                let file = self.host.bundle(visit, tip)?;
                if !stored.contains(tip)
                    && chain.broker.put_file(&bundle_name(&visit.name, tip), &file).await.is_err()
                {
                    // The broker is away or full, or a newer checkpoint has replaced this one.
                    tokio::time::sleep(AGAIN).await;
                    continue 'reports;
                }
                stored.insert(tip.clone());
            }
            report.events.retain(|event| !matches!(event, Event::Started { .. }));
            // Another member can go on from here without waiting for the owner, who may be offline.
            let is_evicted = report.ending.take_if(|ending| matches!(ending, Ending::Evicted(_))).is_some();
            let (has_ended, upto) = (report.ending.is_some(), report.upto);
            if (has_ended || !report.events.is_empty()) && !chain.extend(report).await {
                return Ok(Fate::Overtaken);
            }
            after = upto;
            self.published.send_modify(|published| published.extend([(visit.task, upto)]));
            if has_ended || is_evicted {
                return Ok(if has_ended { Fate::Finished } else { Fate::PassedOn(Duration::ZERO) });
            }
        }
    }

    /// Nothing is bought until the log has all that came before, so a member that has lost the task, or
    /// the broker, spends no more on it.
    pub(super) async fn call_for_guest(
        &self,
        guest: Option<TaskId>,
        call: Call,
        pieces: &Pieces,
    ) -> Result<Turn, Fault> {
        let visit = self.host.visit_of(guest).map_err(relay::unreachable)?;
        let (position, mut published) =
            (self.host.position(&visit).map_err(relay::unreachable)?, self.published.subscribe());
        self.host.progress.send_replace(());
        drop(published.wait_for(|published| published.get(&visit.task) >= Some(&position)).await);
        self.host.pay_for(&visit, call, pieces).await
    }
}

/// Counts towards `Member::working` while it lives.
struct InHand<'a>(&'a Member);

impl<'a> InHand<'a> {
    fn new(member: &'a Member) -> Self {
        member.working.set(member.working.get() + 1);
        Self(member)
    }
}

impl Drop for InHand<'_> {
    fn drop(&mut self) {
        self.0.working.set(self.0.working.get() - 1);
    }
}

fn declined(reason: &str) -> Ending {
    Ending::Released(Box::new(Handback {
        release: Release::Park { hold: Hold::Settings, reason: reason.into(), until: None },
        result: None,
        verified: None,
        flags: Vec::new(),
        errors: None,
        saved: false,
        tip: None,
        spent: midwatch_protocol::Usd::ZERO,
        running_ms: 0,
    }))
}
