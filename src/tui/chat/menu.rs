//! A list to choose from: completions, earlier messages, or conversations.

use std::path::Path;
use std::rc::Rc;

use midwatch_protocol::one_line;
use ratatui::text::{Line, Span};

use crate::tui::text;
use crate::tui::theme::Theme;

const MOST_FILES: usize = 100_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Of {
    Commands,
    Files,
    History,
    Tasks,
}

pub struct Choice {
    pub value: String,
    pub label: String,
    pub about: String,
}

impl Choice {
    pub fn new(value: String, about: &str) -> Self {
        Self { label: one_line(&value, 200), value, about: one_line(about, 200) }
    }
}

pub struct Menu {
    pub of: Of,
    pub query: String,
    choices: Rc<[Choice]>,
    /// Places in `choices`, best first.
    matches: Vec<usize>,
    selected: usize,
    pub was_moved: bool,
}

impl Menu {
    pub fn new(of: Of, choices: Rc<[Choice]>, query: &str) -> Self {
        let mut menu =
            Self { of, query: query.into(), choices, matches: Vec::new(), selected: 0, was_moved: false };
        menu.search();
        menu
    }

    /// Whether keys go to its own query, and not to the input box.
    pub fn is_picker(&self) -> bool {
        matches!(self.of, Of::History | Of::Tasks)
    }

    pub fn search(&mut self) {
        let query = self.query.to_lowercase();
        let rank = |(place, choice): (usize, &Choice)| {
            let text = if self.of == Of::Tasks { &choice.label } else { &choice.value }.to_lowercase();
            let mut letters = text.chars();
            let rank = match self.of {
                Of::History | Of::Tasks => {
                    query.split_whitespace().all(|word| text.contains(word)).then_some(0)?
                }
                _ if text == query => 0,
                _ if text.starts_with(&query) => 1,
                Of::Commands => return None,
                Of::Files if text.rsplit('/').next()?.starts_with(&query) => 2,
                Of::Files if text.contains(&query) => 3,
                Of::Files => {
                    query.chars().all(|wanted| letters.any(|letter| letter == wanted)).then_some(4)?
                }
            };
            Some((rank, place))
        };
        let mut ranked: Vec<_> = self.choices.iter().enumerate().filter_map(rank).collect();
        ranked.sort_unstable();
        (self.matches, self.selected) = (ranked.into_iter().map(|(_, place)| place).collect(), 0);
    }

    pub fn step(&mut self, by: isize) {
        self.selected = (self.selected as isize + by).rem_euclid(self.matches.len().max(1) as isize) as usize;
        self.was_moved = true;
    }

    pub fn chosen(&self) -> Option<&str> {
        self.matches.get(self.selected).map(|place| &*self.choices[*place].value)
    }

    pub fn rows(&self, theme: &Theme, width: usize, most: usize) -> Vec<Line<'static>> {
        let first = (self.selected + 1).saturating_sub(most);
        let shown = self
            .matches
            .iter()
            .enumerate()
            .skip(first)
            .take(most)
            .map(|(at, place)| (at, &self.choices[*place]));
        let widest = |part: fn(&Choice) -> &str| {
            shown.clone().map(|(_, choice)| Line::raw(part(choice)).width()).max().unwrap_or(0)
        };
        let column = widest(|choice| &choice.label)
            .min(width.saturating_sub(4 + widest(|choice| &choice.about).min(width / 2)));
        let row = |(at, choice): (usize, &Choice)| {
            let is_selected = at == self.selected;
            let mut row = text::fit(
                &Line::raw(format!("{} {}", if is_selected { '›' } else { ' ' }, choice.label)),
                column + 2,
            );
            row.push_span(Span::styled(
                format!("  {}", choice.about),
                if is_selected { theme.selected } else { theme.muted },
            ));
            if is_selected { text::fit(&row.style(theme.selected), width) } else { row }
        };
        shown.clone().map(row).collect()
    }
}

/// The files below `folder` that git does not ignore, shallowest first.
pub fn files(folder: &Path) -> Vec<Choice> {
    let walk = ignore::WalkBuilder::new(folder)
        .hidden(false)
        .filter_entry(|entry| entry.file_name() != ".git")
        .build();
    let named = |entry: ignore::DirEntry| {
        let path = entry.path().strip_prefix(folder).ok()?.to_str()?.replace(std::path::MAIN_SEPARATOR, "/");
        (!entry.file_type()?.is_dir() && !path.contains(char::is_control)).then_some((entry.depth(), path))
    };
    let mut paths: Vec<_> = walk.flatten().take(MOST_FILES).filter_map(named).collect();
    paths.sort_unstable();
    paths.into_iter().map(|(_, path)| Choice::new(path, "")).collect()
}
