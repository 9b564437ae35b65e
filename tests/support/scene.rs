//! A scratch home and repository, with an environment that holds nothing of the machine's but `PATH`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{Model, text, until};

pub const KEY: &str = "sk-test-0123456789abcdefghij";

pub struct Scene {
    pub root: PathBuf,
    pub repo: PathBuf,
    pub binary: PathBuf,
    pub env: BTreeMap<String, String>,
    /// The network namespace that midwatch runs in, if not the test's.
    pub namespace: Option<String>,
    /// The `[providers]` and `[models]` tables of the models in use.
    models: String,
    _folder: tempfile::TempDir,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap_or(-1), stdout, stderr }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\nstdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Scene {
    /// A repository whose one commit holds `app.txt`.
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("mw").tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        ["repo", "home", "marks"].iter().for_each(|name| std::fs::create_dir(root.join(name)).unwrap());
        let env = [
            ("PATH", std::env::var("PATH").unwrap()),
            ("HOME", format!("{}/home", root.display())),
            ("MIDWATCH_HOME", format!("{}/midwatch", root.display())),
            ("USER", "tester".into()),
            ("TZ", "UTC".into()),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
        ];
        let scene = Self {
            repo: root.join("repo"),
            binary: env!("CARGO_BIN_EXE_midwatch").into(),
            env: env.map(|(name, value)| (name.into(), value)).into(),
            namespace: None,
            models: String::new(),
            root,
            _folder: folder,
        };
        scene.write("../home/.gitconfig", "[user]\nname = tester\nemail = tester@example.invalid\n");
        scene.git(&["init", "-qb", "main"]);
        scene.commit("app.txt", "broken\n");
        scene
    }

    /// A scene whose model is `mock/m`, at a dollar for a million tokens, with its key in `MOCK_KEY`.
    pub fn with(model: &Model) -> Self {
        let mut scene = Self::new();
        scene.add_provider("mock", "openai-chat", model, 1.0);
        scene.set("MIDWATCH_MODEL", "mock/m");
        scene
    }

    pub fn add_provider(&mut self, id: &str, dialect: &str, model: &Model, price: f64) {
        let variable = format!("{}_KEY", id.to_uppercase());
        self.models += &format!(
            "[providers.{id}]\ndialect = '{dialect}'\nbase_url = '{}'\nkey_env = '{variable}'\n\
             [models.'{id}/m']\ncontext_window = 100000\nmax_output = 100\ninput_price = {price:?}\noutput_price = {price:?}\n",
            model.url
        );
        self.set(&variable, KEY);
        self.configure("");
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.env.insert(name.into(), value.into());
    }

    /// Replaces the user's settings, by rename as editors do.
    pub fn configure(&self, settings: &str) {
        let home = Path::new(&self.env["MIDWATCH_HOME"]);
        std::fs::create_dir_all(home).unwrap();
        std::fs::write(self.root.join("config.new"), format!("{settings}\n{}", self.models)).unwrap();
        std::fs::rename(self.root.join("config.new"), home.join("config.toml")).unwrap();
    }

    pub fn state(&self) -> PathBuf {
        Path::new(&self.env["MIDWATCH_HOME"]).join("state")
    }

    /// A folder outside the repository for commands to leave marks in. Agents need `--write` for it.
    pub fn marks(&self) -> String {
        format!("{}/marks", self.root.display())
    }

    pub fn marked(&self, name: &str) -> String {
        self.read(&format!("../marks/{name}"))
    }

    pub fn wait_for_mark(&self, name: &str) {
        until(name, || (!self.marked(name).is_empty()).then_some(()));
    }

    /// A command that leaves the mark `NAME-began` and then waits for `release(NAME)`.
    pub fn held(&self, name: &str) -> String {
        let marks = self.marks();
        format!("echo began >> {marks}/{name}-began; until [ -e {marks}/{name}-go ]; do sleep 0.02; done")
    }

    pub fn release(&self, name: &str) {
        self.write(&format!("../marks/{name}-go"), "");
    }

    /// Paths are relative to the repository.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.repo.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.repo.join(path)).unwrap_or_default()
    }

    pub fn commit(&self, path: &str, content: &str) {
        self.write(path, content);
        self.git(&["add", path]);
        self.git(&["commit", "-qm", path]);
    }

    pub fn program(&self, program: impl AsRef<Path>, arguments: &[&str]) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(arguments).current_dir(&self.repo).env_clear().envs(&self.env);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    #[track_caller]
    pub fn git(&self, arguments: &[&str]) -> String {
        Ran::of(self.program("git", arguments).spawn().unwrap()).exits(0).stdout
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        match &self.namespace {
            Some(name) => self.program(
                "ip",
                &[&["netns", "exec", name, self.binary.to_str().unwrap()], arguments].concat(),
            ),
            None => self.program(&self.binary, arguments),
        }
    }

    pub fn spawn(&self, arguments: &[&str]) -> Child {
        self.command(arguments).spawn().unwrap()
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.spawn(arguments))
    }

    pub fn run_with_input(&self, arguments: &[&str], input: &[u8]) -> Ran {
        let mut child = self.command(arguments).stdin(Stdio::piped()).spawn().unwrap();
        drop(child.stdin.take().unwrap().write_all(input));
        Ran::of(child)
    }

    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> Ran {
        self.run(arguments).exits(0)
    }

    /// Returns the id.
    #[track_caller]
    pub fn add(&self, arguments: &[&str]) -> String {
        self.ok(&[&["add"], arguments].concat()).stdout.trim().to_owned()
    }

    /// Waits for the task to settle with this exit code, and returns it.
    #[track_caller]
    pub fn finish(&self, id: &str, code: i32) -> Value {
        let waited = self.run(&["wait", id, "--timeout", "120s"]);
        assert_eq!(waited.code, code, "{}\n{}", waited.stderr, self.run(&["logs", id, "--full"]).stdout);
        self.task(id)
    }

    /// Sees a task through, and returns the first thing that its model was told.
    #[track_caller]
    pub fn first_message(&self, model: &Model, arguments: &[&str]) -> String {
        self.finish(&self.add(arguments), 0);
        model.requests().last().unwrap().prompt()
    }

    pub fn task(&self, id: &str) -> Value {
        self.ok(&["show", id, "--json"]).json()
    }

    pub fn tasks(&self) -> Vec<Value> {
        serde_json::from_value(self.ok(&["list", "--json"]).json()).unwrap()
    }

    pub fn wait_for_state(&self, id: &str, state: &str) -> Value {
        until(state, || Some(self.task(id)).filter(|task| task["state"] == state))
    }

    /// The history of a schedule (`cron`) or a rule (`on`), once it has `count` records.
    pub fn history(&self, command: &str, id: &str, count: usize) -> Vec<Value> {
        let history = || self.ok(&[command, "history", id, "--json"]).json().as_array().cloned();
        until("the history grows", || history().filter(|runs| runs.len() >= count))
    }

    /// Puts a stand-in for a system program on the `PATH`. It adds its arguments to the mark of its name.
    pub fn stand_in(&mut self, program: &str, then: &str) {
        self.write("../stand-in", format!("#!/bin/sh\necho \"$*\" >> {}/{program}\n{then}\n", self.marks()));
        // Written by another process, so that no thread of ours holds it open when it is run.
        let install =
            format!("mkdir -p ../bin && cp ../stand-in ../bin/{program} && chmod +x ../bin/{program}");
        Ran::of(self.program("sh", &["-c", &install]).spawn().unwrap()).exits(0);
        self.set("PATH", &format!("{}/bin:{}", self.root.display(), self.env["PATH"]));
    }

    /// Runs an example's script beside the repository, and plays the example's model from here on.
    pub fn set_up_example(&mut self, name: &str, script: &str) -> String {
        let folder = format!("{}/examples/{name}", env!("CARGO_MANIFEST_DIR"));
        self.repo = self.root.join("example");
        std::fs::create_dir(&self.repo).unwrap();
        Ran::of(self.program("sh", &[&format!("{folder}/{script}")]).spawn().unwrap()).exits(0);
        self.set("MIDWATCH_MODEL", &format!("script/{folder}/model.jsonl"));
        folder
    }

    /// A file as the task's branch has it.
    pub fn on_branch(&self, task: &Value, path: &str) -> String {
        self.git(&["show", &format!("{}:{path}", text(&task["branch"]))])
    }

    pub fn supervisor(&self) -> Value {
        self.ok(&["daemon", "status", "--json"]).json()["pid"].clone()
    }

    /// The id and command line of every live process that this scene gave rise to.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let ours = format!("={}/", self.root.display());
        let look = |entry: std::fs::DirEntry| {
            let read = |name| {
                Some(
                    String::from_utf8_lossy(&std::fs::read(entry.path().join(name)).ok()?).replace('\0', " "),
                )
            };
            let pid = entry.file_name().to_str()?.parse().ok()?;
            let in_scene = std::fs::read_link(entry.path().join("cwd")).ok()?.starts_with(&self.root);
            (in_scene || read("environ")?.contains(&ours)).then_some((pid, read("cmdline")?))
        };
        std::fs::read_dir("/proc").unwrap().flatten().filter_map(look).collect()
    }

    pub fn wait_until_no_process(&self, containing: &str) {
        until(&format!("no process has `{containing}`"), || {
            self.processes().iter().all(|(_, line)| !line.contains(containing)).then_some(())
        });
    }

    /// Like a reboot: the supervisor and all workers die at the same moment.
    pub fn kill_everything(&self) {
        until("all are dead", || {
            let alive = self.processes();
            for signal in [Signal::STOP, Signal::KILL] {
                alive.iter().for_each(|(pid, _)| send(*pid, signal));
            }
            // A dying process drops out of that list a moment before its locks are freed.
            (alive.is_empty() && !self.holds_a_lock()).then_some(())
        });
    }

    fn holds_a_lock(&self) -> bool {
        let entries = std::fs::read_dir(self.state().join("locks")).into_iter().flatten().flatten();
        entries
            .flat_map(|entry| std::fs::File::open(entry.path()))
            .any(|lock| lock.try_lock_shared().is_err())
    }

    /// Whether `needle` is in any file of the state folder.
    pub fn state_contains(&self, needle: &str) -> bool {
        self.program("grep", &["-rqF", "-D", "skip", needle]).arg(self.state()).status().unwrap().success()
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        self.kill_everything();
    }
}

pub fn send(pid: impl TryInto<i32>, signal: Signal) {
    let _already_gone = kill_process(Pid::from_raw(pid.try_into().ok().unwrap()).unwrap(), signal);
}

/// `pid` is a field of a task or of the supervisor's status.
pub fn kill(pid: &Value) {
    send(pid.as_i64().unwrap(), Signal::KILL);
}
