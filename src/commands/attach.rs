use std::io::IsTerminal;

use midwatch_protocol::{Hold, Op, Task, TaskId};
use midwatch_supervisor::{Client, Home, Result};

use crate::context::Context;
use crate::exit::Exit;
use crate::follow::{Reader, Showing};
use crate::tui::chat;
use crate::view;

#[derive(clap::Args)]
pub struct Attach {
    id: TaskId,
}

impl Attach {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (id, store) = (self.id, context.store()?);
        store.task(id)?;
        if crate::tui::terminal::is_present() && !context.ui.wants_json() {
            return chat::run(context, Default::default(), chat::Start::Attach(id));
        }
        let typing = std::io::stdin().is_terminal();
        if typing {
            context.ui.note(
                "type a line to steer or answer (y or n for an approval); Ctrl-C leaves the task running",
            );
            let home = context.home.clone();
            std::thread::spawn(move || {
                for line in std::io::stdin().lines().map_while(Result::ok) {
                    send(&home, id, &line).unwrap_or_else(|error| crate::ui::error(&error.to_string()));
                }
            });
        }
        let is_over =
            |task: &Task| task.is_settled() && !(typing && task.waiting_for == Some(Hold::Question));
        let task = Reader::new(context.ui, id, 0, Showing::Result { full: false })
            .follow(context, &store, is_over)?;
        context.ui.progress(&view::summary(&task));
        Ok(Exit::of(&task))
    }
}

fn send(home: &Home, id: TaskId, line: &str) -> Result<()> {
    let asked = home.open_store()?.open_question(id)?.map(|question| question.kind);
    if let Some(answer) = super::answer::from_typed(line, asked) {
        Client::new(home).apply(Op::Answer { id, answer })?;
    }
    Ok(())
}
