//! Where a task's commands run.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::capture::Capture;
use crate::enforcement::{KernelLimits, Mechanisms};
use crate::environment::Seed;
#[cfg(unix)]
use crate::keeper::Client;
use crate::policy::{self, Scratch};
use crate::protect;
use crate::rules::{Access, Rules};
#[cfg(windows)]
use crate::windows::Client;
use crate::{Command, Error, Exit, Files, Network, Output, Piped, Policy, denial, environment, paths};

/// All that the keeper needs to know.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub workdir: PathBuf,
    pub env: BTreeMap<String, String>,
    pub scratch: Option<Scratch>,
    pub rules: Rules,
    pub confinement: Option<Confinement>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Confinement {
    pub network: Network,
    pub limits: KernelLimits,
    pub seeds: Vec<Seed>,
}

/// Dropping it ends every process that it started.
pub struct Sandbox {
    client: Client,
    files: Files,
    /// The network rule, when confined.
    network: Option<Network>,
    ready: OnceCell<Mechanisms>,
}

impl Sandbox {
    /// Has the next sandbox's keeper load now, while the caller is still working out what to run.
    pub fn warm_up() {
        #[cfg(unix)]
        Client::launch_spare();
    }

    /// Returns without waiting for confinement, so that start-up overlaps the caller's work.
    ///
    /// Only one sandbox at a time serves a scratch folder: close the last before using the next.
    pub fn start(policy: Policy) -> Result<Sandbox, Error> {
        Sandbox::start_limited(policy, KernelLimits::from_env())
    }

    /// Like [`Sandbox::start`], as it would go on an older or stricter kernel.
    pub fn start_limited(mut policy: Policy, limits: KernelLimits) -> Result<Sandbox, Error> {
        let launch = Client::launch()?;
        policy.workdir = existing_folder(policy.workdir)?;
        let scratch = Scratch::create(&policy.scratch)?;
        let mut env = environment::unattended(&policy);
        let mut confinement = None;
        if policy.confined {
            policy.caches = policy::create_folder(&policy.caches)?;
            let seeds = environment::confine(&mut env, &policy, &scratch);
            confinement = Some(Confinement { network: policy.network.clone(), limits, seeds });
        }
        let rules = Rules::new(&policy, &scratch);
        if rules.access(&policy.workdir) == Access::Hidden {
            return Err(Error::CannotConfine(format!(
                "{} is one of midwatch's own folders",
                policy.workdir.display()
            )));
        }
        let setup =
            Setup { workdir: policy.workdir.clone(), env, rules, scratch: Some(scratch), confinement };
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
        self.mechanisms().await.map(drop)
    }

    pub(crate) async fn mechanisms(&self) -> Result<Mechanisms, Error> {
        let mechanisms = *self.ready.get_or_try_init(|| self.client.ready()).await?;
        if mechanisms.namespaces {
            self.files.mirror_private_tmp();
        }
        Ok(mechanisms)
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
        // Only a confined runner takes requests, so the command can wait in line.
        tokio::try_join!(biased; self.ready(), self.client.run(command, on_output)).map(|((), exit)| exit)
    }

    /// Starts a process that lasts until it is dropped, or until [`Sandbox::end_processes`].
    pub async fn spawn(&self, command: &Command) -> Result<Piped, Error> {
        self.ready().await?;
        self.client.spawn(command).await
    }

    /// Like [`Sandbox::spawn`], on a terminal of its own. All output arrives on `stdout`.
    pub async fn spawn_on_terminal(&self, command: &Command, rows: u16, cols: u16) -> Result<Piped, Error> {
        self.ready().await?;
        self.client.spawn_on_terminal(command, rows, cols).await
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
        self.files.scratch().map(protect::take_notes).unwrap_or_default()
    }
}

fn existing_folder(path: PathBuf) -> Result<PathBuf, Error> {
    let check = |real: PathBuf| {
        if real.metadata()?.is_dir() { Ok(real) } else { Err(io::ErrorKind::NotADirectory.into()) }
    };
    paths::real(&path).and_then(check).map_err(|source| Error::Folder { path, source })
}
