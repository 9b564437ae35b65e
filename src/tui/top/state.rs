//! What the board shows now, and how it is brought up to date.

use midwatch_protocol::{Kind, State, TaskId};
use midwatch_queue::{Lane, Store};
use midwatch_supervisor::{Home, Result};
use ratatui::layout::Size;

use super::commands::{Command, Prompt};
use super::detail::Reviewed;
use super::feeds::{Feeds, News, Subject};
use super::log::Log;
use super::scroll::Place;
use crate::board::{Action, Detail, Done, Draft, Overview, Timeline};
use crate::tui::keys::Keymap;
use crate::tui::theme::Theme;
use crate::ui::{self, BAD, BUSY, GOOD};

/// What the pane beside the list holds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Tab {
    Log,
    Diff,
    About,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Screen {
    Board,
    /// The open task alone.
    Task,
    Night,
    Help,
}

/// The task under the cursor.
pub struct Open {
    pub detail: Detail,
    pub log: Log,
    pub draft: Option<Draft>,
    subject: Option<Subject>,
    /// With the length that the journal had for it.
    pub reviewed: Option<(i64, Reviewed)>,
}

pub struct Top<'a> {
    home: &'a Home,
    pub store: Store,
    pub feeds: Feeds,
    pub theme: Theme,
    pub keys: Keymap<Command>,
    pub surveyed: Option<Box<(Overview, Timeline)>>,
    pub search: String,
    pub lineup: Vec<(TaskId, Lane)>,
    pub cursor: usize,
    /// The first task that the list shows.
    pub offset: usize,
    pub open: Option<Open>,
    pub screen: Screen,
    pub tab: Tab,
    /// In any text but the log.
    pub place: Place,
    /// As they were last drawn.
    pub pane: Size,
    pub list_height: usize,
    pub question_is_cut: bool,
    pub prompt: Option<Prompt>,
    pub message: Option<ui::Line>,
    pub last_command: Option<Command>,
    pub actions_under_way: usize,
    /// The task on which a verdict is under way.
    pub judging: Option<TaskId>,
    pub is_over: bool,
}

impl<'a> Top<'a> {
    pub fn new(home: &'a Home, feeds: Feeds, theme: Theme, keys: Keymap<Command>) -> Result<Self> {
        Ok(Self {
            store: home.open_store()?,
            home,
            feeds,
            theme,
            keys,
            surveyed: None,
            search: String::new(),
            lineup: Vec::new(),
            cursor: 0,
            offset: 0,
            open: None,
            screen: Screen::Board,
            tab: Tab::Log,
            place: Place::default(),
            pane: Size::default(),
            list_height: 0,
            question_is_cut: false,
            prompt: None,
            message: None,
            last_command: None,
            actions_under_way: 0,
            judging: None,
            is_over: false,
        })
    }

    pub fn hear(&mut self, news: News) {
        match news {
            News::Typed(typed) => typed.events.iter().for_each(|event| {
                let handled = self.handle(event);
                self.note(handled);
            }),
            News::Ended => self.is_over = true,
            News::Changed | News::Drafted => {}
            News::Surveyed(surveyed) => {
                let kept = surveyed.map(|surveyed| self.surveyed = Some(surveyed));
                self.note(kept);
            }
            News::Reviewed(subject, reviewed) => {
                if let Some(open) = self.open.as_mut().filter(|open| open.subject.as_ref() == Some(&subject))
                {
                    open.reviewed = Some((subject.seen, reviewed));
                }
            }
            News::Progress(step) => self.message = Some(ui::Line::new(BUSY, step)),
            News::Acted(action, done) => self.conclude(action, done),
        }
    }

    pub fn note(&mut self, result: Result<()>) {
        self.message = result.err().map(|error| ui::Line::new(BAD, error)).or(self.message.take());
    }

    fn conclude(&mut self, action: Action, done: Result<Done>) {
        self.actions_under_way -= 1;
        match (done, action) {
            (Ok(done), _) => {
                self.message = Some(ui::Line::new(if done.ok { GOOD } else { BAD }, done.message))
            }
            (Err(error), action) => {
                self.message = Some(ui::Line::new(BAD, error));
                self.prompt = self.prompt.take().or_else(|| Prompt::again(action));
            }
        }
        self.open.iter_mut().for_each(|open| open.subject = None);
        self.reload();
        self.judging.take_if(|_| self.actions_under_way == 0);
    }

    pub fn id(&self) -> Option<TaskId> {
        self.open.as_ref().map(|open| open.detail.row.task.id)
    }

    /// The cursor stays with its task wherever that goes, so that a key never hits another.
    pub fn reload(&mut self) {
        self.feeds.survey();
        let mut reload = || {
            // A backup may have taken the file's place.
            self.store = self.home.open_store_unexplained()?;
            self.lineup = self.store.lineup(&self.search)?;
            let same = self.lineup.iter().position(|(id, _)| Some(*id) == self.id());
            // A task that was just judged goes to the bottom, and the next one moves up under the cursor.
            let is_dealt_with = |at: &usize| self.lineup[*at].1 == Lane::Done && self.judging == self.id();
            let same = same.filter(|at| !is_dealt_with(at));
            self.select(same.unwrap_or(self.cursor))
        };
        let reloaded = reload();
        self.note(reloaded);
    }

    pub fn select(&mut self, cursor: usize) -> Result<()> {
        self.cursor = cursor.min(self.lineup.len().saturating_sub(1));
        let Some(&(id, _)) = self.lineup.get(self.cursor) else {
            self.open = None;
            return Ok(());
        };
        let detail = Detail::read(&self.store, id)?;
        let open = match self.open.take().filter(|open| open.detail.row.task.id == id) {
            Some(open) => Open { detail, ..open },
            None => {
                self.place = Place::default();
                Open { detail, log: Log::new(id), draft: None, subject: None, reviewed: None }
            }
        };
        let open = self.open.insert(open);
        let task = &open.detail.row.task;
        let left_to_review = self.lineup.iter().filter(|(_, lane)| *lane == Lane::Review).count();
        let is_running = task.state == State::InProgress;
        let subject =
            Subject { id, seen: open.detail.seen, left_to_review, is_judged: task.review.is_some() };
        if is_running || task.attempts == 0 {
            (open.subject, open.reviewed) = (None, None);
        } else if open.subject.replace(subject.clone()).as_ref() != Some(&subject) {
            self.feeds.review(subject);
        }
        if is_running && task.kind == Kind::Agent && open.draft.as_ref().is_none_or(Draft::is_over) {
            open.draft = Some(self.feeds.draft(id));
        }
        open.log.catch_up(&self.store, &self.theme)
    }
}
