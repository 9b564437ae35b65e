//! Our tasks on members' machines: asking for a slot, sending the task, and following it home.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use midwatch_peer::{Body, Error as PeerError, Incoming, Mesh, PeerId};
use midwatch_protocol::{On, Wish};

use super::{Decision, Feed, Neighbours, Proposal, Queueing};
use crate::link::Notice;
use crate::remote::origin::Loan;
use crate::remote::relay::{self, facts_of};
use crate::remote::wire::{Offer, Order};
use crate::remote::{Advert, News, counts_as_local};
use crate::{Error, Result};

const BEFORE_ASKING_AGAIN: Duration = Duration::from_secs(3);
const BEFORE_RECONNECTING: Duration = Duration::from_millis(250);
/// How long a task that was stopped waits for a host that is silent.
const AFTER_A_STOP: Duration = Duration::from_secs(10);
/// And for one that answers, but does not let it go.
const LONGEST_STOP: Duration = Duration::from_secs(120);
const NO_LONGER_A_MEMBER: &str =
    "its machine is no longer in the team; add it again, with --base and its branch if it has one";

fn is_passing(error: &Error) -> bool {
    matches!(error, Error::Peer(PeerError::Unreachable(_)))
}

impl Neighbours {
    pub(super) async fn keep_dispatching(self: Rc<Self>) {
        let mut changes = self.remote.changes.subscribe();
        loop {
            self.remote.note(self.dispatch());
            drop(changes.changed().await);
        }
    }

    /// Why this member cannot have such a task.
    fn objection(&self, mesh: &Mesh, member: &PeerId, wish: &Wish) -> Option<String> {
        let team = mesh.team();
        match (&wish.on, team.members.get(member)) {
            (On::Pool(_), _) => Some("it is for a pool".into()),
            (On::Peer(wanted), _) if wanted != member.as_str() => Some("it is for another machine".into()),
            (_, None) => Some("it is no longer in the team".into()),
            _ if wish.local_only && !counts_as_local(&self.remote.settings.borrow(), &team) => {
                Some("the task is local-only, and mesh.local_team does not name this team".into())
            }
            (_, Some(member)) => Advert::objection(Advert::of(member).as_ref(), wish),
        }
    }

    fn next_for(&self, mesh: &Mesh, member: &PeerId) -> Result<Option<midwatch_protocol::TaskId>> {
        let (store, mut wishes) = (&self.remote.store, self.remote.store.wishes()?);
        wishes.retain(|wish| self.objection(mesh, member, wish).is_none());
        Ok(if wishes.is_empty() || store.is_paused()? { None } else { store.next_to_lend(&wishes)? })
    }

    /// Asks every member that could take a waiting task, and says why the tasks wait.
    fn dispatch(self: &Rc<Self>) -> Result<()> {
        let (store, mut wishes) = (&self.remote.store, self.remote.store.wishes()?);
        wishes.retain(|wish| !matches!(wish.on, On::Pool(_)));
        let mesh = match self.mesh() {
            _ if wishes.is_empty() => return Ok(()),
            Ok(mesh) => mesh,
            Err(off) => {
                return Ok(wishes.iter().try_for_each(|wish| store.explain_wait(wish, &off.to_string()))?);
            }
        };
        let members: Vec<_> = mesh.team().members.into_keys().collect();
        for member in &members {
            if !self.asking.borrow().contains_key(member) && self.next_for(&mesh, member)?.is_some() {
                self.asking.borrow_mut().insert(member.clone(), "it is being asked".into());
                mesh.spawn(self.clone().keep_asking(mesh.clone(), member.clone()));
            }
        }
        for wish in &wishes {
            let reason = match &wish.on {
                On::Peer(member) => {
                    let member = PeerId::try_from(member.clone()).map_err(Error::input)?;
                    if !mesh.is_member(&member) {
                        if store.give_up_wish(wish, NO_LONGER_A_MEMBER, jiff::Timestamp::now())? {
                            self.remote.tell(News::Moved);
                        }
                        continue;
                    }
                    let why =
                        self.objection(&mesh, &member, wish).or(self.asking.borrow().get(&member).cloned());
                    format!(
                        "waiting for {}: {}",
                        mesh.name_of(&member),
                        why.as_deref().unwrap_or("the queue is paused")
                    )
                }
                _ if members.iter().any(|member| self.objection(&mesh, member, wish).is_none()) => {
                    "waiting for a free slot".into()
                }
                _ => "no machine lends what it needs; `midwatch peer list` shows what is lent".into(),
            };
            store.explain_wait(wish, &reason)?;
        }
        Ok(())
    }

    fn hear_of(&self, member: &PeerId, why: &str) {
        let why = midwatch_protocol::one_line(why, 300);
        if self.asking.borrow_mut().insert(member.clone(), why.clone()) != Some(why) {
            self.remote.changes.send_replace(());
        }
    }

    async fn keep_asking(self: Rc<Self>, mesh: Rc<Mesh>, member: PeerId) {
        let mut changes = self.remote.changes.subscribe();
        loop {
            let nothing_left = changes.wait_for(|()| !matches!(self.next_for(&mesh, &member), Ok(Some(_))));
            let asked = async {
                if let Err(error) = self.ask_once(&mesh, &member).await {
                    self.hear_of(&member, &error.to_string());
                    tokio::time::sleep(BEFORE_ASKING_AGAIN).await;
                }
            };
            tokio::select! { biased; _ = nothing_left => break, () = asked => {} }
            changes.mark_changed();
        }
        self.asking.borrow_mut().remove(&member);
    }

    async fn ask_once(self: &Rc<Self>, mesh: &Rc<Mesh>, member: &PeerId) -> Result<()> {
        let mut queueing = mesh.call(member, "slot", Body::json(&())).await?;
        let grant = loop {
            match queueing.event(3 * relay::BEAT).await? {
                Queueing::Waiting(why) => self.hear_of(member, &why),
                Queueing::Granted(grant) => break grant,
            }
        };
        let Some(id) = self.next_for(mesh, member)? else { return Ok(()) };
        let loan = match self.remote.lend(id, On::Peer(member.as_str().into()), &mesh.name_of(member)) {
            // A worker here was quicker.
            Err(error) if error.is_bad_input() => return Ok(()),
            loan => loan?,
        };
        self.remote.changes.send_replace(());
        mesh.spawn(self.clone().hand_over(mesh.clone(), member.clone(), loan, grant, queueing));
        Ok(())
    }

    /// The slot is ours for as long as `queueing` is open.
    async fn hand_over(
        self: Rc<Self>,
        mesh: Rc<Mesh>,
        member: PeerId,
        loan: Loan,
        grant: u64,
        queueing: Incoming,
    ) {
        let sent = self.send(&mesh, &member, &loan, grant).await;
        drop(queueing);
        match sent {
            Err(error) if !is_passing(&error) => self.remote.note(self.remote.give_up_on(&loan.name, &error)),
            Ok(false) => {}
            // With no answer it may have been taken all the same; following it shows.
            _ => self.shepherd(mesh, member, loan.name).await,
        }
    }

    /// Returns whether the task was taken.
    async fn send(&self, mesh: &Rc<Mesh>, member: &PeerId, loan: &Loan, grant: u64) -> Result<bool> {
        let (remote, id) = (&self.remote, loan.lease.task);
        let (purse, offer) = (remote.purse(loan).await?, remote.offer(loan).await?);
        let mut offer =
            Offer { models: purse.models.iter().map(|model| facts_of(model, None)).collect(), ..offer };
        if let Some((_, facts)) =
            relay::find_lent(&mesh.team(), &offer.work.model).ok().filter(|(lender, _)| lender == member)
        {
            offer.work.model = facts.name;
        }
        let proposal = Proposal { grant, offer };
        let put = async |what: &str, file: &std::path::Path| {
            mesh.call(member, &format!("{what}/{grant}"), Body::file(file)?).await.map(drop)
        };
        let turn_to_send = self.sending.borrow_mut().entry(member.clone()).or_default().clone();
        let mut sending = None;
        for _ in 0..4 {
            match mesh.call(member, "offer", Body::json(&proposal)).await?.json().await? {
                Decision::Taken => return Ok(true),
                Decision::NobodyPays => {
                    let release =
                        purse.without.clone().ok_or_else(|| Error::input("it has no model for the task"))?;
                    return remote.close_loan(&loan.name, || Ok(release)).map(|()| false);
                }
                Decision::NeedsCheckpoint => {
                    put(
                        "checkpoint",
                        &remote.bundle_of(id, proposal.offer.checkpoint.as_deref().unwrap_or_default())?,
                    )
                    .await?
                }
                Decision::NeedsSource(_) if sending.is_none() => sending = Some(turn_to_send.lock().await),
                Decision::NeedsSource(theirs) => {
                    let file = remote.export(loan, theirs).await?;
                    // A refusal of its size could come while it is still being sent, and be lost.
                    let size = file.metadata().map_err(Error::io("measure a bundle"))?.len();
                    mesh.call(member, "size", Body::json(&size)).await?;
                    put("source", &file).await?
                }
            }
        }
        Err(Error::input("it keeps asking for what it was sent"))
    }

    /// Sees a loan to its end, whatever becomes of the host.
    pub(super) async fn shepherd(self: Rc<Self>, mesh: Rc<Mesh>, member: PeerId, name: String) {
        let (remote, silence) = (&self.remote, Cell::new(Some(Duration::ZERO)));
        let following = async {
            loop {
                match self.follow(&mesh, &member, &name, &silence).await {
                    Err(error) if is_passing(&error) => {
                        silence.set(silence.get().or(Some(Duration::ZERO)));
                        tokio::time::sleep(BEFORE_RECONNECTING).await
                    }
                    done => return done,
                }
            }
        };
        let ended = tokio::select! {
            followed = following => match followed {
                Err(Error::Peer(PeerError::Refused(why))) if silence.get().is_some() => remote.take_back(&name, &why, false),
                Err(error) => remote.give_up_on(&name, &error),
                Ok(()) => Ok(()),
            },
            () = self.time_out(&name, &silence) => remote.take_back(&name, "it stopped answering", true),
            never = self.keep_ordering(&mesh, &member, &name) => never,
        };
        if ended.is_err() && remote.loan(&name).is_ok() {
            remote.note(ended);
            tokio::time::sleep(BEFORE_ASKING_AGAIN).await;
            return Box::pin(self.shepherd(mesh, member, name)).await;
        }
        if mesh.call(&member, "forget", Body::json(&name)).await.is_err() {
            mesh.greet_later(member);
        }
    }

    fn beat(&self) -> Duration {
        relay::BEAT.min(self.remote.settings.borrow().limits.lease.0 / 4)
    }

    /// Counts its own naps rather than time, so that this machine's sleep is never held against the host.
    async fn time_out(&self, name: &str, silence: &Cell<Option<Duration>>) {
        let mut since_stop = Duration::ZERO;
        loop {
            let (nap, lease) = (self.beat(), self.remote.settings.borrow().limits.lease.0);
            tokio::time::sleep(nap).await;
            silence.set(silence.get().map(|so_far| so_far + nap));
            if self.remote.loan(name).and_then(|loan| self.remote.order(&loan)).is_ok_and(|order| order.stop)
            {
                since_stop += nap;
            }
            let patience = if since_stop.is_zero() { lease } else { lease.min(AFTER_A_STOP) };
            if silence.get().is_some_and(|silence| silence > patience || since_stop > LONGEST_STOP) {
                return;
            }
        }
    }

    /// `silence` is `None` while a report is being taken in, which must not be cut short.
    async fn follow(
        &self,
        mesh: &Rc<Mesh>,
        member: &PeerId,
        name: &str,
        silence: &Cell<Option<Duration>>,
    ) -> Result<()> {
        let (remote, loan, beat) = (&self.remote, self.remote.loan(name)?, self.beat());
        let (id, request) = (loan.lease.task, Body::json(&(name, loan.cursor, beat)));
        let mut feed = mesh.call(member, "follow", request).await?;
        loop {
            match feed.event(3 * beat).await? {
                Feed::Alive => {}
                Feed::Delta(text) => remote.tell(News::Said(id, Notice::Delta(text))),
                Feed::Report(report) => {
                    silence.set(None);
                    for tip in report.bundles() {
                        let fetch = async |file: &std::path::Path| {
                            Ok(mesh
                                .call(member, "bundle", Body::json(&(name, tip)))
                                .await?
                                .save(file, remote.bundle_limit())
                                .await?)
                        };
                        remote.fetch_bundle(id, tip, fetch).await?;
                    }
                    if remote.absorb(name, *report).await? {
                        return Ok(());
                    }
                }
            }
            silence.set(Some(Duration::ZERO));
        }
    }

    async fn keep_ordering<T>(&self, mesh: &Rc<Mesh>, member: &PeerId, name: &str) -> T {
        let (mut changes, mut given) = (self.remote.changes.subscribe(), Order::default());
        loop {
            let order = self.remote.loan(name).and_then(|loan| self.remote.order(&loan)).unwrap_or_default();
            if order == given || (!order.stop && order.unread.is_empty()) {
                drop(changes.changed().await);
            } else if mesh.call(member, "order", Body::json(&(name, &order))).await.is_ok() {
                given = order;
            } else {
                tokio::time::sleep(BEFORE_RECONNECTING).await;
            }
        }
    }
}
