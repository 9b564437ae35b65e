use crate::support::*;

/// A parent that starts these sub-agents in one turn, each of which makes its call and reports the result.
fn delegating(children: Vec<(&'static str, Reply)>) -> Model {
    Model::new(move |request| {
        let child = request
            .prompt()
            .split_once("Your task:\npart ")
            .map(|(_, rest)| rest[..1].parse::<usize>().unwrap());
        let start = |(place, (agent, _)): (usize, &(&str, Reply))| {
            ("agent_run".into(), json!({ "prompt": format!("part {place}"), "agent": agent }))
        };
        match (child, request.step()) {
            (None, 0) => Reply::Calls(children.iter().enumerate().map(start).collect()),
            (None, _) => say("Done."),
            (Some(place), 0) => children[place].1.clone(),
            (Some(_), _) => say(&format!("It said: {}", request.last())),
        }
    })
}

fn answers(model: &Model) -> Vec<String> {
    let last = model.requests().pop().unwrap();
    last.messages()
        .iter()
        .filter(|message| message["role"] == "tool")
        .map(|message| message["content"].to_string())
        .collect()
}

#[test]
fn sub_agents_run_together_and_go_on_after_a_crash() {
    let meet = |own: &str, other: &str| {
        shell(&format!("touch {own}; until [ -e {other} ]; do sleep 0.02; done; echo met"))
    };
    let hold = shell("echo began >> \"$MARKS/began\"; sleep 600");
    let model = delegating(vec![("general", meet("a", "b")), ("general", meet("b", "a")), ("general", hold)]);
    let mut scene = Scene::with(&model);
    scene.set("MARKS", &scene.marks());
    scene.add(&["Work", "--write", &scene.marks()]);
    scene.wait_for_mark("began");
    until("two have answered", || (scene.task("1")["turns"] == 6).then_some(()));
    scene.kill_everything();
    scene.ok(&["daemon", "start"]);
    assert_eq!(scene.finish("1", 0)["turns"], 8);
    assert_eq!((model.count(), scene.marked("began")), (8, "began\n".into()));
    answers(&model)
        .iter()
        .zip(["met", "met", "Interrupted"])
        .for_each(|(answer, wanted)| assert_has(answer, wanted));
    assert_has(scene.ok(&["logs", "1"]).stdout, "general | ");
}

#[test]
fn each_approval_of_a_sub_agent_parks_the_task() {
    let model = delegating(vec![("general", shell("echo first")), ("general", shell("echo second"))]);
    let scene = Scene::with(&model);
    scene.configure("permissions.ask = 'shell'");
    assert_has(text(&scene.finish(&scene.add(&["Work"]), 3)["reason"]), "sub-agent general: shell");
    scene.ok(&["approve", "1"]);
    assert_has(text(&scene.finish("1", 3)["reason"]), "echo second");
    scene.ok(&["deny", "1"]);
    scene.finish("1", 0);
    assert_has(&answers(&model)[0], "first");
    assert_has(&answers(&model)[1], "do not make this call");
    assert_eq!(model.count(), 6);
}

#[test]
fn a_sub_agent_has_its_own_model_and_tools_and_the_parents_limits() {
    let children =
        || vec![("reader", shell("touch no")), ("general", call("agent_run", json!({ "prompt": "more" })))];
    let (model, other) = (delegating(children()), delegating(children()));
    let mut scene = Scene::with(&model);
    scene.add_provider("other", "openai-chat", &other, 1.0);
    scene.write(
        "../home/.claude/agents/reader.md",
        "---\ndescription: Reads\ntools: Read, Grep\nmodel: other/m\n---\nOnly read.",
    );
    let stopped = scene.run(&["run", "Work", "--max-turns", "1", "--json"]);
    assert_has(stopped.stdout, "it used its 1 turns");
    scene.ok(&["run", "--resume", "1", "--max-turns", "20"]);
    assert_has(model.requests()[0].prompt(), "reader (Reads)");
    assert!(other.requests()[0].prompt().starts_with("Only read."));
    assert_has(&answers(&model)[0], "no tool `shell`");
    assert_has(&answers(&model)[1], "no tool `agent_run`");
    assert_eq!((model.count(), other.count()), (4, 2));
}
