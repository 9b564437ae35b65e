//! One running language server, kept up to date with the checkout.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use midwatch_agent::{ToolContext, ToolError, text};
use midwatch_isolation::{Command, Piped, Process};
use midwatch_protocol::one_line;
use reqwest::Url;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::wire;

pub(super) const LARGEST_FILE_MIB: u64 = 4;
const MOST_FILES: usize = 200_000;
/// The protocol has no word for "ready", so a server counts as ready once it is idle and silent for this long.
const QUIET: Duration = Duration::from_millis(500);
/// Some servers publish nothing when nothing is wrong.
const FOR_DIAGNOSTICS: Duration = Duration::from_secs(30);

type Stamps = HashMap<PathBuf, (Option<SystemTime>, u64)>;

pub(super) struct Session {
    program: String,
    process: Process,
    sender: mpsc::Sender<Value>,
    receiver: mpsc::Receiver<Value>,
    last_id: u64,
    stamps: Stamps,
    /// The text that the server has of each open file.
    open: HashMap<PathBuf, String>,
    diagnostics: HashMap<PathBuf, Vec<Value>>,
    /// Files whose diagnostics have come since the last change.
    fresh: HashSet<PathBuf>,
    busy_with: HashSet<String>,
}

fn uri_of(path: &Path) -> String {
    Url::from_file_path(path).map(String::from).unwrap_or_default()
}

fn path_of(uri: &str) -> PathBuf {
    Url::parse(uri).ok().and_then(|url| url.to_file_path().ok()).unwrap_or_default()
}

impl Session {
    pub async fn start(words: &[String], context: &ToolContext<'_>) -> Result<Self, ToolError> {
        let command = Command::program(words.iter().map(String::as_str)).map_err(ToolError::failed)?;
        let Piped { process, stdin, stdout, mut stderr } =
            context.sandbox.spawn(&command).await.map_err(ToolError::failed)?;
        tokio::spawn(async move { tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await });
        let (sender, receiver) = wire::attach(stdin, stdout);
        let mut session = Self {
            program: words[0].clone(),
            process,
            sender,
            receiver,
            last_id: 0,
            stamps: stamps(context).await?,
            open: HashMap::new(),
            diagnostics: HashMap::new(),
            fresh: HashSet::new(),
            busy_with: HashSet::new(),
        };
        let root = uri_of(context.sandbox.files().workdir());
        let capabilities = json!({
            "window": {"workDoneProgress": true},
            "workspace": {"didChangeWatchedFiles": {"dynamicRegistration": true}},
            "textDocument": {"publishDiagnostics": {}, "synchronization": {"didSave": true}},
        });
        let folders = json!([{"uri": root, "name": "checkout"}]);
        let hello = json!({"processId": null, "rootUri": root, "workspaceFolders": folders, "capabilities": capabilities});
        session.request("initialize", hello).await?;
        session.notify("initialized", json!({}));
        Ok(session)
    }

    pub fn is_alive(&self) -> bool {
        self.process.exit().is_none()
    }

    /// Tells the server of every change since the last call, opens `path`, and waits for it to be ready.
    pub async fn show(
        &mut self,
        path: &Path,
        source: String,
        context: &ToolContext<'_>,
    ) -> Result<String, ToolError> {
        // What it says about the old text must not pass for news.
        while let Ok(message) = self.receiver.try_recv() {
            self.handle(message);
        }
        let (now, uri) = (stamps(context).await?, uri_of(path));
        let before = std::mem::replace(&mut self.stamps, now);
        let [created, changed, deleted] = [1, 2, 3];
        let touched = self.stamps.iter().filter(|(file, stamp)| before.get(*file) != Some(stamp));
        let touched =
            touched.map(|(file, _)| (file, if before.contains_key(file) { changed } else { created }));
        let gone = before.keys().filter(|file| !self.stamps.contains_key(*file)).map(|file| (file, deleted));
        let changes: Vec<_> =
            touched.chain(gone).map(|(file, kind)| json!({"uri": uri_of(file), "type": kind})).collect();
        if changes.is_empty() && self.open.get(path) == Some(&source) {
            return Ok(uri);
        }

        // The server reads from disk whatever is not open.
        for other in self.open.extract_if(|file, _| file != path).map(|(file, _)| file).collect::<Vec<_>>() {
            self.notify("textDocument/didClose", json!({"textDocument": {"uri": uri_of(&other)}}));
        }
        self.notify("workspace/didChangeWatchedFiles", json!({"changes": changes}));
        self.last_id += 1;
        let (version, language) = (self.last_id, language_of(path));
        if self.open.contains_key(path) {
            let change = json!({"textDocument": {"uri": uri, "version": version}, "contentChanges": [{"text": source}]});
            self.notify("textDocument/didChange", change);
        } else {
            let document = json!({"uri": uri, "version": version, "languageId": language, "text": source});
            self.notify("textDocument/didOpen", json!({"textDocument": document}));
        }
        self.notify("textDocument/didSave", json!({"textDocument": {"uri": uri}}));
        self.open.insert(path.into(), source);
        self.fresh.clear();
        let deadline = Instant::now() + FOR_DIAGNOSTICS;
        loop {
            match timeout(QUIET, self.receive()).await {
                Ok(message) => drop(self.handle(message?)),
                Err(_)
                    if self.busy_with.is_empty()
                        && (self.fresh.contains(path) || Instant::now() > deadline) =>
                {
                    return Ok(uri);
                }
                Err(_) => {}
            }
        }
    }

    pub fn diagnostics(&self, path: &Path) -> Result<&[Value], ToolError> {
        let silent = || ToolError::Failed(format!("{} has said nothing about this file.", self.program));
        self.diagnostics.get(path).map(Vec::as_slice).ok_or_else(silent)
    }

    pub async fn request(&mut self, method: &str, params: Value) -> Result<Value, ToolError> {
        self.last_id += 1;
        self.send(json!({"id": self.last_id, "method": method, "params": params}));
        loop {
            let message = self.receive().await?;
            let Some(mut reply) = self.handle(message).filter(|reply| reply["id"] == self.last_id) else {
                continue;
            };
            return match reply.get("error") {
                Some(error) => Err(ToolError::Failed(format!(
                    "{} refused: {}",
                    self.program,
                    one_line(text(error, "message"), 500)
                ))),
                None => Ok(reply["result"].take()),
            };
        }
    }

    async fn receive(&mut self) -> Result<Value, ToolError> {
        if let Some(message) = self.receiver.recv().await {
            return Ok(message);
        }
        let exit = timeout(QUIET / 2, self.process.wait()).await.ok().flatten();
        let how = exit.map_or("does not speak the protocol".into(), |exit| {
            format!("ended ({exit}); it may not be installed")
        });
        Err(ToolError::Failed(format!("The language server {} {how}.", self.program)))
    }

    /// Deals with what the server sends of its own accord, and hands back replies.
    fn handle(&mut self, message: Value) -> Option<Value> {
        let params = &message["params"];
        match (message["method"].as_str(), message.get("id")) {
            (None, _) => return message.is_object().then_some(message),
            (Some(_), Some(id)) => {
                let settings = params["items"].as_array().map(|items| vec![Value::Null; items.len()]);
                self.send(json!({"id": id, "result": settings}));
            }
            (Some("textDocument/publishDiagnostics"), None) => {
                let path = path_of(text(params, "uri"));
                if self.open.contains_key(&path) {
                    self.diagnostics
                        .insert(path.clone(), params["diagnostics"].as_array().cloned().unwrap_or_default());
                    self.fresh.insert(path);
                }
            }
            (Some("$/progress"), None) => match text(&params["value"], "kind") {
                "begin" => drop(self.busy_with.insert(params["token"].to_string())),
                "end" => drop(self.busy_with.remove(&params["token"].to_string())),
                _ => {}
            },
            (Some(_), None) => {}
        }
        None
    }

    fn notify(&self, method: &str, params: Value) {
        self.send(json!({"method": method, "params": params}));
    }

    /// A server that has stopped reading runs into the call's deadline.
    fn send(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        drop(self.sender.try_send(message));
    }
}

fn language_of(path: &Path) -> &str {
    match path.extension().and_then(|ending| ending.to_str()).unwrap_or_default() {
        "rs" => "rust",
        "py" | "pyi" => "python",
        "ts" => "typescript",
        "tsx" => "typescriptreact",
        "js" | "mjs" | "cjs" => "javascript",
        "jsx" => "javascriptreact",
        "h" => "c",
        "cc" | "hpp" => "cpp",
        other => other,
    }
}

/// Servers leave it to the client to notice changed files.
async fn stamps(context: &ToolContext<'_>) -> Result<Stamps, ToolError> {
    let stamp = |entry: ignore::DirEntry| {
        let about = entry.metadata().ok().filter(|about| about.is_file())?;
        Some((entry.into_path(), (about.modified().ok(), about.len())))
    };
    context
        .with_files(move |files| {
            Ok(ignore::Walk::new(files.workdir()).flatten().take(MOST_FILES).filter_map(stamp).collect())
        })
        .await
}
