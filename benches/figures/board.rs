use std::time::{Duration, Instant};

use jiff::Timestamp;
use midwatch_protocol::{Conclusion, Event, Outcome};
use midwatch_queue::{Release, Runner, Store};
use rustix::process::Signal;

use crate::measure::*;
use crate::support::*;

const TASKS: usize = 10_000;

/// Task 1 has failed with a 100 MB log, and the rest are queued.
fn crowded() -> Scene {
    let scene = scene(None);
    scene.ok(&["pause"]);
    let task =
        |number| format!("{}\n", json!({ "shell": "true", "title": format!("Task number {number}.") }));
    scene.write("../batch.jsonl", (1..=TASKS).map(task).collect::<String>());
    scene.add(&["--file", "../batch.jsonl"]);
    scene.ok(&["daemon", "stop"]);
    // Written here, since a shell task keeps only 8 MiB of what it prints.
    let (store, now) = (Store::open(&scene.state().join("midwatch.db")).unwrap(), Timestamp::now());
    let lease = store.claim(1, &Runner { name: "bench".into(), pid: 1, foreground: false }, now).unwrap();
    store.start(lease, "bench", now).unwrap();
    for entry in 0..10_000 {
        let text =
            (0..100).map(|line| format!("{:-<99}\n", format!("line {} ", entry * 100 + line))).collect();
        store.append(lease, &Event::Output { text }, now).unwrap();
    }
    store.release(lease, &Release::End(Conclusion::new(Outcome::Failed, "it talked too much")), now).unwrap();
    scene.ok(&["daemon", "start"]);
    scene
}

fn report_idle_cost(name: &str, pid: u32) {
    let spent = || {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        let nanos = |thread: std::fs::DirEntry| {
            std::fs::read_to_string(thread.path().join("schedstat"))
                .ok()?
                .split(' ')
                .next()?
                .parse::<u64>()
                .ok()
        };
        Duration::from_nanos(threads.filter_map(nanos).sum())
    };
    std::thread::sleep(Duration::from_secs(15));
    let before = spent();
    std::thread::sleep(Duration::from_secs(20));
    report(&format!("{name}: processor time in an idle minute"), 3 * spent().saturating_sub(before));
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let peak = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
    println!("| {name}: peak memory | {:.1} MiB |", peak.parse::<f64>().unwrap() / 1024.0);
}

fn time_until(terminal: &mut Terminal, keys: &str, shown: &str) -> Duration {
    let began = Instant::now();
    terminal.type_in(keys);
    while !terminal.shown().contains(shown) {
        assert!(began.elapsed() < Duration::from_secs(60), "no `{shown}` in:\n{}", terminal.shown());
        std::thread::sleep(Duration::from_micros(200));
    }
    began.elapsed()
}

pub fn top() {
    let (scene, began) = (crowded(), Instant::now());
    let mut terminal = Terminal::start(&scene, &["top"], (200, 50));
    time_until(&mut terminal, "", "line 999999 ");
    report("`top` with 10,000 tasks: launch to the end of a 100 MB log", began.elapsed());
    let next = |number| time_until(&mut terminal, "j", &format!("number {number}.  queued"));
    report("`top`: a key to the next task", median((2..23).map(next)));
    report("`top`: a key to the last task", time_until(&mut terminal, "G", "number 10000.  queued"));
    report("`top`: a key back to that log", time_until(&mut terminal, "g", "line 999999 "));
    report("`top`: a key to the log's start", time_until(&mut terminal, "lg", "line 0 "));
    report_idle_cost("`top`", terminal.pid());
}

pub fn web() {
    let scene = crowded();
    let web = Web::start(&scene, &[]);
    for path in [
        "board",
        "timeline",
        "tasks?limit=50&offset=9950",
        "tasks?search=number+77",
        "tasks/1/log",
        "tasks/1/log?before=5000",
    ] {
        let time = median((0..11).map(|_| timed(|| web.get(&format!("/api/{path}")).text(200))));
        report(&format!("`GET /api/{path}` with 10,000 tasks and a 100 MB log"), time);
    }
    let _viewer = (web.get("/api/changes"), web.get("/api/tasks/1/stream"));
    report_idle_cost("`web` with a viewer", web.child.id());
}

/// The viewers follow the very task that is timed, and have stalled on the first part of its output.
pub fn stalled_viewers() {
    for viewers in [0, 20] {
        let scene = scene(None);
        let print = |megabytes: u8| format!("head -c {megabytes}000000 /dev/zero | tr '\\0' x | fold");
        let web = Web::start(&scene, &[]);
        let round = |round: usize| {
            let id = scene.add(&[
                "--shell",
                &format!("{}; {}; {}", print(5), scene.held(&round.to_string()), print(3)),
            ]);
            scene.wait_for_mark(&format!("{round}-began"));
            let streams: Vec<_> =
                (0..viewers).map(|_| web.get(&format!("/api/tasks/{id}/stream?after=0"))).collect();
            let top = (viewers > 0).then(|| Terminal::start(&scene, &["top"], (200, 50)));
            top.iter().for_each(|top| top.wait_for("1 running"));
            top.iter().for_each(|top| send(top.pid(), Signal::STOP));
            std::thread::sleep(Duration::from_secs(4));
            let time = timed(|| (scene.release(&round.to_string()), scene.ok(&["wait", &id])));
            (time, streams, top)
        };
        let rounds: Vec<_> = (0..5).map(round).collect();
        let company = if viewers > 0 { "20 stalled streams and a suspended `top`" } else { "no viewer" };
        report(
            &format!("A task prints 3 MB more, with {company}"),
            median(rounds.iter().map(|round| round.0)),
        );
        let log = std::fs::metadata(scene.state().join("midwatch.db-wal")).unwrap().len();
        println!("| The write-ahead log after five of them | {:.1} MiB |", log as f64 / f64::from(1 << 20));
    }
}
