//! The one place where ops are authorised, applied and recorded.

use jiff::Timestamp;
use midwatch_config::Env;
use midwatch_protocol::{Answer, Author, Hold, NewBatch, NewTask, Op, RoutineId, RoutineOp, TaskId};
use midwatch_queue::{Error, Result, Store, StoredEnv, StoredRoutine};

use crate::keyring::fingerprints;
use crate::{authority, routines};

/// Applies `op` within the caller's transaction, and returns the tasks that it made or touched.
/// `secrets` are the author's secret variables, of which only fingerprints are stored.
pub fn apply(store: &Store, op: &Op, author: &Author, secrets: &Env, now: Timestamp) -> Result<Vec<TaskId>> {
    let agent = if let Author::Task(id) = author { Some(*id) } else { None };
    agent.map_or(Ok(()), |agent| authority::authorise(store, agent, op))?;
    // What an agent asks for runs in its own task's environment, whatever the op says.
    let env_of = |plain: &Env| match agent {
        Some(agent) => store.env(agent),
        None => Ok(StoredEnv { plain: plain.clone(), secrets: fingerprints(secrets) }),
    };
    let (id, name) = match op {
        Op::Submit(new) => {
            if matches!(author, Author::Person(_)) {
                store.forget_personal_holds()?;
            }
            let ids = store.submit(&new.tasks, new.batch.as_ref(), &env_of(&new.env)?, author, now)?;
            agent.map_or(Ok(()), |agent| ids.iter().try_for_each(|id| store.adopt(agent, *id)))?;
            return Ok(ids);
        }
        Op::Routine(op) => {
            let (ids, name) = change_routines(store, op, &env_of, agent, now)?;
            ids.iter()
                .try_for_each(|id| store.record_op(agent, author, &format!("{name} routine {id}"), now))?;
            return Ok(ids);
        }
        Op::Notify(text) => {
            let agent =
                agent.ok_or_else(|| Error::Refused("only an agent sends its owner a message".into()))?;
            store.send_message(agent, text, now)?;
            (Some(agent), "notify")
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
        Op::Amend { id, changes, events } => {
            store.amend(*id, changes, events, now)?;
            (Some(*id), "amend")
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
        Op::Decide { id, decision } => {
            store.decide(*id, decision, author, now)?;
            (Some(*id), decision.review.as_str())
        }
        Op::FailedOnMerge { id, step, command, output } => {
            store.note_red_merge(*id, *step, command, output, now)?;
            (Some(*id), "accept, which failed")
        }
        Op::Comment { repository, remarks } => {
            remarks.iter().try_for_each(|remark| store.add_comment(repository, remark, now))?;
            (None, "review")
        }
        Op::AnswerComment { id, status, text } => {
            store.answer_comment(*id, *status, text.as_deref(), author, now)?;
            (None, "comment")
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

fn change_routines(
    store: &Store,
    op: &RoutineOp,
    env_of: &dyn Fn(&Env) -> Result<StoredEnv>,
    agent: Option<TaskId>,
    now: Timestamp,
) -> Result<(Vec<RoutineId>, &'static str)> {
    let plan = |id| routines::plan_afresh(store, &store.routine(id)?, now).map(|()| id);
    Ok(match op {
        RoutineOp::Add { routine, env } => {
            (vec![plan(store.add_routine(routine, &env_of(env)?, agent)?)?], "add")
        }
        RoutineOp::Declare { project, routines, env } => {
            let (mut old, env, mut ids) = (store.declared_routines(project)?, env_of(env)?, Vec::new());
            for routine in routines {
                let Some(same) = old.extract_if(.., |old| old.routine.name == routine.name).next() else {
                    ids.push(plan(store.add_routine(routine, &env, None)?)?);
                    continue;
                };
                store.redefine_routine(same.id, routine, &env)?;
                // Lost trust may be what paused it.
                let revived = same.failures >= same.routine.job.failures_allowed();
                if revived {
                    store.resume_routine(same.id, env.secrets.clone())?;
                }
                let retimed =
                    (&same.routine.trigger, &same.routine.job.tz) != (&routine.trigger, &routine.job.tz);
                ids.push(if revived || retimed { plan(same.id)? } else { same.id });
            }
            old.iter().try_for_each(|gone| store.remove_routine(gone.id, now))?;
            (ids, "declare")
        }
        RoutineOp::Pause(id) => (store.pause_routine(*id, "by request").map(|()| vec![*id])?, "pause"),
        RoutineOp::Resume(id) => {
            let was_paused = store.routine(*id)?.paused.is_some();
            store.resume_routine(*id, env_of(&Env::default())?.secrets)?;
            (vec![if was_paused { plan(*id)? } else { *id }], "resume")
        }
        RoutineOp::Remove(id) => (store.remove_routine(*id, now).map(|()| vec![*id])?, "rm"),
    })
}

/// Queues a routine's tasks with its owner's environment and `extra`, within the caller's transaction.
pub fn submit_for(
    store: &Store,
    stored: &StoredRoutine,
    tasks: &[NewTask],
    batch: Option<&NewBatch>,
    extra: Env,
    chain: u32,
    now: Timestamp,
) -> Result<Vec<TaskId>> {
    stored.parent.map_or(Ok(()), |parent| store.check_room_below(parent))?;
    let (mut env, newest) = (store.routine_env(stored.id)?, store.newest_id()?);
    env.plain.0.extend(extra.0);
    let ids = store.submit(tasks, batch, &env, &Author::Automatic(stored.label()), now)?;
    for id in ids.iter().filter(|id| Some(**id) > newest) {
        stored.parent.map_or(Ok(()), |parent| store.adopt(parent, *id))?;
        store.charge_to_routine(*id, stored.id, chain)?;
    }
    Ok(ids)
}

fn try_providers_again(store: &Store, now: Timestamp) -> Result<()> {
    store.forget_personal_holds()?;
    store.wake(Hold::Key, now)?;
    store.wake(Hold::Settings, now)?;
    store.wake(Hold::Provider, now)
}
