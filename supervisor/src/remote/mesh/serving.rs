//! What members may ask of this machine. Each can reach only its own tasks.

use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use midwatch_isolation::GitError;
use midwatch_peer::{Body, Error as PeerError, Incoming, Mesh, PeerId, Service};
use midwatch_protocol::On;
use midwatch_providers::{Fault, FaultKind};

use super::{Decision, Feed, Grant, Neighbours, Proposal, Queueing};
use crate::remote::relay::{self, BACKLOG, BEAT, Call};
use crate::remote::wire::Order;
use crate::{Error, Result, log};

/// How long a slot is kept for a member that sends nothing.
const GRANT_LASTS: Duration = Duration::from_secs(30);
const SMALL: usize = 64 << 10;
/// When a model that is not lent just now is asked for again.
const WHILE_CLOSED: Duration = Duration::from_secs(300);

#[async_trait(?Send)]
impl Service for Neighbours {
    fn advert(&self, to: &PeerId) -> serde_json::Value {
        let lending = self.host.lending().filter(|lending| lending.is_for(to.as_str()));
        serde_json::json!(lending.map(|lending| lending.advert()))
    }

    fn changed(&self) {
        self.remote.changes.send_replace(());
        let Ok(mesh) = self.mesh() else { return };
        let is_member = |owner: &String| owner.clone().try_into().is_ok_and(|owner| mesh.is_teammate(&owner));
        let strangers =
            self.host.visits().unwrap_or_default().into_iter().filter(|visit| !is_member(&visit.owner));
        strangers.for_each(|visit| self.remote.note(self.host.forget(visit)));
    }

    fn heard_from(self: Rc<Self>, mesh: Rc<Mesh>, member: PeerId) {
        mesh.clone().spawn(async move {
            drop(self.deliver_mail(&mesh, &member).await);
            drop(self.drop_unwanted(&mesh, &member).await);
        });
    }

    fn log(&self, trouble: &str) {
        log::write(&self.remote.home.paths, trouble);
    }

    async fn serve(
        self: Rc<Self>,
        mesh: Rc<Mesh>,
        from: PeerId,
        route: &str,
        body: Incoming,
    ) -> midwatch_peer::Result<Body> {
        self.route(mesh, from, route, body).await.map_err(|error| match error {
            Error::Peer(error) => error,
            Error::Git(GitError::BadBundle(_)) => PeerError::refused(error),
            error if error.is_bad_input() => PeerError::refused(error),
            error => PeerError::local(error),
        })
    }
}

fn lapsed() -> Error {
    Error::Failed("the slot was not used in time".into())
}

impl Neighbours {
    async fn route(
        self: Rc<Self>,
        mesh: Rc<Mesh>,
        from: PeerId,
        route: &str,
        body: Incoming,
    ) -> Result<Body> {
        let (host, remote, owner) = (&self.host, &self.remote, from.as_str());
        let (route, grant) =
            route.split_once('/').map_or((route, 0), |(route, grant)| (route, grant.parse().unwrap_or(0)));
        match route {
            "slot" => return Ok(self.queue_for_slot(&mesh, from)),
            "offer" => return Ok(Body::json(&self.decide(&from, body).await?)),
            "size" => {
                if body.json_within::<u64>(SMALL).await? > remote.bundle_limit() {
                    return Err(Error::input("the repository is over its limit, mesh.max_bundle_mb"));
                }
            }
            "source" => {
                let source =
                    self.with_grant(&from, grant, |grant| grant.source.clone())?.ok_or_else(lapsed)?;
                let file = remote.scratch_file()?;
                body.save(&file, remote.bundle_limit()).await?;
                host.receive_source(owner, &source, &file).await?;
            }
            "checkpoint" => {
                let file = self.with_grant(&from, grant, |_| remote.scratch_file())??;
                body.save(&file, remote.bundle_limit()).await?;
                self.with_grant(&from, grant, |grant| grant.checkpoint = Some(file))?;
            }
            "follow" => {
                let (name, after, beat): (String, u64, Duration) = body.json_within(SMALL).await?;
                return self.feed(&mesh, host.visit(owner, &name)?, after, beat.clamp(BEAT / 50, BEAT));
            }
            "bundle" => {
                let (name, tip): (String, String) = body.json_within(SMALL).await?;
                return Ok(Body::file(&host.bundle(&host.visit(owner, &name)?, &tip)?)?);
            }
            "order" => {
                let (name, order): (String, Order) = body.json().await?;
                host.obey(host.visit(owner, &name)?, &order)?;
            }
            "forget" => {
                let name: String = body.json_within(SMALL).await?;
                host.visit(owner, &name).map_or(Ok(()), |visit| host.forget(visit))?;
            }
            "unwanted" => {
                let mut names: Vec<String> = body.json_within(16 * SMALL).await?;
                names.retain(|name| self.loan_to(&from, name).is_err_and(|error| error.is_bad_input()));
                return Ok(Body::json(&names));
            }
            "pay" => return self.pay(&mesh, &from, body).await,
            "model" => return self.lend_model(&mesh, from, body).await,
            "letter" => remote.store.receive_letter(
                owner,
                &body.json_within(2 * SMALL).await?,
                jiff::Timestamp::now(),
            )?,
            _ => {
                return Err(Error::input("it knows no such request; run the same midwatch on both machines"));
            }
        }
        Ok(Body::json(&()))
    }

    fn loan_to(&self, member: &PeerId, name: &str) -> Result<()> {
        let is_theirs = self.remote.loan(name)?.holder == On::Peer(member.as_str().into());
        if is_theirs { Ok(()) } else { Err(Error::input("that task is another machine's")) }
    }

    fn with_grant<T>(&self, member: &PeerId, number: u64, work: impl FnOnce(&mut Grant) -> T) -> Result<T> {
        let mut grants = self.grants.borrow_mut();
        grants.get_mut(&number).filter(|grant| grant.member == *member).map(work).ok_or_else(lapsed)
    }

    fn queue_for_slot(self: Rc<Self>, mesh: &Mesh, member: PeerId) -> Body {
        let (events, body) = Body::events(1);
        mesh.spawn(async move {
            let is_welcome = || self.host.lending().is_some_and(|lending| lending.is_for(member.as_str()));
            let waiting = async {
                while is_welcome() {
                    let why = self.host.room().err().unwrap_or("its slots are taken".into());
                    drop(events.try_send(Queueing::Waiting(why)));
                    tokio::select! { () = events.closed() => break, () = tokio::time::sleep(BEAT) => {} }
                }
            };
            let turn = self.host.slots.wait(member.as_str());
            let slot =
                tokio::select! { biased; slot = turn, if is_welcome() => slot, () = waiting => return };
            let number = fastrand::u64(1..);
            self.grants.borrow_mut().insert(number, Grant { member, slot, source: None, checkpoint: None });
            let held = async {
                drop(events.send(Queueing::Granted(number)).await);
                events.closed().await
            };
            drop(tokio::time::timeout(GRANT_LASTS, held).await);
            self.grants.borrow_mut().remove(&number);
        });
        body
    }

    async fn decide(&self, from: &PeerId, body: Incoming) -> Result<Decision> {
        let (host, owner) = (&self.host, from.as_str());
        // Only a member that was given a slot can make us read this much.
        if self.grants.borrow().values().all(|grant| grant.member != *from) {
            return Err(lapsed());
        }
        let Proposal { grant, offer } = body.json().await?;
        let has_checkpoint = self.with_grant(from, grant, |grant| {
            grant.source.clone_from(&offer.source);
            grant.checkpoint.is_some()
        })?;
        if let Some(source) = &offer.source
            && let Some(ours) = host.lacks(owner, source).await?
        {
            return Ok(Decision::NeedsSource(ours));
        }
        if offer.checkpoint.is_some() && !has_checkpoint {
            return Ok(Decision::NeedsCheckpoint);
        }
        host.why_closed().map_or(Ok(()), |why| Err(Error::Failed(why)))?;
        let Some(payment) = host.consider(owner, &offer)? else { return Ok(Decision::NobodyPays) };
        let Grant { slot, checkpoint, .. } = self.grants.borrow_mut().remove(&grant).ok_or_else(lapsed)?;
        host.admit(owner, offer, payment, checkpoint.as_deref(), slot).map(|_| Decision::Taken)
    }

    fn feed(
        &self,
        mesh: &Mesh,
        visit: crate::remote::host::Visit,
        mut after: u64,
        beat: Duration,
    ) -> Result<Body> {
        let ((events, body), host) = (Body::events(2), self.host.clone());
        let (mut progress, mut deltas) = (host.progress.subscribe(), host.deltas.subscribe());
        progress.mark_changed();
        mesh.spawn(async move {
            let mut beats = tokio::time::interval(beat);
            beats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            loop {
                let event = tokio::select! {
                    _ = progress.changed() => match host.report(&visit.owner, &visit.name, after) {
                        Ok(Some(report)) => {
                            after = report.upto;
                            if report.ending.is_some() {
                                return drop(events.send(Feed::Report(report.into())).await);
                            }
                            progress.mark_changed();
                            Feed::Report(report.into())
                        }
                        Ok(None) => continue,
                        Err(_) => return,
                    },
                    Ok((task, text)) = deltas.recv() => if task == visit.task { Feed::Delta(text) } else { continue },
                    _ = beats.tick() => Feed::Alive,
                };
                if events.send(event).await.is_err() {
                    return;
                }
            }
        });
        Ok(body)
    }

    async fn pay(&self, mesh: &Mesh, from: &PeerId, body: Incoming) -> Result<Body> {
        let (name, after, call): (String, u64, Call) = body.json().await?;
        self.loan_to(from, &name)?;
        let ((pieces, body), remote) = (Body::events(BACKLOG), self.remote.clone());
        mesh.spawn(async move { relay::answer(&pieces, remote.pay_for(&name, after, call, &pieces)).await });
        Ok(body)
    }

    async fn lend_model(&self, mesh: &Mesh, from: PeerId, body: Incoming) -> Result<Body> {
        let lending = self
            .host
            .lending()
            .filter(|lending| lending.is_for(from.as_str()) && !lending.local_models.is_empty());
        let lending = lending.ok_or_else(|| Error::input("it lends you no model"))?;
        let (call, host) = (body.json::<Call>().await?, self.host.clone());
        if lending.local_models.iter().all(|facts| facts.name != call.model) {
            return Err(Error::input("it does not lend that model"));
        }
        let (pieces, body) = Body::events(BACKLOG);
        mesh.spawn(async move {
            let made = async {
                match host.why_closed() {
                    Some(why) => Err(Fault {
                        retry_after: Some(WHILE_CLOSED),
                        ..Fault::new(FaultKind::UsageWindow, why)
                    }),
                    None => host.models.call(&host.remote, &lending, from.as_str(), call, &pieces).await,
                }
            };
            tokio::select! { () = relay::answer(&pieces, made) => {}, () = pieces.closed() => {} }
        });
        Ok(body)
    }

    /// Ends the guests whose owner took them back while it could not reach us.
    async fn drop_unwanted(&self, mesh: &Rc<Mesh>, owner: &PeerId) -> Result<()> {
        let theirs =
            self.host.visits()?.into_iter().filter(|visit| visit.owner == owner.as_str() && !visit.forgotten);
        let names: Vec<_> = theirs.map(|visit| visit.name).collect();
        if names.is_empty() {
            return Ok(());
        }
        let unwanted: Vec<String> =
            mesh.call(owner, "unwanted", Body::json(&names)).await?.json_within(16 * SMALL).await?;
        unwanted
            .iter()
            .flat_map(|name| self.host.visit(owner.as_str(), name))
            .try_for_each(|visit| self.host.forget(visit))
    }
}
