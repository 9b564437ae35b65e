//! Providers that fail, and the gate.

use std::time::Duration;

use FaultKind::*;

use crate::rig::*;

fn wait(kind: FaultKind, seconds: u64) -> Reply {
    fault(kind).map_err(|fault| Fault { retry_after: Some(Duration::from_secs(seconds)), ..fault })
}

fn gaps(script: &Script) -> Vec<Duration> {
    script.times.borrow().windows(2).map(|pair| pair[1] - pair[0]).collect()
}

fn glob() -> Reply {
    calls(0, &[("tool_search", json!({"query": "ask"}))])
}

#[tokio::test]
async fn passing_faults_are_retried_through_the_gate() {
    let rig = Rig::paused();
    let script = Script::of([vec![fault(Overloaded); 8], vec![wait(Throttled, 20), say("done")]].concat());
    assert_eq!(rig.run(&script).await, done());
    let gaps = gaps(&script);
    assert!((250..320).contains(&gaps[0].as_millis()) && gaps[8].as_secs() >= 20);
    assert!(gaps[..8].iter().sum::<Duration>().as_secs() < 30);
    assert_eq!(*rig.host.charges.borrow(), [vec![Charge::Nothing; 9], vec![Charge::Unknown]].concat());
}

#[tokio::test]
async fn a_slow_thinker_gets_longer_each_time_and_keeps_it() {
    let rig = Rig::paused();
    let script = Script::of([fault(Stalled), fault(Cut), fault(Stalled), glob(), say("done")]);
    assert_eq!(rig.run(&script).await, done());
    assert_eq!(script.sent.borrow().iter().map(|sent| sent.stalls).collect::<Vec<_>>(), [0, 1, 1, 2, 2]);
}

#[tokio::test]
async fn lasting_faults_end_in_an_outage_that_can_be_resumed() {
    let rig = Rig::paused();
    for kind in [Unreachable, Throttled, Cut, Stalled, BadGeneration] {
        let script = Script::of([fault(kind)]);
        assert_eq!(rig.run(&script).await, Outcome::Outage { reason: format!("{kind:?}") });
        assert!(script.count() < 40 && gaps(&script).iter().sum::<Duration>().as_secs() < 210);
    }
    assert_eq!(rig.run(&Script::of([say("done")])).await, done());
}

#[tokio::test]
async fn long_waits_park_the_task_on_the_soonest_model() {
    let rig = Rig::paused();
    let replies = [fault(NoCredit), wait(UsageWindow, u64::MAX), wait(Throttled, 600), fault(BadKey)];
    let models = replies
        .into_iter()
        .zip(["a/m", "b/m", "c/m", "d/m"])
        .map(|(reply, name)| Script::of([reply]).named(name));
    let outcome = rig.run_on(models.collect(), brief()).await;
    let holds = rig.host.holds.take();
    assert_eq!(holds.iter().map(|hold| hold.until.is_some()).collect::<Vec<_>>(), [false, true, true, false]);
    assert_eq!(outcome, Outcome::Unavailable(holds[2].clone()));
}

#[tokio::test]
async fn the_conversation_moves_to_a_fallback_and_stays() {
    for failure in [NoCredit, Overloaded] {
        let rig = Rig::new();
        let (first, second) = (Script::of([glob(), fault(failure)]), Script::of([glob(), say("done")]));
        rig.host.record(&Event::User { text: TASK.into(), from: Speaker::Task }).unwrap();
        tokio::time::pause();
        assert_eq!(rig.run_on(vec![first.named("a/m"), second.named("b/m")], brief()).await, done());
        tokio::time::resume();
        assert_eq!(first.last().messages, second.sent.borrow()[0].messages);
        let changes = rig.host.pick(|event| matches!(event, Event::ModelChanged { .. }).then_some(event));
        assert_eq!(
            changes,
            [Event::ModelChanged { from: "a/m".into(), to: "b/m".into(), why: format!("{failure:?}") }]
        );
        assert!(gaps(&first).iter().sum::<Duration>().as_secs() < 12);
    }
}

#[tokio::test]
async fn a_useless_fallback_does_not_shorten_the_wait() {
    let mut rig = Rig::paused();
    rig.host.gate =
        Some(Box::new(|quote| if quote.provider() == "far" { Err(Denied::NotLocal) } else { Ok(77) }));
    let (near, far) =
        (Script::of([vec![fault(Unreachable); 15], vec![say("done")]].concat()), Script::of([say("no")]));
    assert_eq!(rig.run_on(vec![near.model(), far.named("far/m")], brief()).await, done());
    assert_eq!((far.count(), near.last().max_output), (0, 77));

    rig.agent(Vec::new(), brief()).tell(Speaker::Person, "More.").unwrap();
    assert_failed(rig.run_on(vec![far.named("far/m")], brief()).await, "local-only");
}

#[tokio::test]
async fn nothing_is_sent_past_the_gate() {
    let mut rig = Rig::paused();
    let script = Script::of([say("A title")]);
    let title = async |rig: &Rig| {
        Aside { purpose: Purpose::Title, system: "Name it.", text: TASK, max_output: 20 }
            .ask_once(&rig.host, &mut script.model())
            .await
    };
    rig.host.gate = Some(Box::new(|_| Err(Denied::Limit)));
    assert_eq!(rig.run_on(vec![script.model(), script.named("b/m")], brief()).await, Outcome::Limit);
    assert_eq!((title(&rig).await, script.count()), (Err(Setback::Limit), 0));
    rig.host.gate = None;
    assert_eq!((title(&rig).await, rig.host.charges.borrow().len()), (Ok("A title".into()), 1));
}

#[tokio::test]
async fn an_item_that_poisons_every_request_is_replaced() {
    let rig = Rig::new();
    rig.put("a.png", b"\x89PNG\r\n\x1a\n\0");
    rig.put("b.txt", "poison");
    let script = Script::new(|sent| match sent.step() {
        _ if sent.results().iter().any(|result| !result.images.is_empty() || result.text == "poison") => {
            fault(BadRequest)
        }
        step @ 0..2 => calls(step, &[("read", json!({"path": (["a.png", "b.txt"][step])}))]),
        _ => say("done"),
    });
    let mut model = script.model();
    model.images = true;
    assert_eq!(rig.run_on(vec![model], brief()).await, done());
    assert_eq!(script.sent.borrow()[1].results()[0].images[0].base64, "iVBORw0KGgoA");
    assert_eq!(rig.host.compactions(), [Compaction::ImagesWithheld, Compaction::ResultsWithheld]);
}

#[tokio::test]
async fn stale_reasoning_is_dropped_and_a_hopeless_request_fails_once() {
    let rig = Rig::paused();
    let signed = glob().map(|turn| Turn { native: Some(json!("signed")), ..turn });
    let script = Script::of([signed, fault(StaleReasoning), fault(BadRequest)]);
    for _ in 0..2 {
        assert_failed(rig.run(&script).await, "BadRequest");
    }
    let is_signed = |sent: &Sent| format!("{:?}", sent.messages).contains("signed");
    assert_eq!(script.sent.borrow().iter().map(is_signed).collect::<Vec<_>>(), [false, true, false, false]);
}
