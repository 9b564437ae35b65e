//! Runs a command line in the sandbox.

use std::time::Duration;

use async_trait::async_trait;
use midwatch_isolation::{Command, Error, Exit};
use midwatch_protocol::{ToolSpec, printable};
use serde_json::{Value, json};

use super::{Tool, ToolContext, ToolError, ToolOutput, WHOLE_OUTPUT, count, spec, text};
use crate::{Halt, Subject, clip};

const USUAL_SECONDS: usize = 300;
const MOST_SECONDS: usize = 4 * 3600;
const CUT_END: &str = " bytes left out ...]\n";
const LONGEST_WORD: usize = 256;

pub(super) struct Shell(ToolSpec);

impl Shell {
    pub fn new() -> Self {
        let properties = json!({
            "command": {"type": "string"},
            "timeout": {"type": "integer", "minimum": 1, "description": format!("Seconds; default {USUAL_SECONDS}")},
        });
        let description = "Run a shell command. Each call is a new sh in the checkout. Long output is cut.";
        Self(spec("shell", description, 1, properties))
    }
}

#[async_trait(?Send)]
impl Tool for Shell {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn subjects<'a>(&self, arguments: &'a Value) -> Vec<Subject<'a>> {
        vec![Subject::ShellLine(text(arguments, "command"))]
    }

    fn is_risky(&self, arguments: &Value) -> bool {
        can_wipe_work(text(arguments, "command"))
    }

    async fn run(&self, arguments: Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        context.run_command(Command::shell(text(&arguments, "command")), count(&arguments, "timeout")).await
    }
}

impl ToolContext<'_> {
    /// Runs a command to its end, and reports on it as the shell tool does.
    pub async fn run_command(
        &self,
        command: Command,
        seconds: Option<usize>,
    ) -> Result<ToolOutput, ToolError> {
        let seconds = seconds.unwrap_or(USUAL_SECONDS).min(MOST_SECONDS);
        let command = command.timeout(Duration::from_secs(seconds as u64)).keep_bytes(self.limit);
        let output = self.sandbox.run(&command).await.map_err(|error| match error {
            Error::Spawn(_) => ToolError::failed(error),
            _ => Halt(error.to_string()).into(),
        })?;

        let mut text = without_torn_words(&printable(&output.text));
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text += &match output.exit {
            Exit::Code(code) => format!("(exit {code})"),
            Exit::TimedOut => format!("(timed out after {seconds} s; `timeout` allows longer)"),
            exit => format!("({exit})"),
        };
        text.extend(output.denial.iter().map(|denial| format!("\n{denial}")));
        text.extend(output.file.map(|file| format!("{WHOLE_OUTPUT}{}", file.display())));
        Ok(ToolOutput { is_error: !output.exit.success(), note: output.denial, ..text.into() })
    }
}

/// Widens the sandbox's cut to whole words, because half of a secret would not be masked.
fn without_torn_words(text: &str) -> String {
    let cut = text.split_once(CUT_END).and_then(|(start, tail)| Some((start.rsplit_once('\n')?, tail)));
    let Some(((head, marker), tail)) = cut else { return text.into() };
    let head_end = head.trim_end_matches(|c: char| !c.is_whitespace()).len();
    let tail_start = tail.find(char::is_whitespace).unwrap_or(tail.len());
    let head = clip::head(head, head_end.max(head.len().saturating_sub(LONGEST_WORD)));
    let tail = &tail[tail.ceil_char_boundary(tail_start.min(LONGEST_WORD))..];
    format!("{}\n{marker}{CUT_END}{}", head.trim_end(), tail.strip_prefix('\n').unwrap_or(tail))
}

/// Goes by words alone, since a false alarm costs only a checkpoint.
pub fn can_wipe_work(line: &str) -> bool {
    line.split([';', '&', '|', '\n']).any(|command| {
        let words = || command.split(|c: char| c.is_whitespace() || "()`'\"\\".contains(c));
        let runs = |program| words().any(|word| word.rsplit('/').next() == Some(program));
        let has = |wanted: &[&str]| words().any(|word| wanted.contains(&word));
        let is_recursive = |word: &str| word.starts_with('-') && word.contains(['r', 'R']);
        (runs("git") && has(&["reset", "clean", "checkout", "restore", "switch", "drop", "clear"]))
            || (runs("rm")
                && (command.contains('*') || runs("find") || runs("xargs") || words().any(is_recursive)))
            || has(&["-delete"])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_can_wipe_work_are_recognised() {
        let risky = [
            "git reset --hard",
            "a && git -C x clean -fd",
            "sh -c 'rm -fR src'",
            "/bin/rm *.rs",
            "find -delete",
        ];
        assert!(risky.into_iter().all(can_wipe_work));
        assert!(!["git status; make clean", "rm a; ls -r", "cargo test"].into_iter().any(can_wipe_work));
    }
}
