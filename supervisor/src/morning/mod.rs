//! Dealing with finished work. Every function returns data and prints nothing, so all front ends share it.

mod accept;
mod comments;
mod conflicts;
mod pull_request;
mod recheck;
mod repair;
mod report;
mod review;
mod work;

use jiff::Timestamp;
use midwatch_config::Env;
use midwatch_protocol::{Decision, Op, Review, TaskId};
use midwatch_queue::Store;

pub use self::accept::{AcceptOptions, Acceptance, Landed, MergeQueue};
pub use self::comments::{Placed, add_comment, comments};
pub use self::report::{Check, Group, Item, Report, Size, item, report};
pub use self::review::{ReviewPlan, Reviewed};
pub(crate) use self::work::foundations;
pub use self::work::{Diff, diff};
use crate::{Error, Home, Result, ops};

/// Applies ops as the user, all or none. They start no work, so they need no supervisor.
pub fn record(home: &Home, store: &Store, ops: &[Op]) -> Result<()> {
    let apply = |op| ops::apply(store, op, &home.person(), &Env::default(), Timestamp::now()).map(drop);
    store.write_durably(|| ops.iter().try_for_each(apply))?;
    ops.iter().for_each(|op| crate::memory::learn(home, store, op));
    Ok(())
}

/// The branch is kept.
pub fn reject(home: &Home, store: &Store, id: TaskId, why: Option<String>) -> Result<()> {
    let task = store.task(id)?;
    if task.review == Some(Review::Accepted) {
        return Err(Error::Input(format!("task {id} was accepted; undo its commit with `git revert`")));
    }
    let decision = Decision { why, base: task.base, tip: task.commit, ..Decision::new(Review::Rejected) };
    record(home, store, &[Op::Decide { id, decision }])
}

/// Takes the ended tasks that hold no work to accept out of later reports, and returns how many.
pub fn clear(home: &Home, store: &Store, report: &Report) -> Result<usize> {
    let is_spent = |item: &&Item| {
        item.group == Group::NothingToDo || (item.task.state.has_ended() && item.task.branch.is_none())
    };
    let seen = |item: &Item| Op::Decide { id: item.task.id, decision: Decision::new(Review::Seen) };
    let ops: Vec<_> = report.items.iter().filter(is_spent).map(seen).collect();
    record(home, store, &ops).map(|()| ops.len())
}
