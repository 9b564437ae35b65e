//! Slow work that the supervisor hands to threads: routines that are due, and notifications.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use midwatch_config::Settings;
use midwatch_protocol::RoutineId;
use midwatch_queue::Store;
use tokio::sync::mpsc;

use super::Happening;
use crate::keyring::Keyring;
use crate::{Home, Result, log, notifications, routines};

const MOST_ROUTINES_AT_ONCE: usize = 8;
/// What failed is still due, and must not be tried again in a tight loop.
const AFTER_FAILURE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Errand {
    Routine(RoutineId),
    Notifications,
}

pub struct Errands {
    home: Home,
    happenings: mpsc::UnboundedSender<Happening>,
    under_way: HashSet<Errand>,
    /// What the latest errand of each kind ran into.
    problems: Vec<(Errand, String)>,
}

impl Errands {
    pub(super) fn new(home: Home, happenings: mpsc::UnboundedSender<Happening>) -> Self {
        Self { home, happenings, under_way: HashSet::new(), problems: Vec::new() }
    }

    /// Those that could be started, with when they are due.
    fn coming(&self, store: &Store) -> Result<Vec<(Errand, Timestamp)>> {
        let routines = store.coming_routines(MOST_ROUTINES_AT_ONCE)?.into_iter();
        let routines = routines
            .map(|(id, at)| (Errand::Routine(id), at))
            .filter(|(errand, _)| !self.under_way.contains(errand));
        let busy = self.under_way.iter().filter(|errand| **errand != Errand::Notifications).count();
        let outbox =
            store.next_notification_due()?.filter(|_| !self.under_way.contains(&Errand::Notifications));
        Ok(routines
            .take(MOST_ROUTINES_AT_ONCE - busy)
            .chain(outbox.map(|at| (Errand::Notifications, at)))
            .collect())
    }

    pub fn next_due(&self, store: &Store) -> Option<Timestamp> {
        self.coming(store).ok()?.into_iter().map(|(_, at)| at).min()
    }

    pub fn start_due(&mut self, store: &Store, keyring: &Keyring, settings: &Settings) -> Result<()> {
        let now = Timestamp::now();
        for (errand, _) in self.coming(store)?.into_iter().filter(|(_, at)| *at <= now) {
            self.under_way.insert(errand);
            let (home, keyring, settings) = (self.home.clone(), keyring.clone(), settings.clone());
            let happenings = self.happenings.clone();
            std::thread::spawn(move || {
                let ran = home.open_store_unexplained().and_then(|store| match errand {
                    Errand::Routine(id) => {
                        routines::fire(&home, &store, &keyring, id, now).map(|()| Vec::new())
                    }
                    Errand::Notifications => notifications::deliver(&home, &settings, &store),
                });
                let problems = ran.unwrap_or_else(|error| {
                    std::thread::sleep(AFTER_FAILURE);
                    vec![match errand {
                        Errand::Routine(id) => format!("schedule or rule {id} is stuck: {error}"),
                        Errand::Notifications => format!("notifications are stuck: {error}"),
                    }]
                });
                drop(happenings.send(Happening::ErrandDone(errand, problems)));
            });
        }
        Ok(())
    }

    pub fn finish(&mut self, errand: Errand, problems: Vec<String>) {
        self.under_way.remove(&errand);
        let known: Vec<_> =
            self.problems.extract_if(.., |(of, _)| *of == errand).map(|(_, problem)| problem).collect();
        problems
            .iter()
            .filter(|problem| !known.contains(problem))
            .for_each(|problem| log::write(&self.home.paths, problem));
        self.problems.extend(problems.into_iter().map(|problem| (errand, problem)));
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.problems.iter().map(|(_, problem)| problem.clone())
    }
}
