//! Fixing the commit that a private checkout starts from.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use midwatch_config::TaskOptions;
use midwatch_isolation::{GitError, Repository};
use midwatch_protocol::CheckoutSpec;

use crate::{Error, Home, Result};

/// The folder, `--base` and `--with-changes`.
type Choice = (PathBuf, Option<String>, bool);

#[derive(Default)]
pub struct Repositories(HashMap<Choice, (Repository, CheckoutSpec)>);

impl Repositories {
    pub fn checkout(
        &mut self,
        home: &Home,
        dir: &Path,
        options: &TaskOptions,
        notes: &mut BTreeSet<String>,
    ) -> Result<CheckoutSpec> {
        let choice = (dir.to_owned(), options.base.clone(), options.with_changes == Some(true));
        if choice.1.is_some() && choice.2 {
            return Err(Error::input(
                "--with-changes starts from HEAD and your changes to it; leave out --base",
            ));
        }
        if !self.0.contains_key(&choice) {
            let found = look(home, &choice, notes).map_err(Error::input)?;
            self.0.insert(choice.clone(), found);
        }
        Ok(CheckoutSpec { copy: options.copy.clone(), ..self.0[&choice].1.clone() })
    }

    /// Keeps each base from git's garbage collection, whatever the user rebases tonight.
    pub fn pin_bases(&self) -> Result<()> {
        Ok(self.0.values().try_for_each(|(repository, checkout)| repository.pin(&checkout.base))?)
    }
}

fn look(
    home: &Home,
    choice: &Choice,
    notes: &mut BTreeSet<String>,
) -> Result<(Repository, CheckoutSpec), GitError> {
    let (dir, named, with_changes) = choice;
    let repository = Repository::discover(dir, &home.env.0)?;
    let root = repository.root().display();
    if repository.root() != dir {
        notes.insert(format!("the task, its setup and its verify run at the top of the repository, {root}"));
    }
    let base = if *with_changes {
        repository.snapshot()?
    } else {
        repository.resolve(named.as_deref().unwrap_or("HEAD"))?
    };
    let target = match named.as_deref() {
        None | Some("HEAD") => repository.current_branch()?,
        Some(name) => repository.resolve(&format!("refs/heads/{name}")).is_ok().then(|| name.to_owned()),
    };
    if named.is_none() && !with_changes && repository.has_uncommitted_work()? {
        notes.insert(format!(
            "{root} has uncommitted changes, which the task will not see; --with-changes includes them"
        ));
    }
    Ok((repository, CheckoutSpec { base, target, ..CheckoutSpec::default() }))
}
