use super::*;

#[test]
fn priority_wins_until_lower_work_has_aged() {
    let store = store();
    let with = |priority, seconds| {
        submit(&store, &[NewTask { priority, ..shell_task() }], None, at(seconds)).unwrap()[0]
    };
    let low = with(Priority::Low, 0);
    let (high, later_high) = (with(Priority::High, 3600), with(Priority::High, 3 * 3600));
    let critical = with(Priority::Critical, 100 * 3600);
    let order: Vec<_> =
        std::iter::from_fn(|| store.next_ready().unwrap().map(|id| start(&store, id).task)).collect();
    assert_eq!(order, [critical, high, low, later_high]);
}

#[test]
fn a_key_gives_the_same_task_and_ids_are_never_reused() {
    let store = store();
    let keyed = || NewTask { key: Some("k".into()), ..shell_task() };
    assert_eq!((add(&store, keyed()), add(&store, keyed())), (1, 1));
    store.remove(1, at(0)).unwrap();
    assert_eq!(store.purge(at(0), at(6 * 86_400)).unwrap(), 0);
    assert_eq!(store.purge(at(0), at(8 * 86_400)).unwrap(), 1);
    assert_eq!(add(&store, keyed()), 2);
}

#[test]
fn a_cycle_or_an_unknown_dependency_queues_nothing() {
    let store = store();
    let after = |dependency| NewTask { after: vec![dependency], ..shell_task() };
    for tasks in [
        vec![shell_task(), after(Dependency::Sibling(2)), after(Dependency::Sibling(1))],
        vec![shell_task(), after(Dependency::Task(1))],
    ] {
        assert!(submit(&store, &tasks, None, at(0)).unwrap_err().is_refusal());
        assert_eq!(store.tasks(&Filter::default()).count(), 0);
    }
}

#[test]
fn a_stale_lease_can_write_nothing() {
    let store = store();
    let id = add(&store, agent_task());
    let old = start(&store, id);
    store.append(old, &Event::Turn(Turn::default()), at(0)).unwrap();
    crash(&store, id, at(0));
    start(&store, id);
    let before = (store.task(id).unwrap(), store.journal(id, 0).count());
    for result in [
        store.append(old, &Event::Turn(Turn::default()), at(1)),
        store.renew(old, Duration::from_secs(1), at(900)),
        store.note_result(old, Some("mine"), Some(true), &[]),
        store.release(old, &Release::Requeue, at(1)),
    ] {
        assert!(matches!(result, Err(Error::StaleLease(_))));
    }
    assert_eq!((store.task(id).unwrap(), store.journal(id, 0).count()), before);
}

#[test]
fn only_crashes_without_progress_lead_to_dead_letter() {
    let store = store();
    let id = add(&store, agent_task());
    for _ in 0..10 {
        store.append(start(&store, id), &Event::Turn(Turn::default()), at(0)).unwrap();
        assert_eq!(crash(&store, id, at(0)).due_at, None);
    }
    for _ in 0..3 {
        start(&store, id);
        store.advance(crash(&store, id, at(0)).due_at.unwrap()).unwrap();
    }
    start(&store, id);
    let task = crash(&store, id, at(0));
    assert_eq!((task.state, task.reason.unwrap()), (State::DeadLetter, "died (4 times in a row)".into()));
}

#[test]
fn a_shell_task_is_rerun_only_if_it_never_began() {
    let store = store();
    let id = add(&store, shell_task());
    store.claim(id, &Runner { name: id.to_string(), pid: 1, foreground: false }, at(300)).unwrap();
    assert_eq!(crash(&store, id, at(0)).state, State::Pending);
    start(&store, id);
    assert_eq!(crash(&store, id, at(0)).state, State::Failed);
}

#[test]
fn backoff_doubles_with_jitter_up_to_an_hour() {
    for (failures, most) in [(1, 10), (3, 40), (12, 3600), (u32::MAX, 3600)] {
        let wait = crate::leases::jittered_backoff(Duration::from_secs(10), failures);
        assert!((Duration::from_secs(most / 2)..=Duration::from_secs(most)).contains(&wait));
    }
}

#[test]
fn a_parked_task_with_unsaved_work_goes_to_a_worker_before_it_ends() {
    let store = store();
    let id = add(&store, NewTask { deadline: Some(at(50)), ..agent_task() });
    let lease = start(&store, id);
    store.note_checkout(lease, "base").unwrap();
    let park = Release::Park { hold: Hold::Provider, reason: "limit".into(), until: Some(at(60)) };
    store.release(lease, &park, at(0)).unwrap();
    store.advance(at(60)).unwrap();
    assert_eq!(store.next_doomed().unwrap(), Some(id));
    assert_eq!(store.doom(id).unwrap().unwrap().outcome, Outcome::LimitReached);
}

#[test]
fn a_message_that_arrives_as_the_task_ends_reopens_it() {
    let store = store();
    let id = add(&store, agent_task());
    let lease = start(&store, id);
    store.answer(id, &Answer::Reply { text: "one more thing".into() }, at(0)).unwrap();
    end(&store, lease, Outcome::Verified);
    assert_eq!(state(&store, id), State::Pending);
    let mail = store.take_mail(start(&store, id), &str::to_owned, at(0)).unwrap();
    assert_eq!(mail, [Event::User { text: "one more thing".into(), from: Speaker::Person }]);
}

#[test]
fn only_the_last_twenty_error_lines_are_kept() {
    let store = store();
    let lease = start(&store, add(&store, shell_task()));
    (1..=30).for_each(|line| store.note_errors(lease, &line.to_string()).unwrap());
    let expected: Vec<_> = (11..=30).map(|line| line.to_string()).collect();
    assert_eq!(store.task(1).unwrap().errors.unwrap(), expected.join("\n"));
}

#[test]
fn sound_journal_entries_load_around_a_damaged_one() {
    let store = store();
    let lease = start(&store, add(&store, shell_task()));
    let output = Event::Output { text: "a\u{2028}b\0".into() };
    (0..600).for_each(|_| store.append(lease, &output, at(0)).unwrap());
    store.exec("UPDATE journal SET event = zeroblob(40) WHERE seq = 300", []).unwrap();
    let events: Vec<_> = store.journal(1, 1).map(|entry| entry.unwrap().event).collect();
    assert_eq!(events.iter().filter(|event| **event == output).count(), 599);
    assert_eq!(events[298], Event::Note { text: "journal entry 300 is damaged and was skipped".into() });
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    Store::open(&path).unwrap().connection.pragma_update(None, "user_version", 99).unwrap();
    let before = std::fs::read(&path).unwrap();
    assert!(matches!(Store::open(&path), Err(Error::NewerFormat { found: 99, .. })));
    assert_eq!(std::fs::read(&path).unwrap(), before);
}

#[test]
fn every_hot_query_uses_an_index() {
    let store = store();
    let batch = NewBatch { name: "b".into(), budget: Some(Usd(1000)) };
    let first = NewTask { key: Some("k".into()), at: Some(at(1)), deadline: Some(at(9)), ..agent_task() };
    let second = NewTask { after: vec![Dependency::Sibling(0)], ..agent_task() };
    submit(&store, &[first, second], Some(&batch), at(0)).unwrap();
    store.advance(at(2)).unwrap();
    let lease = start(&store, store.next_ready().unwrap().unwrap());
    let grant = super::gate::granted(&store, lease, 10);
    store.settle(lease, &grant, Charge::Unknown).unwrap();
    store.append(lease, &Event::Turn(Turn::default()), at(2)).unwrap();
    store.take_mail(lease, &str::to_owned, at(2)).unwrap();
    store.env(1).unwrap();
    store.leases().unwrap();
    store.next_doomed().unwrap();
    store.has_unsettled_work().unwrap();
    store.needs_supervisor().unwrap();
    store.journal(1, 0).count();
    crash(&store, 1, at(2));
    end(&store, start(&store, 1), Outcome::Verified);

    let statements = STATEMENTS.take();
    assert!(statements.len() > 40);
    // These hold only the calls in flight and the tasks being saved.
    let tiny = ["ledger_open", "tasks_doomed", "SCAN CONSTANT", "SCAN (subquery"];
    for sql in statements {
        let mut plan = store.connection.prepare(&format!("EXPLAIN QUERY PLAN {sql}")).unwrap();
        let mut steps = plan.raw_query();
        while let Some(step) = steps.next().unwrap() {
            let step: String = step.get(3).unwrap();
            assert!(
                !step.starts_with("SCAN") || tiny.iter().any(|name| step.contains(name)),
                "{step} in {sql}"
            );
        }
    }
}

#[test]
fn a_log_with_room_in_it_is_recovered_whole() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name);
    let (store, other) = (Store::open(&file("live")).unwrap(), Store::open(&file("live")).unwrap());
    let mut ids = vec![add(&store, shell_task())];
    store.make_room_in_log().unwrap();
    let length = || file("live-wal").metadata().unwrap().len();
    let with_room = length();
    ids.extend([&store, &other].map(|store| add(store, shell_task())));
    assert_eq!(length(), with_room);

    for ending in ["", "-wal"] {
        std::fs::copy(file(&format!("live{ending}")), file(&format!("crashed{ending}"))).unwrap();
    }
    let recovered = Store::open(&file("crashed")).unwrap();
    recovered.check().unwrap();
    assert_eq!(Vec::from_iter(ids.into_iter().map(|id| state(&recovered, id))), [State::Pending; 3]);
}
