//! Work that runs in this process: the task's turns, and the person's own shell lines.

use std::cell::Cell;
use std::collections::HashMap;

use async_trait::async_trait;
use midwatch_agent::fenced;
use midwatch_config::{McpSettings, TaskOptions, project_root};
use midwatch_isolation::{Command, Sandbox};
use midwatch_protocol::{
    Answer, Changes, Decision, Event, Op, Question, Review, Speaker, State, Submission, Wanted,
};
use midwatch_queue::Store;
use tokio::sync::oneshot;

use super::adjusting::PLAN_RULE;
use super::driver::Driver;
use super::{Message, Order, Update};
use crate::{Draft, Error, Foreground, Mode, Observer, Preparer, Result, block_on};

const INTERRUPTED: &str = "The user interrupted the work here. Calls without a result were dropped.";

impl Driver {
    pub fn begin(&self, prompt: String) -> Result<()> {
        self.start_working();
        // Most messages ask for no change, so checks wait for a goal.
        let none = Some(String::new());
        let unchecked =
            TaskOptions { verify: none.clone(), goal_model: none.clone(), agent: none, ..Default::default() };
        let submission =
            self.submission(prompt, self.options.borrow().clone().or(&unchecked), Mode::Foreground)?;
        self.run(Foreground::New(submission))
    }

    pub fn submission(&self, prompt: String, options: TaskOptions, mode: Mode) -> Result<Submission> {
        let mut preparer = Preparer::new(&self.home, self.outset.cwd.clone(), mode, None);
        let draft = Draft { wanted: Wanted::Prompt(prompt), options, attachments: Vec::new() };
        let mut task = preparer.task(draft, &HashMap::new())?;
        if let midwatch_protocol::Work::Agent(work) = &mut task.spec.work {
            work.permissions.ask.extend(self.standing.borrow().is_planning.then(|| PLAN_RULE.into()));
        }
        let (submission, notes) = preparer.finish(vec![task])?;
        notes.into_iter().for_each(|note| (self.tell)(Update::Note(note)));
        Ok(submission)
    }

    pub fn go_on(&self, answer: Answer) -> Result<()> {
        let id = self.id.get().ok_or_else(|| Error::input("nothing was asked"))?;
        if self.store()?.task(id)?.state == State::InProgress {
            return self.answer_in_queue(id, answer);
        }
        self.start_working();
        Sandbox::warm_up();
        let is_mail = self.store()?.open_question(id)?.is_none();
        let message = match answer {
            Answer::Reply { text } => Some(text),
            answer => self.apply(&Op::Answer { id, answer }).map(|()| None)?,
        };
        let unread = self.unread.replace(self.unread.get() + usize::from(is_mail));
        let ran = self.run(Foreground::Resume { id, message, changes: Box::default() });
        ran.inspect_err(|_| self.unread.set(unread))
    }

    /// What a custom command or a skill stands for.
    pub fn expanded(&self, text: String) -> Result<String> {
        if !text.trim_start().starts_with('/') {
            return Ok(text);
        }
        let library = self.home.library(project_root(&self.outset.cwd), &self.settings()?.settings);
        Ok(library.expand(&text).map_err(Error::Input)?.unwrap_or(text))
    }

    fn run(&self, foreground: Foreground) -> Result<()> {
        let was_interrupted = Cell::new(false);
        let (task, _) = foreground.run(&self.home, self.store()?, |id, _| {
            if self.id.replace(Some(id)).is_none() {
                self.complain(self.amend(Changes::default(), self.preface.take()));
            }
            self.complain(self.report());
            Company { driver: self, was_interrupted: &was_interrupted }
        })?;
        self.id.set(Some(task.id));
        match task.state {
            // A message came too late for the last turn.
            State::Pending if was_interrupted.get() => self.apply(&Op::Stop(task.id))?,
            State::Pending => {
                let again = Foreground::Resume { id: task.id, message: None, changes: Box::default() };
                return self.run(again).or_else(|_taken_by_a_worker| self.follow());
            }
            State::InProgress => return self.follow(),
            // Otherwise the rest of the turn's calls would run before the next message is read.
            State::Cancelled if was_interrupted.get() => self.remark(INTERRUPTED.into())?,
            _ => {}
        }
        // The person was there, so the morning's report need not tell them.
        if task.state.has_ended() && task.branch.is_none() && task.flags.is_empty() {
            self.apply(&Op::Decide { id: task.id, decision: Decision::new(Review::Seen) })?;
        }
        self.look()
    }

    pub fn run_shell(&self, line: &str) -> Result<()> {
        if self.is_working.get() {
            return Err(Error::input("a shell line has to wait until the task has stopped"));
        }
        self.start_working();
        let mut env = self.home.env.0.clone();
        env.extend(
            self.standing.borrow().is_local_only.then(|| (midwatch_config::LOCAL_ONLY.into(), "1".into())),
        );
        let command = Command::shell(line).cwd(&self.outset.cwd).env(env).timeout(None);
        let interrupted = async {
            let mut inbox = self.inbox.lock().await;
            while let Some(message) = inbox.recv().await {
                match message {
                    Message::Order(Order::Interrupt) => break,
                    Message::Order(order) => self.deferred.borrow_mut().push_back(order),
                    _ => {}
                }
            }
        };
        let output = block_on(async {
            let shell = Sandbox::unconfined()?;
            let output =
                tokio::select! { output = shell.run(&command) => Some(output), () = interrupted => None };
            shell.close().await;
            output.transpose()
        });
        self.is_working.set(false);
        (self.tell)(Update::Rested(None));
        let Some(output) = output?? else {
            (self.tell)(Update::Printed { text: String::new(), failure: Some("interrupted".into()) });
            return Ok(());
        };
        let said =
            format!("The user ran `{line}` ({}).\n\n{}", output.exit, fenced("its output", &output.text));
        let failure = (!output.exit.success()).then(|| output.exit.to_string());
        (self.tell)(Update::Printed { text: output.text, failure });
        if self.standing.borrow().is_queued { Ok(()) } else { self.remark(self.home.masked(&said)) }
    }

    /// Tells the model something at its next turn, without asking for one.
    fn remark(&self, text: String) -> Result<()> {
        self.amend(Changes::default(), vec![Event::User { text, from: Speaker::Midwatch }])
    }

    fn complain(&self, result: Result<()>) {
        result.unwrap_or_else(|error| (self.tell)(Update::Problem(error.to_string())));
    }

    /// On the runner's own thread, so the task cannot end between the look and the write.
    fn steer(&self, answer: Answer) -> Result<()> {
        match (self.answer.take(), self.id.get()) {
            (Some(waiting), _) => drop(waiting.send(answer)),
            (None, Some(id)) => {
                self.apply(&Op::Answer { id, answer }).map(|()| self.unread.update(|count| count + 1))?
            }
            (None, None) => {}
        }
        Ok(())
    }
}

/// The person, as the runner sees them.
struct Company<'a> {
    driver: &'a Driver,
    was_interrupted: &'a Cell<bool>,
}

#[async_trait(?Send)]
impl Observer for Company<'_> {
    fn changed(&self, _: &Store) {
        // A store that cannot be read cannot be written either, and that ends the run with the cause.
        drop(self.driver.catch_up());
    }

    fn delta(&self, text: &str) {
        (self.driver.tell)(Update::Delta(text.into()));
    }

    async fn ask(&self, question: &Question) -> Option<Answer> {
        let (_alone, (answer, answered)) = (self.driver.one_question.lock().await, oneshot::channel());
        self.driver.answer.replace(Some(answer));
        (self.driver.tell)(Update::Asked(question.clone()));
        answered.await.ok()
    }

    async fn accompany(&self) {
        let (driver, mut inbox) = (self.driver, self.driver.inbox.lock().await);
        driver.answer.borrow_mut().take_if(|left_over| left_over.is_closed());
        while let Some(message) = inbox.recv().await {
            let Message::Order(order) = message else { continue };
            match order {
                Order::Say(text) => driver
                    .complain(driver.expanded(text).and_then(|text| driver.steer(Answer::Reply { text }))),
                Order::Answer(answer) => driver.complain(driver.steer(answer)),
                Order::Interrupt => break,
                Order::HandOver(_) => return driver.deferred.borrow_mut().push_back(order),
                order => {
                    (driver.tell)(Update::Note("that waits until the work in hand has stopped".into()));
                    driver.deferred.borrow_mut().push_back(order);
                }
            }
        }
        self.was_interrupted.set(true);
    }

    fn servers(&self) -> &[(String, McpSettings)] {
        &self.driver.outset.servers
    }
}
