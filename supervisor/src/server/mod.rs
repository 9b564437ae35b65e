//! The supervisor: one owner of state, one kind of event, and sleep until the next event or deadline.

mod abroad;
mod awake;
mod clients;
mod errands;
mod pool;
mod requests;
mod rest;
mod settings;
mod watches;
mod webhooks;

use std::fs::File;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use midwatch_protocol::{Cause, Envelope, Hold, NoticeKind, Notification, Request, Response, RoutineId};
use midwatch_queue::Store;
use tokio::sync::mpsc;

pub(crate) use self::awake::Awake;
pub(crate) use self::clients::Responder;
use self::clients::Watchers;
use self::errands::{Errand, Errands};
pub(crate) use self::pool::{Pool, RunnerEvent};
use self::settings::LiveSettings;
use self::watches::Watches;
use self::webhooks::Webhooks;
use crate::client::stopped_marker;
use crate::keyring::Keyring;
use crate::link::Notice;
use crate::remote::{Abroad, News};
use crate::socket::{self, SUPERVISOR};
use crate::{Error, Home, Result, Role, launch, locks, log, routines, upkeep};

/// Timers stand still while a laptop sleeps, so the wall clock is looked at again at least this often.
const LONGEST_NAP: Duration = Duration::from_secs(30);
/// How soon a failure of the store, the disk or a worker's start is tried again.
const AFTER_TROUBLE: Duration = Duration::from_secs(1);
/// The command that started the supervisor should not wait for it.
const BEFORE_MAKING_ROOM: Duration = Duration::from_millis(200);
const FIRST_SWEEP: Duration = Duration::from_secs(60);
const BETWEEN_SWEEPS: Duration = Duration::from_secs(6 * 3600);

pub(crate) enum Happening {
    Request(Envelope<Request>, Responder),
    /// A client of another protocol version.
    Stranger(u32, Responder),
    Runner(RunnerEvent),
    ErrandDone(Errand, Vec<String>),
    /// Something changed in a folder that this rule watches.
    Seen(RoutineId),
    Webhook(webhooks::Call),
    Remote(News),
    SettingsTouched,
    Timer,
    Terminated,
}

#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Stop,
    HandOver,
}

struct Supervisor<'a> {
    home: &'a Home,
    store: Store,
    settings: LiveSettings,
    keyring: Keyring,
    pool: Pool,
    /// Started only once other machines have a part to play.
    abroad: Option<Abroad>,
    watchers: Watchers,
    errands: Errands,
    watches: Watches,
    webhooks: Webhooks,
    awake: Awake,
    happenings: mpsc::UnboundedSender<Happening>,
    /// The latest failure, while it lasts.
    trouble: Option<String>,
    low_on_space: bool,
    rest: rest::Rest,
    last_activity: Instant,
    last_sweep: Option<Instant>,
    log_room_due: Option<Instant>,
    started: Instant,
    exit: Option<Exit>,
}

pub async fn serve(home: &Home) -> Result<()> {
    let keyring = launch::arrive();
    let Some(lock) = take_the_lock(home).await? else {
        launch::report_ready(SUPERVISOR);
        return Ok(());
    };
    let (sender, mut happenings) = mpsc::unbounded_channel();
    let settings = LiveSettings::watch(home, sender.clone())?;
    let store = match home.open_store_unexplained() {
        Ok(store) => store,
        Err(error) => {
            drop(lock);
            return Err(home.explain(error));
        }
    };
    let mut terminated = std::pin::pin!(launch::termination()?);
    let listener = socket::listen(&home.paths, SUPERVISOR).map_err(Error::io("listen on the socket"))?;
    let accepting = tokio::spawn(clients::accept(listener, sender.clone()));
    drop(std::fs::remove_file(stopped_marker(&home.paths)));
    launch::report_ready(SUPERVISOR);
    log::write(&home.paths, format!("supervisor {} started", std::process::id()));

    let mut supervisor = Supervisor {
        home,
        store,
        settings,
        keyring,
        pool: Pool::new(home.clone(), sender.clone()),
        errands: Errands::new(home.clone(), sender.clone()),
        watches: Watches::default(),
        webhooks: Webhooks::default(),
        awake: Awake::default(),
        happenings: sender,
        abroad: None,
        watchers: Watchers::default(),
        trouble: None,
        low_on_space: false,
        rest: rest::Rest::default(),
        last_activity: Instant::now(),
        last_sweep: None,
        log_room_due: Some(Instant::now() + BEFORE_MAKING_ROOM),
        started: Instant::now(),
        exit: None,
    };
    let woken = supervisor.store.wake(Hold::Key, Timestamp::now());
    supervisor.note(woken.map_err(Into::into));
    let listening = supervisor.listen_for_rules();
    supervisor.note(listening);
    supervisor.handle(Happening::Timer).await;
    supervisor.rest.postpone();
    let mut alarm = supervisor.next_alarm();
    while supervisor.exit.is_none() {
        let happening = tokio::select! {
            Some(happening) = happenings.recv() => happening,
            () = tokio::time::sleep_until(alarm.into()) => Happening::Timer,
            () = &mut terminated => Happening::Terminated,
        };
        let was_timer = matches!(happening, Happening::Timer);
        if supervisor.handle(happening).await {
            match was_timer {
                true if supervisor.pool.is_empty() => supervisor.rest.take_if_due(),
                true => {}
                false => supervisor.rest.postpone(),
            }

            // Steady traffic must not put the timer off for ever.
            let next = supervisor.next_alarm();
            alarm = if was_timer { next } else { alarm.min(next) };
        }
    }
    accepting.abort();
    // A successor needs the port.
    supervisor.webhooks.sync(None, &supervisor.happenings);
    socket::remove(&home.paths, SUPERVISOR);
    supervisor.leave(lock).await
}

/// `None` when another supervisor has it and answers. One that is starting or leaving is waited for.
async fn take_the_lock(home: &Home) -> Result<Option<File>> {
    home.paths.prepare()?;
    let path = locks::supervisor(&home.paths);
    for _ in 0..2000 {
        if let Some(lock) = locks::try_hold(&path)? {
            return Ok(Some(lock));
        }
        if socket::connect(&home.paths, SUPERVISOR).await.is_ok() {
            return Ok(None);
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Err(Error::Failed(format!("a supervisor holds {} but does not answer; end that process", path.display())))
}

impl Supervisor<'_> {
    /// Returns whether the queue may have changed.
    async fn handle(&mut self, happening: Happening) -> bool {
        let handled = match happening {
            Happening::Runner(RunnerEvent::Said(name, notice @ (Notice::Changed | Notice::Delta(_)))) => {
                self.pool.task_of(&name).into_iter().for_each(|id| self.watchers.relay(id, &notice));
                return false;
            }
            Happening::Runner(RunnerEvent::Said(_, Notice::Keys(keys))) => self.learn(keys),
            Happening::Remote(News::Said(id, notice)) => {
                self.watchers.relay(id, &notice);
                return false;
            }
            Happening::Remote(News::Moved) => Ok(()),
            Happening::Runner(event) => self.pool.handle(event, &self.store),
            Happening::Request(envelope, responder) => {
                let answered = self.answer(envelope, responder);
                // Lets the answer out before the work that follows from it.
                tokio::task::yield_now().await;
                answered
            }
            Happening::Stranger(version, responder) => {
                self.answer_stranger(version, &responder);
                Ok(())
            }
            Happening::SettingsTouched => {
                self.settings.reload(self.home);
                self.tell_abroad();
                self.listen_for_rules()
                    .and_then(|()| Ok(self.store.wake(Hold::Settings, Timestamp::now())?))
            }
            Happening::ErrandDone(errand, problems) => {
                self.errands.finish(errand, problems);
                Ok(())
            }
            Happening::Seen(id) => self.watches.collect(&self.store, id),
            Happening::Webhook(call) => call.take(&self.store),
            Happening::Timer => self.tick(),
            Happening::Terminated => {
                self.exit = Some(Exit::Stop);
                Ok(())
            }
        };
        self.note(handled);
        if self.exit.is_none() {
            let moved = self.move_on();
            self.note(moved);
        }
        true
    }

    fn note(&mut self, result: Result<()>) {
        let Err(error) = result else { return };
        if self.trouble.replace(error.to_string()) != self.trouble {
            log::write(&self.home.paths, &error);
        }
        if matches!(error, Error::Store(midwatch_queue::Error::Damaged(_))) {
            self.watchers.fail_all(&format!("{error}; run `midwatch doctor`"));
        }
    }

    fn learn(&mut self, keys: Keyring) -> Result<()> {
        if self.keyring.merge(keys) {
            self.tell_abroad();
            self.store.wake(Hold::Key, Timestamp::now())?;
        }
        Ok(())
    }

    /// What follows any change: due tasks become ready, ready ones start, and watchers hear of it.
    fn move_on(&mut self) -> Result<()> {
        self.store.advance(Timestamp::now())?;
        let dispatched = self.dispatch();
        if self.pool.busy() > 0 {
            self.awake.set(self.home, self.settings.current.keep_awake);
        }
        self.abroad.iter().for_each(Abroad::ring);
        self.watchers.update(&self.store)?;
        self.errands.start_due(&self.store, &self.keyring, &self.settings.current)?;
        dispatched
    }

    /// Watches the folders, and opens the port, that the rules need.
    fn listen_for_rules(&mut self) -> Result<()> {
        let rules = self.store.active_rules()?;
        let has_webhook =
            rules.iter().any(|rule| matches!(rule.routine.trigger.cause(), Some(Cause::Webhook { .. })));
        self.webhooks.sync(has_webhook.then_some(self.settings.current.webhook_listen), &self.happenings);
        self.watches.sync(self.home, &self.store, &rules, &self.happenings)
    }

    fn dispatch(&mut self) -> Result<()> {
        loop {
            // Saving a stopped task's work takes a moment, so it does not wait for a slot.
            let id = match self.store.next_doomed()? {
                Some(id) => id,
                None if self.pool.busy() >= self.settings.current.workers.into() => return Ok(()),
                None => match self.store.next_ready()? {
                    Some(id) if self.why_paused()?.is_none() => id,
                    _ => return Ok(()),
                },
            };
            self.last_activity = Instant::now();
            if !self.pool.assign(id, &self.store, &self.keyring, self.settings.current.limits.lease)? {
                match launch::binary_was_replaced() {
                    true => self.exit = Some(Exit::HandOver),
                    false => self.pool.start_worker(),
                }
                return Ok(());
            }
        }
    }

    fn why_paused(&mut self) -> Result<Option<String>> {
        if self.store.is_paused()? {
            return Ok(Some("by request; `midwatch resume` goes on".into()));
        }
        let floor = self.settings.current.limits.min_free_mb;
        let short = self.home.free_megabytes().filter(|free| *free < floor);
        let why =
            short.map(|free| format!("only {free} MB of disk is free, under limits.min_free_mb = {floor}"));
        if let Some(why) = why.as_ref().filter(|_| !self.low_on_space) {
            log::write(&self.home.paths, format!("dispatch is paused: {why}"));
            self.sweep(Duration::ZERO);
            let (title, body) = ("no task can start".into(), why.clone());
            let notification =
                Notification { kind: NoticeKind::Paused, task: None, title, body, local_only: false };
            let told = self.store.notify(&notification, Timestamp::now());
            self.note(told.map_err(Into::into));
        }
        self.low_on_space = why.is_some();
        Ok(why)
    }

    fn tick(&mut self) -> Result<()> {
        self.trouble = None;
        if self.log_room_due.take_if(|due| *due <= Instant::now()).is_some() {
            self.store.make_room_in_log()?;
        }
        let limits = self.settings.current.limits.clone();
        self.pool.tend(&self.store, limits.lease.0)?;
        // Not at each task's end, since the next often follows at once.
        if self.pool.busy() == 0 {
            self.awake.set(self.home, false);
        }
        routines::replan_after_clock_step(&self.store, Timestamp::now())?;
        if self.low_on_space {
            self.why_paused()?;
        }
        if Instant::now() >= self.next_sweep() {
            self.sweep(limits.keep_checkouts.0);
        }
        if self.stays_for_others()?
            || self.store.needs_supervisor()?
            || self.store.has_unsettled_work()?
            || self.store.next_due()?.is_some()
            || !self.watchers.is_empty()
        {
            self.last_activity = Instant::now();
        } else if self.last_activity.elapsed() >= limits.idle_exit.0 {
            self.exit = Some(Exit::Stop);
        }
        Ok(())
    }

    fn next_sweep(&self) -> Instant {
        self.last_sweep.map_or(self.started + FIRST_SWEEP, |last| last + BETWEEN_SWEEPS)
    }

    fn sweep(&mut self, checkout_age: Duration) {
        self.last_sweep = Some(Instant::now());
        let (home, limits) = (self.home.clone(), self.settings.current.limits.clone());
        std::thread::spawn(move || {
            let swept = home
                .open_store()
                .and_then(|store| upkeep::collect_garbage(&home, &store, &limits, checkout_age));
            swept
                .err()
                .into_iter()
                .for_each(|error| log::write(&home.paths, format!("cleaning up failed: {error}")));
        });
    }

    fn next_alarm(&self) -> Instant {
        let limits = &self.settings.current.limits;
        let due =
            self.store.next_due().ok().flatten().into_iter().chain(self.errands.next_due(&self.store)).min();
        let naps = [
            self.rest.nap().filter(|_| self.pool.is_empty()),
            due.map(|due| Timestamp::now().duration_until(due).try_into().unwrap_or(Duration::ZERO))
                .map(|nap| if self.trouble.is_some() { AFTER_TROUBLE } else { LONGEST_NAP.min(nap) }),
            (self.trouble.is_some() || self.low_on_space).then_some(AFTER_TROUBLE),
            (!self.pool.is_empty()).then_some(LONGEST_NAP.min(limits.lease.0 / 2)),
            Some(
                limits
                    .idle_exit
                    .0
                    .saturating_sub(self.last_activity.elapsed())
                    .max(Duration::from_millis(100)),
            ),
        ];
        let alarms = naps.into_iter().flatten().map(|nap| Instant::now() + nap).chain(self.log_room_due);
        alarms.fold(self.next_sweep(), Instant::min)
    }

    /// Busy workers go on without us, and the next supervisor adopts them.
    async fn leave(self, lock: File) -> Result<()> {
        let Self { home, store, keyring, pool, exit, abroad, .. } = self;
        if let Some(abroad) = abroad {
            abroad.close().await;
        }
        log::write(
            &home.paths,
            if exit == Some(Exit::HandOver) { "handing over to a new binary" } else { "stopping" },
        );
        pool.dismiss(exit == Some(Exit::Stop)).await;
        drop((store, lock));
        if exit == Some(Exit::HandOver) {
            launch::start(home, Role::Supervisor, &keyring)?;
        }
        Ok(())
    }
}

impl From<&Error> for Response {
    fn from(error: &Error) -> Self {
        if error.is_bad_input() { Self::Refused(error.to_string()) } else { Self::Failed(error.to_string()) }
    }
}
