//! The owner hears of what needs them, and of nothing else.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::*;

fn tell_by_command(scene: &Scene, more: &str) {
    scene.configure(&format!(
        "{more}\nnotify.command = 'echo \"$MIDWATCH_TITLE | $MIDWATCH_BODY\" >> {}/told'",
        scene.marks()
    ));
}

fn told(scene: &Scene, last: &str) -> Vec<String> {
    let all = until(last, || Some(scene.marked("told")).filter(|all| all.contains(last)));
    all.lines()
        .map(|line| line.trim_start_matches("midwatch: ").split(" | ").next().unwrap().into())
        .collect()
}

/// The scripted model's server stands in for a webhook, and refuses the first `failures` posts.
fn webhook(failures: usize) -> Model {
    let seen = AtomicUsize::new(0);
    Model::new(move |_| {
        http_error(if seen.fetch_add(1, Ordering::SeqCst) < failures { 503 } else { 200 }, "", "", "")
    })
}

#[test]
fn a_batch_tells_of_its_first_failure_and_its_end_and_success_is_silent() {
    let scene = Scene::new();
    tell_by_command(&scene, "workers = 1");
    scene.ok(&["add", "--shell", "true", "--wait"]);
    scene.write("../b.jsonl", "{\"shell\": \"false\"}\n".repeat(3) + "{\"shell\": \"true\"}");
    scene.add(&["--file", "../b.jsonl"]);
    assert_eq!(told(&scene, "batch"), ["task 2 failed", "batch 1 ended: 1 completed, 3 failed"]);
}

#[test]
fn a_held_provider_is_told_once() {
    let model = Model::playing([http_error(401, "", "invalid_api_key", "Incorrect API key provided")]);
    let scene = Scene::with(&model);
    tell_by_command(&scene, "");
    scene.write("../b.md", "- [ ] Go\n".repeat(5));
    scene.add(&["--file", "../b.md"]);
    let told = told(&scene, "batch 1 ended: 5 waiting");
    assert!(told.len() == 2 && told[0].ends_with("needs you"), "{told:?}");
}

#[test]
fn a_low_disk_is_told() {
    let scene = Scene::new();
    tell_by_command(&scene, "limits.min_free_mb = 1000000000000");
    scene.add(&["--shell", "true"]);
    assert_eq!(told(&scene, "limits.min_free_mb"), ["no task can start"]);
}

#[test]
fn delivery_outlasts_an_outage_and_a_crash_and_keeps_local_only_content_home() {
    let (scene, hook) = (Scene::new(), webhook(1));
    scene.configure(&format!("notify.webhook = '{}'", hook.url));
    scene.write("../model.jsonl", "{\"tool\": \"ask\", \"args\": {\"question\": \"Private question?\"}}");
    scene.add(&["Private title", "--model", "script/../model.jsonl", "--local-only"]);
    hook.wait_for_request(1);
    scene.kill_everything();
    scene.tasks();
    hook.wait_for_request(2);
    let body = &hook.requests()[1].body;
    assert_eq!(
        (&body["kind"], &body["task"], &body["id"]),
        (&json!("needs_person"), &json!(1), &hook.requests()[0].body["id"])
    );
    assert!(!body.to_string().contains("Private"), "{body}");
}

#[test]
fn slack_gets_text_that_cannot_call_a_channel() {
    let (scene, hook) = (Scene::new(), webhook(0));
    scene.run(&["notify"]).exits(2);
    scene.configure(&format!("[notify]\nwebhook = '{}'\nformat = 'Slack'", hook.url));
    scene.ok(&["notify", "<!channel> & co"]);
    assert_eq!(hook.requests()[0].body["text"], "midwatch: a test\n&lt;!channel&gt; &amp; co");
    scene.configure(&format!("[notify]\nwebhook = '{}'\nformat = 'ntfy'", hook.url));
    scene.ok(&["notify", "42"]);
    assert_eq!(
        (&hook.requests()[1].body, &*hook.requests()[1].headers["title"]),
        (&json!(42), "midwatch: a test")
    );
}

#[test]
fn in_a_login_session_the_desktop_is_told_and_the_machine_kept_awake() {
    let mut scene = Scene::new();
    scene.stand_in("notify-send", "");
    scene.stand_in("systemd-inhibit", &format!("cat; echo yes > {}/let-go", scene.marks()));
    scene.set("DBUS_SESSION_BUS_ADDRESS", "disabled:");
    scene.add(&["--shell", "false", "--title", "<b>"]);
    scene.wait_for_mark("notify-send");
    assert_has(scene.marked("notify-send"), "-- midwatch: task 1 failed &lt;b&gt;");
    scene.wait_for_mark("systemd-inhibit");
    kill(&scene.supervisor());
    scene.wait_for_mark("let-go");
}
