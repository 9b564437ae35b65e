mod gate;
mod lifecycle;
mod model;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use midwatch_protocol::*;

use crate::*;

thread_local! {
    /// Every statement that this thread has prepared.
    pub static STATEMENTS: RefCell<BTreeSet<String>> = const { RefCell::new(BTreeSet::new()) };
}

fn at(seconds: u64) -> Timestamp {
    Timestamp::UNIX_EPOCH + Duration::from_secs(1_800_000_000 + seconds)
}

fn store() -> Store {
    Store::open(":memory:".as_ref()).unwrap()
}

fn new_task(work: Work, retries: u32) -> NewTask {
    let spec = Spec {
        work,
        dir: "/p".into(),
        project: "/p".into(),
        timeout: None,
        retries,
        place: Default::default(),
    };
    NewTask::new("t".into(), Priority::Normal, spec)
}

fn agent_task() -> NewTask {
    let work = AgentWork { model: "p/m".into(), budget: Usd(1000), max_turns: 100, ..AgentWork::default() };
    new_task(Work::Agent(work.into()), 3)
}

fn shell_task() -> NewTask {
    new_task(Work::Shell("true".into()), 0)
}

fn submit(store: &Store, tasks: &[NewTask], batch: Option<&NewBatch>, now: Timestamp) -> Result<Vec<TaskId>> {
    store.submit(tasks, batch, &StoredEnv::default(), &Author::Person("me".into()), now)
}

fn add(store: &Store, task: NewTask) -> TaskId {
    submit(store, &[task], None, at(0)).unwrap()[0]
}

/// Claims and starts a task for a runner named after it.
fn start(store: &Store, id: TaskId) -> Lease {
    let lease =
        store.claim(id, &Runner { name: id.to_string(), pid: 1, foreground: false }, at(300)).unwrap();
    store.start(lease, "host", at(0)).unwrap();
    lease
}

fn crash(store: &Store, id: TaskId, now: Timestamp) -> Task {
    assert_eq!(store.reclaim(&id.to_string(), "died", now).unwrap(), Some(id));
    store.task(id).unwrap()
}

fn end(store: &Store, lease: Lease, outcome: Outcome) {
    store.release(lease, &Release::End(Conclusion::new(outcome, "because")), at(0)).unwrap();
}

fn state(store: &Store, id: TaskId) -> State {
    store.task(id).unwrap().state
}
