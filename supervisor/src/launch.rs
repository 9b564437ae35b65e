//! Starting this program again as a supervisor or a worker.
//!
//! The child reads the keyring from stdin and prints one line: that it is ready, or why it failed.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::SystemTime;

use crate::keyring::Keyring;
use crate::{Error, Home, Result, log};

const READY: &str = "ready ";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Supervisor,
    Worker,
}

impl Role {
    pub(crate) fn argument(self) -> &'static str {
        match self {
            Self::Supervisor => "__supervisor",
            Self::Worker => "__worker",
        }
    }

    /// The role that this process was started in, if any.
    pub fn of_this_process() -> Option<Self> {
        let argument = std::env::args_os().nth(1)?;
        [Self::Supervisor, Self::Worker].into_iter().find(|role| argument == role.argument())
    }
}

/// Where this program was when first asked, and its size and date then.
struct Binary(PathBuf, Option<(u64, SystemTime)>);

static BINARY: LazyLock<Binary> = LazyLock::new(|| {
    let path = std::env::current_exe().unwrap_or_default();
    let stamp = stamp(&path);
    Binary(path, stamp)
});

fn stamp(path: &std::path::Path) -> Option<(u64, SystemTime)> {
    let file = path.metadata().ok()?;
    Some((file.len(), file.modified().ok()?))
}

fn own_code() -> PathBuf {
    let gone_or_replaced = BINARY.1.is_none() || stamp(&BINARY.0) != BINARY.1;
    if gone_or_replaced && cfg!(target_os = "linux") { "/proc/self/exe".into() } else { BINARY.0.clone() }
}

/// Whether another build now stands where this one was, and runs.
pub fn binary_was_replaced() -> bool {
    let runs =
        || Command::new(&BINARY.0).arg("--version").output().is_ok_and(|output| output.status.success());
    stamp(&BINARY.0).is_some_and(|now| Some(now) != BINARY.1) && runs()
}

/// Blocks until the child is ready, and returns the name that it listens on.
pub fn start(home: &Home, role: Role, keyring: &Keyring) -> Result<(Child, String)> {
    home.paths.prepare()?;
    let newest = role == Role::Supervisor && binary_was_replaced();
    let mut command = Command::new(if newest { BINARY.0.clone() } else { own_code() });
    command
        .arg(role.argument())
        .env_clear()
        .envs(home.split_env_leniently().0.0)
        // It binds the tasks of the command that had it, and no others.
        .env_remove(midwatch_config::LOCAL_ONLY)
        .current_dir(&home.paths.state)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(log::open(&home.paths).map_or_else(|_| Stdio::null(), Stdio::from));
    #[cfg(windows)]
    {
        const DETACHED_PROCESS_IN_NEW_GROUP: u32 = 0x0000_0208;
        std::os::windows::process::CommandExt::creation_flags(&mut command, DETACHED_PROCESS_IN_NEW_GROUP);
    }
    let mut child = command.spawn().map_err(Error::io("start midwatch in the background"))?;
    // If the child has failed, its line says more than this write's error would.
    child
        .stdin
        .take()
        .map(|mut stdin| crate::socket::encode(keyring).and_then(|line| stdin.write_all(&line)));
    let mut line = String::new();
    child.stdout.take().map(|stdout| BufReader::new(stdout).read_line(&mut line));
    if let Some(name) = line.strip_prefix(READY) {
        return Ok((child, name.trim().to_owned()));
    }
    let status = child.wait().map_err(Error::io("wait for a failed start"))?;
    Err(match serde_json::from_str::<(bool, String)>(&line) {
        Ok((true, problem)) => Error::Input(problem),
        Ok((false, problem)) => Error::Failed(problem),
        Err(_) => Error::Vanished(format!(
            "midwatch ended as it started ({status}); see {}",
            home.paths.log().display()
        )),
    })
}

/// The child's first step: leaves the terminal's session and takes the keyring.
pub fn arrive() -> Keyring {
    LazyLock::force(&BINARY);
    #[cfg(unix)]
    let _already_leads_a_session = rustix::process::setsid();
    serde_json::from_reader(std::io::stdin().lock()).unwrap_or_default()
}

pub fn report_ready(name: &str) {
    drop(writeln!(std::io::stdout(), "{READY}{name}"));
}

pub fn report_failure(error: &Error) {
    drop(writeln!(std::io::stdout(), "{}", serde_json::json!((error.is_bad_input(), error.to_string()))));
}

/// Resolves at the next SIGTERM, SIGINT or SIGHUP. They are caught from the moment this is called.
pub fn termination() -> Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let listen = |kind| signal(kind).map_err(Error::io("catch signals"));
        let (mut term, mut int) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
        // Catching an ignored hangup would undo `nohup`.
        let mut hangup =
            listen(if ignores_hangup() { SignalKind::terminate() } else { SignalKind::hangup() })?;
        Ok(async move {
            tokio::select! { _ = term.recv() => {}, _ = int.recv() => {}, _ = hangup.recv() => {} }
        })
    }
    #[cfg(windows)]
    {
        let mut interrupt = tokio::signal::windows::ctrl_c().map_err(Error::io("catch Ctrl-C"))?;
        Ok(async move {
            interrupt.recv().await;
        })
    }
}

#[cfg(unix)]
fn ignores_hangup() -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads the present one.
    unsafe {
        let mut present: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut present) == 0
            && present.sa_sigaction == libc::SIG_IGN
    }
}

/// Ends a process that we know to be a live runner, by its lock.
pub fn kill(pid: u32) {
    #[cfg(unix)]
    if let Some(pid) = rustix::process::Pid::from_raw(pid as i32) {
        let _already_gone = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
    }
    #[cfg(windows)]
    drop(Command::new("taskkill").args(["/F", "/PID", &pid.to_string()]).output());
}
