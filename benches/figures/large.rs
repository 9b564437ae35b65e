use std::time::Instant;

use crate::measure::*;
use crate::support::*;

fn source(number: usize) -> String {
    (0..30)
        .map(|line| format!("pub fn item_{number}_{line}(value: u64) -> u64 {{ value * {line} }}\n"))
        .collect()
}

pub fn repository() {
    for files in [1000, 100_000] {
        let model = Model::playing([
            call("grep", json!({ "pattern": r"fn item_77\d_1\(" })),
            call("glob", json!({ "pattern": "**/file77*.rs" })),
            shell("echo changed > app.txt"),
            say("Done."),
        ]);
        let scene = scene(Some(&model));
        (0..files).for_each(|number| {
            scene.write(&format!("src/part{}/file{number}.rs", number / 100), source(number))
        });
        scene.git(&["add", "."]);
        scene.git(&["-c", "gc.auto=0", "commit", "-qm", "Grow"]);
        scene.git(&["repack", "-adq"]);
        scene.ok(&["daemon", "start"]);
        let began = Instant::now();
        scene.ok(&["add", "Go", "--verify", "true", "--wait"]);
        let (ended, exchanges) = (Instant::now(), model.exchanges());
        report(&format!("`add` to first request, {files} files"), exchanges[0].0 - began);
        report(&format!("Last reply to verified branch, {files} files"), ended - exchanges[3].1);
        report(&format!("`grep` tool, {files} files"), gaps(&model)[0]);
        report(&format!("`glob` tool, {files} files"), gaps(&model)[1]);
        for arguments in [&[r"fn item_77\d_1\(", "."][..], &["--files", "-g", "**/file77*.rs"]] {
            let ripgrep = || scene.program("rg", arguments).output().expect("ripgrep is on PATH");
            report(
                &format!("`rg {}`, for comparison", arguments.join(" ")),
                median((0..3).map(|_| timed(ripgrep))),
            );
        }
    }
}

pub fn file() {
    let model = Model::playing([
        call("read", json!({ "path": "big.rs", "offset": 800_000, "limit": 50 })),
        call("edit", json!({ "path": "big.rs", "old": "item_29000_7(", "new": "renamed(" })),
        say("Done."),
    ]);
    let scene = scene(Some(&model));
    scene.write("big.rs", (0..30_000).map(source).collect::<String>());
    scene.ok(&["run", "Go"]);
    assert!(scene.read("big.rs").contains("renamed("));
    report("`read` near the end of a 50 MB file", gaps(&model)[0]);
    report("`edit` of that file", gaps(&model)[1]);
}

pub fn journal() {
    for turns in [500, 5000] {
        let model = Model::playing([say("Done.")]);
        let scene = scene(Some(&model));
        let script = (0..turns)
            .map(|turn| json!({ "shell": format!("echo {turn}") }))
            .chain([json!({ "text": "Done." })]);
        scene.write("../script.jsonl", script.map(|turn| format!("{turn}\n")).collect::<String>());
        scene.ok(&["run", "Go", "--model", "script/../script.jsonl"]);
        let began = Instant::now();
        scene.ok(&["run", "--resume", "1", "Go on", "--model", "openai-compatible/m"]);
        report(
            &format!("`run --resume` to first request, after {turns} turns"),
            model.exchanges()[0].0 - began,
        );
    }
}

pub fn morning() {
    let model = Model::new(|request| match request.step() {
        0 => shell(request.prompt().lines().next().unwrap()),
        _ => say("Done."),
    });
    let scene = scene(Some(&model));
    let task =
        |n| format!("{}\n", json!({ "prompt": format!("echo {n} > file-{}", n % 30), "verify": "true" }));
    scene.write("../batch.jsonl", (0..300).map(task).collect::<String>());
    report(
        "300 one-step tasks to verified branches",
        timed(|| scene.add(&["--file", "../batch.jsonl", "--wait"])),
    );
    scene.commit("later", "The base has moved.\n");
    report("`report` on them, with 1,350 conflicting pairs", median_run(&scene, 1, &["report"]));
    report("The same, with conflicts cached", median_run(&scene, 5, &["report"]));
}
