//! Schedules and rules on a clock that the test sets.

use std::time::Duration;

use midwatch_config::{JobOptions, Span, TaskOptions};
use midwatch_protocol::{Conclusion, Op, Outcome, RoutineOp, Wanted};
use midwatch_queue::{Release, Runner};

use super::*;
use crate::ops;

struct Rig {
    home: Home,
    store: Store,
    _folder: tempfile::TempDir,
}

/// A time in January 2027, such as `02T23:00`.
fn at(time: &str) -> Timestamp {
    format!("2027-01-{time}Z").parse().unwrap()
}

fn nightly(catch_up: &str) -> Trigger {
    Trigger::Cron { expression: "0 2 * * *".into(), catch_up: catch_up.parse().unwrap() }
}

impl Rig {
    fn new(trigger: Trigger, job: JobOptions) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::find(Env::from_iter([("MIDWATCH_HOME", folder.path().to_str().unwrap())])).unwrap();
        let routine = Box::new(Routine {
            name: None,
            trigger,
            wanted: Some(Wanted::Shell("true".into())),
            options: TaskOptions::default(),
            job,
            dir: folder.path().into(),
            project: folder.path().into(),
            declared: None,
        });
        let rig = Self { store: home.open_store().unwrap(), home, _folder: folder };
        rig.apply(RoutineOp::Add { routine, env: Env::default() }, "01T12:00");
        rig
    }

    fn apply(&self, op: RoutineOp, time: &str) {
        ops::apply(&self.store, &Op::Routine(op), &self.home.person(), &Env::default(), at(time)).unwrap();
    }

    /// As a supervisor that has just started would.
    fn look(&self, time: &str) {
        let store = self.home.open_store().unwrap();
        replan_after_clock_step(&store, at(time)).unwrap();
        fire(&self.home, &store, &Keyring::default(), 1, at(time)).unwrap();
    }

    fn end_run(&self, outcome: Outcome, time: &str) {
        let runner = Runner { name: "r".into(), pid: 0, foreground: false };
        let lease = self.store.claim(self.store.last_run(1).unwrap().unwrap().id, &runner, at(time)).unwrap();
        self.store.release(lease, &Release::End(Conclusion::new(outcome, "so it went")), at(time)).unwrap();
    }

    fn history(&self) -> Vec<String> {
        self.store
            .runs(1, 5000)
            .unwrap()
            .iter()
            .map(|run| format!("{} {}", run.at.strftime("%dT%H:%M"), run.outcome))
            .collect()
    }
}

#[test]
fn a_sleep_gives_one_catch_up_within_the_limit_and_a_record_of_every_slot() {
    let rig = Rig::new(nightly("8h"), JobOptions::default());
    rig.look("02T01:59");
    rig.look("04T09:00");
    rig.end_run(Outcome::Unverified, "04T09:01");
    rig.look("05T10:01");
    assert_eq!(rig.history(), ["02T02:00 missed", "03T02:00 missed", "04T02:00 queued", "05T02:00 missed"]);
    assert_eq!(rig.store.routine(1).unwrap().next_at, Some(at("06T02:00")));
}

#[test]
fn a_slot_is_queued_once_whatever_the_clock_or_other_processes_do() {
    let rig = Rig::new(nightly("8h"), JobOptions::default());
    let home = &rig.home;
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                fire(home, &home.open_store().unwrap(), &Keyring::default(), 1, at("02T02:00")).unwrap()
            });
        }
    });
    rig.end_run(Outcome::Unverified, "02T02:01");
    ["02T01:00", "02T02:00", "02T02:05"].iter().for_each(|time| rig.look(time));
    assert_eq!((rig.history(), rig.store.newest_id().unwrap()), (vec!["02T02:00 queued".into()], Some(1)));
}

#[test]
fn a_clock_that_was_far_ahead_does_not_stall_a_schedule() {
    let rig = Rig::new(nightly("1h"), JobOptions::default());
    rig.apply(RoutineOp::Pause(1), "30T12:00");
    rig.apply(RoutineOp::Resume(1), "30T12:00");
    ["01T13:00", "02T02:00"].iter().for_each(|time| rig.look(time));
    assert_eq!(rig.history(), ["02T02:00 queued"]);
}

#[test]
fn a_slot_is_skipped_during_the_last_run_or_outside_the_hours() {
    let rig =
        Rig::new(nightly("20h"), JobOptions { hours: "22:00-06:00".parse().ok(), ..Default::default() });
    ["02T09:00", "03T02:00", "04T02:00"].iter().for_each(|time| rig.look(time));
    assert_eq!(rig.history(), ["02T02:00 skipped", "03T02:00 queued", "04T02:00 skipped"]);
    assert_eq!(rig.store.task(1).unwrap().deadline, Some(at("03T06:00")));
}

#[test]
fn failures_back_off_and_then_pause_with_a_notification() {
    let rig = Rig::new(
        Trigger::Cron { expression: "@every 4m".into(), catch_up: Span::seconds(0) },
        JobOptions::default(),
    );
    for time in ["01T12:04", "01T12:08", "01T12:12", "01T12:16"] {
        rig.look(time);
        if time != "01T12:12" {
            rig.end_run(Outcome::Failed, time);
        }
    }
    rig.look("01T13:00");
    assert_eq!(rig.history(), ["01T12:04 queued", "01T12:08 queued", "01T12:12 skipped", "01T12:16 queued"]);
    let told = rig.store.due_notifications(at("01T13:00")).unwrap();
    assert_eq!(told.last().unwrap().notification.title, "schedule 1 is paused");
    assert!(!rig.store.has_active_routines().unwrap());
}

#[test]
fn events_gather_while_a_rule_is_debounced_busy_or_over_its_rate() {
    let on = Cause::Failed { tag: "ci".into() };
    let rig = Rig::new(
        Trigger::Rule { on, debounce: Span(Duration::from_secs(120)), per_hour: 1 },
        JobOptions::default(),
    );
    let signal =
        |text, time| assert!(rig.store.signal(&rig.store.routine(1).unwrap(), text, 0, at(time)).unwrap());
    signal("a", "02T10:00");
    signal("b", "02T10:01");
    ["02T10:02", "02T10:03"].iter().for_each(|time| rig.look(time));
    signal("c", "02T10:04");
    ["02T10:30", "02T11:03"].iter().for_each(|time| rig.look(time));
    rig.end_run(Outcome::Unverified, "02T11:10");
    rig.look("02T11:10");
    assert_eq!(rig.history(), ["02T10:03 queued", "02T11:10 queued"]);
    let event = |id| rig.store.env(id).unwrap().plain.0["MIDWATCH_EVENT"].clone();
    assert_eq!([1, 2].map(event), ["a\nb", "c"]);
}

#[test]
fn events_outlast_a_run_that_cannot_be_prepared() {
    let on = Cause::Failed { tag: "ci".into() };
    let rig = Rig::new(Trigger::Rule { on, debounce: Span::seconds(0), per_hour: 9 }, JobOptions::default());
    rig.store.signal(&rig.store.routine(1).unwrap(), "a", 0, at("02T10:00")).unwrap();
    for (settings, time) in [("broken", "02T10:00"), ("", "02T10:01")] {
        std::fs::write(rig.home.paths.settings_file(), settings).unwrap();
        rig.look(time);
    }
    assert_eq!(rig.history(), ["02T10:00 failed", "02T10:01 queued"]);
}
