//! The threads that watch the store, ask the supervisor, run git and apply actions.

use std::sync::mpsc::{self, Sender, SyncSender};
use std::time::{Duration, Instant};

use midwatch_protocol::TaskId;
use midwatch_supervisor::{Client, Home, Result};

use super::detail::Reviewed;
use crate::board::{Action, Done, Draft, Overview, Pulse, Review, Timeline};
use crate::tui::terminal::Typed;
use crate::tui::theme::Theme;

const NIGHT: Duration = Duration::from_secs(24 * 3600);
const SHORTEST_REST: Duration = Duration::from_millis(200);
const LONGEST_REST: Duration = Duration::from_secs(2);

pub enum News {
    Typed(Typed),
    Ended,
    Changed,
    Drafted,
    Surveyed(Result<Box<(Overview, Timeline)>>),
    Reviewed(Subject, Reviewed),
    Progress(String),
    Acted(Action, Result<Done>),
}

/// A task, and all that a review of it depends on.
#[derive(Debug, Clone, PartialEq)]
pub struct Subject {
    pub id: TaskId,
    pub seen: i64,
    pub left_to_review: usize,
    pub is_judged: bool,
}

pub struct Feeds {
    home: Home,
    news: SyncSender<News>,
    subjects: Sender<Subject>,
    survey: SyncSender<()>,
}

impl Feeds {
    pub fn start(home: &Home, theme: &Theme, news: SyncSender<News>) -> Result<Self> {
        let ((subjects, wanted), (survey, due)) = (mpsc::channel::<Subject>(), mpsc::sync_channel(1));
        let (feeds, mut pulse, theme) =
            (Self { home: home.clone(), news, subjects, survey }, Pulse::new(home)?, theme.clone());
        feeds.spawn(move |home, news| {
            loop {
                std::thread::sleep(pulse.nap());
                if pulse.has_beaten(home) {
                    news.send(News::Changed).ok()?;
                }
            }
        });
        feeds.spawn(move |home, news| {
            loop {
                due.recv().ok()?;
                let began = Instant::now();
                let surveyed = Client::new(home).open_store().and_then(|store| {
                    Ok((Overview::read(home, &store)?, Timeline::read(&store, NIGHT)?).into())
                });
                news.send(News::Surveyed(surveyed)).ok()?;
                std::thread::sleep((super::REST * began.elapsed()).clamp(SHORTEST_REST, LONGEST_REST));
            }
        });
        feeds.spawn(move |home, news| {
            loop {
                // Tasks that were only passed over are skipped.
                let subject = [wanted.recv().ok()?].into_iter().chain(wanted.try_iter()).last()?;
                let review =
                    home.open_store_unexplained().and_then(|store| Review::read(home, &store, subject.id));
                news.send(News::Reviewed(subject, Reviewed::new(review, &theme))).ok()?;
            }
        });
        Ok(feeds)
    }

    /// `work` gives up with `None` once nobody listens.
    fn spawn(&self, work: impl FnOnce(&Home, &SyncSender<News>) -> Option<()> + Send + 'static) {
        let (home, news) = (self.home.clone(), self.news.clone());
        std::thread::spawn(move || work(&home, &news));
    }

    pub fn survey(&self) {
        let _one_is_due_already = self.survey.try_send(());
    }

    pub fn review(&self, subject: Subject) {
        drop(self.subjects.send(subject));
    }

    pub fn draft(&self, id: TaskId) -> Draft {
        let news = self.news.clone();
        Draft::follow(&self.home, id, move || drop(news.try_send(News::Drafted)))
    }

    pub fn act(&self, action: Action) {
        self.spawn(|home, news| {
            let progress = |step: &str| drop(news.send(News::Progress(step.into())));
            let done =
                home.open_store_unexplained().and_then(|store| action.clone().apply(home, &store, &progress));
            news.send(News::Acted(action, done)).ok()
        });
    }
}
