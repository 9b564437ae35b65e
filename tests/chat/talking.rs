use super::*;

#[test]
fn messages_extend_one_task_in_the_sandbox_with_no_supervisor() {
    let model = Model::playing([
        shell("echo x > ../home/escaped; echo fixed > app.txt"),
        say("First."),
        say("Second."),
    ]);
    let scene = Scene::with(&model);
    scene.configure("defaults.verify = 'false'");
    let mut terminal = chat(&scene);
    terminal.ask("Fix it", "First.");
    terminal.ask("Thanks", "Second.");
    assert_eq!((scene.read("app.txt"), scene.read("../home/escaped")), ("fixed\n".into(), String::new()));
    let requests = model.requests();
    assert!(requests[2].messages().starts_with(requests[1].messages()) && requests[2].last() == "Thanks");
    assert_eq!((scene.tasks().len(), model.count(), terminal.shown().matches("Thanks").count()), (1, 3, 1));
    assert!(scene.processes().iter().all(|(_, line)| !line.contains("__supervisor")));
    assert!(!scene.ok(&["report"]).stdout.contains("Fix it"));
}

#[test]
fn a_reply_streams_and_esc_interrupts_it() {
    let model = Model::new(|request| match request.last().contains("Again") {
        true => say("Whole."),
        false => Reply::Stall("Half of **a reply**".into()),
    });
    let scene = Scene::with(&model);
    let mut terminal = chat(&scene);
    terminal.type_in("Go\r");
    terminal.wait_for("Half of a reply");
    terminal.type_in(ESC);
    terminal.rests_with("interrupted");
    terminal.ask("Again", "Whole.");
}

#[test]
fn esc_ends_a_running_command_and_drops_the_calls_after_it() {
    let commands = ["sleep 7771", "touch second"].map(|line| ("shell".to_owned(), json!({"command": line})));
    let model = Model::playing([Reply::Calls(commands.into()), say("Understood.")]);
    let scene = Scene::with(&model);
    let mut terminal = chat(&scene);
    terminal.type_in("Go\r");
    until("it runs", || {
        scene.processes().iter().any(|(_, line)| line.starts_with("sleep 7771")).then_some(())
    });
    terminal.type_in(ESC);
    scene.wait_until_no_process("sleep 7771");
    terminal.rests_with("interrupted");
    terminal.ask("Not that", "Understood.");
    assert!(model.requests()[1].is_well_formed() && !scene.repo.join("second").exists());
}

#[test]
fn typing_steers_the_next_turn() {
    let mut scene = Scene::new();
    let model = Model::playing([shell(&scene.held("call")), say("Done.")]);
    scene.add_provider("mock", "openai-chat", &model, 1.0);
    let mut terminal = open(&scene, &["chat", "--model", "mock/m", "--write", &scene.marks()], (80, 24));
    terminal.type_in("Work\r");
    scene.wait_for_mark("call-began");
    terminal.type_in("Use tabs\r");
    until("it is posted", || scene.ok(&["show", "1"]).stdout.contains("reply").then_some(()));
    scene.release("call");
    terminal.rests_with("Done.");
    assert_eq!((model.requests()[1].last(), model.count()), ("Use tabs".into(), 2));
}

#[test]
fn an_approval_shows_the_whole_call_and_takes_yes_no_or_words() {
    let long = format!("echo pushed >> app.txt{} # the-end", "\ntrue".repeat(30));
    let model = Model::playing([shell(&long), shell("echo pushed 2"), shell("echo pushed 3"), say("Done.")]);
    let scene = Scene::with(&model);
    scene.configure("permissions.ask = ['shell(echo pushed*)']");
    let mut terminal = open(&scene, &[], (80, 24));
    terminal.type_in("Push\r");
    for (asked, keys) in [
        ("│ true # the-end", "\ry\r"),
        ("│ echo pushed 2", "\u{1b}[B\u{1b}[B\r"),
        ("│ echo pushed 3", "you wait\r"),
    ] {
        terminal.wait_until(asked, |shown| shown.contains(asked) && shown.contains("Allow this?"));
        terminal.type_in(keys);
    }
    terminal.rests_with("Done.");
    assert_eq!(scene.read("app.txt"), "broken\npushed\n");
    assert_results(&model, &["", "do not make this call.", "do not make this call. you wait"]);
}

#[test]
fn a_killed_chat_is_resumed_without_running_its_call_again() {
    let model = Model::playing([shell("echo ran >> app.txt; sleep 7774"), say("Going on.")]);
    let scene = Scene::with(&model);
    let mut terminal = chat(&scene);
    terminal.type_in("Work\r");
    until("it runs", || scene.read("app.txt").contains("ran").then_some(()));
    scene.kill_everything();
    let mut terminal = open(&scene, &["chat", "--resume", "1"], (80, 24));
    terminal.rests_with("was killed");
    terminal.ask("Go on", "Going on.");
    assert_eq!(scene.read("app.txt"), "broken\nran\n");
}

#[test]
fn a_shell_line_costs_no_turn_and_the_model_reads_it_later_without_keys() {
    let (model, scene) = parrot();
    let mut terminal = chat(&scene);
    terminal.ask("!echo $((6 * 7)) $MOCK_KEY; exit 3", "│ 42");
    terminal.type_in("!sleep 7772\r");
    terminal.wait_for("esc interrupts");
    terminal.type_in(ESC);
    terminal.rests_with("interrupted");
    scene.wait_until_no_process("sleep 7772");
    assert_eq!(model.count(), 0);
    terminal.type_in("Why\r");
    model.wait_for_request(1);
    let sent = model.requests()[0].body.to_string();
    assert!(sent.contains("\\n42 ") && !sent.contains(KEY) && !scene.state_contains(KEY), "{sent}");
}

#[test]
fn attach_follows_steers_and_leaves_the_task_in_the_queue() {
    let mut scene = Scene::new();
    let model = Model::playing([shell(&scene.held("call")), say("Done."), say("More done.")]);
    scene.add_provider("mock", "openai-chat", &model, 1.0);
    scene.add(&["Night work", "--model", "mock/m", "--write", &scene.marks()]);
    scene.wait_for_mark("call-began");
    let mut terminal = open(&scene, &["attach", "1"], (80, 24));
    terminal.wait_for("○ shell echo began");
    terminal.type_in("\u{4}");
    assert_eq!((terminal.exit_code(), &scene.task("1")["state"]), (0, &json!("in_progress")));

    let mut terminal = open(&scene, &["attach", "1"], (80, 24));
    terminal.wait_for("› Night work");
    scene.release("call");
    terminal.rests_with("task 1 completed");
    terminal.ask("More", "More done.");
    scene.add(&["--shell", "echo printed-$((1 + 1))"]);
    open(&scene, &["attach", "2"], (80, 24)).rests_with("printed-2");
    assert_has(scene.ok(&["attach", "1"]).stdout, "More done.");
}

#[test]
fn with_no_model_the_chat_says_how_to_get_one_and_keeps_the_message() {
    let mut scene = Scene::new();
    scene.set("MIDWATCH_MODEL", "anthropic/claude-sonnet-5-6");
    let mut terminal = chat(&scene);
    terminal.ask("Hello", "ANTHROPIC_API_KEY");
    terminal.type_in("\u{1b}[A");
    terminal.wait_for("│ › Hello");
}
