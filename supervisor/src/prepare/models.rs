//! Checking that a task's models exist, have keys, and can keep its promises.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use midwatch_config::Settings;
use midwatch_providers::{Model, Pricing};

use super::Mode;
use crate::{Error, Home, Result, block_on};

#[derive(Clone, Copy)]
pub struct Rules {
    pub local_only: bool,
    /// The user asked for a cap in dollars, rather than getting the default one.
    pub dollar_cap: bool,
    pub mode: Mode,
}

#[derive(Default)]
pub struct Models {
    defaults: HashMap<PathBuf, String>,
    checked: HashMap<(PathBuf, String), Model>,
}

impl Models {
    pub fn default_for(&mut self, home: &Home, settings: &Settings, project: &Path) -> Result<String> {
        if !self.defaults.contains_key(project) {
            let name = block_on(home.catalog(settings).default_model())?.map_err(Error::input)?;
            self.defaults.insert(project.into(), name);
        }
        Ok(self.defaults[project].clone())
    }

    /// Returns the model's full name.
    pub fn check(
        &mut self,
        home: &Home,
        settings: &Settings,
        project: &Path,
        name: &str,
        rules: Rules,
        notes: &mut BTreeSet<String>,
    ) -> Result<String> {
        let slot = (project.to_owned(), name.to_owned());
        if !self.checked.contains_key(&slot) {
            let catalog = home.catalog(settings);
            let model = match (crate::remote::peer_model(home, settings, name), rules.mode) {
                (Some(lent), _) => lent,
                (None, Mode::Queued) => block_on(catalog.check(name))?,
                (None, Mode::Foreground) => catalog.resolve(name),
            };
            self.checked.insert(slot.clone(), model.map_err(Error::input)?);
        }
        let Model { name, local, pricing, .. } = &self.checked[&slot];
        if rules.local_only && !local {
            return Err(Error::NotLocal(name.clone()));
        }
        if matches!(pricing, Pricing::Unknown) {
            if rules.dollar_cap {
                return Err(Error::Input(format!(
                    "{name} has no known price, so a budget in dollars cannot be kept; \
                     set input_price and output_price under [models.\"{name}\"], or leave out the budget"
                )));
            }
            if rules.mode == Mode::Queued {
                let tokens = settings.limits.task_tokens;
                notes.insert(format!(
                    "{name} has no known price, so a task is capped at {tokens} tokens, not in dollars"
                ));
            }
        }
        Ok(name.clone())
    }
}
