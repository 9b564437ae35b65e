use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use midwatch_isolation::{Command, Error, Exit, KernelLimits, Policy, Sandbox};

use crate::support::{BOTH, Lifeline, World, ok, run};

/// Confined with namespaces, without them, and with `--sandbox off`.
const MODES: [Option<KernelLimits>; 3] = [Some(BOTH[0]), Some(BOTH[1]), None];
/// Leaves the group and the session, and loses its parent.
const DETACH: &str = if cfg!(target_os = "linux") { "setsid" } else { "" };

fn start(world: &World, mode: Option<KernelLimits>) -> Sandbox {
    Sandbox::start_limited(
        Policy { confined: mode.is_some(), ..world.policy() },
        mode.unwrap_or(KernelLimits::NONE),
    )
    .unwrap()
}

#[tokio::test]
async fn output_and_exit_come_back_with_nothing_to_wait_for() {
    for mode in MODES {
        let world = World::new();
        let sandbox = start(&world, mode);
        let output =
            run(&sandbox, "echo out; echo err >&2; cat; echo $PAGER $GIT_EDITOR > /dev/stdout; exit 3").await;
        assert_eq!((output.exit, &*output.text, output.file), (Exit::Code(3), "out\nerr\ncat true\n", None));
        assert_eq!(run(&sandbox, "kill -9 $$").await.exit, Exit::Signal(9));
        assert!(!run(&sandbox, "echo > /dev/tty").await.exit.success());
        assert_eq!(ok(&sandbox, "yes | head -1").await, "y");
        assert_eq!(sandbox.close().await, [""; 0]);
    }
}

#[tokio::test]
async fn odd_commands_are_errors_that_leave_the_sandbox_usable() {
    let world = World::new();
    let sandbox = Sandbox::start(world.policy()).unwrap();
    for command in
        [Command::shell("a\0b"), Command::shell(" ".repeat(3 << 20)), Command::shell("true").cwd("missing")]
    {
        assert!(matches!(sandbox.run(&command).await, Err(Error::Spawn(_))));
    }
    assert_eq!(run(&sandbox, "--version").await.exit, Exit::Code(127));
    assert!(sandbox.run(&Command::shell("true").timeout(Duration::MAX)).await.unwrap().exit.success());
    assert!(matches!(
        Sandbox::start(Policy { workdir: world.path("missing"), ..world.policy() }),
        Err(Error::Folder { .. })
    ));
    assert!(matches!(
        Sandbox::start(Policy { workdir: world.path("state"), ..world.policy() }),
        Err(Error::CannotConfine(_))
    ));
}

#[tokio::test]
async fn a_flood_is_capped_in_memory_and_on_disk() {
    let world = World::new();
    let sandbox = Sandbox::start(world.policy()).unwrap();
    let flood = Command::shell("echo first; yes | head -c 50000000; echo last").keep_bytes(100);
    let output = sandbox.run(&flood).await.unwrap();
    assert_eq!(output.total_bytes, 50_000_011);
    assert!(output.text.starts_with("first\n") && output.text.ends_with("last\n") && output.text.len() < 150);
    let file = output.file.unwrap();
    assert!(file.metadata().unwrap().len() < 33 << 20);
    assert_eq!(ok(&sandbox, &format!("head -1 {0}; tail -1 {0}", file.display())).await, "first\nlast");
}

#[tokio::test]
async fn a_server_outlives_its_command_and_may_keep_printing() {
    for mode in MODES {
        let world = World::new();
        let (sandbox, line) = (start(&world, mode), Lifeline::new(&world, "line"));
        world.sh("mkfifo go printed");
        let server = "trap \"\" TERM; read x < go; yes | head -c 1000000 && echo > printed; sleep 900";
        assert_eq!(
            ok(&sandbox, &format!("exec 3> line; {DETACH} sh -c '{server}' & echo started")).await,
            "started"
        );
        line.wait_until_held();
        ok(&sandbox, "echo > go; read x < printed").await;
        assert!(line.is_still_held());
        sandbox.end_processes().await.unwrap();
        line.wait_until_dropped();
        assert_eq!(ok(&sandbox, "echo usable").await, "usable");
    }
}

#[tokio::test]
async fn a_timeout_returns_the_output_so_far() {
    let sandbox = Sandbox::unconfined().unwrap();
    let mut timeout = Duration::from_millis(50);
    loop {
        let output = sandbox
            .run(&Command::shell("trap 'echo bye; exit' TERM; echo hello; sleep 900 & wait").timeout(timeout))
            .await
            .unwrap();
        assert_eq!(output.exit, Exit::TimedOut);
        // On a busy machine the shell may not have got that far.
        if output.text.contains("hello") {
            break assert_eq!(output.text, "hello\nbye\n");
        }
        timeout *= 2;
    }
}

#[tokio::test]
async fn cancelling_ends_that_commands_tree_and_no_other() {
    for mode in MODES {
        let world = World::new();
        let sandbox = start(&world, mode);
        let (server, tree) = (Lifeline::new(&world, "server"), Lifeline::new(&world, "tree"));
        ok(&sandbox, &format!("exec 3> server; {DETACH} sleep 900 &")).await;
        server.wait_until_held();
        let (printed, seen) = tokio::sync::oneshot::channel::<()>();
        let mut printed = Some(printed);
        let mut on_output = |_: &[u8]| drop(printed.take());
        let command =
            Command::shell(format!("exec 3> tree; ({DETACH} sleep 900 &); sleep 900 & echo up; wait"));
        tokio::select! {
            exit = sandbox.stream(&command, &mut on_output) => panic!("{exit:?}"),
            _ = seen => {}
        }
        tree.wait_until_held();
        tree.wait_until_dropped();
        assert_eq!(ok(&sandbox, "echo usable").await, "usable");
        assert!(server.is_still_held());
        drop(sandbox);
        server.wait_until_dropped();
    }
}

#[tokio::test]
async fn commands_run_side_by_side() {
    let world = World::new();
    world.sh("mkfifo meet");
    let sandbox = Sandbox::start(world.policy()).unwrap();
    assert_eq!(
        tokio::join!(ok(&sandbox, "cat meet"), ok(&sandbox, "echo hello > meet")),
        ("hello".into(), String::new())
    );
}

#[tokio::test]
async fn the_users_own_commands_get_exactly_their_folder_and_environment() {
    let (world, sandbox) = (World::new(), Sandbox::unconfined().unwrap());
    let command = Command::shell("echo $PWD $HOME $PAGER").cwd(world.path("work")).env(world.env());
    let expected = format!("{} {}\n", world.path("work").display(), world.path("home").display());
    assert_eq!(sandbox.run(&command).await.unwrap().text, expected);
}

#[tokio::test]
async fn a_command_that_kills_its_parent_costs_only_the_tasks_processes() {
    for mode in MODES {
        let world = World::new();
        let (sandbox, line) = (start(&world, mode), Lifeline::new(&world, "line"));
        run(&sandbox, "exec 3> line; sleep 900 & kill -9 $PPID").await;
        sandbox.end_processes().await.unwrap();
        line.wait_until_held();
        line.wait_until_dropped();
        assert_eq!(ok(&sandbox, "echo usable").await, "usable");
    }
}

#[tokio::test]
async fn the_next_attempt_waits_for_the_last_process_of_the_one_before() {
    let world = World::new();
    world.sh("mkfifo up");
    let first = Sandbox::start(world.policy()).unwrap();
    ok(&first, "(trap '' TERM; echo > up; while :; do echo old >> log; done) & read x < up").await;
    drop(first);
    let second = Sandbox::start(world.policy()).unwrap();
    ok(&second, "echo new > log; sleep 0.1").await;
    assert_eq!(world.read("work/log"), "new\n");
}

/// The test runs a copy of itself as the owner, and deletes that copy before it starts a sandbox.
#[tokio::test]
async fn killing_the_owner_ends_everything_and_restores_protected_paths() {
    if let Some(root) = std::env::var_os("OWNER_OF").map(std::path::PathBuf::from) {
        std::io::stdin().read_line(&mut String::new()).unwrap();
        let policy = Policy {
            confined: std::env::var_os("CONFINED").is_some(),
            protected: vec![root.join("work/.midwatch")],
            ..Policy::new(root.join("work"), root.join("state/scratch"), root.join("state/caches"))
        };
        let script =
            format!("trap '' TERM; mkdir .midwatch; exec 3> line; ({DETACH} sleep 900 &); sleep 900");
        run(&Sandbox::start(policy).unwrap(), &script).await;
        return;
    }
    for settings in [
        &[("CONFINED", "1")][..],
        &[("CONFINED", "1"), ("MIDWATCH_SANDBOX_NAMESPACES", "off"), ("MIDWATCH_SANDBOX_ABI", "4")],
        &[],
    ] {
        let world = World::new();
        let line = Lifeline::new(&world, "line");
        world.sh(&format!("cp '{}' ../owner", std::env::current_exe().unwrap().display()));
        let mut owner = std::process::Command::new(world.path("owner"));
        owner
            .arg("killing_the_owner")
            .env_clear()
            .env("OWNER_OF", world.path(""))
            .envs(settings.iter().copied());
        let mut owner = owner.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        if cfg!(target_os = "linux") {
            std::fs::remove_file(world.path("owner")).unwrap();
        }
        owner.stdin.take().unwrap().write_all(b"\n").unwrap();
        line.wait_until_held();
        owner.kill().unwrap();
        owner.wait().unwrap();
        line.wait_until_dropped();
        std::fs::File::open(world.path("state/scratch/lock")).unwrap().lock().unwrap();
        assert!(!world.path("work/.midwatch").exists());
        let next = Sandbox::start(world.policy()).unwrap();
        next.ready().await.unwrap();
        assert!(next.close().await[0].contains(".midwatch"));
    }
}
