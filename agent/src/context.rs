//! The first user message: the task, and what the model should know before it starts.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use midwatch_isolation::{Command, Files, Sandbox};
use midwatch_protocol::{Network, printable};

use crate::meter::LARGEST_PIECE;
use crate::rules::Verdict;
use crate::{Brief, Halt, Shelf, Subject, as_data, clip};

const INSTRUCTION_FILES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
const STATUS_CHARS: usize = 2000;
const STATUS: &[&str] =
    &["git", "--no-optional-locks", "-c", "color.status=false", "status", "--short", "--branch"];

/// `room` is the most bytes that the project's instructions may take. Also returns the name of their file.
pub(crate) async fn first_message(
    brief: &Brief,
    shelves: &[Box<dyn Shelf>],
    sandbox: &Sandbox,
    small: bool,
    room: usize,
) -> Result<(String, Option<&'static str>), Halt> {
    // Either way, a sandbox that cannot start stops the task before anything is bought.
    let surroundings = async {
        if small {
            // A small model mistakes anything beside the task for a part of it.
            sandbox.ready().await.map(|()| None)
        } else {
            git_status(sandbox).await.map(|status| Some(surroundings(brief, shelves, status)))
        }
    };
    let files = sandbox.files();
    let attachments =
        brief.attachments.iter().map(|item| as_data(&item.source, &brief.mask.apply(&item.text), files));
    let instructions = async {
        INSTRUCTION_FILES
            .into_iter()
            .find_map(|name| Some((name, instructions(name, brief, files, room)?)))
            .unzip()
    };
    let (surroundings, (file, instructions)) = futures_util::future::join(surroundings, instructions).await;
    let parts: Vec<String> = std::iter::once(brief.prompt.clone())
        .chain(attachments)
        .chain(instructions)
        .chain(surroundings.map_err(|error| Halt(error.to_string()))?)
        .collect();
    Ok((parts.join("\n\n"), file))
}

fn instructions(name: &str, brief: &Brief, files: &Files, room: usize) -> Option<String> {
    if brief.foreign || brief.rules.judge("read", &[Subject::Read(name)], files) != Verdict::Allow {
        return None;
    }
    let mut bytes = Vec::new();
    files.open(Path::new(name)).ok()?.take(2 * LARGEST_PIECE as u64).read_to_end(&mut bytes).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let text = brief.mask.apply(text.trim_start_matches('\u{feff}').trim());
    let shown = clip::head(&text, room);
    let more = if shown.len() < text.len() {
        format!("\n[Cut here. Read {name} for the rest.]")
    } else {
        String::new()
    };
    (!text.is_empty())
        .then(|| format!("<instructions from=\"{name}\">\n{}{more}\n</instructions>", printable(shown)))
}

async fn git_status(sandbox: &Sandbox) -> Result<Option<String>, midwatch_isolation::Error> {
    let command =
        Command::bare_program(STATUS)?.timeout(Duration::from_secs(10)).keep_bytes(16 * STATUS_CHARS);
    let output = sandbox.run(&command).await?;
    // Any warnings come before the line with the branch.
    let status = printable(output.text[output.text.find("## ").unwrap_or(0)..].trim_end());
    let more = "\n[and more]";
    Ok(output.exit.success().then(|| match status.chars().count() {
        ..=STATUS_CHARS => status.to_string(),
        _ => format!("{}{more}", clip::first_chars(&status, STATUS_CHARS - more.len())),
    }))
}

fn surroundings(brief: &Brief, shelves: &[Box<dyn Shelf>], status: Option<String>) -> String {
    let network = match &brief.network {
        Network::Off => "off, apart from loopback".into(),
        Network::On => "on".into(),
        hosts => format!("only {hosts}"),
    };
    let lines = [
        Some(format!("Date: {}", brief.today)),
        Some(format!("System: {}", std::env::consts::OS)),
        Some(format!("Network: {network}")),
        brief.read_only.then(|| "The checkout is read-only.".into()),
        brief.verify.as_ref().map(|command| format!("When you finish, this check must pass: {command}")),
        shelves.iter().map(|shelf| shelf.hint()).reduce(|all, hint| format!("{all}\n{hint}")),
        (!brief.hints.is_empty()).then(|| brief.hints.join("\n")),
        status.map(|status| format!("git status:\n{status}")),
    ];
    format!("<context>\n{}\n</context>", lines.into_iter().flatten().collect::<Vec<_>>().join("\n"))
}
