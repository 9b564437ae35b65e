//! Schedules and the service, as a user meets them.

use crate::support::*;

#[test]
fn the_laptop_example_bumps_supersedes_and_skips_when_there_is_nothing_to_do() {
    let mut scene = Scene::new();
    scene.set_up_example("laptop", "make-repository.sh");
    scene.repo.push("app");
    scene.run(&["cron", "run", "bump"]).exits(2);
    assert_has(scene.ok(&["trust"]).stderr, "flaky next runs at");
    // The real clock may reach a slot meanwhile.
    ["bump", "flaky"].iter().for_each(|name| drop(scene.ok(&["cron", "pause", name])));
    let run = |name| scene.finish(scene.ok(&["cron", "run", name]).stdout.trim(), 0);

    let first = run("bump");
    scene.commit("available.txt", "left-pad 1.2\n");
    let second = run("bump");
    assert_eq!(scene.on_branch(&second, "dependencies.txt"), "left-pad 1.2\n");
    until("the old branch goes", || scene.task(&first["id"].to_string())["branch"].is_null().then_some(()));
    assert_eq!(scene.task(&first["id"].to_string())["review"], "superseded");
    assert_eq!(scene.git(&["branch", "--list", "midwatch/*"]).trim(), second["branch"]);
    assert_eq!(
        scene.git(&["show", &format!("refs/midwatch/superseded/{}:dependencies.txt", first["id"])]),
        "left-pad 1.1\n"
    );

    scene.git(&["merge", "-q", text(&second["branch"])]);
    assert_has(scene.ok(&["cron", "run", "bump"]).stderr, "nothing to do");
    assert_eq!(run("flaky")["verified"], true);

    scene.write(
        ".midwatch/config.toml",
        scene.read(".midwatch/config.toml").replace("! diff", "touch ran; diff"),
    );
    assert_has(scene.run(&["cron", "run", "bump"]).exits(1).stderr, "midwatch trust");
    assert!(!scene.repo.join("ran").exists());
    scene.ok(&["trust", "--revoke"]);
    assert_eq!(scene.ok(&["cron", "list", "--json"]).json(), json!([]));
}

#[test]
fn a_schedule_keeps_the_supervisor_alive_and_queues_each_slot_once_across_kills() {
    let scene = Scene::new();
    scene.configure("limits.idle_exit = '200ms'");
    let added = scene.ok(&["cron", "add", "@every 1s", "--shell", "true", "--retries", "9"]);
    assert_has(&added.stderr, "next runs at");
    assert_has(&added.stderr, "midwatch daemon install");
    let supervisor = scene.supervisor();
    scene.history("cron", "1", 2);
    assert_eq!(scene.supervisor(), supervisor);
    for count in [3, 4] {
        scene.kill_everything();
        scene.history("cron", "1", count);
    }
    scene.ok(&["cron", "pause", "1"]);
    let history = scene.history("cron", "1", 4);
    let second = |run: &Value| text(&run["at"]).parse::<jiff::Timestamp>().unwrap().as_second();
    assert!(history.windows(2).all(|pair| second(&pair[1]) == second(&pair[0]) + 1), "{history:?}");
    assert_eq!(history.iter().filter(|run| run["outcome"] == "queued").count(), scene.tasks().len());
}

#[test]
fn runs_share_the_jobs_budget_and_each_hears_of_the_last() {
    let model = Model::new(|request| {
        if request.step() < 2 { shell(&format!("echo {}", request.step())) } else { say("All is well.") }
    });
    let mut scene = Scene::new();
    scene.add_provider("mock", "openai-chat", &model, 10.0);
    scene.set("MIDWATCH_MODEL", "mock/m");
    let added = scene.ok(&[
        "cron",
        "add",
        "@every 100d",
        "Look",
        "--name",
        "look",
        "--job-budget",
        "0.1",
        "--if",
        "echo news $MOCK_KEY",
    ]);
    assert_has(added.stderr, "only in $MOCK_KEY");
    let ends = |_: &i32| scene.run(&["wait", scene.ok(&["cron", "run", "look"]).stdout.trim()]).code == 4;
    assert!((0..20).find(ends) >= Some(1));
    let billed: usize = model.requests().iter().map(|request| request.input_tokens() + OUTPUT_TOKENS).sum();
    assert!(billed <= 10_000, "{billed}");
    let second_run = model.requests()[3].prompt();
    assert!(
        second_run.contains("result: All is well.")
            && second_run.contains("news")
            && !scene.state_contains(KEY)
    );
    let cost = scene.ok(&["cost", "--by", "schedule", "--json"]).json();
    assert_eq!((&cost[0]["name"], &cost[0]["calls"]), (&json!("1 look"), &json!(model.count())));
}

#[test]
fn coming_times_are_printed_and_bad_schedules_refused() {
    let scene = Scene::new();
    let times = scene.ok(&[
        "cron",
        "next",
        "30 2 * * *",
        "--tz",
        "Europe/Berlin",
        "--from",
        "2027-03-27 12:00",
        "--count",
        "2",
    ]);
    assert_eq!(times.stdout, "2027-03-28T03:00:00+02:00\n2027-03-29T02:30:00+02:00\n");
    assert_has(scene.run(&["cron", "add", "0 0 31 4 *", "--shell", "true"]).exits(2).stderr, "never comes");
    assert_has(
        scene.run(&["cron", "add", "@daily", "--shell", "true", "--tz", "Mars"]).exits(2).stderr,
        "not a time zone",
    );
    assert!(scene.supervisor().is_null());
}

#[test]
fn the_service_is_installed_and_removed_through_the_service_manager() {
    let mut scene = Scene::with(&Model::playing([say("")]));
    scene.stand_in("systemctl", "test ! -e ../marks/refuse");
    let installed = scene.ok(&["daemon", "install", "--json"]);
    assert_has(&installed.stderr, "`midwatch login mock`");
    let file = text(&installed.json()["file"]).to_owned();
    assert!(file.starts_with(&scene.env["HOME"]) && scene.read(&file).contains("OOMPolicy=continue"));
    assert!(!scene.ok(&["cron", "add", "@yearly", "--shell", "true"]).stderr.contains("daemon install"));
    scene.ok(&["daemon", "uninstall"]);
    assert_has(scene.marked("systemctl"), "--user enable --now midwatch-");
    assert_has(scene.marked("systemctl"), "--user disable midwatch-");
    scene.write("../marks/refuse", "");
    scene.run(&["daemon", "install"]).exits(1);
    assert_eq!(scene.read(&file), "");
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_accepts_the_unit() {
    let mut scene = Scene::new();
    scene.set("MIDWATCH_STATE", &format!("{}/100% \"odd\" $state", scene.root.display()));
    scene.write("midwatch.service", scene.ok(&["daemon", "install", "--print"]).stdout);
    let verified =
        Ran::of(scene.program("systemd-analyze", &["verify", "./midwatch.service"]).spawn().unwrap())
            .exits(0);
    assert!(!verified.stderr.contains("midwatch"), "{}", verified.stderr);
}
