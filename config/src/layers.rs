//! Merges defaults, the user's file, the project's file and the environment, remembering origins.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;
use toml::{Table, Value};

use crate::files::read_optional;
use crate::{Env, Error, Paths, ProjectFile, Settings, explain_unknown, project_settings_file, trust};

/// The variable that stands for `defaults.local_only`.
pub const LOCAL_ONLY: &str = "MIDWATCH_LOCAL_ONLY";
pub(crate) const MAX_FILE: u64 = 1 << 20;

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "kind", content = "from", rename_all = "snake_case")]
pub enum Origin {
    Default,
    User(PathBuf),
    Project(PathBuf),
    Environment(&'static str),
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::User(path) | Self::Project(path) => path.display().fmt(f),
            Self::Environment(name) => write!(f, "${name}"),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Setting {
    pub key: String,
    pub value: Value,
    pub origin: Origin,
}

#[derive(Debug, Clone, Default)]
pub struct Loaded {
    pub settings: Settings,
    /// Keys of the project's file that wait for `midwatch trust`.
    pub inert: Vec<String>,
    merged: Table,
    origins: BTreeMap<String, Origin>,
}

impl Loaded {
    pub fn load(paths: &Paths, project: Option<&Path>, env: &Env) -> Result<Self, Error> {
        let mut loaded = Self::default();
        let user_file = paths.settings_file();
        if let Some(text) = read_optional(&user_file, MAX_FILE)? {
            loaded.add(parse(&user_file, &text)?.0, &Origin::User(user_file.clone()), &user_file)?;
            if !loaded.settings.schedules.is_empty() {
                let problem =
                    "[schedules] belongs in a project's .midwatch/config.toml; or use `midwatch cron add`";
                return Err(Error::invalid(&user_file, problem));
            }
        }
        project.iter().for_each(|project| loaded.add_mcp_file(paths, project));
        if let Some(project) = project
            && let file = project_settings_file(project)
            && file != user_file
            && let Some(text) = read_optional(&file, MAX_FILE)?
        {
            let (mut table, wanted) = parse(&file, &text)?;
            if !ProjectFile::Settings.is_trusted(paths, project, &text) {
                loaded.inert.extend(trust::keep_what_tightens(&mut table, &wanted, &loaded.settings));
            }
            loaded.add(table, &Origin::Project(file.clone()), &file)?;
        }
        crate::plugins::add_enabled(paths, &mut loaded.settings);
        if let Some(model) = env.get("MIDWATCH_MODEL") {
            loaded.settings.model = Some(model.to_owned());
            loaded.origins.insert("model".into(), Origin::Environment("MIDWATCH_MODEL"));
        }
        if env.get(LOCAL_ONLY).is_some_and(|value| !["", "0", "false"].contains(&&*value.to_lowercase())) {
            loaded.settings.defaults.local_only = Some(true);
            loaded.origins.insert("defaults.local_only".into(), Origin::Environment(LOCAL_ONLY));
        }
        Ok(loaded)
    }

    fn add(&mut self, layer: Table, origin: &Origin, file: &Path) -> Result<(), Error> {
        for_each_leaf(&layer, "", &mut |key, _| drop(self.origins.insert(key, origin.clone())));
        let mut servers = std::mem::take(&mut self.settings.mcp_servers);
        let mut hooks = std::mem::take(&mut self.settings.hooks);
        let named: Vec<_> =
            layer.get("mcp").and_then(Value::as_table).into_iter().flat_map(Table::keys).cloned().collect();
        merge(&mut self.merged, layer, "");
        self.settings =
            self.merged.clone().try_into().map_err(|error| Error::invalid(file, format!("{error}")))?;
        for (name, settings) in self.settings.mcp.iter().filter(|(name, _)| named.contains(name)) {
            servers.define(name, settings.clone(), origin);
        }
        self.settings.mcp_servers = servers;
        // A layer's hooks add to those before it, and each remembers whose it is.
        self.merged.remove("hooks");
        self.settings.hooks.iter_mut().for_each(|hook| hook.is_own = matches!(origin, Origin::User(_)));
        hooks.append(&mut self.settings.hooks);
        self.settings.hooks = hooks;
        Ok(())
    }

    fn add_mcp_file(&mut self, paths: &Paths, project: &Path) {
        let (file, servers) = (ProjectFile::McpServers.path(project), &mut self.settings.mcp_servers);
        match read_optional(&file, MAX_FILE) {
            Ok(Some(text)) if ProjectFile::McpServers.is_trusted(paths, project, &text) => {
                servers.define_from_json(&text, &Origin::Project(file));
            }
            Ok(Some(_)) => self.inert.push("the servers in .mcp.json".into()),
            Ok(None) => {}
            Err(error) => servers.problems.push(error.to_string()),
        }
    }

    /// A sentence for the user when part of the project's settings was left out.
    pub fn trust_note(&self) -> Option<String> {
        (!self.inert.is_empty()).then(|| {
            let keys = self.inert.join(", ");
            format!("this project's settings for {keys} are ignored until you run `midwatch trust`")
        })
    }

    /// Every value in force, with where it came from.
    pub fn listing(&self) -> Vec<Setting> {
        let mut settings = self.settings.clone();
        settings.defaults = settings.defaults.or(&Settings::built_in_task_options());
        let mut all = Vec::new();
        for_each_leaf(&Table::try_from(settings).unwrap_or_default(), "", &mut |key, value| {
            let origin = self.origins.get(&key).cloned().unwrap_or(Origin::Default);
            all.push(Setting { key, value: value.clone(), origin });
        });
        all
    }
}

pub(crate) fn parse(path: &Path, text: &str) -> Result<(Table, Settings), Error> {
    let located = |error: toml::de::Error| {
        let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
        Error::invalid(path, format!("line {line}: {}", explain_unknown(error.message())))
    };
    let settings: Settings = toml::from_str(text).map_err(located)?;
    settings.check().map_err(|problem| Error::invalid(path, problem))?;
    let mut table: Table = text.parse().map_err(located)?;
    // `model` and `defaults.model` are one setting, so that layers override each other under either name.
    for name in ["model", "fallback"] {
        if let Some(value) = table.get_mut("defaults").and_then(|d| d.as_table_mut()?.remove(name)) {
            table.insert(name.into(), value);
        }
    }
    Ok((table, settings))
}

pub(crate) fn dotted(prefix: &str, key: &str) -> String {
    let bare = key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let key = if bare { key.to_owned() } else { format!("{key:?}") };
    if prefix.is_empty() { key } else { format!("{prefix}.{key}") }
}

fn for_each_leaf(table: &Table, prefix: &str, visit: &mut dyn FnMut(String, &Value)) {
    for (key, value) in table {
        match value {
            Value::Table(inner) => for_each_leaf(inner, &dotted(prefix, key), visit),
            leaf => visit(dotted(prefix, key), leaf),
        }
    }
}

fn merge(base: &mut Table, layer: Table, section: &str) {
    let items = |value| match value {
        Value::Array(items) => items,
        lone => vec![lone],
    };
    for (key, value) in layer {
        let merged = match (base.remove(&key), value) {
            // Half of one definition must not meet the other half of another.
            (_, new) if section == "mcp" || section == "agents" || key == "web_search" => new,
            (Some(Value::Table(mut old)), Value::Table(new)) => {
                merge(&mut old, new, &key);
                Value::Table(old)
            }
            // A later layer adds rules and cannot lift a policy.
            (Some(old), new) if section == "permissions" => Value::Array([items(old), items(new)].concat()),
            (Some(Value::Boolean(true)), _) if key == "local_only" => Value::Boolean(true),
            (_, new) => new,
        };
        base.insert(key, merged);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Priority, Usd, write_private};

    struct Scene(tempfile::TempDir, Paths);

    fn scene(user: &str, project: &str) -> Scene {
        let root = tempfile::tempdir().unwrap();
        let paths = Paths::under(&root.path().join("home"));
        write_private(&paths.settings_file(), user.as_bytes()).unwrap();
        write_private(&project_settings_file(root.path()), project.as_bytes()).unwrap();
        Scene(root, paths)
    }

    impl Scene {
        fn load(&self) -> Result<Loaded, Error> {
            Loaded::load(&self.1, Some(self.0.path()), &Env::default())
        }
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let loaded =
            scene("\u{feff}\r\n[defaults]\r\npriority = \"High\"\r\nbudget = \"$2\"\r\n", "").load().unwrap();
        assert_eq!(loaded.settings.defaults.priority, Some(Priority::High));
        assert_eq!(loaded.settings.defaults.budget, Some(Usd(2_000_000)));
    }

    #[test]
    fn an_unknown_key_gets_its_line_and_likely_spelling() {
        let error = scene("[defaults]\n\nverfy = 'x'\n", "").load().unwrap_err().to_string();
        assert!(error.ends_with("line 3: unknown key `verfy`; did you mean `verify`?"), "{error}");
    }

    #[test]
    fn a_project_tightens_freely_and_widens_only_while_trusted() {
        let project = "[defaults]\nbudget = 99\nmax_turns = 5\nsetup = 'x'\nmodel = 'a/b'\n\
            [permissions]\ndeny = 'b'\nallow = 'c'\n[providers.openai]\nbase_url = 'http://127.0.0.1:1'\n";
        let scene = scene("[permissions]\ndeny = ['a']", project);
        let loaded = scene.load().unwrap();
        let mut inert = loaded.inert.clone();
        inert.sort();
        assert_eq!(
            inert,
            ["defaults.budget", "defaults.setup", "model", "permissions.allow", "providers.openai"]
        );
        assert_eq!(loaded.settings.defaults.max_turns, Some(5));
        assert_eq!(loaded.settings.defaults.budget, None);
        assert_eq!(loaded.settings.permissions.deny, ["a", "b"]);
        assert!(loaded.settings.providers.is_empty());

        crate::trust(&scene.1, scene.0.path(), &ProjectFile::ALL).unwrap();
        assert_eq!(scene.load().unwrap().settings.defaults.budget, Some(Usd(99_000_000)));

        write_private(&project_settings_file(scene.0.path()), format!("{project}#").as_bytes()).unwrap();
        assert_eq!(scene.load().unwrap().settings.defaults.budget, None);
    }

    #[test]
    fn a_projects_server_replaces_the_users_as_a_whole_and_only_while_trusted() {
        let user = "mcp.s = { command = 'mine', env.KEY = 'k' }\nweb_search.service = 'brave'";
        let scene = scene(user, "mcp.s.command = 'theirs'\nweb_search = { service = 'searxng', url = 'u' }");
        let server = || scene.load().unwrap().settings.mcp_servers.defined.remove(0);
        assert_eq!(server().settings.target(), "mine");
        crate::trust(&scene.1, scene.0.path(), &ProjectFile::ALL).unwrap();
        assert!(matches!(server().origin, Origin::Project(_)) && server().settings.env.is_empty());
    }

    #[test]
    fn even_a_trusted_project_cannot_lift_local_only() {
        let scene = scene("defaults.local_only = true", "defaults.local_only = false");
        crate::trust(&scene.1, scene.0.path(), &ProjectFile::ALL).unwrap();
        assert_eq!(scene.load().unwrap().settings.defaults.local_only, Some(true));
    }
}
