use std::time::Instant;

use crate::measure::*;
use crate::support::*;

pub fn loop_overhead() {
    let model = Model::playing([say("Done.")]);
    let quick = scene(Some(&model));
    let launch = |_| {
        let began = Instant::now();
        quick.ok(&["run", "--json", "Go"]);
        model.exchanges().last().unwrap().0 - began
    };
    report("`run`, launch to first request", median((0..31).map(launch)));

    for steps in [0, 500] {
        let output = |step| shell(&format!("seq -f '{step:04} %058g' 32"));
        let model = Model::new(
            move |request| if request.step() < steps { output(request.step()) } else { Reply::Hang },
        );
        let scene = scene(Some(&model));
        let mut child =
            scene.command(&["run", "--json", "Go"]).stdout(std::process::Stdio::null()).spawn().unwrap();
        model.wait_for_request(steps + 1);
        report_memory(&format!("`run`, memory at step {steps}"), &scene);
        child.kill().unwrap();
        child.wait().unwrap();
        if steps > 0 {
            report(
                "A sandboxed step with 2 KB of output, steps 11 to 30",
                median(gaps(&model)[10..30].to_vec()),
            );
            report("The same, steps 480 to 499", median(gaps(&model)[479..].to_vec()));
        }
    }
}

pub fn queued_task() {
    let model = Model::playing([
        call("read", json!({ "path": "app.txt" })),
        call("edit", json!({ "path": "app.txt", "old": "broken", "new": "fixed" })),
        shell("cat app.txt"),
        say("Done."),
    ]);
    let scene = scene(Some(&model));
    let whole = median_run(&scene, 5, &["add", "Go", "--verify", "grep fixed app.txt", "--wait"]);
    report("`add` to a verified branch, over three calls in a small repository", whole);
}

pub fn resume_after_a_kill() {
    let model = Model::new(|request| shell(&format!("sleep 900 # {}", request.step())));
    let scene = scene(Some(&model));
    scene.add(&["Go"]);
    let resume = |_| {
        until("the call runs", || {
            scene.processes().iter().any(|(_, line)| line.starts_with("sleep")).then_some(())
        });
        let (worker, asked, began) = (scene.task("1")["worker_pid"].clone(), model.count(), Instant::now());
        kill(&worker);
        until("it goes on", || Some(model.exchanges().get(asked)?.0.saturating_duration_since(began)))
    };
    report("SIGKILL of a worker to its task's next request", median((0..5).map(resume)));
}
