//! Where a task's commands run.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::capture::Capture;
#[cfg(unix)]
use crate::keeper::Client;
use crate::policy::{self, Scratch};
use crate::rules::Rules;
use crate::{Command, Error, Exit, Files, Network, Output, Policy, denial, environment, paths};

/// All that the keeper needs to know.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub workdir: PathBuf,
    pub env: BTreeMap<String, String>,
    pub scratch: Option<Scratch>,
    pub rules: Rules,
    pub confinement: Option<Network>,
}

/// Dropping it ends every process that it started.
pub struct Sandbox {
    client: Client,
    files: Files,
    /// The network rule, when confined.
    network: Option<Network>,
    ready: OnceCell<()>,
}

impl Sandbox {
    /// Returns without waiting for confinement, so that start-up overlaps the caller's work.
    ///
    /// Only one sandbox at a time serves a scratch folder: close the last before using the next.
    pub fn start(mut policy: Policy) -> Result<Sandbox, Error> {
        let launch = Client::launch()?;
        policy.workdir = existing_folder(policy.workdir)?;
        let scratch = Scratch::create(&policy.scratch)?;
        if policy.confined {
            policy.caches = policy::create_folder(&policy.caches)?;
        }
        let setup = Setup {
            workdir: policy.workdir.clone(),
            env: environment::for_task(&policy),
            rules: Rules::new(&policy, &scratch),
            scratch: Some(scratch),
            confinement: policy.confined.then(|| policy.network.clone()),
        };
        Ok(Sandbox {
            files: Files::new(policy.workdir, setup.rules.clone(), setup.scratch.clone()),
            network: policy.confined.then_some(policy.network),
            client: Client::new(launch, setup)?,
            ready: OnceCell::new(),
        })
    }

    /// For the user's own commands: no folders and no changes to the environment. A command that brings
    /// no `cwd` or `env` gets this process's.
    pub fn unconfined() -> Result<Sandbox, Error> {
        let launch = Client::launch()?;
        let workdir = std::env::current_dir().unwrap_or_else(|_| std::env::temp_dir());
        let env = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let files = Files::new(workdir.clone(), Rules::allow_all(), None);
        let setup = Setup {
            workdir,
            env: env.collect(),
            scratch: None,
            rules: Rules::allow_all(),
            confinement: None,
        };
        Ok(Sandbox { client: Client::new(launch, setup)?, files, network: None, ready: OnceCell::new() })
    }

    /// Waits until confinement is in force and every process of an earlier attempt is dead.
    pub async fn ready(&self) -> Result<(), Error> {
        let greet = async || {
            if self.client.ready().await?.namespaces {
                self.files.mirror_private_tmp();
            }
            Ok(())
        };
        self.ready.get_or_try_init(greet).await.copied()
    }

    /// Returns when the shell exits; what it left in the background lives until [`Sandbox::end_processes`].
    /// Dropping the future ends the command's tree and leaves the sandbox usable.
    pub async fn run(&self, command: &Command) -> Result<Output, Error> {
        let mut capture = Capture::new(command.keep_bytes, self.files.scratch().map(Scratch::output));
        let exit = self.stream(command, &mut |bytes| capture.push(bytes)).await?;
        let captured = capture.finish();
        let denial = self
            .network
            .as_ref()
            .and_then(|network| denial::explain(&captured.text, exit, &self.files, network));
        Ok(Output { exit, text: captured.text, total_bytes: captured.total, file: captured.file, denial })
    }

    /// Like [`Sandbox::run`], but hands over the output as it arrives and keeps none.
    pub async fn stream(&self, command: &Command, on_output: &mut dyn FnMut(&[u8])) -> Result<Exit, Error> {
        self.ready().await?;
        self.client.run(command, on_output).await
    }

    /// Sends TERM, and after a grace KILL, to everything that commands left running.
    pub async fn end_processes(&self) -> Result<(), Error> {
        self.client.end_processes().await
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    /// Ends every process and restores the protected paths. Returns notes for the user.
    pub async fn close(self) -> Vec<String> {
        self.client.close().await;
        Vec::new()
    }
}

fn existing_folder(path: PathBuf) -> Result<PathBuf, Error> {
    let check = |real: PathBuf| {
        if real.metadata()?.is_dir() { Ok(real) } else { Err(io::ErrorKind::NotADirectory.into()) }
    };
    paths::real(&path).and_then(check).map_err(|source| Error::Folder { path, source })
}

/// What the kernel turned out to offer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mechanisms {
    pub namespaces: bool,
    /// 0 when Landlock is not in use.
    pub landlock_abi: u32,
}
