use midwatch_protocol::TaskId;
use midwatch_supervisor::morning::{self, AcceptOptions, MergeQueue};
use midwatch_supervisor::{Error, Result};

use crate::context::Context;
use crate::exit::Exit;
use crate::ui::{DIM, Line};
use crate::view;

#[derive(clap::Args)]
pub struct Accept {
    #[arg(value_name = "ID", required_unless_present = "verified", conflicts_with = "verified")]
    ids: Vec<TaskId>,
    /// Every task of this repository that the report calls ready
    #[arg(long)]
    verified: bool,
    /// The branch to merge into [default: the one that the task started from]
    #[arg(long, value_name = "BRANCH")]
    into: Option<String>,
    /// Push and open a pull request through gh or glab, in place of merging
    #[arg(long)]
    pr: bool,
    /// After a conflict or a red check, queue a task that mends it
    #[arg(long)]
    fix: bool,
    /// Run none of your git hooks
    #[arg(long)]
    no_hooks: bool,
}

impl Accept {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (Self { ids, verified, into, pr, fix, no_hooks }, ui, store) =
            (self, context.ui, context.store()?);
        let mut queue =
            MergeQueue::new(context.home, &store, AcceptOptions { into, pull_request: pr, fix, no_hooks });
        let ids = queue.order(&if verified { queue.ready(&context.cwd()?)? } else { ids })?;
        if ids.is_empty() {
            ui.note("no task of this repository is ready; `midwatch report` shows the rest");
        }
        let (mut all, mut exit) = (Vec::new(), Exit::Success);
        for id in ids {
            let acceptance = queue.accept(id, &|step| ui.progress(&Line::new(DIM, step)))?;
            if !acceptance.landed.is_in() {
                exit = Exit::Failed;
            }
            if !ui.wants_json() {
                ui.line(&view::report::acceptance(&acceptance));
                ui.flush();
            }
            all.push(acceptance);
        }
        if ui.wants_json() {
            ui.json(&all);
        }
        Ok(exit)
    }
}

#[derive(clap::Args)]
pub struct Reject {
    #[arg(value_name = "ID", required = true)]
    ids: Vec<TaskId>,
    /// The reason, which is kept with the decision
    #[arg(long, value_name = "TEXT")]
    why: Option<String>,
}

impl Reject {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let store = context.store()?;
        self.ids.iter().try_for_each(|id| store.task(*id).map(drop).map_err(Error::from))?;
        for id in self.ids {
            morning::reject(context.home, &store, id, self.why.clone())?;
            if context.ui.wants_json() {
                context.report_task(id)?;
            }
            context.ui.note(&format!("task {id} is rejected, and any branch is kept"));
        }
        Ok(Exit::Success)
    }
}
