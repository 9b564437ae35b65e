//! Runs git outside the sandbox: no hooks, prompts, optional locks or upkeep, and never for ever.

use std::collections::BTreeMap;
use std::io::{Read, Seek, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use super::{GitError, at, text};

pub(super) const DEADLINE: Duration = Duration::from_secs(20 * 60);
pub(super) const MAX_OUTPUT: usize = 256 << 20;
const GRACE: Duration = Duration::from_secs(2);

pub(super) const SETTINGS: &[&str] = &[
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.safecrlf=false",
    "core.filesRefLockTimeout=5000",
    "core.packedRefsTimeout=5000",
    "commit.gpgSign=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
];
/// The `GIT_` variables that describe the user, not some other repository or operation.
const KEPT: &[&str] = &[
    "GIT_CONFIG_",
    "GIT_AUTHOR_NAME",
    "GIT_AUTHOR_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_COMMITTER_EMAIL",
    "GIT_EXEC_PATH",
    "GIT_SSL_",
    "GIT_SSH",
    "GIT_CEILING_DIRECTORIES",
];

pub(crate) fn is_inherited(variable: &str) -> bool {
    !variable.starts_with("GIT_") || KEPT.iter().any(|kept| variable.starts_with(kept))
}

pub(super) fn git(dir: &Path, env: &BTreeMap<String, String>) -> Command {
    let mut command = Command::new("git");
    command.current_dir(dir).stdin(Stdio::null()).env_clear();
    command.envs(env.iter().filter(|(name, _)| is_inherited(name)));
    command.envs([("GIT_OPTIONAL_LOCKS", "0"), ("GIT_TERMINAL_PROMPT", "0"), ("LC_ALL", "C")]);
    command.arg("--no-pager").args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
    command
}

pub(super) trait Run {
    /// Stdout, or its first `limit` bytes and one more.
    fn capped(&mut self, limit: usize) -> Result<Vec<u8>, GitError>;

    fn feed(&mut self, input: &[u8]) -> Result<&mut Self, GitError>;

    fn bytes(&mut self) -> Result<Vec<u8>, GitError>;

    fn line(&mut self) -> Result<String, GitError> {
        Ok(text(&self.bytes()?).trim_end().to_owned())
    }

    /// `None` when git said no without a complaint, as `--quiet` makes it.
    fn answer(&mut self) -> Result<Option<String>, GitError> {
        match self.line() {
            Err(GitError::Failed { message, .. }) if message.is_empty() => Ok(None),
            other => other.map(Some),
        }
    }
}

impl Run for Command {
    fn capped(&mut self, limit: usize) -> Result<Vec<u8>, GitError> {
        let mut child =
            self.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(GitError::NoGit)?;
        let stdout = read_in_background(child.stdout.take(), limit + 1, false);
        let stderr = read_in_background(child.stderr.take(), 4096, true);
        let Ok(output) = stdout.recv_timeout(DEADLINE) else {
            stop(child, &stdout);
            return Err(failure(
                self,
                format!("it was still running after {} minutes", DEADLINE.as_secs() / 60),
            ));
        };
        let status = child.wait().map_err(GitError::NoGit)?;
        if status.success() || output.len() > limit {
            return Ok(output);
        }
        let complaint = text(&stderr.recv_timeout(GRACE).unwrap_or_default()).trim().to_owned();
        Err(failure(self, if status.code().is_none() { status.to_string() } else { complaint }))
    }

    fn feed(&mut self, input: &[u8]) -> Result<&mut Self, GitError> {
        let stored = tempfile::tempfile().and_then(|mut file| {
            file.write_all(input)?;
            file.rewind().map(|()| file)
        });
        Ok(self.stdin(stored.map_err(at(&std::env::temp_dir()))?))
    }

    fn bytes(&mut self) -> Result<Vec<u8>, GitError> {
        let output = self.capped(MAX_OUTPUT)?;
        if output.len() > MAX_OUTPUT {
            Err(failure(self, "it printed too much".to_owned()))
        } else {
            Ok(output)
        }
    }
}

fn read_in_background(
    pipe: Option<impl Read + Send + 'static>,
    limit: usize,
    drain: bool,
) -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let (mut pipe, mut bytes) = (pipe?, Vec::new());
        pipe.by_ref().take(limit as u64).read_to_end(&mut bytes).ok()?;
        sender.send(bytes).ok()?;
        drain.then(|| std::io::copy(&mut pipe, &mut std::io::sink()))
    });
    receiver
}

/// TERM first, on which git removes its locks.
fn stop(mut child: Child, stdout: &mpsc::Receiver<Vec<u8>>) {
    #[cfg(unix)]
    let _ = rustix::process::kill_process(
        rustix::process::Pid::from_child(&child),
        rustix::process::Signal::TERM,
    );
    let _ = stdout.recv_timeout(GRACE);
    let _ = child.kill().and_then(|()| child.wait());
}

fn failure(command: &Command, message: String) -> GitError {
    let mut words = command.get_args().map(|word| word.to_string_lossy());
    let verb = words.find(|word| !word.starts_with('-') && !word.contains('='));
    GitError::Failed { command: verb.unwrap_or_default().into_owned(), message }
}
