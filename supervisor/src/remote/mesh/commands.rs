//! What the owner of this machine can ask of the mesh.

use std::rc::Rc;
use std::time::Duration;

use midwatch_peer::PeerId;
use midwatch_protocol::{On, PeerOp, Profile, one_line};
use midwatch_queue::Letter;
use serde_json::{Value, json};

use super::{Neighbours, Sharing};
use crate::remote::lending::Lending;
use crate::remote::origin::Loan;
use crate::remote::pool::Pools;
use crate::remote::{Advert, Asked, MESH, Membership, News, mesh_folder};
use crate::{Error, Result};

/// Lets the owners of evicted guests hear of it before the connections close.
const FAREWELL: Duration = Duration::from_millis(500);
const LONGEST_INVITATION: Duration = Duration::from_secs(7 * 86_400);

impl Neighbours {
    pub async fn apply(self: &Rc<Self>, asked: Asked, pools: &Pools) -> Result<Value> {
        let Asked { op, author, ticket, env, secrets } = asked;
        match op {
            PeerOp::Pool(op) => return pools.apply(*op, env, &secrets).await,
            PeerOp::Status => {}
            PeerOp::Share(profile) => self.share(profile).await?,
            PeerOp::Disconnect => self.disconnect().await?,
            PeerOp::Leave => self.leave().await?,
            PeerOp::Invite(lasts) if lasts.0.is_zero() || lasts.0 > LONGEST_INVITATION => {
                return Err(Error::input("an invitation lasts for up to 7d"));
            }
            PeerOp::Invite(lasts) => {
                return Ok(json!({ "code": self.mesh()?.invite(lasts.0)?, "lasts": lasts }));
            }
            PeerOp::Join { code, address, profile } => {
                let was_off = self.mesh().is_err();
                self.share(profile).await?;
                let joined = self.mesh()?.join(&code, address.as_deref()).await;
                if joined.is_err() && was_off {
                    self.disconnect().await?;
                }
                joined?;
            }
            PeerOp::Revoke(name) => {
                let mesh = self.mesh()?;
                let member = mesh.team().find(&name)?.0.clone();
                return Ok(json!({ "revoked": member, "not_told_yet": mesh.revoke(&member).await? }));
            }
            PeerOp::Lend { terms, members } => {
                let team = self.mesh()?.team();
                let members = members
                    .iter()
                    .map(|name| Ok(team.find(name)?.0.as_str().to_owned()))
                    .collect::<Result<_>>()?;
                self.lend(Some(Lending::new(&self.remote, terms, members, env, &secrets).await?))?;
                self.mesh()?.tell_all().await;
            }
            PeerOp::Reclaim => self.lend(None)?,
            PeerOp::Ping(name) => {
                let mesh = self.mesh()?;
                let member = mesh.team().find(&name)?.0.clone();
                let took =
                    mesh.ping(&member).await.map_err(|error| Error::Failed(format!("{name}: {error}")))?;
                return Ok(
                    json!({ "name": mesh.name_of(&member), "milliseconds": took.as_micros() as f64 / 1000.0 }),
                );
            }
            PeerOp::Send { to, text } => {
                let letter = Letter { stamp: ticket, author: one_line(&author.to_string(), 40), text };
                return self.send_letter(to.as_deref(), letter).await;
            }
            PeerOp::Inbox { all } => return self.inbox(all),
        }
        self.status()
    }

    async fn share(self: &Rc<Self>, new: Profile) -> Result<()> {
        let Sharing { profile: old, lending } = self.sharing()?;
        let profile = Profile {
            name: new.name.or(old.name),
            role: new.role.or(old.role),
            team: new.team.clone().or(old.team),
            listen: new.listen.or(old.listen),
        };
        let team = midwatch_peer::Team::load(&mesh_folder(&self.remote.home.paths))?;
        if !team.members.is_empty() && new.team.is_some_and(|name| name != team.name) {
            return Err(Error::Input(format!(
                "this machine is in {}; `midwatch peer leave` comes before a new team",
                team.name
            )));
        }
        if let Err(error) = self.start(&profile).await {
            return self.share_as_stored().await.and(Err(error));
        }
        let store = &self.remote.store;
        Ok(store.write_durably(|| {
            store.put_record(MESH, &Sharing { profile, lending })?;
            store.put_record(MESH, &Membership {})
        })?)
    }

    fn lend(&self, lending: Option<Lending>) -> Result<()> {
        let (store, sharing) = (&self.remote.store, Sharing { lending, ..self.sharing()? });
        store.write_durably(|| store.put_record(MESH, &sharing))?;
        let is_reclaimed = sharing.lending.is_none();
        self.host.set_lending(sharing.lending)?;
        self.mesh().iter().filter(|_| is_reclaimed).for_each(|mesh| mesh.greet_all());
        Ok(())
    }

    async fn disconnect(&self) -> Result<()> {
        let (remote, had_guests) = (&self.remote, self.host.guests() > 0);
        self.lend(None)?;
        if had_guests {
            tokio::time::sleep(FAREWELL).await;
        }
        self.close().await;
        self.failure.take();
        for loan in remote.store.records::<Loan>()?.iter().filter(|loan| matches!(loan.holder, On::Peer(_))) {
            remote.take_back(&loan.name, "the mesh was turned off here", false)?;
        }
        remote.store.write_durably(|| remote.store.drop_record::<Membership>(MESH))?;
        remote.tell(News::Moved);
        Ok(())
    }

    /// The team is told to forget this machine's key, and so does this machine.
    async fn leave(&self) -> Result<()> {
        if let Ok(mesh) = self.mesh() {
            mesh.revoke(&mesh.id).await?;
        }
        self.disconnect().await?;
        self.host.visits()?.into_iter().try_for_each(|visit| self.host.forget(visit))?;
        let mut sharing = self.sharing()?;
        sharing.profile.team = None;
        self.remote.store.put_record(MESH, &sharing)?;
        midwatch_isolation::remove_tree(&mesh_folder(&self.remote.home.paths))
            .map_err(Error::io("remove the key"))
    }

    fn status(&self) -> Result<Value> {
        let Ok(mesh) = self.mesh() else {
            return Ok(
                json!({ "on": false, "peers": [], "troubles": Vec::from_iter(self.failure.borrow().clone()) }),
            );
        };
        let (card, team) = (mesh.card(), mesh.team());
        let lending = match self.host.lending() {
            Some(lending) => {
                let members = lending
                    .members
                    .iter()
                    .flat_map(|id| PeerId::try_from(id.clone()))
                    .map(|id| team.name_of(&id));
                let mut shown = self.host.summary(&lending)?;
                shown["for"] = members.collect();
                shown
            }
            None => Value::Null,
        };
        let peers = mesh.peers().into_iter().map(|peer| {
            let (mut shown, advert) = (json!(peer), team.members.get(&peer.id).and_then(Advert::of));
            shown["lends"] = json!(advert.map(|Advert { slots, labels, network, models, pays }| {
                let short = |name: &str| name.split_once('/').map_or(name, |(_, short)| short).to_owned();
                let models: Vec<_> = models.iter().map(|facts| format!("peer/{}/{}", peer.name, short(&facts.name))).collect();
                json!({ "slots": slots, "labels": labels, "network": network, "models": models, "pays": pays })
            }));
            shown
        });
        Ok(json!({
            "on": true, "name": card.name, "id": mesh.id, "role": card.role, "team": team.name, "addresses": card.addresses,
            "lending": lending, "troubles": mesh.troubles(), "peers": peers.collect::<Vec<_>>(),
        }))
    }
}
