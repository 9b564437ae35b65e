//! The check decides, never the model's word; and every ending has its exit code.

use std::process::Stdio;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn a_red_check_goes_back_three_times_and_then_fails_with_the_work_kept() {
    let model = Model::playing([shell("echo attempt > app.txt"), say("All tests pass!")]);
    let scene = Scene::with(&model);
    let task = scene.finish(&scene.add(&["Fix", "--verify", "echo 2 tests failed; touch litter; exit 1"]), 1);
    assert_eq!((&task["state"], &task["verified"]), (&json!("failed"), &json!(false)));
    assert_has(text(&task["errors"]), "2 tests failed");
    assert_eq!(
        model.requests()[1..].iter().filter(|request| request.last().contains("2 tests failed")).count(),
        3
    );
    assert_eq!(scene.git(&["diff", "--name-only", "main", text(&task["branch"])]), "app.txt\n");
}

#[test]
fn the_check_is_fixed_at_submission() {
    let model = Model::playing([shell("echo x > app.txt"), say("Done.")]);
    let scene = Scene::with(&model);
    scene.configure("defaults.verify = 'false'");
    scene.ok(&["pause"]);
    let id = scene.add(&["Fix"]);
    scene.configure("defaults.verify = 'true'");
    scene.ok(&["resume"]);
    assert_eq!(scene.finish(&id, 1)["verified"], false);
}

#[test]
fn each_ending_has_an_outcome_and_an_exit_code() {
    let busy = |request: &Request| shell(&format!("echo {} > app.txt", request.step()));
    let model = Model::new(move |request| match (request.prompt(), request.step()) {
        (prompt, _) if prompt.contains("[idle]") => say("Nothing needs doing."),
        (prompt, _) if prompt.contains("[quit]") => call("give_up", json!({ "reason": "no database" })),
        (prompt, _) if prompt.contains("[loop]") => shell("echo same"),
        (prompt, _) if prompt.contains("[slow]") => shell("sleep 900"),
        (prompt, 0) if prompt.contains("[recover]") => shell("echo x > app.txt; exit 7"),
        (prompt, _) if prompt.contains("[recover]") => say("Done."),
        _ => busy(request),
    });
    let scene = Scene::with(&model);
    for (arguments, code, outcome, reason) in [
        (&["[idle]"][..], 0, "nothing_to_do", "nothing changed"),
        (&["[recover]"], 0, "unverified", ""),
        (&["[quit]"], 1, "blocked", "no database"),
        (&["[loop]"], 1, "failed", ""),
        (&["[busy]", "--max-turns", "3"], 4, "limit_reached", "3 turns"),
        (&["[slow]", "--timeout", "1s"], 4, "limit_reached", "timeout of 1s"),
    ] {
        let task = scene.finish(&scene.add(arguments), code);
        assert_eq!(task["outcome"], outcome);
        assert_has(text(&task["reason"]), reason);
        assert!(task["turns"].as_u64() <= Some(10));
    }
    scene.wait_until_no_process("sleep 900");
    assert_eq!(scene.on_branch(&scene.task("5"), "app.txt"), "2\n");
}

#[test]
fn a_failed_setup_spends_no_tokens() {
    let model = Model::playing([say("Done.")]);
    let scene = Scene::with(&model);
    let task = scene.finish(&scene.add(&["Fix", "--setup", "echo no such package; exit 1"]), 1);
    assert_has(text(&task["errors"]), "no such package");
    assert_eq!((model.count(), &task["branch"]), (0, &Value::Null));
}

#[test]
fn json_mode_starts_despite_a_silent_stdin_and_ends_in_one_result() {
    let model = Model::playing([shell("cat; sleep 900 & echo started"), say("Done.")]);
    let scene = Scene::with(&model);
    let mut child = scene.command(&["run", "--json", "Go"]).stdin(Stdio::piped()).spawn().unwrap();
    let _open = child.stdin.take();
    let ran = Ran::of(child).exits(0);
    let events = ran.json_lines();
    assert_eq!(events.iter().filter(|event| event["type"] == "result").count(), 1);
    assert_eq!(events.last().unwrap()["task"]["result"], "Done.");
    assert_eq!((ran.stderr, scene.supervisor()), (String::new(), Value::Null));
    scene.wait_until_no_process("");

    let refused = scene.run(&["run", "--json", "Go", "--model", "nowhere/m"]).exits(2).json();
    assert_eq!((&refused["type"], &refused["task"]), (&json!("result"), &Value::Null));
}

#[test]
fn sigterm_ends_a_run_with_its_result_and_it_can_be_resumed() {
    let model = Model::playing([shell("echo began > ../marks/began; sleep 900"), say("Done.")]);
    let scene = Scene::with(&model);
    let child = scene.spawn(&["run", "--json", "Go", "--write", &scene.marks()]);
    scene.wait_for_mark("began");
    send(child.id(), Signal::TERM);
    assert_eq!(Ran::of(child).exits(130).json_lines().last().unwrap()["task"]["state"], "cancelled");
    scene.wait_until_no_process("");
    assert_eq!(scene.ok(&["run", "--resume", "1"]).stdout, "Done.\n");
    assert_has(model.requests()[1].last().to_lowercase(), "interrupted");
}

#[test]
fn stopping_a_task_ends_its_whole_tree_and_keeps_its_work() {
    let mut scene = Scene::new();
    let line = format!("echo half > app.txt; setsid sleep 901 & {}", scene.held("task"));
    let model = Model::playing([shell(&line)]);
    scene.add_provider("mock", "openai-chat", &model, 1.0);
    let id = scene.add(&["Work", "--model", "mock/m", "--write", &scene.marks()]);
    scene.wait_for_mark("task-began");
    scene.ok(&["stop", &id]);
    let task = scene.finish(&id, 1);
    assert_eq!((text(&task["state"]), text(&task["reason"])), ("cancelled", "stopped by tester"));
    assert_eq!(scene.on_branch(&task, "app.txt"), "half\n");
    assert!(scene.processes().iter().all(|(_, line)| !line.contains("sleep")));
}

#[test]
fn control_codes_from_a_model_or_a_command_never_reach_the_terminal() {
    let hostile = "a\u{1b}]0;title\u{7}\u{1b}[2J\u{9b}2J\u{202e}b";
    let model = Model::playing([shell("printf '\\033[2Jx'"), say(hostile)]);
    let scene = Scene::with(&model);
    let runs: [&[&str]; 6] = [
        &["run", hostile],
        &["add", "--wait", "--shell", "printf '\\033[2Jx'"],
        &["list"],
        &["show", "1"],
        &["logs", "1", "--full"],
        &["show", "1", "--json"],
    ];
    for ran in runs.map(|arguments| scene.ok(arguments)) {
        assert!(
            !(ran.stdout.clone() + &ran.stderr).contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}']),
            "{ran:?}"
        );
    }
    assert_eq!(scene.task("1")["result"], hostile);
}
