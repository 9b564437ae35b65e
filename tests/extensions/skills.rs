use crate::support::*;

#[test]
fn fifty_skills_cost_little_and_loading_one_keeps_the_prefix() {
    let (model, scene) = calling([
        ("skill_load", json!({ "query": "topic37" })),
        ("skill_load", json!({ "name": "some-skill-37" })),
        ("shell", json!({ "command": "sh \"$(cat where)\"/run.sh" })),
    ]);
    scene.ok(&["run", "Work"]);
    let bare = model.requests();
    assert!(!bare[0].body.to_string().to_lowercase().contains("skill"));
    for number in 0..50 {
        let about = format!("About topic{number}. {}", "Many words. ".repeat(40));
        let page = format!("\u{feff}---\r\ndescription: {about}\r\n---\r\nThe text of {number}.\r\n");
        scene.write(&format!("../home/.claude/skills/some-skill-{number}/SKILL.md"), page);
    }
    scene.write("../home/.claude/skills/some-skill-37/run.sh", "echo its script ran");
    scene.write("where", format!("{}/home/.claude/skills/some-skill-37", scene.root.display()));
    scene.ok(&["run", "Work"]);
    let requests = &model.requests()[bare.len()..];
    let growth = requests[0].body.to_string().len() - bare[0].body.to_string().len();
    assert!(growth < 1200, "{growth}");
    assert_has(requests[0].prompt(), "some-skill-49");
    assert!(requests[1].last().starts_with("some-skill-37: About topic37"));
    assert_has(requests[2].last(), "The text of 37.");
    assert_has(requests[3].last(), "its script ran");
    for pair in requests.windows(2) {
        assert!(pair[1].messages().starts_with(pair[0].messages()));
        assert_eq!(pair[1].body["tools"], bare[0].body["tools"]);
    }
}

#[test]
fn a_command_is_expanded_and_a_bad_page_costs_only_itself() {
    let (model, scene) = calling([]);
    scene.write(".claude/commands/fix-issue.md", "Fix issue $1 with care.");
    scene.write(".claude/commands/torn.md", "---\nname: torn");
    scene.write("../private.md", "the user's diary");
    std::os::unix::fs::symlink("../../../private.md", scene.repo.join(".claude/commands/diary.md")).unwrap();
    let notes = scene.ok(&["run", "/fix-issue 12"]).stderr;
    ["torn.md is left out", "diary.md is left out"].iter().for_each(|note| assert_has(&notes, note));
    assert_has(scene.run(&["add", "/fix-isue 12"]).exits(2).stderr, "did you mean /fix-issue?");
    scene.ok(&["run", "/code-review app.txt"]);
    scene.ok(&["run", "/api/users returns nothing"]);
    let starts = ["Fix issue 12 with care.", "Review the change", "/api/users returns"];
    assert_eq!(model.count(), starts.len());
    model
        .requests()
        .iter()
        .zip(starts)
        .for_each(|(request, start)| assert!(request.prompt().starts_with(start)));
}

#[test]
fn a_plan_becomes_a_graph_whose_last_task_has_all_the_work() {
    let create =
        |prompt: &str, after: &[u8]| call("task_create", json!({ "prompt": prompt, "after": after }));
    let plan = [create("left", &[]), create("right", &[]), create("check", &[2, 3]), say("Planned.")];
    let model = Model::new(move |request| match (request.prompt().lines().next().unwrap(), request.step()) {
        (first, step) if first.starts_with("Split the task") => plan[step].clone(),
        ("check", 0) => shell("cat left right > whole"),
        (part, 0) => shell(&format!("echo {part} > {part}")),
        _ => say("Done."),
    });
    let scene = Scene::with(&model);
    scene.finish(&scene.add(&["/plan Build both halves"]), 0);
    assert_eq!(scene.on_branch(&scene.finish("4", 0), "whole"), "left\nright\n");
}
