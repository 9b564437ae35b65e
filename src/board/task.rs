//! One task on the board: as a row, and opened.

use midwatch_protocol::{Hold, Kind, Outcome, Question, QuestionKind, Review, State, Task, TaskId};
use midwatch_protocol::{one_line, printable};
use midwatch_queue::{Lane, Store};
use midwatch_supervisor::Result;
use serde::Serialize;

use super::clipped;
use crate::ui::{BAD, BUSY, DIM, GOOD, Line, WARN};
use crate::view;

const ROW_RESULT_BYTES: usize = 500;
const DETAIL_BYTES: usize = 32 << 10;

#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub task: Task,
    pub lane: Lane,
    /// How it stands, in a word or two.
    pub standing: Line,
}

impl Row {
    pub fn read(store: &Store, id: TaskId, lane: Lane) -> Result<Self> {
        let mut task = store.task_even_if_removed(id)?;
        task.result = task.result.map(|text| clipped(&text, ROW_RESULT_BYTES));
        Ok(Self::of(task, lane))
    }

    fn of(mut task: Task, lane: Lane) -> Self {
        task.title = one_line(&task.title, 200);
        Self { standing: standing(&task), task, lane }
    }
}

fn standing(task: &Task) -> Line {
    let (style, words) = match (task.review, task.state, task.outcome, task.waiting_for) {
        (Some(review @ (Review::Accepted | Review::Repaired)), ..) => (GOOD, review.as_str()),
        (Some(review @ (Review::Rejected | Review::Superseded)), ..) => (DIM, review.as_str()),
        (_, State::InProgress, ..) => (BUSY, "running"),
        (_, State::Pending, ..) => (DIM, if task.due_at.is_some() { "scheduled" } else { "queued" }),
        (.., Some(Hold::Question)) => (WARN, "asks you"),
        (_, State::Waiting, ..) => (WARN, "waiting"),
        (_, State::Completed, ..) if !task.flags.is_empty() => (WARN, "flagged"),
        (_, _, Some(Outcome::Verified), _) => (GOOD, "verified"),
        (_, State::Completed, ..) if task.branch.is_some() => (WARN, "unchecked"),
        (_, State::Completed, ..) => (DIM, "completed"),
        (_, State::Cancelled, ..) => (DIM, "stopped"),
        (_, _, Some(Outcome::LimitReached), _) => (BAD, "at limit"),
        (_, _, Some(Outcome::Blocked), _) => (BAD, "blocked"),
        _ => (BAD, "failed"),
    };
    Line::new(style, words)
}

#[derive(Serialize)]
pub struct Detail {
    #[serde(flatten)]
    pub row: Row,
    /// Or a shell task's command.
    pub prompt: String,
    pub question: Option<Question>,
    /// The model, cost and so on, by name.
    pub facts: Vec<(&'static str, String)>,
    /// The actions that are worth offering. The op itself decides what is allowed.
    pub actions: Vec<&'static str>,
    /// The length of its journal, to be sent back with an action.
    pub seen: i64,
}

impl Detail {
    pub fn read(store: &Store, id: TaskId) -> Result<Self> {
        // First, so that all else is at least as new as what it vouches for.
        let seen = store.journal_length(id)?;
        let (mut task, spec, question) = (store.task(id)?, store.spec(id)?, store.open_question(id)?);
        let readable = |text: &str| printable(&clipped(text, DETAIL_BYTES)).into_owned();
        [task.result, task.reason] = [task.result, task.reason].map(|text| text.as_deref().map(readable));
        let facts = [
            ("project", task.project.file_name().map(|name| name.to_string_lossy().into())),
            ("model", task.model.clone()),
            ("cost", spec.agent().map(|work| format!("{} of {}", view::cost(&task), work.budget))),
            ("turns", (task.turns > 0).then(|| task.turns.to_string())),
            ("ran", (task.running_ms > 0).then(|| view::duration(task.running_ms))),
            ("on", task.host.clone()),
            ("due", task.due_at.map(view::local_time)),
            ("branch", task.branch.clone()),
        ];
        Ok(Self {
            prompt: readable(spec.text()),
            facts: facts
                .into_iter()
                .filter_map(|(name, value)| Some((name, one_line(&value?, 200))))
                .collect(),
            actions: offers(&task, question.as_ref()),
            row: Row::of(task, store.lane(id)?),
            question,
            seen,
        })
    }
}

fn offers(task: &Task, question: Option<&Question>) -> Vec<&'static str> {
    let (is_agent, has_ended) = (task.kind == Kind::Agent, task.state.has_ended());
    let wants_approval = question.is_some_and(|question| question.kind == QuestionKind::Approval);
    let is_open = has_ended && task.review.is_none();
    let can_retry = match task.state {
        State::Pending | State::InProgress => false,
        State::Waiting => !matches!(task.waiting_for, Some(Hold::Question | Hold::Dependency)),
        State::Completed => !is_agent,
        _ => true,
    };
    let all = [
        ("approve", wants_approval),
        ("deny", wants_approval),
        ("accept", is_open && task.branch.is_some()),
        ("reject", is_open && task.branch.is_some()),
        ("retry", can_retry),
        ("dismiss", is_open && task.branch.is_none()),
        ("reply", is_agent),
        ("prioritise", matches!(task.state, State::Pending | State::Waiting)),
        ("stop", !has_ended),
    ];
    all.into_iter().filter_map(|(name, fits)| fits.then_some(name)).collect()
}
