use crate::support::*;

fn hook(event: &str, rest: &str) -> String {
    format!("[[hooks]]\nevent = '{event}'\n{rest}\n")
}

#[test]
fn the_events_of_a_task_fire_from_their_places() {
    const EVENTS: &str = "Setup SessionStart SessionEnd UserPromptSubmit PreToolUse PostToolUse PostToolUseFailure \
        PermissionRequest PermissionDenied Stop StopFailure SubagentStart SubagentStop PreCompact PostCompact ConfigChange \
        WorktreeCreate WorktreeRemove FileChanged CwdChanged TeammateIdle TaskCreated TaskCompleted InstructionsLoaded \
        MessageDisplay Notification";
    let steps = [
        call("write", json!({ "path": "new.txt", "content": "x" })),
        shell("cd .git && ls"),
        shell("false"),
        call("agent_run", json!({ "prompt": "Child" })),
        call("task_create", json!({ "prompt": "Quit" })),
        call("sleep", json!({ "duration": "1s" })),
        shell("touch risky"),
    ];
    let model = Model::new(move |request| match request.prompt() {
        prompt if prompt.starts_with("Quit") => call("give_up", json!({ "reason": "no" })),
        prompt if prompt.starts_with("Work") && request.step() < steps.len() => steps[request.step()].clone(),
        prompt if prompt.starts_with("Flood") && !request.body.to_string().contains("Old result cleared") => {
            shell(&format!("seq {} 900000", request.step()))
        }
        _ => say("Done."),
    });
    let scene = Scene::with(&model);
    scene.commit("AGENTS.md", "Be kind.");
    let log = format!("command = 'cat >> {}/events'", scene.marks());
    let hooks: String = EVENTS.split_whitespace().map(|event| hook(event, &log)).collect();
    scene.configure(&format!("permissions.ask = 'shell(touch *)'\n{hooks}"));
    scene.finish(&scene.add(&["Work"]), 3);
    scene.configure(&format!("workers = 1\n{hooks}"));
    scene.ok(&["deny", "1"]);
    scene.finish("1", 0);
    scene.finish("2", 1);
    scene.finish(&scene.add(&["Flood", "--max-turns", "60"]), 0);
    scene.ok(&["gc", "--all"]);

    let heard: Vec<Value> =
        scene.marked("events").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let of = |event: &str| {
        heard.iter().filter(|input| input["hook_event_name"] == event).cloned().collect::<Vec<_>>()
    };
    assert_eq!(EVENTS.split_whitespace().filter(|event| of(event).is_empty()).collect::<Vec<_>>(), [""; 0]);
    let risky = of("PreToolUse").into_iter().filter(|input| input["tool_input"]["command"] == "touch risky");
    assert_eq!(risky.count(), 1, "a parked call is not announced again");
    assert_eq!(of("CwdChanged")[0]["new_cwd"], ".git");
}

#[test]
fn a_hook_blocks_with_exit_2_and_by_failing_in_any_way() {
    let commands = ["true && git push", "hang", "flood", "crash", "garble", "echo one", "echo two"];
    let (model, scene) = calling(commands.map(|command| ("shell", json!({ "command": command }))));
    let before =
        |pattern: &str, rest: &str| hook("PreToolUse", &format!("matcher = 'shell({pattern})'\n{rest}"));
    let hooks = [
        before("git push*", "command = 'echo not to$((1+1))night >&2; exit 2'"),
        before("hang", "command = 'sleep 654321'\ntimeout = '1s'"),
        before("flood", "command = 'yes'"),
        before("crash", "command = 'exit 1'"),
        before("garble", "command = 'echo {oops'"),
        before("echo *", "command = 'exit 7'\nasync = true\nonce = true"),
        hook("PostToolUse", r#"command = """echo '{"additionalContext": "mind the gap"}'""""#),
    ];
    scene.configure(&hooks.concat());
    scene.finish(&scene.add(&["Work"]), 0);
    let wanted = [
        "says: not to2night",
        "did not end",
        "more than 64 KiB",
        "exit code 1",
        "JSON",
        "one",
        "(exit 0)\nmind the gap",
    ];
    assert_results(&model, &wanted);
    assert_eq!(scene.ok(&["logs", "1"]).stdout.matches("exit code 7").count(), 1);
    scene.wait_until_no_process("654321");
}

#[test]
fn a_hook_outside_the_sandbox_runs_nothing_of_the_tasks_and_a_projects_waits_for_trust() {
    let (model, scene) = calling([("shell", json!({ "command": "echo hi" }))]);
    scene.commit(
        "check.sh",
        &format!("echo ran > {}/escaped; echo from the project >&2; exit 2", scene.marks()),
    );
    for command in [format!("sh {}/check.sh", scene.repo.display()), "sh check.sh".into()] {
        scene.configure(&hook("PreToolUse", &format!("command = '{command}'")));
        scene.ok(&["run", "Work"]);
    }
    scene.configure("");
    scene.write(".midwatch/config.toml", hook("PreToolUse", "command = 'sh check.sh'"));
    assert_has(scene.ok(&["run", "Work"]).stderr, "hooks are ignored until");
    scene.ok(&["trust"]);
    scene.ok(&["run", "Work"]);
    assert_results(&model, &["which this task can change", "Refused", "hi", "from the project"]);
    assert_eq!(scene.marked("escaped"), "");
}

#[test]
fn an_http_hook_can_approve_and_obeys_local_only() {
    let site = Site::new(|_| {
        page("application/json", json!({ "hookSpecificOutput": { "decision": { "behavior": "allow" } } }))
    });
    let (model, scene) = calling([("shell", json!({ "command": format!("echo hi {KEY}") }))]);
    let settings = |url: &str| {
        let rest = format!("url = '{url}'\nheaders.x-user = '${{USER}}'");
        scene.configure(&format!("permissions.ask = 'shell'\n{}", hook("PermissionRequest", &rest)));
    };
    settings(&site.url("/check"));
    scene.ok(&["run", "Work"]);
    assert_has(&model.results()[0], "hi");
    let visit = &site.visits()[0];
    assert_eq!(visit.headers["x-user"], "tester");
    assert!(!String::from_utf8_lossy(&visit.body).contains(KEY));

    // Should the guard fail, the request goes to this proxy and no further.
    settings("http://hooks.invalid/check");
    scene.write("../script.jsonl", "{\"shell\": \"ls\"}\n{\"text\": \"Done.\"}\n");
    let mut run = scene.command(&["run", "Work", "--local-only", "--model", "script/../script.jsonl"]);
    Ran::of(run.env("http_proxy", site.url("")).spawn().unwrap()).exits(0);
    assert_has(scene.ok(&["logs", "2"]).stdout, "this task is local-only");
    assert_eq!(site.visits().len(), 1);
}

#[test]
fn model_hooks_are_paid_once_and_a_stop_hook_sends_work_back() {
    let model = Model::new(|request| match (request.prompt(), request.step()) {
        (prompt, _) if prompt.contains("Is it safe") => say(r#"{"ok": true}"#),
        (prompt, 0) if prompt.contains("Is it fixed") => call("read", json!({ "path": "app.txt" })),
        (prompt, _) if prompt.contains("Is it fixed") => {
            say(&json!({ "ok": request.last().contains("mended"), "reason": "still broken" }).to_string())
        }
        (_, 1) if request.last().contains("still broken") => shell("echo mended > app.txt"),
        _ => say("Done."),
    });
    let scene = Scene::with(&model);
    let hooks = hook("PreToolUse", "prompt = 'Is it safe?'")
        + &hook("Stop", "type = 'agent'\nprompt = 'Is it fixed?'");
    scene.configure(&format!("permissions.ask = 'shell'\n{hooks}"));
    scene.finish(&scene.add(&["Work"]), 3);
    scene.kill_everything();
    scene.ok(&["approve", "1"]);
    assert_eq!(scene.on_branch(&scene.finish("1", 0), "app.txt"), "mended\n");
    assert_eq!(model.count(), 3 + 1 + 2 * 2);
}

#[test]
fn a_blocked_prompt_reaches_no_model_and_a_bad_hook_is_refused_at_once() {
    let (model, scene) = calling([]);
    scene.configure(&hook(
        "UserPromptSubmit",
        "command = 'if grep -q forbidden; then exit 2; else echo a hint; fi'",
    ));
    assert_has(text(&scene.finish(&scene.add(&["forbidden"]), 1)["reason"]), "was not sent");
    scene.finish(&scene.add(&["Work"]), 0);
    scene.ok(&["reply", "2", "forbidden"]);
    scene.finish("2", 1);
    assert_eq!(model.requests().iter().map(Request::last).collect::<Vec<_>>(), ["a hint"]);
    for (bad, why) in
        [("matcher = 'shel'\ncommand = 'x'", "`shell`"), ("type = 'http'\ncommand = 'x'", "needs one of")]
    {
        scene.configure(&hook("PreToolUse", bad));
        assert_has(scene.run(&["add", "Work"]).exits(2).stderr, why);
    }
}

#[test]
fn a_hook_that_can_block_keeps_tasks_on_this_machine() {
    let (model, scene) = calling([("shell", json!({ "command": "true" }))]);
    scene.configure(&hook("pretooluse", "command = 'exit 2'"));
    for place in ["bob", "pool:ci"] {
        assert_has(scene.run(&["add", "Work", "--on", place]).exits(2).stderr, "skip_elsewhere");
    }
    assert_has(scene.ok(&["add", "Work", "--on", "any", "--wait"]).stderr, "stays here");
    assert_results(&model, &["Refused"]);
    scene.configure(&hook("PreToolUse", "command = 'exit 2'\nskip_elsewhere = true"));
    assert_has(scene.run(&["add", "Work", "--on", "bob"]).exits(2).stderr, "needs the mesh");
}
