//! The index of past tasks and their conversations. Only the user searches it.

use std::collections::HashSet;
use std::path::PathBuf;

use jiff::Timestamp;
use midwatch_protocol::{Answer, Event, Speaker, TaskId};

use crate::index::chunks::whole_words;
use crate::index::{self, Document, Hit, Index, Query, healing};
use crate::{Memory, Result, tools};

/// Of each call, result and output.
const PIECE_BYTES: usize = 4000;
const EXCERPT_BYTES: usize = 200;

pub struct History<'a> {
    memory: &'a Memory,
    file: PathBuf,
}

impl<'a> History<'a> {
    pub fn of(memory: &'a Memory) -> Self {
        Self { memory, file: index::file_in(&memory.indexes, "tasks") }
    }

    /// Searches `tasks`, each with a stamp that changes when it does. `read` is called for the changed ones.
    pub fn search<R: Fn(TaskId) -> Result<Option<Document>>>(
        &self,
        tasks: &[(TaskId, String)],
        read: R,
        text: &str,
        now: Timestamp,
    ) -> Result<impl Iterator<Item = Hit> + use<R>> {
        let present: Vec<_> = tasks.iter().map(|(id, stamp)| (id.to_string(), stamp.clone())).collect();
        let scrubbed = |document: Document| Document { text: self.memory.scrub(&document.text), ..document };
        let query = Query::typed(text);
        let hits = healing(std::slice::from_ref(&self.file), || {
            let index = Index::open(&self.file)?;
            index.sync("", &present, |id| Ok(id.parse().map_or(Ok(None), &read)?.map(scrubbed)))?;
            index::search(&[index], &query, now)
        })?;
        Ok(hits.into_iter().map(move |hit| Hit { text: query.excerpt(&hit.text, EXCERPT_BYTES), ..hit }))
    }

    pub fn forget(&self, ids: &[TaskId]) -> Result<()> {
        if ids.is_empty() || !self.file.exists() {
            return Ok(());
        }
        healing(std::slice::from_ref(&self.file), || {
            let index = Index::open(&self.file)?;
            index.write(|change| ids.iter().try_for_each(|id| change.remove(&id.to_string())))?;
            index.compact()
        })
    }
}

/// What was said and done in a conversation. What memory put into it is left out, so that it can be forgotten.
pub fn transcript<E>(events: impl Iterator<Item = Result<Event, E>>) -> Result<String, E> {
    let (mut text, mut memory_calls) = (String::new(), HashSet::new());
    let mut add = |piece: &str, most: usize| text.extend([whole_words(piece, most), "\n"]);
    for event in events {
        match event?.innermost() {
            Event::User { text, from: Speaker::Person }
            | Event::Output { text }
            | Event::Answer { answer: Answer::Reply { text }, .. } => add(text, usize::MAX),
            Event::Turn(turn) => {
                add(&turn.text, usize::MAX);
                for call in &turn.calls {
                    let arguments: serde_json::Value =
                        serde_json::from_str(&call.arguments).unwrap_or_default();
                    if tools::is_ours(&call.name) || arguments["name"].as_str().is_some_and(tools::is_ours) {
                        memory_calls.insert(call.id.clone());
                    } else {
                        each_string(&arguments, &mut |string| add(string, PIECE_BYTES));
                    }
                }
            }
            Event::CallResult(result) if !memory_calls.contains(&result.call_id) => {
                add(&result.text, PIECE_BYTES)
            }
            Event::Check { output, .. } => add(output, PIECE_BYTES),
            _ => {}
        }
    }
    Ok(text)
}

fn each_string(value: &serde_json::Value, visit: &mut dyn FnMut(&str)) {
    value.as_str().into_iter().for_each(&mut *visit);
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    fields.chain(value.as_array().into_iter().flatten()).for_each(|inner| each_string(inner, visit));
}
