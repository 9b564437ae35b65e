//! The one place where ops are authorised, applied and recorded.

use jiff::Timestamp;
use midwatch_config::Env;
use midwatch_protocol::{Answer, Author, Hold, Op, TaskId};
use midwatch_queue::{Result, Store, StoredEnv};

use crate::keyring::fingerprints;

/// Applies `op` within the caller's transaction, and returns the tasks that it made or touched.
/// `secrets` are the author's secret variables, of which only fingerprints are stored.
pub fn apply(store: &Store, op: &Op, author: &Author, secrets: &Env, now: Timestamp) -> Result<Vec<TaskId>> {
    let (id, name) = match op {
        Op::Submit(new) => {
            if matches!(author, Author::Person(_)) {
                store.forget_personal_holds()?;
            }
            let env = StoredEnv { plain: new.env.clone(), secrets: fingerprints(secrets) };
            return store.submit(&new.tasks, new.batch.as_ref(), &env, author, now);
        }
        Op::Stop(id) => {
            store.stop(*id, &format!("stopped by {author}"), now)?;
            (Some(*id), "stop")
        }
        Op::Retry { id, changes } => {
            store.retry(*id, changes, now)?;
            store.rebind_secrets(*id, &fingerprints(secrets))?;
            (Some(*id), "retry")
        }
        Op::Edit { id, changes } => {
            store.edit(*id, changes, now)?;
            if changes.model.is_some() {
                store.rebind_secrets(*id, &fingerprints(secrets))?;
            }
            (Some(*id), "edit")
        }
        Op::Answer { id, answer } => {
            store.answer(*id, answer, now)?;
            let name = match answer {
                Answer::Approve => "approve",
                Answer::Deny { .. } => "deny",
                Answer::Reply { .. } => "reply",
            };
            (Some(*id), name)
        }
        Op::Remove(id) => {
            store.remove(*id, now)?;
            (Some(*id), "rm")
        }
        Op::Restore(id) => {
            store.restore(*id)?;
            (Some(*id), "restore")
        }
        Op::Pause => {
            store.set_paused(true)?;
            (None, "pause")
        }
        Op::Resume => {
            store.set_paused(false)?;
            try_providers_again(store, now)?;
            (None, "resume")
        }
        Op::KeysChanged => {
            try_providers_again(store, now)?;
            (None, "login")
        }
    };
    store.record_op(id, author, name, now)?;
    Ok(id.into_iter().collect())
}

fn try_providers_again(store: &Store, now: Timestamp) -> Result<()> {
    store.forget_personal_holds()?;
    store.wake(Hold::Key, now)?;
    store.wake(Hold::Settings, now)?;
    store.wake(Hold::Provider, now)
}
