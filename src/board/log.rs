//! A journal as a person reads it, a page at a time.

use midwatch_protocol::{Event, TaskId};
use midwatch_queue::{Entry, Store, Stretch};
use midwatch_supervisor::Result;
use serde::Serialize;

use super::clipped;
use crate::ui::{Line, PLAIN};
use crate::view;

const PAGE_BYTES: usize = 64 << 10;
const MOST_READS: usize = 16;
/// Only a pasted message is ever longer.
const PIECE_BYTES: usize = 256 << 10;

/// The entries numbered `first` to `last`. With none, `last` is the number before `first`.
#[derive(Serialize)]
pub struct Page {
    pub first: i64,
    pub last: i64,
    /// The number of the journal's newest entry.
    pub length: i64,
    /// Pages join with nothing between them: a command's output may stop within a line.
    pub text: Line,
}

impl Page {
    pub fn bytes(&self) -> usize {
        self.text.pieces().iter().map(|(_, text)| text.len()).sum()
    }
}

pub fn page(store: &Store, id: TaskId, stretch: Stretch) -> Result<Page> {
    let (first, last) = match stretch {
        Stretch::After(seq) => (seq.saturating_add(1), seq),
        Stretch::Before(seq) => {
            let last = seq.saturating_sub(1).clamp(0, store.journal_length(id)?);
            (last + 1, last)
        }
    };
    let (mut page, is_forward) =
        (Page { first, last, length: 0, text: Line::default() }, matches!(stretch, Stretch::After(_)));
    // Much of what an agent's journal holds is never shown.
    for _ in 0..MOST_READS {
        let next = if is_forward { Stretch::After(page.last) } else { Stretch::Before(page.first) };
        let entries = store.journal_stretch(id, next, PAGE_BYTES)?;
        let Some((oldest, newest)) = entries.first().zip(entries.last()) else { break };
        let text = entries.iter().filter_map(passage).fold(Line::default(), Line::then);
        page.text = if is_forward { page.text.then(text) } else { text.then(page.text) };
        (page.first, page.last) = (page.first.min(oldest.seq), page.last.max(newest.seq));
        if page.bytes() >= PAGE_BYTES / 2 {
            break;
        }
    }
    Ok(Page { length: store.journal_length(id)?, ..page })
}

fn passage(entry: &Entry) -> Option<Line> {
    if let Event::Output { text } = &entry.event {
        return Some(Line::plain(text));
    }
    let whole = view::narrate(&entry.event, false)?;
    let cut = whole
        .pieces()
        .iter()
        .fold(Line::default(), |line, (style, text)| line.and(*style, clipped(text, PIECE_BYTES)));
    Some(cut.and(PLAIN, "\n"))
}
