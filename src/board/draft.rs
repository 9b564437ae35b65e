//! The words that a model is writing now, which no journal holds yet.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use midwatch_protocol::{Response, State, TaskId, printable};
use midwatch_supervisor::{Client, Home, Result};

const KEPT_BYTES: usize = 4000;

/// Its thread ends with the task's run, or at the first news after this is dropped.
pub struct Draft(Arc<Mutex<String>>);

impl Draft {
    /// `changed` is called from another thread, and must not wait.
    pub fn follow(home: &Home, id: TaskId, changed: impl Fn() + Send + 'static) -> Self {
        let (text, home) = (Arc::default(), home.clone());
        let shared = Arc::downgrade(&text);
        std::thread::spawn(move || {
            // The journal tells all in the end, so a failure here loses nothing.
            drop(listen(&home, id, &shared, &changed));
            shared.upgrade().inspect(|text| text.lock().unwrap_or_else(PoisonError::into_inner).clear());
            drop(shared);
            changed();
        });
        Self(text)
    }

    pub fn text(&self) -> String {
        printable(&self.0.lock().unwrap_or_else(PoisonError::into_inner)).into()
    }

    pub fn is_over(&self) -> bool {
        Arc::weak_count(&self.0) == 0
    }
}

fn listen(home: &Home, id: TaskId, shared: &Weak<Mutex<String>>, changed: &dyn Fn()) -> Result<()> {
    let (client, store) = (Client::new(home), home.open_store_unexplained()?);
    // Looking must not start a supervisor.
    while client.status()?.is_none() {
        std::thread::sleep(std::time::Duration::from_secs(2));
        if shared.strong_count() == 0 || store.task(id)?.state != State::InProgress {
            return Ok(());
        }
    }
    let (mut subscription, mut length) = (client.follow(&[id])?, 0);
    loop {
        let more = match subscription.next_change()? {
            Response::Delta { text, .. } => Some(text),
            _ if store.task(id)?.state != State::InProgress => return Ok(()),
            _ => None,
        };
        let now = if more.is_some() { length } else { store.journal_length(id)? };
        let Some(shared) = shared.upgrade() else { return Ok(()) };
        let mut text = shared.lock().unwrap_or_else(PoisonError::into_inner);
        let has_grown = std::mem::replace(&mut length, now) != now;
        match more {
            Some(more) => {
                text.push_str(&more);
                let start = text.ceil_char_boundary(text.len().saturating_sub(KEPT_BYTES));
                text.drain(..start);
            }
            None if has_grown && !text.is_empty() => text.clear(),
            None => continue,
        }
        changed();
    }
}
