//! What a settings file can hold, and the defaults.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::options::list;
use crate::{
    Hook, LanguageServerSettings, McpServers, McpSettings, ModelSettings, Network, NotifySettings, Plugin,
    Priority, ProviderSettings, SearchSettings, Span, Switch, TaskOptions, Usd,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub model: Option<String>,
    #[serde(deserialize_with = "list")]
    pub fallback: Vec<String>,
    /// A cheap model that writes titles. Without one, a title is cut from the prompt.
    pub title_model: Option<String>,
    pub workers: u16,
    /// Certificate authorities to trust beside the system's, in PEM.
    pub ca_bundle: Option<PathBuf>,
    /// Whether the machine is kept from sleeping while tasks run.
    pub keep_awake: bool,
    /// Where webhook rules are served, once there is one.
    pub webhook_listen: SocketAddr,
    pub notify: NotifySettings,
    /// A project's schedules, by name. They are read as the tasks of a batch are.
    #[schemars(with = "BTreeMap<String, crate::schema::Schedule>")]
    pub schedules: BTreeMap<String, toml::Table>,
    pub defaults: TaskOptions,
    pub limits: Limits,
    pub sandbox: SandboxSettings,
    pub permissions: Permissions,
    pub memory: crate::MemorySettings,
    pub voice: crate::VoiceSettings,
    pub mesh: crate::MeshSettings,
    pub tui: crate::TuiSettings,
    pub providers: BTreeMap<String, ProviderSettings>,
    pub models: BTreeMap<String, ModelSettings>,
    pub mcp: BTreeMap<String, McpSettings>,
    /// Those of `mcp` and of a trusted `.mcp.json`, each with its origin.
    #[serde(skip)]
    pub mcp_servers: McpServers,
    pub web_search: Option<SearchSettings>,
    pub lsp: BTreeMap<String, LanguageServerSettings>,
    pub agents: BTreeMap<String, crate::OtherAgent>,
    /// The user's, then the project's, then those of plugins.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<Hook>,
    /// Those that are enabled.
    #[serde(skip)]
    pub plugins: Vec<Plugin>,
    /// Why a plugin, or a part of one, is left out.
    #[serde(skip)]
    pub plugin_problems: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            model: None,
            fallback: Vec::new(),
            title_model: None,
            workers: 3,
            ca_bundle: None,
            keep_awake: true,
            webhook_listen: (Ipv4Addr::LOCALHOST, 7717).into(),
            notify: NotifySettings::default(),
            schedules: BTreeMap::new(),
            defaults: TaskOptions::default(),
            limits: Limits::default(),
            sandbox: SandboxSettings::default(),
            permissions: Permissions::default(),
            memory: crate::MemorySettings::default(),
            voice: crate::VoiceSettings::default(),
            mesh: crate::MeshSettings::default(),
            tui: crate::TuiSettings::default(),
            providers: BTreeMap::new(),
            models: BTreeMap::new(),
            mcp: BTreeMap::new(),
            mcp_servers: McpServers::default(),
            web_search: None,
            lsp: BTreeMap::new(),
            agents: BTreeMap::new(),
            hooks: Vec::new(),
            plugins: Vec::new(),
            plugin_problems: Vec::new(),
        }
    }
}

impl Settings {
    /// What an agent task gets where neither flags nor settings say otherwise.
    pub fn built_in_task_options() -> TaskOptions {
        TaskOptions {
            priority: Some(Priority::Normal),
            budget: Some(Usd(5_000_000)),
            max_turns: Some(1000),
            timeout: Some(Span::seconds(30 * 60)),
            retries: Some(3),
            network: Some(Network::Off),
            sandbox: Some(Switch::On),
            ..TaskOptions::default()
        }
    }

    /// Rules that one key's type cannot express.
    pub(crate) fn check(&self) -> Result<(), String> {
        if !(1..=256).contains(&self.workers) {
            return Err("`workers` must be between 1 and 256; to stop all work use `midwatch pause`".into());
        }
        if self
            .notify
            .webhook
            .as_ref()
            .is_some_and(|url| !url.starts_with("http://") && !url.starts_with("https://"))
        {
            return Err("`notify.webhook` must start with http:// or https://".into());
        }
        self.hooks.iter().try_for_each(Hook::check)?;
        let per_task = [
            ("key", self.defaults.key.is_some()),
            ("title", self.defaults.title.is_some()),
            ("after", !self.defaults.after.is_empty()),
            ("repo", self.defaults.repo.is_some()),
        ];
        if let Some((name, _)) = per_task.into_iter().find(|(_, set)| *set) {
            return Err(format!(
                "`{name}` belongs to one task and cannot be a default; pass --{name} instead"
            ));
        }
        for (name, model) in &self.models {
            let prices =
                [model.input_price, model.output_price, model.cache_read_price, model.cache_write_price];
            if prices.into_iter().flatten().any(|price| !(0.0..=1e6).contains(&price)) {
                return Err(format!("a price of `{name}` is out of range; give dollars per million tokens"));
            }
        }
        Ok(())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub daily_budget: Usd,
    /// Stands in for a task's budget when its model has no known price.
    pub task_tokens: u64,
    /// Stands in for the daily budget, likewise.
    pub daily_tokens: u64,
    /// How many times a red check goes back to the model.
    pub verify_rounds: u32,
    /// Whether a task parked by a usage limit or a spent day goes on by itself.
    pub auto_resume: bool,
    /// Dispatch pauses while the state folder's disk has less than this.
    pub min_free_mb: u64,
    /// How long an ended task keeps its checkout.
    pub keep_checkouts: Span,
    /// How long an ended task keeps its record and journal.
    pub keep_tasks: Span,
    /// How long the supervisor stays with nothing to do.
    pub idle_exit: Span,
    /// How long a worker may show no sign of life before it counts as hung.
    pub lease: Span,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            daily_budget: Usd(50_000_000),
            task_tokens: 20_000_000,
            daily_tokens: 200_000_000,
            verify_rounds: 3,
            auto_resume: true,
            min_free_mb: 200,
            keep_checkouts: Span::seconds(3 * 86_400),
            keep_tasks: Span::seconds(90 * 86_400),
            idle_exit: Span::seconds(3600),
            lease: Span::seconds(300),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxSettings {
    /// Secret-looking variables that a task's commands get all the same.
    #[serde(deserialize_with = "list")]
    pub pass_env: Vec<String>,
}

/// Rules such as `shell(git push *)`. Deny beats ask beats allow.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Permissions {
    #[serde(deserialize_with = "list")]
    pub allow: Vec<String>,
    #[serde(deserialize_with = "list")]
    pub ask: Vec<String>,
    #[serde(deserialize_with = "list")]
    pub deny: Vec<String>,
}
