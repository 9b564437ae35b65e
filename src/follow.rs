//! Showing a journal as it grows.

use std::cell::Cell;

use midwatch_protocol::{Event, Response, Task, TaskId};
use midwatch_queue::Store;
use midwatch_supervisor::Result;

use crate::context::Context;
use crate::ui::Ui;
use crate::view;

#[derive(Clone, Copy, PartialEq)]
pub enum Showing {
    /// The journal is the command's result, on stdout.
    Result { full: bool },
    /// The journal is progress, on stderr. Only a shell task's own output goes to stdout.
    Progress,
    /// Progress even when JSON is wanted, since the result is something else.
    Aside,
}

pub struct Reader<'a> {
    ui: &'a Ui,
    id: TaskId,
    showing: Showing,
    shown: Cell<i64>,
}

impl<'a> Reader<'a> {
    pub fn new(ui: &'a Ui, id: TaskId, after: i64, showing: Showing) -> Self {
        Self { ui, id, showing, shown: after.into() }
    }

    /// Shows what has been added since the last call.
    pub fn catch_up(&self, store: &Store) -> Result<()> {
        for entry in store.journal(self.id, self.shown.get()).take_while(|_| !self.ui.is_closed()) {
            let entry = entry?;
            self.shown.set(entry.seq);
            match (&entry.event, self.showing) {
                _ if self.ui.wants_json() && self.showing != Showing::Aside => self.ui.json(&entry),
                (Event::Output { text }, _) => self.ui.text(text),
                (event, Showing::Result { full }) => {
                    view::narrate(event, full).iter().for_each(|line| self.ui.line(line))
                }
                // The last message is the result, which comes at the end.
                (Event::Turn(turn), _) if turn.calls.is_empty() => {}
                (event, _) => view::narrate(event, false).iter().for_each(|line| self.ui.progress(line)),
            }
        }
        self.ui.flush();
        Ok(())
    }

    /// Follows through the supervisor until `is_over` holds for the task, and returns it.
    pub fn follow(&self, context: &Context, store: &Store, is_over: impl Fn(&Task) -> bool) -> Result<Task> {
        let (client, mut subscription) = (context.client(), None);
        loop {
            // The task is read first, so that no entry written before it ended is missed.
            let task = store.task_even_if_removed(self.id)?;
            self.catch_up(store)?;
            if is_over(&task) || self.ui.is_closed() {
                return Ok(task);
            }
            let subscription = match &mut subscription {
                Some(subscription) => subscription,
                None => subscription.insert(client.follow(&[self.id])?),
            };
            if let Response::Delta { text, .. } = subscription.next_change()? {
                self.ui.tick(&text);
            }
        }
    }
}

/// The end of `run` and `add --wait`: the last message on stdout, and the verdict on stderr.
pub fn conclude(ui: &Ui, task: &Task) {
    if ui.wants_json() {
        return ui.json(&serde_json::json!({ "type": "result", "task": task }));
    }
    task.result.iter().filter(|text| !text.is_empty()).for_each(|text| ui.say(text));
    ui.progress(&view::summary(task));
}
