//! Remote tasks over a pool. Submitter and member never talk: the one queues an offer and follows the
//! log, the other takes the offer and writes the log.

mod commands;
mod steering;
mod submitting;
mod working;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use midwatch_config::PoolAccess;
use midwatch_peer::{Broker, Error as PeerError, Identity, PeerId};
use midwatch_protocol::{Network, On, Priority, TaskId};
use midwatch_queue::{Record, StoredEnv};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use self::commands::Pools;
use super::Remote;
use super::host::Host;
use super::lending::Lending;
use super::origin::Loan;
use super::wire::{Offer, Report};
use crate::{Error, Result};

const AGAIN: Duration = Duration::from_millis(500);
const BEFORE_RECONNECTING: Duration = Duration::from_secs(3);
/// How often the streams are checked for.
const RESET_CHECK: Duration = Duration::from_secs(10);
const WORK_BELL: &str = "work";

pub fn membership_name(pool: &str) -> String {
    format!("pool:{pool}")
}

/// What this machine was told when it joined.
#[derive(Clone, Serialize, Deserialize)]
struct Joined {
    pool: String,
    member: String,
    access: PoolAccess,
    lending: Lending,
    draining: bool,
    /// The keys that may send ops, each with the environment that its tasks get.
    paired: BTreeMap<PeerId, StoredEnv>,
}

impl Record for Joined {
    const KIND: &'static str = "pool";
}

/// How far the log has been read, and which log that was.
#[derive(Serialize, Deserialize)]
struct Bookmark {
    birth: String,
    sequence: u64,
}

impl Record for Bookmark {
    const KIND: &'static str = "bookmark";
}

/// An offer in the work queue.
#[derive(Serialize, Deserialize)]
struct Posting {
    origin: PeerId,
    submitter: String,
    /// The file that holds its repository.
    source: Option<String>,
    offer: Offer,
}

/// A report in the log.
#[derive(Serialize, Deserialize)]
struct Entry {
    /// Tells one taker's entries from another's.
    taker: u64,
    report: Report,
}

fn reports(origin: &PeerId, loan: &str) -> String {
    format!("report.{}.{loan}", origin.short())
}

fn orders(origin: &PeerId, loan: &str) -> String {
    format!("order.{}.{loan}", origin.short())
}

fn bundle_name(loan: &str, tip: &str) -> String {
    format!("{loan}-{tip}")
}

/// `PRIORITY.KIND.NETWORK.LABELS`, so that lanes sort by urgency and a member pulls only what it can run.
fn lane(priority: Priority, is_shell: bool, network: &Network, labels: &[String]) -> String {
    let (kind, network) = (
        if is_shell { "shell" } else { "agent" },
        if *network == Network::Off { "offline" } else { "online" },
    );
    format!("{}.{kind}.{network}.+{}", priority as u8, labels.join("+"))
}

/// Tries until the broker gives an answer, whatever that is.
async fn patiently<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    loop {
        match attempt().await {
            Err(Error::Peer(PeerError::Unreachable(_))) => tokio::time::sleep(AGAIN).await,
            answer => return answer,
        }
    }
}

/// This machine's part in one pool.
struct Member {
    remote: Rc<Remote>,
    host: Rc<Host>,
    identity: Rc<Identity>,
    id: PeerId,
    joined: RefCell<Joined>,
    broker: RefCell<Option<Rc<Broker>>>,
    problem: RefCell<Option<String>>,
    /// Deliveries in hand.
    working: Cell<usize>,
    /// For each guest, how much of its journal is in the log.
    published: watch::Sender<BTreeMap<TaskId, u64>>,
}

impl Member {
    fn pool(&self) -> String {
        self.joined.borrow().pool.clone()
    }

    fn broker(&self) -> Result<Rc<Broker>> {
        let problem = || self.problem.borrow().clone().unwrap_or("the broker cannot be reached".into());
        self.broker
            .borrow()
            .clone()
            .filter(|broker| broker.is_connected())
            .ok_or_else(|| Error::Failed(problem()))
    }

    fn loans(&self) -> Result<Vec<Loan>> {
        let (all, ours) = (self.remote.store.records::<Loan>()?, On::Pool(self.pool()));
        Ok(all.into_iter().filter(|loan| loan.holder == ours).collect())
    }

    /// Runs until it is dropped. `first` is a connection that is already open.
    async fn run(self: Rc<Self>, mut first: Option<Broker>) {
        loop {
            let Joined { pool, access, .. } = self.joined.borrow().clone();
            let session = async {
                let broker = Rc::new(match first.take() {
                    Some(broker) => broker,
                    None => Broker::open(&pool, &access).await?,
                });
                self.catch_up_with(&broker)?;
                self.problem.take();
                self.broker.replace(Some(broker.clone()));
                tokio::select! {
                    failed = self.keep_submitting(&broker) => failed,
                    failed = self.keep_collecting(&broker) => failed,
                    failed = self.keep_ordering(&broker) => failed,
                    failed = self.keep_working(&broker) => failed,
                    failed = self.keep_answering(&broker) => failed,
                    failed = self.watch_for_reset(&broker) => failed,
                }
            };
            if let Err::<(), Error>(error) = session.await {
                self.broker.take();
                self.problem.replace(Some(error.to_string()));
                self.remote.note(self.explain_wait(&error.to_string()));
                self.remote.note(Err(Error::Failed(format!("pool {pool}: {error}"))));
            }
            tokio::time::sleep(BEFORE_RECONNECTING).await;
        }
    }

    fn catch_up_with(&self, broker: &Broker) -> Result<()> {
        // Their deliveries went with the last connection, so the broker gives them out again.
        self.host.visits()?.into_iter().try_for_each(|visit| self.host.forget(visit))?;
        let (store, birth) = (&self.remote.store, broker.birth());
        if store.record::<Bookmark>(self.pool())?.is_none_or(|bookmark| bookmark.birth != birth) {
            for loan in self.loans()? {
                self.remote.take_back(&loan.name, "the broker lost its streams", false)?;
            }
            store.put_record(self.pool(), &Bookmark { birth, sequence: broker.log_end() })?;
        }
        Ok(())
    }

    async fn watch_for_reset(&self, broker: &Broker) -> Result<()> {
        loop {
            tokio::time::sleep(RESET_CHECK).await;
            if broker.is_connected() && broker.was_reset().await {
                return Err(Error::Failed(
                    "the broker lost the pool's streams; they are being made again".into(),
                ));
            }
        }
    }
}
