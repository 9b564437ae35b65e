//! A lender gives what it said, and no more.

use super::lan::*;
use crate::support::*;

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn lent_commands_run_in_the_sandbox_within_the_lenders_limits() {
    let lan = Lan::new();
    let [mut ann, mut bob] = lan.machines(["ann", "bob"]);
    ann.pay_for(playing([say("Done.")]));
    let service = bob.model(playing([say("")]));
    bob.scene.set("BOBS_NOTE", "private");
    bob.write("../marks/shared.txt", "for guests\n");
    form_team(&[&ann, &bob]);
    let (secret, marks) = (bob.repo.join("app.txt"), bob.marks());
    let command = format!(
        "cat app.txt {marks}/shared.txt; echo \"[$BOBS_NOTE$MOCK_KEY]\"; echo new > new.txt; \
             cat {} || echo no-read; touch {marks}/x || echo no-write; cat {}/mesh/identity.json || echo no-key",
        secret.display(),
        bob.state().display()
    );
    let id = ann.add(&["--on", "bob", "--shell", &command]);
    ann.wait_for_reason(&id, "not lent to you");
    bob.lend(&["--read", &marks]);
    assert_eq!(ann.on_branch(&ann.finish(&id, 0), "new.txt"), "new\n");
    let output: String = ann.events(&id, "output").iter().map(|event| text(&event["text"])).collect();
    ["broken\nfor guests\n[]\n", "no-read", "no-write", "no-key"]
        .into_iter()
        .for_each(|wanted| assert_has(&output, wanted));
    assert_has(text(&ann.finish(&ann.add(&["--on", "bob", "--shell", "exit 3"]), 1)["reason"]), "3");

    let fetch = format!("curl -s {}", service.url);
    assert_has(
        text(&ann.finish(&ann.add(&["--on", "bob", "--setup", &fetch, "x"]), 1)["reason"]),
        "setup failed",
    );
    let id = ann.add(&["--on", "bob", "--network", "on", "--shell", &fetch]);
    ann.wait_for_reason(&id, "only --network off");
    bob.lend(&["--network", "on"]);
    ann.finish(&id, 0);
    for option in [&["--sandbox", "off"][..], &["--read", "/"], &["--in-place"], &["--copy", ".env"]] {
        assert_has(
            ann.run(&[&["add", "--on", "bob", "x"], option].concat()).exits(2).stderr,
            "cannot go with --on",
        );
    }

    bob.configure("[mesh]\nmax_bundle_mb = 1");
    ann.commit("big", &std::iter::repeat_with(fastrand::alphanumeric).take(2_000_000).collect::<String>());
    assert_has(
        text(&ann.finish(&ann.add(&["--on", "bob", "--shell", "true"]), 1)["reason"]),
        "max_bundle_mb",
    );
}

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn the_lender_comes_first_and_teammates_take_turns() {
    let lan = Lan::new();
    let [ann, cat, bob] = lan.machines(["ann", "cat", "bob"]);
    form_team(&[&ann, &cat, &bob]);
    bob.lend(&["--for", "cat", "--label", "GPU"]);
    let wanted = ["--on", "any", "--label", "gpu", "--shell", "date +%s%N; sleep 0.3"];
    let first = ann.add(&wanted);
    ann.wait_for_reason(&first, "no machine lends");
    let hour = jiff::Timestamp::now().as_second() / 3600;
    bob.lend(&["--label", "gpu", "--hours", &format!("{}-{}", (hour + 2) % 24, (hour + 3) % 24)]);
    let named = cat.add(&["--on", "bob", "--shell", "date +%s%N; sleep 0.3"]);
    cat.wait_for_reason(&named, "lent only during");

    bob.wait_for_state(&bob.add(&["--shell", &bob.held("own")]), "in_progress");
    bob.lend(&["--label", "gpu"]);
    cat.wait_for_reason(&named, "busy with its own tasks");
    (0..3).for_each(|_| drop(ann.add(&wanted)));
    cat.add(&wanted);
    bob.release("own");
    let mut starts = Vec::new();
    for machine in [&ann, &cat] {
        machine.ok(&["wait", "--all", "--timeout", "120s"]);
        let start =
            |task: &Value| text(&machine.events(&task["id"].to_string(), "output")[0]["text"]).to_owned();
        starts.extend(machine.tasks().iter().map(|task| (start(task), &machine.name)));
    }
    starts.sort();
    assert_eq!(starts[..4].iter().filter(|(_, name)| *name == "cat").count(), 2, "{starts:?}");
}
