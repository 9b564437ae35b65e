//! Recognises the sandbox's refusals in a command's output.

use std::path::Path;

use crate::{Exit, FileError, Files, Network};

const REFUSED: &[&str] =
    &["permission denied", "operation not permitted", "read-only file system", "resource busy"];
/// With namespaces, what a task may not read is simply not there.
const ABSENT: &[&str] = &["no such file", "not found", "directory nonexistent", "can't cd"];
const NO_NETWORK: &[&str] = &[
    "network is unreachable",
    "could not resolve host",
    "couldn't resolve host",
    "name resolution",
    "name or service not known",
    "failed to lookup address",
    "eai_again",
    "enotfound",
    "enetunreach",
    "no such host",
    "offline mode",
    "--offline was specified",
    "nodename nor servname",
];
const PROXY_REFUSED: &[&str] =
    &["tunnel failed, response 403", "tunnel connection failed: 403", "403 blocked by the sandbox"];
/// Without namespaces, making a socket is what fails.
const NOT_PERMITTED: &[&str] = &["operation not permitted", "eperm"];
const SOCKET_CALLS: &[&str] = &["socket", "listen", "bind", "connect"];
const SHORT_OUTPUT: usize = 1000;
const LINES_CHECKED: usize = 40;

pub(crate) fn explain(text: &str, exit: Exit, files: &Files, network: &Network) -> Option<String> {
    // A pipeline can succeed after a refusal, but long output that succeeded only quotes such words.
    if exit.success() && text.len() > SHORT_OUTPUT {
        return None;
    }
    let lower = text.to_ascii_lowercase();
    let mentions = |text: &str, phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    match network {
        Network::Off if mentions(&lower, NO_NETWORK) => {
            return Some("The sandbox keeps this task off the network; `--network HOST,...` or `--network on` allows it, and `--setup` can fetch dependencies first.".to_owned());
        }
        Network::Hosts(hosts) if mentions(&lower, NO_NETWORK) || mentions(&lower, PROXY_REFUSED) => {
            return Some(format!(
                "The sandbox lets this task reach only {}, through the proxy in HTTPS_PROXY; `--network HOST,...` allows more.",
                hosts.join(", ")
            ));
        }
        Network::Off | Network::Hosts(_)
            if mentions(&lower, NOT_PERMITTED) && mentions(&lower, SOCKET_CALLS) =>
        {
            return Some("The sandbox refused a socket. Where it has no namespaces, even loopback needs `--network on`.".to_owned());
        }
        _ => {}
    }
    let suspects = text
        .lines()
        .zip(lower.lines())
        .filter(|(_, lower)| mentions(lower, REFUSED) || mentions(lower, ABSENT));
    let refusal = suspects.take(LINES_CHECKED).find_map(|(line, lower)| match mentions(lower, REFUSED) {
        true => words(line).find_map(|word| refused_path(word, lower, files)),
        false => words(line).find_map(|word| hidden_path(word, lower, files)),
    });
    match refusal {
        Some(error) => Some(format!("This failed because {error}.")),
        None => lower.contains("read-only file system").then(|| {
            "The sandbox refused a write; `--write DIR` allows a folder, and `--read-only` forbids the checkout.".to_owned()
        }),
    }
}

/// The words that may be paths: last first, and not the program's own name that a message starts with.
/// A bare name counts only just before the reason, as in `cannot touch 'new': Permission denied`.
fn words(line: &str) -> impl Iterator<Item = &Path> {
    let is_gap = |letter: char| letter.is_whitespace() || "'\"`‘’:,()[]".contains(letter);
    let program = line.split(':').next().filter(|program| !program.contains(' '));
    let paths = line.rsplit(is_gap).filter(move |word| word.contains(['/', '.']) && Some(*word) != program);
    let bare =
        line.rsplit_once(": ").and_then(|(subject, _)| subject.rsplit(is_gap).find(|word| !word.is_empty()));
    paths.take(8).chain(bare.filter(|word| Some(*word) != program)).map(Path::new)
}

fn is_write(line: &str) -> bool {
    ["creat", "writ", "touch", "remov", "mkdir", "read-only", "move", "lock", "busy"]
        .iter()
        .any(|verb| line.contains(verb))
}

fn refused_path(path: &Path, line: &str, files: &Files) -> Option<FileError> {
    let error = if is_write(line) { files.resolve_for_writing(path) } else { files.resolve(path) };
    error.err().filter(FileError::is_denial)
}

fn hidden_path(path: &Path, line: &str, files: &Files) -> Option<FileError> {
    let full = files.workdir().join(path);
    let needed = if is_write(line) { full.parent()? } else { &full };
    (needed.exists() && files.resolve(needed).is_err()).then(|| refused_path(path, line, files))?
}
