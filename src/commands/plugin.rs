use midwatch_config::{Installed, Manifest};
use midwatch_supervisor::Result;
use midwatch_supervisor::plugins::Plugins;

use crate::context::Context;
use crate::exit::Exit;
use crate::ui::Line;
use crate::view::count;

#[derive(clap::Args)]
pub struct Plugin {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Install a plugin and those that it needs
    Install {
        /// A folder, a .tar.gz file or URL, a git URL, npm:PACKAGE, or NAME@MARKETPLACE
        source: String,
        /// Refuse it unless its files have this hash
        #[arg(long)]
        hash: Option<String>,
    },
    /// List the installed plugins
    List,
    /// Fetch a plugin again from its source
    Update {
        name: String,
        /// Refuse it unless its files have this hash
        #[arg(long)]
        hash: Option<String>,
    },
    /// Turn a plugin on, with those that it needs
    Enable { name: String },
    /// Turn a plugin off
    Disable { name: String },
    /// Remove a plugin
    #[command(alias = "remove")]
    Rm { name: String },
}

impl Plugin {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (home, ui, plugins) = (context.home, context.ui, || Plugins::open(context.home));
        let all = |()| Ok::<_, midwatch_supervisor::Error>(Installed::load(&home.paths)?.0);
        let is_fetched = matches!(self.action, Action::Install { .. } | Action::Update { .. });
        let shown = match self.action {
            Action::Install { source, hash } => {
                plugins()?.install(&source, &context.cwd()?, hash.as_deref())?
            }
            Action::Update { name, hash } => plugins()?.update(&name, hash.as_deref())?,
            Action::Enable { name } => plugins()?.enable(&name).and_then(all)?,
            Action::Disable { name } => plugins()?.disable(&name).and_then(all)?,
            Action::Rm { name } => plugins()?.remove(&name).and_then(all)?,
            Action::List => all(())?,
        };
        context
            .settings()
            .iter()
            .flat_map(|loaded| &loaded.settings.plugin_problems)
            .for_each(|problem| ui.note(problem));
        for plugin in shown.iter().filter(|_| is_fetched) {
            let programs =
                Manifest::read(&plugin.folder).and_then(|manifest| manifest.programs(&plugin.folder));
            let (hooks, servers) = programs.map_err(midwatch_supervisor::Error::Input)?;
            ui.note(&format!(
                "{} brings {} and {}",
                plugin.name,
                count(hooks.len(), "hook"),
                count(servers.defined.len(), "MCP server")
            ));
        }
        if ui.wants_json() {
            ui.json(&shown);
        } else if shown.is_empty() {
            ui.note("no plugin is installed");
        } else {
            let row = |plugin: midwatch_config::Plugin| {
                let state = if plugin.enabled { "enabled" } else { "disabled" }.into();
                [plugin.name, plugin.version.unwrap_or_default(), state, plugin.hash, plugin.source]
                    .map(Line::plain)
                    .into()
            };
            ui.table(&["NAME", "VERSION", "STATE", "HASH", "SOURCE"], shown.into_iter().map(row).collect());
        }
        Ok(Exit::Success)
    }
}
