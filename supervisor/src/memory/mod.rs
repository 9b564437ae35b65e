//! Where the queue meets memory: which tasks have a share in it, what they leave, and searching past tasks.

mod signals;

use std::collections::HashMap;
use std::path::Path;

use jiff::Timestamp;
use midwatch_config::{Mask, MemorySettings};
use midwatch_memory::taste::Origin;
use midwatch_memory::{Document, History, Kind, Memory, Scope, task_note, transcript};
use midwatch_protocol::{Spec, Task, TaskId, one_line};
use midwatch_queue::Store;
use serde::Serialize;

pub(crate) use self::signals::learn;
use crate::{Home, Result};

const ASKED_CHARS: usize = 400;

#[derive(Debug, Serialize)]
pub struct FoundTask {
    pub task: Task,
    pub score: f64,
    pub text: String,
}

/// The user's memory, which keeps none of the secrets in their environment.
pub fn open(home: &Home, settings: &MemorySettings) -> Result<Memory> {
    Ok(Memory::new(&home.paths, &settings.exclude, home.mask(&home.split_env_leniently().1))?)
}

/// Where a task's notes go. A teammate's task has no such place, nor has one that reads a stranger's work.
pub fn scope_of(spec: &Spec) -> Option<Scope> {
    let work = spec.agent().filter(|work| !work.foreign && spec.guest().is_none())?;
    Some(Scope::of(&spec.project, work.local_only))
}

/// What the user asked for. A subtask's own prompt is an agent's words, so it has that of the task above it.
pub(crate) fn asked(store: &Store, id: TaskId) -> Result<String> {
    let first = store.lineage(id)?.pop().unwrap_or(id);
    let prompt =
        store.spec(first)?.agent().map(|work| one_line(&work.prompt, ASKED_CHARS)).unwrap_or_default();
    Ok(format!("{}{prompt}", if first == id { "" } else { "part of: " }))
}

/// `fate` must hold no word of the model's until the user has accepted the task.
pub(crate) fn write_run_note(
    memory: &Memory,
    store: &Store,
    scope: &Scope,
    id: TaskId,
    fate: &str,
) -> Result<()> {
    let text = format!("{}\n\n{:.10}, {fate}", asked(store, id)?, Timestamp::now().to_string());
    Ok(memory.write(&memory.note(scope, Kind::Run, &task_note(id)), &text)?)
}

/// What accepting each of a project's tasks would make later tasks see, for the user to read first.
#[derive(Default)]
pub(crate) struct Wishes(HashMap<String, Vec<String>>);

impl Wishes {
    pub fn read(home: &Home, project: &Path) -> Self {
        let mut wishes = Self::default();
        let Ok(memory) = Memory::new(&home.paths, &[], Mask::default()) else { return wishes };
        let scopes = [false, true].map(|local_only| Scope::of(project, local_only));
        let mut add = |name, wish| wishes.0.entry(name).or_default().push(wish);
        for note in memory.list(&scopes, &[Kind::Pending]) {
            for fact in note.text().unwrap_or_default().lines().filter(|line| !line.is_empty()) {
                add(note.name.clone(), format!("it asks to remember: {fact}"));
            }
        }
        for (_, rule) in scopes.chunks(1).flat_map(|scope| memory.rules(scope, Timestamp::now())).flatten() {
            if let (Some(task), Origin::Agent) = (rule.task, rule.origin) {
                add(task_note(task), format!("it proposes the rule: {}", rule.text));
            }
        }
        wishes
    }

    pub fn of(&self, task: TaskId) -> Vec<String> {
        self.0.get(&task_note(task)).cloned().unwrap_or_default()
    }
}

/// A removed task's prompt must reach no later task.
pub fn forget_run(home: &Home, id: TaskId) -> Result<()> {
    let (memory, spec) = (Memory::new(&home.paths, &[], Mask::default())?, home.open_store()?.spec(id)?);
    let note = scope_of(&spec).map(|scope| memory.note(&scope, Kind::Run, &task_note(id)));
    Ok(memory.forget(note.filter(|note| note.path.exists()).as_slice())?)
}

pub(crate) fn forget_tasks(home: &Home, ids: &[TaskId]) -> Result<()> {
    let memory = Memory::new(&home.paths, &[], Mask::default())?;
    memory.forget_tasks(ids)?;
    Ok(History::of(&memory).forget(ids)?)
}

/// The best `most` of the user's tasks, in `project` or anywhere. What is new since the last search is indexed first.
pub fn search_tasks(
    home: &Home,
    store: &Store,
    query: &str,
    project: Option<&Path>,
    most: usize,
) -> Result<Vec<FoundTask>> {
    let memory = open(home, &MemorySettings::default())?;
    let read = |id| document(store, id).map_err(|error| midwatch_memory::Error::Source(error.to_string()));
    let hits = History::of(&memory).search(&store.task_stamps()?, read, query, Timestamp::now())?;
    let found = hits.filter_map(|hit| {
        let task = store.task(hit.source.parse().ok()?).ok()?;
        project.is_none_or(|project| task.project == project).then_some(FoundTask {
            task,
            score: hit.score,
            text: hit.text,
        })
    });
    Ok(found.take(most).collect())
}

fn document(store: &Store, id: TaskId) -> midwatch_queue::Result<Option<Document>> {
    let (task, spec) = (store.task_even_if_removed(id)?, store.spec(id)?);
    if spec.guest().is_some() {
        return Ok(None);
    }
    let asked = spec.text();
    let title = if asked.starts_with(&task.title) { "" } else { &task.title };
    let said = transcript(store.journal(id, 0).map(|entry| entry.map(|entry| entry.event)))?;
    let at = task.ended_at.unwrap_or(task.created_at);
    Ok(Some(Document { text: format!("{title}\n{asked}\n{said}"), at, priority: 50 }))
}
