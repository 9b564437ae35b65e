use midwatch_config::Span;
use midwatch_protocol::{State, Task, TaskId};
use midwatch_queue::{Filter, Store};
use midwatch_supervisor::{Client, Result};

use crate::context::Context;
use crate::exit::Exit;
use crate::view;

#[derive(clap::Args)]
pub struct Wait {
    #[arg(value_name = "ID", required_unless_present = "all")]
    ids: Vec<TaskId>,
    /// Every task. The exit code covers those that you have not accepted, rejected or removed
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// Give up with exit code 124 after this long
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
}

impl Wait {
    pub fn run(self, context: &Context) -> Result<Exit> {
        wait_for(context, &self.ids, self.timeout)
    }
}

/// With no `ids`, waits for every task.
pub fn wait_for(context: &Context, ids: &[TaskId], timeout: Option<Span>) -> Result<Exit> {
    let (store, ui) = (context.store()?, context.ui);
    let named = |store: &Store| ids.iter().map(|id| store.task(*id)).collect::<Result<Vec<Task>, _>>();
    let settled = if ids.is_empty() {
        !store.has_unsettled_work()?
    } else {
        named(&store)?.iter().all(Task::is_settled)
    };
    if !settled {
        mention_a_pause(context)?;
        let (home, ids, (sender, done)) = (context.home.clone(), ids.to_vec(), std::sync::mpsc::channel());
        std::thread::spawn(move || sender.send(Client::new(&home).wait(&ids)));
        match done.recv_timeout(timeout.map_or(std::time::Duration::MAX, |timeout| timeout.0)) {
            Ok(waited) => waited?,
            Err(_) => {
                ui.error("the time ran out; the work goes on, and `midwatch list` shows it");
                return Ok(Exit::TimedOut);
            }
        }
    }
    let all = Filter { unreviewed: true, ..Filter::default() };
    let tasks = if ids.is_empty() { store.tasks(&all).collect::<Result<_, _>>()? } else { named(&store)? };
    if ui.wants_json() {
        ui.json(&tasks);
    } else {
        let worth_a_line =
            |task: &&Task| !ids.is_empty() || task.state != State::Completed || task.branch.is_some();
        tasks.iter().filter(worth_a_line).for_each(|task| ui.progress(&view::summary(task)));
    }
    Ok(tasks.iter().map(Exit::of).fold(Exit::Success, Exit::worst))
}

pub fn mention_a_pause(context: &Context) -> Result<()> {
    if let Some(why) = context.client().start()?.paused {
        context.ui.note(&format!("no task is being started: paused {why}"));
    }
    Ok(())
}
