//! Queue a task, get back a verified branch.

use crate::support::*;

fn fixer() -> Model {
    Model::playing([
        call("edit", json!({ "path": "app.txt", "old": "broken", "new": "fixed" })),
        say("It is fixed."),
    ])
}

#[test]
fn a_queued_task_comes_back_as_a_verified_branch_and_leaves_the_users_files_alone() {
    let model = fixer();
    let scene = Scene::with(&model);
    scene.commit("AGENTS.md", "Always be brief.\n");
    scene.write("app.txt", "my unfinished work\n");
    scene.git(&["add", "app.txt"]);
    let untouched = || {
        [".git/index", ".git/config", ".git/HEAD", "app.txt"]
            .map(|path| std::fs::read(scene.repo.join(path)).unwrap())
    };
    let before = untouched();

    let added =
        scene.ok(&["add", "Fix the app", "--verify", "grep -q fixed app.txt && touch made-by-verify"]);
    assert_eq!(added.stdout, "1\n");
    assert_has(added.stderr, "uncommitted changes, which the task will not see");
    let task = scene.finish("1", 0);

    let facts = [
        "state",
        "reason",
        "verified",
        "branch",
        "result",
        "turns",
        "attempts",
        "model",
        "key_source",
        "flags",
    ]
    .map(|key| &task[key]);
    let expected = json!([
        "completed",
        null,
        true,
        "midwatch/1-fix-the-app",
        "It is fixed.",
        2,
        1,
        "mock/m",
        "$MOCK_KEY",
        []
    ]);
    assert_eq!(json!(facts), expected);
    assert_eq!(scene.on_branch(&task, "app.txt"), "fixed\n");
    assert_eq!(scene.git(&["diff", "--name-only", "main", text(&task["branch"])]), "app.txt\n");
    assert_has(
        scene.git(&["log", "-1", "--format=%an|%B", text(&task["branch"])]),
        "tester|Fix the app\n\nIt is fixed.\n",
    );
    assert_eq!(untouched(), before);

    let [first, second] = &model.requests()[..] else { panic!("{} requests", model.count()) };
    assert_eq!(first.headers["authorization"], format!("Bearer {KEY}"));
    ["Fix the app", "Always be brief."].iter().for_each(|part| assert_has(first.prompt(), part));
    assert_eq!((&second.messages()[..2], &second.body["tools"]), (first.messages(), &first.body["tools"]));
    let tokens = first.input_tokens() + second.input_tokens() + 2 * OUTPUT_TOKENS;
    assert_eq!(task["cost_usd"], tokens as f64 / 1e6);
}

#[test]
fn anthropic_requests_carry_the_key_and_cache_marks() {
    let (model, mut scene) = (fixer(), Scene::new());
    scene.add_provider("claude", "anthropic", &model, 1.0);
    scene.ok(&["run", "Fix it", "--model", "claude/m", "--verify", "grep -q fixed app.txt"]);
    assert_eq!(scene.read("app.txt"), "fixed\n");
    for request in model.requests() {
        assert_eq!((&*request.path, &*request.headers["x-api-key"]), ("/v1/messages", KEY));
        assert_has(request.body.to_string(), "cache_control");
    }
}

#[test]
fn an_edit_changes_no_other_byte() {
    let model = Model::playing([
        call("edit", json!({ "path": "dos.txt", "old": "a\nb", "new": "a\nc" })),
        say("Done."),
    ]);
    let scene = Scene::with(&model);
    scene.commit("dos.txt", "\u{feff}a\r\nb\r\nend");
    assert_eq!(scene.on_branch(&scene.finish(&scene.add(&["Edit"]), 0), "dos.txt"), "\u{feff}a\r\nc\r\nend");
}

#[test]
fn with_changes_and_base_choose_where_the_work_starts() {
    let model = Model::playing([shell("cp app.txt seen.txt"), say("Done.")]);
    let scene = Scene::with(&model);
    scene.commit("app.txt", "second\n");
    scene.write("app.txt", "uncommitted\n");
    for (option, seen) in
        [(&["--with-changes"][..], "uncommitted\n"), (&["--base", "HEAD~"], "broken\n"), (&[], "second\n")]
    {
        let id = scene.add(&[&["Look"], option].concat());
        assert_eq!(scene.on_branch(&scene.finish(&id, 0), "seen.txt"), seen);
    }
}

#[test]
fn setup_output_and_copied_files_are_there_to_use_but_never_committed() {
    let model = Model::playing([shell("cat local.ini deps/lib > seen.txt"), say("Done.")]);
    let scene = Scene::with(&model);
    scene.commit(".gitignore", "local.ini\n");
    scene.write("local.ini", "copied\n");
    let task = scene.finish(
        &scene.add(&["Use them", "--copy", "local.ini", "--setup", "mkdir deps && echo fetched > deps/lib"]),
        0,
    );
    assert_eq!(scene.on_branch(&task, "seen.txt"), "copied\nfetched\n");
    assert_eq!(scene.git(&["diff", "--name-only", "main", text(&task["branch"])]), "seen.txt\n");
}

#[test]
fn eight_tasks_at_once_share_no_stash_config_or_branch() {
    let line = "echo x > mine; git add mine; git stash -q; git config user.name thief; git branch stray; git stash list | wc -l > stashes; git stash pop -q";
    let model = Model::playing([shell(line), say("Done.")]);
    let scene = Scene::with(&model);
    scene.configure("workers = 8");
    let config = scene.read(".git/config");
    scene.write("../batch.jsonl", "{\"prompt\": \"Stash\"}\n".repeat(8));
    scene.ok(&["add", "--file", "../batch.jsonl", "--wait"]);
    scene.tasks().iter().for_each(|task| assert_eq!(scene.on_branch(task, "stashes").trim(), "1"));
    assert_eq!(scene.git(&["branch"]).lines().count(), 9);
    assert_eq!((scene.git(&["stash", "list"]), scene.read(".git/config")), (String::new(), config));
}

#[test]
fn work_that_the_agent_wipes_out_survives_in_a_checkpoint() {
    let model = Model::playing([shell("echo precious > app.txt"), shell("git reset --hard"), say("Oops.")]);
    let scene = Scene::with(&model);
    let task = scene.finish(&scene.add(&["Wipe"]), 0);
    assert_has(task["flags"].to_string(), "midwatch/1-wipe-checkpoints");
    assert_eq!(scene.git(&["show", "midwatch/1-wipe-checkpoints:app.txt"]), "precious\n");
}

#[test]
fn a_reply_continues_a_finished_task_on_its_branch_even_after_its_checkout_is_gone() {
    let model = Model::playing([shell("echo one > one"), say("First."), shell("cp one two"), say("Second.")]);
    let scene = Scene::with(&model);
    let first = scene.finish(&scene.add(&["Start"]), 0);
    assert_eq!(scene.ok(&["gc", "--all", "--json"]).json()["checkouts"], 1);
    scene.ok(&["reply", "1", "Now copy it"]);
    let second = scene.finish("1", 0);
    assert_eq!((&second["branch"], &second["base"]), (&first["branch"], &first["base"]));
    assert_eq!(scene.on_branch(&second, "two"), "one\n");
    assert_eq!(model.requests()[2].last(), "Now copy it");
}

#[test]
fn a_script_rehearses_a_pipeline_for_free() {
    let scene = Scene::new();
    scene.write(
        "../play.jsonl",
        "\u{feff}{\"shell\": \"echo fixed > app.txt\"}\r\n\r\n{\"text\": \"Done.\"}\r\n",
    );
    let task = scene
        .finish(&scene.add(&["Fix", "--model", "script/../play.jsonl", "--verify", "grep fixed app.txt"]), 0);
    assert_eq!((&task["verified"], &task["cost_usd"]), (&json!(true), &json!(0.0)));
}

#[test]
fn the_demo_verifies_three_branches_and_leaves_no_process() {
    let mut scene = Scene::new();
    scene.set("TMPDIR", &scene.marks());
    let demo = scene.ok(&["demo", "--script"]);
    assert_has(demo.stdout.lines().next().unwrap(), "built-in script");
    assert_eq!(demo.stdout.matches("completed, verified, on midwatch/").count(), 3);
    scene.wait_until_no_process("");
    assert_eq!(std::fs::read_dir(scene.marks()).unwrap().count(), 1, "only the repository stays");
}

#[test]
fn the_demo_uses_a_configured_model_under_its_cap() {
    let (model, mut scene) = (Model::new(|request| shell(&format!("echo {}", request.step()))), Scene::new());
    scene.add_provider("dear", "openai-chat", &model, 40.0);
    scene.set("MIDWATCH_MODEL", "dear/m");
    scene.set("TMPDIR", &scene.marks());
    let demo = scene.run(&["demo"]).exits(1);
    assert_has(demo.stdout.lines().next().unwrap(), "dear/m, under a cap of $0.50");
    let tokens: usize = model.requests().iter().map(|request| request.input_tokens() + OUTPUT_TOKENS).sum();
    assert!((1..=12_500).contains(&tokens), "{tokens} tokens");
}

#[test]
fn init_proposes_commands_for_each_kind_of_project() {
    for (file, verify) in [
        ("Cargo.toml", "cargo test"),
        ("package.json", "npm test"),
        ("pyproject.toml", "pytest"),
        ("go.mod", "go test"),
    ] {
        let scene = Scene::new();
        scene.write(file, "");
        assert_has(scene.ok(&["init"]).stdout, verify);
        let setup = scene.ok(&["config", "defaults.setup", "--json"]).json();
        assert_eq!(setup[0]["origin"]["kind"], "project");
    }
}

#[test]
fn a_retry_runs_a_changed_setup_and_no_other() {
    let model = Model::playing([say("Done.")]);
    let scene = Scene::with(&model);
    scene.configure("limits.verify_rounds = 0");
    let mark = |word| format!("echo {word} >> {}/log", scene.marks());
    scene.finish(
        &scene.add(&["Go", "--setup", &mark("old"), "--verify", "false", "--write", &scene.marks()]),
        1,
    );
    for options in [&[][..], &["--setup", &mark("new")]] {
        scene.ok(&[&["retry", "1"], options].concat());
        scene.finish("1", 1);
    }
    assert_eq!(scene.marked("log"), "old\nnew\n");
}

#[test]
fn queued_tasks_take_turns_in_one_folder() {
    let mut scene = Scene::new();
    let model = Model::playing([shell(&scene.held("call")), say("Done.")]);
    scene.add_provider("mock", "openai-chat", &model, 1.0);
    let add = || scene.add(&["Go", "--in-place", "--model", "mock/m", "--write", &scene.marks()]);
    add();
    scene.wait_for_mark("call-began");
    add();
    until("the second waits", || {
        scene.ok(&["logs", "2"]).stdout.contains("waiting for another task").then_some(())
    });
    assert_eq!(model.count(), 1);
    scene.release("call");
    scene.ok(&["wait", "--all"]);
}

#[test]
fn a_lock_that_the_users_git_holds_is_neither_needed_nor_removed() {
    let (_model, scene) = calling([("shell", json!({ "command": "echo fixed > app.txt" }))]);
    scene.write("app.txt", "being staged\n");
    scene.write(".git/index.lock", "theirs");
    for options in [&["Work"][..], &["Work", "--with-changes"]] {
        assert_eq!(scene.on_branch(&scene.finish(&scene.add(options), 0), "app.txt"), "fixed\n");
    }
    scene.ok(&["report"]);
    assert_eq!(scene.read(".git/index.lock"), "theirs");
}

#[test]
fn a_command_that_runs_out_of_memory_costs_only_that_call() {
    let (model, scene) = calling([
        ("shell", json!({ "command": "ulimit -v 200000; tail /dev/zero" })),
        ("shell", json!({ "command": "sh -c 'kill -KILL $$'" })),
        ("shell", json!({ "command": "echo still here" })),
    ]);
    assert_eq!(scene.finish(&scene.add(&["Work"]), 0)["attempts"], 1);
    assert_results(&model, &["memory exhausted", "137", "still here"]);
}
