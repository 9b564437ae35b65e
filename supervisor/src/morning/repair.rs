//! Queueing a task to mend work that no longer fits its target.

use midwatch_protocol::{
    AgentWork, Attachment, CheckoutSpec, NewTask, Op, Repair, Step, Submission, TaskId, Work,
};

use super::Check;
use super::accept::Candidate;
use super::work::no_change;
use crate::{Client, Home, Result};

pub enum Problem<'a> {
    Conflict(&'a [String]),
    Red(&'a Check),
}

/// The new task starts from `trial`, which is the old one's work on top of `head`. Asking again gives the same task.
pub fn queue(
    home: &Home,
    candidate: &Candidate,
    head: &str,
    trial: &str,
    problem: Problem,
) -> Result<TaskId> {
    let (task, mut spec) = (candidate.task, candidate.spec.clone());
    let mut work: AgentWork = spec.agent().cloned().ok_or_else(|| no_change(task.id))?;
    let (order, source, text) = match problem {
        Problem::Conflict(files) => {
            ("Resolve its conflicts and remove the markers", "the files that conflict", files.join("\n"))
        }
        Problem::Red(check) => {
            if check.step == Step::Verify && work.verify.as_ref() != Some(&check.command) {
                let both = work.verify.iter().chain([&check.command]).map(|line| format!("({line}\n)"));
                work.verify = Some(both.collect::<Vec<_>>().join(" && "));
            }
            ("The check now fails. Fix the cause", "the end of the check's output", check.output.clone())
        }
    };
    work.prompt = format!(
        "The last commit is the work for the task below, put on top of newer commits. {order}, keeping what both \
         sides meant.\n\nThe task was:\n{}",
        work.prompt
    );
    work.attachments.push(Attachment { source: source.into(), text });
    work.untitled = false;
    work.checkout = work.checkout.map(|old| CheckoutSpec {
        base: trial.into(),
        target: Some(candidate.target.into()),
        repairs: Some(Repair { task: task.id, onto: head.into() }),
        ..old
    });
    spec.work = Work::Agent(work.into());
    candidate.repository.pin(trial)?;
    let new = NewTask {
        title: task.title.clone(),
        priority: task.priority,
        after: Vec::new(),
        at: None,
        deadline: None,
        tags: task.tags.clone(),
        key: Some(format!("repair-{}-{trial}", task.id)),
        spec,
    };
    let settings = home.settings(Some(&task.project))?.settings;
    let env = home.split_env(&home.catalog(&settings).key_variables()).0;
    Ok(Client::new(home).apply(Op::Submit(Submission { tasks: vec![new], batch: None, env }))?[0])
}
