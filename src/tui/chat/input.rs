//! The box that the user types in.

use midwatch_protocol::{MAX_PROMPT_BYTES, printable};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, StyledGrapheme};
use ratatui::widgets::Widget;
use ratatui_textarea::{DataCursor, TextArea, WrapMode};
use unicode_width::UnicodeWidthStr;

use crate::tui::text;
use crate::view;

/// A paste with more than this stands in the box as a label.
const PASTE_LINES: usize = 10;
const PASTE_BYTES: usize = 1500;

pub struct Input {
    pub area: TextArea<'static>,
    /// Each label, and what it stands for.
    pastes: Vec<(String, String)>,
}

impl Default for Input {
    fn default() -> Self {
        let mut area = TextArea::default();
        area.set_wrap_mode(WrapMode::WordOrGlyph);
        area.set_cursor_line_style(Style::new());
        Self { area, pastes: Vec::new() }
    }
}

impl Input {
    /// As it stands in the box.
    pub fn shown(&self) -> String {
        self.area.lines().join("\n")
    }

    /// With each paste in place of its label.
    pub fn whole(&self) -> String {
        let (shown, mut whole) = (self.shown(), String::new());
        let mut rest = shown.as_str();
        let first =
            |rest: &str| self.pastes.iter().filter_map(|paste| Some((rest.find(&paste.0)?, paste))).min();
        while let Some((at, (label, pasted))) = first(rest) {
            whole.extend([&rest[..at], pasted]);
            rest = &rest[at + label.len()..];
        }
        whole + rest
    }

    pub fn set(&mut self, text: &str) {
        *self = Self::default();
        self.insert(text.into());
    }

    pub fn paste(&mut self, text: &str) -> Result<(), &'static str> {
        if self.whole().len() + text.len() > MAX_PROMPT_BYTES {
            return Err("that paste is over the limit of 4 MiB; put it in a file and name that");
        }
        self.insert(
            printable(&text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")).into(),
        );
        Ok(())
    }

    fn insert(&mut self, text: String) {
        let lines = text.lines().count();
        if lines <= PASTE_LINES && text.len() <= PASTE_BYTES {
            self.area.insert_str(text);
            return;
        }
        let label = format!("[paste {}: {}]", self.pastes.len() + 1, view::count(lines, "line"));
        self.area.insert_str(&label);
        self.pastes.push((label, text));
    }

    /// What stands between the last space and the cursor.
    pub fn word(&self) -> String {
        let DataCursor(row, column) = self.area.cursor();
        let before: String = self.area.lines()[row].chars().take(column).collect();
        before.rsplit(char::is_whitespace).next().unwrap_or_default().into()
    }

    pub fn replace_word(&mut self, with: &str) {
        self.word().chars().for_each(|_| _ = self.area.delete_char());
        self.area.insert_str(with);
    }

    /// As many rows as the text needs, up to `most`.
    pub fn rows(&self, width: usize, most: usize) -> Vec<Line<'static>> {
        let mut buffer = Buffer::empty(Rect::new(0, 0, width as u16, most as u16));
        self.area.render(buffer.area, &mut buffer);
        let mut rows = Vec::new();
        for cells in buffer.content.chunks(width) {
            let (mut pieces, mut at) = (Vec::new(), 0);
            // A wide character covers the cell after it.
            while let Some(cell) = cells.get(at) {
                let colour = Some(cell.fg).filter(|colour| *colour != ratatui::style::Color::Reset);
                let style = Style { fg: colour, ..Style::new().add_modifier(cell.modifier) };
                pieces.push(StyledGrapheme::new(cell.symbol(), style));
                at += cell.symbol().width().max(1);
            }
            while pieces.pop_if(|last| last.symbol == " " && last.style == Style::new()).is_some() {}
            rows.push(text::joined(&pieces));
        }
        let used = rows.iter().rposition(|row| row.width() > 0).map_or(1, |last| last + 1);
        rows.truncate(used.max(self.area.lines().len()));
        rows
    }
}
