//! Rules, questions, the sandbox's refusals and secrets.

use midwatch_config::{Mask, Permissions};

use crate::rig::*;

fn ruled(ask: &[&str], deny: &[&str]) -> Brief {
    let list = |rules: &[&str]| rules.iter().map(|rule| (*rule).to_owned()).collect();
    let permissions = Permissions { allow: Vec::new(), ask: list(ask), deny: list(deny) };
    Brief { rules: Rules::parse(&permissions).unwrap(), ..brief() }
}

#[tokio::test]
async fn a_denied_file_stays_unread_by_every_tool() {
    let rig = Rig::new();
    rig.put("sub/.env", "TOKEN=hunter2");
    rig.put("plain", "TOKEN=none");
    std::os::unix::fs::symlink("sub/.env", rig.path("link")).unwrap();
    std::os::unix::fs::symlink("sub/.env", rig.path("AGENTS.md")).unwrap();
    let wanted = [
        ("read", json!({"path": "sub/../sub/.env"})),
        ("read", json!({"path": "link"})),
        ("tool_call", json!({"name": "read", "arguments": {"path": "link"}})),
        ("edit", json!({"path": "link", "old": "TOKEN=hunter3", "new": ""})),
        ("grep", json!({"pattern": "TOKEN", "path": "link"})),
        ("shell", json!({"command": "touch ran && cat link"})),
        ("grep", json!({"pattern": "TOKEN"})),
        ("glob", json!({"pattern": "sub/*"})),
    ];
    let results = rig.call_with(ruled(&[], &["read(**/.env)"]), &wanted).await;
    results[..6].iter().for_each(|result| assert_has(result, "`read(**/.env)`"));
    assert!(results[6].starts_with("plain:1:TOKEN=none\n[The user's") && !results[7].contains(".env"));
    assert!(!format!("{:?}", rig.host.journal).contains("hunter2") && !rig.path("ran").exists());
}

#[tokio::test]
async fn an_approval_waits_across_restarts() {
    let cases = [
        (Answer::Approve, "1\n2\n3\n", "(exit 0)"),
        (Answer::Deny { why: Some("Too soon.".into()) }, "1\n3\n", "Too soon."),
        (Answer::Reply { text: "Use ed.".into() }, "1\n3\n", "Use ed."),
    ];
    for (answer, log, result) in cases {
        let rig = Rig::new();
        let lines = ["echo 1 >> log", "echo 2 | tee -a log", "echo 3 >> log"];
        let script =
            Script::of([calls(0, &lines.map(|line| ("shell", json!({"command": line})))), say("done")]);
        let run = async || rig.run_on(vec![script.model()], ruled(&["shell(tee *)"], &[])).await;
        let Outcome::Asked(question) = run().await else { panic!("expected a question") };
        assert_has(&question.text, "echo 2 | tee -a log");
        assert_eq!(run().await, Outcome::Asked(question.clone()));
        assert_eq!(rig.host.pick(|event| matches!(event, Event::Question(_)).then_some(())).len(), 1);

        rig.host.record(&Event::Answer { call_id: question.call_id, answer }).unwrap();
        assert_eq!((run().await, rig.get("log").as_str(), script.count()), (done(), log, 2));
        assert_has(&rig.host.results()[1], result);
    }
}

#[tokio::test]
async fn one_approval_covers_one_call() {
    let rig = Rig::new();
    rig.host.answer.replace(Some(Answer::Approve));
    let script = Script::of([shell("echo . >> log")]);
    let mut agent = rig.agent(vec![script.model()], ruled(&["shell"], &[]));
    assert!(matches!(agent.run().await, Ok(Outcome::Asked(_))));
    agent.tell(Speaker::Person, "Never mind.").unwrap();
    assert_eq!(rig.get("log"), ".\n");
    assert_has(&rig.host.results()[1], "Not run");
}

#[tokio::test]
async fn the_model_can_ask_someone_who_is_there() {
    let rig = Rig::new();
    rig.host.answer.replace(Some(Answer::Reply { text: "The blue one.".into() }));
    assert_eq!(rig.call("ask", json!({"question": "Which?"})).await, "The user says: The blue one.");
}

#[tokio::test]
async fn the_sandboxs_refusals_reach_the_model_and_the_user() {
    let rig = Rig::new();
    let outside = rig.folder.path().join("home/file");
    std::fs::write(&outside, "mine").unwrap();
    std::os::unix::fs::symlink(&outside, rig.path("link")).unwrap();
    let cases = [
        ("read", json!({"path": "link"}), "--read"),
        ("grep", json!({"pattern": "mine", "path": outside}), "--read"),
        ("write", json!({"path": "link", "content": "x"}), "--write"),
        ("shell", json!({"command": format!("cat {}", outside.display())}), "--read"),
    ];
    for (name, arguments, option) in cases {
        assert_has(&rig.call(name, arguments).await, option);
        assert_has(&rig.host.notes()[0], "sandbox");
    }
    rig.put("private/state", "mine");
    assert_eq!(rig.call("grep", json!({"pattern": "mine"})).await, "No matches.\n");
    assert_eq!(rig.call("glob", json!({"pattern": "**"})).await, "No matches.\n");
    assert_eq!(std::fs::read_to_string(outside).unwrap(), "mine");
}

#[tokio::test]
async fn secrets_are_masked_and_the_mask_is_never_written() {
    let secret = "sk-test-0123456789";
    let rig = Rig::new();
    rig.put("config", format!("key={secret}\n"));
    rig.put("long", format!("{}{secret}", "x".repeat(29_990)));
    rig.put("wide", format!("{}{secret}", "x".repeat(390)));
    let mut brief = brief();
    brief.mask.add(secret);
    let masked = format!("key={}\n", Mask::MARK);
    let wanted = [
        ("read", json!({"path": "config"})),
        ("write", json!({"path": "config", "content": masked})),
        ("edit", json!({"path": "config", "old": "key", "new": masked})),
        ("shell", json!({"command": format!("echo '{masked}' > config")})),
        ("shell", json!({"command": "cat config"})),
        ("shell", json!({"command": "head -c 14986 long; cat config; seq 9000"})),
        ("shell", json!({"command": "seq 9000; cat config; head -c 14987 long"})),
        ("read", json!({"path": "long"})),
        ("grep", json!({"pattern": "sk-"})),
        ("edit", json!({"path": "config", "old": "key=sk_test_other", "new": ""})),
    ];
    let results = rig.call_with(brief, &wanted).await;
    assert_eq!(results[0], masked);
    results[1..4].iter().for_each(|result| assert_has(result, "Not run"));
    assert!(results.iter().all(|result| !result.contains("sk-test") && !result.contains("3456789")));
    assert_eq!(rig.get("config"), format!("key={secret}\n"));
}
