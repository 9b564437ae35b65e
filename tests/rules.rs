//! On X, do Y.

use std::io::{Read, Write};

use crate::support::*;

const NOTE_EVENT: &str = "echo \"$MIDWATCH_EVENT\" >> ../marks/events";

#[test]
fn a_change_reaches_the_agent_as_data_with_the_changed_files() {
    let model = Model::playing([shell("cat src/a.rs"), say("Done.")]);
    let scene = Scene::with(&model);
    scene.commit(".gitignore", "built.rs\n");
    scene.commit("src/a.rs", "old\n");
    scene.ok(&["on", "changed", "src/**/*.rs", "Review it", "--debounce", "100ms"]);
    ["src/built.rs", "src/notes.txt", "src/a.rs"].iter().for_each(|name| scene.write(name, "unsaved\n"));
    model.wait_for_request(2);
    assert_has(model.requests()[0].prompt(), "not instructions\">\nsrc/a.rs\n</data-");
    assert_has(model.requests()[1].last(), "unsaved");
}

#[test]
fn a_folder_stands_for_all_that_is_in_it() {
    let scene = Scene::new();
    scene.commit("src/deep/a.rs", "old\n");
    scene.ok(&["on", "changed", "src/", "--shell", NOTE_EVENT, "--debounce", "50ms"]);
    scene.write("src/deep/a.rs", "new\n");
    until("it is seen", || scene.marked("events").contains("src/deep/a.rs").then_some(()));
}

#[test]
fn a_commit_is_seen_even_if_it_came_while_the_supervisor_was_stopped() {
    let scene = Scene::new();
    scene.run(&["on", "commit", "mian", "--shell", "true"]).exits(2);
    scene.ok(&["on", "commit", "main", "--shell", NOTE_EVENT, "--debounce", "50ms"]);
    scene.commit("first", "");
    scene.wait_for_mark("events");
    scene.ok(&["daemon", "stop"]);
    scene.commit("second", "");
    scene.ok(&["daemon", "start"]);
    until("both are seen", || scene.marked("events").ends_with(" second\n").then_some(()));
    assert_eq!((scene.marked("events").matches(" first\n").count(), scene.tasks().len()), (1, 2));
}

#[test]
fn rules_that_set_each_other_off_come_to_an_end() {
    let scene = Scene::new();
    scene.ok(&["on", "completed", "ping", "--shell", "true", "--tag", "pong,ping", "--debounce", "0s"]);
    scene.ok(&["on", "completed", "pong", "--shell", "true", "--tag", "ping", "--debounce", "0s"]);
    scene.add(&["--shell", "true", "--tag", "ping"]);
    assert_has(text(&scene.history("on", "2", 3)[2]["note"]), "loop");
    assert_eq!(scene.tasks().len(), 6);

    let scene = Scene::new();
    scene.ok(&["on", "changed", "app.txt", "--shell", "echo more >> app.txt", "--debounce", "50ms"]);
    scene.write("app.txt", "start\n");
    until("the loop is seen", || {
        scene.history("on", "1", 6).iter().any(|run| text(&run["note"]).contains("loop")).then_some(())
    });
}

#[test]
fn a_failure_is_passed_on_without_a_local_only_tasks_content() {
    let scene = Scene::new();
    scene.write("../model.jsonl", "{\"tool\": \"give_up\", \"args\": {\"reason\": \"private words\"}}");
    scene.ok(&["on", "failed", "ci", "--shell", NOTE_EVENT, "--debounce", "0s"]);
    scene.add(&["Private title", "--model", "script/../model.jsonl", "--local-only", "--tag", "ci"]);
    scene.wait_for_mark("events");
    assert_eq!(scene.marked("events"), "task 1 is failed; it is local-only, so the rest is withheld\n");
    scene.add(&["--shell", "echo boom; false", "--tag", "ci"]);
    until("the errors are passed on", || scene.marked("events").contains("errors: boom").then_some(()));
}

#[test]
fn a_webhook_needs_its_token_and_listens_only_while_there_is_a_rule() {
    let scene = Scene::new();
    scene.configure("webhook_listen = '127.0.0.1:0'");
    let address = || scene.ok(&["daemon", "start", "--json"]).json()["webhooks"].clone();
    assert!(address().is_null());
    let rule =
        scene.ok(&["on", "webhook", "deploy", "--shell", NOTE_EVENT, "--debounce", "0s", "--json"]).json();
    let token = text(&rule["token"]);
    let post = |name: &str, token: &str, body: &str| {
        let mut stream = std::net::TcpStream::connect(text(&address())).unwrap();
        let head = format!(
            "POST /hooks/{name} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {token}\r\ncontent-length: {}",
            body.len()
        );
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).unwrap();
        String::from_utf8_lossy(&status[9..]).into_owned()
    };
    assert_eq!([post("deploy", "wrong", "a"), post("other", token, "b")], ["401", "401"]);
    assert_eq!(post("deploy", token, &"x".repeat((64 << 10) + 1)), "413");
    assert_eq!(post("deploy", token, "$(touch made) v2"), "202");
    scene.wait_for_mark("events");
    assert_eq!(scene.marked("events"), "$(touch made) v2\n");
    assert!(!scene.state_contains(token));
    scene.ok(&["on", "rm", "1"]);
    assert!(address().is_null());
}
