//! The options of a schedule or an event rule, and where notifications go.

use std::str::FromStr;

use jiff::civil::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Span, Usd, deserialize_from_str, words};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Job options")]
pub struct JobOptions {
    /// Your own command, run first with no sandbox; the task is queued only if it succeeds
    #[arg(long = "if", value_name = "CMD")]
    #[serde(rename = "if")]
    pub condition: Option<String>,
    /// The time zone, such as Europe/Berlin [default: this machine's]
    #[arg(long, value_name = "ZONE")]
    pub tz: Option<String>,
    /// Queue runs only between these times, such as 22:00-06:00
    #[arg(long, value_name = "FROM-TO")]
    pub hours: Option<Hours>,
    /// Skip a run while the machine is on battery
    #[arg(long)]
    pub on_mains: bool,
    /// The most that all its runs together spend in any --job-window
    #[arg(long, value_name = "USD")]
    pub job_budget: Option<Usd>,
    /// The time that --job-budget covers [default: 30d]
    #[arg(long, value_name = "DURATION", requires = "job_budget")]
    pub job_window: Option<Span>,
    /// Pause after this many failed runs in a row [default: 3]
    #[arg(long, value_name = "N")]
    pub pause_after: Option<std::num::NonZeroU32>,
}

impl JobOptions {
    pub fn window(&self) -> Span {
        self.job_window.unwrap_or(Span::seconds(30 * 86_400))
    }

    pub fn failures_allowed(&self) -> u32 {
        self.pause_after.map_or(3, Into::into)
    }
}

/// A part of each day. It may span midnight.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hours {
    pub from: Time,
    pub to: Time,
}

impl Hours {
    pub fn contains(self, time: Time) -> bool {
        match self.from < self.to {
            true => (self.from..self.to).contains(&time),
            false => !(self.to..self.from).contains(&time),
        }
    }
}

impl FromStr for Hours {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = |text: &str| {
            let (hour, minute) = text.trim().split_once(':').unwrap_or((text.trim(), "0"));
            match (hour.parse().ok()?, minute.parse().ok()?) {
                (24, 0) => Some(Time::midnight()),
                (hour, minute) => Time::new(hour, minute, 0, 0).ok(),
            }
        };
        let hours = text
            .split_once(['-', '–'])
            .and_then(|(from, to)| Some(Self { from: time(from)?, to: time(to)? }));
        hours.ok_or_else(|| format!("`{text}` is not a range of hours; write it like 22:00-06:00"))
    }
}

impl std::fmt::Display for Hours {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", self.from.strftime("%H:%M"), self.to.strftime("%H:%M"))
    }
}

impl Serialize for Hours {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

deserialize_from_str!(Hours);

words!(
    /// What a webhook is sent.
    WebhookShape { Json = "json", Slack = "slack", Ntfy = "ntfy" }
);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NotifySettings {
    pub desktop: bool,
    pub webhook: Option<String>,
    /// Unset, it is told from the webhook's host.
    pub format: Option<WebhookShape>,
    pub command: Option<String>,
}

impl Default for NotifySettings {
    fn default() -> Self {
        Self { desktop: true, webhook: None, format: None, command: None }
    }
}
