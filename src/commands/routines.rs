//! What `cron` and `on` share.

use midwatch_config::{JobOptions, TaskOptions};
use midwatch_protocol::{Op, RoutineId, RoutineOp, Run, Trigger, Wanted, one_line};
use midwatch_queue::{Store, StoredRoutine};
use midwatch_supervisor::{Error, Preparer, Result, RoutineDraft, Service};
use serde_json::{Value, json};

use crate::context::Context;
use crate::exit::Exit;
use crate::ui::{DIM, Line, WARN};
use crate::view;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Schedule,
    Rule,
}

impl Kind {
    fn has(self, stored: &StoredRoutine) -> bool {
        stored.routine.trigger.cause().is_some() == (self == Self::Rule)
    }

    /// What one is called, and the command for them.
    fn words(self) -> (&'static str, &'static str) {
        if self == Self::Rule { ("rule", "on") } else { ("schedule", "cron") }
    }
}

/// What a schedule or a rule does each time.
#[derive(clap::Args)]
pub struct Job {
    /// What the agent should do; - reads it from stdin
    #[arg(index = 2, required_unless_present = "shell")]
    prompt: Option<String>,
    /// Run your own command, in this folder with no model and no sandbox
    #[arg(long, value_name = "CMD", conflicts_with = "prompt")]
    shell: Option<String>,
    /// A name to use in place of the id
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    job: JobOptions,
    #[command(flatten)]
    pub options: TaskOptions,
}

impl Job {
    pub fn draft(self, context: &Context, trigger: Trigger) -> Result<RoutineDraft> {
        let Self { prompt, shell, name, job, options } = self;
        Ok(RoutineDraft { name, trigger, wanted: Some(context.wanted(prompt, shell)?), options, job })
    }
}

pub fn add(context: &Context, mut preparer: Preparer, draft: RoutineDraft) -> Result<StoredRoutine> {
    let routine = Box::new(preparer.routine(draft)?);
    let (env, notes) = preparer.finish_routines();
    let ids = context.client().apply(Op::Routine(RoutineOp::Add { routine, env }))?;
    give_notes(context, &notes);
    Ok(context.home.open_store()?.routine(ids[0])?)
}

pub fn give_notes(context: &Context, notes: &[String]) {
    notes.iter().for_each(|note| context.ui.note(note));
    if !Service::of(context.home).is_ok_and(|service| service.is_installed()) {
        context.ui.note(
            "nothing would start the supervisor after a reboot; `midwatch daemon install` sees to that",
        );
    }
}

#[derive(clap::Args)]
pub struct Which {
    /// Its id or name
    id: String,
}

impl Which {
    pub fn find(&self, context: &Context, store: &Store, kind: Kind) -> Result<RoutineId> {
        let (mut found, (what, command)) = (store.routines()?, kind.words());
        found.retain(|one| {
            kind.has(one) && (one.id.to_string() == self.id || one.routine.name.as_ref() == Some(&self.id))
        });
        if found.len() > 1 {
            let project = context.project()?;
            found.retain(|one| one.routine.project == project);
        }
        let problem = || {
            Error::Input(format!(
                "`{}` names no single {what}; `midwatch {command} list` shows the ids",
                self.id
            ))
        };
        found.first().map(|one| one.id).ok_or_else(problem)
    }
}

#[derive(clap::Subcommand)]
pub enum Manage {
    /// List them, with how each stands
    List,
    /// Show what came of each time that it was due
    History {
        #[command(flatten)]
        which: Which,
        /// How many of the latest records to show
        #[arg(long, default_value_t = 50)]
        count: u32,
    },
    /// Queue no more runs until it is resumed
    Pause(Which),
    /// Go on from now, with this shell's keys
    Resume(Which),
    /// Remove it; its tasks stay
    Rm(Which),
}

impl Manage {
    pub fn run(self, context: &Context, kind: Kind) -> Result<Exit> {
        let (store, ui) = (context.store()?, context.ui);
        let (which, op, done): (_, fn(RoutineId) -> RoutineOp, _) = match self {
            Self::List => return list(context, &store, kind),
            Self::History { which, count } => {
                return history(context, &store, which.find(context, &store, kind)?, count);
            }
            Self::Pause(which) => (which, RoutineOp::Pause, "paused"),
            Self::Resume(which) => (which, RoutineOp::Resume, "resumed"),
            Self::Rm(which) => (which, RoutineOp::Remove, "removed"),
        };
        let id = which.find(context, &store, kind)?;
        context.client().apply(Op::Routine(op(id)))?;
        match ui.wants_json() {
            true => ui.json(&json!({ "id": id, "now": done })),
            false => ui.note(&format!("{} {id} is {done}", kind.words().0)),
        }
        Ok(Exit::Success)
    }
}

pub fn as_json(stored: &StoredRoutine) -> Value {
    let StoredRoutine { id, routine, parent, paused, next_at, failures, .. } = stored;
    json!({
        "id": id, "name": routine.name, "when": routine.trigger.to_string(), "do": routine.wanted, "project": routine.project,
        "job": routine.job, "next_at": next_at, "paused": paused, "failures": failures, "made_by_task": parent,
    })
}

fn list(context: &Context, store: &Store, kind: Kind) -> Result<Exit> {
    let (ui, mut all) = (context.ui, store.routines()?);
    all.retain(|one| kind.has(one));
    let row = |stored: &StoredRoutine| {
        let routine = &stored.routine;
        let next = match (&stored.paused, stored.next_at) {
            (Some(why), _) => Line::new(WARN, format!("paused: {why}")),
            (None, next) => Line::plain(next.map(view::local_time).unwrap_or_default()),
        };
        let zone = routine.job.tz.as_ref().map(|zone| format!(" {zone}")).unwrap_or_default();
        let what =
            routine.wanted.as_ref().map_or("its files", |(Wanted::Prompt(text) | Wanted::Shell(text))| text);
        let maker = stored.parent.map(|task| format!(" (made by task {task})")).unwrap_or_default();
        let (name, when) =
            (routine.name.clone().unwrap_or_default(), Line::plain(&routine.trigger).and(DIM, zone));
        vec![
            Line::plain(stored.id),
            Line::plain(name),
            when,
            next,
            Line::plain(one_line(what, 48)).and(DIM, maker),
        ]
    };
    match ui.wants_json() {
        true => ui.json(&all.iter().map(as_json).collect::<Vec<_>>()),
        false if all.is_empty() => {
            ui.note(&format!("there are none; see `midwatch {} --help`", kind.words().1))
        }
        false => ui.table(&["ID", "NAME", "WHEN", "NEXT", "DOES"], all.iter().map(row).collect()),
    }
    if context.client().was_stopped() && store.has_active_routines()? {
        ui.note("the supervisor is stopped, so none runs; `midwatch daemon start` lets them");
    }
    Ok(Exit::Success)
}

fn history(context: &Context, store: &Store, id: RoutineId, count: u32) -> Result<Exit> {
    let runs = store.runs(id, count)?;
    let row = |Run { at, outcome, task, note }: &Run| {
        let state = task.and_then(|id| store.task_even_if_removed(id).ok()).map(|task| {
            let review = task.review.map(|review| format!(", {review}")).unwrap_or_default();
            Line::plain(format!("{} ", task.id)).then(view::state(&task)).and(DIM, review)
        });
        let note = Line::new(DIM, one_line(note.as_deref().unwrap_or_default(), 300));
        vec![Line::plain(view::local_time(*at)), Line::plain(outcome), state.unwrap_or_default(), note]
    };
    match context.ui.wants_json() {
        true => context.ui.json(&runs),
        false if runs.is_empty() => context.ui.note("it has not been due yet"),
        false => context.ui.table(&["WHEN", "OUTCOME", "TASK", ""], runs.iter().map(row).collect()),
    }
    Ok(Exit::Success)
}
