//! What each key does.

use midwatch_protocol::{Answer, QuestionKind};
use midwatch_supervisor::Result;
use midwatch_supervisor::conversation::Order;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use ratatui_textarea::CursorMove;

use super::menu::{self, Choice, Menu, Of};
use super::{Chat, Message, slash};
use crate::commands::from_typed;
use crate::tui::keys::Binding;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Action {
    Send,
    Newline,
    Interrupt,
    Cancel,
    Exit,
    Complete,
    Previous,
    Next,
    Search,
    Unfold,
    Plan,
    Erase,
    Undo,
    Redraw,
}

pub const BINDINGS: &[Binding<Action>] = &[
    (Action::Send, "send", "enter", "Send, steer or answer"),
    (Action::Newline, "newline", "ctrl+j alt+enter shift+enter", "Begin a new line, as \\ before Enter does"),
    (Action::Interrupt, "interrupt", "esc", "Close a list, or interrupt the work"),
    (Action::Cancel, "cancel", "ctrl+c", "Empty the box, or interrupt; twice to leave"),
    (Action::Exit, "exit", "ctrl+d", "Leave, when the box is empty"),
    (Action::Complete, "complete", "tab", "Complete a /command or an @file"),
    (Action::Previous, "previous", "up ctrl+p", "Go up, or to the message before"),
    (Action::Next, "next", "down ctrl+n", "Go down, or to the message after"),
    (Action::Search, "search", "ctrl+r", "Search earlier messages"),
    (Action::Unfold, "unfold", "ctrl+o", "Show folded output, newest first"),
    (Action::Plan, "plan", "shift+tab", "Turn plan mode on or off"),
    (Action::Erase, "erase", "ctrl+u", "Erase to the start of the line"),
    (Action::Undo, "undo", "ctrl+z", "Undo an edit"),
    (Action::Redraw, "redraw", "ctrl+l", "Clear the screen"),
];

impl Chat<'_> {
    pub(super) fn press(&mut self, mut key: KeyEvent) -> Result<()> {
        if key.kind == KeyEventKind::Release {
            return Ok(());
        }
        let (action, was_warned) =
            (self.keys.action(key), self.hint.take().is_some_and(|hint| hint.ends_with(LEAVES)));
        if self.menu.is_some() && self.press_in_menu(key, action)? {
            return Ok(());
        }
        if let Some(vi) = &mut self.vi {
            // Esc and a quick key after it arrive as that key with Alt.
            let is_escaped = key.modifiers == KeyModifiers::ALT && action.is_none();
            if !vi.is_normal && (key.code == KeyCode::Esc || is_escaped) {
                vi.leave_insert(&mut self.input.area);
                if !is_escaped {
                    return Ok(());
                }
            }
            key.modifiers.remove(if is_escaped { KeyModifiers::ALT } else { KeyModifiers::NONE });
            if let KeyCode::Char(c) = key.code
                && vi.is_normal
                && !key.modifiers.contains(KeyModifiers::CONTROL)
            {
                match c {
                    'k' => self.step(-1),
                    'j' => self.step(1),
                    _ => vi.press(c, &mut self.input.area),
                }
                return Ok(());
            }
        }
        let (is_empty, works_here) =
            (self.input.area.is_empty(), self.working_since.is_some() && !self.standing.is_queued);
        match action {
            Some(Action::Send) if self.input.word().ends_with('\\') => {
                self.input.area.delete_char();
                self.input.area.insert_newline();
            }
            Some(Action::Send) => return self.send(),
            Some(Action::Newline) => self.input.area.insert_newline(),
            Some(Action::Cancel) if !is_empty => _ = self.input.area.clear(),
            Some(Action::Interrupt | Action::Cancel) if works_here => self.order(Order::Interrupt),
            Some(Action::Interrupt) => {}
            Some(Action::Cancel) if !was_warned => {
                self.hint = Some(format!("{} {LEAVES}", self.keys.key(Action::Cancel)))
            }
            Some(Action::Cancel | Action::Exit) if is_empty => self.is_over = true,
            Some(Action::Complete) => self.suggest(),
            Some(Action::Previous) => self.step(-1),
            Some(Action::Next) => self.step(1),
            Some(Action::Search) => {
                let mut seen = std::collections::HashSet::new();
                let earlier = self.history.entries().iter().rev().filter(|entry| seen.insert(*entry));
                self.menu = Some(Menu::new(
                    Of::History,
                    earlier.map(|entry| Choice::new(entry.clone(), "")).collect(),
                    "",
                ));
            }
            Some(Action::Unfold) => {
                self.hint = (!self.transcript.unfold()).then(|| "nothing is folded".into())
            }
            Some(Action::Plan) => self.order(Order::Plan(!self.standing.is_planning)),
            Some(Action::Erase) => _ = self.input.area.delete_line_by_head(),
            Some(Action::Undo) => _ = self.input.area.undo(),
            Some(Action::Redraw) => self.screen.clear().map_err(super::cannot_draw)?,
            _ => {
                match key.code {
                    // AltGr arrives as both.
                    KeyCode::Char(c) if key.modifiers.contains(KeyModifiers::CONTROL | KeyModifiers::ALT) => {
                        self.input.area.insert_char(c)
                    }
                    _ => _ = self.input.area.input(key),
                }
                self.suggest();
            }
        }
        Ok(())
    }

    /// Returns whether the menu took the key.
    fn press_in_menu(&mut self, key: KeyEvent, action: Option<Action>) -> Result<bool> {
        let Some(mut menu) = self.menu.take() else { return Ok(false) };
        match (action, key.code, menu.chosen()) {
            (Some(Action::Interrupt), ..) => return Ok(true),
            (Some(Action::Cancel), ..) => return Ok(menu.is_picker()),
            (Some(Action::Previous), ..) => menu.step(-1),
            (Some(Action::Next | Action::Search), ..) => menu.step(1),
            // What was typed decides, and not what happens to head the list.
            (Some(Action::Send), ..) if menu.of == Of::Commands && !menu.was_moved => return Ok(false),
            (Some(Action::Send | Action::Complete), _, Some(chosen)) => {
                match menu.of {
                    Of::Commands => self.input.replace_word(&format!("{chosen} ")),
                    Of::Files if chosen.contains(' ') => self.input.replace_word(&format!("@\"{chosen}\" ")),
                    Of::Files => self.input.replace_word(&format!("@{chosen} ")),
                    Of::History => self.input.set(chosen),
                    Of::Tasks => self.resume(chosen)?,
                }
                return Ok(menu.of != Of::Commands || action == Some(Action::Complete));
            }
            _ if !menu.is_picker() => return Ok(false),
            (None, KeyCode::Char(c), _) if !key.modifiers.contains(KeyModifiers::CONTROL) => {
                menu.query.push(c);
                menu.search();
            }
            (_, KeyCode::Backspace, _) => {
                menu.query.pop();
                menu.search();
            }
            _ => {}
        }
        self.menu = Some(menu);
        Ok(true)
    }

    /// Moves within the box; past its edge, between the answers to an approval or through the history.
    fn step(&mut self, by: isize) {
        let before = self.input.area.cursor();
        self.input.area.move_cursor(if by < 0 { CursorMove::Up } else { CursorMove::Down });
        if self.input.area.cursor() != before {
            return;
        }
        let is_choosing = self.question == Some(QuestionKind::Approval);
        match from_typed(&self.input.shown(), self.question) {
            None if is_choosing => self.input.set("y"),
            Some(Answer::Approve | Answer::Deny { .. }) => self.input.set(if by < 0 { "y" } else { "n" }),
            _ => self.history.step(by, self.input.whole()).iter().for_each(|entry| self.input.set(entry)),
        }
    }

    /// Offers what the word at the cursor could become.
    pub(super) fn suggest(&mut self) {
        let word = self.input.word();
        self.menu = None;
        if word.starts_with('/') && word == self.input.shown() {
            let library = self.library();
            self.menu = Some(Menu::new(Of::Commands, slash::choices(&library).collect(), &word));
        } else if let Some(query) = word.strip_prefix('@') {
            if self.files.is_none() {
                let (folder, messages) = (self.outset.cwd.clone(), self.messages.clone());
                std::thread::spawn(move || drop(messages.send(Message::Files(menu::files(&folder)))));
            }
            self.menu = Some(Menu::new(Of::Files, self.files.get_or_insert_default().clone(), query));
        }
    }

    fn send(&mut self) -> Result<()> {
        let (shown, whole) = (self.input.shown(), self.input.whole());
        if whole.trim().is_empty() {
            return Ok(());
        }
        self.input.set("");
        self.vi.iter_mut().for_each(|vi| vi.is_normal = false);
        let answer = from_typed(&whole, self.question);
        if let Some(answer @ (Answer::Approve | Answer::Deny { .. })) = answer {
            self.question = None;
            self.order(Order::Answer(answer));
            return Ok(());
        }
        self.history
            .add(&whole, self.context.home)
            .unwrap_or_else(|error| self.hint = Some(error.to_string()));
        self.submit(shown.trim(), whole.trim())
    }
}

const LEAVES: &str = "again leaves";
