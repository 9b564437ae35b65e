//! The report and the merge queue.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::support::*;

/// Runs the first line of its prompt as a command, and each reply likewise.
pub fn obedient() -> Model {
    Model::new(|request| match request.messages().last().unwrap()["role"] == "tool" {
        true => say("Done <b>now</b>."),
        false if request.last().starts_with("The last commit") => shell("echo both > app.txt"),
        false => shell(request.last().lines().next().unwrap()),
    })
}

/// Queues a task that runs `command`, and waits for it.
pub fn done(scene: &Scene, command: &str, options: &[&str]) -> String {
    let verify: &[&str] = if options.contains(&"--verify") { &[] } else { &["--verify", "true"] };
    let id = scene.add(&[&[command], verify, options].concat());
    scene.finish(&id, 0);
    id
}

pub fn script(scene: &Scene, path: &str, body: &str) {
    scene.write(path, format!("#!/bin/sh\n{body}\n"));
    std::fs::set_permissions(scene.repo.join(path), std::fs::Permissions::from_mode(0o755)).unwrap();
}

/// These fields of each item of the report.
pub fn reported(scene: &Scene, fields: &[&str]) -> Value {
    let report = scene.ok(&["report", "--json"]).json();
    let row = |item: &Value| fields.iter().map(|field| item[field].clone()).collect::<Value>();
    report["items"].as_array().unwrap().iter().map(row).collect()
}

fn main_of(scene: &Scene) -> String {
    scene.git(&["rev-parse", "main"])
}

#[test]
fn conflicts_and_red_merges_change_nothing_and_can_be_mended() {
    let model = obedient();
    let scene = Scene::with(&model);
    done(&scene, "echo one > app.txt", &[]);
    done(&scene, "echo two > app.txt", &[]);
    done(&scene, "touch a", &["--verify", "echo looked; test ! -e b"]);
    done(&scene, "touch b", &[]);
    done(&scene, "true", &[]);
    let expected = json!([
        [1, "ready", [2]],
        [2, "ready", [1]],
        [3, "ready", []],
        [4, "ready", []],
        [5, "nothing_to_do", []]
    ]);
    assert_eq!(reported(&scene, &["id", "group", "conflicts_with"]), expected);
    assert_has(scene.ok(&["report", "--format", "html"]).stdout, "Done &lt;b&gt;now");
    assert_has(scene.ok(&["report", "--format", "markdown"]).stdout, "Done \\<b\\>now");
    assert_has(scene.ok(&["diff", "2"]).stdout, "-broken\n+two");

    let accepted = scene.run(&["accept", "--verified", "--json"]).exits(1).json();
    let outcomes: Vec<_> = accepted.as_array().unwrap().iter().map(|one| text(&one["outcome"])).collect();
    assert_eq!(outcomes, ["merged", "conflict", "merged", "red"]);
    assert_eq!(
        (scene.read("app.txt"), scene.git(&["status", "--porcelain"])),
        ("one\n".into(), String::new())
    );
    assert_eq!(reported(&scene, &["group", "next"])[1], json!(["flagged", "midwatch accept 4 --fix"]));
    scene.ok(&["reject", "4", "--why", "b is unwanted"]);
    scene.ok(&["report", "--clear"]);
    assert_eq!(
        reported(&scene, &["base_conflicts", "next"]),
        json!([[["app.txt"], "midwatch accept 2 --fix"]])
    );

    assert_has(scene.run(&["accept", "2", "--fix"]).exits(1).stdout, "task 6 is queued");
    scene.finish("6", 0);
    scene.ok(&["accept", "6"]);
    assert_eq!((scene.read("app.txt"), &scene.task("2")["review"]), ("both\n".into(), &json!("repaired")));
    assert_has(scene.ok(&["report"]).stdout, "Nothing waits for you");
    scene.finish(&scene.add(&["--shell", "echo $((6 * 7)) left; false"]), 1);
    assert_has(scene.ok(&["report"]).stdout, "42 left");
}

#[test]
fn uncommitted_work_is_never_harmed_wherever_the_base_is_checked_out() {
    let model = obedient();
    let scene = Scene::with(&model);
    scene.write(".git/info/exclude", "ignored\n");
    for command in
        ["touch a", "echo new > app.txt", "touch b", "touch c", "touch ignored; git add -f ignored"]
    {
        done(&scene, command, &[]);
    }
    scene.write("app.txt", "mine\n");
    scene.write("ignored", "precious\n");
    scene.git(&["add", "app.txt"]);
    scene.git(&["config", "merge.autoStash", "true"]);
    scene.ok(&["accept", "1"]);
    let before = main_of(&scene);
    scene.run(&["accept", "2", "5"]).exits(1);
    assert_eq!(
        [main_of(&scene), scene.read("app.txt"), scene.read("ignored")],
        [&before, "mine\n", "precious\n"]
    );

    scene.git(&["switch", "-qc", "other"]);
    scene.ok(&["accept", "3"]);
    scene.git(&["worktree", "add", "-q", "../second", "main"]);
    scene.ok(&["accept", "4"]);
    assert_eq!(scene.git(&["-C", "../second", "ls-files"]), "a\napp.txt\nb\nc\n");
    assert_eq!(scene.git(&["-C", "../second", "status", "--porcelain"]), "");
    assert_eq!(scene.git(&["status", "--porcelain"]), "M  app.txt\n");
}

#[test]
fn only_a_tasks_own_work_lands_when_it_is_stacked_edited_continued_or_on_a_snapshot() {
    let model = obedient();
    let scene = Scene::with(&model);
    done(&scene, "echo one > a", &[]);
    done(&scene, "echo two > a", &["--after", "1"]);
    scene.write("private", "not for main\n");
    done(&scene, "touch b", &["--with-changes"]);
    assert_eq!(reported(&scene, &["conflicts_with", "next"])[1], json!([[], "midwatch accept 1 2"]));
    assert_has(scene.run(&["accept", "2"]).exits(1).stdout, "builds on task 1");
    scene.ok(&["accept", "2", "1"]);

    scene.git(&["worktree", "add", "-q", "../edit", text(&scene.task("3")["branch"])]);
    scene.git(&["-C", "../edit", "merge", "-q", "--no-edit", "main"]);
    scene.write("../edit/b", "by hand\n");
    scene.git(&["-C", "../edit", "commit", "-qam", "Edit"]);
    scene.ok(&["accept", "3"]);
    assert_eq!(
        [scene.git(&["ls-files"]), scene.read("a"), scene.read("b")],
        ["a\napp.txt\nb\n", "two\n", "by hand\n"]
    );

    scene.ok(&["reply", "2", "echo three > a"]);
    scene.finish("2", 0);
    scene.ok(&["accept", "2"]);
    assert_eq!(scene.read("a"), "three\n");
}

#[test]
fn the_users_identity_signing_and_hooks_apply_and_a_tasks_hooks_never_run() {
    let model = obedient();
    let scene = Scene::with(&model);
    let marks = scene.marks();
    script(
        &scene,
        "hooks/pre-commit",
        &format!("git diff --cached --name-only >> {marks}/hook; test ! -e ba?"),
    );
    scene.git(&["add", "hooks"]);
    scene.git(&["commit", "-qm", "Hooks"]);
    done(&scene, "touch a", &["--verify", &format!("! touch {marks}/escaped")]);
    done(&scene, "touch bad", &[]);
    done(&scene, &format!("echo 'echo ran > {marks}/theirs' >> hooks/pre-commit"), &[]);
    script(
        &scene,
        "../sign",
        "cat >/dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; echo signed-by-tester",
    );
    let signer = format!("{}/sign", scene.root.display());
    for (key, value) in [
        ("core.hooksPath", "hooks"),
        ("commit.gpgSign", "true"),
        ("gpg.program", &signer),
        ("user.name", "Ada"),
    ] {
        scene.git(&["config", key, value]);
    }
    let said = scene.run(&["accept", "1", "2", "3"]).exits(1).stdout;
    assert_has(said, "it changes hooks/pre-commit");
    assert_eq!(scene.marked("hook"), "a\nbad\n");
    assert_has(scene.git(&["cat-file", "commit", "main"]), "gpgsig signed-by-tester");
    assert_eq!(scene.git(&["log", "-1", "--format=%an %cn %s"]), "Ada Ada touch a\n");
    scene.ok(&["accept", "3", "--no-hooks"]);
    assert_eq!(scene.marked("theirs"), "");
}

#[test]
fn setup_never_gets_the_files_of_a_task_that_had_no_network() {
    let model = obedient();
    let scene = Scene::with(&model);
    done(
        &scene,
        "echo new > app.txt",
        &["--setup", "cp app.txt seen", "--verify", "grep broken seen && grep new app.txt"],
    );
    scene.ok(&["accept", "1"]);
    assert_eq!(scene.git(&["ls-files"]), "app.txt\n");
}

/// A stand-in for git kills `accept` and its group as its Nth git command starts, for every N.
#[test]
fn killing_accept_at_any_step_leaves_the_repository_before_or_after() {
    let model = obedient();
    let mut scene = Scene::with(&model);
    done(&scene, "echo new > app.txt; touch a", &[]);
    let (marks, path, before) = (scene.marks(), scene.env["PATH"].clone(), main_of(&scene));
    let body = format!(
        "echo >> {marks}/calls; [ $(wc -l < {marks}/calls) = \"$FATAL\" ] && kill -9 $PPID\nPATH='{path}' exec git \"$@\""
    );
    script(&scene, "../bin/git", &body);
    scene.set("PATH", &format!("{}/bin:{path}", scene.root.display()));
    let mut landed = 0;
    for step in 1.. {
        scene.write("../marks/calls", "");
        let mut child =
            scene.command(&["accept", "1"]).env("FATAL", step.to_string()).process_group(0).spawn().unwrap();
        let status = child.wait().unwrap();
        let _already_gone = kill_process_group(Pid::from_child(&child), Signal::KILL);
        scene.wait_until_no_process("--ff-only");
        assert_eq!(scene.git(&["status", "--porcelain"]), "");
        let is_after = main_of(&scene) != before;
        assert_eq!(scene.read("app.txt"), if is_after { "new\n" } else { "broken\n" });
        landed += usize::from(is_after);
        if status.success() {
            break;
        }
        assert_eq!(status.code(), None, "step {step}");
    }
    assert!(landed > 1, "no kill came as the branch moved");
    assert_eq!(
        (scene.git(&["rev-parse", "main^"]), &scene.task("1")["review"]),
        (before, &json!("accepted"))
    );
}

#[test]
fn a_pull_request_holds_the_checked_work_and_nothing_private() {
    for (program, words) in [
        ("gh", "pr create --head=midwatch/1-touch-a --base=main"),
        ("glab", "mr create --yes --source-branch=midwatch/1-touch-a"),
    ] {
        let model = obedient();
        let mut scene = Scene::with(&model);
        let remote = format!("../{}.git", if program == "gh" { "github" } else { "gitlab" });
        scene.git(&["clone", "-q", "--bare", ".", &remote]);
        scene.git(&["remote", "add", "origin", &remote]);
        scene.commit("unpushed", "x\n");
        scene.write("private", "x\n");
        done(&scene, "touch a", &["--with-changes"]);
        scene.set("PATH", &format!("{}/bin:{}", scene.root.display(), scene.env["PATH"]));
        script(&scene, &format!("../bin/{program}"), "echo not logged in >&2; exit 4");
        assert_has(scene.run(&["accept", "1", "--pr"]).exits(1).stdout, "not logged in");
        script(
            &scene,
            &format!("../bin/{program}"),
            "echo \"$@\" > ../marks/asked; echo https://forge.invalid/1",
        );
        let before = main_of(&scene);
        assert_has(scene.ok(&["accept", "1", "--pr"]).stdout, "https://forge.invalid/1");
        assert_has(scene.marked("asked"), words);
        assert_eq!(
            scene.git(&["-C", &remote, "ls-tree", "--name-only", "midwatch/1-touch-a"]),
            "a\napp.txt\n"
        );
        assert_eq!(main_of(&scene), before);
    }
}

#[test]
fn an_exported_patch_gives_exactly_the_branchs_tree() {
    let model = obedient();
    let scene = Scene::with(&model);
    done(
        &scene,
        r"printf '\0\377\033' > bin; printf 'a\r\n\351 ' > odd; chmod +x odd; ln -s odd link; mv app.txt ä.txt",
        &[],
    );
    scene.ok(&["export", "1", "--patch", "../change.patch"]);
    scene.git(&["apply", "--index", "--whitespace=nowarn", "../change.patch"]);
    let tree = format!("{}^{{tree}}", text(&scene.task("1")["branch"]));
    assert_eq!(scene.git(&["write-tree"]), scene.git(&["rev-parse", &tree]));
    assert_has(scene.ok(&["export", "1"]).stdout, "Calls **shell**");
    assert_eq!(scene.ok(&["export", "1", "--json"]).json_lines()[0]["type"], "started");
}

#[test]
fn a_reply_goes_on_from_the_users_own_commit_on_the_branch() {
    let model = obedient();
    let scene = Scene::with(&model);
    let branch = scene.task(&done(&scene, "touch a", &[]))["branch"].clone();
    scene.git(&["checkout", "-q", text(&branch)]);
    scene.commit("mine", "mine\n");
    scene.git(&["checkout", "-q", "main"]);
    scene.ok(&["reply", "1", "cp mine copy"]);
    assert_eq!(scene.finish("1", 0)["branch"], branch);
    scene.ok(&["accept", "1"]);
    assert_eq!([scene.read("mine"), scene.read("copy")], ["mine\n"; 2]);
}

#[test]
fn work_on_top_of_a_superseded_run_is_not_merged_without_it() {
    let model = obedient();
    let scene = Scene::with(&model);
    scene.ok(&["cron", "add", "@yearly", "touch below", "--name", "n", "--verify", "true"]);
    for id in ["1", "2"] {
        scene.ok(&["cron", "run", "n"]);
        scene.finish(id, 0);
    }
    let above = done(&scene, "touch above", &["--after", "1"]);
    let refused = scene.run(&["accept", &above]).exits(1);
    assert_has(refused.stdout + &refused.stderr, "task 1, which is superseded");
    assert!(!scene.repo.join("above").exists());
}

#[test]
fn a_task_whose_repository_was_moved_away_parks_and_buys_nothing_more() {
    let model = obedient();
    let mut scene = Scene::with(&model);
    let (here, away) = (scene.repo.clone(), scene.root.join("away"));
    scene.add(&["touch a", "--write", &scene.marks(), "--verify", &scene.held("verify")]);
    scene.wait_for_mark("verify-began");
    std::fs::rename(&here, &away).unwrap();
    scene.repo = away.clone();
    scene.release("verify");
    assert_has(text(&scene.finish("1", 3)["reason"]), "move it back");
    std::fs::rename(&away, &here).unwrap();
    scene.repo = here;
    scene.ok(&["retry", "1"]);
    assert_eq!((scene.on_branch(&scene.finish("1", 0), "a"), model.count()), (String::new(), 2));
}

#[test]
fn a_run_that_cannot_begin_leaves_no_old_patch_and_says_so_in_its_summary() {
    let scene = Scene::new();
    scene.write("../old.patch", "an earlier run's");
    scene
        .run(&["run", "Go", "--model", "nowhere/m", "--patch", "../old.patch", "--summary", "../summary.md"])
        .exits(2);
    assert_eq!(scene.read("../old.patch"), "");
    assert_has(scene.read("../summary.md"), "unknown provider");
}
