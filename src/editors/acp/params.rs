//! What an editor sends, in our terms.

use std::path::PathBuf;

use midwatch_config::{McpSettings, McpTransport};
use midwatch_supervisor::{Error, Result};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Place {
    cwd: PathBuf,
    #[serde(default)]
    mcp_servers: Vec<Server>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Server {
    name: String,
    #[serde(rename = "type")]
    transport: Option<McpTransport>,
    command: Option<String>,
    args: Vec<String>,
    env: Vec<Pair>,
    url: Option<String>,
    headers: Vec<Pair>,
}

#[derive(Deserialize)]
struct Pair {
    name: String,
    value: String,
}

/// A session's folder, and the editor's MCP servers.
pub fn place(params: &Value) -> Result<(PathBuf, Vec<(String, McpSettings)>)> {
    let Place { cwd, mcp_servers } = Place::deserialize(params).map_err(Error::input)?;
    let real = dunce::canonicalize(&cwd).ok().filter(|real| cwd.is_absolute() && real.is_dir());
    let real = real
        .ok_or_else(|| Error::Input(format!("cwd {} is not the absolute path of a folder", cwd.display())))?;
    let pairs = |pairs: Vec<Pair>| pairs.into_iter().map(|Pair { name, value }| (name, value)).collect();
    let defined = |Server { name, transport, command, args, env, url, headers }| {
        (
            name,
            McpSettings {
                transport,
                command,
                args,
                env: pairs(env),
                url,
                headers: pairs(headers),
                ..Default::default()
            },
        )
    };
    Ok((real, mcp_servers.into_iter().map(defined).collect()))
}

/// The blocks of a prompt as one message. A file's text comes last, as data.
pub fn prompt(blocks: &Value) -> Result<String> {
    let (mut message, mut attached) = (String::new(), String::new());
    for block in blocks.as_array().ok_or_else(|| Error::input("`prompt` must be a list of blocks"))? {
        let resource = block.get("resource").unwrap_or(block);
        let uri = resource["uri"].as_str().unwrap_or_default();
        let name = uri
            .strip_prefix("file://")
            .map_or(uri.into(), |path| percent_encoding::percent_decode_str(path).decode_utf8_lossy());
        match (block["type"].as_str().unwrap_or_default(), resource["text"].as_str()) {
            ("text", Some(text)) => message += text,
            ("resource" | "resource_link", text) => {
                message +=
                    &format!("{}@{name} ", if message.ends_with(char::is_whitespace) { "" } else { " " });
                attached.extend(text.map(|text| format!("\n\n{}", midwatch_agent::fenced(&name, text))));
            }
            (kind, _) => {
                return Err(Error::Input(format!("a prompt can hold text and files, and not `{kind}`")));
            }
        }
    }
    Ok(message.trim().to_owned() + &attached)
}
