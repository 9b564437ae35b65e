//! A runner's lock and socket. Whichever supervisor is alive connects here, so adoption is no special case.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::time::Duration;

use async_trait::async_trait;
use interprocess::local_socket::traits::tokio::Listener as _;
use midwatch_config::Paths;
use midwatch_protocol::{Answer, Question};
use midwatch_queue::{Runner, Store};
use tokio::sync::{Mutex, Notify, mpsc};

use super::Observer;
use crate::keyring::Keyring;
use crate::link::{Assignment, Notice, Order};
use crate::socket::{self, Listener};
use crate::{Error, Home, Result, locks};

const BACKLOG: usize = 256;

pub struct Door {
    pub runner: Runner,
    /// Rung when the task in hand should look at the store and at `is_terminated`.
    pub bell: Notify,
    paths: Paths,
    _lock: File,
    listener: Listener,
    notices: mpsc::Sender<Notice>,
    outbox: Mutex<mpsc::Receiver<Notice>>,
    assignment: RefCell<Option<Assignment>>,
    assigned: Notify,
    keyring: RefCell<Keyring>,
    busy: Cell<bool>,
    linked: Cell<bool>,
    /// No further task will come.
    dismissed: Cell<bool>,
    retired: Cell<bool>,
    terminated: Cell<bool>,
}

impl Door {
    pub fn open(home: &Home, foreground: bool) -> Result<Self> {
        let name = locks::new_runner_name();
        let lock = locks::hold(&locks::runner(&home.paths, &name))?;
        let listener = socket::listen(&home.paths, &name).map_err(Error::io("listen on a socket"))?;
        let (notices, outbox) = mpsc::channel(BACKLOG);
        Ok(Self {
            runner: Runner { name, pid: std::process::id(), foreground },
            bell: Notify::new(),
            paths: home.paths.clone(),
            _lock: lock,
            listener,
            notices,
            outbox: Mutex::new(outbox),
            assignment: RefCell::default(),
            assigned: Notify::new(),
            keyring: RefCell::default(),
            busy: foreground.into(),
            linked: false.into(),
            dismissed: false.into(),
            retired: false.into(),
            terminated: false.into(),
        })
    }

    /// Answers supervisors and signals while `work` runs.
    pub async fn attend<T>(
        &self,
        first_contact: Option<Duration>,
        terminated: impl Future<Output = ()>,
        work: impl Future<Output = T>,
    ) -> T {
        let signals = async {
            terminated.await;
            self.terminated.set(true);
            self.bell.notify_one();
            self.dismiss();
        };
        let background = async {
            tokio::join!(signals, self.take_links(first_contact));
            std::future::pending().await
        };
        tokio::select! { biased; done = work => done, never = background => never }
    }

    async fn take_links(&self, first_contact: Option<Duration>) {
        let mut outbox = self.outbox.lock().await;
        let mut patience = first_contact;
        while self.busy.get() || patience.is_some() {
            let accepted =
                tokio::time::timeout(patience.take().unwrap_or(Duration::MAX), self.listener.accept()).await;
            let Ok(Ok(stream)) = accepted else { break };
            self.linked.set(true);
            self.retired.set(false);
            while outbox.try_recv().is_ok() {}
            let sending = async {
                let mut notice = Notice::Keys(self.keyring.borrow().clone());
                while socket::send(&mut &stream, &notice).await.is_ok() {
                    notice = outbox.recv().await?;
                }
                // Orders that the supervisor wrote before it went are still to be read.
                std::future::pending::<Option<()>>().await
            };
            tokio::select! { _ = sending => {}, () = socket::receive_all(&stream, |order| self.obey(order)) => {} }
            self.linked.set(false);
            while outbox.try_recv().is_ok() {}
        }
        self.dismiss();
    }

    fn obey(&self, order: Order) {
        match order {
            Order::Take(assignment) => {
                self.keyring.borrow_mut().merge(Keyring::of(&assignment.secrets));
                self.busy.set(true);
                self.assignment.replace(Some(assignment));
                self.assigned.notify_one();
            }
            Order::Look => self.bell.notify_one(),
            Order::Retire => self.retired.set(true),
        }
    }

    fn dismiss(&self) {
        self.dismissed.set(true);
        self.assigned.notify_one();
    }

    pub async fn next_assignment(&self) -> Option<Assignment> {
        loop {
            match self.assignment.take() {
                None if !self.dismissed.get() => self.assigned.notified().await,
                assignment => return assignment,
            }
        }
    }

    pub async fn released(&self) {
        self.busy.set(false);
        // A worker that was told to end must not be offered more; its exit tells the supervisor enough.
        if self.linked.get() && !self.is_terminated() {
            drop(self.notices.send(Notice::Released).await);
        } else {
            self.dismiss();
        }
    }

    pub fn is_terminated(&self) -> bool {
        self.terminated.get()
    }

    /// Gives up the lock. Returns the keys to start a supervisor with, unless none is wanted.
    pub fn close(self) -> Option<Keyring> {
        locks::remove_runner(&self.paths, &self.runner.name);
        (!self.retired.get() && !self.terminated.get()).then(|| self.keyring.take())
    }

    fn tell(&self, notice: impl FnOnce() -> Notice) {
        if self.linked.get() {
            drop(self.notices.try_send(notice()));
        }
    }
}

/// Relays to whoever follows the task through the supervisor.
#[async_trait(?Send)]
impl Observer for Door {
    fn changed(&self, _: &Store) {
        self.tell(|| Notice::Changed);
    }

    fn delta(&self, text: &str) {
        self.tell(|| Notice::Delta(text.into()));
    }

    async fn ask(&self, _: &Question) -> Option<Answer> {
        None
    }
}
