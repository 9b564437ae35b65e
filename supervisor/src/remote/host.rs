//! The host's half of a remote task. Guests have a midwatch home of their own, with its own store,
//! workers and budget, and with none of the lender's settings or keys in it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::{Timestamp, ZonedDateTime};
use midwatch_config::{Limits, Paths, write_private};
use midwatch_isolation::remove_tree;
use midwatch_protocol::{Hold, TaskId, Usd};
use midwatch_queue::{Parting, Record, Release, Store};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, broadcast, mpsc, watch};

use super::fair::{Turn, Turns};
use super::lending::{Lending, LentModels};
use super::wire::Order;
use super::{Remote, conditions};
use crate::home::file_names;
use crate::keyring::Keyring;
use crate::link::Notice;
use crate::server::{Awake, Happening, Pool, RunnerEvent};
use crate::{Error, Home, Result};

const RECHECK: Duration = Duration::from_secs(30);
const BETWEEN_SWEEPS: Duration = Duration::from_secs(6 * 3600);
/// How long a result waits for its owner, and a repository for its next task.
const KEEP: Duration = Duration::from_secs(14 * 86_400);
pub const MIRRORS: &str = "mirrors";
pub const LAST_USED: &str = ".git/midwatch-used";

/// One guest task.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Visit {
    pub owner: String,
    /// Its offer's.
    pub name: String,
    pub task: TaskId,
    pub start: Option<String>,
    /// How many entries its journal came with.
    pub seeded: i64,
    pub mail_posted: usize,
    pub host_pays: bool,
    pub evicted: Option<String>,
    /// Its owner wants nothing more of it.
    pub forgotten: bool,
}

impl Record for Visit {
    const KIND: &'static str = "visit";
}

pub struct Host {
    pub remote: Rc<Remote>,
    pub home: Home,
    pub store: Store,
    pub slots: Rc<Turns>,
    pub models: LentModels,
    /// Told whenever a guest's journal or state moves.
    pub progress: watch::Sender<()>,
    pub deltas: broadcast::Sender<(TaskId, String)>,
    lending: RefCell<Option<Rc<Lending>>>,
    workers: RefCell<Pool>,
    seated: RefCell<BTreeMap<TaskId, Turn>>,
    unmet: RefCell<Option<String>>,
    /// The day on which the lender's budget had no room for a call.
    broke_on: Cell<Option<jiff::civil::Date>>,
    terms_changed: Notify,
    awake: RefCell<Awake>,
}

impl Host {
    /// `lane` keeps the guests of the mesh and of each pool apart.
    pub fn open(remote: &Rc<Remote>, lane: &str) -> Result<Rc<Self>> {
        let paths = Paths::under(&remote.home.paths.state.join("guests").join(lane));
        let env = [("MIDWATCH_HOME", paths.config.to_string_lossy().into_owned())].into_iter().collect();
        let home = Home { paths, env };
        let store = home.open_store()?;
        // We are these workers' supervisor, so they must never start one.
        write_private(&crate::client::stopped_marker(&home.paths), b"")?;
        let (sender, happenings) = mpsc::unbounded_channel();
        let host = Rc::new(Self {
            remote: remote.clone(),
            workers: Pool::new(home.clone(), sender).into(),
            home,
            store,
            slots: Rc::default(),
            models: LentModels::default(),
            progress: watch::Sender::new(()),
            deltas: broadcast::Sender::new(256),
            lending: RefCell::default(),
            seated: RefCell::default(),
            unmet: RefCell::default(),
            broke_on: Cell::default(),
            terms_changed: Notify::new(),
            awake: RefCell::default(),
        });
        host.visits()?.into_iter().for_each(|visit| host.seat(visit.task, host.slots.seize(&visit.owner)));
        tokio::task::spawn_local(host.clone().run(happenings));
        tokio::task::spawn_local(host.clone().watch_conditions());
        Ok(host)
    }

    pub fn lending(&self) -> Option<Rc<Lending>> {
        self.lending.borrow().clone()
    }

    /// Guests that the new terms would not admit are sent on their way.
    pub fn set_lending(&self, lending: Option<Lending>) -> Result<()> {
        let old = self.lending.replace(lending.map(Rc::new));
        let lending = self.lending();
        let budget = lending.as_ref().and_then(|lending| lending.terms.budget).unwrap_or_default();
        let settings = format!("[limits]\ndaily_budget = {:.6}\n", budget.dollars());
        write_private(&self.home.paths.settings_file(), settings.as_bytes())?;
        self.models.forget();
        self.broke_on.set(None);
        let has_conditions = lending.as_ref().is_some_and(|lending| conditions::has_any(&lending.terms));
        self.unmet.replace(has_conditions.then(|| "its conditions are being checked".into()));
        self.terms_changed.notify_one();
        let grants = |lending: &Lending| {
            let terms = lending.terms.clone();
            (terms.network, terms.read, terms.budget, terms.models)
        };
        self.evict("it was reclaimed", |visit| match (&old, &lending) {
            (_, None) => true,
            (old, Some(new)) => {
                !new.is_for(&visit.owner) || old.as_ref().is_some_and(|old| grants(old) != grants(new))
            }
        })
    }

    pub fn spent_today(&self) -> Result<Usd> {
        Ok(self.store.spent_on(&ZonedDateTime::now().date().to_string())?)
    }

    pub fn has_money(&self) -> bool {
        let budget = self.lending().and_then(|lending| lending.terms.budget);
        self.broke_on.get() != Some(ZonedDateTime::now().date())
            && budget.is_some_and(|budget| self.spent_today().is_ok_and(|spent| spent < budget))
    }

    pub fn guests(&self) -> usize {
        self.seated.borrow().len()
    }

    /// Why nothing is lent just now, whoever asks.
    pub fn why_closed(&self) -> Option<String> {
        if self.lending().is_none() {
            return Some("it is not lent".into());
        }
        self.unmet.borrow().clone()
    }

    /// How many guests there is room for. Each of the lender's own running tasks takes a slot.
    pub fn room(&self) -> Result<usize, String> {
        self.why_closed().map_or(Ok(()), Err)?;
        let (remote, slots) = (&self.remote, self.lending().map_or(0, |lending| lending.terms.slots));
        if remote.home.free_megabytes().is_some_and(|free| free < remote.settings.borrow().limits.min_free_mb)
        {
            return Err("its disk is nearly full".into());
        }
        let own = || {
            Ok::<_, Error>((
                remote.store.is_paused()?,
                remote.store.next_ready()?,
                remote.store.leases()?.len(),
            ))
        };
        match own().map_err(|error| error.to_string())? {
            (true, ..) => Err("it is paused".into()),
            (_, None, running) if running < slots.into() => Ok(usize::from(slots) - running),
            _ => Err("it is busy with its own tasks".into()),
        }
    }

    /// The terms, and how they stand now.
    pub fn summary(&self, lending: &Lending) -> Result<serde_json::Value> {
        let mut shown = serde_json::json!(lending.terms);
        shown["guests"] = self.guests().into();
        shown["spent_today"] = self.spent_today()?.dollars().into();
        shown["closed"] = self.room().err().filter(|_| lending.terms.slots > 0).into();
        Ok(shown)
    }

    pub fn visits(&self) -> Result<Vec<Visit>> {
        Ok(self.store.records()?)
    }

    pub fn visit(&self, owner: &str, name: &str) -> Result<Visit> {
        let found = self.store.record::<Visit>(format!("{owner}/{name}"))?.filter(|visit| !visit.forgotten);
        found.ok_or_else(|| Error::input("it does not have the task"))
    }

    pub fn visit_of(&self, guest: Option<TaskId>) -> Result<Visit> {
        let found = self.visits()?.into_iter().find(|visit| Some(visit.task) == guest);
        found.ok_or_else(|| Error::input("it does not have the task"))
    }

    pub(super) fn keep(&self, visit: &Visit) -> midwatch_queue::Result<()> {
        self.store.put_record(format!("{}/{}", visit.owner, visit.name), visit)
    }

    pub(super) fn seat(&self, id: TaskId, slot: Turn) {
        self.seated.borrow_mut().insert(id, slot);
    }

    pub fn obey(&self, mut visit: Visit, order: &Order) -> Result<()> {
        self.store.write(|| {
            for text in order.unread.iter().skip(visit.mail_posted.saturating_sub(order.read)) {
                self.store.post_to_guest(visit.task, text)?;
                visit.mail_posted += 1;
            }
            self.keep(&visit)
        })?;
        if order.stop { self.stop(&visit) } else { Ok(()) }
    }

    pub fn evict(&self, why: &str, is_meant: impl Fn(&Visit) -> bool) -> Result<()> {
        for visit in self.visits()?.into_iter().filter(is_meant) {
            if !self.store.task(visit.task)?.state.has_ended() {
                self.stop(&Visit { evicted: Some(why.into()), ..visit })?;
            }
        }
        self.tend()
    }

    pub fn forget(&self, visit: Visit) -> Result<()> {
        self.stop(&Visit { forgotten: true, ..visit })
    }

    fn stop(&self, visit: &Visit) -> Result<()> {
        self.store.write(|| {
            if !self.store.task(visit.task)?.state.has_ended() {
                self.store.stop(visit.task, "stopped", Timestamp::now())?;
            }
            self.keep(visit)
        })?;
        self.workers.borrow().ring(visit.task);
        self.tend()
    }

    /// What follows any change: guests start, slots are freed, and what nobody wants is removed.
    pub(super) fn tend(&self) -> Result<()> {
        self.store.advance(Timestamp::now())?;
        while let Some(id) = self.store.next_ready()? {
            let mut workers = self.workers.borrow_mut();
            if !workers.assign(id, &self.store, &Keyring::default(), Limits::default().lease)? {
                workers.start_worker();
                break;
            }
        }
        for visit in self.visits()? {
            let task = self.store.task(visit.task)?;
            let Some(ended_at) = task.ended_at else { continue };
            if self.seated.borrow_mut().remove(&visit.task).is_some()
                && let Some(Parting(Release::Park { hold: Hold::DailyBudget, .. })) =
                    self.store.record(visit.task)?
            {
                self.broke_on.set(Some(ZonedDateTime::now().date()));
            }
            if visit.forgotten || ended_at + KEEP < Timestamp::now() {
                self.store.write(|| {
                    self.store.drop_record::<Visit>(format!("{}/{}", visit.owner, visit.name))?;
                    self.store.erase_guest(visit.task)
                })?;
                let folder = self.home.paths.task(visit.task, task.created_at);
                tokio::task::spawn_blocking(move || remove_tree(&folder));
            }
        }
        self.slots.set_capacity(self.room().unwrap_or(0));
        self.awake
            .borrow_mut()
            .set(&self.remote.home, self.guests() > 0 && self.remote.settings.borrow().keep_awake);
        self.progress.send_replace(());
        Ok(())
    }

    async fn run(self: Rc<Self>, mut happenings: mpsc::UnboundedReceiver<Happening>) {
        let (mut own_queue, lease) = (self.remote.changes.subscribe(), Limits::default().lease.0);
        let mut next_look = tokio::time::Instant::now();
        loop {
            let handled = tokio::select! {
                Some(Happening::Runner(event)) = happenings.recv() => match event {
                    RunnerEvent::Said(name, Notice::Delta(text)) => {
                        self.workers.borrow().task_of(&name).map(|id| self.deltas.send((id, text)));
                        continue;
                    }
                    RunnerEvent::Said(_, Notice::Changed) => {
                        self.progress.send_replace(());
                        continue;
                    }
                    event => self.workers.borrow_mut().handle(event, &self.store),
                },
                _ = own_queue.changed() => {
                    self.slots.set_capacity(self.room().unwrap_or(0));
                    continue;
                }
                () = tokio::time::sleep_until(next_look) => {
                    next_look = tokio::time::Instant::now() + BETWEEN_SWEEPS;
                    self.sweep();
                    self.workers.borrow_mut().tend(&self.store, lease)
                }
            };
            let tended = handled.and_then(|()| self.tend());
            if tended.is_err() || !self.workers.borrow().is_empty() {
                next_look = next_look.min(tokio::time::Instant::now() + RECHECK);
            }
            self.remote.note(tended);
        }
    }

    /// Removes the repositories, and their caches, that no task has used for a long time.
    fn sweep(&self) {
        let mirrors = self.home.paths.state.join(MIRRORS);
        for mirror in file_names(&mirrors).into_iter().map(|name| mirrors.join(name)) {
            let used = mirror
                .join(LAST_USED)
                .metadata()
                .or_else(|_| mirror.metadata())
                .and_then(|file| file.modified());
            if self.guests() == 0 && used.is_ok_and(|used| used.elapsed().is_ok_and(|age| age > KEEP)) {
                let caches = self.home.paths.project_caches(&mirror);
                tokio::task::spawn_blocking(move || remove_tree(&mirror).and(remove_tree(&caches)));
            }
        }
    }

    async fn watch_conditions(self: Rc<Self>) {
        loop {
            let Some(lending) = self.lending().filter(|lending| conditions::has_any(&lending.terms)) else {
                self.terms_changed.notified().await;
                continue;
            };
            let terms = lending.terms.clone();
            let unmet = tokio::task::spawn_blocking(move || conditions::unmet(&terms)).await.ok().flatten();
            if self.lending().is_some_and(|now| Rc::ptr_eq(&now, &lending))
                && self.unmet.replace(unmet.clone()) != unmet
            {
                self.remote.note(self.evict(unmet.as_deref().unwrap_or_default(), |_| unmet.is_some()));
            }
            drop(tokio::time::timeout(RECHECK, self.terms_changed.notified()).await);
        }
    }
}
