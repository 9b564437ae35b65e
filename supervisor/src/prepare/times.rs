//! Times as people type them.

use jiff::civil::{DateTime, Time};
use jiff::{Timestamp, ZonedDateTime};
use midwatch_config::Span;

use crate::{Error, Result};

/// `23:30` (the next one), `2027-03-01 02:00` (local), RFC 3339, or a duration from `now`.
pub fn parse_time(text: &str, now: &ZonedDateTime) -> Result<Timestamp> {
    let text = text.trim();
    let local = |time: DateTime| Some(time.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp());
    let next_on_the_clock = || {
        let lower = text.to_lowercase().replace(' ', "");
        let formats = ["%H:%M", "%H:%M:%S", "%I:%M%P", "%I%P"];
        let time = formats.iter().find_map(|format| Time::strptime(format, &lower).ok())?;
        let today = local(now.date().to_datetime(time)).filter(|today| *today > now.timestamp());
        today.or_else(|| local(now.date().tomorrow().ok()?.to_datetime(time)))
    };
    let from_now = || {
        let span: Span = text.trim_start_matches("in ").trim_start_matches('+').parse().ok()?;
        now.timestamp().checked_add(span.0).ok()
    };
    // With a colon it is a clock time or nothing: "25:00:00" must not pass as a duration.
    let parsed = text.parse().ok().or_else(|| local(text.parse().ok()?)).or_else(next_on_the_clock);
    parsed.or_else(|| from_now().filter(|_| !text.contains(':'))).ok_or_else(|| {
        Error::Input(format!(
            "`{text}` is not a time; write it like 23:30, \"2027-03-01 02:00\", or 2h for two hours from now"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_in_the_local_zone() {
        let zone = jiff::tz::TimeZone::fixed(jiff::tz::offset(1));
        let now = jiff::civil::date(2027, 1, 2).at(23, 0, 0, 0).to_zoned_datetime(zone).unwrap();
        for (typed, meant) in [
            ("23:30", "2027-01-02T22:30:00Z"),
            ("7:00", "2027-01-03T06:00:00Z"),
            ("7 AM", "2027-01-03T06:00:00Z"),
            ("2027-03-01 02:00", "2027-03-01T01:00:00Z"),
            ("2027-03-01", "2027-02-28T23:00:00Z"),
            ("2027-03-01T02:00:00-05:00", "2027-03-01T07:00:00Z"),
            ("in 2h", "2027-01-03T00:00:00Z"),
        ] {
            assert_eq!(parse_time(typed, &now).unwrap().to_string(), meant, "{typed}");
        }
        for bad in ["25:00:00", "01/02/2027", "2027-02-30", "7", "soon"] {
            assert!(parse_time(bad, &now).is_err(), "{bad}");
        }
    }
}
