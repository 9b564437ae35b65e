//! Conversations that outgrow the window.

use std::rc::Rc;

use crate::rig::*;

/// A model that refuses more than `window` tokens. Each step says `talk` bytes and gets `result` bytes.
fn worker(window: u64, steps: usize, talk: usize, result: usize, summary: Reply) -> Rc<Script> {
    Script::new(move |sent| {
        let (input_tokens, step) = (sent.bytes() / 4, if sent.tools.is_empty() { 0 } else { sent.step() });
        let turn = match () {
            () if input_tokens > window => {
                return Err(Fault::new(
                    FaultKind::Overflow,
                    format!("{input_tokens} tokens > {window} maximum"),
                ));
            }
            () if sent.tools.is_empty() => summary.clone()?,
            () if step == steps => say("done")?,
            () => Turn {
                text: "y".repeat(talk),
                native: Some(json!(step)),
                ..calls(step, &[("probe_act", json!({"label": step.to_string(), "bytes": result}))])?
            },
        };
        Ok(Turn { usage: Some(Usage { input_tokens, ..Usage::default() }), ..turn })
    })
}

async fn run(rig: &Rig, script: &Rc<Script>, window: u64) -> Outcome {
    let mut model = script.model();
    model.context_window = window;
    rig.run_on(vec![model], Probe::brief(&Rc::default())).await
}

#[tokio::test]
async fn old_results_are_cleared_first_and_rarely() {
    let (rig, script) = (Rig::new(), worker(20_000, 40, 0, 4000, say("unused")));
    assert_eq!(run(&rig, &script, 20_000).await, done());
    let compactions = rig.host.compactions();
    assert!((1..=4).contains(&compactions.len()), "{compactions:?}");
    assert!(compactions.iter().all(|compaction| matches!(compaction, Compaction::ResultsCleared { .. })));
    assert_eq!((script.count(), script.last().results().last().unwrap().text.len()), (41, 4002));

    let sent = script.sent.borrow();
    let fresh_starts: Vec<_> =
        sent.windows(2).filter(|pair| !pair[1].messages.starts_with(&pair[0].messages)).collect();
    assert_eq!(fresh_starts.len(), compactions.len());
    assert!(fresh_starts.iter().all(|pair| !format!("{:?}", pair[1].messages).contains("native: Some")));
}

#[tokio::test]
async fn summaries_build_on_each_other_and_the_users_words_stay() {
    let (rig, script) = (Rig::new(), worker(20_000, 50, 4000, 100, say("Half is done.")));
    rig.host.inbox.borrow_mut().push("Keep the API.".into());
    assert_eq!(run(&rig, &script, 20_000).await, done());
    let text = script.last().user_text();
    assert!(text.starts_with(&script.sent.borrow()[0].user_text()));
    assert_eq!(text.matches("Half is done.").count(), 1);

    let asked: Vec<_> =
        script.sent.borrow().iter().filter(|sent| sent.tools.is_empty()).map(Sent::user_text).collect();
    assert!(asked.len() >= 2 && asked[1].contains("Half is done.") && asked[1].contains(TASK));
    let quoted = rig.host.quotes.borrow().iter().filter(|quote| quote.purpose == Purpose::Compaction).count();
    assert_eq!(quoted, asked.len());
}

#[tokio::test]
async fn without_a_summary_the_oldest_turns_are_dropped() {
    for summary in [fault(FaultKind::BadRequest), say("")] {
        let (rig, script) = (Rig::new(), worker(20_000, 30, 4000, 100, summary));
        assert_eq!(run(&rig, &script, 20_000).await, done());
        assert!(matches!(rig.host.compactions()[0], Compaction::TurnsDropped { .. }));
    }
}

#[tokio::test]
async fn the_real_window_is_learnt_from_one_overflow() {
    let (rig, script) = (Rig::new(), worker(30_000, 60, 0, 15_000, say("unused")));
    assert_eq!(run(&rig, &script, 1_000_000).await, done());
    assert_eq!(script.count(), 62);
    assert!(
        rig.host
            .journal
            .borrow()
            .contains(&Event::WindowLearned { model: "test/model".into(), tokens: 30_000 })
    );
}

#[tokio::test]
async fn an_overflow_that_names_no_size_is_survived() {
    let rig = Rig::new();
    let script = Script::new(|sent| match sent.step() {
        _ if sent.bytes() > 40_000 => fault(FaultKind::Overflow),
        30 => say("done"),
        step => calls(step, &[("probe_act", json!({"label": step.to_string(), "bytes": 5000}))]),
    });
    assert_eq!(run(&rig, &script, 1_000_000).await, done());
    assert!(script.count() < 35);
}

#[tokio::test]
async fn one_turn_larger_than_the_window_is_clipped() {
    let rig = Rig::new();
    let many = vec![("probe_look", json!({"label": "a", "bytes": 4000})); 20];
    let script = Script::of([calls(0, &many), say("done")]);
    assert_eq!(run(&rig, &script, 10_000).await, done());
    assert!(script.last().bytes() < 25_000 && script.last().results().len() == 20);
}

#[tokio::test]
async fn compaction_that_gets_nowhere_stops() {
    let rig = Rig::new();
    let script = worker(5000, usize::MAX, 30_000, 0, say("notes"));
    assert_failed(run(&rig, &script, 5000).await, "no progress");
    assert!(script.count() < 10);

    let (rig, script) = (Rig::new(), Script::of([shell("seq 2000"), fault(FaultKind::Overflow)]));
    assert_failed(run(&rig, &script, 100_000).await, "context window");
    assert!(script.count() < 12);
}

#[tokio::test]
async fn a_task_larger_than_the_window_fails_before_any_request() {
    let (rig, script) = (Rig::new(), Script::of([say("done")]));
    let outcome =
        rig.run_on(vec![script.model()], Brief { prompt: "word ".repeat(200_000), ..brief() }).await;
    assert_failed(outcome, "context window");
    assert_eq!(script.count(), 0);
}
