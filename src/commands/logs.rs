use midwatch_protocol::{Task, TaskId};
use midwatch_supervisor::Result;

use crate::context::Context;
use crate::exit::Exit;
use crate::follow::{Reader, Showing};
use crate::view;

#[derive(clap::Args)]
pub struct Logs {
    id: TaskId,
    /// Go on until the task ends or needs a person
    #[arg(short, long)]
    follow: bool,
    /// Show prompts, arguments and results whole
    #[arg(long)]
    full: bool,
}

impl Logs {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let store = context.store()?;
        store.task(self.id)?;
        let reader = Reader::new(context.ui, self.id, 0, Showing::Result { full: self.full });
        let task = reader.follow(context, &store, |task: &Task| !self.follow || task.is_settled())?;
        if !context.ui.wants_json() {
            context.ui.progress(&view::summary(&task));
        }
        Ok(Exit::Success)
    }
}
