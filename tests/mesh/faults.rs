//! Hosts that are reclaimed, cut off or killed.

use super::lan::*;
use crate::support::*;

const SHORT_LEASE: &str = "[limits]\nlease = '4s'";

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn a_task_moves_on_from_each_host_that_goes_and_nothing_is_done_twice() {
    let lan = Lan::new();
    let [mut ann, bob, cat, dan] = lan.machines(["ann", "bob", "cat", "dan"]);
    let latches = [(); 3].map(|()| Latch::default());
    let replies = || {
        [
            shell("echo 1 >> log"),
            shell("echo 2 >> log"),
            shell("echo 3 >> log"),
            shell("echo 4 >> log"),
            say("Done."),
        ]
    };
    let scripts = [1, 2, 3].map(|step| latches[step - 1].before(step, replies()));
    let model = ann.pay_for(move |request| scripts[request.step().clamp(1, 3) - 1](request));
    ann.configure(SHORT_LEASE);
    form_team(&[&ann, &bob, &cat, &dan]);
    bob.lend(&["--label", "x"]);
    let id = ann.add(&["--on", "any", "--label", "x", "Count"]);

    // Killed with a reply on its way, which is not bought again.
    model.wait_for_request(2);
    bob.kill_everything();
    latches[0].open();
    cat.lend(&["--label", "x"]);
    // Cut off. It lives on, and is told to forget the task once it is back.
    model.wait_for_request(3);
    assert_eq!(ann.task(&id)["host"], "cat");
    cat.drop_incoming("");
    latches[1].open();
    dan.lend(&["--label", "x"]);
    model.wait_for_request(4);
    cat.heal();
    cat.ok(&["peer", "ping", "ann"]);
    until("cat lets go", || {
        (cat.ok(&["peer", "status", "--json"]).json()["lending"]["guests"] == 0).then_some(())
    });
    assert_eq!(ann.task(&id)["host"], "dan");
    // Reclaimed, with the call given up.
    dan.ok(&["peer", "reclaim"]);
    ann.wait_for_log(&id, "dan: it was reclaimed");
    latches[2].open();

    let task = ann.finish(&id, 0);
    assert_eq!((ann.on_branch(&task, "log"), text(&task["host"])), ("1\n2\n3\n4\n".into(), "cat"));
    assert_eq!(model.requests().iter().map(Request::step).collect::<Vec<_>>(), [0, 1, 2, 3, 3, 4]);
    assert!(model.requests().iter().all(Request::is_well_formed));
}

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn work_on_a_host_that_is_gone_can_still_be_stopped_onto_a_branch() {
    let lan = Lan::new();
    let [mut ann, bob] = lan.machines(["ann", "bob"]);
    let model = ann.pay_for(playing([write("half.txt", "half\n"), Reply::Hang]));
    ann.configure(SHORT_LEASE);
    form_team(&[&ann, &bob]);
    bob.lend(&[]);
    let id = ann.add(&["--on", "bob", "Work"]);
    model.wait_for_request(2);
    bob.kill_everything();
    ann.wait_for_reason(&id, "waiting for bob");
    ann.ok(&["stop", &id]);
    assert_eq!(ann.on_branch(&ann.finish(&id, 1), "half.txt"), "half\n");
}

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn under_loss_partitions_and_kills_each_task_has_one_result() {
    const TASKS: usize = 16;
    let lan = Lan::new();
    let [mut ann, bob, cat, dan] = lan.machines(["ann", "bob", "cat", "dan"]);
    ann.pay_for(|request| {
        std::thread::sleep(std::time::Duration::from_millis(400));
        // Each write is whole by itself, so one that was interrupted is simply made again.
        let done = request
            .messages()
            .iter()
            .filter(|message| message["role"] == "tool" && !message.to_string().contains("Interrupted"));
        match done.count() {
            3 => say("Done."),
            step => write(&format!("{step}.txt"), "done\n"),
        }
    });
    ann.configure(&format!("workers = 1\n{SHORT_LEASE}"));
    form_team(&[&ann, &bob, &cat, &dan]);
    let lenders = [&bob, &cat, &dan];
    lenders.into_iter().for_each(|lender| lender.lend(&["--slots", "2"]));
    for number in 0..TASKS {
        ann.add(&[
            "--on",
            "any",
            "--retries",
            "20",
            "--verify",
            "cat 0.txt 1.txt 2.txt",
            &format!("Task {number}"),
        ]);
    }
    let mut random = fastrand::Rng::with_seed(8);
    for round in 0..8 {
        let victim = lenders[random.usize(..3)];
        match round % 4 {
            0 => victim.drop_incoming("numgen random mod 100 lt 20"),
            1 => victim.drop_incoming(""),
            2 => victim.kill_everything(),
            _ => kill(&ann.supervisor()),
        }
        std::thread::sleep(std::time::Duration::from_millis(1500));
        [&ann, victim].into_iter().for_each(|machine| drop(machine.ok(&["daemon", "start"])));
    }
    lenders.into_iter().for_each(Machine::heal);
    ann.ok(&["wait", "--all", "--timeout", "120s"]);
    for task in ann.tasks() {
        assert_eq!((&task["verified"], ann.on_branch(&task, "2.txt")), (&json!(true), "done\n".into()));
        assert_eq!(ann.events(&task["id"].to_string(), "stopped").len(), 1);
    }
    assert_eq!(ann.git(&["branch", "--list", "midwatch/*"]).lines().count(), TASKS);
    assert!(lenders.iter().all(|lender| !lender.holds(KEY)));
}
