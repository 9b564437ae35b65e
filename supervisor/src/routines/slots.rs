//! A schedule's slots: each is dealt with once, and only the newest of those that are due can run.

use std::time::Duration;

use jiff::Timestamp;
use midwatch_config::Span;
use midwatch_protocol::{Run, RunOutcome};
use midwatch_queue::{Store, StoredRoutine};

use super::attempt::Attempt;
use super::{Firing, schedule_of};
use crate::Result;

/// A slot this late is on time, whatever the limit on catching up.
const ON_TIME: Duration = Duration::from_secs(60);
/// Beyond so many missed slots at once, one record stands for the rest.
const MOST_MISSED_RECORDS: usize = 1000;
/// A clock that is set back by less than this is simply waited for.
const CLOCK_SLACK: Duration = Duration::from_secs(5);

/// Sets when a routine is next looked at, leaving out whatever lies before `now`.
pub fn plan_afresh(store: &Store, stored: &StoredRoutine, now: Timestamp) -> midwatch_queue::Result<()> {
    match schedule_of(&stored.routine).map_err(|error| midwatch_queue::Error::Refused(error.to_string()))? {
        Some(schedule) => store.plan_routine(stored.id, schedule.next_after(now), now),
        None => store.plan_signals(stored, now),
    }
}

/// After the clock was set back, a schedule must not wait for a slot of the false future.
pub fn replan_after_clock_step(store: &Store, now: Timestamp) -> Result<()> {
    let ahead = store.planned_after(now + CLOCK_SLACK)?;
    Ok(ahead.iter().try_for_each(|stored| plan_afresh(store, stored, now))?)
}

impl Firing<'_> {
    pub(super) fn take_slot(&self, catch_up: Duration) -> Result<()> {
        let (store, id, now) = (self.store, self.stored.id, self.now);
        let (Some(schedule), Some(mut slot)) = (schedule_of(&self.stored.routine)?, self.stored.next_at)
        else {
            return Ok(());
        };
        let (mut missed, mut unlisted) = (Vec::new(), 0u64);
        for later in schedule.after(slot).take_while(|later| *later <= now) {
            if missed.len() < MOST_MISSED_RECORDS {
                missed.push(slot)
            } else {
                unlisted += 1
            }
            slot = later;
        }
        let late = Span::seconds(slot.duration_until(now).as_secs().unsigned_abs());
        let attempt = if store.run_outcome(id, &slot.to_string())?.is_some() || late.0 > catch_up.max(ON_TIME)
        {
            None
        } else if let Some(hours) = self.hours()?.0.and(self.stored.routine.job.hours) {
            Some(Attempt::Skip(format!("outside its hours, {hours}")))
        } else if let Some(until) = self.backing_off_until() {
            Some(Attempt::Skip(format!(
                "it failed {} times in a row, and rests until {until:.0}",
                self.stored.failures
            )))
        } else {
            Some(self.attempt_unattended(None)?)
        };

        self.commit(|current| {
            if current.next_at != self.stored.next_at {
                return Ok(());
            }
            store.plan_routine(id, schedule.next_after(slot), now)?;
            let miss = |at: Timestamp, note: String| {
                store.record_run(
                    id,
                    Some(&at.to_string()),
                    &Run { at, outcome: RunOutcome::Missed, task: None, note: Some(note) },
                )
            };
            for (place, at) in (1..).zip(missed) {
                let more = if place == MOST_MISSED_RECORDS && unlisted > 0 {
                    format!(", as were the next {unlisted}")
                } else {
                    String::new()
                };
                miss(at, format!("missed while midwatch was asleep, stopped or busy{more}"))?;
            }
            match attempt {
                Some(attempt) => {
                    let note = (late.0 > ON_TIME)
                        .then(|| format!("caught up {} late", Span::seconds(late.0.as_secs() / 60 * 60)));
                    self.record(attempt, Some(&slot.to_string()), slot, 0, note).map(drop)
                }
                None => miss(slot, format!("more than --catch-up {} late", Span(catch_up))),
            }
        })
    }
}
