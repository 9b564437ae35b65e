//! The `[mesh]` settings, the way to a pool, and the terms on which a machine is lent.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::options::list;
use crate::{Hours, Network, Span, Usd};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MeshSettings {
    /// The folder where machines leave their addresses for each other.
    pub registry: Option<PathBuf>,
    pub multicast: bool,
    /// The only network interfaces to be found on.
    #[serde(deserialize_with = "list")]
    pub interfaces: Vec<String>,
    /// Where others reach this machine, if not at its own addresses.
    #[serde(deserialize_with = "list")]
    pub announce: Vec<String>,
    /// Machines that discovery cannot find.
    #[serde(deserialize_with = "list")]
    pub addresses: Vec<String>,
    /// The team whose machines count as local for local-only tasks.
    pub local_team: Option<String>,
    /// The largest git bundle to take from another machine.
    pub max_bundle_mb: u32,
}

impl Default for MeshSettings {
    fn default() -> Self {
        Self {
            registry: None,
            multicast: true,
            interfaces: Vec::new(),
            announce: Vec::new(),
            addresses: Vec::new(),
            local_team: None,
            max_bundle_mb: 2000,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default)]
#[command(about = None, long_about = None)]
pub struct Terms {
    /// How many of others' tasks may run here at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(..=64))]
    pub slots: u16,
    /// Pay for their model calls with this machine's keys, up to this many dollars a day
    #[arg(long, value_name = "USD")]
    pub budget: Option<Usd>,
    /// A model on this machine's own server that others may use
    #[arg(long = "model", value_name = "PROVIDER/MODEL", value_delimiter = ',')]
    pub models: Vec<String>,
    /// What this machine has, for tasks that need it
    #[arg(long = "label", value_name = "LABEL", value_delimiter = ',')]
    pub labels: Vec<String>,
    /// The most that their commands and setup may reach: off, on, or HOST,...
    #[arg(long, default_value = "off")]
    pub network: Network,
    /// A folder that their tasks may read
    #[arg(long, value_name = "DIR")]
    pub read: Vec<PathBuf>,
    /// Only between these times of day, such as 19:00-07:00
    #[arg(long, value_name = "FROM-TO")]
    pub hours: Option<Hours>,
    /// Only once nobody has typed here for this long
    #[arg(long, value_name = "DURATION", num_args = 0..=1, default_missing_value = "10m")]
    pub when_idle: Option<Span>,
    /// Only on mains power
    #[arg(long)]
    pub on_mains: bool,
}

/// How to reach a pool's broker. Of each key only the file's name is kept.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
#[command(about = None, long_about = None)]
pub struct PoolAccess {
    /// A NATS server, such as nats://HOST:4222 or tls://HOST:4222
    #[arg(long = "url", value_name = "URL", value_delimiter = ',', required = true)]
    pub urls: Vec<String>,
    /// A NATS credentials file
    #[arg(long, value_name = "FILE", conflicts_with = "nkey")]
    pub creds: Option<PathBuf>,
    /// A file with an nkey seed
    #[arg(long, value_name = "FILE")]
    pub nkey: Option<PathBuf>,
    /// The authority that signed the server's certificate, in PEM; TLS is then required
    #[arg(long, value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// This machine's TLS certificate, in PEM
    #[arg(long, value_name = "FILE", requires = "cert_key")]
    pub cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "FILE", requires = "cert")]
    pub cert_key: Option<PathBuf>,
    /// Copies of each stream, if this machine is the first to join
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=5))]
    pub replicas: u8,
    /// The most that the pool may store, likewise
    #[arg(long, value_name = "MB", default_value_t = 4000, value_parser = clap::value_parser!(u32).range(1..))]
    pub max_mb: u32,
}

/// Labels in lower case and in order, so that equal lists are equal.
pub fn tidy_labels(labels: &[String]) -> Result<Vec<String>, String> {
    let mut tidy: Vec<_> = labels.iter().map(|label| label.trim().to_lowercase()).collect();
    tidy.sort();
    tidy.dedup();
    let is_plain = |label: &String| {
        (1..=40).contains(&label.len())
            && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    if tidy.len() > 16 || !tidy.iter().all(is_plain) {
        return Err("give at most 16 labels, each of up to 40 letters, digits, - and _".into());
    }
    Ok(tidy)
}

impl Network {
    /// Whether it reaches all that `wanted` does.
    pub fn covers(&self, wanted: &Self) -> bool {
        match (self, wanted) {
            (Self::On, _) | (_, Self::Off) => true,
            (Self::Hosts(ours), Self::Hosts(theirs)) => theirs.iter().all(|host| ours.contains(host)),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_covers_only_what_it_names() {
        let covers =
            |ours: &str, theirs: &str| ours.parse::<Network>().unwrap().covers(&theirs.parse().unwrap());
        assert!(covers("off", "off") && covers("on", "a.org") && covers("a.org,b.org", "b.org"));
        assert!(!covers("off", "a.org") && !covers("a.org", "on") && !covers("a.org", "a.org,b.org"));
    }
}
