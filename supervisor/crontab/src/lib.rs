//! Crontab expressions with a time zone.
//!
//! The `cron` crate finds the matching wall-clock times. It numbers weekdays from 1, wants both day
//! fields to match and mishandles daylight saving, so it is given plain lists and never sees a zone.

mod fields;
#[cfg(test)]
mod tests;

use std::time::Duration;

use chrono::{Datelike, Timelike};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};
use midwatch_config::{Span, nearest};

const NICKNAMES: [(&str, &str); 7] = [
    ("@hourly", "0 * * * *"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@weekly", "0 0 * * 0"),
    ("@monthly", "0 0 1 * *"),
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
];
const SECOND: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{expression}` is not a schedule: {problem}")]
    Expression { expression: String, problem: String },
    #[error("`{name}` is not a time zone; {hint}")]
    Zone { name: String, hint: String },
}

pub struct Schedule {
    rule: Rule,
    zone: TimeZone,
}

enum Rule {
    Every(Duration),
    /// A time matches if any of the alternatives does.
    Clock {
        alternatives: Vec<cron::Schedule>,
        fixed_time: bool,
    },
}

/// A zone by its IANA name. A POSIX rule is taken too, since that is all that some machines have.
pub fn zone(name: &str) -> Result<TimeZone, Error> {
    let name = name.trim();
    // Without its comma, `UTC+2` would pass as a POSIX rule, and mean two hours west.
    let posix = || TimeZone::posix(name).ok().filter(|_| name.contains(','));
    TimeZone::get(name).ok().or_else(posix).ok_or_else(|| {
        let known: Vec<String> = jiff::tz::db().available().map(|name| name.to_string()).collect();
        let hint = nearest(name, known.iter().map(String::as_str))
            .map_or("name one like Europe/Berlin or UTC".into(), |likely| {
                format!("did you mean `{likely}`?")
            });
        Error::Zone { name: name.into(), hint }
    })
}

impl Schedule {
    pub fn parse(expression: &str, zone: TimeZone) -> Result<Self, Error> {
        let refuse = |problem| Error::Expression { expression: expression.trim().into(), problem };
        let schedule = Self { rule: rule(&expression.trim().to_lowercase()).map_err(refuse)?, zone };
        match schedule.next_after(Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(schedule),
            None => Err(refuse("that date never comes; check the day of the month".into())),
        }
    }

    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    /// The slots after `time`, in order. `@every` counts from `time`.
    pub fn after(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.next_after(time), |slot| self.next_after(*slot))
    }

    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let time = Timestamp::from_second(time.as_second()).ok()?;
        match &self.rule {
            Rule::Every(period) => time.checked_add(*period).ok(),
            Rule::Clock { alternatives, fixed_time: true } => self.next_fixed(alternatives, time),
            Rule::Clock { alternatives, fixed_time: false } => self.next_periodic(alternatives, time),
        }
    }

    /// A time of day comes once: at the end of a gap that swallows it, and on the first pass of a repeat.
    fn next_fixed(&self, alternatives: &[cron::Schedule], time: Timestamp) -> Option<Timestamp> {
        let mut wall = self.zone.to_datetime(time);
        loop {
            wall = next_on_the_wall(alternatives, wall)?;
            let placed = self.zone.to_ambiguous_timestamp(wall);
            let gap = matches!(placed.offset(), AmbiguousOffset::Gap { .. });
            let earlier = placed.earlier().ok()?;
            let slot = if gap { self.zone.following(earlier).next()?.timestamp() } else { earlier };
            if slot > time {
                return Some(slot);
            }
        }
    }

    /// Follows the wall clock through each stretch of one offset, so it keeps its pace in real time.
    fn next_periodic(&self, alternatives: &[cron::Schedule], time: Timestamp) -> Option<Timestamp> {
        let (mut after, mut offset) = (time, self.zone.to_offset(time));
        let mut changes = self.zone.following(time);
        loop {
            let slot =
                offset.to_timestamp(next_on_the_wall(alternatives, offset.to_datetime(after))?).ok()?;
            match changes.next() {
                Some(change) if change.timestamp() <= slot => {
                    (after, offset) = (change.timestamp().checked_sub(SECOND).ok()?, change.offset());
                }
                _ => return Some(slot),
            }
        }
    }
}

fn rule(expression: &str) -> Result<Rule, String> {
    if let Some(period) = expression.strip_prefix("@every") {
        let Span(period) = period.trim().parse()?;
        if period < SECOND || period.subsec_nanos() > 0 {
            return Err("the period must be whole seconds, 1s or more".into());
        }
        return Ok(Rule::Every(period));
    }
    if !expression.starts_with('@') {
        return fields::parse(expression);
    }
    match NICKNAMES.iter().find(|(name, _)| *name == expression) {
        Some((_, meaning)) => fields::parse(meaning),
        None => Err(format!("use {}, or `@every 90s`", NICKNAMES.map(|(name, _)| name).join(", "))),
    }
}

fn next_on_the_wall(alternatives: &[cron::Schedule], wall: DateTime) -> Option<DateTime> {
    let date = chrono::NaiveDate::from_ymd_opt(wall.year().into(), wall.month() as u32, wall.day() as u32)?;
    let start = date.and_hms_opt(wall.hour() as u32, wall.minute() as u32, 0)?.and_utc();
    let next = alternatives.iter().filter_map(|schedule| schedule.after(&start).next()).min()?;
    let [month, day, hour, minute] = [next.month(), next.day(), next.hour(), next.minute()].map(|n| n as i8);
    DateTime::new(next.year() as i16, month, day, hour, minute, 0, 0).ok()
}
