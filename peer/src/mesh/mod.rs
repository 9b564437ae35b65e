//! The LAN mesh: HTTP over mutual TLS between machines whose keys are pinned.

mod body;
mod client;
mod pairing;
mod presence;
mod server;
mod team;
mod tls;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::rc::Rc;

use async_trait::async_trait;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub use self::body::{Body, Incoming};
use self::pairing::Invitation;
use self::presence::Contact;
pub use self::presence::{PeerState, PeerView};
use self::server::Crowd;
pub use self::team::{Card, Member, Team, check_name};
use crate::discovery::{Sighting, own_addresses};
use crate::{Error, Identity, PeerId, Result};

const USUAL_PORT: u16 = 7468;

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    /// Holds the key and the team.
    pub folder: PathBuf,
    pub name: String,
    pub role: String,
    /// The name for a team that this machine founds.
    pub team: String,
    /// `None` for every interface, on the usual port if that is free.
    pub listen: Option<String>,
    /// Where others reach this machine, if not at its own addresses.
    pub announce: Vec<String>,
    pub registry: PathBuf,
    pub multicast: bool,
    /// Empty for all.
    pub interfaces: Vec<String>,
    /// Machines that discovery cannot find.
    pub addresses: Vec<String>,
}

/// What the mesh is for. Only members reach it.
#[async_trait(?Send)]
pub trait Service {
    /// What this machine offers that member.
    fn advert(&self, to: &PeerId) -> serde_json::Value;

    /// The team, an advert or a member's state has changed.
    fn changed(&self);

    /// A member has just shown that it is there.
    fn heard_from(self: Rc<Self>, mesh: Rc<Mesh>, member: PeerId);

    /// Trouble with discovery, told once each time that it begins.
    fn log(&self, trouble: &str);

    async fn serve(self: Rc<Self>, mesh: Rc<Mesh>, from: PeerId, route: &str, body: Incoming)
    -> Result<Body>;
}

pub struct Mesh {
    pub id: PeerId,
    pub config: Config,
    bound: SocketAddr,
    service: Rc<dyn Service>,
    acceptor: TlsAcceptor,
    connector: TlsConnector,
    team: RefCell<Team>,
    contacts: RefCell<BTreeMap<PeerId, Contact>>,
    /// By where each came from.
    sightings: RefCell<BTreeMap<String, Sighting>>,
    invitations: RefCell<Vec<Invitation>>,
    members_here: Crowd<PeerId>,
    troubles: RefCell<BTreeMap<&'static str, String>>,
    /// Sent again whenever the team changes.
    closed: watch::Sender<bool>,
}

/// An address as typed, with the usual port if it has none.
fn with_port(address: &str) -> String {
    match address.trim() {
        address if let Ok(ip) = address.parse::<IpAddr>() => SocketAddr::new(ip, USUAL_PORT).to_string(),
        address if address.contains(':') => address.into(),
        host => format!("{host}:{USUAL_PORT}"),
    }
}

async fn listen(address: Option<&str>) -> Result<TcpListener> {
    let bound = match address {
        Some(address) => TcpListener::bind(with_port(address)).await,
        None => match TcpListener::bind(("0.0.0.0", USUAL_PORT)).await {
            Err(_) => TcpListener::bind(("0.0.0.0", 0)).await,
            usual => usual,
        },
    };
    let place = address.unwrap_or("this machine");
    bound.map_err(|error| {
        Error::Refused(format!("cannot listen on {place}: {error}; give --listen another ADDRESS:PORT"))
    })
}

impl Mesh {
    /// Opens the port and begins to look for others. It all goes on until `close`.
    pub async fn start(config: Config, service: Rc<dyn Service>) -> Result<Rc<Self>> {
        Card { name: config.name.clone(), role: config.role.clone(), addresses: config.announce.clone() }
            .check()?;
        check_name(&config.team)?;
        let listener = listen(config.listen.as_deref()).await?;
        let identity = Identity::open(&config.folder)?;
        let (acceptor, connector) = tls::endpoints(&identity).map_err(Error::local)?;
        let mesh = Rc::new(Self {
            id: identity.id(),
            bound: listener.local_addr().map_err(Error::local)?,
            team: Team::load(&config.folder)?.into(),
            config,
            service,
            acceptor,
            connector,
            contacts: RefCell::default(),
            sightings: RefCell::default(),
            invitations: RefCell::default(),
            members_here: Crowd::new(),
            troubles: RefCell::default(),
            closed: watch::Sender::new(false),
        });
        mesh.change_team(|team| {
            if team.members.is_empty() && team.revoked.is_empty() {
                team.name.clone_from(&mesh.config.team);
            }
            Ok(())
        })?;
        mesh.spawn(mesh.clone().accept(listener));
        mesh.spawn(mesh.clone().keep_pinging());
        mesh.spawn(mesh.clone().keep_registry());
        if mesh.config.multicast && !mesh.bound.ip().is_loopback() {
            mesh.spawn(mesh.clone().keep_multicast());
        }
        Ok(mesh)
    }

    /// Returns once the port and every connection are closed.
    pub async fn close(&self) {
        self.closed.send_replace(true);
        self.closed.closed().await;
    }

    /// Runs `work` for no longer than the mesh is open.
    pub fn spawn(&self, work: impl Future<Output = ()> + 'static) {
        let mut closed = self.closed.subscribe();
        tokio::task::spawn_local(async move {
            tokio::select! { biased; _ = closed.wait_for(|closed| *closed) => {}, () = work => {} }
        });
    }

    fn spawn_until_revoked(self: &Rc<Self>, peer: PeerId, work: impl Future<Output = ()> + 'static) {
        let (mesh, mut changes) = (self.clone(), self.closed.subscribe());
        self.spawn(async move {
            let revoked = changes.wait_for(|_| mesh.team.borrow().revoked.contains(&peer));
            tokio::select! { biased; _ = revoked => {}, () = work => {} }
        });
    }

    pub fn card(&self) -> Card {
        let mut addresses: Vec<_> = self.config.announce.iter().map(|address| with_port(address)).collect();
        if addresses.is_empty() {
            addresses = own_addresses(self.bound, &self.config.interfaces);
        }
        Card { name: self.config.name.clone(), role: self.config.role.clone(), addresses }
    }

    pub fn team(&self) -> Team {
        self.team.borrow().clone()
    }

    pub fn name_of(&self, id: &PeerId) -> String {
        self.team.borrow().name_of(id)
    }

    pub fn is_member(&self, id: &PeerId) -> bool {
        self.team.borrow().members.contains_key(id)
    }

    fn refuse_if_revoked(&self) -> Result<()> {
        if self.team.borrow().revoked.contains(&self.id) {
            Err(Error::refused(team::REVOKED))
        } else {
            Ok(())
        }
    }

    /// A change counts only once it is on disk.
    fn change_team(&self, change: impl FnOnce(&mut Team) -> Result<()>) -> Result<()> {
        let mut team = self.team();
        change(&mut team)?;
        if team != *self.team.borrow() {
            team.save(&self.config.folder)?;
            self.team.replace(team);
            self.closed.send_modify(|_| {});
            self.service.changed();
        }
        Ok(())
    }

    /// Cuts its connections, and tells every member in reach, who tell the others. Revoking this machine
    /// is how it leaves. Returns the names of those who could not be told yet.
    pub async fn revoke(self: &Rc<Self>, id: &PeerId) -> Result<Vec<String>> {
        self.change_team(|team| {
            team.members.remove(id);
            team.revoked.insert(id.clone());
            Ok(())
        })?;
        Ok(self.tell_all().await)
    }

    /// Like `greet_all`, but waits. Returns the names of those who did not answer.
    pub async fn tell_all(self: &Rc<Self>) -> Vec<String> {
        let team = self.team();
        let told = team
            .members
            .iter()
            .map(async |(id, member)| self.ping(id).await.err().map(|_| member.card.name.clone()));
        futures_util::future::join_all(told).await.into_iter().flatten().collect()
    }

    fn note_trouble(&self, part: &'static str, trouble: Option<String>) {
        let Some(trouble) = trouble else { return drop(self.troubles.borrow_mut().remove(part)) };
        let trouble = format!("discovery through {part} fails: {trouble}");
        if self.troubles.borrow_mut().insert(part, trouble.clone()).is_none() {
            self.service.log(&trouble);
        }
    }

    pub fn troubles(&self) -> Vec<String> {
        self.troubles.borrow().values().cloned().collect()
    }
}
