//! The wire dialects. Each is a pure request writer and a pure event parser; nothing here does I/O.

mod anthropic;
mod chat;
mod cohere;
mod converse;
mod decoder;
mod errors;
mod frames;
mod framing;
mod gemini;
mod history;
pub(crate) mod json;
mod ollama;
mod quirks;
mod responses;
pub(crate) mod small;

use std::str::FromStr;

use midwatch_protocol::{Effort, ToolSpec};
use serde_json::Value;

pub(crate) use decoder::Decoder;
pub(crate) use errors::{classify_response, describe_page};
pub(crate) use history::short_id;
pub(crate) use quirks::{Quirk, Quirks};

use self::decoder::Parser;
use self::framing::Framing;
use self::history::{History, Reply, Step};
use self::json::{Array, Object};
use crate::Request;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Anthropic,
    Chat,
    Responses,
    Gemini,
    Cohere,
    Ollama,
    Converse,
}

/// Where a dialect is served, when that changes addresses, credentials or bodies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Host {
    #[default]
    Plain,
    Azure,
    Foundry,
    Bedrock,
    Mantle,
    Vertex,
    Ollama,
    LlamaCpp,
    LmStudio,
    Vllm,
}

impl Host {
    pub fn is_local_server(self) -> bool {
        matches!(self, Self::Ollama | Self::LlamaCpp | Self::LmStudio | Self::Vllm)
    }
}

/// The model that a request is written for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Target<'a> {
    /// `PROVIDER/MODEL`, as turns record it.
    pub name: &'a str,
    /// As the provider knows it.
    pub id: &'a str,
    pub dialect: Dialect,
    pub host: Host,
    pub quirks: Quirks,
    pub images: bool,
    pub api_version: Option<&'a str>,
    /// The window to ask for, where a request sets it.
    pub window: u64,
    /// A schema that the reply must follow.
    pub reply_schema: Option<&'a Value>,
}

impl Target<'_> {
    /// The request's body. What may change from call to call comes after the history.
    pub fn body(&self, request: &Request<'_>) -> Vec<u8> {
        let history = History::new(request.messages, self);
        let mut bytes = Vec::with_capacity(history.size + history.size / 4 + request.system.len() + 8192);
        let write = match self.dialect {
            Dialect::Anthropic => anthropic::write,
            Dialect::Chat => chat::write,
            Dialect::Responses => responses::write,
            Dialect::Gemini => gemini::write,
            Dialect::Cohere => cohere::write,
            Dialect::Ollama => ollama::write,
            Dialect::Converse => converse::write,
        };
        write(&mut Object::new(&mut bytes), self, request, &history);
        bytes
    }

    pub fn decoder(&self) -> Decoder {
        let parser: Box<dyn Parser> = match self.dialect {
            Dialect::Anthropic => Box::<anthropic::Events>::default(),
            Dialect::Chat => Box::new(chat::Events::new(self.quirks)),
            Dialect::Responses => Box::<responses::Events>::default(),
            Dialect::Gemini => Box::<gemini::Events>::default(),
            Dialect::Cohere => Box::<cohere::Events>::default(),
            Dialect::Converse => Box::<converse::Events>::default(),
            Dialect::Ollama => Box::new(ollama::Events),
        };
        let framing = match (self.dialect, self.host) {
            (Dialect::Converse, _) | (Dialect::Anthropic, Host::Bedrock) => Framing::frames(),
            (Dialect::Ollama, _) => Framing::lines(),
            _ => Framing::sse(),
        };
        Decoder::new(self.dialect, framing, parser)
    }

    fn effort(&self, request: &Request<'_>) -> Option<Effort> {
        request.effort.filter(|_| !self.quirks.has(Quirk::NoEffort))
    }

    fn cache_key<'r>(&self, request: &Request<'r>) -> Option<&'r str> {
        let key = request.cache_key;
        json::filled(&key[..key.floor_char_boundary(64)]).filter(|_| self.quirks.has(Quirk::CacheKey))
    }

    fn is_claude(&self) -> bool {
        self.id.contains("claude")
    }
}

/// For models that take effort as a number of tokens. `None` when the output limit leaves no room.
fn thinking_budget(effort: Effort, request: &Request<'_>) -> Option<u64> {
    Some((2048 << effort as u64).min(request.max_output / 2)).filter(|budget| *budget >= 1024)
}

/// Writes `tools` in the form that Chat Completions began and others took over.
fn write_function_tools(body: &mut Object<'_>, tools: &[ToolSpec]) {
    if !tools.is_empty() {
        let mut list = body.array("tools");
        for tool in tools {
            list.object().put("type", "function").object("function").tool(tool, "parameters");
        }
    }
}

/// Writes `messages` for the dialects in which the system's and the user's are a role and a string.
fn write_messages(
    body: &mut Object<'_>,
    request: &Request<'_>,
    history: &History<'_>,
    write_reply: fn(&mut Array<'_>, &Reply<'_>),
) {
    let mut messages = body.array("messages");
    if let Some(system) = json::filled(request.system) {
        messages.object().put("role", "system").put("content", system);
    }
    for step in &history.steps {
        match step {
            Step::User(text) => {
                messages.object().put("role", "user").put("content", text);
            }
            Step::Reply(reply) => write_reply(&mut messages, reply),
        }
    }
}

impl Dialect {
    pub const ALL: [Self; 7] = [
        Self::Anthropic,
        Self::Chat,
        Self::Responses,
        Self::Gemini,
        Self::Cohere,
        Self::Ollama,
        Self::Converse,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Anthropic => "anthropic",
            Self::Chat => "openai-chat",
            Self::Responses => "openai-responses",
            Self::Gemini => "gemini",
            Self::Cohere => "cohere",
            Self::Ollama => "ollama",
            Self::Converse => "bedrock-converse",
        }
    }
}

impl FromStr for Dialect {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|dialect| dialect.as_str().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| {
            format!("`{text}` is not a dialect; use one of {}", Self::ALL.map(Self::as_str).join(", "))
        })
    }
}
