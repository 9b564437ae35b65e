use std::collections::BTreeMap;
use std::process::Stdio;
use std::rc::Rc;
use std::sync::Arc;

use midwatch_config::{
    McpServer, McpSettings, McpTransport, OAuthSettings, Origin, Settings, Switch, nearest,
};
use midwatch_isolation::{Network, Policy, Sandbox};
use midwatch_mcp::{Place, Server, Surroundings};
use midwatch_providers::Route;
use midwatch_supervisor::{Error, Home, Result, block_on};
use serde_json::json;
use toml_edit::{DocumentMut, Item, Table};

use crate::context::Context;
use crate::editors;
use crate::exit::Exit;
use crate::ui::Line;

#[derive(clap::Args)]
pub struct Mcp {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a server to your settings
    Add(Box<Add>),
    /// List the servers that a task in this folder would have
    List {
        /// Start or reach each one, and count its tools
        #[arg(long)]
        check: bool,
    },
    /// Log in to a server through your browser
    Login { name: String },
    /// Remove a server from your settings, and forget its login
    Rm { name: String },
    /// Be an MCP server on stdio, through which others queue and inspect tasks
    Serve {
        /// Let callers queue shell commands, turn the sandbox off or widen it, and approve calls
        #[arg(long)]
        allow_unsandboxed: bool,
    },
}

#[derive(clap::Args)]
struct Add {
    name: String,
    /// A URL; or, after --, a command and its arguments
    #[arg(required = true)]
    target: Vec<String>,
    /// stdio, http, sse or ws [default: by its URL]
    #[arg(long)]
    transport: Option<McpTransport>,
    /// A variable for a command; the value may hold ${NAME}
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A header for a URL; the value may hold ${NAME}
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// Whether a task's sandbox and network rule hold for it [default: off on this machine, else on]
    #[arg(long, value_name = "on|off")]
    sandbox: Option<Switch>,
    /// The OAuth client id that the server's owner gave you
    #[arg(long)]
    client_id: Option<String>,
}

impl Mcp {
    pub fn run(self, context: &Context) -> Result<Exit> {
        match self.action {
            Action::Add(add) => add.run(context),
            Action::List { check } => list(context, check),
            Action::Login { name } => log_in(context, &name),
            Action::Rm { name } => remove(context, &name),
            Action::Serve { allow_unsandboxed } => {
                let home = Home { paths: context.home.paths.clone(), env: context.home.env.clone() };
                let queue = editors::mcp::Queue { home, cwd: context.cwd()?, allow_unsandboxed };
                block_on(midwatch_mcp::serve_stdio(Arc::new(queue)))?
                    .map_err(|error| Error::Failed(error.to_string()))?;
                Ok(Exit::Success)
            }
        }
    }
}

impl Add {
    fn run(self, context: &Context) -> Result<Exit> {
        let Self { name, mut target, transport, env, header, sandbox, client_id } = self;
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) {
            return Err(Error::input("a server's name is made of letters, digits, _ and -"));
        }
        let first = target.remove(0);
        let (command, url) = if first.contains("://") { (None, Some(first)) } else { (Some(first), None) };
        let misplaced = if url.is_some() {
            !target.is_empty() || !env.is_empty()
        } else {
            !header.is_empty() || client_id.is_some()
        };
        if misplaced {
            return Err(Error::input(
                "arguments and --env are for a command; --header and --client-id are for a URL",
            ));
        }
        let (env, headers, oauth) =
            (pairs(&env, '=')?, pairs(&header, ':')?, OAuthSettings { client_id, ..Default::default() });
        let settings = McpSettings {
            transport,
            command,
            args: target,
            env,
            url,
            headers,
            oauth,
            sandbox,
            ..Default::default()
        };
        settings.check().map_err(|problem| Error::Input(format!("cannot add {name}: {problem}")))?;
        let text = toml::to_string(&settings).map_err(Error::input)?;
        let mut entry = text.parse::<DocumentMut>().map_err(Error::input)?.into_table();
        tidy(&mut entry);
        context.edit_settings("mcp", |servers| match servers.insert(&name, Item::Table(entry)) {
            Some(_) => Err(Error::Input(format!(
                "there is a server {name} already; `midwatch mcp rm {name}` removes it"
            ))),
            None => Ok(()),
        })?;
        let server = McpServer { name, origin: Origin::User(context.home.paths.settings_file()), settings };
        let reach = match (Place::of(&server, &context.home.env), &server.settings.url) {
            (Place::Outside, None) => "it runs outside the sandbox, with your rights",
            (Place::Outside, Some(_)) => "tasks reach it whatever their --network",
            (Place::Inside, None) => "it runs inside each task's sandbox",
            (Place::Inside, Some(_)) => "a task reaches it only if its --network allows that",
        };
        report(context, &server.name, &format!("is added; {reach}. `midwatch mcp list --check` tries it"))
    }
}

fn pairs(given: &[String], between: char) -> Result<BTreeMap<String, String>> {
    let pair = |text: &String| {
        let (name, value) = text
            .split_once(between)
            .ok_or_else(|| Error::Input(format!("write it as NAME{between}VALUE")))?;
        Ok((name.trim().to_owned(), value.trim().to_owned()))
    };
    given.iter().map(pair).collect()
}

/// Leaves out what is empty or off, and keeps the rest under one heading.
fn tidy(table: &mut Table) {
    table.retain(|_, item| {
        if let Some(inner) = item.as_table_mut() {
            tidy(inner);
        }
        item.make_value();
        let is_empty = item.as_array().is_some_and(|list| list.is_empty())
            || item.as_inline_table().is_some_and(|inner| inner.is_empty());
        !is_empty && item.as_bool() != Some(false)
    });
    table.fmt();
}

fn report(context: &Context, name: &str, what: &str) -> Result<Exit> {
    if context.ui.wants_json() {
        context.ui.json(&json!({ "name": name }));
    }
    context.ui.note(&format!("{name} {what}"));
    Ok(Exit::Success)
}

fn find<'a>(settings: &'a Settings, name: &str) -> Result<&'a McpServer> {
    let servers = &settings.mcp_servers.defined;
    servers.iter().find(|server| server.name == name).ok_or_else(|| {
        let likely = nearest(name, servers.iter().map(|server| server.name.as_str()));
        let hint = likely
            .map_or("`midwatch mcp list` shows them".into(), |likely| format!("did you mean {likely}?"));
        Error::Input(format!("there is no MCP server {name}; {hint}"))
    })
}

fn remove(context: &Context, name: &str) -> Result<Exit> {
    let (home, own) = (context.home, context.home.settings(None)?.settings);
    let forget = |server| midwatch_mcp::forget_login(server, &home.paths, &home.env);
    if own.mcp.contains_key(name) {
        context.edit_settings("mcp", |servers| {
            servers.remove(name);
            Ok(())
        })?;
        let _was_logged_in = find(&own, name).is_ok_and(forget);
        return report(context, name, "is removed");
    }
    let settings = context.settings()?.settings;
    let server = find(&settings, name)?;
    let stays = format!("is defined in {}; remove it there", server.origin);
    if forget(server) {
        report(context, name, &format!("is logged out, and {stays}"))
    } else {
        Err(Error::Input(format!("{name} {stays}")))
    }
}

/// For what the user does in person, no task's options apply.
fn surroundings(home: &Home, settings: &Settings) -> Surroundings {
    Surroundings {
        paths: home.paths.clone(),
        env: home.env.clone(),
        plain_env: home.split_env(&home.catalog(settings).key_variables()).0,
        route: Route::from_env(&home.env, settings.ca_bundle.as_deref()),
        network: Network::On,
        local_only: false,
        changeable: Vec::new(),
    }
}

fn log_in(context: &Context, name: &str) -> Result<Exit> {
    let (settings, ui) = (context.settings()?.settings, context.ui);
    let show = |page: &str| {
        ui.note(&format!("log in at {page}"));
        let usual = if cfg!(windows) {
            "explorer"
        } else if cfg!(target_os = "macos") {
            "open"
        } else {
            "xdg-open"
        };
        let mut browser = std::process::Command::new(context.home.env.get("BROWSER").unwrap_or(usual));
        // Without a browser the person opens the address by hand.
        drop(browser.arg(page).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn());
    };
    block_on(midwatch_mcp::log_in(find(&settings, name)?, &surroundings(context.home, &settings), &show))?
        .map_err(|error| Error::Failed(format!("cannot log in to {name}: {error}")))?;
    report(context, name, "is logged in")
}

fn list(context: &Context, check: bool) -> Result<Exit> {
    let (settings, ui) = (context.settings()?.settings, context.ui);
    let servers = &settings.mcp_servers;
    let checked = if check { block_on(count_tools(context, &settings))?? } else { Vec::new() };
    let (mut rows, mut objects) = (Vec::new(), Vec::new());
    for (index, server) in servers.defined.iter().enumerate() {
        let (target, place, found) =
            (server.settings.target(), Place::of(server, &context.home.env), checked.get(index));
        objects.push(json!({
            "name": server.name, "target": target, "origin": server.origin, "sandbox": place == Place::Inside,
            "tools": found.and_then(|found| found.as_ref().ok()), "error": found.and_then(|found| found.as_ref().err()),
        }));
        let sandbox = if place == Place::Inside { "on" } else { "off" };
        let tools = found.map(|found| found.as_ref().map_or("failed".into(), usize::to_string));
        let cells = [server.name.clone(), sandbox.into()]
            .into_iter()
            .chain(tools)
            .chain([server.origin.to_string(), target]);
        rows.push(cells.map(Line::plain).collect());
    }
    if ui.wants_json() {
        ui.json(&objects);
    } else if rows.is_empty() {
        ui.note("there are no MCP servers; `midwatch mcp add` adds one");
    } else {
        let heading: Vec<_> = ["NAME", "SANDBOX", "TOOLS", "FROM", "TARGET"]
            .into_iter()
            .filter(|name| check || *name != "TOOLS")
            .collect();
        ui.table(&heading, rows);
    }
    let failures = servers
        .defined
        .iter()
        .zip(&checked)
        .filter_map(|(server, found)| Some(format!("{}: {}", server.name, found.as_ref().err()?)));
    let problems: Vec<_> = failures.chain(servers.problems.clone()).collect();
    problems.iter().for_each(|problem| ui.note(problem));
    Ok(if check && !problems.is_empty() { Exit::Failed } else { Exit::Success })
}

/// A server that belongs in a task's sandbox gets a read-only one, with the network that tasks have by default.
async fn count_tools(context: &Context<'_>, settings: &Settings) -> Result<Vec<Result<usize, String>>> {
    let (paths, around) = (&context.home.paths, Rc::new(surroundings(context.home, settings)));
    let scratch = tempfile::tempdir().map_err(Error::io("make a scratch folder"))?;
    let defaults = &settings.defaults;
    let sandbox = Sandbox::start(Policy {
        confined: defaults.sandbox != Some(Switch::Off),
        read_only: true,
        read: defaults.read.clone(),
        hidden: vec![paths.config.clone(), paths.state.clone(), paths.sockets.clone()],
        network: midwatch_supervisor::sandbox_network(&defaults.network.clone().unwrap_or_default()),
        env: around.plain_env.0.clone(),
        ..Policy::new(context.project()?, scratch.path().join("task"), scratch.path().join("caches"))
    })?;
    let count = async |definition: &McpServer| {
        let offer = Server::new(definition.clone(), Rc::clone(&around)).new_offer(&sandbox).await;
        offer.map(|offer| offer.unwrap_or_default().tools.len()).map_err(|error| error.to_string())
    };
    let counts = futures_util::future::join_all(settings.mcp_servers.defined.iter().map(count)).await;
    sandbox.close().await;
    Ok(counts)
}
