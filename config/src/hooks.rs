//! Hooks as users define them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::options::list;
use crate::{Span, Switch, words};

words!(HookEvent {
    Setup = "Setup",
    SessionStart = "SessionStart",
    SessionEnd = "SessionEnd",
    UserPromptSubmit = "UserPromptSubmit",
    PreToolUse = "PreToolUse",
    PostToolUse = "PostToolUse",
    PostToolUseFailure = "PostToolUseFailure",
    PermissionRequest = "PermissionRequest",
    PermissionDenied = "PermissionDenied",
    Stop = "Stop",
    StopFailure = "StopFailure",
    SubagentStart = "SubagentStart",
    SubagentStop = "SubagentStop",
    PreCompact = "PreCompact",
    PostCompact = "PostCompact",
    Elicitation = "Elicitation",
    ConfigChange = "ConfigChange",
    WorktreeCreate = "WorktreeCreate",
    WorktreeRemove = "WorktreeRemove",
    FileChanged = "FileChanged",
    CwdChanged = "CwdChanged",
    TeammateIdle = "TeammateIdle",
    TaskCreated = "TaskCreated",
    TaskCompleted = "TaskCompleted",
    InstructionsLoaded = "InstructionsLoaded",
    MessageDisplay = "MessageDisplay",
    Notification = "Notification",
});

impl HookEvent {
    /// Whether what it announces is still to happen, so that a hook can prevent it.
    pub fn can_block(self) -> bool {
        use HookEvent::*;
        matches!(
            self,
            Setup | UserPromptSubmit | PreToolUse | PermissionRequest | Elicitation | SubagentStart
        ) || self.is_an_ending()
    }

    /// Whether a block means "keep working".
    pub fn is_an_ending(self) -> bool {
        matches!(self, Self::Stop | Self::SubagentStop | Self::TaskCompleted)
    }

    /// Whether it is about a tool call, so that its matchers are permission rules.
    pub fn is_about_a_call(self) -> bool {
        use HookEvent::*;
        matches!(self, PreToolUse | PostToolUse | PostToolUseFailure | PermissionRequest | PermissionDenied)
            || matches!(self, FileChanged | CwdChanged | TaskCreated)
    }
}

words!(HookKind { Command = "command", Http = "http", Prompt = "prompt", Agent = "agent" });

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Hook {
    pub event: HookEvent,
    #[serde(rename = "type")]
    kind: Option<HookKind>,
    /// Any one of them must fit. With none, the hook always runs.
    #[serde(default, deserialize_with = "list")]
    pub matcher: Vec<String>,
    command: Option<String>,
    url: Option<String>,
    prompt: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    pub model: Option<String>,
    #[serde(default, rename = "async")]
    pub in_background: bool,
    #[serde(default)]
    pub once: bool,
    /// Whether tasks may go to other machines, where it does not run.
    #[serde(default)]
    pub skip_elsewhere: bool,
    pub timeout: Option<Span>,
    pub sandbox: Option<Switch>,
    /// Whether it is from the user's own settings.
    #[serde(skip)]
    pub is_own: bool,
    /// The folder of the plugin that brought it.
    #[serde(skip)]
    pub plugin: Option<PathBuf>,
}

impl Hook {
    pub fn kind(&self) -> HookKind {
        self.kind.unwrap_or(match (&self.command, &self.url) {
            (Some(_), _) => HookKind::Command,
            (None, Some(_)) => HookKind::Http,
            (None, None) => HookKind::Prompt,
        })
    }

    /// Its command, URL or prompt.
    pub fn action(&self) -> &str {
        let action = match self.kind() {
            HookKind::Command => &self.command,
            HookKind::Http => &self.url,
            HookKind::Prompt | HookKind::Agent => &self.prompt,
        };
        action.as_deref().unwrap_or_default().trim()
    }

    /// Whether a task would escape its say by running on another machine.
    pub fn keeps_tasks_here(&self) -> bool {
        self.event.can_block() && !self.in_background && !self.skip_elsewhere
    }

    pub fn is_sandboxed(&self) -> bool {
        self.sandbox.map_or(!self.is_own, |switch| switch == Switch::On)
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let given = [&self.command, &self.url, &self.prompt].into_iter().flatten().count();
        let asks_a_model = matches!(self.kind(), HookKind::Prompt | HookKind::Agent);
        let problem = if given != 1 || self.action().is_empty() {
            "needs one of `command`, `url` and `prompt`, to suit its `type`"
        } else if asks_a_model && self.in_background {
            "asks a model, so it cannot be `async`"
        } else if self.event == HookEvent::WorktreeRemove
            && (asks_a_model || self.sandbox == Some(Switch::On))
        {
            "runs after its task has ended, so it can have no model and no sandbox"
        } else {
            return Ok(());
        };
        Err(format!("a {:?} hook {problem}", self.event))
    }
}

/// The names that other programs' files use for our tools.
const TOOL_NAMES: [(&str, &str); 13] = [
    ("Bash", "shell"),
    ("Read", "read"),
    ("Write", "write"),
    ("Edit", "edit"),
    ("MultiEdit", "edit"),
    ("Grep", "grep"),
    ("Glob", "glob"),
    ("WebFetch", "web_fetch"),
    ("WebSearch", "web_search"),
    ("NotebookEdit", "notebook_edit"),
    ("TodoWrite", "todo_list"),
    ("Task", "agent_run"),
    ("Skill", "skill_load"),
];

pub fn our_tool_name(name: &str) -> String {
    TOOL_NAMES
        .iter()
        .find(|(theirs, _)| theirs.eq_ignore_ascii_case(name))
        .map_or(name, |(_, ours)| ours)
        .into()
}

pub fn their_tool_name(name: &str) -> &str {
    TOOL_NAMES.iter().find(|(_, ours)| *ours == name).map_or(name, |(theirs, _)| theirs)
}
