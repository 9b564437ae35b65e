use jiff::Timestamp;
use midwatch_memory::{Kind, Note, Scope};
use midwatch_protocol::one_line;
use midwatch_supervisor::{Error, Result};

use super::search::Query;
use crate::context::Context;
use crate::exit::Exit;
use crate::ui::{BOLD, DIM, Line, WARN};

#[derive(clap::Args)]
pub struct Memory {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write a note for later tasks
    Add {
        /// What to remember; - reads it from stdin
        text: String,
        /// user, feedback, project or wiki [default: project; user with --global]
        #[arg(long)]
        kind: Option<Kind>,
        #[command(flatten)]
        reach: Reach,
    },
    /// Search this project's notes and your global ones
    Search(Query),
    /// List them, and say where their files are
    List {
        /// Only notes of this kind
        #[arg(long)]
        kind: Option<Kind>,
    },
    /// Let tasks find a pending note, without accepting its task
    Keep { name: String },
    /// Delete notes, each by NAME or KIND/NAME
    Forget {
        #[arg(value_name = "NAME", required = true)]
        names: Vec<String>,
    },
}

#[derive(clap::Args, Default)]
pub struct Reach {
    /// For every project, not just this one
    #[arg(long)]
    global: bool,
    /// Only for this project's local-only tasks
    #[arg(long, conflicts_with = "global")]
    local_only: bool,
}

impl Reach {
    pub fn scope(&self, context: &Context) -> Result<Scope> {
        let project = context.project()?;
        let by_default = context.home.settings(Some(&project))?.settings.defaults.local_only == Some(true);
        Ok(if self.global { Scope::global() } else { Scope::of(&project, self.local_only || by_default) })
    }
}

/// Memory, and all of it that the user sees from this folder.
pub fn open(context: &Context) -> Result<(midwatch_memory::Memory, Vec<Scope>)> {
    let settings = context.settings()?.settings.memory;
    if !settings.enabled {
        context.ui.note("`memory.enabled` is false, so tasks use none of this");
    }
    let memory = midwatch_supervisor::memory::open(context.home, &settings)?;
    Ok((memory, Scope::of(&context.project()?, true).view()))
}

impl Memory {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let ((memory, scopes), ui) = (open(context)?, context.ui);
        let report = |note: &Note, done: &str| match ui.wants_json() {
            true => ui.json(note),
            false => ui.say(format!("{done} {}/{}", note.kind, note.name)),
        };
        match self.action.unwrap_or(Action::List { kind: None }) {
            Action::Add { text, kind, reach } => {
                let kind = kind.unwrap_or(if reach.global { Kind::User } else { Kind::Project });
                report(&memory.add(&reach.scope(context)?, kind, &context.text_argument(text)?)?, "added");
            }
            Action::Search(query) => {
                memory.rescan(&scopes)?;
                let found = memory.search(&scopes, &query.text()?, query.limit, 300, Timestamp::now())?;
                if ui.wants_json() {
                    ui.json(&found);
                } else if found.is_empty() {
                    ui.note("no note matches; `midwatch search` looks through past tasks");
                }
                for found in found.iter().filter(|_| !ui.wants_json()) {
                    let Note { kind, name, level, .. } = &found.note;
                    ui.line(&Line::new(BOLD, format!("{kind}/{name}")).and(DIM, format!("  ({level})")));
                    ui.say(format!("  {}", one_line(&found.text, 300)));
                }
            }
            Action::List { kind } => {
                memory.rescan(&scopes)?;
                let notes = memory.list(&scopes, kind.as_ref().map_or(Kind::ALL, std::slice::from_ref));
                match &notes[..] {
                    _ if ui.wants_json() => ui.json(&notes),
                    [] => ui.note("no notes; `midwatch memory add TEXT` writes one"),
                    _ => ui.table(
                        &["NOTE", "LEVEL", "TEXT"],
                        notes.iter().map(|note| row(&memory, note)).collect(),
                    ),
                }
                for file in memory.strays(&scopes) {
                    ui.note(&format!(
                        "{} is not read; a note is KIND/NAME.md, such as project/layout.md",
                        file.display()
                    ));
                }
                let folder = memory.folder(&Scope::of(&context.project()?, false));
                ui.progress(&Line::new(DIM, format!("this project's notes are in {}", folder.display())));
            }
            Action::Keep { name } => {
                let notes = memory.list(&scopes, &[Kind::Pending]);
                named(&notes, &name, "pending note")?
                    .iter()
                    .try_for_each(|note| memory.keep(note).map(|kept| report(&kept, "kept")))?;
            }
            Action::Forget { names } => {
                let all = memory.list(&scopes, Kind::ALL);
                let notes =
                    names.iter().map(|name| named(&all, name, "note")).collect::<Result<Vec<_>>>()?.concat();
                memory.forget(&notes)?;
                notes.iter().for_each(|note| report(note, "forgot"));
            }
        }
        Ok(Exit::Success)
    }
}

fn named(notes: &[Note], typed: &str, what: &str) -> Result<Vec<Note>> {
    let name = midwatch_memory::without_ending(typed.trim());
    let fits = |note: &&Note| {
        [&note.name, &format!("{}/{}", note.kind, note.name)]
            .iter()
            .any(|own| midwatch_memory::without_ending(own).eq_ignore_ascii_case(name))
    };
    let missing = || {
        Error::Input(format!(
            "there is no {what} named `{}` here; `midwatch memory list` has the names",
            one_line(typed, 80)
        ))
    };
    Some(Vec::from_iter(notes.iter().filter(fits).cloned()))
        .filter(|found| !found.is_empty())
        .ok_or_else(missing)
}

fn row(memory: &midwatch_memory::Memory, note: &Note) -> Vec<Line> {
    let text = note
        .text()
        .map_or_else(|error| Line::new(WARN, error), |text| Line::plain(one_line(&memory.scrub(&text), 60)));
    vec![Line::plain(format!("{}/{}", note.kind, note.name)), Line::new(DIM, note.level), text]
}
