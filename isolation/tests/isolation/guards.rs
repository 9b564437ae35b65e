//! Each rule, under each kind of kernel.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use midwatch_isolation::{Enforcement, Error, KernelLimits, Network, Policy, Sandbox};

use crate::support::{BOTH, World, ok, run, serve};

/// Whether a script succeeds, given what is enforced.
type Expect = fn(&Enforcement) -> bool;
const ALLOWED: Expect = |_| true;
const DENIED: Expect = |_| false;
const WITH_NAMESPACES: Expect = |kernel| kernel.namespaces;
const WITHOUT_NAMESPACES: Expect = |kernel| !kernel.namespaces;

fn kernels() -> impl Iterator<Item = (KernelLimits, Enforcement)> {
    let limits = [true, false].into_iter().flat_map(|namespaces| {
        [1, 4, 6, u32::MAX].map(|landlock_abi| KernelLimits { namespaces, landlock_abi })
    });
    limits.map(|limits| (limits, Enforcement::under(limits)))
}

async fn check(policy: Policy, (limits, kernel): &(KernelLimits, Enforcement), table: &[(Expect, &str)]) {
    let sandbox = Sandbox::start_limited(policy, *limits).unwrap();
    for (expect, script) in table {
        let output = run(&sandbox, script).await;
        assert_eq!(
            output.exit.success(),
            expect(kernel),
            "`{script}` under {}: {output:?}",
            kernel.mechanism
        );
    }
    sandbox.close().await;
}

fn furnished() -> World {
    let world = World::new();
    for name in [
        "home/.ssh/key",
        "home/.cargo/credentials.toml",
        "home/notes",
        "state/queue",
        "state/other/file",
        "reference/doc",
        "shared/file",
        "work/src/file",
    ] {
        world.write(name, "text");
    }
    world
}

#[tokio::test]
async fn files_are_confined() {
    for kernel in kernels() {
        let world = furnished();
        world.write("home/tools/bin/tool", "#!/bin/sh\ncat $ROOT/home/tools/lib/data");
        world.write("home/tools/lib/data", "text");
        world.write("home/.npmrc", "registry=http://mirror.example/\n//mirror.example/:_authToken=hush\n");
        world.sh("chmod +x ../home/tools/bin/tool; ln -s reference ../alias; ln -s ../home planted");
        let mut policy =
            Policy { read: vec![world.path("alias")], write: vec![world.path("shared")], ..world.policy() };
        policy.env.insert(
            "PATH".into(),
            format!("/usr/bin:/bin:{0}home/tools/bin:{0}home:{0}work/planted", world.path("").display()),
        );
        let table = [
            (ALLOWED, "echo x > new && mkdir -p a/b && rm -r a new"),
            (
                ALLOWED,
                "echo x > $HOME/f && echo x > $TMPDIR/f && mktemp && mkdir -p $CARGO_HOME && echo x > $CARGO_HOME/f",
            ),
            (ALLOWED, "cat /etc/passwd /proc/self/status > /dev/null && head -c1 /dev/urandom"),
            (ALLOWED, "cat $ROOT/alias/doc && echo x >> $ROOT/shared/file && tool"),
            (ALLOWED, "grep mirror $HOME/.npmrc && ! grep hush $HOME/.npmrc"),
            (DENIED, "cat $ROOT/home/.ssh/key"),
            (DENIED, "cat $ROOT/home/.cargo/credentials.toml"),
            (DENIED, "cat $ROOT/home/.npmrc"),
            (DENIED, "cat $ROOT/home/notes"),
            (DENIED, "cat planted/notes"),
            (DENIED, "ln $ROOT/home/notes hard"),
            (DENIED, "cat $ROOT/state/queue"),
            (DENIED, "ls $ROOT/state/other"),
            (DENIED, "rm $ROOT/state/scratch/lock"),
            (DENIED, "echo x > $ROOT/home/new"),
            (DENIED, "echo x > ../sibling"),
            (DENIED, "echo x > $ROOT/reference/doc"),
            (DENIED, "ln $ROOT/reference/doc hard"),
            (DENIED, "mv $ROOT/reference/doc $ROOT/reference/moved"),
            (DENIED, "echo x > $ROOT/home/tools/bin/tool"),
            (WITHOUT_NAMESPACES, "chmod 600 $ROOT/reference/doc"),
            (WITHOUT_NAMESPACES, "test -e $ROOT/home/notes"),
        ];
        check(policy, &kernel, &table).await;
        assert_eq!(world.read("reference/doc"), "text");
    }
}

#[tokio::test]
async fn hidden_folders_stay_hidden_beneath_granted_ones() {
    for kernel in kernels() {
        let world = furnished();
        world.write("work/deep/state/queue", "text");
        let mut policy = Policy { read: vec![world.path(""), world.path("work/src")], ..world.policy() };
        policy.hidden.push(world.path("work/deep/state"));
        let table = [
            (ALLOWED, "ls . .. && cat $ROOT/home/notes && echo x > src/new && echo x > $HOME/f"),
            (DENIED, "cat $ROOT/home/.ssh/key"),
            (DENIED, "cat $ROOT/home/.cargo/credentials.toml"),
            (DENIED, "cat $ROOT/state/queue"),
            (DENIED, "cat deep/state/queue"),
            (DENIED, "echo x > deep/state/new"),
            (DENIED, "mv deep/state deep/moved"),
            (DENIED, "mv deep moved"),
            (WITH_NAMESPACES, "echo x > new"),
        ];
        check(policy, &kernel, &table).await;
    }
}

#[tokio::test]
async fn read_only_allows_no_writes_to_the_checkout() {
    for kernel in kernels() {
        let world = furnished();
        let table = [
            (ALLOWED, "cat src/file && mktemp"),
            (DENIED, "echo x > new"),
            (DENIED, "echo x > src/file"),
            (DENIED, "rm src/file"),
        ];
        check(Policy { read_only: true, ..world.policy() }, &kernel, &table).await;
    }
}

#[tokio::test]
async fn other_processes_are_out_of_reach() {
    for kernel in kernels() {
        let world = World::new();
        let mut bystander = std::process::Command::new("sleep");
        let mut bystander =
            std::os::unix::process::CommandExt::process_group(bystander.arg("900"), 0).spawn().unwrap();
        let mut policy = world.policy();
        policy.env.insert("OTHER".into(), bystander.id().to_string());
        let table = [
            (DENIED, "kill -9 $OTHER"),
            (DENIED, "kill -9 -$OTHER"),
            (DENIED, "cat /proc/$OTHER/environ"),
            (DENIED, "ls /proc/$OTHER/cwd/"),
            (DENIED, "cat /proc/$PPID/environ"),
            (WITHOUT_NAMESPACES, "grep -q 900 /proc/$OTHER/cmdline"),
            (ALLOWED, "sleep 900 & echo $! > pid; sleep 900 & echo $$ > group"),
            (ALLOWED, "kill $(cat pid) && kill -9 -$(cat group)"),
        ];
        check(policy, &kernel, &table).await;
        assert!(bystander.try_wait().unwrap().is_none());
        bystander.kill().unwrap();
        bystander.wait().unwrap();
    }
}

#[tokio::test]
async fn a_denial_names_the_option_that_allows_it() {
    for (limits, kernel) in kernels() {
        let world = furnished();
        let sandbox = Sandbox::start_limited(Policy { read_only: true, ..world.policy() }, limits).unwrap();
        for (script, option) in [
            ("cat $ROOT/home/notes", Some("`--read DIR`")),
            ("echo x > $ROOT/shared/new", Some("`--write DIR`")),
            ("touch new", Some("`--read-only`")),
            ("cat missing.txt $ROOT/no/such/file", None),
            ("no-such-program", None),
            ("./src/file", None),
        ] {
            let output = run(&sandbox, script).await;
            let named = output
                .denial
                .as_ref()
                .map(|denial| denial.contains("sandbox") && denial.contains(option.unwrap_or("?")));
            assert_eq!(named, option.map(|_| true), "`{script}` under {}: {output:?}", kernel.mechanism);
        }
    }
}

#[tokio::test]
async fn with_nothing_to_confine_by_it_refuses() {
    let (world, limits) = (World::new(), KernelLimits { namespaces: false, landlock_abi: 0 });
    let sandbox = Sandbox::start_limited(world.policy(), limits).unwrap();
    assert!(sandbox.ready().await.unwrap_err().to_string().contains("--sandbox off"));
    assert!(matches!(
        sandbox.run(&midwatch_isolation::Command::shell("touch ran")).await,
        Err(Error::CannotConfine(_))
    ));
    assert!(!world.path("work/ran").exists());
    let report = Enforcement::under(limits);
    assert!(!report.can_confine() && report.lines()[0].contains("--sandbox off"));
}

#[test]
#[ignore = "needs namespaces and Landlock ABI 6"]
fn the_limits_give_the_kernels_that_they_name() {
    for (limits, kernel) in kernels().filter(|(limits, _)| limits.landlock_abi <= 6) {
        let abi = if limits.namespaces && limits.landlock_abi == 1 { 0 } else { limits.landlock_abi };
        assert_eq!((kernel.namespaces, kernel.landlock_abi), (limits.namespaces, abi), "{kernel:?}");
    }
}

#[tokio::test]
#[ignore = "needs python3"]
async fn sockets_and_raw_calls_are_confined() {
    let python = |code: &str| {
        format!("python3 -c \"import os; from socket import *; root = os.environ['ROOT']; {code}\"")
    };
    for kernel in kernels() {
        let world = furnished();
        let name = world.path("abstract").display().to_string();
        let _servers = (
            UnixListener::bind(world.path("state/socket")).unwrap(),
            UnixDatagram::bind(world.path("state/datagrams")).unwrap(),
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap(),
        );
        let port = serve(&world.path("reference"));
        let always = [
            (DENIED, python("socket(AF_UNIX).connect(root + '/state/socket')")),
            (DENIED, python("socket(AF_UNIX).connect(chr(0) + root + '/abstract')")),
            (DENIED, python("socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', root + '/state/datagrams')")),
            (DENIED, python("os.truncate(root + '/reference/doc', 0)")),
            (DENIED, python("os.open(root + '/reference/doc', os.O_RDONLY | os.O_TRUNC)")),
            (ALLOWED, python("socketpair()")),
            (WITH_NAMESPACES, python("os.openpty(); import multiprocessing; multiprocessing.Lock()")),
        ];
        let own_server = python("s = create_server(('127.0.0.1', 0)); create_connection(s.getsockname())");
        let our_server = python(&format!("create_connection(('127.0.0.1', {port}))"));
        let own_socket =
            python("s = socket(AF_UNIX); s.bind('own'); s.listen(); socket(AF_UNIX).connect('own')");
        let has_unix: Expect = |kernel| kernel.namespaces || kernel.landlock_abi >= 9;
        let off = [
            (DENIED, our_server.clone()),
            (WITH_NAMESPACES, own_server.clone()),
            (WITH_NAMESPACES, python("socket(AF_INET, SOCK_DGRAM)")),
            (has_unix, own_socket),
        ];
        let on = [(ALLOWED, our_server), (ALLOWED, own_server)];
        for (network, rows) in [(Network::Off, &off[..]), (Network::On, &on[..])] {
            let table: Vec<_> =
                always.iter().chain(rows).map(|(expect, script)| (*expect, script.as_str())).collect();
            check(Policy { network, read: vec![world.path("reference")], ..world.policy() }, &kernel, &table)
                .await;
        }
    }
}

#[tokio::test]
#[ignore = "needs python3"]
async fn a_refused_socket_is_explained() {
    for limits in BOTH {
        let world = World::new();
        let sandbox = Sandbox::start_limited(world.policy(), limits).unwrap();
        let script = "python3 -c \"import socket; socket.create_server(('127.0.0.1', 0))\"";
        let output = run(&sandbox, script).await;
        assert_eq!(
            output.denial.is_some_and(|denial| denial.contains("--network on")),
            !output.exit.success()
        );
    }
}

#[tokio::test]
async fn a_resumed_task_gains_nothing_by_what_it_left_in_its_own_folders() {
    for kernel in kernels() {
        let world = furnished();
        let name = world.path("").file_name().unwrap().display().to_string();
        let plant =
            "rm $HOME/.gitconfig; ln -s $ROOT/home/new $HOME/.gitconfig; ln -s $ROOT/home $HOME/.config";
        check(world.policy(), &kernel, &[(ALLOWED, plant)]).await;
        world.write("home/.config/git/ignore", "*.swp");
        world.sh(&format!("cd ../state/scratch/tmp; rm -rf {name}; ln -s $ROOT/home {name}"));
        check(world.policy(), &kernel, &[(WITHOUT_NAMESPACES, "test -e $ROOT/home/notes")]).await;
        assert_eq!(world.sh("ls ../home"), "notes");
    }
}

#[tokio::test]
#[ignore = "needs curl"]
async fn the_proxy_reaches_only_listed_hosts() {
    for (limits, kernel) in kernels() {
        let world = furnished();
        let (listed, other) = (serve(&world.path("reference")), serve(&world.path("reference")));
        let policy =
            Policy { network: Network::Hosts(vec![format!("127.0.0.1:{listed}")]), ..world.policy() };
        let sandbox = Sandbox::start_limited(policy, limits).unwrap();
        if !kernel.namespaces && kernel.landlock_abi < 4 {
            assert!(sandbox.ready().await.unwrap_err().to_string().contains("--network"));
            continue;
        }
        for way in ["", "--proxytunnel"] {
            assert_eq!(ok(&sandbox, &format!("curl -sSf {way} http://127.0.0.1:{listed}/doc")).await, "text");
            let refused = run(&sandbox, &format!("curl -sS {way} http://127.0.0.1:{other}/doc")).await;
            assert!(refused.denial.unwrap_or(refused.text).contains("--network"));
        }
        assert!(
            !run(&sandbox, &format!("curl -sS --noproxy '*' http://127.0.0.1:{listed}/doc"))
                .await
                .exit
                .success()
        );
    }
}
