//! Asks a language server, which runs in the task's sandbox.

mod session;
mod wire;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use midwatch_agent::{Subject, Tool, ToolContext, ToolError, ToolOutput, count, text, tool_spec};
use midwatch_config::LanguageServerSettings;
use midwatch_protocol::{ToolSpec, one_line};
use reqwest::Url;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use self::session::Session;

const PATIENCE: Duration = Duration::from_secs(180);
const MOST_SHOWN: usize = 200;
/// Command lines, and the endings that they serve unless the settings say otherwise.
const USUAL_SERVERS: [(&str, &str); 5] = [
    ("rust-analyzer", "rs"),
    ("pyright-langserver --stdio", "py pyi"),
    ("typescript-language-server --stdio", "ts tsx js jsx mjs cjs"),
    ("gopls", "go"),
    ("clangd", "c h cc cpp hpp"),
];

struct Lsp {
    spec: ToolSpec,
    configured: BTreeMap<String, LanguageServerSettings>,
    /// By the words of their command.
    sessions: Mutex<BTreeMap<Vec<String>, Session>>,
}

pub(crate) fn tool(configured: BTreeMap<String, LanguageServerSettings>) -> Box<dyn Tool> {
    let description = "Ask a language server (LSP) for a file's diagnostics, or for the definition of or references to \
        the symbol on a line.";
    let properties = json!({
        "action": {"type": "string", "enum": ["diagnostics", "definition", "references"]},
        "path": {"type": "string"},
        "line": {"type": "integer", "minimum": 1},
        "symbol": {"type": "string"},
    });
    Box::new(Lsp {
        spec: tool_spec("lsp_query", description, 2, properties),
        configured,
        sessions: Mutex::default(),
    })
}

#[async_trait(?Send)]
impl Tool for Lsp {
    has_spec!();

    fn read_only(&self) -> bool {
        true
    }

    fn subjects<'a>(&self, arguments: &'a Value) -> Vec<Subject<'a>> {
        vec![Subject::Read(text(arguments, "path"))]
    }

    async fn run(&self, arguments: Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        let (files, action) = (context.files().await?, text(&arguments, "action"));
        let path = files.resolve(Path::new(text(&arguments, "path")))?;
        let words = self.command_for(&path)?;
        let source = crate::read_text(&files, &path, session::LARGEST_FILE_MIB)?;
        let position = (action != "diagnostics").then(|| position(&source, &arguments)).transpose()?;

        let mut sessions = self.sessions.lock().await;
        let asking = async {
            // A session that fails is not put back, which ends its server.
            let mut session = match sessions.remove(&words).filter(Session::is_alive) {
                Some(session) => session,
                None => Session::start(&words, context).await?,
            };
            let uri = session.show(&path, source, context).await?;
            let lines = match position {
                None => session.diagnostics(&path)?.iter().map(diagnostic).collect(),
                Some(position) => {
                    let at = json!({"textDocument": {"uri": uri}, "position": position, "context": {"includeDeclaration": true}});
                    locations(session.request(&format!("textDocument/{action}"), at).await?, files.workdir())
                }
            };
            sessions.insert(words.clone(), session);
            Ok::<Vec<String>, ToolError>(lines)
        };
        let timed_out =
            |_| ToolError::Failed(format!("{} did not answer within {} s.", words[0], PATIENCE.as_secs()));
        let lines = tokio::time::timeout(PATIENCE, asking).await.map_err(timed_out)??;
        Ok(format!("{} found\n{}", lines.len(), lines[..lines.len().min(MOST_SHOWN)].join("\n"))
            .trim_end()
            .into())
    }
}

impl Lsp {
    fn command_for(&self, path: &Path) -> Result<Vec<String>, ToolError> {
        let ending = path.extension().unwrap_or_default().to_string_lossy();
        let is_it = |known: &str| known.trim_start_matches('.').eq_ignore_ascii_case(&ending);
        let configured =
            self.configured.values().find(|server| server.extensions.iter().any(|known| is_it(known)));
        let usual = USUAL_SERVERS.iter().find(|(_, endings)| endings.split(' ').any(is_it));
        (configured.map(|server| [&server.command].into_iter().chain(&server.args).cloned().collect()))
            .or(usual.map(|(line, _)| line.split(' ').map(str::to_owned).collect()))
            .ok_or_else(|| ToolError::Failed(format!("No language server is set up for .{ending} files.")))
    }
}

/// The protocol counts lines from 0 and columns in UTF-16. A whole word is preferred to a part of one.
fn position(source: &str, arguments: &Value) -> Result<Value, ToolError> {
    let (number, symbol) = (count(arguments, "line").unwrap_or_default(), text(arguments, "symbol"));
    let line =
        number.checked_sub(1).and_then(|index| source.lines().nth(index)).filter(|_| !symbol.is_empty());
    let line = line.ok_or_else(|| ToolError::failed("Give a `line` of the file, and a `symbol` on it."))?;
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let is_whole = |start: &usize| {
        !line[..*start].ends_with(in_word) && !line[start + symbol.len()..].starts_with(in_word)
    };
    let start = line.match_indices(symbol).map(|(start, _)| start).find(is_whole).or(line.find(symbol));
    let start = start.ok_or_else(|| ToolError::Failed(format!("That symbol is not on line {number}.")))?;
    // In `module.name` it is the last part that is meant.
    let last_part = symbol.trim_end_matches(|c| !in_word(c)).trim_end_matches(in_word).len();
    Ok(json!({"line": number - 1, "character": line[..start + last_part].encode_utf16().count()}))
}

fn line_number(range: &Value) -> u64 {
    range["start"]["line"].as_u64().unwrap_or_default().saturating_add(1)
}

fn diagnostic(found: &Value) -> String {
    let severity = match found["severity"].as_u64() {
        Some(2) => "warning",
        Some(3 | 4) => "hint",
        _ => "error",
    };
    format!("line {}: {severity}: {}", line_number(&found["range"]), one_line(text(found, "message"), 500))
}

fn locations(result: Value, workdir: &Path) -> Vec<String> {
    let all = match result {
        Value::Array(all) => all,
        Value::Null => Vec::new(),
        one => vec![one],
    };
    let describe = |location: &Value| {
        let uri = location["uri"].as_str().unwrap_or(text(location, "targetUri"));
        let path = Url::parse(uri).ok().and_then(|url| url.to_file_path().ok()).unwrap_or(uri.into());
        let line = line_number(location.get("range").unwrap_or(&location["targetSelectionRange"]));
        one_line(&format!("{}:{line}", path.strip_prefix(workdir).unwrap_or(&path).display()), 500)
    };
    all.iter().map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_is_found_as_a_whole_word_in_utf16_columns() {
        let column = |symbol| {
            position("\r\n😀 adder(m.add)\r\n", &json!({"line": 2, "symbol": symbol}))
                .map(|at| at["character"].clone())
        };
        assert_eq!([column("add").unwrap(), column("m.add").unwrap(), column("adder").unwrap()], [11, 11, 3]);
        assert!(column("sub").is_err() && column("").is_err());
    }
}
