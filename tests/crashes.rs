//! Nothing accepted is lost, and nothing is done twice.

use rustix::process::Signal;

use crate::support::*;

/// A task that marks "one", is held in its second call, and then marks "two".
fn held_task(scene: &mut Scene) -> Model {
    let mark = |word| shell(&format!("echo {word} >> {}/log; echo {word} >> work", scene.marks()));
    let model = Model::playing([mark("one"), shell(&scene.held("call")), mark("two"), say("Done.")]);
    scene.add_provider("mock", "openai-chat", &model, 1.0);
    scene.set("MIDWATCH_MODEL", "mock/m");
    model
}

fn add_held_task(scene: &mut Scene) -> Model {
    let model = held_task(scene);
    scene.add(&["Work", "--write", &scene.marks()]);
    scene.wait_for_mark("call-began");
    model
}

#[track_caller]
fn assert_resumed_without_repeats(scene: &Scene, model: &Model) {
    assert_eq!((scene.marked("log"), scene.marked("call-began")), ("one\ntwo\n".into(), "began\n".into()));
    assert_eq!(model.requests().iter().map(Request::step).collect::<Vec<_>>(), [0, 1, 2, 3]);
    assert!(model.requests().iter().all(Request::is_well_formed));
    assert_has(model.requests()[2].last().to_lowercase(), "effect is unknown");
    scene.wait_until_no_process("call-go");
}

#[test]
fn a_killed_workers_task_goes_on_from_its_journal_and_checkout() {
    let mut scene = Scene::new();
    let model = add_held_task(&mut scene);
    kill(&scene.task("1")["worker_pid"]);
    assert_eq!(scene.on_branch(&scene.finish("1", 0), "work"), "one\ntwo\n");
    assert_resumed_without_repeats(&scene, &model);
}

#[test]
fn after_a_reboot_any_command_brings_the_work_back() {
    let mut scene = Scene::new();
    let model = add_held_task(&mut scene);
    scene.kill_everything();
    scene.ok(&["list"]);
    model.wait_for_request(4);
    scene.finish("1", 0);
    assert_resumed_without_repeats(&scene, &model);
}

#[test]
fn a_hung_worker_is_ended_before_another_takes_its_task() {
    let scene = Scene::new();
    scene.configure("limits.lease = '2s'");
    let hang = scene.add(&["--shell", &scene.held("hang"), "--retries", "1"]);
    scene.wait_for_mark("hang-began");
    let pid = scene.task(&hang)["worker_pid"].as_i64().unwrap();
    send(pid, Signal::STOP);
    until("it is taken up again", || (scene.marked("hang-began") == "began\nbegan\n").then_some(()));
    assert!(scene.processes().iter().all(|(alive, _)| i64::from(*alive) != pid));
    assert_has(text(&scene.task(&hang)["errors"]), "hung");
}

#[test]
fn waking_from_sleep_expires_nothing() {
    let scene = Scene::new();
    scene.configure("limits.lease = '3s'");
    let id = scene.add(&["--shell", &scene.held("call")]);
    scene.wait_for_mark("call-began");
    let (supervisor, worker) =
        (scene.supervisor().as_i64().unwrap(), scene.task(&id)["worker_pid"].as_i64().unwrap());
    [supervisor, worker].into_iter().for_each(|pid| send(pid, Signal::STOP));
    std::thread::sleep(std::time::Duration::from_millis(3200));
    send(supervisor, Signal::CONT);
    scene.supervisor();
    send(worker, Signal::CONT);
    scene.release("call");
    assert_eq!(scene.finish(&id, 0)["attempts"], 1);
}

#[test]
fn a_new_supervisor_adopts_running_workers_and_can_stop_them() {
    let mut scene = Scene::new();
    let model = add_held_task(&mut scene);
    let worker = scene.task("1")["worker_pid"].clone();
    kill(&scene.supervisor());
    scene.ok(&["daemon", "start"]);
    assert_eq!(
        (&scene.task("1")["worker_pid"], &scene.ok(&["daemon", "status", "--json"]).json()["busy"]),
        (&worker, &json!(1))
    );
    scene.ok(&["stop", "1"]);
    assert_eq!((scene.on_branch(&scene.task("1"), "work"), model.count()), ("one\n".into(), 2));
}

#[test]
fn a_worker_that_finishes_alone_brings_back_the_supervisor_with_its_keys() {
    let mut scene = Scene::new();
    scene.configure("workers = 1");
    scene.set("DEPLOY_TOKEN", KEY);
    scene.add(&["--shell", &scene.held("call")]);
    scene.add(&["--shell", "echo $DEPLOY_TOKEN > ../marks/next"]);
    scene.wait_for_mark("call-began");
    kill(&scene.supervisor());
    scene.wait_until_no_process("__supervisor");
    scene.release("call");
    scene.wait_for_mark("next");
    assert_eq!(scene.marked("next").trim(), KEY);
}

#[test]
fn a_shell_task_is_not_run_again_after_a_crash() {
    let scene = Scene::new();
    let id = scene.add(&["--shell", &format!("setsid sleep 902 & {}", scene.held("call"))]);
    scene.wait_for_mark("call-began");
    kill(&scene.task(&id)["worker_pid"]);
    assert_has(text(&scene.finish(&id, 1)["reason"]), "its worker died");
    scene.wait_until_no_process("sleep");
    assert_eq!(scene.marked("call-began"), "began\n");
}

#[test]
fn a_killed_run_waits_for_its_user_and_resumes_in_the_foreground() {
    let mut scene = Scene::new();
    let model = held_task(&mut scene);
    let mut child = scene.spawn(&["run", "Work", "--write", &scene.marks()]);
    scene.wait_for_mark("call-began");
    child.kill().unwrap();
    child.wait().unwrap();
    assert_has(text(&scene.wait_for_state("1", "waiting")["reason"]), "midwatch run --resume 1");
    scene.ok(&["run", "--resume", "1"]);
    assert_resumed_without_repeats(&scene, &model);
    assert_eq!(scene.supervisor(), Value::Null);
}

#[test]
fn a_crash_during_verify_commits_nothing_that_verify_wrote() {
    let model = Model::playing([shell("echo fixed > app.txt"), say("Done.")]);
    let scene = Scene::with(&model);
    scene.add(&[
        "Fix",
        "--write",
        &scene.marks(),
        "--verify",
        &format!("touch litter; {}", scene.held("verify")),
    ]);
    scene.wait_for_mark("verify-began");
    kill(&scene.task("1")["worker_pid"]);
    scene.release("verify");
    let task = scene.finish("1", 0);
    assert_eq!(
        (scene.git(&["diff", "--name-only", "main", text(&task["branch"])]), model.count()),
        ("app.txt\n".into(), 2)
    );
}
