//! A task on another machine behaves as one on this.

use super::lan::*;
use crate::support::*;

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn five_commands_bring_a_verified_branch_home_and_the_key_stays() {
    let lan = Lan::new();
    let [mut ann, bob] = lan.machines(["ann", "bob"]);
    let model = ann.pay_for(playing([shell("echo fixed >> app.txt; pwd"), say("Fixed it.")]));
    form_team(&[&ann, &bob]);
    bob.lend(&[]);
    let id = ann.add(&[
        "--on",
        "bob",
        "--verify",
        "grep fixed app.txt",
        &format!("Fix the app\nThe key is {KEY}"),
    ]);
    let task = ann.finish(&id, 0);
    assert_eq!((&task["host"], &task["verified"], &task["turns"]), (&json!("bob"), &json!(true), &json!(2)));
    assert_eq!((text(&task["branch"]), text(&task["result"])), ("midwatch/1-fix-the-app", "Fixed it."));
    assert_eq!(ann.on_branch(&task, "app.txt"), "broken\nfixed\n");
    assert_has(ann.git(&["log", "-1", "--format=%an %B", text(&task["branch"])]), "tester Fix the app");
    assert_has(model.requests()[1].last(), bob.state().to_str().unwrap());
    let tokens: usize = model.requests().iter().map(|request| request.input_tokens() + OUTPUT_TOKENS).sum();
    assert_eq!(task["cost_usd"], tokens as f64 / 1e6);
    assert!(ann.holds(KEY) && !bob.holds(KEY) && bob.tasks().is_empty());

    assert_has(ann.ok(&["report"]).stdout, "Fix the app");
    assert_has(ann.ok(&["diff", &id]).stdout, "+fixed");

    // Only what is new travels, and a task that comes after starts from the first one's branch.
    ann.commit("more.txt", "more\n");
    let next = ann.finish(&ann.add(&["--on", "bob", "--after", &id, "Again"]), 0);
    assert_eq!(
        ann.on_branch(&next, "app.txt") + &ann.on_branch(&next, "more.txt"),
        "broken\nfixed\nfixed\nmore\n"
    );
    assert_has(model.requests()[2].prompt(), "Fixed it.");
    let count = "cd ../midwatch/state/guests/mesh/state/mirrors/*; git count-objects -v | grep in-pack";
    assert_eq!(Ran::of(bob.program("sh", &["-c", count]).spawn().unwrap()).stdout, "in-pack: 11\n");
    until("the lender has cleaned up", || {
        std::fs::read_dir(bob.state().join("guests/mesh/state/tasks")).unwrap().next().is_none().then_some(())
    });
}

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn approvals_replies_and_stops_work_from_afar() {
    let lan = Lan::new();
    let ([mut ann, bob], latch) = (lan.machines(["ann", "bob"]), Latch::default());
    let replies = [
        shell("echo one > one.txt; git add .; git commit -qm One; echo two > two.txt"),
        shell("touch asked.txt"),
        shell("git log --format=%s; git status --short"),
        say("Done."),
        shell("echo three > three.txt"),
        shell("echo began; sleep 7654"),
    ];
    let model = ann.pay_for(latch.before(2, replies));
    ann.configure("[permissions]\nask = ['shell(touch *)']");
    form_team(&[&ann, &bob]);
    bob.lend(&[]);
    ann.add(&["--shell", "true"]);
    let id = ann.add(&["--on", "bob", "Work"]);
    assert_has(text(&ann.finish(&id, 3)["reason"]), "midwatch approve 2");
    ann.ok(&["approve", &id]);
    model.wait_for_request(3);
    ann.ok(&["reply", &id, "Mind the tests"]);
    latch.open();
    until("the reply is read", || {
        model.requests().iter().any(|request| request.body.to_string().contains("Mind the")).then_some(())
    });
    assert_has(model.requests()[3].body.to_string(), "One\\napp.txt\\n?? asked.txt\\n?? two.txt");
    if model.requests()[3].last().contains("Mind the") {
        assert_eq!(ann.on_branch(&ann.finish(&id, 0), "two.txt"), "two\n");
        ann.ok(&["reply", &id, "Go on"]);
    }
    ann.wait_for_log(&id, "sleep 7654");
    ann.ok(&["stop", &id]);
    let task = ann.finish(&id, 1);
    assert_eq!((text(&task["state"]), text(&task["reason"])), ("cancelled", "stopped by tester"));
    assert_eq!(ann.on_branch(&task, "one.txt") + &ann.on_branch(&task, "three.txt"), "one\nthree\n");
    assert_eq!(model.requests().last().unwrap().body.to_string().matches("Mind the").count(), 1);
    assert_eq!(model.count(), 6);
    bob.wait_until_no_process("sleep 7654");
}

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn the_submitters_budget_is_a_ceiling_there_too() {
    let lan = Lan::new();
    let [mut ann, bob] = lan.machines(["ann", "bob"]);
    let model = ann.pay_for(|request| match request.step() {
        12 => say("Done."),
        step => write(&format!("{step}.txt"), "x"),
    });
    form_team(&[&ann, &bob]);
    bob.lend(&[]);
    let id = ann.add(&["--on", "bob", "--budget", "0.011", "Work"]);
    let task = ann.finish(&id, 4);
    assert!(model.count() > 0 && task["cost_usd"].as_f64().unwrap() <= 0.011, "{task}");
    assert_has(text(&task["reason"]), "retry 1 --budget");
    assert_eq!(ann.on_branch(&task, "0.txt"), "x");
    ann.ok(&["retry", &id, "--budget", "1"]);
    assert_eq!((ann.on_branch(&ann.finish(&id, 0), "11.txt"), model.count()), ("x".into(), 13));
}

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn a_lender_with_a_budget_pays_while_the_submitter_sleeps() {
    let lan = Lan::new();
    let ([ann, mut bob], latch) = (lan.machines(["ann", "bob"]), Latch::default());
    let model = bob.pay_for(latch.before(0, [shell("env > env.txt"), say("Done.")]));
    form_team(&[&ann, &bob]);
    ann.run(&["add", "--on", "bob", "Work"]).exits(2);
    bob.lend(&["--budget", "1"]);
    let id = ann.add(&["--on", "bob", "Work"]);
    model.wait_for_request(1);
    ann.kill_everything();
    latch.open();
    until("the guest is done", || {
        (bob.ok(&["peer", "status", "--json"]).json()["lending"]["guests"] == 0).then_some(())
    });
    // What is damaged on the way is refused, and made again from the checkpoint.
    let spoil = "for file in ../midwatch/state/guests/mesh/state/tasks/*/*.bundle; do echo $file; done | xargs ls -t | head -1 | xargs truncate -s -30";
    Ran::of(bob.program("sh", &["-c", spoil]).spawn().unwrap()).exits(0);
    let task = ann.finish(&id, 0);
    assert_has(text(&task["errors"]), "bundle was refused");
    assert_eq!((text(&task["key_source"]), model.count()), ("lent by bob", 2));
    assert_eq!(task["cost_usd"], bob.ok(&["peer", "status", "--json"]).json()["lending"]["spent_today"]);
    assert!(!ann.on_branch(&task, "env.txt").contains("MOCK") && !ann.holds(KEY));

    bob.lend(&["--budget", "0.001"]);
    assert_has(text(&ann.finish(&ann.add(&["--on", "bob", "More"]), 3)["reason"]), "retry 2");
    assert_eq!(model.count(), 2);
}

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn a_lent_model_serves_tasks_here_and_there_and_local_only_stays_home() {
    let lan = Lan::new();
    let [ann, mut gpu] = lan.machines(["ann", "gpu"]);
    let model = gpu.model(playing([write("app.txt", "fixed\n"), say("Done.")]));
    gpu.scene.set("OPENAI_COMPATIBLE_BASE_URL", &model.url);
    form_team(&[&ann, &gpu]);
    assert_has(ann.run(&["add", "--model", "peer/gpu/coder", "x"]).exits(2).stderr, "does not lend");
    gpu.lend(&["--model", "openai-compatible/coder"]);
    assert_eq!(ann.view_of(&gpu)["lends"]["models"], json!(["peer/gpu/coder"]));
    for place in [&[][..], &["--on", "gpu"]] {
        let task = ann.finish(&ann.add(&[&["--model", "peer/gpu/coder", "Fix"], place].concat()), 0);
        assert_eq!((ann.on_branch(&task, "app.txt"), &task["cost_usd"]), ("fixed\n".into(), &json!(0.0)));
        assert_eq!(task["host"] == "gpu", !place.is_empty());
    }
    let local_only = ["add", "--wait", "--local-only", "--model", "peer/gpu/coder", "Fix"];
    assert_has(ann.run(&local_only).exits(2).stderr, "not a local model");
    assert_has(ann.run(&[&local_only[..], &["--on", "gpu"]].concat()).exits(2).stderr, "local_team");
    assert_eq!(model.count(), 4);
    ann.configure("[mesh]\nlocal_team = 'ann-team'");
    ann.ok(&local_only);
    ann.ok(&[&local_only[..], &["--on", "gpu"]].concat());
}

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn a_shallow_clone_travels_and_the_goal_check_is_paid_at_home() {
    let lan = Lan::new();
    let [mut ann, bob] = lan.machines(["ann", "bob"]);
    let model = ann.pay_for(playing([write("app.txt", "fixed\n"), say("Done.")]));
    let judge = ann.model(playing([say("I cannot tell.")]));
    ann.scene.add_provider("judge", "openai-chat", &judge, 1.0);
    ann.commit("more.txt", "more\n");
    ann.git(&["clone", "-q", "--depth=1", &format!("file://{}", ann.repo.display()), "../shallow"]);
    ann.scene.repo = ann.root.join("shallow");
    form_team(&[&ann, &bob]);
    bob.lend(&[]);
    let task =
        ann.finish(&ann.add(&["--on", "bob", "--goal-model", "judge/m", "--verify", "true", "Fix"]), 0);
    assert_has(judge.requests()[0].prompt(), "+fixed");
    assert_eq!((model.count(), &task["turns"]), (2, &json!(2)));
    ann.ok(&["accept", "1"]);
    assert_eq!(ann.read("app.txt"), "fixed\n");
}
