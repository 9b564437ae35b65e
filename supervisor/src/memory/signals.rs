//! What the morning's decisions teach.

use jiff::Timestamp;
use midwatch_inspect::diff;
use midwatch_isolation::Repository;
use midwatch_memory::taste::{ChangedLine, Signal};
use midwatch_memory::{Kind, Memory, Scope, style_in, task_note};
use midwatch_protocol::{CommentStatus, Decision, Op, Review, Spec, Task, TaskId, one_line};
use midwatch_queue::Store;

use super::{asked, open, scope_of, write_run_note};
use crate::{Home, Result, log};

const SUMMARY_CHARS: usize = 400;

/// The op is applied already, and stands whatever becomes of its lesson.
pub(crate) fn learn(home: &Home, store: &Store, op: &Op) {
    let learnt = match op {
        Op::Decide { id, decision } if matches!(decision.review, Review::Accepted | Review::Rejected) => {
            from_decision(home, store, *id, decision)
        }
        Op::AnswerComment { id, status: Some(CommentStatus::Dismissed), text } => {
            from_dismissal(home, store, *id, text.as_deref())
        }
        _ => Ok(()),
    };
    if let Err(error) = learnt {
        log::write(&home.paths, format!("nothing was learnt from a review: {error}"));
    }
}

fn from_decision(home: &Home, store: &Store, id: TaskId, decision: &Decision) -> Result<()> {
    let (task, spec) = (store.task(id)?, store.spec(id)?);
    let settings = home.settings(Some(&spec.project))?.settings.memory;
    let Some(scope) = scope_of(&spec).filter(|_| settings.enabled) else { return Ok(()) };
    let (memory, is_accepted) = (open(home, &settings)?, decision.review == Review::Accepted);
    if is_accepted {
        note_acceptance(&memory, store, &scope, &task)?;
    } else {
        note_rejection(&memory, store, &scope, id, decision.why.as_deref())?;
    }
    if !settings.taste {
        return Ok(());
    }

    let (made, kept) = if is_accepted { changes(home, &task, decision)? } else { Default::default() };
    let why = decision.why.as_deref().map(|why| memory.scrub(why));
    let signal = match is_accepted {
        true => Signal::Accepted { made: &made, kept: &kept },
        false => Signal::Rejected { why: why.as_deref() },
    };
    let (first_message, now) = (store.first_message(id)?.unwrap_or_default(), Timestamp::now());
    let is_repeat =
        store.decisions(Some(id))?.iter().rev().nth(1).is_some_and(|last| {
            (last.decision.review, &last.decision.tip) == (decision.review, &decision.tip)
        });
    for shared in scope.view().iter().filter(|shared| is_accepted && memory.folder(shared).is_dir()) {
        memory.change_taste(shared, now, |taste| {
            taste.note_given(&first_message, now);
            Ok(())
        })?;
    }
    Ok(memory.hear(&scope, &signal, Some(id), style_in(&first_message).filter(|_| !is_repeat), now)?)
}

fn note_acceptance(memory: &Memory, store: &Store, scope: &Scope, task: &Task) -> Result<()> {
    let pending = memory.note(scope, Kind::Pending, &task_note(task.id));
    if pending.path.exists() {
        memory.keep(&pending)?;
    }
    let summary = one_line(task.result.as_deref().unwrap_or_default(), SUMMARY_CHARS);
    write_run_note(memory, store, scope, task.id, &format!("accepted by the user. {summary}"))
}

fn note_rejection(
    memory: &Memory,
    store: &Store,
    scope: &Scope,
    id: TaskId,
    why: Option<&str>,
) -> Result<()> {
    memory.forget(&[memory.note(scope, Kind::Pending, &task_note(id))])?;
    if let Some(why) = why {
        let text = format!("Rejected: {}\nThe task was: {}", why.trim(), asked(store, id)?);
        memory.append(&memory.note(scope, Kind::Feedback, &task_note(id)), &text)?;
    }
    write_run_note(memory, store, scope, id, "rejected by the user.")
}

/// The agent's change, and the same after the user's own edits to its branch.
fn changes(home: &Home, task: &Task, decision: &Decision) -> Result<(Vec<ChangedLine>, Vec<ChangedLine>)> {
    let (Some(base), Some(commit), Some(tip)) = (&task.base, &task.commit, &decision.tip) else {
        return Ok(Default::default());
    };
    let repository = Repository::discover(&task.project, &home.env.0)?;
    let between = |base, tip| {
        let (patch, mut lines) = (repository.diff(base, tip)?, Vec::new());
        for file in diff::parse(&patch) {
            lines.extend(file.signed('-').chain(file.signed('+')).map(|line| ChangedLine {
                path: file.path.clone(),
                is_added: line.sign == '+',
                text: line.text.into(),
            }));
        }
        Result::<_>::Ok(lines)
    };
    let made = between(base, commit)?;
    // A branch that was merged by hand no longer differs from its target.
    let start = decision.base.as_ref().filter(|start| *start != tip).unwrap_or(base);
    let kept = if tip == commit { made.clone() } else { between(start, tip)? };
    Ok((made, kept))
}

fn from_dismissal(home: &Home, store: &Store, comment: i64, why: Option<&str>) -> Result<()> {
    let Some((git_folder, remark)) = store.remark(comment)? else { return Ok(()) };
    let task = remark.subject.strip_prefix("task ").and_then(|id| id.parse().ok());
    let spec = task.and_then(|id| store.spec(id).ok());
    let project = spec.as_ref().map_or(git_folder.parent().unwrap_or(&git_folder), |spec| &spec.project);
    let settings = home.settings(Some(project))?.settings.memory;
    if !settings.enabled || !settings.taste {
        return Ok(());
    }
    let memory = open(home, &settings)?;
    let scope = Scope::of(project, remark.local_only || spec.as_ref().is_some_and(Spec::is_local_only));
    let why = why.map(|why| memory.scrub(why));
    let signal = Signal::Dismissed { kind: remark.kind, why: why.as_deref() };
    Ok(memory.hear(&scope, &signal, task, None, Timestamp::now())?)
}
