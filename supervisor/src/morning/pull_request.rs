//! Pushing checked work and opening a pull request through `gh` or `glab`.

use std::process::{Command, Stdio};
use std::time::Duration;

use midwatch_isolation::Landing;
use midwatch_protocol::one_line;

use super::accept::{Candidate, summary};
use crate::{Error, Home, Result, block_on};

const DEADLINE: Duration = Duration::from_secs(120);

pub struct Forge {
    pub remote: String,
    program: &'static str,
}

impl Forge {
    /// By the remote's address; where that says nothing, whichever program is installed.
    pub fn find(home: &Home, landing: &Landing, target: &str) -> Result<Self> {
        let (remote, url) = landing.remote_of(target)?;
        let named = [("github", "gh"), ("gitlab", "glab")]
            .into_iter()
            .filter_map(|(host, program)| Some((url.find(host)?, program)));
        let choices = named.min().map_or(vec!["gh", "glab"], |(_, program)| vec![program]);
        let is_installed = |program: &&str| {
            let name = format!("{program}{}", std::env::consts::EXE_SUFFIX);
            std::env::split_paths(home.env.get("PATH").unwrap_or_default())
                .any(|dir| dir.join(&name).is_file())
        };
        let missing =
            || Error::Input(format!("--pr needs {} on PATH; install it and log in", choices.join(" or ")));
        Ok(Self { remote, program: choices.iter().copied().find(is_installed).ok_or_else(missing)? })
    }

    /// Returns the request's address and the commit that it holds, which an earlier try may have pushed.
    pub fn open(
        &self,
        home: &Home,
        landing: &Landing,
        candidate: &Candidate,
        head: &str,
        commit: String,
    ) -> Result<(String, String)> {
        let Candidate { task, work, target, repository, .. } = *candidate;
        let branch = task.branch.as_deref().unwrap_or_default();
        let pushed = repository.resolve(&format!("refs/remotes/{}/{branch}", self.remote)).ok();
        let commit =
            match pushed.map(|pushed| repository.find_commit(head, &pushed, &work.trailer())).transpose()? {
                Some(Some(earlier)) => earlier,
                _ => landing.push(&self.remote, &commit, branch).map(|()| commit)?,
            };
        // Indented, a model's words stay text: they mention nobody and are no quick action.
        let words = summary(task)
            .lines()
            .map(str::to_owned)
            .chain(task.flags.iter().map(|flag| format!("flag: {flag}")))
            .collect::<Vec<_>>();
        let body = words.iter().fold(format!("midwatch task {} reports:\n\n", task.id), |body, line| {
            format!("{body}    {line}\n")
        });
        let (verb, [from, into, text]): (&[&str], _) = match self.program {
            "gh" => (&["pr", "create"], ["head", "base", "body"]),
            _ => (&["mr", "create", "--yes"], ["source-branch", "target-branch", "description"]),
        };
        let mut command = Command::new(self.program);
        command.current_dir(repository.root()).env_clear().envs(&home.env.0).stdin(Stdio::null()).args(verb);
        let values = [(from, branch), (into, target), ("title", &task.title), (text, &body)];
        command.args(values.map(|(flag, value)| format!("--{flag}={value}")));
        let failed = |why: &str| {
            Error::Failed(format!(
                "{branch} is pushed, but {} failed: {}; fix that and accept again",
                self.program,
                one_line(why, 500)
            ))
        };
        let run = async {
            tokio::time::timeout(DEADLINE, tokio::process::Command::from(command).kill_on_drop(true).output())
                .await
        };
        let output = block_on(run)?
            .map_err(|_| failed("it did not answer"))?
            .map_err(|error| failed(&error.to_string()))?;
        if !output.status.success() {
            return Err(failed(&String::from_utf8_lossy(&output.stderr)));
        }
        let said = String::from_utf8_lossy(&output.stdout);
        Ok((
            one_line(said.split_whitespace().rfind(|word| word.starts_with("http")).unwrap_or(&said), 500),
            commit,
        ))
    }
}
