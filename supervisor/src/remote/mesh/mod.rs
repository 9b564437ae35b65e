//! Remote tasks, lent models and mail over the LAN mesh.

mod borrowing;
mod commands;
mod mail;
mod serving;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use midwatch_peer::{Body, Config, Mesh, PeerId};
use midwatch_protocol::{ModelFacts, On, Profile, TaskId, Turn};
use midwatch_providers::Fault;
use midwatch_queue::Record;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::fair;
use super::host::Host;
use super::lending::Lending;
use super::origin::Loan;
use super::relay::{self, Call, Piece, Pieces};
use super::wire::{Offer, Report};
use super::{MESH, Membership, Remote, mesh_folder};
use crate::{Error, Result};

const AFTER_A_FAILED_START: Duration = Duration::from_secs(30);

#[derive(Default, Serialize, Deserialize)]
struct Sharing {
    profile: Profile,
    lending: Option<Lending>,
}

impl Record for Sharing {
    const KIND: &'static str = "sharing";
}

/// Events while a slot is asked for.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Queueing {
    Waiting(String),
    Granted(u64),
}

#[derive(Serialize, Deserialize)]
struct Proposal {
    grant: u64,
    offer: Offer,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Decision {
    Taken,
    /// With the commits that it has.
    NeedsSource(Vec<String>),
    NeedsCheckpoint,
    NobodyPays,
}

/// Events while a task is followed.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Feed {
    Report(Box<Report>),
    Delta(String),
    Alive,
}

/// A slot that is kept for a member while it sends what its task needs.
struct Grant {
    member: PeerId,
    slot: fair::Turn,
    source: Option<super::wire::Source>,
    checkpoint: Option<tempfile::TempPath>,
}

pub struct Neighbours {
    remote: Rc<Remote>,
    pub host: Rc<Host>,
    mesh: RefCell<Option<Rc<Mesh>>>,
    /// Why the mesh is not running though it is on.
    failure: RefCell<Option<String>>,
    switching: Mutex<()>,
    /// The members that are being asked for a slot, with what each last said.
    asking: RefCell<BTreeMap<PeerId, String>>,
    /// A repository is sent to a member once, however many tasks need it.
    sending: RefCell<BTreeMap<PeerId, Rc<Mutex<()>>>>,
    grants: RefCell<BTreeMap<u64, Grant>>,
    mailing: RefCell<BTreeMap<PeerId, Rc<Mutex<()>>>>,
}

impl Neighbours {
    pub async fn open(remote: &Rc<Remote>) -> Result<Rc<Self>> {
        let this = Rc::new(Self {
            remote: remote.clone(),
            host: Host::open(remote, MESH)?,
            mesh: RefCell::default(),
            failure: RefCell::default(),
            switching: Mutex::default(),
            asking: RefCell::default(),
            sending: RefCell::default(),
            grants: RefCell::default(),
            mailing: RefCell::default(),
        });
        this.host.set_lending(this.sharing()?.lending)?;
        let (ours, guests) = (this.clone(), this.clone());
        relay::serve(&remote.home, async move |_, call, pieces: &Pieces| {
            ours.call_lent_model(call, pieces).await
        })?;
        relay::serve(&this.host.home, async move |guest, call, pieces: &Pieces| {
            guests.call_for_guest(guest, call, pieces).await
        })?;
        if this.share_as_stored().await.is_err() {
            tokio::task::spawn_local(this.clone().keep_trying_to_share());
        }
        tokio::task::spawn_local(this.clone().keep_dispatching());
        Ok(this)
    }

    fn sharing(&self) -> Result<Sharing> {
        Ok(self.remote.store.record(MESH)?.unwrap_or_default())
    }

    fn mesh(&self) -> Result<Rc<Mesh>> {
        self.mesh.borrow().clone().ok_or_else(|| match self.failure.borrow().clone() {
            Some(failure) => Error::Failed(failure),
            None => Error::input("the mesh is off; `midwatch peer share` turns it on"),
        })
    }

    /// The address may be one that this machine gets only later, as with a VPN.
    pub async fn keep_trying_to_share(self: Rc<Self>) {
        while let Err(error) = self.share_as_stored().await {
            self.remote.note(Err(error));
            tokio::time::sleep(AFTER_A_FAILED_START).await;
        }
    }

    async fn share_as_stored(self: &Rc<Self>) -> Result<()> {
        let is_on = self.remote.store.record::<Membership>(MESH)?.is_some();
        let started = if is_on { self.start(&self.sharing()?.profile).await } else { Ok(()) };
        self.failure.replace(started.as_ref().err().map(Error::to_string));
        started
    }

    async fn start(self: &Rc<Self>, profile: &Profile) -> Result<()> {
        let (_alone, config) = (self.switching.lock().await, self.config(profile));
        if self.mesh().is_ok_and(|mesh| mesh.config == config) {
            return Ok(());
        }
        self.close().await;
        let mesh = Mesh::start(config, self.clone()).await?;
        self.mesh.replace(Some(mesh.clone()));
        for loan in self.remote.store.records::<Loan>()? {
            if let On::Peer(member) = loan.holder {
                mesh.spawn(self.clone().shepherd(
                    mesh.clone(),
                    member.try_into().map_err(Error::input)?,
                    loan.name,
                ));
            }
        }
        self.remote.changes.send_replace(());
        Ok(())
    }

    pub async fn close(&self) {
        if let Some(mesh) = self.mesh.take() {
            mesh.close().await;
        }
        self.asking.take();
        self.grants.take();
    }

    fn config(&self, profile: &Profile) -> Config {
        let (home, settings) = (&self.remote.home, self.remote.settings.borrow().mesh.clone());
        let name = profile.name.clone().unwrap_or_else(machine_name);
        let registry = settings.registry.unwrap_or_else(|| "~/.cache/midwatch/peers".into());
        Config {
            folder: mesh_folder(&home.paths),
            team: profile.team.clone().unwrap_or_else(|| format!("{name:.35}-team")),
            name,
            role: profile.role.clone().unwrap_or_default(),
            listen: profile.listen.clone(),
            announce: settings.announce,
            registry: home.paths.config.join(home.env.expand_tilde(registry)),
            multicast: settings.multicast,
            interfaces: settings.interfaces,
            addresses: settings.addresses,
        }
    }

    async fn call_lent_model(&self, mut call: Call, pieces: &Pieces) -> Result<Turn, Fault> {
        let mesh = self.mesh().map_err(relay::refusal)?;
        let (lender, ModelFacts { name, .. }) =
            relay::find_lent(&mesh.team(), &call.model).map_err(relay::unreachable)?;
        call.model = name;
        let outcome = call_member(&mesh, &lender, "model", Body::json(&call), pieces).await;
        // Whatever the lender says, it costs us nothing.
        let free = |fault: Fault| Fault { billed: midwatch_protocol::Charge::Nothing, ..fault };
        outcome.map(|turn| Turn { cost_usd: None, ..turn }).map_err(free)
    }

    async fn call_for_guest(
        &self,
        guest: Option<TaskId>,
        call: Call,
        pieces: &Pieces,
    ) -> Result<Turn, Fault> {
        let visit = self.host.visit_of(guest).map_err(relay::unreachable)?;
        if visit.host_pays {
            return self.host.pay_for(&visit, call, pieces).await;
        }
        let (mesh, after) = (
            self.mesh().map_err(relay::unreachable)?,
            self.host.position(&visit).map_err(relay::unreachable)?,
        );
        // The owner pays only once it has the journal up to here, so none of that may be left unsent.
        self.host.progress.send_replace(());
        let owner = PeerId::try_from(visit.owner).map_err(relay::refusal)?;
        call_member(&mesh, &owner, "pay", Body::json(&(visit.name, after, call)), pieces).await
    }
}

async fn call_member(
    mesh: &Rc<Mesh>,
    member: &PeerId,
    route: &str,
    call: Body,
    pieces: &Pieces,
) -> Result<Turn, Fault> {
    let failed = |error| relay::unreachable(format!("{}: {error}", mesh.name_of(member)));
    let mut events = mesh.call(member, route, call).await.map_err(failed)?;
    loop {
        match events.event(4 * relay::BEAT).await.map_err(failed)? {
            Piece::Done(outcome) => return *outcome,
            piece => drop(pieces.try_send(piece)),
        }
    }
}

/// The host name, made fit to be a member's name.
pub fn machine_name() -> String {
    let host = gethostname::gethostname().to_string_lossy().into_owned();
    let is_plain = |letter: &char| letter.is_ascii_alphanumeric() || "-_".contains(*letter);
    let name: String = host.chars().take_while(|letter| *letter != '.').filter(is_plain).take(40).collect();
    if midwatch_peer::check_name(&name).is_ok() { name } else { "machine".into() }
}
