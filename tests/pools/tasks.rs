//! A task in a pool behaves as one on this machine.

use super::brokers::*;
use crate::support::*;

#[test]
#[ignore = "needs nats-server"]
fn a_member_pays_and_a_submitter_with_no_key_collects_later() {
    let (server, model) = (Server::new(), Model::playing([shell("echo fixed >> app.txt"), say("Fixed it.")]));
    let ci = submitter(&server.url);
    // Past the broker's limit for one message.
    let prompt = format!("Fix the app\n{}", "padding ".repeat(90_000));
    ci.write("../prompt.jsonl", json!({ "prompt": prompt, "model": "mock/none" }).to_string());
    let id = ci.add(&["--on", "pool:ci", "--verify", "grep fixed app.txt", "Fix the app"]);
    let pool = until("it is queued", || Some(pool_of(&ci)).filter(|pool| pool["waiting"] == 1));
    assert_eq!(
        (text(&pool["oldest"]["title"]), text(&pool["members"][0]["name"])),
        ("Fix the app", "submitter")
    );
    ci.ok(&["daemon", "stop"]);

    let member = join(Scene::with(&model), &server.url, "one", &["--budget", "1"]);
    model.wait_for_request(2);
    until("it is done", || {
        Some(pool_of(&member)).filter(|pool| pool["waiting"] == 0 && pool["running"] == 0)
    });
    ci.ok(&["daemon", "start"]);
    let task = ci.finish(&id, 0);
    assert_eq!(
        (text(&task["host"]), &task["verified"], text(&task["key_source"])),
        ("one", &json!(true), "lent by one")
    );
    assert_eq!(task["cost_usd"], pool_of(&member)["members"][0]["lends"]["spent_today"]);

    ci.ok(&["add", "--wait", "--on", "pool:CI", "--after", &id, "Again"]);
    assert_eq!(ci.on_branch(&ci.task("2"), "app.txt"), "broken\nfixed\nfixed\n");
    let broke = ci.finish(&ci.add(&["--on", "pool:ci", "--budget", "0.0001", "More"]), 4);
    assert_eq!((&broke["cost_usd"], model.count()), (&json!(0.0), 4));
    let unpaid =
        ci.finish(&ci.add(&["--on", "pool:ci", "--model", "mock/none", "--file", "../prompt.jsonl"]), 3);
    assert_has(text(&unpaid["reason"]), "cannot pay for the model `mock/none`");
    let on_broker = ci.program("grep", &["-rqF", KEY]).arg(server.folder.path()).status().unwrap();
    assert!(!on_broker.success() && !ci.state_contains(KEY));
}

#[test]
#[ignore = "needs nats-server"]
fn approvals_replies_and_stops_work_through_the_broker() {
    let replies = [shell("echo one > one.txt"), shell("touch asked.txt"), say("Done."), shell("sleep 7654")];
    let (server, model) = (Server::new(), Model::playing(replies));
    let ci = submitter(&server.url);
    ci.configure("[permissions]\nask = ['shell(touch *)']");
    let unstarted = ci.add(&["--on", "pool:ci", "Never"]);
    until("it is queued", || (pool_of(&ci)["waiting"] == 1).then_some(()));
    ci.ok(&["stop", &unstarted]);
    assert_eq!(ci.finish(&unstarted, 1)["state"], "cancelled");

    let member = join(Scene::with(&model), &server.url, "one", &["--budget", "1"]);
    let id = ci.add(&["--on", "pool:ci", "Work"]);
    assert_has(text(&ci.finish(&id, 3)["reason"]), "midwatch approve 2");
    ci.ok(&["approve", &id]);
    assert_eq!(ci.on_branch(&ci.finish(&id, 0), "one.txt"), "one\n");
    ci.ok(&["reply", &id, "Go on"]);
    until("the call shows in the log", || (events(&ci, &id, "call_started").len() == 3).then_some(()));
    ci.ok(&["stop", &id]);
    assert_eq!((text(&ci.finish(&id, 1)["reason"]), model.count()), ("stopped by tester", 4));
    assert_eq!(model.requests()[3].last(), "Go on");
    member.wait_until_no_process("sleep 7654");
}

#[test]
#[ignore = "needs nats-server"]
fn priorities_labels_schedules_the_sandbox_and_draining() {
    let server = Server::new();
    let (ci, member) = (submitter(&server.url), Scene::new());
    let add = |options: &[&str], command: &str| {
        ci.add(&[&["--on", "pool:ci", "--shell", command], options].concat())
    };
    let labelled = add(&["--label", "gpu"], "true");
    let [low, high] = ["low", "high"].map(|priority| add(&["--priority", priority], "date +%s%N"));
    until("they are queued", || (pool_of(&ci)["waiting"] == 3).then_some(()));
    let member = join(member, &server.url, "one", &["--read", &ci.marks()]);
    let start = |id: &str| (ci.finish(id, 0), text(&events(&ci, id, "output")[0]["text"]).to_owned()).1;
    assert!(start(&high) < start(&low));
    ci.finish(&add(&[], &format!("cat {}/app.txt", member.repo.display())), 1);
    ci.ok(&["cron", "add", "@daily", "--on", "pool:ci", "--shell", "cat app.txt"]);
    ci.ok(&["cron", "run", "1"]);
    until("the schedule's task is there", || (ci.tasks().len() == 5).then_some(()));
    assert_eq!(ci.finish("5", 0)["host"], "one");

    let held = add(&[], &format!("until [ -e {}/go ]; do sleep 0.05; done", ci.marks()));
    until("it runs", || (ci.task(&held)["host"] == "one").then_some(()));
    let draining = member.spawn(&["pool", "drain", "ci"]);
    until("it drains", || (pool_of(&ci)["members"][0]["draining"] == true).then_some(()));
    let later = add(&[], "true");
    ci.write("../marks/go", "");
    Ran::of(draining).exits(0);
    ci.finish(&held, 0);
    assert_eq!(pool_of(&ci)["waiting"], 2);
    member.ok(&["pool", "leave", "ci"]);
    let _other = join(Scene::new(), &server.url, "two", &["--label", "gpu"]);
    assert_eq!([&later, &labelled].map(|id| ci.finish(id, 0)["host"].clone()), ["two", "two"]);
}

#[test]
#[ignore = "needs nats-server"]
fn only_a_paired_key_can_send_ops() {
    let (server, model) =
        (Server::new(), Model::playing([call("ask", json!({ "question": "Which?" })), say("Done.")]));
    let (laptop, desk) =
        (submitter(&server.url), join(Scene::with(&model), &server.url, "desk", &["--slots", "0"]));
    let send = |op: &[&str]| laptop.run(&[&["pool", "send", "ci", "desk"], op].concat());
    assert_has(send(&["pause"]).exits(2).stderr, "not paired");
    let key = laptop.ok(&["pool", "key"]).stdout;
    desk.ok(&["pool", "pair", "ci", &key]);
    send(&["add", "Work", "--repo", desk.repo.to_str().unwrap()]).exits(0);
    desk.finish("1", 3);
    assert_has(send(&["list"]).exits(0).stdout, "Which?");
    send(&["reply", "1", "That one"]).exits(0);
    desk.finish("1", 0);
    assert_has(desk.ok(&["show", "1"]).stdout, "through pool ci");
    desk.ok(&["pool", "unpair", "ci", &key]);
    assert_has(send(&["list"]).exits(2).stderr, "not paired");
}

#[test]
#[ignore = "needs nats-server"]
fn a_teammates_task_neither_reads_nor_writes_memory() {
    let search = call("memory_search", json!({ "query": "parser" }));
    let (server, model) = (Server::new(), Model::playing([search, say("Done.")]));
    let (ci, member) =
        (submitter(&server.url), join(Scene::with(&model), &server.url, "one", &["--budget", "1"]));
    for scene in [&ci, &member] {
        scene.ok(&["memory", "add", "--global", "The parser is private"]);
        scene.ok(&["taste", "learn", "--global", "Keep it private"]);
    }
    assert!(!ci.first_message(&model, &["--on", "pool:ci", "Fix the parser"]).contains("private"));
    assert_results(&model, &["There is no tool"]);
    let notes = member.program("find", &[".", "-path", "*/memory/*.md"]).current_dir(member.state()).spawn();
    assert_eq!(Ran::of(notes.unwrap()).stdout.lines().count(), 1);
    assert_eq!(member.ok(&["search", "parser", "--json"]).json(), json!([]));
}
