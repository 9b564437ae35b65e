use midwatch_config::TaskOptions;
use midwatch_protocol::{Changes, Op, TaskId};
use midwatch_supervisor::{Error, Mode, Preparer, Result};

use crate::context::Context;
use crate::exit::Exit;

#[derive(clap::Args)]
pub struct Stop {
    #[arg(value_name = "ID", required = true)]
    ids: Vec<TaskId>,
}

impl Stop {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (stopped, exit) = apply_to_each(context, &self.ids, Op::Stop)?;
        if !stopped.is_empty() {
            context.client().wait(&stopped)?;
        }
        stopped.into_iter().try_for_each(|id| context.report_task(id).map(drop))?;
        Ok(exit)
    }
}

#[derive(clap::Args)]
pub struct Retry {
    id: TaskId,
    #[command(flatten)]
    options: TaskOptions,
}

impl Retry {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let changes = changes(context, self.id, self.options, None)?;
        context.change_task(self.id, Op::Retry { id: self.id, changes })
    }
}

#[derive(clap::Args)]
pub struct Edit {
    id: TaskId,
    /// The new prompt or shell command; - reads it from stdin
    prompt: Option<String>,
    #[command(flatten)]
    options: TaskOptions,
}

impl Edit {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let prompt = self.prompt.map(|prompt| context.text_argument(prompt)).transpose()?;
        let changes = changes(context, self.id, self.options, prompt)?;
        if changes == Changes::default() {
            return Err(Error::input("say what to change: a new prompt, or an option such as --priority"));
        }
        context.change_task(self.id, Op::Edit { id: self.id, changes })
    }
}

fn changes(context: &Context, id: TaskId, options: TaskOptions, prompt: Option<String>) -> Result<Changes> {
    let spec = context.home.open_store()?.spec(id)?;
    Preparer::new(context.home, context.cwd()?, Mode::Queued, None).changes(&spec, options, prompt)
}

#[derive(clap::Args)]
pub struct Remove {
    #[arg(value_name = "ID", required = true)]
    ids: Vec<TaskId>,
}

impl Remove {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (removed, exit) = apply_to_each(context, &self.ids, Op::Remove)?;
        for id in removed {
            midwatch_supervisor::memory::forget_run(context.home, id)?;
            if context.ui.wants_json() {
                context.report_task(id)?;
            }
            context.ui.note(&format!(
                "task {id} is removed, and any branch is kept; `midwatch restore {id}` undoes this for 7 days"
            ));
        }
        Ok(exit)
    }
}

#[derive(clap::Args)]
pub struct Restore {
    #[arg(value_name = "ID", required = true)]
    ids: Vec<TaskId>,
}

impl Restore {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (restored, exit) = apply_to_each(context, &self.ids, Op::Restore)?;
        restored.into_iter().try_for_each(|id| context.report_task(id).map(drop))?;
        Ok(exit)
    }
}

/// One task that refuses does not hold up the others. Returns those that took the op.
fn apply_to_each(context: &Context, ids: &[TaskId], op: fn(TaskId) -> Op) -> Result<(Vec<TaskId>, Exit)> {
    let (mut applied, mut exit) = (Vec::new(), Exit::Success);
    for &id in ids {
        match context.client().apply(op(id)) {
            Ok(_) => applied.push(id),
            Err(error) if error.is_bad_input() => {
                context.ui.error(&error.to_string());
                exit = Exit::BadInput;
            }
            Err(error) => return Err(error),
        }
    }
    Ok((applied, exit))
}
