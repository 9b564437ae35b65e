//! Brokers that refuse, fill up or die, and members that die.

use super::brokers::*;
use crate::support::*;

/// A key pair made for these tests alone.
const SEED: &str = "SUAP6RWAMOIUXXUGGTYJ5VKZPD6OCPQYR6PQ7BDL7UFZUPQLF4CQPWQWCM";
const USER: &str = "UCSXELHSIJ6K34WWX4WROWRUTBBYQSBNNC532PECNTB5NPAMDLUBLWQS";

#[test]
#[ignore = "needs nats-server and openssl"]
fn a_wrong_way_in_is_explained_and_the_right_one_works() {
    let scene = Scene::new();
    let refusal = |url: &str, more: &[&str]| {
        scene.run(&[&["pool", "join", "ci", "--url", url], more].concat()).exits(2).stderr
    };
    assert_has(scene.run(&["add", "--on", "pool:ci", "x"]).exits(2).stderr, "pool join ci");
    assert_has(refusal("http://", &[]), "not a NATS URL");
    assert_has(refusal("nats://me:secret@127.0.0.1", &[]), "holds a login");
    let mut plain = Server::configured("").started();
    assert_has(refusal(&plain.url, &[]), "JetStream switched off");
    plain.kill();
    assert_has(refusal(&plain.url, &[]), "cannot connect");

    let tls = "tls { cert_file: \"DIR/cert.pem\", key_file: \"DIR/key.pem\" }";
    let server =
        Server::configured(&format!("{JETSTREAM}\n{tls}\nauthorization {{ users: [{{ nkey: {USER} }}] }}"));
    let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=nats -keyout key.pem -out cert.pem \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    Ran::of(scene.program("sh", &["-c", make]).current_dir(server.folder.path()).spawn().unwrap()).exits(0);
    let (ca, server) = (format!("{}/cert.pem", server.folder.path().display()), server.started());
    scene.write("../user.nk", format!("\u{feff}{SEED}\r\n"));
    assert_has(refusal(&server.url, &["--nkey", "../user.nk"]), "--ca");
    assert_has(refusal(&server.url, &["--ca", &ca]), "refused the credentials");
    assert_has(refusal(&server.url, &["--ca", &ca, "--creds", "../user.nk"]), "not a NATS credentials file");
    assert_has(refusal(&server.url, &["--ca", &ca, "--nkey", "../user.nk", "--replicas", "3"]), "--replicas");
    assert_eq!(pool_of(&scene), Value::Null);
    let scene = join(scene, &server.url, "one", &["--ca", &ca, "--nkey", "../user.nk"]);
    scene.ok(&["add", "--wait", "--on", "pool:ci", "--shell", "cat app.txt"]);
    assert!(!scene.state_contains(SEED));
}

#[test]
#[ignore = "needs nats-server"]
fn tasks_wait_here_while_the_broker_is_full_away_or_wiped() {
    let mut server = Server::new();
    let ci = join(Scene::new(), &server.url, "submitter", &["--slots", "0", "--max-mb", "1"]);
    let waits_for = |words: &str| {
        until(words, || ci.tasks().iter().any(|task| text(&task["reason"]).contains(words)).then_some(()))
    };
    add_commands(&ci, 4, &format!("true {}", "x".repeat(40_000)));
    waits_for("stream is full");
    server.kill();
    waits_for("cannot be reached");
    std::fs::remove_dir_all(server.folder.path().join("data")).unwrap();
    server.start();
    let _member = join(Scene::new(), &server.url, "one", &[]);
    ci.ok(&["wait", "--all", "--timeout", "120s"]);
    assert!(ci.tasks().iter().all(|task| task["state"] == "completed"));
}

#[test]
#[ignore = "needs nats-server"]
fn a_task_goes_on_from_its_checkpoint_and_the_late_member_does_not_count() {
    let replies = || [shell("echo 1 >> log"), shell("echo 2 >> log"), say("Done.")];
    let thawed = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
    let is_thawed = thawed.clone();
    let slow = Model::new(move |request| {
        until("it thaws", || {
            (request.step() == 0 || is_thawed.load(std::sync::atomic::Ordering::SeqCst)).then_some(())
        });
        if request.step() == 0 { replies()[0].clone() } else { shell("echo late >> log") }
    });
    let (server, model) = (Server::new(), Model::playing(replies()));
    let (ci, first) =
        (submitter(&server.url), join(Scene::with(&slow), &server.url, "first", &["--budget", "1"]));
    let id = ci.add(&["--on", "pool:ci", "Count"]);
    slow.wait_for_request(2);
    // The submitter takes no part in the move.
    ci.ok(&["daemon", "stop"]);
    let frozen = first.supervisor().as_i64().unwrap();
    send(frozen, rustix::process::Signal::STOP);
    let _second = join(Scene::with(&model), &server.url, "second", &["--budget", "1"]);
    model.wait_for_request(2);
    thawed.store(true, std::sync::atomic::Ordering::SeqCst);
    send(frozen, rustix::process::Signal::CONT);
    until("the first gives up", || (pool_of(&first)["members"][0]["lends"]["guests"] == 0).then_some(()));

    ci.ok(&["daemon", "start"]);
    let task = ci.finish(&id, 0);
    assert_eq!((ci.on_branch(&task, "log"), text(&task["host"])), ("1\n2\n".into(), "second"));
    assert_eq!((model.requests()[0].step(), model.count(), slow.count()), (1, 2, 2));
}

#[test]
#[ignore = "needs nats-server and curl"]
fn a_cluster_loses_its_leader_and_two_members_and_no_task() {
    let (mut servers, tasks) = (Server::cluster(), size(160, 2000));
    let urls = servers.iter().map(|server| &*server.url).collect::<Vec<_>>().join(",");
    let ci = Scene::new();
    // A new cluster needs a moment before it can place three copies.
    until("the streams are made", || {
        (ci.run(&["pool", "join", "ci", "--url", &urls, "--slots", "0", "--replicas", "3"]).code == 0)
            .then_some(())
    });
    let members: Vec<_> =
        (0..8).map(|number| join(Scene::new(), &urls, &format!("member{number}"), &[])).collect();
    let started = std::time::Instant::now();
    add_commands(&ci, tasks, "sleep 0.1; echo done $MIDWATCH_TASK");
    let wait_for = |count: usize| {
        until("tasks complete", || {
            (ci.ok(&["daemon", "status", "--json"]).json()["tasks"]["completed"].as_u64()
                >= Some(count as u64))
            .then_some(())
        })
    };
    wait_for(tasks / 10);
    let victim =
        until("the work queue has a leader", || servers.iter().position(|server| server.leads("_work")));
    let led_the_log = servers[victim].leads("_log");
    servers[victim].kill();
    members[0].kill_everything();
    wait_for(tasks / 4);
    members[1].kill_everything();
    if !led_the_log {
        servers[victim].start();
        wait_for(tasks / 2);
        let leader = until("the log has a leader", || servers.iter().position(|server| server.leads("_log")));
        servers[leader].kill();
    }
    ci.ok(&["wait", "--all", "--timeout", "15m"]);
    println!("{tasks} tasks on 8 members and 3 servers, with the kills: {:.0?}", started.elapsed());
    assert_eq!(ci.tasks().iter().filter(|task| task["state"] == "completed").count(), tasks);
    for id in (1..=tasks).map(|id| id.to_string()) {
        let journal = ci.ok(&["logs", &id, "--json"]).json_lines();
        assert_eq!(journal.iter().filter(|event| event["type"] == "stopped").count(), 1, "task {id}");
        assert!(journal.iter().any(|event| event["text"] == format!("done {id}\n")), "task {id}");
    }
}
