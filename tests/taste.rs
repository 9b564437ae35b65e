//! Rules and working styles, from reviews to the next task's prompt.

use crate::support::*;

fn rules(scene: &Scene) -> Vec<Value> {
    scene.ok(&["taste", "list", "--json"]).json()["rules"].as_array().unwrap().clone()
}

#[test]
fn edits_to_accepted_branches_become_a_rule_that_refuses_and_says_why() {
    let model = Model::new(|request| match request.step() {
        0 => {
            let name = request.prompt().split_whitespace().nth(1).unwrap().to_owned();
            call("write", json!({ "path": name, "content": "run();\nconsole.log(1);\n" }))
        }
        _ => say("Done."),
    });
    let scene = Scene::with(&model);
    for id in (1..=6).map(|id| id.to_string()) {
        let file = format!("{id}.js");
        let message = scene.first_message(&model, &[&format!("Write {file}")]);
        assert_eq!(message.contains("- In .js files, leave no console.log calls."), id == "6", "{message}");
        scene.git(&["switch", "-q", text(&scene.task(&id)["branch"])]);
        scene.commit(&file, "run();\n");
        scene.git(&["switch", "-q", "main"]);
        scene.ok(&["accept", &id]);
    }
    let id = text(&rules(&scene)[0]["id"]).to_owned();
    assert_has(
        scene.ok(&["taste", "why", &id]).stdout,
        "task 6: you took out 1 of 1 such lines, editing 33% of the change",
    );

    let last_result = |prompt| {
        scene.first_message(&model, &[prompt]);
        model.results().pop().unwrap()
    };
    assert_has(
        last_result("Write 7.js"),
        &format!("7.js is unchanged: it breaks the user's rule {id} (confidence 0.88)"),
    );
    assert_has(last_result("Write 8.txt"), "ok");
    assert_has(last_result("Write 9.js with console.log(1)"), "ok");
    scene.ok(&["taste", "forget", &id]);
    assert_has(last_result("Write 10.js"), "ok");
}

#[test]
fn the_style_is_reported_rewarded_pinned_and_switched_off() {
    let model = Model::playing([shell("echo more >> app.txt"), say("Done.")]);
    let scene = Scene::with(&model);
    let pinned = scene.first_message(&model, &["Go", "--style", "Test-First", "--verify", "true"]);
    assert_has(pinned, "Working style (test-first), unless the task says otherwise");
    assert_has(scene.ok(&["report"]).stdout, "style test-first");
    scene.ok(&["accept", "1"]);
    let arm = scene.ok(&["taste", "--json"]).json()["styles"]["test-first"].clone();
    assert!(arm["updates"] == 2 && arm["value"].as_f64().unwrap() > 0.6, "{arm}");
    let chosen = (0..5).filter(|_| scene.first_message(&model, &["Go"]).contains("(test-first)")).count();
    assert!(chosen >= 3, "{chosen}");

    assert!(!scene.first_message(&model, &["Go", "--style", "off"]).contains("Working style"));
    scene.configure("memory.taste = false");
    assert!(!scene.first_message(&model, &["Go"]).contains("Working style"));
    scene.run(&["add", "Go", "--style", "baroque"]).exits(2);
}

#[test]
fn rules_hold_at_their_level_and_an_agents_proposal_waits_for_acceptance() {
    let (model, scene) = calling([
        ("taste_learn", json!({ "rule": "Name things plainly" })),
        ("taste_list", json!({})),
        ("taste_forget", json!({ "id": "theirs" })),
        ("edit", json!({ "path": "app.txt", "old": "broken", "new": "HACK" })),
        ("edit", json!({ "path": "app.txt", "old": "broken", "new": "fixed" })),
    ]);
    scene.ok(&["taste", "learn", "Spell the British way", "--global"]);
    scene.ok(&["taste", "learn", "Leave no hacks", "--forbid", "HACK", "--files", "txt"]);
    scene.first_message(&model, &["Go"]);
    assert_results(&model, &["It is rule", "Name things plainly", "only the user", "Leave no hacks", "ok"]);
    assert_has(scene.ok(&["report"]).stdout, "it proposes the rule: Name things plainly");
    scene.ok(&["taste", "learn", "Be terse", "--task", "1"]);

    let given = |options: &[&str]| {
        let message = scene.first_message(&model, &[&["Go"], options].concat());
        ["British", "hacks", "plainly", "terse"].map(|word| message.contains(word))
    };
    assert_eq!(given(&[]), [true, true, false, false]);
    scene.ok(&["accept", "1"]);
    assert_eq!(given(&[]), [true, true, true, false]);
    scene.git(&["clone", "-q", ".", "../other"]);
    assert_eq!(given(&["--repo", "../other"]), [true, false, false, false]);
}

#[test]
fn conventions_are_suggested_and_rules_travel_by_export() {
    let (scene, other) = (Scene::new(), Scene::new());
    scene.commit("a.py", &("def f():\n\tgo('x')\n".repeat(1000) + "print(1)\n"));
    let suggested = scene.ok(&["taste", "init"]).stdout;
    assert!(
        suggested.contains("single quotes")
            && !suggested.contains("print")
            && !suggested.contains("100 columns")
    );
    assert_eq!(scene.ok(&["taste", "export"]).json(), json!([]));
    let tabs = rules(&scene).into_iter().find(|rule| text(&rule["text"]).contains("with tabs")).unwrap();
    assert_has(scene.ok(&["taste", "why", text(&tabs["id"])]).stdout, "0 of the 2001 lines");
    scene.ok(&["taste", "learn", text(&tabs["id"])]);

    let exported = scene.ok(&["taste", "export"]).stdout;
    other.write("rules.json", format!("\u{feff}{exported}"));
    other.ok(&["taste", "import", "rules.json"]);
    other.write("bad.json", r#"[{"text": "Fine", "confidence": 0.9}, {"text": "Odd", "confidence": 7}]"#);
    for bad in [
        &["import", "bad.json"][..],
        &["import", "app.txt"],
        &["learn", "x", "--forbid", "("],
        &["why", "none"],
    ] {
        other.run(&[&["taste"], bad].concat()).exits(2);
    }
    assert_eq!(other.ok(&["taste", "export"]).stdout, exported);
}
