//! One supervisor for each user, whatever happens around it.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use crate::support::*;

fn supervisors(scene: &Scene) -> usize {
    scene.processes().iter().filter(|(_, line)| line.contains("__supervisor")).count()
}

#[test]
fn ten_clients_at_once_get_one_supervisor_even_over_a_stale_socket() {
    let scene = Scene::new();
    scene.ok(&["daemon", "start"]);
    scene.kill_everything();
    let clients: Vec<_> = (0..10).map(|_| scene.spawn(&["add", "--shell", "true"])).collect();
    let mut ids: Vec<u32> =
        clients.into_iter().map(|client| Ran::of(client).exits(0).stdout.trim().parse().unwrap()).collect();
    ids.sort();
    assert_eq!(ids, (1..=10).collect::<Vec<_>>());
    scene.ok(&["wait", "--all"]);
    until("one is left", || (supervisors(&scene) == 1).then_some(()));
    for folder in [scene.state(), scene.state().join("run")] {
        assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }
}

#[test]
fn status_starts_nothing_and_stop_leaves_nothing() {
    let scene = Scene::new();
    assert_eq!((scene.supervisor(), supervisors(&scene)), (Value::Null, 0));
    scene.ok(&["add", "--shell", "true", "--wait"]);
    scene.add(&["--shell", "true", "--at", "1h"]);
    scene.ok(&["daemon", "stop"]);
    assert_has(scene.ok(&["list"]).stderr, "midwatch daemon start");
    scene.wait_until_no_process("");
}

#[test]
fn workers_are_reused_and_their_number_follows_the_settings_file() {
    let scene = Scene::new();
    scene.configure("workers = 1");
    ["a", "b"].iter().for_each(|name| drop(scene.add(&["--shell", &scene.held(name)])));
    let first = scene.wait_for_state("1", "in_progress")["worker_pid"].clone();
    assert_eq!(scene.task("2")["state"], "pending");

    scene.configure("workers = 2");
    scene.wait_for_mark("b-began");
    scene.configure("workers = oops");
    let status = || scene.ok(&["daemon", "status", "--json"]).json();
    assert_eq!(
        until("it warns", || Some(status()).filter(|status| status["warnings"] != json!([])))["workers"],
        2
    );

    scene.configure("workers = 2");
    scene.release("a");
    scene.add(&["--shell", &scene.held("c")]);
    assert_eq!(scene.wait_for_state("3", "in_progress")["worker_pid"], first);
}

#[test]
fn the_supervisor_exits_when_idle_but_not_while_something_is_scheduled() {
    let scene = Scene::new();
    scene.configure("limits.idle_exit = '200ms'");
    scene.add(&["--shell", "echo ran > ../marks/late", "--at", "1s"]);
    scene.wait_for_mark("late");
    scene.wait_until_no_process("");
}

#[test]
fn a_home_too_long_for_a_socket_address_works() {
    let mut scene = Scene::new();
    scene.set("MIDWATCH_HOME", &format!("{}/{}", scene.root.display(), "long".repeat(40)));
    scene.ok(&["add", "--shell", "true", "--wait"]);
    scene.ok(&["daemon", "stop"]);
    let paths = midwatch_config::Paths::under(scene.env["MIDWATCH_HOME"].as_ref());
    std::fs::remove_dir_all(paths.sockets).unwrap();
}

#[test]
fn a_deleted_or_replaced_binary_disturbs_no_task_and_loses_no_key() {
    let mut scene = Scene::new();
    let (original, installed) = (scene.binary.clone(), scene.root.join("installed"));
    // Another program does the copying: a file that this process wrote could be busy in one of its forks.
    let install = |scene: &Scene| {
        assert!(scene.program("cp", &[]).args([&original, &installed]).status().unwrap().success())
    };
    install(&scene);
    scene.binary = installed.clone();
    scene.set("DEPLOY_TOKEN", KEY);
    scene.add(&["--shell", &scene.held("a")]);
    scene.add(&["--shell", "echo $DEPLOY_TOKEN > token", "--at", "1h"]);
    scene.wait_for_mark("a-began");
    let old = scene.supervisor();
    scene.env.remove("DEPLOY_TOKEN");

    std::fs::remove_file(&installed).unwrap();
    scene.binary = original.clone();
    scene.ok(&["add", "--shell", "true", "--wait"]);
    assert_eq!(scene.supervisor(), old);

    install(&scene);
    scene.binary = installed.clone();
    assert_ne!(scene.supervisor(), old);
    scene.release("a");
    scene.ok(&["edit", "2", "--at", "0s"]);
    scene.ok(&["wait", "--all"]);
    assert_eq!((scene.marked("a-began"), scene.read("token")), ("began\n".into(), format!("{KEY}\n")));
}

#[test]
fn another_protocol_version_is_told_so_and_can_still_stop_it() {
    let scene = Scene::new();
    scene.ok(&["daemon", "start"]);
    let ask = |line: &str| {
        let mut stream = UnixStream::connect(scene.state().join("run/supervisor")).unwrap();
        writeln!(stream, "{line}").unwrap();
        BufReader::new(stream).lines().next().unwrap().unwrap()
    };
    assert_has(ask("not json"), "not a request");
    assert_has(ask(r#"{"version": 999, "request": {"from_the_future": 1}}"#), "midwatch daemon stop");
    ask(r#"{"version": 999, "request": "shutdown"}"#);
    scene.wait_until_no_process("__supervisor");
}

#[test]
fn the_supervisor_and_its_tasks_outlive_the_terminal_that_started_them() {
    let scene = Scene::new();
    let mut login = scene.program("setsid", &["-w", "sh", "-c", "\"$0\" add --shell \"$1\" && kill -HUP 0"]);
    login.arg(&scene.binary).arg(scene.held("task")).output().unwrap();
    scene.wait_for_mark("task-began");
    assert_eq!(supervisors(&scene), 1);
    scene.release("task");
    assert_eq!(scene.finish("1", 0)["attempts"], 1);
}

#[test]
#[ignore = "needs user namespaces"]
fn with_no_file_watches_left_it_works_and_says_what_it_cannot_see() {
    let scene = Scene::new();
    let line = "echo 0 > /proc/sys/user/max_inotify_watches && exec \"$0\" daemon start";
    Ran::of(scene.program("unshare", &["-r", "sh", "-c", line]).arg(&scene.binary).spawn().unwrap()).exits(0);
    scene.ok(&["add", "--shell", "true", "--wait"]);
    assert_has(scene.ok(&["daemon", "status", "--json"]).stdout, "settings are not watched");
}
