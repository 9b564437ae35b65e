//! Installed plugins, and the hooks and MCP servers that the enabled ones bring.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::any_case::{join_in_any_case, known_keys};
use crate::files::read_optional;
use crate::layers::MAX_FILE;
use crate::{
    Error, Hook, McpServers, Origin, Paths, Settings, Switch, our_tool_name, read_text, write_private,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Plugin {
    pub name: String,
    pub version: Option<String>,
    pub source: String,
    /// Of all its files.
    pub hash: String,
    pub enabled: bool,
    pub dependencies: Vec<String>,
    pub folder: PathBuf,
}

/// The list of installed plugins.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Installed(pub Vec<Plugin>);

impl Installed {
    pub fn folder(paths: &Paths) -> PathBuf {
        paths.config.join("plugins")
    }

    pub fn load(paths: &Paths) -> Result<Self, Error> {
        let file = Self::folder(paths).join("installed.json");
        let Some(text) = read_optional(&file, MAX_FILE)? else { return Ok(Self::default()) };
        let mut all: Self =
            serde_json::from_str(&text).map_err(|error| Error::invalid(&file, error.to_string()))?;
        // The settings folder may have been moved, or copied from another machine.
        for plugin in &mut all.0 {
            plugin.folder = Self::folder(paths).join(plugin.folder.file_name().unwrap_or_default());
        }
        Ok(all)
    }

    pub fn save(&self, paths: &Paths) -> Result<(), Error> {
        write_private(&Self::folder(paths).join("installed.json"), format!("{:#}\n", json!(self)).as_bytes())
    }
}

/// A `plugin.json`. Keys that only other programs know are passed over.
#[derive(Debug, Deserialize)]
pub struct Manifest {
    pub name: String,
    pub version: Option<String>,
    #[serde(default)]
    dependencies: Vec<Value>,
    #[serde(default)]
    hooks: Value,
    #[serde(default, rename = "mcpServers")]
    servers: Value,
}

impl Manifest {
    pub fn read(folder: &Path) -> Result<Self, String> {
        let mut places = ["plugin.json", ".claude-plugin/plugin.json"]
            .into_iter()
            .map(|name| join_in_any_case(folder, name));
        let file = places.find(|file| file.is_file()).ok_or("it has no plugin.json")?;
        let text = read_text(&file, MAX_FILE).map_err(|error| error.to_string())?;
        let fields = serde_json::from_str(&text)
            .map(|all| known_keys(&all, &["name", "version", "dependencies", "hooks", "mcpServers"]));
        let mut manifest: Self =
            fields.and_then(serde_json::from_value).map_err(|error| format!("its plugin.json: {error}"))?;
        manifest.name.make_ascii_lowercase();
        let is_plain = manifest.name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if !is_plain || !(1..=64).contains(&manifest.name.len()) {
            return Err("its name must be 1 to 64 letters, digits, `-` and `_`".into());
        }
        Ok(manifest)
    }

    /// Each one's name, and its source if that is given.
    pub fn dependencies(&self) -> impl Iterator<Item = (String, Option<&str>)> {
        self.dependencies.iter().map(|entry| {
            (
                entry.as_str().or(entry["name"].as_str()).unwrap_or_default().to_lowercase(),
                entry["source"].as_str(),
            )
        })
    }

    /// Its hooks and its MCP servers, all of which run in the sandbox.
    pub fn programs(&self, folder: &Path) -> Result<(Vec<Hook>, McpServers), String> {
        let mut hooks = Vec::new();
        let by_event: BTreeMap<String, Vec<Value>> =
            serde_json::from_value(part(folder, &self.hooks, "hooks/hooks.json", "hooks")?)
                .map_err(|error| format!("its hooks: {error}"))?;
        for (event, group) in
            by_event.iter().flat_map(|(event, groups)| groups.iter().map(move |group| (event, group)))
        {
            let group = known_keys(group, &["hooks", "matcher"]);
            for entry in group["hooks"].as_array().ok_or("its hooks: an entry has no `hooks` list")? {
                let hook = hook_from(event, group["matcher"].as_str().unwrap_or_default(), entry);
                let mut hook = hook.map_err(|problem| format!("its hooks: {problem}"))?;
                hook.plugin = Some(folder.into());
                hooks.push(hook);
            }
        }
        let root = json!(folder.to_string_lossy()).to_string();
        let text = json!({"mcpServers": part(folder, &self.servers, ".mcp.json", "mcpServers")?}).to_string();
        let text = ["${MIDWATCH_PLUGIN_ROOT}", "${CLAUDE_PLUGIN_ROOT}"]
            .iter()
            .fold(text, |text, variable| text.replace(variable, &root[1..root.len() - 1]));
        let mut servers = McpServers::default();
        servers.define_from_json(&text, &Origin::Project(folder.into()));
        servers.defined.iter_mut().for_each(|server| server.settings.sandbox = Some(Switch::On));
        Ok((hooks, servers))
    }
}

/// What a manifest gives inline, in a file that it names, or in the `usual` file; with or without `key` around it.
fn part(folder: &Path, given: &Value, usual: &str, key: &str) -> Result<Value, String> {
    let mut value = given.clone();
    if !given.is_object() {
        let name = if given.is_null() {
            usual
        } else {
            given.as_str().ok_or(format!("`{key}` must be a path or an object"))?
        };
        if !Path::new(name).components().all(|step| matches!(step, Component::Normal(_) | Component::CurDir))
        {
            return Err(format!("`{key}` names a file outside the plugin"));
        }
        let text =
            read_optional(&join_in_any_case(folder, name), MAX_FILE).map_err(|error| error.to_string())?;
        let text = text.or(given.is_null().then(|| "{}".into())).ok_or(format!("it has no {name}"))?;
        value = serde_json::from_str(&text).map_err(|error| format!("its {name}: {error}"))?;
    }
    Ok(known_keys(&value, &[key]).get_mut(key).map(Value::take).unwrap_or(value))
}

fn hook_from(event: &str, matcher: &str, entry: &Value) -> Result<Hook, String> {
    let shared = ["type", "command", "url", "headers", "prompt", "model", "async", "once", "timeout"];
    let mut fields =
        Some(known_keys(entry, &shared)).filter(Value::is_object).ok_or("a hook is not an object")?;
    // There, a matcher is a choice between names.
    let names =
        matcher.split('|').map(|name| name.trim().trim_matches(['^', '$'])).filter(|name| !name.is_empty());
    fields["matcher"] = names.map(|name| our_tool_name(name).replace(".*", "*")).collect();
    fields["event"] = event.into();
    fields["timeout"] = fields["timeout"].as_f64().map(|seconds| format!("{}s", seconds.ceil())).into();
    let hook: Hook =
        serde_json::from_value(fields).map_err(|error| crate::explain_unknown(&error.to_string()))?;
    hook.check().map(|()| hook)
}

/// A broken plugin costs only itself, and a server of the user's or the project's keeps its name.
pub(crate) fn add_enabled(paths: &Paths, settings: &mut Settings) {
    let installed = Installed::load(paths).map_err(|error| settings.plugin_problems.push(error.to_string()));
    for plugin in installed.unwrap_or_default().0.into_iter().filter(|plugin| plugin.enabled) {
        match Manifest::read(&plugin.folder).and_then(|manifest| manifest.programs(&plugin.folder)) {
            Ok((hooks, McpServers { mut defined, problems })) => {
                let servers = &mut settings.mcp_servers;
                defined.retain(|new| {
                    !settings.mcp.contains_key(&new.name)
                        && servers.defined.iter().all(|old| old.name != new.name)
                });
                servers.defined.extend(defined);
                servers.problems.extend(problems);
                settings.hooks.extend(hooks);
                settings.plugins.push(plugin);
            }
            Err(problem) => {
                settings.plugin_problems.push(format!("the plugin {} is left out: {problem}", plugin.name))
            }
        }
    }
}
