//! Riding out providers: wait, park, or move to another.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::*;

fn failing_first(faults: Vec<Reply>) -> Model {
    let asked = AtomicUsize::new(0);
    Model::new(move |_| faults.get(asked.fetch_add(1, Ordering::SeqCst)).cloned().unwrap_or(say("Done.")))
}

fn usage_window() -> Reply {
    http_error(429, "retry-after: 7200\r\n", "rate_limit_exceeded", "Rate limit reached")
}

fn no_credit() -> Reply {
    http_error(429, "", "insufficient_quota", "You exceeded your current quota")
}

#[test]
fn short_faults_are_retried_in_place_and_cost_nothing() {
    let model = failing_first(vec![
        http_error(503, "", "server_error", "busy"),
        http_error(429, "retry-after: 0\r\n", "rate_limit_exceeded", "slow down"),
    ]);
    let scene = Scene::with(&model);
    let task = scene.finish(&scene.add(&["Go"]), 0);
    assert_eq!((&task["attempts"], model.count()), (&json!(1), 3));
    assert_eq!(task["cost_usd"], (model.requests()[2].input_tokens() + OUTPUT_TOKENS) as f64 / 1e6);
}

#[test]
fn a_usage_window_parks_the_task_and_holds_others_without_asking_again() {
    let model = failing_first(vec![usage_window()]);
    let scene = Scene::with(&model);
    scene.configure("workers = 1");
    let parked = [scene.add(&["One"]), scene.add(&["Two"])].map(|id| scene.wait_for_state(&id, "waiting"));
    assert!(parked.iter().all(|task| task["due_at"].is_string() && task["waiting_for"] == "provider"));
    scene.ok(&["add", "--shell", "true", "--wait"]);
    assert_has(scene.run(&["run", "Three", "--timeout", "1m"]).exits(4).stderr, "past this run's time");
    assert_eq!(model.count(), 1);

    scene.ok(&["retry", "1"]);
    assert_eq!(scene.finish("1", 0)["attempts"], 1);
}

#[test]
fn a_deadline_stops_a_late_resume_and_saves_the_work() {
    let model = Model::playing([shell("echo half > app.txt"), usage_window()]);
    let scene = Scene::with(&model);
    scene.wait_for_state(&scene.add(&["Go", "--deadline", "1h"]), "waiting");
    scene.ok(&["edit", "1", "--deadline", "500ms"]);
    let task = scene.finish("1", 4);
    assert_has(text(&task["reason"]), "deadline");
    assert_eq!(scene.on_branch(&task, "app.txt"), "half\n");
}

#[test]
fn resuming_by_itself_can_be_switched_off() {
    let model = failing_first(vec![usage_window()]);
    let scene = Scene::with(&model);
    scene.configure("limits.auto_resume = false");
    assert_eq!(scene.finish(&scene.add(&["Go"]), 3)["due_at"], Value::Null);
}

#[test]
fn no_credit_parks_for_a_person_and_one_retry_frees_all() {
    let model = failing_first(vec![no_credit()]);
    let scene = Scene::with(&model);
    scene.configure("workers = 1");
    scene.write("../batch.jsonl", "{\"prompt\": \"Go\"}\n".repeat(3));
    scene.run(&["add", "--file", "../batch.jsonl", "--wait"]).exits(3);
    assert_eq!(model.count(), 1);
    scene.ok(&["retry", "2"]);
    scene.ok(&["wait", "--all"]);
}

#[test]
fn a_fallback_takes_over_the_same_conversation_in_another_dialect() {
    let first = Model::playing([shell("echo from the first"), no_credit()]);
    let (second, mut scene) = (Model::playing([say("Done.")]), Scene::with(&first));
    scene.add_provider("other", "anthropic", &second, 1.0);
    let task = scene.finish(&scene.add(&["Go", "--fallback", "other/m"]), 0);
    assert_eq!((text(&task["model"]), text(&task["key_source"])), ("other/m", "$OTHER_KEY"));
    assert_has(second.requests()[0].last(), "from the first");
    assert_has(scene.ok(&["logs", "1"]).stdout, "moved from mock/m to other/m");
}

#[test]
fn local_only_covers_fallbacks_titles_and_retries() {
    let hosted = Model::playing([say("Leaked.")]);
    let scene = Scene::with(&hosted);
    scene.configure("fallback = 'mock/m'\ntitle_model = 'mock/m'");
    scene.write(".midwatch/config.toml", "defaults.local_only = true");
    scene.write("../short.jsonl", "{\"shell\": \"true\"}\n");
    scene.finish(&scene.add(&["Private", "--model", "script/../short.jsonl"]), 1);
    std::fs::remove_dir_all(scene.repo.join(".midwatch")).unwrap();
    assert_has(scene.run(&["retry", "1", "--model", "mock/m"]).exits(2).stderr, "local-only");
    scene.ok(&["rm", "1"]);
    scene.ok(&["restore", "1"]);
    scene.run(&["run", "--resume", "1"]).exits(1);
    assert_eq!(hosted.count(), 0);
}

#[test]
fn a_wrong_key_or_model_gets_a_short_message_that_names_the_provider() {
    for (fault, code) in [
        (http_error(401, "", "invalid_api_key", &format!("Incorrect API key provided: {KEY}")), 3),
        (http_error(404, "", "model_not_found", "The model does not exist"), 1),
    ] {
        let model = Model::playing([fault]);
        let scene = Scene::with(&model);
        let ran = scene.run(&["run", "Go"]).exits(code);
        assert_has(&ran.stderr, "mock");
        assert!(
            ran.stderr.len() < 600 && !ran.stderr.contains(KEY) && !scene.state_contains(KEY),
            "{}",
            ran.stderr
        );
    }
}
