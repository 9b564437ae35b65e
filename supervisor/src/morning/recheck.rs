//! Running a task's checks on a merged result. That is the task's code, so it gets the task's sandbox.

use std::path::Path;

use midwatch_config::{Settings, create_private_dir};
use midwatch_isolation::{
    self as isolation, Checkout, CheckoutPlan, Policy, Repository, Sandbox, remove_tree,
};
use midwatch_protocol::{AgentWork, Network, Spec, Step, TaskId};
use midwatch_queue::Store;

use super::Check;
use crate::worker::{Site, run_check};
use crate::{Error, Home, Result, block_on};

pub struct Recheck<'a> {
    pub home: &'a Home,
    pub store: &'a Store,
    pub id: TaskId,
    pub spec: &'a Spec,
    pub work: &'a AgentWork,
    pub settings: &'a Settings,
    pub repository: &'a Repository,
    /// The target's commit, before the merge.
    pub head: &'a str,
    /// Ours alone while the repository's lock is held.
    pub folder: &'a Path,
}

impl Recheck<'_> {
    /// Returns the first command that fails on `commit`.
    pub fn run(&self, commit: &str, checks: &[String]) -> Result<Option<Check>> {
        if checks.is_empty() {
            return Ok(None);
        }
        let clean = || remove_tree(self.folder).map_err(Error::io("remove the trial checkout"));
        clean()?;
        create_private_dir(self.folder)?;
        let red = block_on(self.in_checkout(commit, checks))?;
        clean().and(red)
    }

    async fn in_checkout(&self, commit: &str, checks: &[String]) -> Result<Option<Check>> {
        let Self { home, spec, work, settings, repository, folder, head, .. } = *self;
        // Setup has the network, so it must not run files that an agent without the network wrote.
        let sets_up_first = work.setup.is_some() && work.network != Network::On && !work.unconfined;
        let plan = CheckoutPlan {
            dir: self.folder.join("checkout"),
            base: if sets_up_first { head } else { commit }.into(),
            merge: Vec::new(),
            branch: "midwatch/trial".into(),
            copy: spec.checkout().map(|checkout| checkout.copy.clone()).unwrap_or_default(),
        };
        let (checkout, env) = (Checkout::open_or_create(repository, &plan)?, self.store.env(self.id)?);
        let site = Site {
            paths: &home.paths,
            spec,
            work,
            settings,
            plain_env: &env.plain,
            whole_env: &home.env,
            folder,
        };
        let policy = || site.policy(Some((repository, &checkout)));
        let catch_up =
            sets_up_first.then(|| format!("git reset -q --keep {commit} || git reset -q --hard {commit}"));
        let checks: Vec<_> = catch_up.into_iter().chain(checks.iter().cloned()).collect();
        let mask = home.mask(&home.split_env_leniently().1);
        for (step, policy, lines) in [
            (Step::Setup, Policy { network: isolation::Network::On, ..policy() }, work.setup.as_slice()),
            (Step::Verify, policy(), &checks[..]),
        ] {
            if lines.is_empty() {
                continue;
            }
            let (sandbox, mut red) = (Sandbox::start(policy)?, None);
            for line in lines {
                let output = run_check(&sandbox, line, spec.timeout.map(|span| span.0)).await?;
                if !output.exit.success() {
                    let text = format!("{}\n({})", mask.apply(output.text.trim_end()), output.exit);
                    red = Some(Check::new(step, line.clone(), false, text.trim_start()));
                    break;
                }
            }
            sandbox.close().await;
            if red.is_some() {
                return Ok(red);
            }
        }
        Ok(None)
    }
}
