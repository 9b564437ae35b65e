use super::*;

#[test]
fn names_resolve_by_the_table_and_a_mistake_costs_no_model_call() {
    let (model, scene) = parrot();
    scene.write(".midwatch/commands/cost.md", "hidden by the built-in");
    scene.write(".midwatch/commands/greet.md", "greet $ARGUMENTS");
    scene.add(&["--shell", "echo queued-before", "--wait"]);
    let mut terminal = chat(&scene);
    for (line, reply) in [
        ("/hlep me", "did you mean /help?"),
        ("/com", "did you mean /compact or /commit?"),
        ("/HEL", "Hand this conversation to the queue"),
        ("/cost", "CALLS"),
        ("/tasks", "echo queued-before"),
        ("/config workers", "workers = 3"),
        ("/skills", "flaky-test-hunt"),
        ("/agents", "explore"),
        ("/permissions", "network  off"),
        ("/effort extreme", "is not one of"),
        ("/model nobody/x", "nobody"),
        ("/resume 99", "99"),
        ("/compact", "nothing to summarise"),
        ("/bg", "no work is under way"),
    ] {
        terminal.ask(line, reply);
    }
    assert_eq!(model.count(), 0);
    terminal.type_in("/gre Ada\r");
    model.wait_for_request(1);
    terminal.rests_with("FILES THAT");
    terminal.type_in("/skills cost\r");
    model.wait_for_request(2);
    assert_has(model.requests()[0].prompt(), "greet Ada");
    assert_has(model.requests()[1].last(), "hidden by the built-in");
}

/// A command that was renamed on the command line would otherwise go unnoticed.
#[test]
fn the_commands_that_mirror_the_command_line_are_understood_by_it() {
    let (_model, scene) = parrot();
    let mut terminal = chat(&scene);
    terminal.ask(
        "/cron\r/peer\r/mcp\r/plugin\r/memory\r/taste\r/review\r/doctor --help\r/context",
        "Context, as of",
    );
    let all = terminal.everything();
    assert!(all.contains("Check this machine") && !all.contains("try '--help'"), "{all}");
}

#[test]
fn ctrl_c_ends_a_mirrored_command_and_not_the_chat() {
    let model = Model::playing([Reply::Hang]);
    let scene = Scene::with(&model);
    scene.write("app.txt", "changed\n");
    let mut terminal = chat(&scene);
    terminal.type_in("/review\r");
    model.wait_for_request(1);
    terminal.type_in("\u{3}");
    terminal.rests_with("interrupted");
    terminal.ask("/agents", "explore");
}

#[test]
fn a_conversation_is_renamed_exported_cleared_and_resumed() {
    let (model, scene) = parrot();
    let mut terminal = chat(&scene);
    terminal.ask("remember this", "REMEMBER THIS");
    terminal.ask("/rename Keepsake\r/cost", "in 1 turn");
    terminal.ask("/export", "written to midwatch-1.md");
    terminal.ask("/export app.txt", "cannot write app.txt");
    terminal.ask("/diff", "+++ b/midwatch-1.md");
    assert_has(scene.read("midwatch-1.md"), "REMEMBER THIS");
    terminal.ask("/clear\rfresh", "FRESH");
    assert_eq!(model.requests()[1].step(), 0);
    terminal.type_in("/resume\rkeeps");
    terminal.wait_for("1  Keepsake");
    terminal.ask("", "REMEMBER THIS");
    terminal.ask("once more", "ONCE MORE");
    assert_eq!((model.requests()[2].step(), scene.tasks().len()), (1, 2));
    open(&scene, &["chat", "--resume", "2"], (80, 24)).rests_with("FRESH");
}

#[test]
fn the_model_effort_and_budget_change_between_turns_and_compact_summarises() {
    let (_first, mut scene) = parrot();
    let other = Model::new(|request| {
        say(if request.body["tools"].is_array() { "From the other." } else { "A digest." })
    });
    scene.add_provider("other", "openai-chat", &other, 1.0);
    let mut terminal = chat(&scene);
    terminal.ask("early words", "EARLY WORDS");
    terminal.ask("/budget 0.000001\rtoo dear", "/budget USD");
    terminal.ask("/budget 2\r/model other/m\r/effort high", "other/m · high");
    terminal.ask("/compact\rgo on", "From the other.");
    let last = other.requests()[1].body.to_string();
    assert!(last.contains("A digest.") && last.contains("go on") && !last.contains("EARLY WORDS"), "{last}");
}

#[test]
fn plan_mode_changes_nothing_until_the_plan_is_approved() {
    let write = call("write", json!({"path": "app.txt", "content": "fixed\n"}));
    let plan = call("tool_call", json!({"name": "plan_end", "arguments": {"plan": "1. **Rewrite** it"}}));
    let model = Model::playing([write.clone(), plan, write, say("Done.")]);
    let scene = Scene::with(&model);
    let mut terminal = chat(&scene);
    terminal.type_in("/plan Fix it\r");
    terminal.wait_for("Allow this?");
    assert_has(terminal.shown(), "1. Rewrite it");
    assert_eq!(scene.read("app.txt"), "broken\n");
    terminal.ask("y", "Done.");
    assert_eq!(scene.read("app.txt"), "fixed\n");
}

#[test]
fn a_goal_is_held_to_verify_and_a_goal_check() {
    let model = Model::new(|request| match request.step() {
        _ if !request.body["tools"].is_array() => say(r#"{"met": true}"#),
        2 => shell("echo fixed > app.txt"),
        _ => say("Surely done."),
    });
    let scene = Scene::with(&model);
    scene.configure("defaults.verify = 'grep -q fixed app.txt'");
    let mut terminal = chat(&scene);
    terminal.ask("Hello", "Surely done.");
    terminal.ask("/goal it is fixed", "the goal check is satisfied");
    assert_has(terminal.shown(), "verify failed");
    assert_eq!(scene.task("1")["verified"], true);
}

#[test]
fn bg_hands_running_work_to_the_queue_which_verifies_it() {
    let model = Model::playing([shell("sleep 7773"), shell("echo fixed > app.txt"), say("Done.")]);
    let scene = Scene::with(&model);
    scene.configure("defaults.verify = 'grep -q fixed app.txt'");
    let mut terminal = chat(&scene);
    terminal.type_in("Fix it\r");
    terminal.wait_for("○ shell sleep");
    terminal.type_in("/bg\r");
    terminal.wait_for("is the queue's now");
    terminal.type_in("\u{4}");
    assert_eq!(terminal.exit_code(), 0);
    assert_eq!((&scene.finish("1", 0)["verified"], model.count()), (&json!(true), 3));
}

#[test]
fn bg_with_no_conversation_queues_a_task_in_a_private_checkout() {
    let (_model, scene) = calling([("shell", json!({"command": "echo fixed > app.txt"}))]);
    let mut terminal = chat(&scene);
    terminal.ask("/bg Fix it", "task 1 completed");
    terminal.ask("/diff", "+fixed");
    assert_eq!(scene.read("app.txt"), "broken\n");
}

#[test]
fn a_local_only_chat_binds_the_commands_run_from_it() {
    let (hosted, scene) = parrot();
    scene.write("app.txt", "changed\n");
    scene.write("../script.jsonl", "{\"text\": \"Hello.\"}\n");
    scene.ok(&["run", "Hi", "--local-only", "--model", "script/../script.jsonl"]);
    let mut terminal = open(&scene, &["chat", "--resume", "1"], (200, 50));
    terminal.wait_for("· local-only · task 1");
    terminal.type_in("/clear\r");
    terminal.wait_until("it is cleared", |shown| !shown.contains("task 1") && shown.contains("local-only"));
    terminal.ask("/review", "not a local model");
    terminal.ask("/memory add the walrus's secret", "added project/");
    terminal.ask("/cron add @daily walrus --model script/../script.jsonl --fallback mock/m", "next runs");
    scene.ok(&["cron", "run", "1"]);
    assert_eq!(scene.finish("2", 0)["spec"]["work"]["agent"]["local_only"], true);
    assert_eq!(hosted.count(), 0);
    scene.ok(&["add", "walrus", "--wait"]);
    assert!(!hosted.requests()[0].body.to_string().contains("walrus's secret"));
}

#[test]
fn a_task_is_resumed_only_from_its_own_project() {
    let (_model, mut scene) = parrot();
    scene.ok(&["run", "Hi"]);
    scene.repo = scene.marks().into();
    open(&scene, &["chat", "--resume", "1"], (200, 50)).wait_for("resume it from there");
}
