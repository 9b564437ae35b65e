//! The options of a task: one list for flags, `[defaults]` and batch files.

use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::units::Scalar;
use crate::{Effort, Priority, Span, Switch, Usd};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Task options")]
pub struct TaskOptions {
    /// A title for lists and the branch [default: from the prompt]
    #[arg(long)]
    pub title: Option<String>,
    /// The model, or script/FILE to play a scripted conversation
    #[arg(long, value_name = "PROVIDER/MODEL")]
    pub model: Option<String>,
    /// Models to move to on an outage, a long limit or no credit
    #[arg(long, value_name = "PROVIDER/MODEL", value_delimiter = ',')]
    #[serde(deserialize_with = "list")]
    pub fallback: Vec<String>,
    /// Have another agent's program do the work: codex, claude, opencode, gemini or one of [agents]
    #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "codex")]
    pub agent: Option<String>,
    /// How hard the model thinks: low, medium, high, xhigh or max
    #[arg(long)]
    pub effort: Option<Effort>,
    /// minimal, strict-style, architecture-first, test-first, safety-first, refactor-heavy or off [default: auto]
    #[arg(long)]
    pub style: Option<crate::Style>,
    /// Send nothing to a model outside this machine
    #[arg(long, num_args = 0, default_missing_value = "true")]
    pub local_only: Option<bool>,

    /// critical, high, normal or low [default: normal]
    #[arg(long)]
    pub priority: Option<Priority>,
    /// Start after these tasks complete, from their branches
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    #[serde(deserialize_with = "list")]
    pub after: Vec<String>,
    /// Start no earlier than this: 23:30, 2027-03-01 02:00, or 2h from now
    #[arg(long, value_name = "TIME")]
    #[serde(deserialize_with = "scalar")]
    pub at: Option<String>,
    /// Do not start or resume after this
    #[arg(long, value_name = "TIME")]
    #[serde(deserialize_with = "scalar")]
    pub deadline: Option<String>,
    /// A label to filter by
    #[arg(long, value_delimiter = ',')]
    #[serde(alias = "tags", deserialize_with = "list")]
    pub tag: Vec<String>,
    /// Adding the same key again returns the same task
    #[arg(long)]
    #[serde(deserialize_with = "scalar")]
    pub key: Option<String>,

    /// Runs once before the model, with the network, to fetch dependencies
    #[arg(long, value_name = "CMD")]
    pub setup: Option<String>,
    /// The check that decides whether the task is done
    #[arg(long, value_name = "CMD")]
    pub verify: Option<String>,
    /// A second model that judges the diff against the task, and can send it back once
    #[arg(long, value_name = "PROVIDER/MODEL")]
    pub goal_model: Option<String>,

    /// The most to spend, in dollars [default: 5]
    #[arg(long, value_name = "USD")]
    pub budget: Option<Usd>,
    /// The most model turns [default: 1000]
    #[arg(long, value_name = "N")]
    pub max_turns: Option<u32>,
    /// The most time spent running [default: 30m; none for shell tasks]
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<Span>,
    /// Further attempts after a crash or an outage [default: 3; 0 for shell tasks]
    #[arg(long, value_name = "N")]
    pub retries: Option<u32>,

    /// What the model's commands can reach: off, on, or HOST,... [default: off]
    #[arg(long)]
    pub network: Option<Network>,
    /// Another folder that the task may read
    #[arg(long, value_name = "DIR")]
    #[serde(deserialize_with = "list")]
    pub read: Vec<PathBuf>,
    /// Another folder that the task may write
    #[arg(long, value_name = "DIR")]
    #[serde(deserialize_with = "list")]
    pub write: Vec<PathBuf>,
    /// Allow no writes to the checkout
    #[arg(long, num_args = 0, default_missing_value = "true")]
    pub read_only: Option<bool>,
    /// on or off [default: on]
    #[arg(long)]
    pub sandbox: Option<Switch>,

    /// The repository to work on [default: this one]
    #[arg(long, value_name = "DIR")]
    pub repo: Option<PathBuf>,
    /// The commit to start from [default: HEAD]
    #[arg(long, value_name = "REF")]
    pub base: Option<String>,
    /// Start from your uncommitted changes too
    #[arg(long, num_args = 0, default_missing_value = "true")]
    pub with_changes: Option<bool>,
    /// Work in the folder itself, with no private checkout and no branch
    #[arg(long, num_args = 0, default_missing_value = "true")]
    pub in_place: Option<bool>,
    /// Ignored files to copy into the checkout
    #[arg(long, value_name = "GLOB")]
    #[serde(deserialize_with = "list")]
    pub copy: Vec<String>,

    /// Run on a teammate's machine, on any that is free, or in a pool [default: this machine]
    #[arg(long, value_name = "PEER|any|pool:NAME")]
    pub on: Option<String>,
    /// A label that the machine must have
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    #[serde(alias = "labels", deserialize_with = "list")]
    pub label: Vec<String>,
}

impl TaskOptions {
    /// Only the options that mean something for a shell command.
    pub fn for_shell(&self) -> Self {
        let Self { title, priority, after, at, deadline, tag, key, timeout, retries, repo, .. } =
            self.clone();
        // On another machine it has a checkout and a sandbox.
        let Self { on, label, network, base, with_changes, .. } = self.clone();
        let rest = if on.is_some() {
            Self { on, label, network, base, with_changes, ..Self::default() }
        } else {
            Self::default()
        };
        Self { title, priority, after, at, deadline, tag, key, timeout, retries, repo, ..rest }
    }

    /// These options, with `fallback` filling what they leave unset. Lists of labels and folders add up.
    pub fn or(mut self, fallback: &Self) -> Self {
        macro_rules! fill {
            ($($field:ident)+) => { $(self.$field = self.$field.or_else(|| fallback.$field.to_owned());)+ };
        }
        macro_rules! join {
            ($($field:ident)+) => { $(for item in &fallback.$field {
                if !self.$field.contains(item) {
                    self.$field.push(item.clone());
                }
            })+ };
        }
        fill!(title model effort style local_only priority at deadline key setup verify budget max_turns timeout);
        fill!(agent goal_model retries network read_only sandbox repo base with_changes in_place on);
        join!(after tag read write copy label);
        if self.fallback.is_empty() {
            self.fallback.clone_from(&fallback.fallback);
        }
        // A policy, not a default: nothing narrower may lift it.
        if fallback.local_only == Some(true) {
            self.local_only = Some(true);
        }
        self
    }
}

fn scalar<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<Scalar>::deserialize(deserializer)?.map(|scalar| scalar.0))
}

/// A list, or a lone value standing for a list of one.
pub(crate) fn list<'de, D: Deserializer<'de>, T: From<String>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum OneOrMany {
        Many(Vec<Scalar>),
        One(Option<Scalar>),
    }
    let items = match OneOrMany::deserialize(deserializer)? {
        OneOrMany::Many(items) => items,
        OneOrMany::One(item) => item.into_iter().collect(),
    };
    Ok(items.into_iter().map(|item| item.0.into()).collect())
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Network {
    #[default]
    Off,
    On,
    Hosts(Vec<String>),
}

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(switch) = text.parse() {
            return Ok(if matches!(switch, Switch::On) { Self::On } else { Self::Off });
        }
        let hosts: Vec<String> = text.split(',').map(|host| host.trim().to_lowercase()).collect();
        let is_host = |host: &String| {
            (host.contains(['.', ':']) || host == "localhost")
                && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:*[]".contains(c))
        };
        match hosts.iter().find(|host| !is_host(host)) {
            Some(bad) => {
                Err(format!("`{bad}` is not a host; write off, on, or hosts like example.org,*.example.com"))
            }
            None => Ok(Self::Hosts(hosts)),
        }
    }
}

impl std::fmt::Display for Network {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Off => f.write_str("off"),
            Self::On => f.write_str("on"),
            Self::Hosts(hosts) => f.write_str(&hosts.join(",")),
        }
    }
}

impl Serialize for Network {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Network {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        list::<_, String>(deserializer)?.join(",").parse().map_err(serde::de::Error::custom)
    }
}
