//! Finding each other, joining, revoking and mail.

use std::net::TcpStream;

use super::lan::*;
use crate::support::*;

fn inbox(machine: &Machine) -> Vec<String> {
    let letters = machine.ok(&["peer", "inbox", "--json"]).json();
    letters
        .as_array()
        .unwrap()
        .iter()
        .map(|letter| format!("{}: {}", text(&letter["from"]), text(&letter["text"])))
        .collect()
}

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn multicast_finds_machines_of_one_name_and_grants_nothing() {
    let lan = Lan::new();
    let [one, other] = lan.machines(["desk", "desk"]);
    [&one, &other].into_iter().for_each(Machine::share);
    let seen = one.wait_to_see(&other, "discovered");
    assert_eq!(
        (&seen["joined"], text(&seen["addresses"][0])),
        (&json!(false), &*format!("{}:7468", other.ip))
    );
    other.wait_to_see(&one, "discovered");
    assert_has(one.run(&["peer", "send", "desk", "hello"]).exits(2).stderr, "not in your team");
    assert_has(one.run(&["add", "--on", "desk", "--shell", "true"]).exits(2).stderr, "not in your team");
}

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn of_several_interfaces_all_are_tried_or_those_that_the_settings_name() {
    let lan = Lan::new();
    let [ann, all, filtered, announced] = lan.machines(["ann", "all", "filtered", "announced"]);
    let settings = ["", "", "interfaces = 'eth0'", &format!("announce = '{}:7468'", announced.ip)];
    for (machine, setting) in [&ann, &all, &filtered, &announced].into_iter().zip(settings) {
        machine.configure(&format!("[mesh]\nmulticast = false\nregistry = '{}'\n{setting}", ann.marks()));
        if machine.ip != ann.ip {
            machine.ip_exec("ip link add docker0 type bridge");
            machine.ip_exec("ip address add 10.0.0.1/24 dev docker0");
            machine.ip_exec("ip link set docker0 up");
        }
        machine.share();
    }
    for (machine, count) in [(&all, 2), (&filtered, 1), (&announced, 1)] {
        let addresses = ann.wait_to_see(machine, "discovered")["addresses"].clone();
        assert_eq!(addresses.as_array().unwrap().len(), count, "{addresses}");
        machine.join(&ann);
        ann.wait_to_see(machine, "active");
    }
}

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn without_multicast_the_registry_or_an_address_is_enough() {
    let lan = Lan::new();
    let [ann, bob, far] = lan.machines(["ann", "bob", "far"]);
    [&ann, &bob, &far].into_iter().for_each(|machine| machine.drop_incoming("udp dport 5353"));
    [&ann, &bob]
        .into_iter()
        .for_each(|machine| machine.configure(&format!("[mesh]\nregistry = '{}'", ann.marks())));
    // Discovery that cannot work at all stops nothing.
    far.configure(&format!("[mesh]\nregistry = '/dev/null/peers'\naddresses = ['{}']", bob.ip));
    [&ann, &bob, &far].into_iter().for_each(Machine::share);
    ann.wait_to_see(&bob, "discovered");
    bob.join(&ann);
    assert_eq!(ann.view_of(&far), Value::Null);
    until("the address is tried", || (far.peers().len() == 1).then_some(()));
    far.ok(&["peer", "join", &ann.invite(), "--address", &ann.ip]);
    bob.wait_to_see(&far, "active");
    assert_has(far.ok(&["peer", "status"]).stderr, "registry folder fails");
    far.finish(&far.add(&["--shell", "true"]), 0);
    assert_eq!(far.read("../midwatch/state/logs/supervisor.log").matches("registry").count(), 1);
}

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn a_code_works_once_and_a_revocation_reaches_everyone() {
    let lan = Lan::new();
    let [ann, bob, cat, dan] = lan.machines(["ann", "bob", "cat", "dan"]);
    form_team(&[&ann, &bob]);
    let (code, brief) = (bob.invite(), bob.ok(&["peer", "invite", "--expires", "1ms"]).stdout);
    let wrong = format!("{}{}", &code[..code.len() - 1], if code.ends_with('z') { 'y' } else { 'z' });
    for bad in [&wrong, &brief] {
        assert_has(cat.run(&["peer", "join", bad]).exits(2).stderr, "wrong, used or expired");
    }
    assert_eq!(cat.ok(&["peer", "status", "--json"]).json()["on"], false);
    cat.ok(&["peer", "join", &code.to_uppercase(), "--name", "cat", "--role", "the GPU box"]);
    assert_has(dan.run(&["peer", "join", &code]).exits(2).stderr, "wrong, used or expired");
    assert_eq!(ann.wait_to_see(&cat, "active")["role"], "the GPU box");

    // Its running task is cut off with it, on a machine that did not do the revoking.
    bob.lend(&[]);
    cat.wait_to_see(&bob, "active");
    let id = cat.add(&["--on", "bob", "--shell", "echo began; sleep 7654"]);
    cat.wait_for_log(&id, "began\\n");
    ann.ok(&["peer", "revoke", "cat"]);
    assert_eq!(bob.view_of(&cat)["joined"], false);
    bob.wait_until_no_process("sleep 7654");
    cat.wait_for_reason(&id, "revoked");
    assert_has(cat.run(&["peer", "ping", "bob"]).exits(1).stderr, "revoked");
    assert_has(cat.run(&["peer", "join", &bob.invite()]).exits(2).stderr, "revoked");
    cat.ok(&["peer", "leave"]);
    cat.join(&bob);
    cat.ok(&["peer", "ping", "ann"]);
}

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn strangers_other_versions_and_a_flood_are_turned_away() {
    let lan = Lan::new();
    let [ann, bob, eve] = lan.machines(["ann", "bob", "eve"]);
    form_team(&[&ann, &bob]);
    let (key, address) = (format!("{}/key.pem", eve.marks()), format!("{}:7468", ann.ip));
    eve.ip_exec(&format!(
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=eve -keyout {key} -out {key}.crt"
    ));
    let post = |path: &str, arguments: &[&str]| {
        let mut curl = eve.program(
            "curl",
            &[&["-sk", "-d", "{}", &format!("https://{address}/{path}")], arguments].concat(),
        );
        eve.inside(|| Ran::of(curl.spawn().unwrap()))
    };
    assert_ne!(post("1/hello", &[]).code, 0);
    let certificate = ["--key", &key, "--cert", &format!("{key}.crt")];
    for route in ["hello", "slot", "offer", "letter", "model"] {
        assert_has(post(&format!("1/{route}"), &certificate).stdout, "does not know this machine");
    }
    assert_has(post("2/hello", &certificate).stdout, "speaks mesh protocol 1");

    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", ann.supervisor())).unwrap().count();
    let before = descriptors();
    let flood: Vec<_> = eve.inside(|| (0..200).flat_map(|_| TcpStream::connect(&address)).collect());
    bob.ok(&["peer", "ping", "ann"]);
    assert!(flood.len() > 100 && descriptors() < before + 50);
    ann.finish(&ann.add(&["--shell", "true"]), 0);
}

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn a_new_address_is_found_and_one_way_reach_shows() {
    let lan = Lan::new();
    let [ann, bob] = lan.machines(["ann", "bob"]);
    // An address that leads nowhere from here, as a container bridge's does.
    bob.ip_exec("sh -c 'ip link add docker0 type bridge; ip address add 10.76.0.1/24 dev docker0; ip link set docker0 up'");
    form_team(&[&bob, &ann]);
    bob.ip_exec(&format!(
        "sh -c 'ip address del {}/24 dev eth0; ip address add 10.77.0.99/24 dev eth0'",
        bob.ip
    ));
    bob.ok(&["peer", "ping", "ann"]);
    ann.ok(&["peer", "ping", "bob"]);
    assert_eq!(ann.view_of(&bob)["addresses"][0], "10.77.0.99:7468");

    bob.drop_incoming("tcp dport 7468");
    ann.run(&["peer", "ping", "bob"]).exits(1);
    bob.ok(&["peer", "ping", "ann"]);
    assert_has(text(&ann.wait_to_see(&bob, "offline")["problem"]), "cannot be reached from here");
    assert_has(text(&bob.view_of(&ann)["problem"]), "cannot reach this machine");
}

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn mail_waits_for_a_machine_and_comes_once_in_order() {
    let lan = Lan::new();
    let [ann, bob, cat] = lan.machines(["ann", "bob", "cat"]);
    form_team(&[&ann, &bob, &cat]);
    bob.ok(&["daemon", "stop"]);
    assert_has(ann.ok(&["peer", "send", "bob", "one"]).stdout, "kept for bob");
    assert_has(ann.ok(&["peer", "broadcast", "two \u{1b}[2J"]).stdout, "delivered to cat");
    ann.run(&["peer", "send", "bob", &"x".repeat(20_000)]).exits(2);
    ann.kill_everything();
    [&ann, &bob].into_iter().for_each(|machine| drop(machine.ok(&["daemon", "start"])));
    ann.wait_to_see(&bob, "active");
    assert_has(ann.ok(&["peer", "send", "bob", "three"]).stdout, "delivered to bob");
    assert_eq!(inbox(&bob), ["ann: one", "ann: two \u{1b}[2J", "ann: three"]);
    assert_eq!(inbox(&bob), [""; 0]);
    assert!(!cat.ok(&["peer", "inbox"]).stdout.contains('\u{1b}'));
}

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn the_agent_uses_the_mesh_and_asks_before_changing_it() {
    let lan = Lan::new();
    let [mut ann, bob] = lan.machines(["ann", "bob"]);
    let calls = [
        ("peer_list", json!({})),
        ("peer_send", json!({ "peer": "bob", "text": "hello" })),
        ("peer_inbox", json!({})),
    ];
    let calls = Reply::Calls(calls.map(|(name, arguments)| (name.into(), arguments)).into());
    let model = ann.pay_for(playing([calls, call("peer_disconnect", json!({})), say("Done.")]));
    form_team(&[&ann, &bob]);
    bob.ok(&["peer", "send", "ann", "the build is red"]);
    let id = ann.add(&["talk to bob"]);
    assert_has(text(&ann.finish(&id, 3)["reason"]), "peer_disconnect");
    assert_has(model.requests()[1].body.to_string(), "active");
    assert_has(model.requests()[1].last(), "the build is red");
    assert_eq!(bob.ok(&["peer", "inbox", "--json"]).json()[0]["author"], format!("task {id}"));
    ann.ok(&["approve", &id]);
    ann.finish(&id, 0);
    bob.run(&["peer", "ping", "ann"]).exits(1);
}

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn the_agent_runs_a_task_on_a_peer_once_approved() {
    let lan = Lan::new();
    let [mut ann, bob] = lan.machines(["ann", "bob"]);
    ann.pay_for(|request| match (request.step(), request.prompt().contains("Delegate")) {
        (0, true) => call("peer_run", json!({ "peer": "bob", "prompt": "Help" })),
        // A guest can reach neither its host's queue nor its host's team.
        (0, false) => Reply::Calls(["peer_inbox", "task_list"].map(|name| (name.into(), json!({}))).into()),
        _ => say(&request.body.to_string().matches("There is no tool").count().to_string()),
    });
    form_team(&[&ann, &bob]);
    bob.lend(&[]);
    ann.finish(&ann.add(&["Delegate"]), 3);
    ann.ok(&["approve", "1"]);
    ann.finish("1", 0);
    let child = ann.finish("2", 0);
    assert_eq!((text(&child["host"]), text(&child["result"])), ("bob", "2"));
}

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn a_revoked_lenders_task_fails_in_plain_sight_and_stops_there() {
    let lan = Lan::new();
    let [ann, bob] = lan.machines(["ann", "bob"]);
    form_team(&[&ann, &bob]);
    bob.lend(&[]);
    let id = ann.add(&["--on", "bob", "--shell", "echo began; sleep 7655"]);
    ann.wait_for_log(&id, "began\\n");
    let waiting = ann.add(&["--on", "bob", "--shell", "true"]);
    ann.ok(&["peer", "revoke", "bob"]);
    assert_has(text(&ann.finish(&waiting, 1)["reason"]), "no longer in the team");
    ann.finish(&id, 1);
    bob.run(&["peer", "ping", "ann"]).exits(1);
    bob.wait_until_no_process("sleep 7655");
}
