//! Disk space, retention, backups and damage.

use crate::support::*;

#[test]
fn low_space_pauses_dispatch_and_loses_nothing() {
    let scene = Scene::new();
    scene.configure("limits.min_free_mb = 1000000000000");
    let id = scene.add(&["--shell", "true"]);
    assert_has(scene.ok(&["list"]).stderr, "limits.min_free_mb");
    assert_eq!(scene.task(&id)["state"], "pending");
    scene.configure("");
    scene.finish(&id, 0);
}

#[test]
fn gc_removes_only_what_is_saved() {
    let model = Model::new(|request| match (request.step(), request.prompt()) {
        (0, prompt) if prompt.contains("[stash]") => shell("echo aside > app.txt; git stash -q"),
        (0, _) => shell("echo work > app.txt"),
        (_, prompt) if prompt.contains("[ask]") => call("ask", json!({ "question": "Go on?" })),
        _ => say("Done."),
    });
    let scene = Scene::with(&model);
    [("[plain]", 0), ("[stash]", 0), ("[ask]", 3)]
        .iter()
        .for_each(|(prompt, code)| drop(scene.finish(&scene.add(&[prompt]), *code)));
    scene.write("../midwatch/state/tasks/not-ours/file", "x");
    assert_eq!(scene.ok(&["gc", "--json"]).json()["checkouts"], 0);

    scene.configure("limits.keep_checkouts = '0s'\nlimits.keep_tasks = '0s'");
    assert_eq!(scene.ok(&["gc", "--json"]).json(), json!({ "checkouts": 1, "caches": 0, "tasks": 1 }));
    assert_eq!(std::fs::read_dir(scene.state().join("tasks")).unwrap().count(), 3);
    assert_eq!(scene.git(&["show", "midwatch/1-plain:app.txt"]), "work\n");
}

#[test]
fn a_backup_taken_while_running_restores_and_no_id_is_reused() {
    let scene = Scene::new();
    scene.finish(&scene.add(&["--shell", "echo remembered"]), 0);
    scene.add(&["--shell", &scene.held("call")]);
    scene.wait_for_mark("call-began");
    scene.ok(&["backup", "../copy.db"]);
    scene.run(&["backup", "../copy.db"]).exits(2);
    scene.release("call");
    scene.ok(&["add", "--shell", "true", "--wait"]);
    assert_has(scene.run(&["backup", "--restore", "../copy.db"]).exits(2).stderr, "midwatch daemon stop");
    scene.ok(&["daemon", "stop"]);
    scene.wait_until_no_process("");
    scene.run(&["backup", "--restore", "app.txt"]).exits(2);

    scene.ok(&["backup", "--restore", "../copy.db"]);
    assert_eq!((scene.tasks().len(), scene.ok(&["logs", "1"]).stdout), (2, "remembered\n".into()));
    scene.ok(&["resume"]);
    assert_eq!(scene.add(&["--shell", "true", "--wait"]), "4");
    assert_eq!(scene.marked("call-began"), "began\n");
}

#[test]
fn a_damaged_database_is_set_aside_and_reported() {
    let scene = Scene::new();
    let garbage = "not a database ".repeat(1000);
    scene.write("../midwatch/state/midwatch.db", &garbage);
    assert_has(scene.run(&["add", "--shell", "true"]).exits(1).stderr, "backup --restore");
    assert_has(scene.ok(&["list"]).stderr, "damaged");
    assert!(scene.state_contains("not a database not a database"));
    scene.ok(&["add", "--shell", "true", "--wait"]);
}

#[test]
fn a_newer_format_is_refused() {
    let scene = Scene::new();
    scene.ok(&["list"]);
    let path = scene.state().join("midwatch.db");
    let mut bytes = std::fs::read(&path).unwrap();
    // The last byte of SQLite's user_version.
    bytes[63] = 99;
    std::fs::write(&path, &bytes).unwrap();
    for arguments in [&["list"][..], &["add", "--shell", "true"]] {
        assert_has(scene.run(arguments).exits(1).stderr, "upgrade midwatch");
    }
    assert_eq!(std::fs::read(path).unwrap(), bytes);
}

#[test]
#[ignore = "takes a minute"]
fn ten_thousand_tasks_leave_memory_descriptors_and_the_log_flat_under_a_stalled_follower() {
    let scene = Scene::new();
    scene.ok(&["add", "--shell", "seq 300000", "--wait"]);
    let mut stalled = scene.spawn(&["logs", "1"]);
    scene.write("../batch.jsonl", "{\"shell\": \"echo x\"}\n".repeat(1000));
    let mut footprints = Vec::new();
    for _ in 0..10 {
        scene.add(&["--file", "../batch.jsonl"]);
        scene.ok(&["wait", "--all"]);
        let measure = |(pid, _): &(i32, String)| {
            let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
            let kilobytes: usize = status
                .lines()
                .find(|line| line.starts_with("RssAnon"))?
                .split_whitespace()
                .nth(1)?
                .parse()
                .ok()?;
            Some((kilobytes, std::fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count()))
        };
        footprints.push(
            scene
                .processes()
                .iter()
                .filter_map(measure)
                .fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1)),
        );
    }
    println!("KiB and descriptors after each thousand: {footprints:?}");
    let (early, late) = (footprints[3], footprints[9]);
    assert!(late.0 < early.0 + 4096 && late.1 <= early.1 + 8, "{footprints:?}");
    assert!(scene.state().join("midwatch.db-wal").metadata().unwrap().len() <= 32 << 20);
    stalled.kill().unwrap();
    stalled.wait().unwrap();
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_disk_that_fills_up_under_a_task_loses_nothing() {
    let mut scene = Scene::new();
    let disk = format!("{}/disk", scene.root.display());
    std::fs::create_dir(&disk).unwrap();
    let _mounted = SmallDisk::mount(&scene, &disk);
    scene.set("MIDWATCH_STATE", &format!("{disk}/state"));
    let model = Model::playing([
        shell(&format!("echo one > work; {}", scene.held("call"))),
        shell("echo two > more"),
        say("Done."),
    ]);
    scene.add_provider("mock", "openai-chat", &model, 1.0);
    scene.configure("limits.min_free_mb = 5");
    scene.add(&["Work", "--model", "mock/m", "--write", &scene.marks(), "--retries", "0"]);
    scene.wait_for_mark("call-began");

    let log = std::path::Path::new(&disk).join("state/midwatch.db-wal");
    until("the log has its room", || (log.metadata().ok()?.len() >= 4 << 20).then_some(()));
    scene.program("sh", &["-c", &format!("cat /dev/zero > {disk}/filler")]).output().unwrap();
    let add = || scene.command(&["add", "--shell", "true"]).output().unwrap().status.success();
    let accepted = (0..1000).take_while(|_| add()).count();
    scene.release("call");
    scene.wait_until_no_process("__worker");
    assert_has(scene.run(&["add", "--shell", "true"]).exits(1).stderr, "disk is full");
    std::fs::remove_file(format!("{disk}/filler")).unwrap();

    let task = scene.finish("1", 0);
    assert_eq!([scene.on_branch(&task, "work"), scene.on_branch(&task, "more")], ["one\n", "two\n"]);
    assert_eq!((scene.tasks().len(), scene.marked("call-began")), (1 + accepted, "began\n".into()));
}

struct SmallDisk(std::process::Command);

impl SmallDisk {
    fn mount(scene: &Scene, folder: &str) -> Self {
        assert!(
            scene
                .program("mount", &["-t", "tmpfs", "-o", "size=16m", "tmpfs", folder])
                .status()
                .unwrap()
                .success()
        );
        Self(scene.program("umount", &["--lazy", folder]))
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        drop(self.0.status());
    }
}
