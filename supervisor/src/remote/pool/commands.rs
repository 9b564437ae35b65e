//! The pools that this machine has joined, and what its owner can ask of them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use midwatch_config::Env;
use midwatch_peer::{Broker, Identity, PeerId};
use midwatch_protocol::{On, PoolOp};
use midwatch_queue::StoredEnv;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{Bookmark, Joined, Member, membership_name};
use crate::keyring::fingerprints;
use crate::remote::host::Host;
use crate::remote::lending::Lending;
use crate::remote::mesh::machine_name;
use crate::remote::relay::{self, Pieces};
use crate::remote::wire::Order;
use crate::remote::{Membership, News, Remote};
use crate::{Error, Result};

const LOOK_AGAIN: Duration = Duration::from_millis(50);
/// How long evicted tasks get to be handed back to the broker.
const FAREWELL: Duration = Duration::from_secs(5);

pub struct Pools {
    remote: Rc<Remote>,
    /// A member stays here after it leaves, since its guests' workers may still be ending.
    members: RefCell<BTreeMap<String, Rc<Member>>>,
    sessions: RefCell<BTreeMap<String, JoinHandle<()>>>,
}

impl Pools {
    pub fn open(remote: &Rc<Remote>) -> Result<Rc<Self>> {
        let pools = Rc::new(Self {
            remote: remote.clone(),
            members: RefCell::default(),
            sessions: RefCell::default(),
        });
        remote.store.records::<Joined>()?.into_iter().try_for_each(|joined| pools.start(joined, None))?;
        tokio::task::spawn_local(pools.clone().keep_explaining());
        Ok(pools)
    }

    /// New settings or keys may be in force.
    pub fn forget_models(&self) {
        self.members.borrow().values().for_each(|member| member.host.models.forget());
    }

    /// Says why tasks wait for a pool that has no session to say it.
    async fn keep_explaining(self: Rc<Self>) {
        let (store, mut changes) = (&self.remote.store, self.remote.changes.subscribe());
        while changes.changed().await.is_ok() {
            for wish in store.wishes().unwrap_or_default() {
                let On::Pool(pool) = &wish.on else { continue };
                if let Err(why) = self.member(pool).and_then(|member| member.broker()) {
                    self.remote.note(
                        store
                            .explain_wait(&wish, &format!("waiting for pool {pool}: {why}"))
                            .map_err(Into::into),
                    );
                }
            }
        }
    }

    fn identity(&self) -> Result<Identity> {
        Ok(Identity::open(&self.remote.home.paths.state.join("pools"))?)
    }

    fn member(&self, pool: &str) -> Result<Rc<Member>> {
        let pool = pool.trim().to_lowercase();
        let member =
            self.members.borrow().get(&pool).filter(|_| self.sessions.borrow().contains_key(&pool)).cloned();
        member.ok_or_else(|| {
            Error::Input(format!("this machine is not in it; `midwatch pool join {pool} --url URL` joins"))
        })
    }

    fn start(&self, joined: Joined, broker: Option<Broker>) -> Result<()> {
        let (pool, known) = (joined.pool.clone(), self.members.borrow().get(&joined.pool).cloned());
        let member = match known {
            Some(member) => member,
            None => {
                let identity = self.identity()?;
                let member = Rc::new(Member {
                    remote: self.remote.clone(),
                    host: Host::open(&self.remote, &format!("pool-{pool}"))?,
                    id: identity.signer()?,
                    identity: identity.into(),
                    joined: joined.clone().into(),
                    broker: RefCell::default(),
                    problem: RefCell::default(),
                    working: 0.into(),
                    published: watch::Sender::default(),
                });
                let serving = member.clone();
                relay::serve(&member.host.home, async move |guest, call, pieces: &Pieces| {
                    serving.call_for_guest(guest, call, pieces).await
                })?;
                self.members.borrow_mut().entry(pool.clone()).or_insert(member).clone()
            }
        };
        member.host.set_lending(Some(joined.lending.clone()))?;
        let has_moved = member.joined.replace(joined.clone()).access != joined.access;
        if has_moved || member.broker().is_err() || !self.sessions.borrow().contains_key(&pool) {
            let session = tokio::task::spawn_local(member.run(broker));
            self.sessions.borrow_mut().insert(pool, session).inspect(JoinHandle::abort);
        }
        Ok(())
    }

    fn change(&self, member: &Member, change: impl FnOnce(&mut Joined)) -> Result<()> {
        let (store, mut joined) = (&self.remote.store, member.joined.borrow().clone());
        change(&mut joined);
        store.write_durably(|| store.put_record(&joined.pool, &joined))?;
        member.joined.replace(joined);
        Ok(())
    }

    pub async fn apply(&self, op: PoolOp, env: Env, secrets: &Env) -> Result<Value> {
        let store = &self.remote.store;
        match op {
            PoolOp::Join { pool, member, access, terms } => {
                let (pool, old) = (
                    pool.trim().to_lowercase(),
                    self.member(&pool).ok().map(|old| old.joined.borrow().clone()),
                );
                let member =
                    member.or(old.as_ref().map(|old| old.member.clone())).unwrap_or_else(machine_name);
                midwatch_peer::check_name(&member)?;
                let lending = Lending::new(&self.remote, terms, Vec::new(), env, secrets).await?;
                let (broker, paired) =
                    (Broker::open(&pool, &access).await?, old.map(|old| old.paired).unwrap_or_default());
                let joined = Joined { pool: pool.clone(), member, access, lending, draining: false, paired };
                store.write_durably(|| {
                    store.put_record(&pool, &joined)?;
                    store.put_record(membership_name(&pool), &Membership {})
                })?;
                self.start(joined, Some(broker))?;
                let member = self.member(&pool)?;
                tokio::task::yield_now().await;
                let joined = member.joined.borrow();
                Ok(
                    json!({ "pool": pool, "name": joined.member, "key": member.id, "lends": member.host.summary(&joined.lending)? }),
                )
            }
            PoolOp::List => {
                let members: Vec<_> =
                    self.sessions.borrow().keys().flat_map(|pool| self.member(pool)).collect();
                Ok(futures_util::future::join_all(members.iter().map(|member| describe(member))).await.into())
            }
            PoolOp::Drain(pool) => {
                let member = self.member(&pool)?;
                self.change(&member, |joined| joined.draining = true)?;
                until_idle(&member).await;
                Ok(json!({ "pool": member.pool(), "drained": true }))
            }
            PoolOp::Leave(pool) => self.leave(&*self.member(&pool)?).await,
            PoolOp::Key => Ok(json!({ "key": self.identity()?.signer()? })),
            PoolOp::Pair { pool, key, allowed } => {
                let not_a_key = |_| {
                    Error::input("that is not a key; `midwatch pool key` on the other machine prints its key")
                };
                let (key, member) =
                    (PeerId::try_from(key.trim().to_lowercase()).map_err(not_a_key)?, self.member(&pool)?);
                self.change(&member, |joined| match allowed {
                    true => drop(
                        joined.paired.insert(key, StoredEnv { plain: env, secrets: fingerprints(secrets) }),
                    ),
                    false => drop(joined.paired.remove(&key)),
                })?;
                Ok(json!({ "paired": member.joined.borrow().paired.keys().collect::<Vec<_>>() }))
            }
            PoolOp::Send { pool, member, steer } => self.member(&pool)?.steer(&member, steer).await,
        }
    }

    /// Others' tasks go back to the pool, and ours to our own queue.
    async fn leave(&self, member: &Member) -> Result<Value> {
        let (remote, pool) = (&self.remote, member.pool());
        member.host.set_lending(None)?;
        drop(tokio::time::timeout(FAREWELL, until_idle(member)).await);
        self.sessions.borrow_mut().remove(&pool).inspect(JoinHandle::abort);
        let mut broker = member.broker.take();
        for loan in member.loans()? {
            if let Some(open) = &broker
                && member
                    .give_order(open, &loan.name, &Order { stop: true, ..Order::default() })
                    .await
                    .is_err()
            {
                broker = None;
            }
            remote.take_back(&loan.name, "this machine left the pool", false)?;
        }
        member.host.visits()?.into_iter().try_for_each(|visit| member.host.forget(visit))?;
        remote.store.write_durably(|| {
            remote.store.drop_record::<Joined>(&pool)?;
            remote.store.drop_record::<Bookmark>(&pool)?;
            remote.store.drop_record::<Membership>(membership_name(&pool))
        })?;
        remote.tell(News::Moved);
        Ok(json!({ "pool": pool, "left": true }))
    }
}

async fn until_idle(member: &Member) {
    while member.working.get() > 0 {
        tokio::time::sleep(LOOK_AGAIN).await;
    }
}

async fn describe(member: &Member) -> Value {
    let mut shown =
        json!({ "name": member.pool(), "urls": member.joined.borrow().access.urls, "members": [] });
    let looked = async {
        // A supervisor that this very command has started is still connecting.
        for _ in 0..40 {
            if member.broker.borrow().is_none() && member.problem.borrow().is_none() {
                tokio::time::sleep(LOOK_AGAIN).await;
            }
        }
        let broker = member.broker()?;
        shown["members"] = member.roll_call(&broker).await?.into();
        let backlog = broker.backlog().await?;
        (shown["waiting"], shown["running"]) = (backlog.waiting.into(), backlog.running.into());
        shown["oldest"] = json!(backlog.oldest.map(|(since, posting)| {
            let (since, offer) = (Timestamp::try_from(since).ok(), &posting["offer"]);
            json!({ "since": since, "submitter": posting["submitter"], "id": offer["task"], "title": offer["title"] })
        }));
        Ok::<_, Error>(())
    };
    shown["problem"] = looked.await.err().map(|error| error.to_string()).into();
    shown
}
