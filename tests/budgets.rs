//! The budget is a ceiling, by the provider's own count.

use crate::support::*;

fn endless() -> Model {
    Model::new(|request| shell(&format!("echo {} > app.txt", request.step())))
}

fn priced(model: &Model, price: f64) -> Scene {
    let mut scene = Scene::new();
    scene.add_provider("mock", "openai-chat", model, price);
    scene.set("MIDWATCH_MODEL", "mock/m");
    scene
}

fn billed(model: &Model, price: f64) -> f64 {
    model.requests().iter().map(|request| (request.input_tokens() + OUTPUT_TOKENS) as f64 * price / 1e6).sum()
}

#[test]
fn a_task_stops_under_its_budget_with_its_work_saved_and_continues_with_more() {
    let model = endless();
    let scene = priced(&model, 10.0);
    let task = scene.finish(&scene.add(&["Spend", "--budget", "0.10"]), 4);
    assert!((0.05..=0.10).contains(&billed(&model, 10.0)));
    assert_eq!(scene.on_branch(&task, "app.txt"), format!("{}\n", model.count() - 1));
    assert_has(text(&task["reason"]), "midwatch retry 1 --budget");

    scene.ok(&["retry", "1", "--budget", "0.20"]);
    let task = scene.finish("1", 4);
    assert!((0.15..=0.20).contains(&billed(&model, 10.0)));
    assert!((task["cost_usd"].as_f64().unwrap() - billed(&model, 10.0)).abs() < 1e-4);
    assert!(model.requests().iter().map(Request::step).eq(0..model.count()));
}

fn thirty_tasks_under_one_dollar(kills: usize) {
    let model = Model::playing([
        shell("echo 1 > app.txt"),
        shell("echo 2 > app.txt"),
        shell("echo 3 > app.txt"),
        shell("echo 4 > app.txt"),
        say("Done."),
    ]);
    let scene = priced(&model, 10.0);
    scene.write("../batch.jsonl", "{\"prompt\": \"Work\"}\n".repeat(30));
    scene.add(&["--file", "../batch.jsonl", "--budget", "1"]);
    let mut random = fastrand::Rng::with_seed(3);
    for kill in 1..=kills {
        model.wait_for_request(kill * 8);
        crate::chaos::kill_one(&scene, &mut random);
    }
    scene.run(&["wait", "--all", "--timeout", "5m"]).exits(4);
    let spent = billed(&model, 10.0);
    assert!((0.80..=1.00).contains(&spent), "spent {spent}");
    let (done, waiting): (Vec<_>, Vec<_>) =
        scene.tasks().into_iter().partition(|task| task["state"] == "completed");
    assert!(waiting.iter().all(|task| task["waiting_for"] == "batch_budget"));
    assert!(waiting.iter().filter(|task| task["turns"] != 0).count() <= 2, "started tasks finish first");
    println!("{} done for ${spent:.3} with {kills} kills", done.len());

    scene.ok(&["retry", "30", "--budget", "5"]);
    scene.ok(&["wait", "--all", "--timeout", "5m"]);
}

#[test]
fn a_batch_spends_most_of_its_cap_and_never_more() {
    thirty_tasks_under_one_dollar(0);
}

#[test]
fn a_batch_keeps_its_cap_across_kills() {
    thirty_tasks_under_one_dollar(6);
}

#[test]
fn a_spent_day_parks_tasks_until_the_next() {
    let model = endless();
    let scene = priced(&model, 10.0);
    scene.configure("limits.daily_budget = 0.08");
    let task = scene.wait_for_state(&scene.add(&["Spend"]), "waiting");
    assert_eq!(task["waiting_for"], "daily_budget");
    assert!(text(&task["due_at"]).ends_with("T00:00:00Z"));
    scene.run(&["run", "Spend more"]).exits(4);
    assert!(billed(&model, 10.0) <= 0.08);
}

#[test]
fn an_unknown_price_is_capped_by_tokens_and_refuses_a_dollar_cap() {
    let model = endless();
    let scene = priced(&model, 1.0);
    scene.configure("limits.task_tokens = 12000\n[models.'mock/new']\nmax_output = 100");
    assert_has(
        scene.run(&["add", "Spend", "--model", "mock/new", "--budget", "1"]).exits(2).stderr,
        "input_price",
    );
    assert_has(scene.ok(&["add", "Spend", "--model", "mock/new"]).stderr, "capped at 12000 tokens");
    assert_eq!(scene.finish("1", 4)["cost_usd"], Value::Null);
    assert!((1.0..=12_000.0).contains(&billed(&model, 1e6)));
}

#[test]
fn a_call_cut_off_by_a_crash_is_charged_in_full() {
    let model = Model::playing([Reply::Hang]);
    let scene = priced(&model, 10.0);
    scene.add(&["Spend", "--retries", "0"]);
    model.wait_for_request(1);
    kill(&scene.task("1")["worker_pid"]);
    assert!(scene.finish("1", 1)["cost_usd"].as_f64().unwrap() >= billed(&model, 10.0));
}

#[test]
fn cost_adds_up_by_each_group() {
    let model = Model::playing([say("Done.")]);
    let scene = priced(&model, 10.0);
    [["--tag", "=a"], ["--tag", "=a,b"]]
        .iter()
        .for_each(|tags| drop(scene.ok(&[&["run", "Go"], &tags[..]].concat())));
    let calls = |group| {
        let rows = scene.ok(&["cost", "--by", group, "--json"]).json();
        rows.as_array()
            .unwrap()
            .iter()
            .map(|row| format!("{} {}", text(&row["name"]), row["calls"]))
            .collect::<Vec<_>>()
            .join(", ")
    };
    assert_eq!(["task", "model", "tag"].map(calls), ["1 1, 2 1", "mock/m 2", "=a 2, b 1"]);
    assert_has(
        scene.ok(&["cost", "--by", "tag", "--csv"]).stdout,
        &format!("\"'=a\",2,0,{:.6},", billed(&model, 10.0)),
    );
}

#[test]
fn a_title_model_is_paid_through_the_same_gate() {
    let model =
        Model::new(
            |request| {
                if request.body["tools"].is_null() { say("\"Tidy the parser.\"") } else { say("Done.") }
            },
        );
    let scene = priced(&model, 10.0);
    scene.configure("title_model = 'mock/m'");
    let task = scene.finish(&scene.add(&["could you have a look at the parser"]), 0);
    assert_eq!((&task["title"], &task["turns"]), (&json!("Tidy the parser"), &json!(1)));
    assert!((task["cost_usd"].as_f64().unwrap() - billed(&model, 10.0)).abs() < 1e-5);
}
