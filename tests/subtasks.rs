//! What an agent can do with tasks.

use crate::support::*;

#[test]
fn an_agent_queues_a_task_sleeps_without_a_slot_and_reads_the_result() {
    let parent = [
        call("task_create", json!({ "prompt": "Child work" })),
        call("task_create", json!({ "prompt": "Child spare", "at": "2h" })),
        call("task_update", json!({ "id": 4, "title": "Spare" })),
        call("task_stop", json!({ "id": 4 })),
        call("sleep", json!({ "duration": "10h", "until_tasks_end": true })),
        call("task_output", json!({ "id": 3 })),
        call("task_list", json!({})),
        call("task_get", json!({ "id": 1 })),
        call("task_stop", json!({ "id": 1 })),
        call("notify", json!({ "message": "Look at this" })),
        say("Done."),
    ];
    let model = Model::new(move |request| match (request.prompt().contains("Child"), request.step()) {
        (true, 0) => shell("echo child > app.txt"),
        (true, _) => say("The child's answer."),
        (false, step) => parent[step].clone(),
    });
    let scene = Scene::with(&model);
    scene.configure(&format!("workers = 1\nnotify.command = 'echo $MIDWATCH_BODY > {}/told'", scene.marks()));
    scene.add(&["--shell", "true", "--at", "5h"]);
    scene.finish(&scene.add(&["Lead", "--sandbox", "off"]), 0);

    let results: Vec<_> = model
        .requests()
        .last()
        .unwrap()
        .messages()
        .iter()
        .filter(|m| m["role"] == "tool")
        .map(|m| text(&m["content"]).to_owned())
        .collect();
    assert_has(&results[5], "The child's answer.");
    assert_eq!(results[6], "3 completed Child work\n4 cancelled Spare\n");
    results[7..9].iter().for_each(|refusal| assert_has(refusal, "was not queued by task 2"));
    assert_eq!(scene.on_branch(&scene.task("3"), "app.txt"), "child\n");
    scene.wait_for_mark("told");
    assert_eq!(scene.marked("told"), "Lead: Look at this\n");
}

#[test]
fn a_whole_tree_of_tasks_stays_within_its_roots_budget_and_depth() {
    let model = Model::new(|request| match request.step() {
        step @ 0..2 => call("task_create", json!({ "prompt": format!("Part {step}"), "budget": 100 })),
        step if request.body.to_string().contains("levels deep") => shell(&format!("echo {step}")),
        _ => say("Done."),
    });
    let mut scene = Scene::new();
    scene.add_provider("mock", "openai-chat", &model, 10.0);
    scene.add(&["Spread", "--model", "mock/m", "--budget", "0.6"]);
    scene.run(&["wait", "--all", "--timeout", "5m"]).exits(4);
    let billed: usize = model.requests().iter().map(|request| request.input_tokens() + OUTPUT_TOKENS).sum();
    assert!((30_000..=60_000).contains(&billed), "{billed}");
    let tasks = scene.tasks();
    assert!(tasks.len() <= 7);
    assert!(tasks.iter().any(|task| text(&task["reason"]).contains("task 1's budget")));
}

#[test]
fn an_agents_schedule_runs_with_its_tasks_rights_and_not_the_defaults() {
    let model = Model::new(|request| match (request.prompt().contains("Again"), request.step()) {
        (false, 0) => call("task_schedule", json!({ "cron": "@every 100d", "prompt": "Again" })),
        (true, 0) => shell("echo changed > app.txt"),
        _ => say("Done."),
    });
    let scene = Scene::with(&model);
    scene.ok(&["run", "Plan", "--read-only"]);
    assert_eq!(scene.ok(&["cron", "list", "--json"]).json()[0]["made_by_task"], 1);
    let run = scene.finish(scene.ok(&["cron", "run", "1"]).stdout.trim(), 0);
    assert_eq!(
        (&run["branch"], &run["turns"], scene.read("app.txt")),
        (&Value::Null, &json!(2), "broken\n".into())
    );
}
