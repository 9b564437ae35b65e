use std::time::Duration;

use crate::measure::*;
use crate::support::*;

pub fn batches() {
    let model = Model::playing([say("Done.")]);
    for (name, task) in [
        ("batch.jsonl", "{\"prompt\": \"Tidy the parser\", \"priority\": \"low\"}\n"),
        ("batch.toml", "[[task]]\nprompt = 'Tidy the parser'\npriority = 'low'\n"),
        ("batch.md", "- [ ] Tidy the parser\n  - priority: low\n"),
    ] {
        let (scene, path) = (scene(Some(&model)), format!("../{name}"));
        scene.ok(&["pause"]);
        scene.write(&path, task.repeat(10_000));
        report(&format!("`add --file {name}` with 10000 prompts"), timed(|| scene.add(&["--file", &path])));
    }
}

pub fn idle_schedules() {
    for count in [0, 1000] {
        let scene = scene(None);
        let table = |number| format!("[schedules.job{number}]\ncron = '@every 100d'\nshell = 'true'\n");
        scene.write(".midwatch/config.toml", (0..count).map(table).collect::<String>());
        scene.ok(&["daemon", "start"]);
        scene.ok(&["trust"]);
        let statistics = format!("/proc/{}/schedstat", scene.supervisor());
        let used =
            || Duration::from_nanos(scene.read(&statistics).split(' ').next().unwrap().parse().unwrap());
        std::thread::sleep(Duration::from_secs(2));
        let before = used();
        std::thread::sleep(Duration::from_secs(35));
        report(
            &format!("The supervisor's CPU time in 35 idle seconds with {count} schedules"),
            used() - before,
        );
    }
}
