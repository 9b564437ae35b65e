//! Changing a conversation between its turns.

use midwatch_agent::{COMPACT, PLANNING};
use midwatch_config::{TaskOptions, project_root};
use midwatch_protocol::{Changes, Event, Op};

use super::Update;
use super::driver::Driver;
use crate::remote::resolve_model;
use crate::{Error, Mode, Preparer, Result};

/// As an `ask` rule, it keeps a model from leaving plan mode by itself.
pub const PLAN_RULE: &str = "plan_end";

impl Driver {
    /// The events are kept for later if there is no task yet. They are not passed on as updates.
    pub fn amend(&self, changes: Changes, events: Vec<Event>) -> Result<()> {
        self.catch_up()?;
        events.iter().for_each(|event| _ = self.take_in(event));
        let Some(id) = self.id.get() else {
            self.preface.borrow_mut().extend(events);
            return Ok(());
        };
        let count = events.len() as i64;
        if count > 0 || changes != Changes::default() {
            self.apply(&Op::Amend { id, changes, events })?;
        }
        self.shown.update(|seq| seq + count);
        Ok(())
    }

    pub fn change(&self, options: TaskOptions) -> Result<()> {
        if let Some(name) = &options.model {
            let settings = self.settings()?.settings;
            resolve_model(&self.home, &self.home.catalog(&settings), name).map_err(Error::input)?;
        }
        let Some(id) = self.id.get() else {
            self.options.replace(options.or(&self.options.take()));
            return self.take_stock();
        };
        let (spec, is_queued) = (self.store()?.spec(id)?, self.standing.borrow().is_queued);
        let is_renaming = options == TaskOptions { title: options.title.clone(), ..Default::default() };
        let changes = Preparer::new(&self.home, self.outset.cwd.clone(), Mode::Foreground, None)
            .changes(&spec, options, None)?;
        if is_queued && !is_renaming {
            self.apply_in_queue(Op::Edit { id, changes })?;
        } else {
            let models = spec.agent().map(|work| work.model.clone()).zip(changes.model.clone());
            let moved =
                models.map(|(from, to)| Event::ModelChanged { from, to, why: "the user chose it".into() });
            self.amend(changes, Vec::from_iter(moved))?;
        }
        (self.tell)(Update::Note(
            if is_renaming { "renamed" } else { "changed, from your next message on" }.into(),
        ));
        self.take_stock()
    }

    pub fn plan(&self, is_on: bool) -> Result<()> {
        let (value, text) = match is_on {
            true => (
                "on",
                "The user turned plan mode on: only tools that look will run. Work out a plan, then offer it with tool_call plan_end {plan}.",
            ),
            false => ("", "The user turned plan mode off."),
        };
        let events = vec![
            Event::Kept { key: PLANNING.into(), value: value.into() },
            Event::User { text: text.into(), from: midwatch_protocol::Speaker::Midwatch },
        ];
        self.amend(Changes { ask: is_on.then(|| PLAN_RULE.into()), ..Changes::default() }, events)?;
        self.report()
    }

    pub fn goal(&self, is_on: bool) -> Result<()> {
        if is_on && !project_root(&self.outset.cwd).join(".git").exists() {
            return Err(Error::input("a goal check needs a git repository"));
        }
        let checks = self.checks()?;
        let judge =
            checks.goal_model.filter(|name| !name.is_empty()).or(self.standing.borrow().model.clone());
        let [verify, goal_model] =
            [checks.verify, judge].map(|value| if is_on { value } else { Some(String::new()) });
        self.options.replace(TaskOptions {
            verify: verify.clone(),
            goal_model: goal_model.clone(),
            ..self.options.take()
        });
        self.amend(Changes { verify, goal_model, ..Changes::default() }, Vec::new())?;
        self.take_stock()
    }

    /// The verify command and goal model that the task has, or else would have in the queue.
    pub fn checks(&self) -> Result<TaskOptions> {
        let mut checks = self.outset.options.clone().or(&self.settings()?.settings.defaults);
        if let Some(id) = self.id.get() {
            checks.verify =
                self.store()?.spec(id)?.agent().and_then(|work| work.verify.clone()).or(checks.verify);
        }
        Ok(checks)
    }

    pub fn compact(&self) -> Result<()> {
        if self.standing.borrow().task.as_ref().is_none_or(|task| task.turns == 0) {
            return Err(Error::input("there is nothing to summarise yet"));
        }
        self.amend(Changes::default(), vec![Event::Kept { key: COMPACT.into(), value: "asked".into() }])?;
        (self.tell)(Update::Note("the conversation so far is summarised before your next message".into()));
        Ok(())
    }
}
