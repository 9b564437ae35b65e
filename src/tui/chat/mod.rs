//! The chat: a view of one [`Conversation`], below the terminal's own scrollback.

mod commands;
mod history;
mod input;
mod keyboard;
mod live;
mod markdown;
mod menu;
mod screen;
mod slash;
mod transcript;
mod vi;

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use midwatch_agent::Library;
use midwatch_config::{TaskOptions, project_root};
use midwatch_protocol::{Event, QuestionKind, TaskId};
use midwatch_supervisor::conversation::{Conversation, Order, Outset, Standing, Update};
use midwatch_supervisor::{Error, Result};
use ratatui::crossterm::event::Event as Typing;
use ratatui::text::{Line, Span};

use self::history::History;
use self::input::Input;
use self::keyboard::{Action, BINDINGS};
use self::menu::{Choice, Menu, Of};
use self::screen::Screen;
use self::transcript::Transcript;
use self::vi::Vi;
use super::keys::Keymap;
use super::terminal::{self, Layout, Terminal, Typed};
use super::text;
use super::theme::Theme;
use crate::context::Context;
use crate::exit::Exit;

/// How much of a task's journal is shown when it is opened.
const REPLAYED: i64 = 1000;
const SPINNER_STEP: Duration = Duration::from_millis(100);
/// The most time that updates may take before they are drawn.
const FRAME: Duration = Duration::from_millis(30);

#[derive(Clone, Copy)]
pub enum Start {
    New,
    Resume(TaskId),
    /// The task stays in the queue.
    Attach(TaskId),
}

enum Message {
    /// `None` when it is time to end.
    Terminal(Option<Typed>),
    /// With the number of its conversation, since an earlier one may still be heard from.
    Update(u64, Box<Update>),
    Files(Vec<Choice>),
}

struct Chat<'a> {
    context: &'a Context<'a>,
    outset: Outset,
    terminal: Terminal,
    screen: Screen,
    keys: Keymap<Action>,
    messages: mpsc::Sender<Message>,
    conversation: Option<Conversation>,
    number: u64,
    standing: Standing,
    transcript: Transcript,
    /// The reply that is being written.
    stream: String,
    working_since: Option<Instant>,
    question: Option<QuestionKind>,
    input: Input,
    vi: Option<Vi>,
    history: History,
    menu: Option<Menu>,
    /// Both are looked for when first needed, and again after work that could change them.
    files: Option<Rc<[Choice]>>,
    library: OnceCell<Rc<Library>>,
    /// Shown in the footer until the next key.
    hint: Option<String>,
    is_over: bool,
}

pub fn run(context: &Context, options: TaskOptions, start: Start) -> Result<Exit> {
    let cwd = context.cwd()?;
    let loaded = context.home.settings(Some(project_root(&cwd)))?;
    let (settings, (messages, inbox)) = (&loaded.settings, mpsc::channel());
    let (theme, keys) =
        (Theme::chosen(&settings.tui, &context.home.env)?, Keymap::new("chat", BINDINGS, &settings.tui)?);
    // The theme has the say on colour, and has heeded NO_COLOR.
    ratatui::crossterm::style::force_color_output(true);
    let mut chat = Chat {
        context,
        standing: Standing { model: options.model.clone().or(settings.model.clone()), ..Standing::default() },
        outset: Outset { cwd, options, servers: Vec::new() },
        terminal: Terminal::open(Layout::Inline)?,
        screen: Screen::default(),
        transcript: Transcript::new(theme, screen::size().0, keys.key(Action::Unfold)),
        keys,
        messages: messages.clone(),
        conversation: None,
        number: 0,
        stream: String::new(),
        working_since: None,
        question: None,
        input: Input::default(),
        vi: settings.tui.vi.then(Vi::default),
        history: History::new(context.home),
        menu: None,
        files: None,
        library: OnceCell::new(),
        hint: None,
        is_over: false,
    };
    terminal::listen(move |typed| drop(messages.send(Message::Terminal(typed))));
    chat.greet();
    chat.draw()?;
    chat.begin_anew();
    match start {
        Start::New => {}
        Start::Resume(id) => chat.open(id, false),
        Start::Attach(id) => chat.open(id, true),
    }
    while !chat.is_over {
        let first = match chat.working_since.is_some() && chat.question.is_none() {
            true => inbox.recv_timeout(SPINNER_STEP).ok(),
            false => inbox.recv().ok(),
        };
        let (began, mut next) = (Instant::now(), first);
        while let Some(message) = next {
            chat.take(message);
            next = (began.elapsed() < FRAME && !chat.is_over).then(|| inbox.try_recv().ok()).flatten();
        }
        chat.draw()?;
    }
    chat.leave()
}

fn cannot_draw(cause: std::io::Error) -> Error {
    Error::io("draw on the terminal")(cause)
}

impl Chat<'_> {
    fn greet(&mut self) {
        let theme = &self.transcript.theme;
        let home = self.context.home.env.get("HOME").and_then(|home| self.outset.cwd.strip_prefix(home).ok());
        let folder = home.map_or(self.outset.cwd.clone(), |rest| std::path::Path::new("~").join(rest));
        let about = format!(" {} · {}", env!("CARGO_PKG_VERSION"), folder.display());
        let lines = text::lines([Span::styled("midwatch", theme.accent), Span::styled(about, theme.muted)]);
        self.transcript.block("☾ ", theme.warn, &lines);
    }

    /// Ends the conversation in hand, if any, and starts an empty one.
    fn begin_anew(&mut self) {
        if self.conversation.take().is_some() {
            self.standing = Standing { model: self.standing.model.take(), ..Standing::default() };
        }
        self.come_to_rest();
        self.transcript.open.clear();
        self.number += 1;
        let (messages, number) = (self.messages.clone(), self.number);
        let tell = move |update| drop(messages.send(Message::Update(number, Box::new(update))));
        self.conversation = Some(Conversation::start(self.context.home, self.outset.clone(), tell));
    }

    fn open(&mut self, id: TaskId, leave_in_queue: bool) {
        self.order(Order::Open { id, latest: REPLAYED, leave_in_queue });
    }

    fn order(&self, order: Order) {
        if let Some(conversation) = &self.conversation {
            conversation.order(order);
        }
    }

    fn library(&self) -> Rc<Library> {
        let (home, project) = (self.context.home, project_root(&self.outset.cwd));
        let find = || home.library(project, &self.settings().unwrap_or_default()).into();
        Rc::clone(self.library.get_or_init(find))
    }

    fn take(&mut self, message: Message) {
        match message {
            Message::Terminal(None) => self.is_over = true,
            Message::Terminal(Some(typed)) => {
                for event in &typed.events {
                    self.take_typing(event)
                        .unwrap_or_else(|error| self.transcript.problem(&error.to_string()));
                }
            }
            Message::Update(number, update) if number == self.number => self.update(*update),
            Message::Update(..) => {}
            Message::Files(files) => {
                self.files = Some(files.into());
                if self.menu.as_ref().is_some_and(|menu| menu.of == Of::Files) {
                    self.suggest();
                }
            }
        }
    }

    fn take_typing(&mut self, event: &Typing) -> Result<()> {
        match event {
            _ if self.is_over => {}
            Typing::Key(key) => self.press(*key)?,
            Typing::Paste(text) => {
                self.menu = None;
                self.input.paste(text).map_err(Error::input)?;
            }
            Typing::Resize(..) => {
                self.transcript.width = screen::size().0;
                self.screen.forget();
            }
            _ => {}
        }
        Ok(())
    }

    fn update(&mut self, update: Update) {
        match update {
            Update::Standing(standing) => self.standing = *standing,
            Update::Event(event) => {
                match event {
                    Event::Turn(_) => self.stream.clear(),
                    Event::Answer { .. } => self.question = None,
                    _ => {}
                }
                self.transcript.event(&event);
            }
            Update::Delta(text) => self.stream += &text,
            Update::Asked(question) => {
                self.transcript.question(&question);
                self.question = Some(question.kind);
            }
            Update::Opened => {}
            Update::Working => (self.working_since, self.question) = (Some(Instant::now()), None),
            Update::Rested(task) => {
                self.come_to_rest();
                if task.as_ref().is_none_or(|task| task.state.has_ended()) {
                    self.transcript.open.clear();
                }
                task.iter().for_each(|task| self.transcript.rested(task, self.standing.is_queued));
            }
            Update::Printed { text, failure } => self.transcript.printed(&text, failure.as_deref()),
            Update::Note(note) => self.transcript.note(&note),
            Update::Problem(problem) => self.transcript.problem(&problem),
        }
    }

    fn come_to_rest(&mut self) {
        // What an interrupted reply had said so far stays on the screen.
        let unfinished = self.transcript.reply(&std::mem::take(&mut self.stream));
        self.transcript.fresh.extend(unfinished);
        (self.working_since, self.question, self.files) = (None, None, None);
        self.library.take();
    }

    fn draw(&mut self) -> Result<()> {
        let (width, height) = screen::size();
        self.transcript.width = width;
        let live = self.live(height);
        self.screen.draw(&std::mem::take(&mut self.transcript.fresh), &live).map_err(cannot_draw)
    }

    /// Prints what is finished, and leaves the cursor on an empty row below it.
    fn settle(&mut self) -> Result<()> {
        self.transcript.fresh.push(Line::default());
        self.screen.draw(&std::mem::take(&mut self.transcript.fresh), &[]).map_err(cannot_draw)
    }

    fn lend<T>(&mut self, work: impl FnOnce() -> T) -> Result<T> {
        self.settle()?;
        self.library.take();
        self.terminal.lend(work)
    }

    fn leave(mut self) -> Result<Exit> {
        self.conversation = None;
        if let Some(id) = self.standing.task.as_ref().map(|task| task.id) {
            let way_back = if self.standing.is_queued { "attach" } else { "chat --resume" };
            self.transcript.note(&format!("`midwatch {way_back} {id}` comes back to this"));
        }
        self.settle().map(|()| Exit::Success)
    }
}
