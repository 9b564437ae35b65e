//! Every reader of files refuses one of 4 GiB without holding it.

use crate::support::*;

/// Runs with a sparse 4 GiB file at `path` and 300 MB of memory, and returns what it said.
#[track_caller]
fn with_huge(scene: &Scene, path: &str, arguments: &str, code: i32) -> String {
    scene.write(path, "");
    let line = format!("truncate -s 4G '{path}' && ulimit -d 300000 && \"$0\" {arguments} < '{path}'");
    let ran = Ran::of(scene.program("sh", &["-c", &line]).arg(&scene.binary).spawn().unwrap());
    std::fs::remove_file(scene.repo.join(path)).unwrap();
    ran.exits(code).stderr
}

#[test]
fn what_a_command_is_given_is_refused_with_its_limit() {
    for (path, arguments) in [
        ("../midwatch/config.toml", "config"),
        (".midwatch/config.toml", "config"),
        ("../big", "add -"),
        ("../big.jsonl", "add --file ../big.jsonl"),
        ("../big.toml", "add --file ../big.toml"),
        ("../big.md", "add --file ../big.md"),
        ("../big", "run Go --attach ../big"),
        ("../big", "run Go --output-schema ../big"),
        ("../big.jsonl", "add Go --model script/../big.jsonl"),
        ("../big", "login openai"),
        ("../big", "taste import ../big"),
        ("../big", "memory add -"),
        ("../kit/plugin.json", "plugin install ../kit"),
        ("../marketplace.json", "plugin install kit@../marketplace.json"),
    ] {
        let (model, scene) = calling([]);
        assert_has(with_huge(&scene, path, arguments, 2), "iB");
        assert_eq!(model.count(), 0, "{arguments}");
    }
    let mut scene = Scene::new();
    scene.set("GROQ_API_KEY", KEY);
    scene.set("GROQ_BASE_URL", "http://127.0.0.1:9/v1");
    assert_has(with_huge(&scene, "../big.wav", "add --voice ../big.wav", 2), "25 MB");
}

#[test]
fn what_a_task_finds_by_itself_costs_only_that_file() {
    let own = ["../midwatch/agents/big.md", "../midwatch/state/memory/global/user/big.md"];
    for path in ["AGENTS.md", ".mcp.json", ".agents/skills/big/SKILL.md", "big.txt"].into_iter().chain(own) {
        let (model, scene) = calling([
            ("read", json!({ "path": "big.txt", "offset": 2 })),
            ("edit", json!({ "path": "big.txt", "old": "a", "new": "b" })),
            ("grep", json!({ "pattern": "broken", "glob": "*.txt" })),
        ]);
        with_huge(&scene, path, "run Go", 0);
        assert_has(&model.results()[2], "app.txt");
        assert!(model.requests().iter().all(|request| request.body.to_string().len() < 500_000), "{path}");
    }
}
