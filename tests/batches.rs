//! Handing over many tasks at once.

use crate::support::*;

#[test]
fn the_thirty_refactors_of_the_example_end_as_verified_branches() {
    let mut scene = Scene::new();
    let list = scene.set_up_example("refactors", "make-repositories.sh") + "/tonight.md";
    let plan = scene.ok(&["add", "--file", &list, "--dry-run"]).stdout;
    assert_has(&plan, "30 to queue, for at most $20.00");
    assert_eq!(plan.matches("ok     verify `sh test.sh`").count(), 3, "{plan}");
    assert!(scene.tasks().is_empty());

    scene.ok(&["add", "--file", &list, "--wait"]);
    let tasks = scene.tasks();
    assert!(
        tasks.len() == 30 && tasks.iter().all(|task| task["verified"] == true && task["branch"].is_string())
    );
    scene.repo.push("api");
    assert_eq!(scene.on_branch(&tasks[8], "auth"), "echo \"$(echo auth)\"\n", "session starts from auth");
}

#[test]
fn a_dry_run_finds_a_broken_setup_or_check_without_a_model_call() {
    let model = Model::playing([say("Done.")]);
    let scene = Scene::with(&model);
    assert_has(scene.run(&["add", "Go", "--dry-run", "--setup", "echo oops; false"]).exits(1).stdout, "oops");
    assert_has(
        scene.run(&["add", "Go", "--dry-run", "--verify", "no-such-check"]).exits(1).stdout,
        "exit code 127",
    );
    let red = scene.ok(&[
        "add",
        "Go",
        "--dry-run",
        "--setup",
        "touch made",
        "--verify",
        "test -e made && grep fixed app.txt",
    ]);
    assert_has(red.stdout, "red before any work");
    assert_eq!((model.count(), scene.tasks().len()), (0, 0));
    assert_eq!(scene.git(&["status", "--porcelain"]) + &scene.git(&["for-each-ref", "refs/midwatch"]), "");
}

#[test]
fn each_fans_out_over_files_whose_names_stay_text() {
    let model = Model::playing([say("Done.")]);
    let scene = Scene::with(&model);
    scene.commit(".gitignore", "built.py\n");
    ["src/it's $(x).py", "src/b.py", "src/built.py"]
        .iter()
        .for_each(|name| scene.write(name, format!("{name}\n")));
    scene.ok(&["add", "--each", "**/*.py", "--shell", "cat {file} >> ../marks/seen", "--wait"]);
    let mut seen: Vec<_> = scene.marked("seen").lines().map(String::from).collect();
    seen.sort();
    assert_eq!(seen, ["src/b.py", "src/it's $(x).py"]);
    scene.ok(&["add", "--each", "src/b.*", "Document {file}", "--wait"]);
    assert_has(model.requests()[0].prompt(), "Document src/b.py");
    assert_has(scene.run(&["add", "--each", "*.py", "Go"]).exits(2).stderr, "`**/`");
}

#[test]
fn an_inbox_queues_good_files_once_and_sets_bad_ones_aside() {
    let scene = Scene::new();
    let folder = text(&scene.ok(&["on", "inbox", "--json"]).json()["folder"]).to_owned();
    scene.ok(&["daemon", "stop"]);
    scene.write(&format!("{folder}/a.toml"), "[[task]]\nshell = 'echo a >> ../marks/ran'");
    scene.ok(&["daemon", "start"]);
    scene.wait_for_mark("ran");
    scene.write(&format!("{folder}/b.jsonl"), "{\"shell\": \"true\"}\n{\"shel\": \"true\"}");
    assert_has(text(&scene.history("on", "default", 2)[1]["note"]), "line 2: unknown key `shel`");
    let count = |shelf| std::fs::read_dir(format!("{folder}/{shelf}")).map_or(0, Iterator::count);
    until("both are moved", || (["done", "failed", "."].map(count) == [1, 1, 2]).then_some(()));
    assert_eq!((scene.tasks().len(), scene.marked("ran")), (1, "a\n".into()));
}

#[test]
fn a_batch_can_come_from_a_pipe() {
    let lines = b"{\"shell\": \"true\"}\n{\"shell\": \"true\"}\n";
    assert_eq!(
        Scene::new().run_with_input(&["add", "--file", "-", "--wait"], lines).exits(0).stdout,
        "1\n2\n"
    );
}
