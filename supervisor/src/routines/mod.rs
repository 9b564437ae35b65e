//! Acting on a schedule or a rule that is due. This runs git and the user's commands, so it is kept off
//! the supervisor's thread. The time is always handed in.

mod attempt;
mod inbox;
mod rules;
mod slots;
mod superseded;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use midwatch_config::Env;
use midwatch_crontab::Schedule;
use midwatch_protocol::{Cause, Routine, RoutineId, Run, Trigger};
use midwatch_queue::{Store, StoredRoutine};

pub use self::slots::{plan_afresh, replan_after_clock_step};
pub use self::superseded::retire_superseded_branches;
use crate::keyring::Keyring;
use crate::{Client, Error, Home, Result};

/// One look at one routine, with its owner's environment.
struct Firing<'a> {
    home: Home,
    secrets: Env,
    store: &'a Store,
    stored: StoredRoutine,
    now: Timestamp,
}

impl<'a> Firing<'a> {
    fn new(
        home: &Home,
        store: &'a Store,
        keyring: &Keyring,
        stored: StoredRoutine,
        now: Timestamp,
    ) -> Result<Self> {
        let env = store.routine_env(stored.id)?;
        let secrets = keyring.recall(&env.secrets);
        let env = env.plain.0.into_iter().chain(secrets.0.clone()).collect();
        Ok(Self { home: Home { paths: home.paths.clone(), env }, secrets, store, stored, now })
    }

    /// Runs `change` in one transaction, unless the routine was paused, removed or redefined meanwhile.
    fn commit(&self, change: impl FnOnce(&StoredRoutine) -> midwatch_queue::Result<()>) -> Result<()> {
        Ok(self.store.write_durably(|| match self.store.find_routine(self.stored.id)? {
            Some(current) if current.paused.is_none() && current.routine == self.stored.routine => {
                change(&current)
            }
            _ => Ok(()),
        })?)
    }
}

fn zone_of(routine: &Routine) -> Result<TimeZone> {
    midwatch_crontab::zone(routine.job.tz.as_deref().unwrap_or("UTC")).map_err(Error::input)
}

/// `None` for a rule.
pub fn schedule_of(routine: &Routine) -> Result<Option<Schedule>> {
    let Trigger::Cron { expression, .. } = &routine.trigger else { return Ok(None) };
    Schedule::parse(expression, zone_of(routine)?).map(Some).map_err(Error::input)
}

/// Does whatever is due by `now`. Doing it twice, or in two processes, changes nothing more.
pub fn fire(home: &Home, store: &Store, keyring: &Keyring, id: RoutineId, now: Timestamp) -> Result<()> {
    let due = store.find_routine(id)?.filter(|stored| stored.next_at.is_some_and(|at| at <= now));
    let Some(stored) = due else { return Ok(()) };
    let firing = Firing::new(home, store, keyring, stored, now)?;
    match &firing.stored.routine.trigger {
        Trigger::Cron { catch_up, .. } => firing.take_slot(catch_up.0),
        Trigger::Rule { on: Cause::Inbox { folder }, .. } => firing.empty_inbox(folder),
        Trigger::Rule { on, per_hour, .. } => firing.answer_events(on, *per_hour),
    }
}

/// Runs a schedule now, whatever the hour or the power, and even while it is paused.
pub fn run_now(home: &Home, store: &Store, id: RoutineId) -> Result<Run> {
    let keyring = Keyring::of(&home.split_env_leniently().1);
    let firing = Firing::new(home, store, &keyring, store.routine(id)?, Timestamp::now())?;
    let attempt = firing.attempt(None)?;
    let run = store.write_durably(|| {
        firing.record(attempt, None, firing.now, 0, Some(format!("by {}", home.person())))
    })?;
    Client::new(home).start()?;
    Ok(run)
}
