//! Tasks on other machines, and other machines' tasks on this one. It all runs on a thread of its own,
//! which starts only once the mesh is on or a pool is joined.
//!
//! `origin`, `paying`, `host` and `guests` know no transport; `mesh` and `pool` carry their messages.

mod conditions;
mod fair;
mod guests;
mod host;
mod lending;
mod mesh;
mod origin;
mod paying;
mod pool;
mod relay;
mod tools;
mod wire;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use jiff::Timestamp;
use midwatch_config::{Env, Paths, Settings};
use midwatch_peer::Team;
use midwatch_protocol::{Author, PeerOp, Response, TaskId};
use midwatch_queue::{MEMBERSHIP, Record, Store};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, mpsc, watch};

pub use self::lending::Advert;
use self::mesh::Neighbours;
use self::paying::Purse;
use self::pool::Pools;
pub use self::pool::membership_name;
pub use self::relay::{peer_model, relayed, resolve_model};
pub use self::tools::peer_tools;
use crate::keyring::Keyring;
use crate::link::Notice;
use crate::server::{Awake, Happening, Responder};
use crate::{Error, Home, Result, log};

pub fn mesh_folder(paths: &Paths) -> PathBuf {
    paths.state.join("mesh")
}

/// Whether the policy lets local-only tasks use this team's machines.
pub fn counts_as_local(settings: &Settings, team: &Team) -> bool {
    settings.mesh.local_team.as_ref().is_some_and(|name| name.trim().eq_ignore_ascii_case(&team.name))
}

/// Present under the name `mesh` while the mesh is on, and under `pool:NAME` for each pool.
#[derive(Serialize, Deserialize)]
pub struct Membership {}

impl Record for Membership {
    const KIND: &'static str = MEMBERSHIP;
}

pub const MESH: &str = "mesh";

/// For the supervisor.
pub enum News {
    /// A task has changed state.
    Moved,
    Said(TaskId, Notice),
}

/// An op, with all that its author sent along.
pub struct Asked {
    pub op: PeerOp,
    pub author: Author,
    pub ticket: i64,
    pub env: Env,
    pub secrets: Env,
}

enum Errand {
    Ask(Box<Asked>, Responder),
    Learn(Box<Settings>, Keyring),
    Close(tokio::sync::oneshot::Sender<()>),
}

/// The supervisor's end of the thread. Nothing here waits.
pub struct Abroad {
    errands: mpsc::UnboundedSender<Errand>,
    bell: Arc<Notify>,
}

impl Abroad {
    pub fn start(
        home: &Home,
        settings: &Settings,
        keyring: &Keyring,
        happenings: mpsc::UnboundedSender<Happening>,
    ) -> Self {
        let (errands, inbox) = mpsc::unbounded_channel();
        let (home, settings, keyring, bell) =
            (home.clone(), settings.clone(), keyring.clone(), Arc::new(Notify::new()));
        let rung = bell.clone();
        std::thread::spawn(move || {
            let serve = async {
                let remote = Remote {
                    store: home.open_store_unexplained()?,
                    home: home.clone(),
                    settings: settings.into(),
                    keyring: keyring.into(),
                    happenings,
                    changes: watch::Sender::new(()),
                    progress: watch::Sender::new(()),
                    purses: RefCell::default(),
                    awake: RefCell::default(),
                    trouble: RefCell::default(),
                };
                Rc::new(remote).serve(inbox, &rung).await
            };
            if let Err(error) = crate::block_on(tokio::task::LocalSet::new().run_until(serve)).flatten() {
                log::write(&home.paths, format!("work with other machines has stopped: {error}"));
            }
        });
        Self { errands, bell }
    }

    pub fn has_stopped(&self) -> bool {
        self.errands.is_closed()
    }

    /// The queue may have changed.
    pub fn ring(&self) {
        self.bell.notify_one();
    }

    pub fn learn(&self, settings: &Settings, keyring: &Keyring) {
        drop(self.errands.send(Errand::Learn(settings.clone().into(), keyring.clone())));
    }

    pub fn ask(&self, asked: Asked, responder: Responder) {
        drop(self.errands.send(Errand::Ask(asked.into(), responder)));
    }

    /// Frees the port for the next supervisor. Loans and guests are in their stores, and go on under that one.
    pub async fn close(self) {
        let (done, closed) = tokio::sync::oneshot::channel();
        drop(self.errands.send(Errand::Close(done)));
        drop(tokio::time::timeout(std::time::Duration::from_secs(2), closed).await);
    }
}

pub struct Remote {
    home: Home,
    store: Store,
    settings: RefCell<Settings>,
    keyring: RefCell<Keyring>,
    happenings: mpsc::UnboundedSender<Happening>,
    /// Told whenever our queue may have changed.
    changes: watch::Sender<()>,
    /// Told whenever a loan's reports have been taken in further, or it is over.
    progress: watch::Sender<()>,
    purses: RefCell<BTreeMap<String, Rc<Purse>>>,
    /// Held while a task elsewhere needs this machine to pay for it.
    awake: RefCell<Awake>,
    trouble: RefCell<Option<String>>,
}

impl Remote {
    async fn serve(
        self: Rc<Self>,
        mut errands: mpsc::UnboundedReceiver<Errand>,
        bell: &Notify,
    ) -> Result<()> {
        drop(midwatch_isolation::remove_tree(&self.home.paths.state.join("transit")));
        let (neighbours, pools) = (Neighbours::open(&self).await?, Pools::open(&self)?);
        loop {
            match tokio::select! { errand = errands.recv() => errand, () = bell.notified() => {
                self.changes.send_replace(());
                continue;
            }} {
                Some(Errand::Ask(asked, responder)) => {
                    let (remote, neighbours, pools) = (self.clone(), neighbours.clone(), pools.clone());
                    tokio::task::spawn_local(async move {
                        let (name, author) = (asked.op.recorded_as(), asked.author.clone());
                        let told = neighbours.apply(*asked, &pools).await;
                        if let (Some(name), Ok(_)) = (name, &told) {
                            remote.note(
                                remote
                                    .store
                                    .record_op(None, &author, name, Timestamp::now())
                                    .map_err(Into::into),
                            );
                        }
                        responder.send(told.map_or_else(|error| (&error).into(), Response::Told));
                    });
                }
                Some(Errand::Learn(settings, keyring)) => {
                    self.keyring.replace(keyring);
                    let old = self.settings.replace(*settings);
                    neighbours.host.models.forget();
                    pools.forget_models();
                    if old.mesh != self.settings.borrow().mesh {
                        tokio::task::spawn_local(neighbours.clone().keep_trying_to_share());
                    }
                }
                Some(Errand::Close(_done)) => {
                    neighbours.close().await;
                    return Ok(());
                }
                None => return Ok(()),
            }
        }
    }

    fn tell(&self, news: News) {
        drop(self.happenings.send(Happening::Remote(news)));
    }

    /// Logs a failure, unless it is the last one again.
    fn note(&self, result: Result<()>) {
        if let Err(error) = result
            && self.trouble.replace(Some(error.to_string())) != Some(error.to_string())
        {
            log::write(&self.home.paths, error);
        }
    }

    fn bundle_limit(&self) -> u64 {
        u64::from(self.settings.borrow().mesh.max_bundle_mb) * 1_000_000
    }

    /// A file that is removed when dropped, on the disk where bundles are kept.
    fn scratch_file(&self) -> Result<tempfile::TempPath> {
        let folder = self.home.paths.state.join("transit");
        midwatch_config::create_private_dir(&folder)?;
        Ok(tempfile::NamedTempFile::new_in(folder)
            .map_err(Error::io("make a temporary file"))?
            .into_temp_path())
    }
}
