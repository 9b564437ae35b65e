use std::time::{Duration, SystemTime};

use crate::measure::*;
use crate::support::*;

fn add_many(scene: &Scene, count: usize, command: &str) -> Duration {
    scene.write("../batch.jsonl", format!("{}\n", json!({ "shell": command })).repeat(count));
    timed(|| scene.add(&["--file", "../batch.jsonl"]))
}

fn drain(scene: &Scene) -> Duration {
    timed(|| [scene.ok(&["resume"]), scene.ok(&["wait", "--all"])])
}

pub fn everyday() {
    let scene = scene(None);
    scene.ok(&["pause"]);
    report_memory("An idle supervisor", &scene);
    add_many(&scene, 300, "true");
    report("Draining 300 shell tasks", drain(&scene));
    let start = |number| {
        let began = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap();
        scene.add(&["--shell", &format!("date +%s%N > ../marks/{number}")]);
        scene.wait_for_mark(&format!("{number}"));
        Duration::from_nanos(scene.marked(&format!("{number}")).trim().parse().unwrap()) - began
    };
    report("`add --shell` to the command's start", median((0..31).map(start)));
}

pub fn add() {
    let scene = scene(None);
    scene.ok(&["pause"]);
    report("`add --shell`", median_run(&scene, 101, &["add", "--shell", "true"]));
}

pub fn many_tasks() {
    for count in [10_000, 100_000] {
        let scene = scene(None);
        scene.ok(&["pause"]);
        report(&format!("`add --file` with {count} tasks"), add_many(&scene, count, "true"));
        for command in [&["add", "--shell", "true"][..], &["list", "--json"], &["list"], &["cost"]] {
            report(
                &format!("`{}` with {count} tasks queued", command.join(" ")),
                median_run(&scene, 5, command),
            );
        }
        report_memory(&format!("An idle supervisor with {count} tasks queued"), &scene);
        report(&format!("Draining {count} tasks"), drain(&scene));
        report(
            &format!("The first `search` of {count} ended tasks, which indexes them"),
            median_run(&scene, 1, &["search", "true"]),
        );
        for command in [&["list", "--json"][..], &["report"], &["cost", "--by", "task"], &["search", "true"]]
        {
            report(
                &format!("`{}` with {count} ended tasks", command.join(" ")),
                median_run(&scene, 3, command),
            );
        }
    }
}

pub fn many_workers() {
    let scene = scene(None);
    scene.configure("workers = 64");
    scene.ok(&["pause"]);
    add_many(&scene, 640, "sleep 0.5");
    report("640 half-second tasks on 64 workers (5 s at best)", drain(&scene));
    report_memory("The supervisor and those workers", &scene);
}

pub fn start_up() {
    let scene = scene(None);
    scene.ok(&["add", "--shell", "true", "--wait"]);
    let commands = "--version,--help,list,show 1,logs 1,wait 1,diff 1,export 1,report,cost,config,daemon status,cron list,\
        on list,peer list,pool list,mcp list,plugin list,memory list,taste list,search true,providers,gc,top --json,doctor";
    for command in commands.split(',') {
        let words: Vec<_> = command.split(' ').collect();
        report(&format!("`{command}`"), median((0..21).map(|_| timed(|| scene.run(&words)))));
    }
}
