//! The thread behind a conversation: what it knows, and which order leads where.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;

use jiff::Timestamp;
use midwatch_agent::PLANNING;
use midwatch_config::{Loaded, TaskOptions, project_root};
use midwatch_protocol::{Answer, Event, Op, Speaker, TaskId};
use midwatch_queue::Store;
use tokio::sync::{Mutex, mpsc, oneshot};

use super::{Message, Order, Outset, Standing, Update};
use crate::remote::resolve_model;
use crate::{Error, Home, Result, block_on, ops};

pub struct Driver {
    pub home: Home,
    pub outset: Outset,
    pub tell: Box<dyn Fn(Update)>,
    pub inbox: Mutex<mpsc::UnboundedReceiver<Message>>,
    pub own: mpsc::WeakUnboundedSender<Message>,
    /// Orders that came during work, and wait for its end.
    pub deferred: RefCell<VecDeque<Order>>,
    pub id: Cell<Option<TaskId>>,
    pub standing: RefCell<Standing>,
    /// The options and first events of a task that does not exist yet.
    pub options: RefCell<TaskOptions>,
    pub preface: RefCell<Vec<Event>>,
    /// The last journal entry that was passed on, and the one at which the task last came to rest.
    pub shown: Cell<i64>,
    pub rested_at: Cell<Option<i64>>,
    /// Messages said here that the journal does not have yet.
    pub unread: Cell<usize>,
    pub answer: RefCell<Option<oneshot::Sender<Answer>>>,
    pub one_question: Mutex<()>,
    pub is_working: Cell<bool>,
    pub is_following: Cell<bool>,
    store: OnceCell<Store>,
}

impl Driver {
    pub fn new(
        home: Home,
        outset: Outset,
        tell: Box<dyn Fn(Update)>,
        inbox: mpsc::UnboundedReceiver<Message>,
        own: mpsc::WeakUnboundedSender<Message>,
    ) -> Self {
        Self {
            options: outset.options.clone().into(),
            home,
            outset,
            tell,
            inbox: inbox.into(),
            own,
            deferred: RefCell::default(),
            id: Cell::default(),
            standing: RefCell::default(),
            preface: RefCell::default(),
            shown: Cell::default(),
            rested_at: Cell::default(),
            unread: Cell::default(),
            answer: RefCell::default(),
            one_question: Mutex::default(),
            is_working: Cell::default(),
            is_following: Cell::default(),
            store: OnceCell::new(),
        }
    }

    pub fn serve(mut self) {
        // Whatever is wrong here is reported with the first message.
        drop(self.take_stock());
        loop {
            let deferred = self.deferred.get_mut().pop_front().map(Message::Order);
            let Some(message) = deferred.or_else(|| self.inbox.get_mut().blocking_recv()) else { return };
            if let Err(error) = self.handle(message) {
                (self.tell)(Update::Problem(error.to_string()));
                if !self.is_following.get() && self.is_working.replace(false) {
                    (self.tell)(Update::Rested(None));
                }
            }
        }
    }

    fn handle(&self, message: Message) -> Result<()> {
        match message {
            Message::Order(order) => self.obey(order),
            Message::Look => self.look(),
            Message::Delta(text) => {
                (self.tell)(Update::Delta(text));
                Ok(())
            }
            Message::Lost(why) => {
                self.is_following.set(false);
                Err(Error::Failed(why))
            }
        }
    }

    fn obey(&self, order: Order) -> Result<()> {
        let queued = self.id.get().filter(|_| self.standing.borrow().is_queued);
        match (order, queued) {
            (Order::Say(text), _) if self.id.get().is_none() => self.begin(text),
            (Order::Say(text), _) => self.obey(Order::Answer(Answer::Reply { text: self.expanded(text)? })),
            (Order::Answer(answer), Some(id)) => self.answer_in_queue(id, answer),
            (Order::Answer(answer), None) => self.go_on(answer),
            (Order::Interrupt, Some(id)) => self.apply_in_queue(Op::Stop(id)),
            (Order::Interrupt, None) => Ok(()),
            (Order::Shell(line), _) => self.run_shell(&line),
            (Order::Open { id, latest, leave_in_queue }, _) => self.open(id, latest, leave_in_queue),
            (Order::Change(options), _) => self.change(*options),
            (_, Some(id)) => Err(Error::Input(format!(
                "task {id} belongs to the queue; once it has stopped, `/resume {id}` takes it up here"
            ))),
            (Order::Plan(is_on), None) => self.plan(is_on),
            (Order::Goal(text), None) => {
                self.goal(text.is_some())?;
                text.map_or(Ok(()), |text| self.obey(Order::Say(text)))
            }
            (Order::Compact, None) => self.compact(),
            (Order::HandOver(text), None) => self.hand_over(text),
        }
    }

    pub fn store(&self) -> Result<&Store> {
        match self.store.get() {
            Some(store) => Ok(store),
            None => self.home.open_store().map(|store| self.store.get_or_init(|| store)),
        }
    }

    pub fn settings(&self) -> Result<Loaded> {
        match &self.standing.borrow().task {
            Some(task) => self.home.settings(Some(&task.project)),
            None => self.home.settings(Some(project_root(&self.outset.cwd))),
        }
    }

    /// Applies an op that no supervisor needs to hear of.
    pub fn apply(&self, op: &Op) -> Result<()> {
        let (store, secrets) = (self.store()?, self.home.split_env_leniently().1);
        store.write(|| ops::apply(store, op, &self.home.person(), &secrets, Timestamp::now()))?;
        Ok(())
    }

    pub fn start_working(&self) {
        if !self.is_working.replace(true) {
            (self.tell)(Update::Working);
        }
    }

    /// Works out the model and limits in force, and says how things stand.
    pub fn take_stock(&self) -> Result<()> {
        let settings = self.settings()?.settings;
        let catalog = self.home.catalog(&settings);
        let defaults = settings.defaults.clone().or(&midwatch_config::Settings::built_in_task_options());
        let (model, effort, budget, has_goal, is_local_only) = match self.id.get() {
            Some(id) => self.store()?.spec(id)?.agent().map_or_else(Default::default, |work| {
                (
                    Some(work.model.clone()),
                    work.effort,
                    Some(work.budget),
                    work.goal_model.is_some(),
                    work.local_only,
                )
            }),
            None => {
                let own = self.options.borrow().clone();
                let model = own.model.or(settings.model.clone());
                let model = model.or_else(|| block_on(catalog.default_model()).ok()?.ok());
                let has_goal = own.goal_model.is_some_and(|name| !name.is_empty());
                let is_local_only = [own.local_only, defaults.local_only].contains(&Some(true));
                (
                    model,
                    own.effort.or(defaults.effort),
                    own.budget.or(defaults.budget),
                    has_goal,
                    is_local_only,
                )
            }
        };
        let known = model.as_ref().and_then(|name| resolve_model(&self.home, &catalog, name).ok());
        let window = known.as_ref().map(|model| model.context_window);
        let model = known.map(|model| model.name).or(model);
        self.standing.replace(Standing {
            model,
            effort,
            budget,
            has_goal,
            is_local_only,
            window,
            ..self.standing.take()
        });
        self.report()
    }

    pub fn report(&self) -> Result<()> {
        let task = self.id.get().map(|id| Ok::<_, Error>(self.store()?.task_even_if_removed(id)?));
        self.standing.borrow_mut().task = task.transpose()?;
        (self.tell)(Update::Standing(self.standing.borrow().clone().into()));
        Ok(())
    }

    /// Passes on what the journal has gained.
    pub fn catch_up(&self) -> Result<()> {
        let Some(id) = self.id.get() else { return Ok(()) };
        let mut has_moved = false;
        for entry in self.store()?.journal(id, self.shown.get()) {
            let entry = entry?;
            self.shown.set(entry.seq);
            has_moved |= self.take_in(&entry.event);
            match entry.event {
                // The prompt comes wrapped in context that is meant for the model.
                Event::User { from: Speaker::Task, .. } => {}
                Event::User { from: Speaker::Person, .. } if self.unread.get() > 0 => {
                    self.unread.update(|count| count - 1)
                }
                event => (self.tell)(Update::Event(event)),
            }
        }
        if has_moved { self.report() } else { Ok(()) }
    }

    /// Returns whether the event changes how things stand.
    pub fn take_in(&self, event: &Event) -> bool {
        let mut standing = self.standing.borrow_mut();
        match event {
            Event::Turn(turn) => {
                standing.used =
                    turn.usage.map_or(standing.used, |used| used.input_tokens + used.output_tokens)
            }
            Event::WindowLearned { tokens, .. } => standing.window = Some(*tokens),
            Event::Kept { key, value } if key == PLANNING => standing.is_planning = !value.is_empty(),
            other => return matches!(other.innermost(), Event::Turn(_) | Event::Started { .. }),
        }
        true
    }

    /// Passes on the journal, and says so if the task has set to work or come to rest.
    pub fn look(&self) -> Result<()> {
        let (Some(id), store) = (self.id.get(), self.store()?) else { return Ok(()) };
        // The task is read first, so that no entry written before it ended is missed.
        let task = store.task_even_if_removed(id)?;
        self.catch_up()?;
        if !task.is_settled() {
            self.start_working();
        } else if self.is_working.replace(false)
            | (self.rested_at.replace(Some(self.shown.get())) != Some(self.shown.get()))
        {
            self.report()?;
            (self.tell)(Update::Rested(Some(task.into())));
            store.open_question(id)?.into_iter().for_each(|question| (self.tell)(Update::Asked(question)));
        }
        Ok(())
    }
}
