//! Taste: rules with a confidence, and a working style, both learnt from what the user does with finished work.

mod bandit;
mod habits;
mod learning;
mod rule;
mod similarity;
#[cfg(test)]
mod simulation;

use std::fs::File;
use std::path::PathBuf;

use jiff::Timestamp;
use midwatch_config::{Style, create_private_dir, read_text, write_private};
use midwatch_protocol::TaskId;
use serde::{Deserialize, Serialize};

pub use self::bandit::{Arm, Bandit, advice};
pub use self::habits::conventions;
pub use self::learning::{ChangedLine, Signal};
pub use self::rule::{Check, Evidence, Origin, Portable, Rule, Standing};
pub use self::similarity::for_prompt;
use crate::{Error, Memory, Result, Scope};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// All that one scope has learnt.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Taste {
    /// How many signals it has had.
    pub events: u32,
    last_adoption: Option<Timestamp>,
    pub bandit: Bandit,
    pub rules: Vec<Rule>,
}

impl Memory {
    pub(crate) fn taste_file(&self, scope: &Scope) -> PathBuf {
        self.folder(scope).join("taste.json")
    }

    pub fn taste(&self, scope: &Scope, now: Timestamp) -> Result<Taste> {
        let file = self.taste_file(scope);
        if !file.exists() {
            return Ok(Taste::default());
        }
        let mut taste: Taste = serde_json::from_str(&read_text(&file, MAX_FILE_BYTES)?).map_err(|error| {
            Error::Refused(format!("{}: {error}; fix or remove the file", file.display()))
        })?;
        taste.promote(now);
        Ok(taste)
    }

    pub fn rules(&self, scopes: &[Scope], now: Timestamp) -> Result<Vec<(Scope, Rule)>> {
        let mut rules = Vec::new();
        for scope in scopes {
            rules.extend(self.taste(scope, now)?.rules.into_iter().map(|rule| (scope.clone(), rule)));
        }
        Ok(rules)
    }

    /// `style` is the one that the task worked in.
    pub fn hear(
        &self,
        scope: &Scope,
        signal: &Signal<'_>,
        task: Option<TaskId>,
        style: Option<Style>,
        now: Timestamp,
    ) -> Result<()> {
        self.change_taste(scope, now, |taste| {
            taste.hear(signal, task, style, now);
            Ok(())
        })
    }

    /// All of `change` or none of it, one process at a time.
    pub fn change_taste<T>(
        &self,
        scope: &Scope,
        now: Timestamp,
        change: impl FnOnce(&mut Taste) -> Result<T>,
    ) -> Result<T> {
        create_private_dir(&self.folder(scope))?;
        let path = self.folder(scope).join(".lock");
        let _lock =
            File::create(&path).and_then(|lock| lock.lock().map(|()| lock)).map_err(Error::io(&path))?;
        let mut taste = self.taste(scope, now)?;
        let before = taste.clone();
        let value = change(&mut taste)?;
        if taste != before {
            let json = serde_json::to_vec_pretty(&taste).map_err(|error| Error::Source(error.to_string()))?;
            write_private(&self.taste_file(scope), &json)?;
        }
        Ok(value)
    }
}
