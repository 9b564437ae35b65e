//! The examples in the docs work.

use midwatch_inspect::OutputSchema;

use super::pages;
use crate::support::*;

/// The page's name and the text of each code block in this language.
fn blocks(language: &str) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for (page, content) in pages() {
        for rest in content.split(&format!("```{language}\n")).skip(1) {
            let name = page.file_stem().unwrap().to_string_lossy().into_owned();
            found.push((name, rest.split("```").next().unwrap().replace("\\\n", " ")));
        }
    }
    found
}

fn block(page: &str, language: &str, containing: &str) -> String {
    let mut all = blocks(language).into_iter();
    all.find(|(name, text)| name == page && text.contains(containing)).expect(containing).1
}

/// Runs it as a reader would, in a shell that finds `midwatch`. Stops at the first failure.
#[track_caller]
fn play(scene: &Scene, block: &str) -> Ran {
    let path = format!("{}:{}", scene.binary.parent().unwrap().display(), scene.env["PATH"]);
    Ran::of(scene.program("sh", &["-ec", block]).env("PATH", path).spawn().unwrap()).exits(0)
}

/// A scene whose model mends the file that `cargo test` looks at.
fn mending() -> (Model, Scene) {
    let (model, mut scene) = calling([("shell", json!({ "command": "echo fixed > app.txt" }))]);
    scene.stand_in("cargo", "grep -q fixed app.txt");
    scene.configure(&format!("defaults.read = '{}/bin'", scene.root.display()));
    (model, scene)
}

#[test]
fn the_first_steps_bring_a_verified_branch() {
    let (_model, scene) = mending();
    assert_has(play(&scene, &block("tasks", "sh", "logs 1 -f")).stdout, "+fixed");
    play(&scene, &block("reliability", "sh", "backup --restore"));
    assert_eq!(scene.task("1")["verified"], true);

    let (_model, scene) = mending();
    play(&scene, &block("README", "sh", "midwatch accept 1"));
    assert_eq!(scene.read("app.txt"), "fixed\n");
}

#[test]
fn the_event_rules_can_be_added() {
    let (_model, scene) = calling([]);
    scene.configure("webhook_listen = '127.0.0.1:0'");
    play(&scene, &block("schedules", "sh", "midwatch on changed"));
    assert_eq!(scene.ok(&["on", "list", "--json"]).json().as_array().unwrap().len(), 5);
}

#[test]
fn each_batch_file_is_queued() {
    for (language, ending) in [("toml", "toml"), ("json", "jsonl"), ("markdown", "md")] {
        let (_model, scene) = calling([]);
        scene.git(&["clone", "-q", ".", "../home/code/api"]);
        let file = format!("../batch.{ending}");
        scene.write(&file, block("batches", language, "parser"));
        scene.ok(&["pause"]);
        assert_eq!(scene.add(&["--file", &file]), "1\n2");
    }
}

#[test]
fn each_piece_of_settings_loads_and_fits_the_schema() {
    let scene = Scene::new();
    let schema = OutputSchema::compile(&scene.ok(&["config", "--schema"]).json()).unwrap();
    let check = |settings: &str| schema.read(&json!(settings.parse::<toml::Table>().unwrap()).to_string());
    let is_settings = |text: &str| !text.contains("[[task]]") && !text.starts_with("[mcp]\n");
    let laptop = ("laptop".into(), include_str!("../../examples/laptop/config.toml").into());
    for (page, settings) in blocks("toml").into_iter().filter(|(_, text)| is_settings(text)).chain([laptop]) {
        check(&settings).unwrap_or_else(|why| panic!("{page}: {why}"));
        if !settings.contains("[schedules.") {
            scene.configure(&settings);
            scene.ok(&["config"]);
        }
    }
    check("fallback = 'a/b'\n[defaults]\nbudget = '$2'\nsandbox = false").unwrap();
    for wrong in
        ["wrokers = 2", "workers = 'two'", "defaults.priority = 'urgent'", "[[hooks]]\nevent = 'Never'"]
    {
        assert!(check(wrong).is_err(), "{wrong}");
    }
}
