//! Opening a task, and conversations that belong to the queue.

use midwatch_protocol::{Answer, Changes, Event, Hold, Op, Response, Speaker, State, TaskId, Work};

use super::driver::Driver;
use super::{Message, Update};
use crate::{Client, Error, Mode, Result, locks};

impl Driver {
    pub fn open(&self, id: TaskId, latest: i64, leave_in_queue: bool) -> Result<()> {
        let store = self.store()?;
        locks::bury_the_dead(&self.home.paths, store)?;
        let (task, spec) = (store.task(id)?, store.spec(id)?);
        let is_queued = leave_in_queue
            || !task.is_settled()
            || spec.agent().is_none()
            || !matches!(spec.place, midwatch_protocol::Place::Here);
        // The person's commands and diffs would be of one project, and the model's work in another.
        if !is_queued && task.project != midwatch_config::project_root(&self.outset.cwd) {
            return Err(Error::Input(format!(
                "task {id} works in {}; resume it from there",
                task.project.display()
            )));
        }
        self.id.set(Some(id));
        self.standing.borrow_mut().is_queued = is_queued;
        self.report()?;
        let text = match spec.work {
            Work::Agent(work) => work.prompt,
            Work::Shell(line) => format!("!{line}"),
        };
        (self.tell)(Update::Event(Event::User { text, from: Speaker::Person }));
        let skipped = (store.journal_length(id)? - latest).max(0);
        if skipped > 0 {
            (self.tell)(Update::Note(format!("{skipped} earlier entries are in `midwatch logs {id}`")));
        }
        self.shown.set(skipped);
        self.take_stock()?;
        self.look()?;
        (self.tell)(Update::Opened);
        if is_queued && !task.state.has_ended() { self.follow() } else { Ok(()) }
    }

    /// From here on the task is the queue's, and the supervisor says when to look.
    pub fn follow(&self) -> Result<()> {
        self.standing.borrow_mut().is_queued = true;
        if let Some(id) = self.id.get().filter(|_| !self.is_following.replace(true)) {
            let (home, own) = (self.home.clone(), self.own.clone());
            let pass_on = move |message| own.upgrade().is_some_and(|own| own.send(message).is_ok());
            std::thread::spawn(move || {
                let followed = Client::new(&home).follow(&[id]).and_then(|mut changes| {
                    while pass_on(match changes.next_change()? {
                        Response::Delta { text, .. } => Message::Delta(text),
                        _ => Message::Look,
                    }) {}
                    Ok(())
                });
                followed.unwrap_or_else(|error| _ = pass_on(Message::Lost(error.to_string())));
            });
        }
        self.report()?;
        self.look()
    }

    pub fn apply_in_queue(&self, op: Op) -> Result<()> {
        let ids = Client::new(&self.home).apply(op)?;
        self.id.set(ids.first().copied());
        self.follow()
    }

    pub fn answer_in_queue(&self, id: TaskId, answer: Answer) -> Result<()> {
        let is_mail = matches!(answer, Answer::Reply { .. }) && self.store()?.open_question(id)?.is_none();
        Client::new(&self.home).apply(Op::Answer { id, answer })?;
        self.unread.update(|count| count + usize::from(is_mail));
        self.follow()
    }

    pub fn hand_over(&self, text: String) -> Result<()> {
        let task = self.id.get().map(|id| Ok::<_, Error>(self.store()?.task(id)?)).transpose()?;
        if text.is_empty() && task.as_ref().is_none_or(|task| task.state == State::Completed) {
            return Err(Error::input(
                "no work is under way; say what the queue should do, as in `/bg fix the tests`",
            ));
        }
        let place = match task {
            None if self.standing.borrow().is_planning => {
                return Err(Error::input("a new task cannot begin in plan mode; `/plan` turns that off"));
            }
            None => {
                let options = self.options.borrow().clone();
                self.apply_in_queue(Op::Submit(self.submission(text, options, Mode::Queued)?))?;
                "in a private checkout"
            }
            Some(task) => {
                let (id, text) = (task.id, self.expanded(text)?);
                self.amend(Changes { verify: self.checks()?.verify, ..Changes::default() }, Vec::new())?;
                match task.waiting_for {
                    _ if !text.is_empty() => self.answer_in_queue(id, Answer::Reply { text })?,
                    Some(Hold::Question) => self.follow()?,
                    _ => self.apply_in_queue(Op::Retry { id, changes: Changes::default() })?,
                }
                if self.store()?.spec(id)?.checkout().is_some() {
                    "in its checkout"
                } else {
                    "in this folder"
                }
            }
        };
        let id = self.id.get().unwrap_or_default();
        (self.tell)(Update::Note(format!(
            "task {id} is the queue's now, and works {place}. You can leave; `midwatch attach {id}` comes back to it"
        )));
        self.take_stock()
    }
}
