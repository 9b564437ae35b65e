//! A command line to run, and what came of it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Error;

/// A line for `sh -c`. When it is run, it gets no stdin and no controlling terminal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    pub line: String,
    /// The same as `line`, where that is one program that can be started with no shell.
    pub(crate) words: Vec<String>,
    pub timeout: Option<Duration>,
    /// How much output stays in memory, head and tail together.
    pub keep_bytes: usize,
    /// Replaces the sandbox's working folder.
    pub cwd: Option<PathBuf>,
    /// Replaces the sandbox's whole environment.
    pub env: Option<BTreeMap<String, String>>,
    /// Goes on top of either.
    pub added_env: BTreeMap<String, String>,
}

impl Command {
    pub fn shell(line: impl Into<String>) -> Command {
        Command {
            line: line.into(),
            words: Vec::new(),
            timeout: None,
            keep_bytes: 30_000,
            cwd: None,
            env: None,
            added_env: BTreeMap::new(),
        }
    }

    /// A program and its arguments, which the shell passes on as they are.
    pub fn program<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<Command, Error> {
        let line = shlex::try_join(words).map_err(|error| Error::Spawn(error.to_string()))?;
        Ok(Command::shell(format!("exec {line}")))
    }

    /// Like [`Command::program`], and half a millisecond sooner: where it can, it starts no shell, so
    /// variables such as `PWD` are not set.
    pub fn bare_program(words: &[&str]) -> Result<Command, Error> {
        let command = Command::program(words.iter().copied())?;
        Ok(Command { words: words.iter().map(|word| (*word).to_owned()).collect(), ..command })
    }

    pub fn timeout(self, timeout: impl Into<Option<Duration>>) -> Command {
        Command { timeout: timeout.into(), ..self }
    }

    pub fn keep_bytes(self, keep_bytes: usize) -> Command {
        Command { keep_bytes, ..self }
    }

    pub fn cwd(self, cwd: impl Into<PathBuf>) -> Command {
        Command { cwd: Some(cwd.into()), ..self }
    }

    pub fn env(self, env: BTreeMap<String, String>) -> Command {
        Command { env: Some(env), ..self }
    }

    pub fn added_env(self, added_env: BTreeMap<String, String>) -> Command {
        Command { added_env, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    TimedOut,
}

impl Exit {
    pub fn success(self) -> bool {
        self == Exit::Code(0)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Exit::Code(code) => write!(f, "exit code {code}"),
            Exit::Signal(signal) => write!(f, "killed by signal {signal}"),
            Exit::TimedOut => f.write_str("timed out"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    pub exit: Exit,
    /// Stdout and stderr, interleaved. When too long: the head, a marker and the tail.
    pub text: String,
    pub total_bytes: u64,
    /// When `text` was cut, a file that the task can read with the whole output, up to a cap.
    pub file: Option<PathBuf>,
    /// When the output looks like the sandbox's refusal, a sentence that names the option to allow it.
    pub denial: Option<String>,
}
