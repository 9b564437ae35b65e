//! NATS servers, and the machines that use them.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use crate::support::*;

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub struct Server {
    pub url: String,
    pub folder: tempfile::TempDir,
    port: u16,
    monitor: u16,
    process: Option<Child>,
}

impl Server {
    /// `more` is added to its configuration, in which `DIR` stands for its folder.
    pub fn configured(more: &str) -> Self {
        let (folder, port, monitor) = (tempfile::tempdir().unwrap(), free_port(), free_port());
        let text =
            format!("listen: 127.0.0.1:{port}\nhttp: 127.0.0.1:{monitor}\nserver_name: node{port}\n{more}\n");
        std::fs::write(folder.path().join("nats.conf"), text.replace("DIR", folder.path().to_str().unwrap()))
            .unwrap();
        Self { url: format!("nats://127.0.0.1:{port}"), folder, port, monitor, process: None }
    }

    pub fn new() -> Self {
        Self::configured(JETSTREAM).started()
    }

    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    pub fn start(&mut self) {
        let mut command = Command::new("nats-server");
        command
            .arg("-c")
            .arg(self.folder.path().join("nats.conf"))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        self.process = Some(command.spawn().expect("nats-server is installed"));
        until("the server listens", || TcpStream::connect(("127.0.0.1", self.port)).ok());
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            drop(process.kill().and_then(|()| process.wait()));
        }
    }

    pub fn cluster() -> Vec<Self> {
        let ports = [(); 3].map(|()| free_port());
        let routes = ports.map(|port| format!("nats://127.0.0.1:{port}")).join(", ");
        let node = |port| {
            format!("{JETSTREAM}\ncluster {{ name: test, listen: 127.0.0.1:{port}, routes: [{routes}] }}")
        };
        let servers: Vec<_> = ports.iter().map(|port| Self::configured(&node(port)).started()).collect();
        until("the cluster has a leader", || servers[0].state()["meta_cluster"]["leader"].as_str().map(drop));
        servers
    }

    fn state(&self) -> Value {
        let url = format!("http://127.0.0.1:{}/jsz?streams=true", self.monitor);
        serde_json::from_slice(
            &Command::new("curl").args(["-s", "--noproxy", "*", &url]).output().unwrap().stdout,
        )
        .unwrap_or_default()
    }

    pub fn leads(&self, stream: &str) -> bool {
        let state = self.state();
        let mut streams = state["account_details"][0]["stream_detail"].as_array().into_iter().flatten();
        streams.any(|one| {
            text(&one["name"]).ends_with(stream) && one["cluster"]["leader"] == format!("node{}", self.port)
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

pub const JETSTREAM: &str = "jetstream { store_dir: \"DIR/data\", max_file_store: 20GB }";

/// Joins the pool `ci`, with a lease that is short enough to wait for.
pub fn join(scene: Scene, url: &str, name: &str, terms: &[&str]) -> Scene {
    scene.configure("[limits]\nlease = '6s'");
    scene.ok(&[&["pool", "join", "ci", "--url", url, "--name", name], terms].concat());
    scene
}

pub fn submitter(url: &str) -> Scene {
    join(Scene::new(), url, "submitter", &["--slots", "0"])
}

pub fn pool_of(scene: &Scene) -> Value {
    scene.ok(&["pool", "list", "--json"]).json()[0].clone()
}

pub fn events(scene: &Scene, id: &str, kind: &str) -> Vec<Value> {
    scene.ok(&["logs", id, "--json"]).json_lines().into_iter().filter(|event| event["type"] == kind).collect()
}

/// Queues this command `count` times from outside any repository.
pub fn add_commands(scene: &Scene, count: usize, command: &str) {
    scene.write("../tasks.jsonl", format!("{}\n", json!({ "shell": command })).repeat(count));
    scene.ok(&["add", "--file", "../tasks.jsonl", "--on", "pool:ci", "--repo", &scene.marks()]);
}
