use super::*;

fn caps(daily: i64) -> Caps {
    Caps { day: "2027-01-02".into(), daily_budget: Usd(daily), daily_tokens: 1 << 30, task_tokens: 500 }
}

/// 100 millionths of input, and one for each token of output.
fn quote(max_output: u64) -> Quote {
    Quote {
        model: "p/m".into(),
        key_source: None,
        purpose: Purpose::Turn,
        local: false,
        input_tokens: 100,
        max_output,
        min_output: 50,
        rates: Some(Rates { input: 1.0, output: 1.0 }),
    }
}

pub fn granted(store: &Store, lease: Lease, max_output: u64) -> Grant {
    match store.reserve(lease, &quote(max_output), &caps(1 << 40), at(0)).unwrap() {
        Verdict::Granted(grant) => grant,
        other => panic!("{other:?}"),
    }
}

fn used(cost: i64) -> Charge {
    Charge::Used { usage: Usage::default(), cost: Some(Usd(cost)) }
}

#[test]
fn near_its_cap_a_task_gets_less_output_and_then_stops() {
    let store = store();
    let lease = start(&store, add(&store, agent_task()));
    store.settle(lease, &granted(&store, lease, 800), used(700)).unwrap();
    let lowered = granted(&store, lease, 800);
    assert_eq!(lowered.max_output, 200);
    store.settle(lease, &lowered, used(151)).unwrap();
    assert_eq!(
        store.reserve(lease, &quote(800), &caps(1 << 40), at(0)).unwrap(),
        Verdict::Stop(Limit::Task(Usd(1000)))
    );
}

#[test]
fn another_reservation_means_waiting_and_a_crash_spends_it() {
    let store = store();
    let [first, second] = [(); 2].map(|()| start(&store, add(&store, agent_task())));
    granted(&store, first, 800);
    assert_eq!(store.reserve(second, &quote(800), &caps(1000), at(0)).unwrap(), Verdict::Wait);
    assert_eq!(crash(&store, first.task, at(0)).cost_usd, Some(Usd(900)));
    assert_eq!(
        store.reserve(second, &quote(800), &caps(1000), at(0)).unwrap(),
        Verdict::Stop(Limit::Day(Usd(1000)))
    );
}

#[test]
fn an_unknown_price_is_capped_by_tokens_and_never_shown_as_free() {
    let store = store();
    let lease = start(&store, add(&store, agent_task()));
    let unpriced = Quote { rates: None, ..quote(1000) };
    let Verdict::Granted(grant) = store.reserve(lease, &unpriced, &caps(0), at(0)).unwrap() else { panic!() };
    assert_eq!(grant.max_output, 400);
    store.settle(lease, &grant, Charge::Unknown).unwrap();
    assert_eq!(store.task(1).unwrap().cost_usd, None);
    assert_eq!(
        store.reserve(lease, &unpriced, &caps(0), at(0)).unwrap(),
        Verdict::Stop(Limit::TaskTokens(500))
    );
}

#[test]
fn a_short_batch_lets_started_tasks_finish_and_parks_the_rest() {
    let store = store();
    let batch = NewBatch { name: "b".into(), budget: Some(Usd(1000)) };
    submit(&store, &[agent_task(), agent_task(), agent_task(), agent_task()], Some(&batch), at(0)).unwrap();
    let [done, started, fresh] = [1, 2, 3].map(|id| start(&store, id));
    store.settle(done, &granted(&store, done, 300), used(400)).unwrap();
    end(&store, done, Outcome::Verified);
    let grant = granted(&store, started, 50);
    assert_eq!(store.reserve(fresh, &quote(50), &caps(1 << 40), at(0)).unwrap(), Verdict::Wait);

    store.settle(started, &grant, used(150)).unwrap();
    let park = Release::Park { hold: Hold::BatchBudget, reason: "retry 3".into(), until: None };
    store.release(fresh, &park, at(0)).unwrap();
    assert_eq!(store.task(4).unwrap().reason.as_deref(), Some("retry 4"));
    store.retry(4, &Changes { budget: Some(Usd(5000)), ..Changes::default() }, at(0)).unwrap();
    assert_eq!([3, 4].map(|id| state(&store, id)), [State::Pending; 2]);
    assert_eq!(store.batch(1).unwrap().unwrap().budget, Some(Usd(5000)));
}

#[test]
fn local_only_and_provider_holds_are_enforced_at_the_gate() {
    let store = store();
    let mut private = agent_task();
    if let Work::Agent(work) = &mut private.spec.work {
        work.local_only = true;
    }
    let lease = start(&store, add(&store, private));
    assert_eq!(store.reserve(lease, &quote(50), &caps(1000), at(0)).unwrap(), Verdict::NotLocal);
    let hold = Unavailable { provider: "p".into(), why: "limit".into(), until: Some(at(60)) };
    store.hold_provider(&hold).unwrap();
    let local = Quote { local: true, ..quote(50) };
    assert_eq!(store.reserve(lease, &local, &caps(1000), at(59)).unwrap(), Verdict::Held(hold));
    assert!(matches!(store.reserve(lease, &local, &caps(1000), at(60)).unwrap(), Verdict::Granted(_)));
}
