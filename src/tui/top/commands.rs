//! What each key does.

use midwatch_protocol::{Priority, TaskId, printable};
use midwatch_supervisor::{Error, Result};
use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use ratatui::style::Style;
use ratatui_textarea::TextArea;

use super::draw;
use super::scroll::Place;
use super::state::{Screen, Tab, Top};
use crate::board::Action;
use crate::tui::keys::Binding;
use crate::ui::{self, BUSY, WARN};

macro_rules! commands {
    ($($command:ident: $name:literal, $keys:literal, $about:literal;)+) => {
        #[derive(Debug, Clone, Copy, PartialEq)]
        pub enum Command {
            $($command,)+
        }

        pub const BINDINGS: &[Binding<Command>] = &[$((Command::$command, $name, $keys, $about),)+];
    };
}

commands! {
    Down: "down", "down j", "Next task, or scroll";
    Up: "up", "up k", "Previous task, or scroll";
    PageDown: "page_down", "pagedown space", "A page down";
    PageUp: "page_up", "pageup b", "A page up";
    First: "first", "home g", "To the start";
    Last: "last", "end G", "To the end, and follow a log";
    Next: "next", "tab", "Next lane, file of a diff, or task";
    Previous: "previous", "shift+tab", "Previous lane, file of a diff, or task";
    Search: "search", "/", "Search ids, titles, tags and branches";
    Zoom: "open", "enter", "Give the task the whole screen, or take it back";
    Log: "log", "l", "Show its log";
    Diff: "diff", "d", "Show its diff, with review comments";
    About: "about", "i", "Show its question, result and prompt in full";
    Night: "night", "w", "Show workers, spending, schedules and peers";
    Approve: "approve", "y", "Allow the call that it waits on";
    Deny: "deny", "n", "Refuse that call";
    Reply: "reply", "m", "Steer, answer or continue it";
    Stop: "stop", "s", "Stop it, keeping its work";
    Retry: "retry", "r", "Take it up again";
    Raise: "raise", "+ =", "Raise its priority";
    Lower: "lower", "-", "Lower its priority";
    Accept: "accept", "a", "Check its work on the target branch, and merge it";
    Fix: "fix", "f", "The same, and queue a task to mend a conflict or a red check";
    AcceptReady: "accept_ready", "A", "Accept all that the report calls ready";
    Reject: "reject", "x", "Turn its work down, or clear it if it has none";
    SendComments: "send_comments", "c", "Reply to it with the open review comments";
    Pause: "pause", "p", "Pause or resume the queue";
    Help: "help", "?", "Show these keys";
    Back: "back", "esc", "Back to the board";
    Quit: "quit", "q ctrl+c", "Leave; the work goes on";
}

/// A line being typed.
pub struct Prompt {
    pub label: String,
    pub text: TextArea<'static>,
    /// What the text is for; `None` for a search.
    action: Option<Action>,
}

impl Prompt {
    fn new(label: impl Into<String>, text: &str, action: Option<Action>) -> Self {
        let mut prompt = Self { label: label.into(), text: TextArea::default(), action };
        prompt.text.set_cursor_line_style(Style::new());
        prompt.text.insert_str(text);
        prompt
    }

    /// Asks for an action's words, starting from those that it has, so that a refusal loses none.
    pub fn again(action: Action) -> Option<Self> {
        let (label, text) = match &action {
            Action::Reply { id, text } => (format!("Reply to {id}"), Some(text)),
            Action::Deny { id, why, .. } => (format!("Deny {id}, why (optional)"), why.as_ref()),
            Action::Reject { id, why, .. } => (format!("Reject {id}, why (optional)"), why.as_ref()),
            _ => return None,
        };
        let text = text.cloned().unwrap_or_default();
        Some(Self::new(label, &text, Some(action)))
    }
}

impl Top<'_> {
    pub fn handle(&mut self, event: &Event) -> Result<()> {
        match (event, &mut self.prompt) {
            (Event::Key(key), _) if key.kind == KeyEventKind::Release => {}
            (Event::Key(key), Some(_)) => self.type_in(*key),
            (Event::Paste(text), Some(prompt)) => {
                prompt.text.insert_str(printable(&text.replace(['\r', '\n'], " ")));
            }
            (Event::Key(key), None) => {
                let Some(command) = self.keys.action(*key) else { return Ok(()) };
                self.message = None;
                let is_repeated = self.last_command.replace(command) == Some(command);
                return self.obey(command, is_repeated);
            }
            _ => {}
        }
        Ok(())
    }

    fn type_in(&mut self, key: KeyEvent) {
        let Some(mut prompt) = self.prompt.take() else { return };
        let is_cancelled = key.code == KeyCode::Esc
            || (key.code, key.modifiers) == (KeyCode::Char('c'), KeyModifiers::CONTROL);
        let is_open = !is_cancelled && key.code != KeyCode::Enter;
        if (key.code, key.modifiers) == (KeyCode::Char('u'), KeyModifiers::CONTROL) {
            prompt.text.delete_line_by_head();
        } else if is_open {
            prompt.text.input(key);
        }
        let words = if is_cancelled { String::new() } else { prompt.text.lines().join(" ") };
        match &mut prompt.action {
            None => {
                (self.search, self.cursor) = (words, 0);
                self.reload();
            }
            Some(_) if is_open || is_cancelled => self.message = None,
            Some(action) => {
                match action {
                    Action::Reply { text, .. } => *text = words,
                    Action::Deny { why, .. } | Action::Reject { why, .. } => *why = Some(words),
                    _ => {}
                }
                self.act(action.clone());
            }
        }
        self.prompt = is_open.then_some(prompt);
    }

    fn act(&mut self, action: Action) {
        if let Action::Accept { id, .. } | Action::Reject { id, .. } | Action::Dismiss { id } = action {
            self.judging = Some(id);
        }
        (self.actions_under_way, self.message) =
            (self.actions_under_way + 1, Some(ui::Line::new(BUSY, "working…")));
        self.feeds.act(action);
    }

    fn obey(&mut self, command: Command, is_repeated: bool) -> Result<()> {
        let page = if self.screen == Screen::Board { self.list_height } else { self.pane.height.into() };
        let page = page.saturating_sub(1).max(1) as isize;
        match command {
            Command::Down => return self.go(1),
            Command::Up => return self.go(-1),
            Command::PageDown => return self.go(page),
            Command::PageUp => return self.go(-page),
            Command::First => return self.go(isize::MIN),
            Command::Last => return self.go(isize::MAX),
            Command::Next | Command::Previous => return self.skip(command == Command::Next),
            Command::Search => {
                (self.screen, self.prompt) = (Screen::Board, Some(Prompt::new("Search", &self.search, None)))
            }
            Command::Zoom if self.screen == Screen::Board => self.screen = Screen::Task,
            Command::Log => self.show(Screen::Task, Tab::Log),
            Command::Diff => self.show(Screen::Task, Tab::Diff),
            Command::About => self.show(Screen::Task, Tab::About),
            Command::Night => self.show(Screen::Night, self.tab),
            Command::Help => self.show(Screen::Help, self.tab),
            Command::Back if self.screen == Screen::Board => {
                self.search.clear();
                self.reload();
            }
            Command::Back | Command::Zoom => self.screen = Screen::Board,
            Command::Quit if self.actions_under_way > 0 && !is_repeated => {
                self.message =
                    Some(ui::Line::new(WARN, "an action is under way; once more leaves all the same"))
            }
            Command::Quit => self.is_over = true,
            Command::Pause => {
                self.act(if self.store.is_paused()? { Action::Resume {} } else { Action::Pause {} })
            }
            Command::AcceptReady => {
                self.prompt = Some(Prompt::new(
                    "Enter merges all that is ready, in every repository",
                    "",
                    Some(Action::AcceptReady {}),
                ))
            }
            _ if matches!(self.screen, Screen::Night | Screen::Help) => {}
            _ => return self.act_on_task(command, is_repeated),
        }
        Ok(())
    }

    /// The key of what is shown already leads back to the board.
    fn show(&mut self, screen: Screen, tab: Tab) {
        let is_shown = (self.screen, self.tab) == (screen, tab);
        (self.screen, self.tab, self.place) =
            (if is_shown { Screen::Board } else { screen }, tab, Place::default());
    }

    /// By rows; the least and the greatest number go all the way.
    fn go(&mut self, rows: isize) -> Result<()> {
        let end = match rows {
            isize::MIN => Some(Place::default()),
            isize::MAX => Some(Place::END),
            _ => None,
        };
        match (self.screen, self.tab, &mut self.open, end) {
            (Screen::Board, ..) => self.select(self.cursor.saturating_add_signed(rows)),
            (Screen::Task, Tab::Log, Some(open), Some(end)) => open.log.jump(&self.store, &self.theme, end),
            (Screen::Task, Tab::Log, Some(open), None) => {
                open.log.scroll(&self.store, &self.theme, rows, self.pane)
            }
            _ => {
                let (from, rows) = end.map_or((self.place, rows), |end| (end, 0));
                self.place = from.moved(rows, &draw::text(self), self.pane);
                Ok(())
            }
        }
    }

    fn skip(&mut self, is_forward: bool) -> Result<()> {
        let nearest = |starts: &[usize], here: usize| match is_forward {
            true => starts.iter().find(|start| **start > here).copied(),
            false => starts.iter().rfind(|start| **start < here).copied(),
        };
        let reviewed = self.open.as_ref().and_then(|open| open.reviewed.as_ref());
        if let (Screen::Task, Tab::Diff, Some((_, reviewed))) = (self.screen, self.tab, reviewed)
            && !(is_forward && self.place.is_at_the_end(&reviewed.diff, self.pane))
            && let Some(line) = nearest(&reviewed.files, self.place.line)
        {
            self.place = Place::default();
            self.place.line = line;
            return Ok(());
        }
        if self.screen != Screen::Board {
            return self.select(self.cursor.saturating_add_signed(if is_forward { 1 } else { -1 }));
        }
        let begins_a_lane = |at: &usize| *at == 0 || self.lineup[at - 1].1 != self.lineup[*at].1;
        let lanes: Vec<_> = (0..self.lineup.len()).filter(begins_a_lane).collect();
        self.select(nearest(&lanes, self.cursor).unwrap_or(0))
    }

    fn act_on_task(&mut self, command: Command, is_repeated: bool) -> Result<()> {
        let open = self.open.as_ref().ok_or_else(|| Error::input("there is no task"))?;
        let (id, seen, task): (TaskId, _, _) =
            (open.detail.row.task.id, Some(open.detail.seen), &open.detail.row.task);
        let offers = |name| open.detail.actions.contains(&name);
        let step = |by| {
            Priority::ALL
                .get((task.priority as usize).wrapping_add_signed(by))
                .copied()
                .unwrap_or(task.priority)
        };
        let (name, action) = match command {
            Command::Approve => ("approve", Action::Approve { id, seen }),
            Command::Deny => ("deny", Action::Deny { id, seen, why: None }),
            Command::Reply => ("reply", Action::Reply { id, text: String::new() }),
            Command::SendComments => ("reply", Action::SendComments { id }),
            Command::Stop => ("stop", Action::Stop { id }),
            Command::Retry => ("retry", Action::Retry { id }),
            Command::Raise => ("prioritise", Action::Prioritise { id, priority: step(-1) }),
            Command::Lower => ("prioritise", Action::Prioritise { id, priority: step(1) }),
            Command::Accept | Command::Fix => {
                // The diff on the screen may be older than the rest.
                let seen = open.reviewed.as_ref().map(|(seen, _)| *seen).or(seen);
                ("accept", Action::Accept { id, seen, fix: command == Command::Fix })
            }
            Command::Reject if offers("dismiss") => ("dismiss", Action::Dismiss { id }),
            Command::Reject => ("reject", Action::Reject { id, seen, why: None }),
            _ => return Ok(()),
        };
        if !offers(name) {
            let standing = open.detail.row.standing.unstyled();
            return Err(Error::Input(format!("`{name}` is not for task {id} now ({})", standing.trim())));
        }
        match (Prompt::again(action.clone()), name) {
            (Some(prompt), _) => self.prompt = Some(prompt),
            (None, "approve") if self.question_is_cut => {
                self.show(Screen::Task, Tab::About);
                (self.screen, self.last_command) = (Screen::Task, None);
                self.message =
                    Some(ui::Line::new(WARN, "the call is long; read all of it, then approve again"));
            }
            // A key that is held down must not merge a whole lane, or allow call after call.
            (None, "accept" | "approve") if is_repeated => {
                self.prompt = Some(Prompt::new(format!("Enter to {name} task {id}"), "", Some(action)))
            }
            (None, _) => self.act(action),
        }
        Ok(())
    }
}
