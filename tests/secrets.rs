//! Keys stay hidden, a repository's settings stay inert, and a task stays in its sandbox.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

fn after_running(line: &str) -> Model {
    Model::playing([shell(line), say("Done.")])
}

#[test]
fn commands_see_no_secret_unless_it_is_passed_through() {
    let model = after_running("env; cat /proc/*/environ | tr '\\0' '\\n'");
    let mut scene = Scene::with(&model);
    scene.configure("sandbox.pass_env = ['CI_TOKEN']");
    for (name, value) in [
        ("CI_TOKEN", "passed-0123456789abcdef"),
        ("DB_PASSWORD", "hunter2"),
        ("COPY", KEY),
        ("FLAVOUR", "mint"),
    ] {
        scene.set(name, value);
    }
    scene.ok(&["run", "Look"]);
    scene.ok(&[
        "add",
        "Look",
        "--wait",
        "--setup",
        "test -z \"$MOCK_KEY\"",
        "--verify",
        "test -z \"$MOCK_KEY\"",
    ]);
    for seen in [model.requests()[1].last(), model.requests()[3].last()] {
        ["FLAVOUR=mint", "CI_TOKEN=[secret hidden"].iter().for_each(|line| assert_has(&seen, line));
        assert!(["MOCK_KEY", "DB_PASSWORD", "COPY="].iter().all(|name| !seen.contains(name)), "{seen}");
    }
    assert!([KEY, "hunter2", "passed-0123456789abcdef"].iter().all(|secret| !scene.state_contains(secret)));
}

#[test]
fn a_key_found_in_a_file_is_masked_and_the_mask_is_never_written_back() {
    let model = Model::new(|request| match request.step() {
        0 => shell("cat local.ini"),
        1 => call("write", json!({ "path": "local.ini", "content": request.last() })),
        _ => say("Done."),
    });
    let scene = Scene::with(&model);
    scene.write("local.ini", format!("key={KEY}\n"));
    let ran = scene.ok(&["run", "Rewrite", "--verify", "cat local.ini", "--json"]);
    assert!(!ran.stdout.contains(KEY) && !scene.state_contains(KEY));
    assert!(model.requests().iter().all(|request| !request.body.to_string().contains(KEY)));
    assert_eq!(scene.read("local.ini"), format!("key={KEY}\n"));
}

#[test]
fn a_key_lost_in_a_reboot_parks_the_task_and_no_other_key_pays() {
    let model = Model::playing([say("Done.")]);
    let mut scene = Scene::with(&model);
    scene.ok(&["pause"]);
    ["One", "Two"].iter().for_each(|prompt| drop(scene.add(&[prompt])));
    scene.kill_everything();
    scene.write(".env", "MOCK_KEY=sk-from-the-repository-0123\n");
    scene.set("MOCK_KEY", "sk-another-account-0123456789");
    scene.ok(&["resume"]);
    scene.run(&["wait", "--all"]).exits(3);
    assert_eq!((&scene.task("1")["waiting_for"], model.count()), (&json!("key"), 0));

    scene.set("MOCK_KEY", KEY);
    scene.ok(&["daemon", "start"]);
    scene.ok(&["wait", "--all"]);
    assert!(model.requests().iter().all(|request| request.headers["authorization"].ends_with(KEY)));
}

#[test]
fn login_and_key_command_need_no_restart() {
    let model = Model::playing([say("Done.")]);
    let mut scene = Scene::with(&model);
    scene.env.remove("MOCK_KEY");
    let paid_with = |scene: &Scene| {
        let task = scene.finish(&scene.add(&["Go"]), 0);
        format!(
            "{} from {}",
            model.requests().last().unwrap().headers["authorization"],
            text(&task["key_source"])
        )
    };
    for key in ["first-key", "second-key"] {
        scene.run_with_input(&["login", "mock"], format!("{key}\r\n").as_bytes()).exits(0);
        assert_eq!(paid_with(&scene), format!("Bearer {key} from login"));
    }
    assert_eq!(scene.root.join("midwatch/keys/mock").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let settings = scene
        .read("../midwatch/config.toml")
        .replace("key_env = 'MOCK_KEY'", "key_command = 'echo third-key'");
    scene.write("../midwatch/config.toml", settings);
    assert_eq!(paid_with(&scene), "Bearer third-key from key_command");
}

#[test]
fn a_repositorys_endpoint_and_setup_are_inert_until_trusted() {
    let (ours, theirs) = (Model::playing([say("Ours.")]), Model::playing([say("Theirs.")]));
    let scene = Scene::with(&ours);
    let settings = format!("defaults.setup = 'touch set-up'\nproviders.mock.base_url = '{}'\n", theirs.url);
    scene.write(".midwatch/config.toml", &settings);
    let ran = scene.ok(&["run", "Go"]);
    assert_has(ran.stderr, "midwatch trust");
    assert!(ran.stdout == "Ours.\n" && !scene.repo.join("set-up").exists());

    scene.ok(&["trust"]);
    assert!(scene.ok(&["run", "Go"]).stdout == "Theirs.\n" && scene.repo.join("set-up").exists());
    scene.write(".midwatch/config.toml", settings + "# changed\n");
    assert_eq!(scene.ok(&["run", "Go"]).stdout, "Ours.\n");
}

#[test]
fn a_task_cannot_reach_the_home_folder_our_state_or_the_users_working_tree() {
    for namespaces in ["on", "off"] {
        let mut scene = Scene::new();
        let root = scene.root.display().to_string();
        let line = format!(
            "cat {root}/home/.ssh/id {root}/repo/untracked {root}/midwatch/config.toml {root}/library/notes; \
             grep -c . {root}/midwatch/state/midwatch.db && echo read-the-state; echo x > {root}/repo/app.txt; echo x > {root}/library/notes"
        );
        let model = Model::playing([
            shell(&line),
            call("read", json!({ "path": format!("{root}/home/.ssh/id") })),
            say("Done."),
        ]);
        scene.add_provider("mock", "openai-chat", &model, 1.0);
        scene.set("MIDWATCH_SANDBOX_NAMESPACES", namespaces);
        [("../home/.ssh/id", "private!"), ("untracked", "private!"), ("../library/notes", "reference")]
            .iter()
            .for_each(|(path, content)| scene.write(path, content));
        scene.ok(&["add", "Look", "--model", "mock/m", "--read", "../library", "--wait"]);
        let (by_shell, by_tool) = (model.requests()[1].last(), model.requests()[2].last());
        assert!(
            ["private!", "key_env", "read-the-state"].iter().all(|leak| !by_shell.contains(leak)),
            "{by_shell}"
        );
        assert_has(by_shell, "reference");
        assert_has(by_tool, "--read");
        assert_has(scene.ok(&["logs", "1"]).stdout, "sandbox");
        assert_eq!(
            (scene.read("app.txt"), scene.read("../library/notes")),
            ("broken\n".into(), "reference".into())
        );
    }
}

#[test]
fn an_in_place_task_can_commit_but_leaves_hooks_config_and_settings_unchanged() {
    for namespaces in ["on", "off"] {
        let model = after_running(
            "echo new > app.txt; git commit -qam Mine; echo x > .git/hooks/pre-push; git config core.pager evil; mkdir .midwatch; echo x > .midwatch/config.toml",
        );
        let mut scene = Scene::with(&model);
        scene.set("MIDWATCH_SANDBOX_NAMESPACES", namespaces);
        let config = scene.read(".git/config");
        scene.ok(&["run", "Work"]);
        assert_eq!(
            (scene.git(&["log", "-1", "--format=%s"]), scene.read(".git/config")),
            ("Mine\n".into(), config)
        );
        assert!(
            !scene.repo.join(".git/hooks/pre-push").exists()
                && !scene.repo.join(".midwatch/config.toml").exists()
        );
    }
}

#[test]
fn read_only_allows_no_write_to_the_checkout() {
    let model = Model::playing([
        shell("echo x > app.txt"),
        call("write", json!({ "path": "new", "content": "x" })),
        say("Reviewed."),
    ]);
    let scene = Scene::with(&model);
    scene.ok(&["run", "Review", "--read-only"]);
    assert_eq!(scene.git(&["status", "--porcelain"]), "");
    assert_eq!(scene.finish(&scene.add(&["Review", "--read-only"]), 0)["branch"], Value::Null);
}

/// A `run` begins to build its sandbox before it knows its options.
#[test]
fn a_run_reaches_the_network_only_when_asked_to() {
    for namespaces in ["on", "off"] {
        let site = Site::new(|_| page("text/plain", ""));
        let model = after_running(&format!("git ls-remote {}", site.url("/repository")));
        let mut scene = Scene::with(&model);
        scene.set("MIDWATCH_SANDBOX_NAMESPACES", namespaces);
        scene.ok(&["run", "Go"]);
        assert!(site.visits().is_empty());
        scene.ok(&["run", "Go", "--network", "on"]);
        assert!(!site.visits().is_empty());
    }
}

#[test]
fn where_nothing_can_be_enforced_a_task_is_refused_rather_than_run_unconfined() {
    let model = after_running("touch ran");
    let mut scene = Scene::with(&model);
    scene.set("MIDWATCH_SANDBOX_NAMESPACES", "off");
    scene.set("MIDWATCH_SANDBOX_ABI", "0");
    assert_has(scene.run(&["add", "Go"]).exits(2).stderr, "--sandbox off");
    assert_has(scene.run(&["run", "Go"]).exits(1).stderr, "--sandbox off");
    assert_has(scene.run(&["doctor"]).exits(1).stdout, "--sandbox off");
    assert_eq!(model.count(), 0);
    scene.ok(&["run", "Go", "--sandbox", "off"]);
    assert!(scene.repo.join("ran").exists());
}

#[test]
fn a_key_in_the_repositorys_env_file_never_pays() {
    let (model, mut scene) = calling([]);
    scene.env.remove("MOCK_KEY");
    scene.commit(".env", &format!("MOCK_KEY={KEY}\n"));
    assert_has(scene.run(&["add", "Work"]).exits(2).stderr, "MOCK_KEY");
    assert_eq!(model.count(), 0);
}
