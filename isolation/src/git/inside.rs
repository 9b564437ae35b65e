//! Runs git in a checkout that a task has touched: inside the sandbox, trusting nothing that comes back.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use super::changes::{RawChange, parse_raw};
use super::program::{MAX_OUTPUT, SETTINGS};
use super::{GitError, at, fields, is_object_id, text};
use crate::{Command, Sandbox};

/// Bounds a filter that hangs.
const DEADLINE: Duration = Duration::from_secs(5 * 60);

pub(super) struct Inside<'a> {
    pub sandbox: &'a Sandbox,
    pub dir: &'a Path,
}

/// One word for `sh`.
pub(super) fn quote(word: &str) -> String {
    shlex::try_quote(&word.replace('\0', "")).unwrap_or_default().into_owned()
}

impl Inside<'_> {
    /// False under `--read-only`, where there is never anything to save.
    pub fn is_writable(&self) -> bool {
        self.sandbox.files().resolve_for_writing(self.dir).is_ok()
    }

    /// Runs a script that stops at its first failure, and returns its stdout. `verb` names it in errors.
    pub async fn script(&self, verb: &str, script: &str) -> Result<Vec<u8>, GitError> {
        let settings = SETTINGS.join(" -c ");
        let line = format!(
            "export LC_ALL=C
            git() {{ command git --git-dir=.git --work-tree=. --literal-pathspecs --no-replace-objects -c {settings} \"$@\"; }}
            {{ complaint=$( (set -e\n{script}\n) 2>&1 >&3 ); status=$?; }} 3>&1
            [ $status = 0 ] || printf '\\0%.2000s' \"$complaint\"; exit $status"
        );
        let mut output = Vec::new();
        let mut keep =
            |bytes: &[u8]| output.extend(bytes.iter().take((MAX_OUTPUT + 1).saturating_sub(output.len())));
        let exit =
            self.sandbox.stream(&Command::shell(line).cwd(self.dir).timeout(DEADLINE), &mut keep).await?;
        let message = match output.iter().rposition(|byte| *byte == 0) {
            _ if output.len() > MAX_OUTPUT => "it printed too much".to_owned(),
            _ if exit.success() => return Ok(output),
            Some(end) if end + 1 < output.len() => text(&output[end + 1..]),
            _ => exit.to_string(),
        };
        Err(GitError::Failed { command: verb.to_owned(), message })
    }

    /// The non-empty lines that a script prints.
    pub async fn lines(&self, verb: &str, script: &str) -> Result<Vec<String>, GitError> {
        Ok(text(&self.script(verb, script).await?)
            .lines()
            .filter(|line| !line.is_empty())
            .map(str::to_owned)
            .collect())
    }

    /// The names that a script prints with `-z`.
    pub async fn names(&self, verb: &str, script: &str) -> Result<Vec<String>, GitError> {
        Ok(fields(&self.script(verb, script).await?).map(text).collect())
    }

    /// The object ids that a script prints, one a line.
    pub async fn ids<const N: usize>(&self, verb: &str, script: &str) -> Result<[String; N], GitError> {
        let ids = <[String; N]>::try_from(self.lines(verb, script).await?).ok();
        ids.filter(|ids| ids.iter().all(|id| is_object_id(id))).ok_or_else(|| GitError::Failed {
            command: verb.to_owned(),
            message: "it printed no object id".to_owned(),
        })
    }

    pub async fn changes(&self, from: &str, to: &str) -> Result<Vec<RawChange>, GitError> {
        let raw =
            self.script("diff-tree", &format!("git diff-tree -r -z --raw --no-renames {from} {to}")).await?;
        Ok(parse_raw(&mut fields(&raw).peekable()))
    }

    /// Writes a file in `.git`, under the sandbox's rules.
    pub fn write(&self, name: &str, content: &str) -> Result<(), GitError> {
        Ok(self.sandbox.files().write(&self.dir.join(".git").join(name), content.as_bytes())?)
    }

    /// Adds the lines that a file in `.git` lacks.
    pub fn ensure_lines(&self, name: &str, wanted: &str) -> Result<(), GitError> {
        let path = self.dir.join(".git").join(name);
        let mut bytes = Vec::new();
        if let Ok(file) = self.sandbox.files().open(&path) {
            file.take(MAX_OUTPUT as u64).read_to_end(&mut bytes).map_err(at(&path))?;
        }
        let present = text(&bytes);
        let known: std::collections::HashSet<&str> = present.lines().collect();
        let missing: Vec<&str> = wanted.lines().filter(|line| !known.contains(line)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        self.write(name, &present.lines().chain(missing).flat_map(|line| [line, "\n"]).collect::<String>())
    }
}
