//! Other agents' programs, which `--agent` runs in place of our own loop.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::options::list;
use crate::{Settings, nearest, words};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OtherAgent {
    /// A shell line.
    pub command: String,
    #[serde(default = "pipes")]
    pub transport: AgentTransport,
    /// Secret variables that it gets.
    #[serde(default, deserialize_with = "list")]
    pub pass_env: Vec<String>,
    /// Files of the home folder that it gets a copy of.
    #[serde(default, deserialize_with = "list")]
    pub home_files: Vec<String>,
}

words!(AgentTransport { Pipes = "pipes", Pty = "pty", Acp = "acp" });

fn pipes() -> AgentTransport {
    AgentTransport::Pipes
}

/// Name, command, variables and files. Each is told not to ask, since it runs in our sandbox.
const PRESETS: [[&str; 4]; 4] = [
    [
        "codex",
        "codex exec --skip-git-repo-check --sandbox danger-full-access -",
        "OPENAI_API_KEY CODEX_API_KEY",
        ".codex/config.toml .codex/auth.json .codex/AGENTS.md",
    ],
    [
        "claude",
        "claude --print --dangerously-skip-permissions",
        "ANTHROPIC_API_KEY CLAUDE_CODE_OAUTH_TOKEN",
        ".claude/settings.json .claude/.credentials.json .claude/CLAUDE.md",
    ],
    ["opencode", "opencode run", "", ".config/opencode/opencode.json .local/share/opencode/auth.json"],
    ["gemini", "gemini --yolo", "GEMINI_API_KEY", ".gemini/settings.json .gemini/oauth_creds.json"],
];

impl Settings {
    /// The agent of that name in the settings, or else the preset.
    pub fn other_agent(&self, name: &str) -> Result<OtherAgent, String> {
        if let Some((_, own)) = self.agents.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            return Ok(own.clone());
        }
        let Some([_, command, variables, files]) =
            PRESETS.iter().find(|preset| preset[0].eq_ignore_ascii_case(name))
        else {
            let known = PRESETS.iter().map(|preset| preset[0]).chain(self.agents.keys().map(String::as_str));
            let hint = nearest(name, known).map(|likely| format!("did you mean `{likely}`?"));
            let hint =
                hint.unwrap_or("use codex, claude, opencode or gemini, or define it under [agents]".into());
            return Err(format!("there is no agent `{name}`; {hint}"));
        };
        let words = |text: &str| text.split_whitespace().map(String::from).collect();
        Ok(OtherAgent {
            command: (*command).into(),
            transport: AgentTransport::Pipes,
            pass_env: words(variables),
            home_files: words(files),
        })
    }
}
