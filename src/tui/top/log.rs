//! A window on a task's log, of bounded size: it follows the end, or moves a page at a time.

use std::collections::VecDeque;

use midwatch_protocol::TaskId;
use midwatch_queue::{Store, Stretch};
use midwatch_supervisor::Result;
use ratatui::layout::Size;
use ratatui::text::Line;

use super::scroll::{Place, chopped};
use crate::board::{Page, page};
use crate::tui::theme::Theme;
use crate::ui;

const WINDOW_BYTES: usize = 128 << 10;
/// More lines than a pane has.
const MARGIN: usize = 300;

pub struct Log {
    id: TaskId,
    pages: VecDeque<Page>,
    pub lines: Vec<Line<'static>>,
    /// `Place::END` while it follows.
    pub place: Place,
}

impl Log {
    pub fn new(id: TaskId) -> Self {
        Self { id, pages: VecDeque::new(), lines: Vec::new(), place: Place::END }
    }

    pub fn follows(&self) -> bool {
        self.place == Place::END
    }

    /// Reads what is new, if it follows. A backlog is skipped.
    pub fn catch_up(&mut self, store: &Store, theme: &Theme) -> Result<()> {
        let Some(last) = self.pages.back().map(|page| page.last) else {
            return self.jump(store, theme, Place::END);
        };
        if !self.follows() {
            return Ok(());
        }
        match page(store, self.id, Stretch::After(last))? {
            new if new.last < new.length => return self.jump(store, theme, Place::END),
            new => self.append(new, theme),
        }
        Ok(())
    }

    /// To the very start, or to `Place::END`.
    pub fn jump(&mut self, store: &Store, theme: &Theme, place: Place) -> Result<()> {
        let stretch = if place == Place::END { Stretch::Before(i64::MAX) } else { Stretch::After(0) };
        (self.pages, self.place) = ([page(store, self.id, stretch)?].into(), place);
        self.lay_out(theme);
        self.fill_margins(store, theme)
    }

    pub fn scroll(&mut self, store: &Store, theme: &Theme, rows: isize, size: Size) -> Result<()> {
        self.place = self.place.moved(0, &self.lines, size);
        self.fill_margins(store, theme)?;
        self.place = self.place.moved(rows, &self.lines, size);
        let has_newest = self.pages.back().map(|page| page.last) >= Some(store.journal_length(self.id)?);
        if has_newest && self.place.is_at_the_end(&self.lines, size) {
            self.place = Place::END;
        }
        Ok(())
    }

    fn fill_margins(&mut self, store: &Store, theme: &Theme) -> Result<()> {
        let first = self.pages.front().map_or(1, |page| page.first);
        if first > 1 && self.place.line.min(self.lines.len()) < MARGIN {
            self.pages.push_front(page(store, self.id, Stretch::Before(first))?);
            self.keeping_the_place(theme);
            while !self.follows() && self.is_too_big() {
                self.pages.pop_back();
                self.lay_out(theme);
            }
        } else if let Some(last) = self.pages.back().map(|page| page.last)
            && !self.follows()
            && self.place.line + MARGIN > self.lines.len()
        {
            self.append(page(store, self.id, Stretch::After(last))?, theme);
        }
        Ok(())
    }

    fn append(&mut self, new: Page, theme: &Theme) {
        match self.pages.back_mut() {
            _ if new.last < new.first => return,
            // A trickle makes one page, so that dropping a page always frees a good part of the window.
            Some(last) if last.bytes() < WINDOW_BYTES / 4 => {
                (last.text, last.last) = (std::mem::take(&mut last.text).then(new.text), new.last)
            }
            _ => self.pages.push_back(new),
        }
        self.lay_out(theme);
        while self.is_too_big() {
            self.pages.pop_front();
            self.keeping_the_place(theme);
        }
    }

    fn is_too_big(&self) -> bool {
        self.pages.len() > 3 && self.pages.iter().map(Page::bytes).sum::<usize>() > WINDOW_BYTES
    }

    /// After a change at the front.
    fn keeping_the_place(&mut self, theme: &Theme) {
        let before = self.lines.len();
        self.lay_out(theme);
        if !self.follows() {
            self.place.line = (self.place.line + self.lines.len()).saturating_sub(before);
        }
    }

    fn lay_out(&mut self, theme: &Theme) {
        let text = self.pages.iter().fold(ui::Line::default(), |all, page| all.then(page.text.clone()));
        self.lines = chopped(theme.lines(&text));
        self.lines.pop_if(|line| line.width() == 0);
    }
}
