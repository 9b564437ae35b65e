use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

use midwatch_isolation::{Command, KernelLimits, Output, Policy, Repository, Sandbox, remove_tree};

pub const PATIENCE: Duration = Duration::from_secs(120);
/// Stock Ubuntu 24.04.
pub const NO_NAMESPACES: KernelLimits = KernelLimits { namespaces: false, landlock_abi: 4 };
pub const BOTH: [KernelLimits; 2] = [KernelLimits::NONE, NO_NAMESPACES];

/// A scratch home, a folder to work in, and a state folder that holds the task's own.
pub struct World {
    root: PathBuf,
}

impl Drop for World {
    fn drop(&mut self) {
        let _ = remove_tree(&self.root);
    }
}

impl World {
    pub fn new() -> World {
        let world = World { root: tempfile::tempdir().unwrap().keep().canonicalize().unwrap() };
        for folder in ["home", "work", "state"] {
            fs::create_dir(world.path(folder)).unwrap();
        }
        world
    }

    /// With a repository in `work` that has one commit.
    pub fn with_repository() -> World {
        let world = World::new();
        world.sh(
            "git init -qb main; echo one > a; echo '*.env' > .gitignore; git add .; git commit -qm First",
        );
        world
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn write(&self, name: &str, content: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// `$ROOT` is the folder that holds everything. Git has no identity.
    pub fn env(&self) -> BTreeMap<String, String> {
        let folders = [("HOME", self.path("home")), ("ROOT", self.root.clone())];
        let folders = folders.map(|(name, path)| (name.to_owned(), path.display().to_string()));
        let rest = [("PATH", "/usr/local/bin:/usr/bin:/bin"), ("GIT_CONFIG_NOSYSTEM", "1")];
        folders.into_iter().chain(rest.map(|(name, value)| (name.to_owned(), value.to_owned()))).collect()
    }

    pub fn policy(&self) -> Policy {
        let policy = Policy::new(self.path("work"), self.path("state/scratch"), self.path("state/caches"));
        Policy { hidden: vec![self.path("state")], env: self.env(), ..policy }
    }

    pub fn repository(&self) -> Repository {
        Repository::discover(&self.path("work"), &self.env()).unwrap()
    }

    /// Runs a script in `work` as the user would, and returns its trimmed output.
    pub fn sh(&self, script: &str) -> String {
        let git = "git() { command git -c user.name=User -c user.email=user@example.invalid -c protocol.file.allow=always \"$@\"; }";
        let mut shell = std::process::Command::new("sh");
        shell
            .args(["-ec", &format!("{git}\n{script}")])
            .current_dir(self.path("work"))
            .env_clear()
            .envs(self.env());
        let output = shell.stdin(Stdio::null()).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }
}

pub async fn run(sandbox: &Sandbox, line: &str) -> Output {
    sandbox.run(&Command::shell(line).timeout(PATIENCE)).await.unwrap()
}

/// Runs a script that must succeed at every step, and returns its trimmed output.
pub async fn ok(sandbox: &Sandbox, script: &str) -> String {
    let output = run(sandbox, &format!("set -e\n{script}")).await;
    assert!(output.exit.success(), "{script}: {output:?}");
    output.text.trim().to_owned()
}

/// A FIFO that tells when processes hold it and when the last of them is dead, in any PID namespace.
pub struct Lifeline(mpsc::Receiver<()>);

impl Lifeline {
    /// Processes hold it with `3> NAME`.
    pub fn new(world: &World, name: &str) -> Lifeline {
        world.sh(&format!("mkfifo {name}"));
        let (path, (sender, receiver)) = (world.path("work").join(name), mpsc::channel());
        std::thread::spawn(move || {
            let mut fifo = fs::File::open(path).unwrap();
            let _ = sender.send(());
            std::io::copy(&mut fifo, &mut std::io::sink()).unwrap();
            let _ = sender.send(());
        });
        Lifeline(receiver)
    }

    pub fn wait_until_held(&self) {
        self.0.recv_timeout(PATIENCE).unwrap();
    }

    pub fn wait_until_dropped(&self) {
        self.0.recv_timeout(PATIENCE).unwrap();
    }

    pub fn is_still_held(&self) -> bool {
        self.0.try_recv().is_err()
    }
}

/// Serves the files of `folder` on loopback, and returns the port.
pub fn serve(folder: &Path) -> u16 {
    let (listener, folder) = (TcpListener::bind("127.0.0.1:0").unwrap(), folder.to_owned());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let name = head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or_default();
            let (status, body) = fs::read(folder.join(name.trim_start_matches('/')))
                .map_or((404, Vec::new()), |body| (200, body));
            let head = format!(
                "HTTP/1.1 {status} Done\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            let _ = client.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    port
}
