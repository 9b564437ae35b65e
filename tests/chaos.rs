//! Many agent tasks under random SIGKILLs of workers and the supervisor.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

const STEPS: usize = 6;

/// Kills a worker or the supervisor after a random pause. False if there was none.
pub fn kill_one(scene: &Scene, random: &mut fastrand::Rng) -> bool {
    std::thread::sleep(Duration::from_millis(random.u64(..60)));
    let role = if random.u8(..4) == 0 { "__supervisor" } else { "__worker" };
    let victim = random
        .choice(scene.processes().into_iter().filter(|(_, line)| line.contains(role)).collect::<Vec<_>>());
    victim.map(|(pid, _)| send(pid, Signal::KILL)).is_some()
}

fn number_of(request: &Request) -> usize {
    request.prompt().split("[job ").nth(1).unwrap().split(']').next().unwrap().parse().unwrap()
}

fn survive(tasks: usize, kills: usize, seed: u64) {
    let (mut scene, killed) = (Scene::new(), Arc::new(AtomicUsize::new(0)));
    let (marks, seen) = (scene.marks(), killed.clone());
    let model = Model::new(move |request| {
        let (job, step) = (number_of(request), request.step());
        // A task does not end before its share of the kills, however fast this machine is.
        if step < STEPS || seen.load(Ordering::SeqCst) < (job + 1) * kills / tasks {
            std::thread::sleep(Duration::from_millis(if step < STEPS { 2 } else { 25 }));
            return shell(&format!("echo {job}-{step} >> {marks}/log; echo {step} >> work"));
        }
        if request.last().contains("[sealed]") {
            say("Done.")
        } else {
            shell(&format!("echo {step} > done; echo [sealed] {step}"))
        }
    });
    scene.add_provider("mock", "openai-chat", &model, 0.01);
    scene.write(
        "../batch.jsonl",
        (0..tasks).map(|job| format!("{{\"prompt\": \"[job {job}]\"}}\n")).collect::<String>(),
    );
    scene.add(&[
        "--file",
        "../batch.jsonl",
        "--model",
        "mock/m",
        "--verify",
        "test -s done",
        "--write",
        &scene.marks(),
        "--retries",
        "20",
    ]);

    let (waiting, mut random) =
        (scene.spawn(&["wait", "--all", "--timeout", "30m"]), fastrand::Rng::with_seed(seed));
    while killed.load(Ordering::SeqCst) < kills {
        // Kills follow progress, so that they land all over the tasks' lives and not on one start-up.
        model.wait_for_request(model.count() + random.usize(..3));
        until("there is a process to kill", || kill_one(&scene, &mut random).then_some(()));
        killed.fetch_add(1, Ordering::SeqCst);
    }
    Ran::of(waiting).exits(0);

    let all = scene.tasks();
    assert_eq!(
        all.iter().filter(|task| task["verified"] == true && task["branch"].is_string()).count(),
        tasks
    );
    let mut calls: BTreeMap<String, usize> = BTreeMap::new();
    scene.marked("log").lines().for_each(|call| *calls.entry(call.into()).or_default() += 1);
    assert!(calls.values().all(|runs| *runs == 1), "a call ran twice");
    assert!(model.requests().iter().all(Request::is_well_formed));
    let turns: u64 = all.iter().map(|task| task["turns"].as_u64().unwrap()).sum();
    let bought_again = model.count() - turns as usize;
    assert!(bought_again <= kills, "{bought_again} turns were bought again");
    assert_eq!(scene.git(&["branch"]).lines().count(), tasks + 1);
    scene.ok(&["daemon", "stop"]);
    scene.wait_until_no_process("");
    println!("{tasks} tasks, {kills} kills, {turns} turns, {bought_again} bought again");
}

#[test]
fn a_few_tasks_survive_a_few_kills() {
    survive(8, 24, 1);
}

#[test]
#[ignore = "takes minutes"]
fn two_hundred_tasks_survive_a_thousand_kills() {
    survive(200, 1000, 2);
}
