//! Fixtures, and short ways to drive a dialect or a catalog.

use base64::Engine;
use midwatch_config::{Env, Paths, Settings};
use midwatch_protocol::{Message, ToolCall, ToolResult, ToolSpec, Turn};
use serde_json::{Value, json};

use crate::wire::{Dialect, Host, Quirks, Target};
use crate::{Catalog, Delta, Fault, Model, Request};

/// The opaque string in each fixture whose dialect signs its reasoning.
pub const SIGNATURE: &str = "c2lnbmVk";
pub const KEY: &str = "sk-test-0123456789abcdefghij";

/// The same reply in each dialect: reasoning, text and two calls. Frames are kept as JSON Lines.
pub fn fixture_text(dialect: Dialect) -> String {
    let file = format!("{}/tests/fixtures/{}.txt", env!("CARGO_MANIFEST_DIR"), dialect.as_str());
    std::fs::read_to_string(file).unwrap().replace("\r\n", "\n")
}

pub fn fixture(target: &Target<'_>) -> Vec<u8> {
    encode(target, fixture_text(target.dialect).as_bytes())
}

/// A fixture's text as it travels.
pub fn encode(target: &Target<'_>, text: &[u8]) -> Vec<u8> {
    let lines = text.split(|byte| *byte == b'\n');
    match (target.dialect, target.host) {
        (Dialect::Converse, _) => lines.flat_map(|line| frame(":event-type", "any", line)).collect(),
        (Dialect::Anthropic, Host::Bedrock) => lines
            .filter_map(|line| line.strip_prefix(b"data: "))
            .map(|event| json!({ "bytes": base64::prelude::BASE64_STANDARD.encode(event) }).to_string())
            .flat_map(|payload| frame(":event-type", "chunk", payload.as_bytes()))
            .collect(),
        _ => text.to_vec(),
    }
}

pub fn frame(header: &str, value: &str, payload: &[u8]) -> Vec<u8> {
    let (name, value) = (header.as_bytes(), value.as_bytes());
    let headers = [&[name.len() as u8], name, &[7, 0, value.len() as u8], value].concat();
    let mut frame =
        [16 + headers.len() + payload.len(), headers.len()].map(|n| (n as u32).to_be_bytes()).concat();
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame.extend([&headers, payload].concat());
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame
}

pub fn target(dialect: Dialect) -> Target<'static> {
    Target {
        name: dialect.as_str(),
        id: "claude-like",
        dialect,
        host: Host::Plain,
        quirks: Quirks::default(),
        images: true,
        api_version: None,
        window: 8192,
        reply_schema: None,
    }
}

/// Every pairing of a parser and a framing.
pub fn targets() -> Vec<Target<'static>> {
    let bedrock = Target { host: Host::Bedrock, name: "bedrock", ..target(Dialect::Anthropic) };
    Dialect::ALL.into_iter().map(target).chain([bedrock]).collect()
}

/// Feeds `bytes` in pieces of the sizes that `size` gives, and checks that the deltas add up to the turn.
pub fn decode_in(
    target: &Target<'_>,
    mut bytes: &[u8],
    mut size: impl FnMut() -> usize,
) -> Result<Turn, Fault> {
    let (mut text, mut reasoning) = (String::new(), String::new());
    let mut on_delta = |delta: Delta<'_>| match delta {
        Delta::Text(more) => text += more,
        Delta::Reasoning(more) => reasoning += more,
    };
    let mut decoder = target.decoder();
    while !bytes.is_empty() {
        decoder.push(bytes.split_off(..size().min(bytes.len())).unwrap(), &mut on_delta)?;
    }
    let (turn, _) = decoder.finish(&mut on_delta)?;
    assert_eq!((&text, &reasoning), (&turn.text, &turn.reasoning));
    Ok(Turn { model: target.name.into(), ..turn })
}

pub fn decode(target: &Target<'_>, bytes: &[u8]) -> Result<Turn, Fault> {
    decode_in(target, bytes, || usize::MAX)
}

pub fn tools() -> Vec<ToolSpec> {
    let parameters = json!({
        "$schema": "draft", "type": "object", "required": ["path"],
        "properties": { "path": { "type": "string" }, "limit": { "type": "integer" } },
    });
    vec![ToolSpec { name: "read".into(), description: "Reads a file".into(), parameters }]
}

pub fn request<'a>(messages: &'a [Message], tools: &'a [ToolSpec]) -> Request<'a> {
    Request {
        system: "Be brief.",
        tools,
        messages,
        max_output: 8000,
        effort: None,
        cache_key: "task-1",
        stalls: 0,
    }
}

pub fn body(target: &Target<'_>, messages: &[Message]) -> Value {
    serde_json::from_slice(&target.body(&request(messages, &tools()))).unwrap()
}

pub fn user(text: &str) -> Message {
    Message::User(text.into())
}

pub fn result(call: &ToolCall, text: &str) -> ToolResult {
    ToolResult { call_id: call.id.clone(), name: call.name.clone(), text: text.into(), ..Default::default() }
}

pub async fn ask(model: &Model) -> Result<Turn, Fault> {
    model.complete(&request(&[user("Go.")], &tools()), &mut |_| {}).await
}

/// Settings, an environment and a scratch home.
pub struct World {
    settings: Settings,
    env: Env,
    paths: Paths,
    pub home: tempfile::TempDir,
}

impl World {
    pub fn new(settings: &str, env: &[(&str, &str)]) -> Self {
        let home = tempfile::tempdir().unwrap();
        let (settings, env) = (toml::from_str(settings).unwrap(), env.iter().copied().collect());
        Self { settings, env, paths: Paths::under(home.path()), home }
    }

    /// With the provider `mock` at `url`, which takes `KEY`.
    pub fn mock(url: &str, more_settings: &str) -> Self {
        let settings =
            format!("[providers.mock]\nbase_url = '{url}/v1'\nkey_env = 'MOCK_KEY'\n{more_settings}");
        Self::new(&settings, &[("MOCK_KEY", KEY)])
    }

    pub fn catalog(&self) -> Catalog<'_> {
        Catalog::new(&self.settings, &self.env, &self.paths)
    }

    pub fn model(&self, name: &str) -> Model {
        self.catalog().resolve(name).unwrap()
    }
}
