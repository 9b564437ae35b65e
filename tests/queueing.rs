//! Order, dependencies, keys and shell tasks.

use crate::support::*;

#[test]
fn higher_priority_runs_first_and_equals_run_in_order() {
    let scene = Scene::new();
    scene.configure("workers = 1");
    scene.ok(&["pause"]);
    for (name, priority) in [("d", "low"), ("b", "normal"), ("c", "Normal"), ("a", "critical")] {
        scene.add(&["--shell", &format!("printf {name} >> order"), "--priority", priority]);
    }
    scene.run(&["wait", "--all", "--timeout", "50ms"]).exits(124);
    scene.ok(&["resume"]);
    scene.ok(&["wait", "--all"]);
    assert_eq!(scene.read("order"), "abcd");
}

#[test]
fn a_shell_task_gets_the_submitters_folder_and_environment() {
    let mut scene = Scene::new();
    scene.ok(&["daemon", "start"]);
    scene.set("FLAVOUR", "mint");
    scene.set("DEPLOY_TOKEN", KEY);
    let id = scene.add(&["--shell", "echo $FLAVOUR $DEPLOY_TOKEN; echo $DEPLOY_TOKEN > token; pwd"]);
    let logs = scene.ok(&["logs", "-f", &id]).stdout;
    assert_eq!(logs, format!("mint [secret hidden by midwatch]\n{}\n", scene.repo.display()));
    assert_eq!(scene.read("token").trim(), KEY);
    assert!(!scene.state_contains(KEY));
}

#[test]
fn a_flood_of_output_keeps_its_head_and_tail() {
    let scene = Scene::new();
    scene.finish(&scene.add(&["--shell", "echo first; yes ééééééééé | head -n 1000000; echo last"]), 0);
    let logs = scene.ok(&["logs", "1"]).stdout;
    assert!(logs.starts_with("first\n") && logs.ends_with("last\n") && !logs.contains('\u{fffd}'));
    assert!(logs.len() < 9 << 20 && logs.contains("bytes left out"));
}

#[test]
fn a_failing_command_is_retried_only_when_asked_and_then_dead_lettered() {
    let scene = Scene::new();
    let once = scene.add(&["--shell", "echo x >> once; exit 1"]);
    let twice = scene.add(&["--shell", "echo x >> twice; exit 1", "--retries", "1"]);
    assert_eq!(scene.finish(&once, 1)["state"], "failed");
    let task = scene.finish(&twice, 1);
    assert_eq!((&task["state"], &task["attempts"]), (&json!("dead_letter"), &json!(2)));
    assert_eq!((scene.read("once"), scene.read("twice")), ("x\n".into(), "x\nx\n".into()));
}

#[test]
fn a_key_adds_once_and_a_tag_filters() {
    let scene = Scene::new();
    let keyed = ["--shell", "true", "--key", "nightly", "--tag", "x"];
    assert_eq!([scene.add(&keyed), scene.add(&["--shell", "true"]), scene.add(&keyed)], ["1", "2", "1"]);
    assert_eq!(scene.ok(&["list", "--tag", "x", "--json"]).json().as_array().unwrap().len(), 1);
}

#[test]
fn a_task_waits_for_its_time_and_can_be_edited_meanwhile() {
    let scene = Scene::new();
    let id = scene.add(&["--shell", "echo old > out", "--at", "12h"]);
    assert_eq!(scene.task(&id)["state"], "pending");
    scene.ok(&["edit", &id, "echo new > out", "--at", "100ms"]);
    scene.finish(&id, 0);
    assert_eq!(scene.read("out"), "new\n");
}

#[test]
fn a_dependent_starts_from_its_dependencies_branches_and_sees_their_results() {
    let model = Model::new(|request| {
        let name = ["left", "right", "join"]
            .into_iter()
            .find(|name| {
                request.prompt().contains(&format!("[{name}]"))
                    && (*name == "join") == request.prompt().contains("[join]")
            })
            .unwrap();
        match (name, request.step()) {
            ("join", 0) => shell("cat left right > both"),
            (_, 0) => shell(&format!("echo {name} > {name}")),
            _ => say(&format!("I made the {name} part.")),
        }
    });
    let scene = Scene::with(&model);
    scene.write("../b.jsonl", "{\"prompt\":\"[join]\",\"after\":[\"l\",\"r\"]}\n{\"name\":\"l\",\"prompt\":\"[left]\"}\n{\"name\":\"r\",\"prompt\":\"[right]\"}\n");
    assert_eq!(scene.add(&["--file", "../b.jsonl"]), "1\n2\n3");
    assert_eq!(scene.on_branch(&scene.finish("1", 0), "both"), "left\nright\n");
    ["I made the left part.", "I made the right part."]
        .iter()
        .for_each(|result| assert_has(model.requests().last().unwrap().prompt(), result));
}

#[test]
fn a_dependent_of_a_failed_task_waits_says_why_and_goes_on_after_a_retry() {
    let scene = Scene::new();
    scene.add(&["--shell", "test -e ready"]);
    scene.add(&["--shell", "true", "--after", "1"]);
    scene.add(&["--shell", "true", "--after", "2"]);
    scene.finish("3", 3);
    assert_has(text(&scene.task("2")["reason"]), "`midwatch retry 1`");
    scene.run(&["wait", "--all"]).exits(1);
    scene.write("ready", "");
    scene.ok(&["retry", "1"]);
    scene.ok(&["wait", "--all"]);
    let ops = scene.task("1")["ops"]
        .as_array()
        .unwrap()
        .iter()
        .map(|op| format!("{} by {}", text(&op["op"]), text(&op["author"])))
        .collect::<Vec<_>>();
    assert_eq!(ops, ["add by tester", "retry by tester"]);
}

#[test]
fn a_removed_task_can_be_restored() {
    let scene = Scene::new();
    scene.finish(&scene.add(&["--shell", "echo kept"]), 0);
    assert_has(scene.ok(&["rm", "1"]).stderr, "7 days");
    assert_has(scene.run(&["show", "1"]).exits(2).stderr, "midwatch restore 1");
    scene.ok(&["gc", "--all"]);
    assert!(scene.tasks().is_empty());
    scene.ok(&["restore", "1"]);
    assert_eq!(scene.ok(&["attach", "1"]).stdout, "kept\n");
}
