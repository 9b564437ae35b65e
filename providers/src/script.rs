//! `script/FILE`: a model that plays a conversation from a JSON Lines file.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use midwatch_config::{Span, explain_unknown, read_text};
use midwatch_protocol::{Message, ToolCall, Turn, Usage};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{Delta, Fault, FaultKind, Provider, Request};

const MAX_FILE: u64 = 16 << 20;

pub(crate) struct Script {
    /// `script/FILE`, which marks its own turns in a history.
    name: String,
    turns: Vec<(Duration, Turn)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `text`, `shell`, `tool` or `calls`")]
struct Line {
    text: Option<String>,
    tool: Option<String>,
    args: Option<Map<String, Value>>,
    shell: Option<String>,
    #[serde(default)]
    calls: Vec<Call>,
    delay: Option<Span>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `tool` and `args`")]
struct Call {
    tool: String,
    #[serde(default)]
    args: Map<String, Value>,
}

impl Script {
    pub fn load(file: &str) -> Result<Self, String> {
        let text = read_text(Path::new(file), MAX_FILE).map_err(|error| error.to_string())?;
        let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
        let turns = lines
            .enumerate()
            .map(|(place, (line, number))| {
                parse(line, place).map_err(|problem| format!("{file}, line {number}: {problem}"))
            })
            .collect::<Result<Vec<_>, _>>()?;
        if turns.is_empty() {
            return Err(format!("{file} has no turns; write one a line, such as {{\"text\": \"Done.\"}}"));
        }
        Ok(Self { name: format!("script/{file}"), turns })
    }

    /// The place after its last turn. A call's id carries the place, which survives compaction.
    fn next_place(&self, history: &[Message]) -> usize {
        history.iter().fold(0, |next, message| match message {
            Message::Assistant(turn) if turn.model == self.name => {
                let marked = turn.calls.first().and_then(|call| call.id.split('_').nth(1)?.parse().ok());
                marked.unwrap_or(next + 1)
            }
            _ => next,
        })
    }
}

fn parse(line: &str, place: usize) -> Result<(Duration, Turn), String> {
    let line: Line = serde_json::from_str(line)
        .map_err(|error| explain_unknown(&error.to_string()).replace(" at line 1 column ", " at column "))?;
    let calls = match (line.tool, line.args, line.shell, line.calls) {
        (None, None, None, calls) => calls.into_iter().map(|call| (call.tool, call.args.into())).collect(),
        (Some(tool), args, None, calls) if calls.is_empty() => vec![(tool, args.unwrap_or_default().into())],
        (None, None, Some(command), calls) if calls.is_empty() => {
            vec![("shell".to_owned(), json!({ "command": command }))]
        }
        _ => return Err("give only one of `shell`, `calls`, or `tool` with `args`".into()),
    };
    if calls.is_empty() && line.text.is_none() {
        return Err("a turn needs `text`, `shell`, `tool` or `calls`".into());
    }
    let calls = calls.into_iter().zip(1..).map(|((name, args), n): ((_, Value), usize)| ToolCall {
        id: format!("script_{}_{n}", place + 1),
        name,
        arguments: args.to_string(),
    });
    let (text, usage) = (line.text.unwrap_or_default(), Some(Usage::default()));
    let turn = Turn { text, calls: calls.collect(), usage, ..Turn::default() };
    Ok((line.delay.map_or(Duration::ZERO, |delay| delay.0), turn))
}

#[async_trait(?Send)]
impl Provider for Script {
    async fn complete(
        &self,
        request: &Request<'_>,
        on_delta: &mut dyn FnMut(Delta<'_>),
    ) -> Result<Turn, Fault> {
        let Some((delay, turn)) = self.turns.get(self.next_place(request.messages)) else {
            let problem = format!("{} ran out after turn {}; add a line to it", self.name, self.turns.len());
            return Err(Fault::new(FaultKind::BadRequest, problem));
        };
        if !delay.is_zero() {
            tokio::time::sleep(*delay).await;
        }
        if !turn.text.is_empty() {
            on_delta(Delta::Text(&turn.text));
        }
        Ok(turn.clone())
    }
}
