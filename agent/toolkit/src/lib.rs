//! The tools that an agent finds on demand. None is declared to the model, and none starts anything until it is used.

/// The part of a `Tool` that is the same for every tool with a `spec` field.
macro_rules! has_spec {
    () => {
        fn spec(&self) -> &midwatch_protocol::ToolSpec {
            &self.spec
        }
    };
}

mod json_query;
mod lsp;
mod mcp;
mod notebook;
mod planning;
mod powershell;
mod send_file;
mod sessions;
mod web;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use midwatch_agent::{Brief, ToolError};
use midwatch_config::Settings;
use midwatch_isolation::Files;
use midwatch_mcp::Surroundings;

/// Gives `brief` the on-demand tools and the MCP servers of `settings`. Files for the user go to `outbox`.
pub fn equip(brief: &mut Brief, settings: &Settings, around: Surroundings, outbox: PathBuf) {
    let (around, tools) = (Rc::new(around), &mut brief.extra_tools);
    tools.push(web::fetch::tool(Rc::clone(&around)));
    tools.push(web::search::tool(settings.web_search.clone(), Rc::clone(&around)));
    tools.extend(planning::tools());
    tools.extend([
        notebook::tool(),
        json_query::tool(),
        lsp::tool(settings.lsp.clone()),
        send_file::tool(outbox),
    ]);
    tools.extend(sessions::tools());
    tools.extend(cfg!(windows).then(powershell::tool));

    let servers = &settings.mcp_servers;
    if !servers.defined.is_empty() || !servers.problems.is_empty() {
        let secrets = servers.defined.iter().flat_map(|server| midwatch_mcp::secrets(server, &around.env));
        secrets.for_each(|secret| brief.mask.add(&secret));
        brief.shelves.push(Box::new(mcp::Servers::new(servers, &around, brief.read_only)));
    }
}

/// A UTF-8 file that the task may read, without its byte order mark.
fn read_text(files: &Files, path: &Path, most_mib: u64) -> Result<String, ToolError> {
    let (file, mut text) = (files.open(path)?, String::new());
    if file.metadata()?.len() > most_mib << 20 {
        return Err(ToolError::Failed(format!("{} is over the limit of {most_mib} MiB.", path.display())));
    }
    file.take(most_mib << 20).read_to_string(&mut text)?;
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

fn read_json(files: &Files, path: &str) -> Result<(serde_json::Value, String), ToolError> {
    let text = read_text(files, Path::new(path), 64)?;
    let value = serde_json::from_str(&text)
        .map_err(|error| ToolError::Failed(format!("{path} is not JSON: {error}.")))?;
    Ok((value, text))
}
