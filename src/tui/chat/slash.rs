//! The one table of slash commands. It makes `/help` and completion, and decides what a typed name means.

use midwatch_agent::Library;
use midwatch_config::nearest;
use midwatch_supervisor::{Error, Result};

use super::Chat;
use super::menu::Choice;

#[derive(Clone, Copy)]
pub enum Does {
    /// It is given what follows the name.
    Here(fn(&mut Chat<'_>, &str) -> Result<()>),
    /// This command of the command line. The second is what follows it when nothing else does.
    Command(&'static str, &'static str),
    /// The skill or custom command of its name.
    Skill,
}

use Does::{Command, Here, Skill};

/// A name, what may follow it, and what it is for.
pub const TABLE: &[(&str, &str, &str, Does)] = &[
    ("help", "", "List the commands and keys", Here(|chat, _| chat.help())),
    ("clear", "", "Begin a new conversation", Here(|chat, _| chat.clear())),
    ("resume", "[ID]", "Go on with an earlier conversation or task", Here(|chat, id| chat.resume(id))),
    ("rename", "TITLE", "Give this conversation a title", Here(|chat, title| chat.rename(title))),
    ("bg", "[MESSAGE]", "Hand this conversation to the queue", Here(|chat, text| chat.hand_over(text))),
    ("stop", "", "Interrupt the work, even in the queue", Here(|chat, _| chat.stop())),
    ("plan", "[MESSAGE]", "Only look, until you approve a plan", Here(|chat, text| chat.plan(text))),
    ("goal", "MESSAGE|off", "Work until verify and a goal check pass", Here(|chat, text| chat.goal(text))),
    ("model", "[NAME]", "Show or change the model", Here(|chat, name| chat.model(name))),
    ("effort", "LEVEL", "Set how hard the model thinks", Here(|chat, level| chat.effort(level))),
    ("budget", "USD", "Set the most to spend on this conversation", Here(|chat, usd| chat.budget(usd))),
    ("context", "", "Show how full the context window is", Here(|chat, _| chat.show_context())),
    ("compact", "", "Summarise the conversation to make room", Here(|chat, _| chat.compact())),
    ("cost", "[OPTIONS]", "Show what was spent", Here(|chat, options| chat.cost(options))),
    ("diff", "[ID]", "Show the uncommitted changes, or a task's", Here(|chat, id| chat.diff(id))),
    ("commit", "[HINTS]", "Have the model commit the work", Skill),
    ("review", "[ID|BASE]", "Have a read-only agent comment on a diff", Command("review", "")),
    ("export", "[FILE]", "Write this conversation as Markdown", Here(|chat, file| chat.export(file))),
    ("tasks", "[OPTIONS]", "List the tasks", Command("list", "")),
    ("cron", "[...]", "Manage schedules", Command("cron", "list")),
    ("peer", "[...]", "Work with teammates' machines", Command("peer", "list")),
    ("mcp", "[...]", "Manage MCP servers", Command("mcp", "list")),
    ("plugin", "[...]", "Manage plugins", Command("plugin", "list")),
    (
        "skills",
        "[NAME ...]",
        "List skills and custom commands, or use one",
        Here(|chat, text| chat.skills(text)),
    ),
    ("agents", "", "List the sub-agents", Here(|chat, _| chat.agents())),
    ("memory", "[...]", "Manage what is remembered", Command("memory", "list")),
    ("taste", "[...]", "Show what was learnt from your reviews", Command("taste", "list")),
    ("permissions", "", "Show the sandbox and rules in force", Here(|chat, _| chat.permissions())),
    ("config", "[KEY]", "Show the settings", Command("config", "")),
    ("theme", "[NAME]", "List the themes, or choose one", Here(|chat, name| chat.theme(name))),
    ("doctor", "", "Check this machine", Command("doctor", "")),
    ("voice", "[FILE]", "Speak a command or a message", Here(|chat, file| chat.voice(file))),
    ("exit", "", "Leave", Here(|chat, _| chat.exit())),
];

/// Every name with what it is for and does. A built-in name hides a skill's.
fn all(library: &Library) -> impl Iterator<Item = (&str, &str, Does)> {
    let skills = library.skills().filter(|(name, _)| TABLE.iter().all(|(taken, ..)| taken != name));
    TABLE
        .iter()
        .map(|(name, _, about, does)| (*name, *about, *does))
        .chain(skills.map(|(name, about)| (name, about, Skill)))
}

pub fn choices(library: &Library) -> impl Iterator<Item = Choice> {
    all(library).map(|(name, about, _)| Choice::new(format!("/{name}"), about))
}

/// The name, and what follows it. `None` for a message, which may begin with a path.
pub fn split(text: &str) -> Option<(&str, &str)> {
    let rest = text.strip_prefix('/')?;
    let (name, arguments) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
    (!name.contains(['/', '.'])).then_some((name, arguments.trim()))
}

/// An exact name, then a plugin's page by its short name, then the only name that begins so.
pub fn find<'a>(typed: &str, library: &'a Library) -> Result<(&'a str, Does)> {
    let typed = typed.to_lowercase();
    let short = |name: &str| name.ends_with(&format!(":{typed}"));
    let exact = all(library)
        .find(|(name, ..)| *name == typed)
        .or_else(|| all(library).find(|(name, ..)| short(name)));
    let begun: Vec<_> = all(library).filter(|(name, ..)| name.starts_with(&typed)).collect();
    let hint = match (exact, &begun[..]) {
        (Some((name, _, does)), _) | (None, &[(name, _, does)]) => return Ok((name, does)),
        (None, []) => nearest(&typed, all(library).map(|(name, ..)| name)).map(|likely| format!("/{likely}")),
        (None, several) => (several.len() <= 8)
            .then(|| several.iter().map(|(name, ..)| format!("/{name}")).collect::<Vec<_>>().join(" or ")),
    };
    let hint = hint.map_or("/help lists them".into(), |hint| format!("did you mean {hint}?"));
    Err(Error::Input(format!("there is no command /{typed}; {hint}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_docs_name_every_command_and_key_action() {
        let page = include_str!("../../../docs/chat.md");
        TABLE.iter().for_each(|(name, ..)| assert!(page.contains(&format!("`/{name}")), "{name}"));
        let actions = super::super::keyboard::BINDINGS;
        actions.iter().for_each(|(_, name, ..)| assert!(page.contains(&format!("| `{name}` |")), "{name}"));
    }
}
