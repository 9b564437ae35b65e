//! The runners that the supervisor knows: workers that it started, and ones that it adopted.

use std::collections::BTreeMap;
use std::process::Child;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use midwatch_config::Span;
use midwatch_protocol::TaskId;
use midwatch_queue::{Runner, Store};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::Happening;
use crate::keyring::Keyring;
use crate::link::{Assignment, Notice, Order};
use crate::{Home, Result, Role, launch, locks, log, socket};

/// A worker with nothing to do is kept this long.
const KEEP_IDLE: Duration = Duration::from_secs(60);
/// How long a worker whose lease ran out has to answer. After the machine slept, it does so at once.
const LAST_CHANCE: Duration = Duration::from_secs(20);
const FAREWELL: Duration = Duration::from_secs(2);

pub enum RunnerEvent {
    Started(Result<(Child, String)>),
    Said(String, Notice),
    /// Its lock is free, which proves it dead.
    Gone(String, String),
}

struct Member {
    runner: Runner,
    /// Dropping it closes the link, which an idle worker takes as its dismissal.
    orders: Option<mpsc::UnboundedSender<Order>>,
    link: JoinHandle<()>,
    task: Option<TaskId>,
    /// An adopted worker may be of another build, so it gets no further task.
    adopted: bool,
    idle_since: Instant,
    overdue_since: Option<Instant>,
}

impl Member {
    fn send(&self, order: Order) {
        self.orders.as_ref().map(|orders| orders.send(order));
    }
}

#[derive(PartialEq)]
enum Starting {
    No,
    Yes,
    /// The next `tend` allows another try.
    Failed,
}

pub struct Pool {
    home: Home,
    happenings: mpsc::UnboundedSender<Happening>,
    members: BTreeMap<String, Member>,
    starting: Starting,
}

impl Pool {
    pub fn new(home: Home, happenings: mpsc::UnboundedSender<Happening>) -> Self {
        Self { home, happenings, members: BTreeMap::new(), starting: Starting::No }
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn busy(&self) -> usize {
        self.members.values().filter(|member| member.task.is_some() && !member.runner.foreground).count()
    }

    pub fn task_of(&self, name: &str) -> Option<TaskId> {
        self.members.get(name)?.task
    }

    pub fn ring(&self, id: TaskId) {
        self.members
            .values()
            .filter(|member| member.task == Some(id))
            .for_each(|member| member.send(Order::Look));
    }

    /// Leases the task to an idle worker; false if there is none.
    pub fn assign(
        &mut self,
        id: TaskId,
        store: &Store,
        keyring: &Keyring,
        lease_length: Span,
    ) -> Result<bool> {
        let idle =
            self.members.values_mut().filter(|member| member.task.is_none() && member.orders.is_some());
        let Some(member) = idle.max_by_key(|member| member.idle_since) else { return Ok(false) };
        let secrets = keyring.recall(&store.env(id)?.secrets);
        let lease = match store.claim(id, &member.runner, Timestamp::now() + lease_length.0) {
            // Another machine got it first, and the worker is free for the next.
            Err(error) if error.is_refusal() => return Ok(true),
            lease => lease?,
        };
        member.task = Some(id);
        member.send(Order::Take(Assignment { lease, lease_length, secrets }));
        Ok(true)
    }

    pub fn start_worker(&mut self) {
        if self.starting == Starting::No {
            self.starting = Starting::Yes;
            let (home, happenings) = (self.home.clone(), self.happenings.clone());
            std::thread::spawn(move || {
                let started = launch::start(&home, Role::Worker, &Keyring::default());
                drop(happenings.send(Happening::Runner(RunnerEvent::Started(started))));
            });
        }
    }

    /// Links to every lease holder that we do not know. A dead one is found to be so at once.
    pub fn adopt(&mut self, store: &Store) -> Result<()> {
        for (runner, lease, _) in store.leases()? {
            if !self.members.contains_key(&runner.name) {
                self.join(runner, Some(lease.task), None);
            }
        }
        Ok(())
    }

    fn join(&mut self, runner: Runner, task: Option<TaskId>, child: Option<Child>) {
        let (orders, to_send) = mpsc::unbounded_channel();
        let adopted = child.is_none();
        let link = tokio::spawn(link(
            self.home.clone(),
            runner.name.clone(),
            child,
            to_send,
            self.happenings.clone(),
        ));
        let member = Member {
            runner,
            orders: Some(orders),
            link,
            task,
            adopted,
            idle_since: Instant::now(),
            overdue_since: None,
        };
        if adopted {
            // It may have been told to stop by a supervisor that died before ringing.
            member.send(Order::Look);
        }
        self.members.insert(member.runner.name.clone(), member);
    }

    pub fn handle(&mut self, event: RunnerEvent, store: &Store) -> Result<()> {
        match event {
            RunnerEvent::Started(started) => {
                self.starting = if started.is_ok() { Starting::No } else { Starting::Failed };
                let (child, name) = started?;
                self.join(Runner { name, pid: child.id(), foreground: false }, None, Some(child));
            }
            RunnerEvent::Said(name, Notice::Released) => {
                if let Some(member) = self.members.get_mut(&name) {
                    (member.task, member.idle_since, member.overdue_since) = (None, Instant::now(), None);
                    member.orders.take_if(|_| member.adopted);
                }
            }
            RunnerEvent::Said(..) => {}
            RunnerEvent::Gone(name, cause) => {
                let hung = self.members.remove(&name).is_some_and(|member| member.overdue_since.is_some());
                locks::bury(
                    &self.home.paths,
                    store,
                    &name,
                    if hung { "its worker hung and was ended" } else { &cause },
                )?;
            }
        }
        Ok(())
    }

    /// Lets idle workers go, and ends hung ones. A task moves on only once its worker is proven dead.
    pub fn tend(&mut self, store: &Store, lease_length: Duration) -> Result<()> {
        if self.starting == Starting::Failed {
            self.starting = Starting::No;
        }
        self.adopt(store)?;
        for member in self.members.values_mut() {
            member.orders.take_if(|_| member.task.is_none() && member.idle_since.elapsed() > KEEP_IDLE);
        }
        // A `run` is left alone: its user may have suspended it.
        for (runner, lease, expires) in store.leases()?.into_iter().filter(|(runner, ..)| !runner.foreground)
        {
            let Some(member) = self.members.get_mut(&runner.name) else { continue };
            match member.overdue_since {
                _ if expires > Timestamp::now() => member.overdue_since = None,
                None => {
                    member.overdue_since = Some(Instant::now());
                    member.send(Order::Look);
                }
                Some(since) if since.elapsed() < LAST_CHANCE.min(lease_length) => {}
                Some(_) if locks::is_held(&locks::runner(&self.home.paths, &runner.name)) => {
                    log::write(
                        &self.home.paths,
                        format!("ending worker {}, hung on task {}", runner.pid, lease.task),
                    );
                    launch::kill(runner.pid);
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Closes every link, and gives the idle workers a moment to leave.
    pub async fn dismiss(self, for_good: bool) {
        let mut leaving = Vec::new();
        for member in self.members.into_values() {
            if for_good {
                member.send(Order::Retire);
            }
            leaving.extend((for_good && member.task.is_none()).then_some(member.link));
        }
        // Lets the last orders and responses out.
        tokio::time::sleep(Duration::from_millis(2)).await;
        drop(tokio::time::timeout(FAREWELL, futures_util::future::join_all(leaving)).await);
    }
}

/// Carries messages until either side closes, then waits for the runner to die.
async fn link(
    home: Home,
    name: String,
    child: Option<Child>,
    mut orders: mpsc::UnboundedReceiver<Order>,
    happenings: mpsc::UnboundedSender<Happening>,
) {
    let tell = |event| drop(happenings.send(Happening::Runner(event)));
    if let Ok(stream) = socket::connect(&home.paths, &name).await {
        let sending = async {
            while let Some(order) = orders.recv().await {
                socket::send(&mut &stream, &order).await.ok()?;
            }
            Some(())
        };
        tokio::select! {
            _ = sending => {}
            () = socket::receive_all(&stream, |notice| tell(RunnerEvent::Said(name.clone(), notice))) => {}
        }
    }
    drop(orders);
    let lock = locks::runner(&home.paths, &name);
    let (sender, death) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        let status = child.and_then(|mut child| child.wait().ok());
        locks::wait_until_free(&lock);
        sender.send(status)
    });
    let how = death.await.ok().flatten().map(|status| format!(" ({status})")).unwrap_or_default();
    tell(RunnerEvent::Gone(name, format!("its worker died{how}")));
}
