//! What can be done from the board. Each is the op, or the merge queue, that its command uses.

use midwatch_protocol::{
    Answer, Changes, CommentKind, CommentStatus, Decision, Op, Priority, Review, TaskId,
};
use midwatch_queue::Store;
use midwatch_supervisor::morning::{self, AcceptOptions, Acceptance, Group, MergeQueue, Placed};
use midwatch_supervisor::{Client, Error, Home, Result};
use serde::{Deserialize, Serialize};

use crate::view;

/// With `seen`, a verdict is refused if the task's journal is no longer that long: it would be on unseen work.
#[derive(Debug, Clone, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    Approve {
        id: TaskId,
        seen: Option<i64>,
    },
    Deny {
        id: TaskId,
        seen: Option<i64>,
        why: Option<String>,
    },
    Reply {
        id: TaskId,
        text: String,
    },
    Stop {
        id: TaskId,
    },
    Retry {
        id: TaskId,
    },
    Prioritise {
        id: TaskId,
        priority: Priority,
    },
    Accept {
        id: TaskId,
        seen: Option<i64>,
        #[serde(default)]
        fix: bool,
    },
    AcceptReady {},
    Reject {
        id: TaskId,
        seen: Option<i64>,
        why: Option<String>,
    },
    /// Takes an ended task out of the report.
    Dismiss {
        id: TaskId,
    },
    Comment {
        id: TaskId,
        path: String,
        line: usize,
        kind: Option<CommentKind>,
        text: String,
    },
    AnswerComment {
        comment: i64,
        status: Option<CommentStatus>,
        text: Option<String>,
    },
    /// Replies to a task with the open comments on it.
    SendComments {
        id: TaskId,
    },
    Pause {},
    Resume {},
}

#[derive(Debug, Serialize)]
pub struct Done {
    /// False when work that was to be accepted was not.
    pub ok: bool,
    pub message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub acceptances: Vec<Acceptance>,
}

impl Action {
    /// Accepting takes as long as the check, and tells `progress` of each step.
    pub fn apply(self, home: &Home, store: &Store, progress: &dyn Fn(&str)) -> Result<Done> {
        if let Self::Approve { id, seen: Some(seen) }
        | Self::Deny { id, seen: Some(seen), .. }
        | Self::Accept { id, seen: Some(seen), .. }
        | Self::Reject { id, seen: Some(seen), .. } = self
            && store.journal_length(id)? != seen
        {
            return Err(Error::Input(format!("task {id} has moved on since you saw it; look again")));
        }
        let send = |op| Client::new(home).apply(op).map(drop);
        let answer = |id, answer| send(Op::Answer { id, answer });
        let given = |why: Option<String>| why.filter(|why| !why.trim().is_empty());
        let (applied, message) = match self {
            Self::Approve { id, .. } => (answer(id, Answer::Approve), format!("task {id} may go ahead")),
            Self::Deny { id, why, .. } => {
                (answer(id, Answer::Deny { why: given(why) }), format!("task {id} was refused its call"))
            }
            Self::Reply { id, text } => {
                (answer(id, Answer::Reply { text }), format!("task {id} has your reply"))
            }
            Self::Stop { id } => (send(Op::Stop(id)), format!("task {id} was told to stop")),
            Self::Retry { id } => {
                (send(Op::Retry { id, changes: Changes::default() }), format!("task {id} is queued again"))
            }
            Self::Prioritise { id, priority } => {
                let changes = Changes { priority: Some(priority), ..Changes::default() };
                (send(Op::Edit { id, changes }), format!("task {id} has {priority} priority"))
            }
            Self::Accept { id, fix, .. } => return accept(home, store, &[id], fix, progress),
            Self::AcceptReady {} => {
                let items = morning::report(home, store)?.items;
                let ready = items.iter().filter(|item| item.group == Group::Ready).map(|item| item.task.id);
                return accept(home, store, &ready.collect::<Vec<_>>(), false, progress);
            }
            Self::Reject { id, why, .. } => (
                morning::reject(home, store, id, given(why)),
                format!("task {id} is rejected, and any branch is kept"),
            ),
            Self::Dismiss { id } => {
                (dismiss(home, store, id), format!("task {id} is cleared from the report"))
            }
            Self::Comment { id, path, line, kind, text } => (
                morning::add_comment(
                    home,
                    store,
                    id,
                    (path, line),
                    kind.unwrap_or(CommentKind::Question),
                    text,
                ),
                "your comment is kept".into(),
            ),
            Self::AnswerComment { status: None, text: None, .. } => {
                return Err(Error::input("give a `status`, a `text`, or both"));
            }
            Self::AnswerComment { comment, status, text } => (
                morning::record(home, store, &[Op::AnswerComment { id: comment, status, text }]),
                format!(
                    "comment {comment} {}",
                    status.map_or("has your reply".into(), |status| format!("is {status}"))
                ),
            ),
            Self::SendComments { id } => (
                answer(id, Answer::Reply { text: open_comments(home, store, id)? }),
                format!("task {id} has the open comments"),
            ),
            Self::Pause {} => (send(Op::Pause), "no more tasks start; running ones finish".into()),
            Self::Resume {} => (send(Op::Resume), "tasks start again".into()),
        };
        applied.map(|()| Done { ok: true, message, acceptances: Vec::new() })
    }
}

fn accept(home: &Home, store: &Store, ids: &[TaskId], fix: bool, progress: &dyn Fn(&str)) -> Result<Done> {
    if ids.is_empty() {
        return Err(Error::input("no task is ready: verified, unflagged and free of conflicts"));
    }
    let mut queue = MergeQueue::new(home, store, AcceptOptions { fix, ..AcceptOptions::default() });
    let acceptances =
        queue.order(ids)?.into_iter().map(|id| queue.accept(id, progress)).collect::<Result<Vec<_>>>()?;
    let message: String = acceptances.iter().map(|one| view::report::acceptance(one).unstyled()).collect();
    Ok(Done {
        ok: acceptances.iter().all(|one| one.landed.is_in()),
        message: message.trim_end().into(),
        acceptances,
    })
}

fn dismiss(home: &Home, store: &Store, id: TaskId) -> Result<()> {
    match store.task(id)? {
        task if task.branch.is_some() || task.review.is_some() => {
            Err(Error::Input(format!("task {id} has a branch or a verdict; accept or reject it")))
        }
        _ => morning::record(home, store, &[Op::Decide { id, decision: Decision::new(Review::Seen) }]),
    }
}

fn open_comments(home: &Home, store: &Store, id: TaskId) -> Result<String> {
    let spec = store.spec(id)?;
    let mut open = morning::comments(home, store, &spec.project, Some(id))?;
    open.retain(|comment| comment.status == CommentStatus::Open);
    if open.is_empty() {
        return Err(Error::Input(format!("task {id} has no open comments")));
    }
    if let Some(private) = open.iter().find(|comment| !comment.may_reach(&spec)) {
        return Err(Error::Input(format!(
            "comment {} is from a local-only review, and task {id} is not local-only; \
             close that comment, or reply in your own words",
            private.id
        )));
    }
    let told = |comment: &Placed| format!("\n{}", view::comments::text(comment).unstyled().trim_end());
    Ok(format!(
        "Deal with these review comments on your change.\n{}",
        open.iter().map(told).collect::<String>()
    ))
}
