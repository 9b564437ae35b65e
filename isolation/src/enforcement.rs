//! What this machine can enforce, found by trying.

use serde::{Deserialize, Serialize};

use crate::{Command, Error, Policy, Sandbox};

/// Makes the sandbox use less than the kernel offers, to try it as on an older or stricter system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelLimits {
    pub namespaces: bool,
    /// The highest Landlock ABI to use; 0 is no Landlock.
    pub landlock_abi: u32,
}

impl KernelLimits {
    pub const NONE: KernelLimits = KernelLimits { namespaces: true, landlock_abi: u32::MAX };

    /// From this process's `MIDWATCH_SANDBOX_NAMESPACES=off` and `MIDWATCH_SANDBOX_ABI=N`.
    pub fn from_env() -> KernelLimits {
        let variable = |name| std::env::var(name).unwrap_or_default();
        KernelLimits {
            namespaces: !variable("MIDWATCH_SANDBOX_NAMESPACES").eq_ignore_ascii_case("off"),
            landlock_abi: variable("MIDWATCH_SANDBOX_ABI").parse().unwrap_or(u32::MAX),
        }
    }
}

/// What confines a running sandbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mechanisms {
    pub namespaces: bool,
    /// 0 when Landlock is not in use.
    pub landlock_abi: u32,
    /// Whether the keeper vets each signal, in place of namespaces or Landlock.
    pub vets_signals: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enforcement {
    /// Such as "namespaces, Landlock ABI 6 and seccomp". Empty when nothing can be enforced.
    pub mechanism: String,
    pub namespaces: bool,
    pub landlock_abi: u32,
    pub enforced: Vec<String>,
    /// What a task can still do that it should not.
    pub left_open: Vec<String>,
    /// What works in the full sandbox but not in this one.
    pub lost: Vec<String>,
    /// Why tasks cannot be confined here, and the way to run them anyway.
    pub refusal: Option<String>,
}

impl Enforcement {
    pub fn can_confine(&self) -> bool {
        self.refusal.is_none()
    }

    /// The whole report, a fact a line.
    pub fn lines(&self) -> Vec<String> {
        let headline = self.refusal.clone().unwrap_or_else(|| format!("confined by {}", self.mechanism));
        let groups = [("enforced", &self.enforced), ("left open", &self.left_open), ("lost", &self.lost)];
        let facts = groups
            .into_iter()
            .flat_map(|(label, facts)| facts.iter().map(move |fact| format!("{label}: {fact}")));
        std::iter::once(headline).chain(facts).collect()
    }

    /// [`probe`], as it would go on an older or stricter kernel.
    pub fn under(limits: KernelLimits) -> Enforcement {
        // A thread of its own, since the caller's may be running a runtime.
        let outcome = std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(trial(limits))
        });
        match outcome.join().unwrap_or_else(|_| Err(Error::CannotConfine("the trial crashed".to_owned()))) {
            Ok(mechanisms) => describe(mechanisms),
            Err(error) => Enforcement { refusal: Some(error.to_string()), ..Enforcement::default() },
        }
    }
}

/// Runs a command in a real sandbox, checks that it is confined, and reports by what. Takes milliseconds.
pub fn probe() -> Enforcement {
    Enforcement::under(KernelLimits::from_env())
}

async fn trial(limits: KernelLimits) -> Result<Mechanisms, Error> {
    let root = tempfile::tempdir().map_err(|source| Error::Folder { path: std::env::temp_dir(), source })?;
    let path = |name| root.path().join(name);
    std::fs::create_dir(path("work"))?;
    let mut policy = Policy::new(path("work"), path("scratch"), path("caches"));
    policy.hidden.push(root.path().to_owned());
    let sandbox = Sandbox::start_limited(policy, limits)?;
    let command =
        Command::shell("echo > inside; echo > ../outside").timeout(std::time::Duration::from_secs(30));
    let tried = (sandbox.mechanisms().await, sandbox.run(&command).await);
    sandbox.close().await;
    let (mechanisms, output) = (tried.0?, tried.1?);
    if path("work/inside").exists() && !path("outside").exists() {
        Ok(mechanisms)
    } else {
        Err(Error::CannotConfine(format!(
            "a trial command did not behave as it should ({})",
            output.text.trim()
        )))
    }
}

fn describe(Mechanisms { namespaces, landlock_abi: abi, vets_signals }: Mechanisms) -> Enforcement {
    let seatbelt = cfg!(target_os = "macos");
    let bare = !namespaces && !seatbelt;
    let signals_held = !bare || abi >= 6 || vets_signals;
    let pick = |facts: &[(bool, &str)]| {
        facts.iter().filter(|(holds, _)| *holds).map(|(_, fact)| fact.to_string()).collect()
    };
    Enforcement {
        mechanism: match (namespaces, abi) {
            _ if seatbelt => "Seatbelt".to_owned(),
            (true, 0) => "namespaces and seccomp".to_owned(),
            (true, _) => format!("namespaces, Landlock ABI {abi} and seccomp"),
            (false, _) => format!("Landlock ABI {abi} and seccomp, without namespaces"),
        },
        namespaces,
        landlock_abi: abi,
        enforced: pick(&[
            (
                true,
                "writes only to the checkout, a private home and temporary folder, tool caches and --write folders",
            ),
            (
                true,
                "reads only of those, the system, toolchains and --read folders; credentials and midwatch's own state are hidden",
            ),
            (true, "no network unless --network allows it"),
            (
                signals_held,
                "no signals to processes outside the task, and no access to their memory or environment",
            ),
            (!bare, "git hooks, git config and .midwatch are read-only in place"),
            (bare, "git hooks, git config and .midwatch are restored when an in-place task ends"),
        ]),
        left_open: pick(&[
            (namespaces && abi < 9, "Unix sockets inside readable folders accept connections"),
            (
                bare,
                "the names, sizes and times of your files, and the command lines of your processes, are visible",
            ),
            (
                bare,
                "the mode, times and extended attributes of your files, and the priority of your processes, can be changed",
            ),
            (
                bare && abi >= 4,
                "with --network HOST, any address can be reached on the proxy's own port number",
            ),
            (!signals_held, "your other processes can be signalled"),
            (
                seatbelt,
                "servers on this machine's loopback can be reached, and the names and sizes of your files are visible",
            ),
            (seatbelt, "a process that leaves its session outlives the task, still confined"),
        ]),
        lost: pick(&[
            (bare, "loopback: test servers need --network on"),
            (bare, "/tmp (TMPDIR works), /dev/shm, System V IPC and pseudo-terminals"),
            (bare && abi < 9, "named Unix sockets"),
            (namespaces && abi < 6, "named Unix sockets under --network on"),
            (bare && abi < 4, "--network HOST, which is refused"),
            (bare && abi < 2, "renaming or linking a file into another folder, so cargo cannot build"),
        ]),
        refusal: None,
    }
}
