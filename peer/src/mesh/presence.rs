//! Who is there: discovery, the ping each minute, and the news of the team that travels with it.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::client::CONNECT;
use super::team::Roster;
use super::{Body, Card, Incoming, Mesh, with_port};
use crate::discovery::Sighting;
use crate::discovery::multicast::Multicast;
use crate::discovery::registry::{HEARTBEAT, Registry};
use crate::error::within;
use crate::{Error, PROTOCOL, PeerId, Result};

const PING_EVERY: Duration = Duration::from_secs(60);
const MAX_HELLO: usize = 2 << 20;
const MAX_ADVERT: usize = 32 << 10;
const MAX_SIGHTINGS: usize = 1024;
/// Lets a burst of changes to the registry be read at once.
const SETTLE: Duration = Duration::from_millis(200);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PeerState {
    /// In sight, and not a member.
    Discovered,
    /// A member that has not been tried yet.
    Joined,
    Active,
    Offline,
}

#[derive(Debug, Clone, Serialize)]
pub struct PeerView {
    pub name: String,
    pub id: PeerId,
    pub state: PeerState,
    pub joined: bool,
    pub role: String,
    pub addresses: Vec<String>,
    pub problem: Option<String>,
}

/// What is known of a member since this process started.
#[derive(Default)]
pub(super) struct Contact {
    /// The address that last led to it.
    pub address: Option<String>,
    /// Where its last call came from.
    called_from: Option<(String, Instant)>,
    last_ping: Option<Result<()>>,
    cannot_reach_us: bool,
}

#[derive(Serialize, Deserialize)]
struct Hello {
    card: Card,
    port: u16,
    advert: serde_json::Value,
    roster: Roster,
    cannot_reach_you: bool,
}

impl Mesh {
    pub(super) fn contact<T>(&self, id: &PeerId, change: impl FnOnce(&mut Contact) -> T) -> T {
        change(self.contacts.borrow_mut().entry(id.clone()).or_default())
    }

    pub fn state_of(&self, id: &PeerId) -> PeerState {
        self.contact(id, |contact| match contact.last_ping {
            None => PeerState::Joined,
            Some(Ok(())) => PeerState::Active,
            Some(Err(_)) => PeerState::Offline,
        })
    }

    /// Whether it is a member, and did not answer the last ping by saying that this machine was revoked.
    pub fn is_teammate(&self, id: &PeerId) -> bool {
        let says_revoked = |contact: &mut Contact| matches!(&contact.last_ping, Some(Err(Error::Refused(why))) if why == super::team::REVOKED);
        self.is_member(id) && !self.contact(id, says_revoked)
    }

    pub(super) fn sightings(&self) -> Vec<Sighting> {
        self.sightings.borrow().values().cloned().collect()
    }

    /// The likeliest first.
    pub(super) fn addresses_of(&self, id: &PeerId) -> Vec<String> {
        let mut all: Vec<String> = self.contact(id, |contact| {
            contact
                .address
                .iter()
                .chain(contact.called_from.iter().map(|(address, _)| address))
                .cloned()
                .collect()
        });
        let seen = self.sightings.borrow();
        let team = self.team.borrow();
        let hinted = seen.values().filter(|seen| seen.id == *id).flat_map(|seen| &seen.addresses);
        let own_word = team.members.get(id).into_iter().flat_map(|member| &member.card.addresses);
        for address in own_word.chain(hinted).take(64) {
            if !all.contains(address) {
                all.push(address.clone());
            }
        }
        all
    }

    pub fn peers(&self) -> Vec<PeerView> {
        let mut all = BTreeMap::new();
        for Sighting { id, name, protocol, addresses } in self.sightings() {
            let problem =
                (protocol != PROTOCOL).then(|| format!("it speaks mesh protocol {protocol}, not {PROTOCOL}"));
            let (state, role) = (PeerState::Discovered, String::new());
            all.insert(id.clone(), PeerView { name, id, state, joined: false, role, addresses, problem });
        }
        for (id, member) in self.team().members {
            let problem = self.contact(&id, |contact| match (&contact.last_ping, &contact.called_from) {
                (Some(Err(error @ Error::Unreachable(_))), Some((_, at)))
                    if at.elapsed() < 2 * PING_EVERY =>
                {
                    Some(format!("it reached this machine lately, but cannot be reached from here: {error}"))
                }
                (Some(Err(error)), _) => Some(error.to_string()),
                _ => contact
                    .cannot_reach_us
                    .then(|| "it cannot reach this machine; check the firewall here".into()),
            });
            let Card { name, role, .. } = member.card;
            let (state, addresses) = (self.state_of(&id), self.addresses_of(&id));
            all.insert(id.clone(), PeerView { name, id, state, joined: true, role, addresses, problem });
        }
        let mut all: Vec<_> = all.into_values().collect();
        all.sort_by_key(|peer| (!peer.joined, peer.name.to_lowercase()));
        all
    }

    fn hello(&self, to: &PeerId) -> Body {
        let cannot_reach_you = self.state_of(to) == PeerState::Offline;
        let (card, advert, roster) = (self.card(), self.service.advert(to), self.team.borrow().roster());
        Body::json(&Hello { card, port: self.bound.port(), advert, roster, cannot_reach_you })
    }

    fn hear(self: &Rc<Self>, from: &PeerId, hello: Hello) -> Result<()> {
        let Hello { card, advert, roster, cannot_reach_you, .. } = hello;
        card.check()?;
        if advert.to_string().len() > MAX_ADVERT || !self.is_member(from) {
            return Err(Error::refused("its greeting is too long, or it was revoked"));
        }
        let before = self.team();
        self.contact(from, |contact| contact.cannot_reach_us = cannot_reach_you);
        self.change_team(|team| {
            team.members.insert(from.clone(), super::Member { card, advert });
            team.merge(&self.id, roster);
            Ok(())
        })?;
        let after = self.team();
        let passes_on = after.revoked.len() > before.revoked.len();
        for id in after.members.keys().filter(|id| passes_on || !before.members.contains_key(id)) {
            self.greet_later(id.clone());
        }
        self.service.clone().heard_from(self.clone(), from.clone());
        Ok(())
    }

    pub(super) async fn answer_hello(
        self: &Rc<Self>,
        from: &PeerId,
        ip: IpAddr,
        body: Incoming,
    ) -> Result<Body> {
        let hello: Hello = body.json_within(MAX_HELLO).await?;
        let address = SocketAddr::new(ip.to_canonical(), hello.port).to_string();
        self.contact(from, |contact| contact.called_from = Some((address, Instant::now())));
        self.hear(from, hello)?;
        if self.state_of(from) != PeerState::Active {
            self.greet_later(from.clone());
        }
        Ok(self.hello(from))
    }

    /// Exchanges news with a member, and returns how long that took.
    pub async fn ping(self: &Rc<Self>, id: &PeerId) -> Result<Duration> {
        let started = Instant::now();
        let exchange = async { self.call(id, "hello", self.hello(id)).await?.json_within(MAX_HELLO).await };
        let answer = within(CONNECT, exchange).await;
        let (was, was_teammate) = (self.state_of(id), self.is_teammate(id));
        self.contact(id, |contact| contact.last_ping = Some(answer.as_ref().map(drop).map_err(Error::clone)));
        if (self.state_of(id), self.is_teammate(id)) != (was, was_teammate) {
            self.service.changed();
            // Our greeting said that it was out of reach, which is no longer so.
            if was == PeerState::Offline && answer.is_ok() {
                self.greet_later(id.clone());
            }
        }
        self.hear(id, answer?).map(|()| started.elapsed())
    }

    pub fn greet_later(self: &Rc<Self>, id: PeerId) {
        let mesh = self.clone();
        self.spawn(async move { drop(mesh.ping(&id).await) });
    }

    /// Tells every member of a change to the team or to this machine.
    pub fn greet_all(self: &Rc<Self>) {
        self.team().members.into_keys().for_each(|id| self.greet_later(id));
    }

    pub(super) async fn keep_pinging(self: Rc<Self>) {
        loop {
            self.greet_all();
            for address in self.config.addresses.iter().map(|address| with_port(address)) {
                let mesh = self.clone();
                self.spawn(async move {
                    let addresses = vec![address.clone()];
                    let found = mesh.connect_to_any(&addresses, &|_| true).await.ok().map(|connection| {
                        Sighting { id: connection.peer, name: address.clone(), protocol: PROTOCOL, addresses }
                    });
                    mesh.sight(format!("address {address}"), found);
                });
            }
            tokio::time::sleep(PING_EVERY).await;
        }
    }

    fn sight(self: &Rc<Self>, source: String, sighting: Option<Sighting>) {
        let mut seen = self.sightings.borrow_mut();
        let Some(sighting) = sighting.filter(|sighting| sighting.id != self.id) else {
            return drop(seen.remove(&source));
        };
        if seen.len() < MAX_SIGHTINGS || seen.contains_key(&source) {
            let is_news = seen.insert(source, sighting.clone()).as_ref() != Some(&sighting);
            if is_news && self.is_member(&sighting.id) {
                self.greet_later(sighting.id);
            }
        }
    }

    fn own_sighting(&self) -> Sighting {
        let Card { name, addresses, .. } = self.card();
        Sighting { id: self.id.clone(), name, protocol: PROTOCOL, addresses }
    }

    pub(super) async fn keep_registry(self: Rc<Self>) {
        let mut registry = Some(Registry::new(&self.config.registry, &self.id));
        let mut next_beat = Instant::now();
        while let Some(mut folder) = registry.take() {
            let beat = (Instant::now() >= next_beat).then(|| self.own_sighting());
            if beat.is_some() {
                next_beat = Instant::now() + HEARTBEAT;
            }
            // A shared folder can hang.
            let work = move || (beat.map(|own| folder.beat(&own)), folder.scan(), folder);
            let Ok((written, found, folder)) = tokio::task::spawn_blocking(work).await else { return };
            if let Some(written) = written {
                self.note_trouble("the registry folder", written.err().map(|error| error.to_string()));
            }
            let source = |id: &PeerId| format!("registry {}", id.as_str());
            let is_gone =
                |key: &String, id: &PeerId| *key == source(id) && found.iter().all(|seen| seen.id != *id);
            self.sightings.borrow_mut().retain(|key, seen| !is_gone(key, &seen.id));
            found.into_iter().for_each(|seen| self.sight(source(&seen.id), Some(seen)));
            tokio::select! {
                () = folder.touched.notified() => tokio::time::sleep(SETTLE).await,
                () = tokio::time::sleep_until(next_beat.into()) => {}
            }
            registry = Some(folder);
        }
    }

    pub(super) async fn keep_multicast(self: Rc<Self>) {
        loop {
            let failure =
                self.listen_to_multicast().await.err().map_or("it stopped".into(), |error| error.to_string());
            self.note_trouble("multicast", Some(failure));
            tokio::time::sleep(PING_EVERY).await;
        }
    }

    async fn listen_to_multicast(self: &Rc<Self>) -> mdns_sd::Result<()> {
        let (mut multicast, mut announced) = (Multicast::start(&self.config.interfaces)?, None);
        let mut checks = tokio::time::interval(HEARTBEAT);
        checks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        self.note_trouble("multicast", None);
        loop {
            tokio::select! {
                record = multicast.next() => match record {
                    Some((name, sighting)) => self.sight(name, sighting),
                    None => return Ok(()),
                },
                _ = checks.tick() => {
                    let own = self.own_sighting();
                    if announced.replace(own.clone()).as_ref() != Some(&own) {
                        multicast.announce(&own)?;
                    }
                }
            }
        }
    }
}
