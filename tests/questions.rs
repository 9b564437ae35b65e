//! Approvals, questions and steering.

use crate::support::*;

fn pusher() -> (Model, Scene) {
    let model =
        Model::playing([shell("echo a > before"), shell("true && echo pushed > app.txt"), say("Done.")]);
    let scene = Scene::with(&model);
    scene.configure("workers = 1\npermissions.ask = ['shell(echo pushed*)']");
    (model, scene)
}

#[test]
fn an_approval_parks_the_task_frees_its_slot_and_survives_a_reboot() {
    let (model, scene) = pusher();
    let parked = scene.finish(&scene.add(&["Push"]), 3);
    assert_has(text(&parked["reason"]), "midwatch approve 1");
    scene.ok(&["add", "--shell", "true", "--wait"]);
    scene.kill_everything();
    scene.ok(&["approve", "1"]);
    let task = scene.finish("1", 0);
    assert_eq!(
        (scene.on_branch(&task, "app.txt"), &task["attempts"], model.count()),
        ("pushed\n".into(), &json!(1), 3)
    );
    scene.run(&["approve", "1"]).exits(2);
}

#[test]
fn a_denied_call_does_not_run_and_the_model_hears_why() {
    let (model, scene) = pusher();
    scene.finish(&scene.add(&["Push"]), 3);
    scene.ok(&["deny", "1", "--why", "not on a Friday"]);
    assert_eq!(scene.on_branch(&scene.finish("1", 0), "app.txt"), "broken\n");
    assert_has(model.requests()[2].last(), "not on a Friday");
}

#[test]
fn stopping_a_parked_task_saves_its_work_even_while_paused() {
    let (_model, scene) = pusher();
    scene.finish(&scene.add(&["Push"]), 3);
    scene.ok(&["pause"]);
    scene.ok(&["stop", "1"]);
    assert_eq!(scene.on_branch(&scene.task("1"), "before"), "a\n");
}

#[test]
fn run_without_a_terminal_exits_3_and_says_how_to_go_on() {
    let model = Model::playing([call("ask", json!({ "question": "Which port?" })), say("Done.")]);
    let scene = Scene::with(&model);
    assert_has(scene.run(&["run", "Serve"]).exits(3).stderr, "midwatch reply 1");
    scene.ok(&["run", "--resume", "1", "8080"]);
    assert_has(model.requests()[1].last(), "8080");
}

#[test]
fn run_asks_on_a_terminal() {
    let (_model, scene) = pusher();
    let mut terminal = Terminal::start(&scene, &["run", "Push"], (80, 24));
    terminal.wait_for("Type y to allow it");
    terminal.type_in("y\n");
    assert_eq!((terminal.exit_code(), scene.read("app.txt")), (0, "pushed\n".into()));
}

#[test]
fn attach_answers_a_parked_task() {
    let (_model, scene) = pusher();
    scene.finish(&scene.add(&["Push"]), 3);
    let mut terminal = Terminal::start(&scene, &["attach", "1"], (80, 24));
    terminal.wait_for("Allow this?");
    terminal.type_in("y\r");
    assert_eq!(scene.on_branch(&scene.wait_for_state("1", "completed"), "app.txt"), "pushed\n");
}

#[test]
fn a_reply_steers_a_running_task_at_its_next_turn() {
    let mut scene = Scene::new();
    let model = Model::playing([shell(&scene.held("call")), say("Done.")]);
    scene.add_provider("mock", "openai-chat", &model, 1.0);
    scene.add(&["Work", "--model", "mock/m", "--write", &scene.marks()]);
    scene.wait_for_mark("call-began");
    scene.ok(&["reply", "1", "Use tabs"]);
    scene.release("call");
    scene.finish("1", 0);
    assert!(model.requests()[1].is_well_formed());
    assert_eq!((model.requests()[1].last(), model.count()), ("Use tabs".into(), 2));
}
