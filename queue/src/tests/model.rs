//! Holds the store against a plain model of its states, over random sequences of actions.

use proptest::prelude::*;

use super::*;

#[derive(Debug, Clone)]
enum Action {
    Add { priority: usize, after: Vec<usize>, delayed: bool },
    Claim,
    End { task: usize, ok: bool },
    Park(usize),
    Crash { task: usize, after_progress: bool },
    Stop(usize),
    Retry(usize),
    PassTime,
}

fn action() -> impl Strategy<Value = Action> {
    let task = || 0usize..8;
    prop_oneof![
        2 => (0usize..4, prop::collection::vec(task(), 0..3), any::<bool>())
            .prop_map(|(priority, after, delayed)| Action::Add { priority, after, delayed }),
        5 => Just(Action::Claim),
        3 => (task(), any::<bool>()).prop_map(|(task, ok)| Action::End { task, ok }),
        1 => task().prop_map(Action::Park),
        4 => (task(), prop::bool::weighted(0.2)).prop_map(|(task, after_progress)| Action::Crash { task, after_progress }),
        1 => task().prop_map(Action::Stop),
        1 => task().prop_map(Action::Retry),
        3 => Just(Action::PassTime),
    ]
}

/// `state` is pending for a task held by a dependency; that is worked out afresh each time.
struct Modelled {
    state: State,
    priority: usize,
    after: Vec<usize>,
    delayed: bool,
    stopping: bool,
    failures: u32,
    lease: Option<Lease>,
}

fn shown(tasks: &[Modelled], index: usize) -> State {
    let stuck = |&other: &usize| {
        !matches!(shown(tasks, other), State::Pending | State::InProgress | State::Completed)
    };
    let task = &tasks[index];
    if task.state == State::Pending && task.after.iter().any(stuck) { State::Waiting } else { task.state }
}

fn next(tasks: &[Modelled]) -> Option<usize> {
    let ready = |task: &Modelled| {
        task.state == State::Pending
            && !task.delayed
            && task.after.iter().all(|&other| tasks[other].state == State::Completed)
    };
    (0..tasks.len()).filter(|&index| ready(&tasks[index])).min_by_key(|&index| (tasks[index].priority, index))
}

fn play(actions: Vec<Action>) {
    let (store, mut tasks, mut clock) = (store(), Vec::<Modelled>::new(), 0);
    for action in actions {
        let (now, known) = (at(clock), tasks.len());
        let id = |index: usize| index as TaskId + 1;
        let running: Vec<usize> =
            (0..known).filter(|&index| tasks[index].state == State::InProgress).collect();
        let runner = |pick: usize| running[pick % running.len()];
        match action {
            Action::Add { priority, mut after, delayed } => {
                after.retain(|&other| other < known);
                let mut task = NewTask {
                    priority: Priority::ALL[priority],
                    at: delayed.then(|| at(clock + 5)),
                    ..agent_task()
                };
                task.after = after.iter().map(|&other| Dependency::Task(id(other))).collect();
                task.spec.retries = 1;
                submit(&store, &[task], None, now).unwrap();
                tasks.push(Modelled {
                    state: State::Pending,
                    priority,
                    after,
                    delayed,
                    stopping: false,
                    failures: 0,
                    lease: None,
                });
            }
            Action::Claim => {
                if let Some(index) = next(&tasks) {
                    (tasks[index].state, tasks[index].lease) =
                        (State::InProgress, Some(start(&store, id(index))));
                }
            }
            Action::End { task, ok } if !running.is_empty() => {
                let (task, outcome) =
                    (&mut tasks[runner(task)], if ok { Outcome::Verified } else { Outcome::Failed });
                end(&store, task.lease.unwrap(), outcome);
                (task.state, task.stopping) = (outcome.state(), false);
            }
            Action::Park(task) if !running.is_empty() => {
                let task = &mut tasks[runner(task)];
                let park = Release::Park { hold: Hold::Key, reason: "no key".into(), until: None };
                store.release(task.lease.unwrap(), &park, now).unwrap();
                task.state =
                    if std::mem::take(&mut task.stopping) { State::Cancelled } else { State::Waiting };
            }
            Action::Crash { task, after_progress } if !running.is_empty() => {
                let task = &mut tasks[runner(task)];
                if after_progress {
                    store.append(task.lease.unwrap(), &Event::Turn(Turn::default()), now).unwrap();
                }
                crash(&store, task.lease.unwrap().task, now);
                task.failures = if after_progress { 0 } else { task.failures + 1 };
                (task.state, task.delayed) = match (std::mem::take(&mut task.stopping), task.failures) {
                    (true, _) => (State::Cancelled, false),
                    (false, 2..) => (State::DeadLetter, false),
                    (false, failures) => (State::Pending, failures > 0),
                };
            }
            Action::Stop(index) if index < known => {
                let task = &mut tasks[index];
                assert_eq!(store.stop(id(index), "stopped", now).is_ok(), !task.state.has_ended());
                match task.state {
                    State::InProgress => task.stopping = true,
                    State::Pending | State::Waiting => task.state = State::Cancelled,
                    _ => {}
                }
            }
            Action::Retry(index) if index < known => {
                let held = shown(&tasks, index) != tasks[index].state;
                let task = &mut tasks[index];
                let allowed = !held && !matches!(task.state, State::InProgress | State::Completed);
                assert_eq!(store.retry(id(index), &Changes::default(), now).is_ok(), allowed);
                if allowed {
                    (task.state, task.delayed, task.failures) = (State::Pending, false, 0);
                    store.exec("DELETE FROM inbox", []).unwrap();
                }
            }
            Action::PassTime => {
                clock += 10;
                store.advance(at(clock)).unwrap();
                tasks.iter_mut().for_each(|task| task.delayed = false);
            }
            _ => {}
        }
        let stored: Vec<Task> = store.tasks(&Filter::default()).map(Result::unwrap).collect();
        let expected: Vec<State> = (0..tasks.len()).map(|index| shown(&tasks, index)).collect();
        assert_eq!(stored.iter().map(|task| task.state).collect::<Vec<_>>(), expected);
        assert_eq!(store.next_ready().unwrap(), next(&tasks).map(id));
        for task in stored {
            assert_eq!(
                task.reason.is_none(),
                matches!(task.state, State::Pending | State::InProgress),
                "{task:?}"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: proptest::test_runner::RngSeed::Fixed(7), ..Default::default() })]
    #[test]
    fn the_store_agrees_with_a_plain_model(actions in prop::collection::vec(action(), 1..80)) {
        play(actions);
    }
}
