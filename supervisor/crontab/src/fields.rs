//! The five fields, read by crontab's rules and written out as lists that the `cron` crate cannot misread.

use std::collections::BTreeSet;

use crate::Rule;

const MAX_BYTES: usize = 1000;

struct Field {
    what: &'static str,
    first: u32,
    last: u32,
    /// From `first` on.
    names: &'static str,
}

const MINUTE: Field = Field { what: "minute", first: 0, last: 59, names: "" };
const HOUR: Field = Field { what: "hour", first: 0, last: 23, names: "" };
const DAY: Field = Field { what: "day of the month", first: 1, last: 31, names: "" };
const MONTH: Field = Field {
    what: "month",
    first: 1,
    last: 12,
    names: "january february march april may june july august september october november december",
};
const WEEKDAY: Field = Field {
    what: "weekday",
    first: 0,
    last: 7,
    names: "sunday monday tuesday wednesday thursday friday saturday",
};

pub(crate) fn parse(expression: &str) -> Result<Rule, String> {
    if expression.len() > MAX_BYTES {
        return Err(format!("it is over the limit of {MAX_BYTES} bytes"));
    }
    let [minute, hour, day, month, weekday] = expression.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err(
            "write five fields in quotes (minute, hour, day, month, weekday), such as \"0 2 * * 1-5\"".into(),
        );
    };
    let list = |values: BTreeSet<u32>| values.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    let (minutes, hours) = (list(MINUTE.values(minute)?), list(HOUR.values(hour)?));
    let (days, months) = (list(DAY.values(day)?), list(MONTH.values(month)?));
    let weekdays = list(WEEKDAY.values(weekday)?.iter().map(|day| day % 7 + 1).collect());
    let pairs = match day.starts_with('*') || weekday.starts_with('*') {
        true => vec![(&*days, &*weekdays)],
        false => vec![(&*days, "*"), ("*", &*weekdays)],
    };
    let alternatives = pairs.into_iter().map(|(days, weekdays)| {
        let parsed = format!("0 {minutes} {hours} {days} {months} {weekdays}").parse();
        parsed.map_err(|error: cron::error::Error| error.to_string())
    });
    Ok(Rule::Clock {
        alternatives: alternatives.collect::<Result<_, _>>()?,
        fixed_time: !minute.starts_with('*') && !hour.starts_with('*'),
    })
}

impl Field {
    fn values(&self, text: &str) -> Result<BTreeSet<u32>, String> {
        let mut values = BTreeSet::new();
        for part in text.split(',') {
            let (range, step) =
                part.split_once('/').map_or((part, None), |(range, step)| (range, Some(step)));
            let (from, to) = match range.split_once('-') {
                _ if range == "*" => (self.first, self.last),
                Some((from, to)) => match (self.value(from)?, self.value(to)?) {
                    // In `sat-sun`, Sunday is the 7.
                    (from @ 1.., 0) if self.what == WEEKDAY.what => (from, 7),
                    range => range,
                },
                None => self.value(range).map(|value| (value, step.map_or(value, |_| self.last)))?,
            };
            if from > to {
                let (first, last) = (self.first, self.last);
                return Err(format!(
                    "the range `{range}` runs backwards; write `{from}-{last},{first}-{to}`"
                ));
            }
            let step =
                step.map_or(Some(1), |step| step.parse().ok().filter(|step| (1..=self.last).contains(step)));
            let step = step.ok_or_else(|| {
                format!(
                    "the step in `{part}` must be from 1 to {}; for a longer period use `@every`",
                    self.last
                )
            })?;
            values.extend((from..=to).step_by(step as usize));
        }
        Ok(values)
    }

    fn value(&self, text: &str) -> Result<u32, String> {
        let Self { what, first, last, names } = self;
        let named =
            || (*first..).zip(names.split(' ')).find(|(_, name)| text.len() >= 3 && name.starts_with(text));
        let value = text.parse().ok().or_else(|| Some(named()?.0));
        let known = value.filter(|value| (first..=last).contains(&value));
        known.ok_or_else(|| format!("`{text}` is no {what}; give one from {first} to {last}"))
    }
}
