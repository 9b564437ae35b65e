//! Runs that are cut short and taken up again.

use std::cell::RefCell;
use std::rc::Rc;

use crate::rig::*;

const STEPS: usize = 24;

/// The same step always gets the same turn.
fn model(seed: u64) -> (Rc<Script>, Model) {
    let script = Script::new(move |sent| {
        if sent.tools.is_empty() {
            return if (seed + sent.bytes()).is_multiple_of(3) {
                fault(FaultKind::BadRequest)
            } else {
                say("Notes.")
            };
        }
        let step = sent.step();
        let mut random = fastrand::Rng::with_seed(seed * 1000 + step as u64);
        let call = |index| {
            let name =
                random.choice(["probe_look", "probe_look", "probe_act", "probe_act", "ask", "none"]).unwrap();
            let probe = json!({"label": format!("{step}-{index}"), "bytes": random.usize(..2500)});
            (name, if name == "ask" { json!({"question": "Which?"}) } else { probe })
        };
        let turn = match step {
            STEPS if seed.is_multiple_of(2) => say("done"),
            STEPS.. => calls(step, &[("give_up", json!({"reason": "tired"}))]),
            _ => calls(step, &(0..=step % 3).map(call).collect::<Vec<_>>()).map(|turn| Turn {
                text: "y".repeat(random.usize(..=1500 * (seed as usize - 1))),
                stop: if step % 11 == 5 { Stop::Length } else { Stop::End },
                ..turn
            }),
        }?;
        Ok(Turn { usage: Some(Usage { input_tokens: sent.bytes() / 4, ..Usage::default() }), ..turn })
    });
    let mut model = script.model();
    model.context_window = 6000;
    (script, model)
}

/// Answers each question as a parked task's is answered: in the journal, between two processes.
async fn run_to_the_end(rig: &Rig, model: &Model, log: &Rc<RefCell<Vec<String>>>) -> Outcome {
    loop {
        match rig.run_on(vec![model.clone()], Probe::brief(log)).await {
            Outcome::Asked(Question { call_id, .. }) => {
                rig.host.record(&Event::Answer { call_id, answer: Answer::Approve }).unwrap();
            }
            outcome => return outcome,
        }
    }
}

#[tokio::test]
async fn a_journal_cut_anywhere_repeats_nothing() {
    let rig = Rig::new();
    let mut kinds = std::collections::HashSet::new();
    for seed in 1..=4 {
        rig.host.journal.take();
        let (whole, first_model) = model(seed);
        let outcome = run_to_the_end(&rig, &first_model, &Rc::default()).await;
        assert!(matches!(outcome, Outcome::Finished { .. } | Outcome::GaveUp { .. }), "{outcome:?}");
        assert!(rig.host.compactions().len() >= 2);
        kinds.extend(rig.host.compactions().iter().map(std::mem::discriminant));
        let journal = rig.host.journal.take();

        for cut in 0..=journal.len() {
            rig.host.journal.replace(journal[..cut].to_vec());
            let started =
                rig.host.pick(|e| if let Event::CallStarted { call_id } = e { Some(call_id) } else { None });
            let bought = rig.host.pick(|event| matches!(event, Event::Turn(_)).then_some(())).len();
            let results = rig
                .host
                .pick(|e| if let Event::CallResult(result) = e { Some(result.call_id) } else { None });
            let in_flight = started.iter().filter(|id| !results.contains(id)).count();

            let ((script, model), log) = (model(seed), Rc::default());
            let resumed = run_to_the_end(&rig, &model, &log).await;
            assert!(
                started.iter().all(|id| !log.borrow().contains(&format!("+{id}"))),
                "seed {seed}, cut {cut}"
            );
            let sent = script.sent.borrow();
            let turns = || sent.iter().filter(|sent| !sent.tools.is_empty());
            // Interrupted while giving up, the model has to say it again.
            let last = STEPS
                + usize::from(
                    in_flight > 0 && bought > STEPS && !matches!(journal[cut - 1], Event::Ended(_)),
                );
            assert!(turns().map(Sent::step).eq(bought..=last), "seed {seed}, cut {cut}");
            assert!(turns().all(|sent| sent.user_text().starts_with(TASK)));
            assert_eq!(resumed, outcome);
            let interrupted =
                rig.host.results().iter().filter(|text| text.contains("effect is unknown")).count();
            assert_eq!(interrupted, in_flight);
            if in_flight == 0 {
                assert!(whole.sent.borrow().ends_with(&sent), "seed {seed}, cut {cut}");
            }
        }
    }
    assert!(kinds.len() >= 3, "the seeds no longer reach every stage of compaction");
}

#[tokio::test]
async fn dropping_the_run_interrupts_the_call_for_good() {
    let rig = Rig::new();
    let script = Script::of([shell("echo once >> log; sleep 900"), say("done")]);
    let mut agent = rig.agent(vec![script.model()], brief());
    let started = async {
        while !rig.path("log").metadata().is_ok_and(|log| log.len() > 0) {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        outcome = agent.run() => panic!("{outcome:?}"),
        () = started => {}
    }
    assert_eq!(agent.run().await, Ok(done()));
    assert_has(&rig.host.results()[0], "effect is unknown");
    assert_eq!(rig.get("log"), "once\n");
}

#[tokio::test]
async fn a_journal_that_lost_a_record_still_gives_a_valid_history() {
    let rig = Rig::new();
    let search = |step| calls(step, &[("tool_search", json!({"query": step.to_string()}))]);
    rig.run(&Script::of([search(0), search(1), say("done")])).await;
    let journal = rig.host.journal.take();
    for lost in 0..journal.len() {
        rig.host.journal.replace([&journal[..lost], &journal[lost + 1..]].concat());
        let script = Script::of([say("done")]);
        let mut agent = rig.agent(vec![script.model()], brief());
        agent.tell(Speaker::Verify, "red\u{2028}").unwrap();
        assert_eq!((agent.run().await, script.count()), (Ok(done()), 1));
    }
}
