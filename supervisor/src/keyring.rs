//! Secret variables, kept in memory only.
//!
//! The store knows each task's secrets by name and fingerprint. After a restart a task gets a value back
//! only from a client or worker that has the very same one, so another shell's key never pays for it.

use std::collections::BTreeMap;

use midwatch_config::{Env, digest};
use serde::{Deserialize, Serialize};

/// A shorter value could be guessed from its hash, so it is known by its name alone.
const SHORTEST_HASHED: usize = 16;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Keyring(Env);

pub fn fingerprints(secrets: &Env) -> BTreeMap<String, String> {
    secrets.0.iter().map(|(name, value)| (name.clone(), fingerprint(name, value))).collect()
}

fn fingerprint(name: &str, value: &str) -> String {
    if value.len() < SHORTEST_HASHED {
        String::new()
    } else {
        digest(format!("{name}={value}"))[..12].to_owned()
    }
}

fn slot(name: &str, fingerprint: &str) -> String {
    format!("{name}={fingerprint}")
}

impl Keyring {
    pub fn of(secrets: &Env) -> Self {
        Self(secrets.0.iter().map(|(name, value)| (slot(name, &fingerprint(name, value)), value)).collect())
    }

    /// Returns whether anything was new.
    pub fn merge(&mut self, other: Self) -> bool {
        let before = self.0.0.len();
        self.0.0.extend(other.0.0);
        self.0.0.len() > before
    }

    /// Those of a task's secrets that are at hand.
    pub fn recall(&self, wanted: &BTreeMap<String, String>) -> Env {
        wanted.iter().filter_map(|(name, print)| Some((name, self.0.0.get(&slot(name, print))?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_gets_only_the_value_that_it_was_submitted_with() {
        let [work, personal] =
            ["work-key-0123456789", "personal-key-0123456789"].map(|key| Env::from_iter([("API_KEY", key)]));
        let mut keyring = Keyring::of(&personal);
        assert_eq!(keyring.recall(&fingerprints(&work)), Env::default());
        assert!(keyring.merge(Keyring::of(&work)));
        assert_eq!(keyring.recall(&fingerprints(&work)), work);
        assert_eq!(keyring.recall(&fingerprints(&personal)), personal);
    }
}
