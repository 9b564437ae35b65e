//! All that the user has not dealt with, most urgent first.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;

use jiff::{Timestamp, ZonedDateTime};
use midwatch_config::words;
use midwatch_isolation::Change;
use midwatch_protocol::{
    Event, Hold, Kind, Outcome, QuestionKind, State, Step, Task, TaskId, Usd, last_lines,
};
use midwatch_queue::{Filter, Store};
use serde::{Deserialize, Serialize};

use super::conflicts::{self, Fit};
use super::work::{Project, Work, foundations, is_accepted};
use crate::memory::Wishes;
use crate::{Home, Result};

const OUTPUT_LINES: usize = 12;

words!(
    /// Most urgent first.
    Group {
        NeedsAnswer = "needs_answer",
        Ready = "ready",
        Flagged = "flagged",
        Failed = "failed",
        NothingToDo = "nothing_to_do",
    }
);

#[derive(Debug, Serialize)]
pub struct Report {
    pub at: Timestamp,
    pub items: Vec<Item>,
    /// Tasks that are queued, running, or will go on by themselves.
    pub under_way: usize,
    /// Of the items whose price is known.
    pub cost_usd: Usd,
    pub spent_today_usd: Usd,
    pub daily_budget_usd: Usd,
}

#[derive(Debug, Serialize)]
pub struct Item {
    pub group: Group,
    #[serde(flatten)]
    pub task: Task,
    pub diff: Option<Size>,
    /// The last setup or verify command that ran.
    pub check: Option<Check>,
    /// The branch that the work is meant for.
    pub target: Option<String>,
    /// The files in which it conflicts with that branch.
    pub base_conflicts: Vec<String>,
    /// The tasks in this report that it cannot be merged with.
    pub conflicts_with: Vec<TaskId>,
    /// The tasks that it builds on, which must be accepted first.
    pub stacked_on: Vec<TaskId>,
    /// The working style that it was given.
    pub style: Option<midwatch_config::Style>,
    pub notes: Vec<String>,
    /// The command to type.
    pub next: String,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Size {
    pub files: usize,
    pub added: u64,
    pub removed: u64,
}

impl Size {
    pub fn of(changes: &[Change]) -> Self {
        let sum = |lines: fn(&Change) -> u64| changes.iter().map(lines).sum();
        Self { files: changes.len(), added: sum(|file| file.added), removed: sum(|file| file.removed) }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Check {
    pub step: Step,
    pub command: String,
    pub passed: bool,
    /// Its last lines.
    pub output: String,
}

impl Check {
    pub(super) fn new(step: Step, command: String, passed: bool, output: &str) -> Self {
        let end = last_lines(output, OUTPUT_LINES);
        Self {
            step,
            command,
            passed,
            output: end[end.ceil_char_boundary(end.len().saturating_sub(2000))..].into(),
        }
    }
}

struct Survey<'a> {
    home: &'a Home,
    store: &'a Store,
    projects: HashMap<PathBuf, Result<Project>>,
    wishes: HashMap<PathBuf, Wishes>,
}

pub fn report(home: &Home, store: &Store) -> Result<Report> {
    let mut survey = Survey { home, store, projects: HashMap::new(), wishes: HashMap::new() };
    let (mut items, mut under_way, mut rivals) = (Vec::new(), 0, BTreeMap::<_, Vec<_>>::new());
    for task in store.tasks(&Filter { unreviewed: true, ..Filter::default() }) {
        let task = task?;
        if !task.is_settled() {
            under_way += 1;
            continue;
        }
        let (item, fit) = survey.look_at(task)?;
        if let Some(fit) = fit.filter(|_| matches!(item.group, Group::Ready | Group::Flagged)) {
            rivals
                .entry((item.task.project.clone(), item.target.clone()))
                .or_default()
                .push((items.len(), fit));
        }
        items.push(item);
    }
    for ((project, _), rivals) in rivals {
        let Some(Ok(project)) = survey.projects.get(&project) else { continue };
        let fits: Vec<_> = rivals.iter().map(|(_, fit)| fit).collect();
        for (one, other, _) in conflicts::between(store, &project.repository, &fits)? {
            let places = [rivals[one].0, rivals[other].0];
            let [one, other] = places.map(|place| items[place].task.id);
            if !items[places[0]].stacked_on.contains(&other) && !items[places[1]].stacked_on.contains(&one) {
                items[places[0]].conflicts_with.push(other);
                items[places[1]].conflicts_with.push(one);
            }
        }
    }
    let sound = items.iter().filter(|item| matches!(item.group, Group::Ready | Group::NothingToDo));
    let sound: HashSet<_> = sound.map(|item| item.task.id).collect();
    for item in items.iter_mut().filter(|item| item.group == Group::Ready) {
        if let Some(doubtful) = item.stacked_on.iter().find(|id| !sound.contains(id)) {
            (item.group, item.next) = (Group::Flagged, format!("midwatch show {doubtful}"));
        }
    }
    items.sort_by_key(|item| (item.group, item.task.priority, item.task.id));
    let now = ZonedDateTime::now();
    Ok(Report {
        at: now.timestamp(),
        under_way,
        cost_usd: Usd(items.iter().filter_map(|item| item.task.cost_usd).map(|cost| cost.0).sum()),
        spent_today_usd: store.spent_on(&now.date().to_string())?,
        daily_budget_usd: home.settings(None)?.settings.limits.daily_budget,
        items,
    })
}

/// One task as the report shows it, without regard to the others.
pub fn item(home: &Home, store: &Store, task: Task) -> Result<Item> {
    Ok(Survey { home, store, projects: HashMap::new(), wishes: HashMap::new() }.look_at(task)?.0)
}

impl Survey<'_> {
    fn look_at(&mut self, task: Task) -> Result<(Item, Option<Fit>)> {
        let (store, id) = (self.store, task.id);
        let check = match store.last_entry(id, "check")?.map(|entry| entry.event) {
            Some(Event::Check { step, command, passed, output }) => {
                Some(Check::new(step, command, passed, &output))
            }
            _ => None,
        };
        let wishes = self.wishes.entry(task.project.clone());
        let wishes = wishes.or_insert_with(|| Wishes::read(self.home, &task.project));
        let mut item = Item {
            group: Group::NothingToDo,
            style: store.first_message(id)?.as_deref().and_then(midwatch_memory::style_in),
            notes: wishes.of(id),
            task,
            diff: None,
            check,
            target: None,
            base_conflicts: Vec::new(),
            conflicts_with: Vec::new(),
            stacked_on: Vec::new(),
            next: String::new(),
        };
        // One repository that has gone must not hide the rest of the night.
        let fit = self.try_branch(&mut item).unwrap_or_else(|error| {
            item.task.flags.push(format!("its branch cannot be read: {error}"));
            None
        });
        let (task, is_merged) = (&item.task, fit.as_ref().is_some_and(|fit| fit.is_merged));
        // Only `accept` leaves a red check as the last word on a verified task.
        let is_red = task.verified == Some(true) && item.check.as_ref().is_some_and(|check| !check.passed);
        if is_red && !is_merged {
            item.notes.push("it passed alone, and failed when merged".into());
        }
        if task.state == State::Completed && task.kind != Kind::Agent && task.branch.is_some() {
            item.notes.push("a shell task's changes have had no check".into());
        }
        let accept =
            || item.stacked_on.iter().chain([&id]).fold("accept".into(), |all, id| format!("{all} {id}"));
        let (group, next): (_, String) = match (task.state, task.waiting_for) {
            (State::Waiting, Some(Hold::Question)) => match store.open_question(id)? {
                Some(question) if question.kind == QuestionKind::Approval => {
                    (Group::NeedsAnswer, format!("approve {id}"))
                }
                _ => (Group::NeedsAnswer, format!("reply {id} TEXT")),
            },
            (State::Waiting, Some(Hold::Dependency)) => (Group::NeedsAnswer, format!("show {id}")),
            (State::Waiting, Some(Hold::BatchBudget)) => {
                (Group::NeedsAnswer, format!("retry {id} --budget USD"))
            }
            (State::Waiting, _) => (Group::NeedsAnswer, format!("retry {id}")),
            (State::Completed, _) if is_merged || (task.branch.is_none() && task.flags.is_empty()) => {
                (Group::NothingToDo, "report --clear".into())
            }
            (State::Completed, _) if fit.is_none() => (Group::Flagged, format!("show {id}")),
            (State::Completed, _) if !item.base_conflicts.is_empty() || is_red => {
                (Group::Flagged, format!("{} --fix", accept()))
            }
            (State::Completed, _) if task.verified != Some(true) || !task.flags.is_empty() => {
                (Group::Flagged, format!("diff {id}"))
            }
            (State::Completed, _) if item.target.is_none() => {
                (Group::Flagged, format!("{} --into BRANCH", accept()))
            }
            (State::Completed, _) => (Group::Ready, accept()),
            _ if task.kind == Kind::Agent && task.outcome == Some(Outcome::Blocked) => {
                (Group::Failed, format!("reply {id} TEXT"))
            }
            _ if task.outcome == Some(Outcome::LimitReached) => (Group::Failed, format!("show {id}")),
            _ => (Group::Failed, format!("retry {id}")),
        };
        (item.group, item.next) = (group, format!("midwatch {next}"));
        Ok((item, fit))
    }

    fn try_branch(&mut self, item: &mut Item) -> Result<Option<Fit>> {
        let (store, task) = (self.store, &item.task);
        if task.commit.is_none() {
            return Ok(None);
        }
        let project = self.projects.entry(task.project.clone());
        let project = project.or_insert_with(|| Project::open(self.home, &task.project));
        let (project, spec) = (project.as_ref().map_err(crate::Error::input)?, store.spec(task.id)?);
        let Some(work) = Work::of(store, project, task, &spec)? else { return Ok(None) };
        let mut below = vec![task.id];
        while let Some(id) = below.pop() {
            for under in foundations(store, id, &task.project)?.iter().filter(|under| !is_accepted(under)) {
                if !item.stacked_on.contains(&under.id) {
                    item.stacked_on.insert(0, under.id);
                    below.push(under.id);
                }
            }
        }
        let root = spec.checkout().filter(|_| !item.stacked_on.is_empty()).map(|checkout| &*checkout.base);
        let head = work.target.as_ref().and_then(|name| project.tips.get(name));
        let fit = conflicts::fit(store, &project.repository, &work, root, head.map(String::as_str))?;
        let notes = [
            (task.commit.as_ref() != Some(&work.tip), "its branch has changed since the check"),
            (
                task.branch.as_ref().is_some_and(|name| !project.tips.contains_key(name)),
                "its branch was deleted",
            ),
            (fit.is_merged, "its work is merged already"),
            // A run that hands over a patch was never meant for a branch.
            (
                head.is_none() && !spec.agent().is_some_and(|work| work.snapshots),
                "it has no branch to be merged into",
            ),
        ];
        item.notes.extend(notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note.to_owned()));
        item.target = work.target.filter(|_| head.is_some());
        (item.diff, item.base_conflicts) = (Some(fit.size), fit.conflicts.clone());
        Ok(Some(fit))
    }
}
