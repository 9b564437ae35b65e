use midwatch_protocol::{State, Task, one_line};
use midwatch_queue::Filter;
use midwatch_supervisor::Result;

use crate::context::Context;
use crate::exit::Exit;
use crate::ui::{DIM, Line, WARN};
use crate::view;

#[derive(clap::Args)]
pub struct List {
    /// Only tasks in this state
    #[arg(long)]
    state: Option<State>,
    /// Only tasks with this tag
    #[arg(long)]
    tag: Option<String>,
    /// The removed tasks that can still be restored
    #[arg(long)]
    removed: bool,
}

impl List {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (store, ui) = (context.store()?, context.ui);
        let filter = Filter { state: self.state, tag: self.tag, removed: self.removed, ..Filter::default() };
        for folder in context.home.damaged_databases() {
            ui.note(&format!(
                "a damaged database was set aside in {}; its tasks are not listed",
                folder.display()
            ));
        }
        if ui.wants_json() {
            ui.json_array(store.tasks(&filter))?;
            return Ok(Exit::Success);
        }
        let rows: Vec<_> =
            store.tasks(&filter).map(|task| task.map(|task| row(&task))).collect::<Result<_, _>>()?;
        match rows.is_empty() {
            true => ui.note("no tasks; `midwatch add \"PROMPT\"` queues one"),
            false => ui.table(&["ID", "STATE", "COST", "TITLE", ""], rows),
        }
        match context.client().status().ok().flatten() {
            Some(status) => status.paused.iter().for_each(|why| ui.note(&format!("paused {why}"))),
            None if store.needs_supervisor()? => {
                ui.note("the supervisor is stopped; `midwatch daemon start` lets work go on")
            }
            None => {}
        }
        Ok(Exit::Success)
    }
}

fn row(task: &Task) -> Vec<Line> {
    let due = task.due_at.map(|due| format!("until {}", view::local_time(due)));
    let facts: Vec<_> =
        [due, task.branch.clone(), task.reason.as_deref().map(|reason| one_line(reason, 100))]
            .into_iter()
            .flatten()
            .collect();
    let flagged = if task.flags.is_empty() { "" } else { " (flagged)" };
    let detail = Line::new(DIM, facts.join(": ")).and(WARN, flagged);
    vec![
        Line::plain(task.id),
        view::state(task),
        Line::plain(view::cost(task)),
        Line::plain(one_line(&task.title, 48)),
        detail,
    ]
}
