use std::io::read_to_string;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use midwatch_isolation::{FileError, Files, Policy, Sandbox};

use crate::support::{World, ok};

fn files(policy: Policy) -> Files {
    Sandbox::start(policy).unwrap().files().clone()
}

#[test]
fn a_write_keeps_mode_and_links_and_makes_parents() {
    let world = World::new();
    world.sh("echo a long old text > script; chmod 751 script; ln -s script soft; echo old > one; ln one two; ln -s new/file dangling");
    let files = files(world.policy());
    for (name, content) in [("soft", "1"), ("two", "longer than before"), ("dangling", "3"), ("a/b/c", "4")] {
        files.write(Path::new(name), content.as_bytes()).unwrap();
    }
    assert_eq!(
        world.sh("test -L soft; test -L dangling; cat script one new/file a/b/c; ls -l script | cut -c-10"),
        "1longer than before34-rwxr-x--x"
    );
    files.write(Path::new("one"), b"short").unwrap();
    assert_eq!(world.read("work/two"), "short");
}

#[test]
fn the_rules_follow_links() {
    let world = World::new();
    for name in ["home/.ssh/key", "home/notes", "state/queue", "reference/doc", "work/state/queue"] {
        world.write(name, "text");
    }
    world.sh("ln -s ../home out; ln -s ../reference ref; ln -s loop loop; mkfifo pipe");
    let mut policy = Policy {
        read: vec![world.path("reference")],
        protected: vec![world.path("work/.midwatch")],
        ..world.policy()
    };
    policy.hidden.push(world.path("work/state"));
    let files = files(policy);
    for name in [
        "out/notes",
        "../home/.ssh/key",
        "missing/../out/notes",
        "../state/queue",
        "state/queue",
        "../state/scratch/lock",
        "/proc/self/environ",
    ] {
        let error = files.open(Path::new(name)).unwrap_err();
        assert!(
            matches!(error, FileError::ReadDenied(_)) && error.to_string().contains("--read"),
            "{name}: {error}"
        );
    }
    for name in ["out/new", "ref/doc", "state/new", "../sibling"] {
        assert!(matches!(files.write(Path::new(name), b"x"), Err(FileError::WriteDenied(_))), "{name}");
    }
    assert!(matches!(files.write(Path::new(".MIDWATCH/config.toml"), b"x"), Err(FileError::Protected(_))));
    assert_eq!(read_to_string(files.open(Path::new("ref/doc")).unwrap()).unwrap(), "text");
    for name in ["pipe", "."] {
        assert!(matches!(files.open(Path::new(name)), Err(FileError::NotAFile(_))));
        assert!(files.write(Path::new(name), b"x").is_err());
    }
    assert!(files.open(Path::new("missing")).unwrap_err().is_not_found());
    assert!(files.resolve(Path::new("loop")).is_err());
}

#[test]
fn read_only_holds_with_the_sandbox_off_too() {
    for confined in [true, false] {
        let world = World::new();
        let error = files(Policy { read_only: true, confined, ..world.policy() })
            .write(Path::new("new"), b"x")
            .unwrap_err();
        assert!(error.to_string().contains("--read-only"), "{error}");
    }
}

#[test]
fn swapping_a_folder_for_a_link_never_leads_outside() {
    let world = World::new();
    world.write("home/file", "secret");
    world.sh("mkdir real; echo fine > real/file; ln -s ../home link");
    let (files, done) = (files(world.policy()), AtomicBool::new(false));
    let seen = std::thread::scope(|scope| {
        scope.spawn(|| {
            for name in
                ["work/real", "work/link"].iter().cycle().take_while(|_| !done.load(Ordering::Relaxed))
            {
                std::fs::rename(world.path(name), world.path("work/swapped")).unwrap();
                std::fs::rename(world.path("work/swapped"), world.path(name)).unwrap();
            }
        });
        let seen: Vec<_> = (0..5000)
            .filter_map(|_| read_to_string(files.open(Path::new("swapped/file")).ok()?).ok())
            .collect();
        done.store(true, Ordering::Relaxed);
        seen
    });
    assert!(seen.iter().all(|text| text == "fine\n"));
}

#[tokio::test]
async fn a_stash_can_be_read_but_not_changed() {
    let world = World::new();
    let sandbox = Sandbox::start(world.policy()).unwrap();
    let path = sandbox.files().stash("../page one", b"text").unwrap();
    assert_eq!(ok(&sandbox, &format!("! rm -f {0} 2>/dev/null; cat {0}", path.display())).await, "text");
    assert!(sandbox.files().open(&path).is_ok() && sandbox.files().write(&path, b"x").is_err());
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs namespaces"]
async fn tools_and_commands_share_the_private_tmp() {
    let world = World::new();
    let sandbox = Sandbox::start(world.policy()).unwrap();
    ok(&sandbox, "echo from shell > /tmp/midwatch-test-note").await;
    assert_eq!(
        read_to_string(sandbox.files().open(Path::new("/tmp/midwatch-test-note")).unwrap()).unwrap(),
        "from shell\n"
    );
    sandbox.files().write(Path::new("/tmp/midwatch-test/file"), b"from tool").unwrap();
    assert_eq!(ok(&sandbox, "cat /tmp/midwatch-test/file").await, "from tool");
    assert!(!Path::new("/tmp/midwatch-test").exists() && !Path::new("/tmp/midwatch-test-note").exists());
}

/// The test runs itself again, with a tiny file system over its working folder.
#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs unshare and namespaces"]
fn a_full_disk_leaves_the_old_content() {
    let world = World::new();
    let Some(small) = std::env::var_os("SMALL_DISK").map(std::path::PathBuf::from) else {
        let inner = format!(
            "mount -t tmpfs -o size=64k tmpfs $SMALL_DISK && \"{}\" --ignored a_full_disk",
            std::env::current_exe().unwrap().display()
        );
        assert!(world.sh(&format!("SMALL_DISK=$PWD unshare -Urm sh -c '{inner}'")).contains("1 passed"));
        return;
    };
    world.sh(&format!("cd {}; echo old > plain; echo old > linked; ln linked twin", small.display()));
    let files = files(Policy { workdir: small.clone(), ..world.policy() });
    for name in ["plain", "linked"] {
        assert!(files.write(Path::new(name), &[b'x'; 1 << 20]).is_err());
        assert_eq!(std::fs::read_to_string(small.join(name)).unwrap(), "old\n");
    }
    assert_eq!(std::fs::read_dir(small).unwrap().count(), 3);
}
