//! `--dry-run`: tries keys, checkouts, setup and verify as a worker would, with no model call.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use midwatch_config::{Env, Mask, Settings, words};
use midwatch_isolation::{self as isolation, Checkout, CheckoutPlan, Exit, Policy, Repository, Sandbox};
use midwatch_protocol::{AgentWork, CheckoutSpec, Spec, Submission, last_lines};
use serde::Serialize;

use super::policy::{Site, run_check};
use crate::{Error, Home, Result, block_on};

words!(Finding {
    Passed = "ok",
    /// Worth knowing, but the task may well succeed.
    Doubtful = "note",
    Failed = "failed",
});

#[derive(Debug, Serialize)]
pub struct Trial {
    pub what: String,
    pub project: PathBuf,
    pub finding: Finding,
    pub detail: String,
}

/// Tasks that are alike are tried once. Each trial is reported as it ends.
pub fn rehearse(home: &Home, new: &Submission, report: &mut dyn FnMut(Trial)) -> Result<()> {
    let (mut tried, mut mask) = (HashSet::new(), Mask::default());
    home.env.without(&new.env).key_like_values().for_each(|value| mask.add(value));
    for (spec, work) in new.tasks.iter().filter_map(|task| Some((&task.spec, task.spec.agent()?))) {
        let likeness = AgentWork { prompt: String::new(), ..work.clone() };
        if !tried.insert(format!("{:?}", (&spec.project, likeness))) {
            continue;
        }
        let settings = home.settings(Some(&spec.project))?.settings;
        let mut note = |what: String, finding, detail: &str| {
            report(Trial { what, project: spec.project.clone(), finding, detail: mask.apply(detail).into() });
        };
        for model in [&work.model]
            .into_iter()
            .chain(&work.fallback)
            .filter(|model| work.other_agent.is_none() && tried.insert(model.to_string()))
        {
            let what = format!("access to {model}");
            if crate::remote::peer_model(home, &settings, model).is_some()
                || spec.away().is_some_and(|away| away.host_must_pay)
            {
                note(what, Finding::Doubtful, "not tried, since another machine serves it");
                continue;
            }
            match block_on(home.catalog(&settings).try_key(model))? {
                Ok(Ok(())) => note(what, Finding::Passed, ""),
                Ok(Err(why)) => {
                    note(what, Finding::Doubtful, &format!("it is set, and could not be tried: {why}"))
                }
                Err(error) => note(what, Finding::Failed, &error.to_string()),
            }
        }
        let AgentWork { setup, verify, network, read, write, read_only, unconfined, checkout, .. } = work;
        if !tried.insert(format!(
            "{:?}",
            (&spec.project, setup, verify, network, read, write, read_only, unconfined, checkout)
        )) {
            continue;
        }
        let Some(wanted) = checkout else {
            note(
                "setup and verify".into(),
                Finding::Doubtful,
                "not tried, since in place they would change your folder",
            );
            continue;
        };
        home.paths.prepare()?;
        let folder = home.paths.tasks().join(format!("rehearsal-{:x}", fastrand::u64(..)));
        midwatch_config::create_private_dir(&folder)?;
        let stage = Stage { home, plain_env: &new.env, spec, work, settings: &settings, folder: &folder };
        if let Err(error) = block_on(stage.play(wanted, &mut note))? {
            note("a sandboxed checkout".into(), Finding::Failed, &error.to_string());
        }
        isolation::remove_tree(&folder).map_err(Error::io(format!("remove {}", folder.display())))?;
    }
    Ok(())
}

struct Stage<'a> {
    home: &'a Home,
    plain_env: &'a Env,
    spec: &'a Spec,
    work: &'a AgentWork,
    settings: &'a Settings,
    folder: &'a Path,
}

impl Stage<'_> {
    async fn play(&self, wanted: &CheckoutSpec, note: &mut dyn FnMut(String, Finding, &str)) -> Result<()> {
        let Self { home, plain_env, spec, work, settings, folder } = *self;
        let repository = Repository::discover(&spec.dir, &plain_env.0)?;
        let plan = CheckoutPlan {
            dir: folder.join("checkout"),
            base: wanted.base.clone(),
            merge: Vec::new(),
            branch: "midwatch/dry-run".into(),
            copy: wanted.copy.clone(),
        };
        let checkout = Checkout::open_or_create(&repository, &plan)?;
        note(format!("a checkout of {:.12}", wanted.base), Finding::Passed, "");
        let site = Site { paths: &home.paths, spec, work, settings, plain_env, whole_env: &home.env, folder };
        let policy = || site.policy(Some((&repository, &checkout)));
        let run = async |policy: Policy, line: &str| {
            let sandbox = Sandbox::start(policy)?;
            let output = run_check(&sandbox, line, spec.timeout.map(|span| span.0)).await;
            sandbox.close().await;
            output.map(|output| (output.exit, format!("{}\n{}", output.exit, last_lines(&output.text, 10))))
        };
        if let Some(line) = &work.setup {
            let (exit, output) =
                run(Policy { network: isolation::Network::On, read_only: false, ..policy() }, line).await?;
            if !exit.success() {
                note(format!("setup `{line}`"), Finding::Failed, &output);
                return Ok(());
            }
            note(format!("setup `{line}`"), Finding::Passed, "");
        }
        match &work.verify {
            Some(line) => match (format!("verify `{line}`"), run(policy(), line).await?) {
                (what, (Exit::Code(0), _)) => note(what, Finding::Passed, ""),
                (what, (Exit::Code(1..=125), output)) => {
                    note(
                        what,
                        Finding::Doubtful,
                        &format!("red before any work, so each task must turn it green: {output}"),
                    );
                }
                (what, (_, output)) => note(what, Finding::Failed, &output),
            },
            None => {
                note("verify".into(), Finding::Doubtful, "there is none, so the work will end unverified")
            }
        }
        Ok(())
    }
}
