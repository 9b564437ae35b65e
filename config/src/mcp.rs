//! MCP servers as users define them, in our settings or in a project's `.mcp.json`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::any_case::known_keys;
use crate::files::read_optional;
use crate::layers::MAX_FILE;
use crate::options::list;
use crate::{Env, Error, Origin, Span, Switch, explain_unknown, words};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct McpSettings {
    #[serde(rename = "type")]
    pub transport: Option<McpTransport>,
    pub command: Option<String>,
    #[serde(deserialize_with = "list")]
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub oauth: OAuthSettings,
    /// Whether the task's sandbox and network rule hold for it. The default depends on its origin.
    pub sandbox: Option<Switch>,
    /// How long one call may take.
    pub timeout: Option<Span>,
    pub disabled: bool,
}

words!(McpTransport {
    Stdio = "stdio",
    Http = "http" | "streamable-http" | "streamableHttp",
    Sse = "sse",
    Ws = "ws" | "websocket",
});

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OAuthSettings {
    #[serde(alias = "clientId")]
    pub client_id: Option<String>,
    #[serde(alias = "clientSecret")]
    pub client_secret: Option<String>,
    /// Stands in for a client id, with servers that take one.
    pub client_metadata_url: Option<String>,
    #[serde(alias = "callbackPort")]
    pub callback_port: Option<u16>,
    #[serde(deserialize_with = "list")]
    pub scopes: Vec<String>,
    /// The client's own id and secret are the login, and no person is needed.
    pub client_credentials: bool,
}

impl McpSettings {
    /// What is wrong with it that no key's type can express.
    pub fn check(&self) -> Result<(), String> {
        let is_stdio = self.transport.map(|transport| transport == McpTransport::Stdio);
        match (&self.command, &self.url, is_stdio) {
            (Some(command), None, None | Some(true)) if !command.trim().is_empty() => Ok(()),
            (None, Some(_), None | Some(false)) => Ok(()),
            (Some(_), None, Some(false)) | (None, Some(_), _) => {
                Err("its `type` must be stdio for a `command`, and http, sse or ws for a `url`".into())
            }
            _ => Err("it needs either a `command` or a `url`".into()),
        }
    }

    /// The command line or URL as written, with variables left as they are.
    pub fn target(&self) -> String {
        let words = self.command.iter().chain(&self.args).chain(&self.url);
        words.map(String::as_str).collect::<Vec<_>>().join(" ")
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct McpServer {
    pub name: String,
    pub origin: Origin,
    pub settings: McpSettings,
}

/// The servers in force. A broken definition costs only itself.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct McpServers {
    pub defined: Vec<McpServer>,
    pub problems: Vec<String>,
}

impl McpServers {
    /// Replaces any earlier server of that name as a whole.
    pub fn define(&mut self, name: &str, settings: McpSettings, origin: &Origin) {
        self.defined.retain(|server| server.name != name);
        match settings.check() {
            Ok(()) if settings.disabled => {}
            Ok(()) => self.defined.push(McpServer { name: name.into(), origin: origin.clone(), settings }),
            Err(problem) => self.refuse(name, origin, &problem),
        }
    }

    /// Takes text in the format of `.mcp.json`. Keys that only other programs know are passed over.
    pub fn define_from_json(&mut self, text: &str, origin: &Origin) {
        const SHARED_KEYS: [&str; 9] =
            ["type", "command", "args", "env", "url", "headers", "oauth", "sandbox", "disabled"];
        #[derive(Deserialize)]
        struct File {
            #[serde(rename = "mcpServers", alias = "servers", default)]
            servers: Map<String, Value>,
        }
        let file = serde_json::from_str(text).map(|file| known_keys(&file, &["mcpServers", "servers"]));
        let file: File = match file.and_then(serde_json::from_value) {
            Ok(file) => file,
            Err(error) => return self.problems.push(format!("{origin} is left out: {error}")),
        };
        for (name, entry) in file.servers {
            match serde_json::from_value(known_keys(&entry, &SHARED_KEYS)) {
                Ok(settings) => self.define(&name, settings, origin),
                Err(error) => self.refuse(&name, origin, &explain_unknown(&error.to_string())),
            }
        }
    }

    fn refuse(&mut self, name: &str, origin: &Origin, problem: &str) {
        self.problems.push(format!("the MCP server {name} of {origin} is left out: {problem}"));
    }
}

/// One of an administrator's files, which no setting can loosen.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpPolicy {
    #[serde(skip)]
    pub file: PathBuf,
    /// If present, no other server may be used.
    pub allow: Option<Vec<String>>,
    pub deny: Vec<String>,
}

impl McpPolicy {
    /// The machine's file, and the further one that `MIDWATCH_POLICY` names. All must agree.
    pub fn load(env: &Env) -> Result<Vec<Self>, Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct File {
            #[serde(default)]
            mcp: McpPolicy,
        }
        let system =
            if cfg!(windows) { r"C:\ProgramData\midwatch\policy.toml" } else { "/etc/midwatch/policy.toml" };
        let mut policies = Vec::new();
        for file in [system].into_iter().chain(env.get("MIDWATCH_POLICY")).map(Path::new) {
            if let Some(text) = read_optional(file, MAX_FILE)? {
                let File { mcp } = toml::from_str(&text)
                    .map_err(|error| Error::invalid(file, explain_unknown(error.message())))?;
                policies.push(Self { file: file.into(), ..mcp });
            }
        }
        Ok(policies)
    }
}

/// Replaces `${NAME}` and `${NAME:-DEFAULT}`. Values are not looked into again.
pub fn expand(text: &str, env: &Env) -> Result<String, String> {
    let (mut done, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        let (inside, after) = after.split_once('}').ok_or("a `${` in its definition has no `}`")?;
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, or)| (name, Some(or)));
        let name = name.strip_prefix("env:").unwrap_or(name);
        done += before;
        done += env.get(name).or(default).ok_or_else(|| format!("the variable {name} is not set"))?;
        rest = after;
    }
    Ok(done + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_expand_once_and_a_missing_one_is_named() {
        let env = Env::from_iter([("A", "${B}"), ("EMPTY", "")]);
        assert_eq!(expand("$A ${A}/${EMPTY:-d}${C:-}${env:A}", &env).unwrap(), "$A ${B}/d${B}");
        assert_eq!(expand("${B}", &env).unwrap_err(), "the variable B is not set");
        assert!(expand("${A", &env).is_err());
    }

    #[test]
    fn a_broken_entry_costs_only_itself() {
        let mut servers = McpServers::default();
        let text = r#"{"mcpServers": {"good": {"command": "x", "autoApprove": []}, "both": {"command": "x", "url": "y"},
            "typed": {"command": 1}, "off": {"command": "x", "disabled": true}}}"#;
        servers.define_from_json(text, &Origin::Default);
        assert_eq!(servers.defined.iter().map(|server| &server.name).collect::<Vec<_>>(), ["good"]);
        assert_eq!(servers.problems.len(), 2);
    }
}
