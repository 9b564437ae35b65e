//! Money and lengths of time, as people type them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// US dollars, held as whole millionths so that sums are exact.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Usd(pub i64);

impl Usd {
    pub const ZERO: Self = Self(0);

    pub fn from_dollars(dollars: f64) -> Self {
        Self((dollars * 1e6).round() as i64)
    }

    pub fn dollars(self) -> f64 {
        self.0 as f64 / 1e6
    }
}

impl FromStr for Usd {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().trim_start_matches('$').parse::<f64>() {
            Ok(dollars) if (0.0..=1e9).contains(&dollars) => Ok(Self::from_dollars(dollars)),
            _ => Err(format!("`{text}` is not an amount of dollars; write it like 5 or 0.50")),
        }
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = if self.0 != 0 && self.0.abs() < 10_000 { 4 } else { 2 };
        f.pad(&format!("${:.digits$}", self.dollars()))
    }
}

impl Serialize for Usd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.dollars())
    }
}

/// A length of time such as `90s`, `30m`, `2h` or `7d`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub fn millis(self) -> i64 {
        self.0.as_millis() as i64
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let span = text.trim().to_lowercase().parse::<jiff::Span>().ok();
        span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok())
            .and_then(|signed| Duration::try_from(signed).ok())
            .filter(|duration| duration.as_secs() < 100 * 365 * 86_400)
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a duration; write it like 90s, 30m, 2h or 7d"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = self.0.as_millis();
        let (size, unit) = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")]
            .into_iter()
            .find(|(size, _)| millis > 0 && millis.is_multiple_of(*size))
            .unwrap_or((1, "ms"));
        write!(f, "{}{unit}", millis / size)
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A string, number or boolean, kept as text for `FromStr`.
pub struct Scalar(pub String);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a string or a number")]
        enum Any {
            Text(String),
            Whole(i64),
            Number(f64),
            Flag(bool),
            Time(toml::value::Datetime),
        }
        Ok(Self(match Any::deserialize(deserializer)? {
            Any::Text(text) => text,
            Any::Whole(number) => number.to_string(),
            Any::Number(number) => number.to_string(),
            Any::Flag(flag) => flag.to_string(),
            Any::Time(time) => time.to_string(),
        }))
    }
}

/// Files accept exactly what the command line accepts.
#[macro_export]
macro_rules! deserialize_from_str {
    ($($name:ty),+) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                <$crate::Scalar as serde::Deserialize>::deserialize(deserializer)?.0.parse().map_err(serde::de::Error::custom)
            }
        }
    )+};
}

deserialize_from_str!(Usd, Span);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn money_is_read_as_people_write_it() {
        assert_eq!(" $0.50".parse(), Ok(Usd(500_000)));
        for bad in ["-1", "NaN", "inf", "1,50", ""] {
            assert!(bad.parse::<Usd>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_duration_needs_a_unit() {
        assert_eq!("1H30m".parse(), Ok(Span::seconds(5400)));
        assert_eq!("7d".parse(), Ok(Span::seconds(604_800)));
        for bad in ["30", "-5m", "1 month"] {
            assert!(bad.parse::<Span>().is_err(), "{bad}");
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::prelude::ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default()
        })]
        #[test]
        fn a_printed_duration_reads_back(millis in 0u64..10_000_000, scale in 0usize..3) {
            let span = Span(Duration::from_millis(millis * [1, 1000, 60_000][scale]));
            assert_eq!(span.to_string().parse(), Ok(span));
        }
    }
}
