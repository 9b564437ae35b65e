//! What an agent may ask for: work below its own task, with no right that the task lacks.

use midwatch_config::{Env, JobOptions, TaskOptions};
use midwatch_isolation::Repository;
use midwatch_protocol::{
    AgentWork, Away, Changes, CheckoutSpec, Dependency, MAX_PROMPT_BYTES, Network, NewTask, On, Op, Place,
    Routine, RoutineOp, Spec, Task, TaskId, Trigger, Wanted, Wish, Work,
};
use midwatch_queue::{Error, Result, Store};

use crate::prepare::title_of;

const MOST_SCHEDULES: usize = 3;

/// The widest task that `parent` may queue. It is always sandboxed and in a private checkout.
pub fn child_task(parent: &Task, spec: &Spec, prompt: String, checkout: CheckoutSpec) -> NewTask {
    let inherited = spec.agent().cloned().unwrap_or_default();
    let copy = spec.checkout().map(|own| own.copy.clone()).unwrap_or_default();
    let (title, checkout) = (title_of(&prompt), Some(CheckoutSpec { copy, repairs: None, ..checkout }));
    let work = AgentWork {
        prompt,
        attachments: Vec::new(),
        untitled: false,
        output_schema: None,
        snapshots: false,
        unconfined: false,
        checkout,
        ..inherited
    };
    NewTask::new(
        title,
        parent.priority,
        Spec { work: Work::Agent(work.into()), dir: spec.project.clone(), ..spec.clone() },
    )
}

pub fn on_peer(member: &str, work: &AgentWork) -> Place {
    let (on, network) = (On::Peer(member.into()), work.network.clone());
    let wish = Wish { on, labels: Vec::new(), network, local_only: work.local_only };
    Place::Away(Box::new(Away { wish, here_too: false, host_must_pay: false, any_model: false, shell: None }))
}

/// The present tip of the branch that a task's work is meant for.
pub fn fresh_checkout(spec: &Spec, env: &Env) -> crate::Result<CheckoutSpec> {
    let repository = Repository::discover(&spec.project, &env.0)?;
    let target = spec.checkout().map_or_else(|| repository.current_branch(), |own| Ok(own.target.clone()))?;
    let base = repository.resolve(target.as_deref().unwrap_or("HEAD"))?;
    repository.pin(&base)?;
    Ok(CheckoutSpec { base, target, ..CheckoutSpec::default() })
}

fn require(holds: bool, otherwise: impl ToString) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Refused(otherwise.to_string())) }
}

fn check_prompt(prompt: &str) -> Result<()> {
    require(
        !prompt.trim().is_empty() && prompt.len() <= MAX_PROMPT_BYTES,
        "the prompt must have some text, and at most 4 MiB",
    )
}

pub fn check_descendant(store: &Store, agent: TaskId, id: TaskId) -> Result<()> {
    require(store.lineage(id)?[1..].contains(&agent), format!("task {id} was not queued by task {agent}"))
}

pub fn authorise(store: &Store, agent: TaskId, op: &Op) -> Result<()> {
    let (parent, spec) = (store.task(agent)?, store.spec(agent)?);
    require(spec.agent().is_some(), "a shell task has no agent")?;
    match op {
        Op::Submit(new) => {
            require(new.batch.is_none() && new.tasks.len() == 1, "an agent queues one task at a time")?;
            store.check_room_below(agent)?;
            check_child(store, &parent, &spec, &new.tasks[0])
        }
        Op::Stop(id) => check_descendant(store, agent, *id),
        Op::Edit { id, changes } => {
            check_descendant(store, agent, *id)?;
            let Changes { title, prompt, priority, at, .. } = changes.clone();
            prompt.as_deref().map_or(Ok(()), check_prompt)?;
            require(
                priority.is_none_or(|new| new >= parent.priority),
                "a task cannot be more urgent than its parent",
            )?;
            let allowed = Changes { title, prompt, priority, at, ..Changes::default() };
            require(*changes == allowed, "an agent may change only the title, prompt, priority and start")
        }
        Op::Routine(RoutineOp::Add { routine, .. }) => {
            store.check_room_below(agent)?;
            require(
                store.routines_of_task(agent)?.len() < MOST_SCHEDULES,
                format!("a task may make {MOST_SCHEDULES} schedules"),
            )?;
            let Routine { trigger: Trigger::Cron { .. }, wanted: Some(Wanted::Prompt(prompt)), .. } =
                &**routine
            else {
                return require(false, "an agent may schedule only a prompt");
            };
            check_prompt(prompt)?;
            let plain = JobOptions { tz: routine.job.tz.clone(), ..JobOptions::default() };
            require(
                routine.job == plain
                    && routine.options == TaskOptions::default()
                    && routine.declared.is_none(),
                "an agent's schedule takes no options",
            )
        }
        Op::Notify(_) => Ok(()),
        _ => require(false, "only a person may do that"),
    }
}

fn check_child(store: &Store, parent: &Task, spec: &Spec, child: &NewTask) -> Result<()> {
    let (Some(wanted), Some(checkout)) = (child.spec.agent(), child.spec.checkout()) else {
        return require(false, "an agent may queue only a prompt, in a private checkout");
    };
    check_prompt(&wanted.prompt)?;
    for dependency in &child.after {
        match *dependency {
            Dependency::Task(id) if id == parent.id => {}
            Dependency::Task(id) => check_descendant(store, parent.id, id)?,
            Dependency::Sibling(_) => require(false, "an agent names a task by its id")?,
        }
        // Setup has the network, and would run on files that an agent without it wrote.
        require(
            wanted.setup.is_none() || wanted.network == Network::On,
            "with a setup command and no network, a task cannot start from an agent's branch; leave out `after`",
        )?;
    }
    let mut widest = child_task(parent, spec, wanted.prompt.clone(), checkout.clone());
    if let Work::Agent(work) = &mut widest.spec.work {
        (work.budget, work.read_only) = (work.budget.min(wanted.budget), work.read_only || wanted.read_only);
    }
    // Its tool has asked the user.
    if let Some(On::Peer(member)) = child.spec.away().map(|away| &away.wish.on) {
        widest.spec.place = on_peer(member, wanted);
    }
    let is_within = child.spec == widest.spec
        && child.priority >= parent.priority
        && child.key.is_none()
        && child.tags.is_empty();
    require(
        is_within,
        "a task that an agent queues keeps its parent's model, sandbox and rules, and has at most its budget and priority",
    )
}

#[cfg(test)]
mod tests {
    use midwatch_protocol::{Author, Priority, Submission, Usd};

    use super::*;

    fn work(task: &mut NewTask) -> &mut AgentWork {
        let Work::Agent(work) = &mut task.spec.work else { unreachable!() };
        work
    }

    #[test]
    fn nothing_wider_than_the_parent_is_queued() {
        let store = Store::open(":memory:".as_ref()).unwrap();
        let submit = |task: NewTask, author: Author| {
            let op = Op::Submit(Submission { tasks: vec![task], batch: None, env: Env::default() });
            crate::ops::apply(&store, &op, &author, &Env::default(), jiff::Timestamp::UNIX_EPOCH)
        };
        let own = AgentWork {
            local_only: true,
            read_only: true,
            unconfined: true,
            setup: Some("make".into()),
            ..Default::default()
        };
        let spec = Spec {
            work: Work::Agent(own.into()),
            dir: "/p".into(),
            project: "/p".into(),
            timeout: None,
            retries: 0,
            place: Default::default(),
        };
        let (title, priority) = ("t".into(), Priority::Normal);
        let root = NewTask::new(title, priority, spec.clone());
        submit(root, Author::Person("me".into())).unwrap();
        let child = child_task(&store.task(1).unwrap(), &spec, "Go".into(), CheckoutSpec::default());
        let widenings: [fn(&mut NewTask); _] = [
            |task| task.spec.work = Work::Shell("true".into()),
            |task| task.spec.project = "/other".into(),
            |task| task.priority = Priority::High,
            |task| task.after = vec![Dependency::Task(1)],
            |task| work(task).unconfined = true,
            |task| work(task).checkout = None,
            |task| work(task).local_only = false,
            |task| work(task).read_only = false,
            |task| work(task).network = Network::On,
            |task| work(task).write = vec!["/".into()],
            |task| work(task).setup = Some("other".into()),
            |task| work(task).permissions.allow = vec!["shell".into()],
            |task| work(task).budget = Usd(1),
        ];
        for widen in widenings {
            let mut wider = child.clone();
            widen(&mut wider);
            assert!(submit(wider.clone(), Author::Task(1)).is_err(), "{wider:?}");
        }
        assert_eq!((0..60).filter(|_| submit(child.clone(), Author::Task(1)).is_ok()).count(), 50);
        assert!([Op::Pause, Op::Stop(1), Op::Remove(2)].iter().all(|op| authorise(&store, 1, op).is_err()));
    }
}
