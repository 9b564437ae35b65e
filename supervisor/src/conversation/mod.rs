//! A conversation that a person takes part in, from the chat or an editor: orders in, updates out.
//!
//! It is one task. Each message takes it up in this process, as `run --resume` does, so it has the same loop,
//! sandbox, gate and journal. A task that belongs to the queue is followed through the supervisor instead.

mod adjusting;
mod driver;
mod following;
mod running;

use std::path::PathBuf;
use std::thread::JoinHandle;

use midwatch_config::{McpSettings, TaskOptions};
use midwatch_protocol::{Answer, Effort, Event, Question, Task, TaskId, Usd};
use tokio::sync::mpsc;

use crate::Home;

/// What a new conversation begins with.
#[derive(Debug, Clone, Default)]
pub struct Outset {
    pub cwd: PathBuf,
    pub options: TaskOptions,
    /// MCP servers beside those of the settings. They are never stored, since they may hold keys.
    pub servers: Vec<(String, McpSettings)>,
}

#[derive(Debug)]
pub enum Order {
    /// Begins or continues the work, steers it, or answers its question.
    Say(String),
    Answer(Answer),
    Interrupt,
    /// The person's own command, outside the sandbox. The model is told what it printed.
    Shell(String),
    /// Makes a task this conversation, and replays the `latest` entries of its journal.
    Open {
        id: TaskId,
        latest: i64,
        leave_in_queue: bool,
    },
    Change(Box<TaskOptions>),
    /// While it is on, only tools that look run, and leaving it takes the person's approval.
    Plan(bool),
    /// Says this, and from here on holds each answer to the verify command and a goal check. `None` ends that.
    Goal(Option<String>),
    /// The history is summarised before the next turn.
    Compact,
    /// Gives the conversation to the queue, with a last message unless that is empty.
    HandOver(String),
}

#[derive(Debug)]
pub enum Update {
    Standing(Box<Standing>),
    /// From the journal. What was said through this conversation does not come back.
    Event(Event),
    /// Live text, which the next turn's event replaces.
    Delta(String),
    Asked(Question),
    /// The replay that [`Order::Open`] asked for is over.
    Opened,
    Working,
    /// Nothing more happens until someone acts. There is no task after a shell line or a problem.
    Rested(Option<Box<Task>>),
    /// What a shell line printed.
    Printed {
        text: String,
        failure: Option<String>,
    },
    Note(String),
    /// Why an order was not carried out.
    Problem(String),
}

#[derive(Debug, Clone, Default)]
pub struct Standing {
    /// `None` until the first message.
    pub task: Option<Task>,
    pub model: Option<String>,
    pub effort: Option<Effort>,
    pub budget: Option<Usd>,
    /// The tokens of the latest request and its reply, and how many the model can hold.
    pub used: u64,
    pub window: Option<u64>,
    pub is_planning: bool,
    pub has_goal: bool,
    pub is_local_only: bool,
    pub is_queued: bool,
}

enum Message {
    Order(Order),
    /// The rest come from following the supervisor.
    Look,
    Delta(String),
    Lost(String),
}

/// Dropping it interrupts work that runs in this process, and waits until that is put away.
pub struct Conversation {
    messages: Option<mpsc::UnboundedSender<Message>>,
    thread: Option<JoinHandle<()>>,
}

impl Conversation {
    /// `tell` is called from another thread.
    pub fn start(home: &Home, outset: Outset, tell: impl Fn(Update) + Send + 'static) -> Self {
        let (messages, inbox) = mpsc::unbounded_channel();
        let (home, own) = (home.clone(), messages.downgrade());
        // The loop needs as much stack as it has on a main thread.
        let thread = std::thread::Builder::new().stack_size(8 << 20);
        let thread =
            thread.spawn(move || driver::Driver::new(home, outset, Box::new(tell), inbox, own).serve());
        Self { messages: Some(messages), thread: thread.ok() }
    }

    pub fn order(&self, order: Order) {
        drop(self.messages.as_ref().map(|messages| messages.send(Message::Order(order))));
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        self.messages = None;
        self.thread.take().map(JoinHandle::join);
    }
}
