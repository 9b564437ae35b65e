//! What an agent task's sandbox allows, and how its checks run there.

use std::path::Path;
use std::time::Duration;

use midwatch_config::{Env, Paths, Settings};
use midwatch_isolation::{
    self as isolation, Checkout, Command, Output, Policy, Repository, Sandbox, protected_paths,
};
use midwatch_protocol::{AgentWork, Network, Spec};

const CHECK_OUTPUT_BYTES: usize = 16_000;
/// Where a sandboxed shell command runs when it has no repository.
pub const EMPTY: &str = "empty";

pub struct Site<'a> {
    pub paths: &'a Paths,
    pub spec: &'a Spec,
    pub work: &'a AgentWork,
    pub settings: &'a Settings,
    pub plain_env: &'a Env,
    pub whole_env: &'a Env,
    /// The task's own folder.
    pub folder: &'a Path,
}

impl Site<'_> {
    /// With no `private` checkout, the task works in place.
    pub fn policy(&self, private: Option<(&Repository, &Checkout)>) -> Policy {
        let Self { paths, spec, work, .. } = self;
        let elsewhere = if spec.agent().is_some() { spec.dir.clone() } else { self.folder.join(EMPTY) };
        let lenders = spec.guest().map(|guest| guest.hidden.clone()).unwrap_or_default();
        let workdir = private.map_or(&*elsewhere, |(_, checkout)| checkout.dir());
        let mut env = self.plain_env.0.clone();
        let passed = self.settings.sandbox.pass_env.iter();
        env.extend(passed.filter_map(|name| Some((name.clone(), self.whole_env.get(name)?.to_owned()))));
        let borrowed = private.map(|(repository, _)| repository.readable_paths()).unwrap_or_default();
        Policy {
            confined: !work.unconfined,
            workdir: workdir.into(),
            read_only: work.read_only,
            scratch: self.folder.join("scratch"),
            caches: paths.project_caches(&spec.project),
            read: [work.read.clone(), borrowed].concat(),
            write: work.write.clone(),
            hidden: [vec![paths.config.clone(), paths.state.clone(), paths.sockets.clone()], lenders]
                .concat(),
            protected: if private.is_some() { Vec::new() } else { protected_paths(workdir) },
            network: sandbox_network(&work.network),
            env,
        }
    }
}

/// Runs a setup or verify command, and ends whatever it leaves running.
pub async fn run_check(sandbox: &Sandbox, line: &str, timeout: Option<Duration>) -> crate::Result<Output> {
    let mut output =
        sandbox.run(&Command::shell(line).timeout(timeout).keep_bytes(CHECK_OUTPUT_BYTES)).await?;
    sandbox.end_processes().await?;
    output.text.extend(output.denial.take().map(|denial| format!("\n[{denial}]")));
    Ok(output)
}

pub fn sandbox_network(network: &Network) -> isolation::Network {
    match network {
        Network::Off => isolation::Network::Off,
        Network::On => isolation::Network::On,
        Network::Hosts(hosts) => isolation::Network::Hosts(hosts.clone()),
    }
}
