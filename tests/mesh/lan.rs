//! Hosts on a bridge, with no route to anywhere else.

use std::cell::Cell;
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::Arc;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::support::*;

fn sh(script: &str) {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
}

struct Namespace(String);

impl Namespace {
    fn new() -> Self {
        let name = format!("mw-{}-{:08x}", std::process::id(), fastrand::u32(..));
        sh(&format!("ip netns add {name}; ip -n {name} link set lo up"));
        Self(name)
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        drop(Command::new("ip").args(["netns", "delete", &self.0]).status());
    }
}

pub struct Lan {
    switch: Namespace,
    hosts: Cell<u8>,
}

/// Its processes are ended before its namespace goes.
pub struct Machine {
    pub scene: Scene,
    pub name: String,
    pub ip: String,
    namespace: Namespace,
}

impl std::ops::Deref for Machine {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

impl Lan {
    pub fn new() -> Self {
        let switch = Namespace::new();
        sh(&format!(
            "ip -n {0} link add bridge0 type bridge mcast_snooping 0; ip -n {0} link set bridge0 up",
            switch.0
        ));
        Self { switch, hosts: Cell::new(0) }
    }

    pub fn machine(&self, name: &str) -> Machine {
        self.hosts.set(self.hosts.get() + 1);
        let (namespace, number, mut scene) = (Namespace::new(), self.hosts.get(), Scene::new());
        let (switch, host, ip) = (&self.switch.0, &namespace.0, format!("10.77.0.{number}"));
        sh(&format!(
            "ip -n {switch} link add port{number} type veth peer name eth0 netns {host}
            ip -n {switch} link set port{number} master bridge0 up
            ip -n {host} address add {ip}/24 dev eth0
            ip -n {host} link set eth0 up"
        ));
        scene.namespace = Some(host.clone());
        Machine { scene, name: name.into(), ip, namespace }
    }

    pub fn machines<const N: usize>(&self, names: [&str; N]) -> [Machine; N] {
        names.map(|name| self.machine(name))
    }
}

/// Each joins through the one before it.
pub fn form_team(machines: &[&Machine]) {
    machines[0].share();
    machines.windows(2).for_each(|pair| pair[1].join(pair[0]));
    for (one, other) in machines.iter().flat_map(|one| machines.iter().map(move |other| (one, other))) {
        if one.name != other.name {
            one.wait_to_see(other, "active");
        }
    }
}

impl Machine {
    /// Runs `work` on a thread whose sockets are this machine's.
    pub fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let namespace = std::fs::File::open(format!("/run/netns/{}", self.namespace.0)).unwrap();
        let enter =
            || move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        std::thread::scope(|scope| scope.spawn(|| (enter(), work()).1).join().unwrap())
    }

    /// A model on this machine's loopback, which no other machine can reach. It lasts as long as the process.
    pub fn model(&self, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Arc<Model> {
        let model = Arc::new(self.inside(|| Model::new(script)));
        std::mem::forget(model.clone());
        model
    }

    /// Makes it this machine's `mock/m`, with a key.
    pub fn pay_for(&mut self, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Arc<Model> {
        let model = self.model(script);
        self.scene.add_provider("mock", "openai-chat", &model, 1.0);
        self.scene.set("MIDWATCH_MODEL", "mock/m");
        model
    }

    pub fn share(&self) {
        self.ok(&["peer", "share", "--name", &self.name]);
    }

    pub fn invite(&self) -> String {
        self.ok(&["peer", "invite"]).stdout.trim().into()
    }

    pub fn join(&self, inviter: &Self) {
        self.ok(&["peer", "join", &inviter.invite(), "--name", &self.name]);
    }

    pub fn lend(&self, terms: &[&str]) {
        self.ok(&[&["peer", "lend"], terms].concat());
    }

    pub fn peers(&self) -> Vec<Value> {
        serde_json::from_value(self.ok(&["peer", "list", "--json"]).json()).unwrap()
    }

    pub fn view_of(&self, other: &Self) -> Value {
        self.peers().into_iter().find(|peer| peer["name"] == other.name).unwrap_or_default()
    }

    pub fn wait_to_see(&self, other: &Self, state: &str) -> Value {
        let what = format!("{} sees {} as {state}", self.name, other.name);
        until(&what, || Some(self.view_of(other)).filter(|peer| peer["state"] == state))
    }

    pub fn wait_for_reason(&self, id: &str, words: &str) {
        until(words, || text(&self.task(id)["reason"]).contains(words).then_some(()));
    }

    pub fn wait_for_log(&self, id: &str, words: &str) {
        until(words, || self.ok(&["logs", id, "--json"]).stdout.contains(words).then_some(()));
    }

    pub fn events(&self, id: &str, kind: &str) -> Vec<Value> {
        self.ok(&["logs", id, "--json"])
            .json_lines()
            .into_iter()
            .filter(|event| event["type"] == kind)
            .collect()
    }

    /// Drops the packets that arrive from the LAN and match `rule`, in place of any earlier rule.
    pub fn drop_incoming(&self, rule: &str) {
        self.heal();
        self.ip_exec(&format!(
            "nft 'add table inet test; add chain inet test in {{ type filter hook input priority 0; }}; add rule inet test in iifname eth0 {rule} drop'"
        ));
    }

    pub fn heal(&self) {
        self.ip_exec("nft flush ruleset");
    }

    pub fn ip_exec(&self, command: &str) {
        sh(&format!("ip netns exec {} {command}", self.namespace.0));
    }

    /// Whether `needle` is on its disk, or anywhere in its processes' memory.
    pub fn holds(&self, needle: &str) -> bool {
        use std::os::unix::fs::FileExt;
        let in_memory = |pid: i32| {
            let (maps, memory) = (
                std::fs::read_to_string(format!("/proc/{pid}/maps")).ok()?,
                std::fs::File::open(format!("/proc/{pid}/mem")).ok()?,
            );
            maps.lines().filter(|line| line.contains(" rw-p ")).find_map(|line| {
                let [from, to] = [0, 1]
                    .map(|part| u64::from_str_radix(line.split(['-', ' ']).nth(part).unwrap(), 16).unwrap());
                let mut bytes = vec![0; (to - from) as usize];
                memory.read_exact_at(&mut bytes, from).ok()?;
                String::from_utf8_lossy(&bytes).contains(needle).then_some(())
            })
        };
        self.state_contains(needle) || self.processes().iter().any(|(pid, _)| in_memory(*pid).is_some())
    }
}

pub fn write(path: &str, content: &str) -> Reply {
    call("write", json!({ "path": path, "content": content }))
}

/// Gives each conversation these replies in turn.
pub fn playing<const N: usize>(replies: [Reply; N]) -> impl Fn(&Request) -> Reply + Send + Sync {
    move |request| replies[request.step().min(N - 1)].clone()
}

/// Holds back a model's reply until the test lets it go.
#[derive(Clone, Default)]
pub struct Latch(Arc<std::sync::atomic::AtomicBool>);

impl Latch {
    pub fn open(&self) {
        self.0.store(true, std::sync::atomic::Ordering::SeqCst);
    }

    /// Like `playing`, but reply number `step` waits for `open`.
    pub fn before<const N: usize>(
        &self,
        step: usize,
        replies: [Reply; N],
    ) -> impl Fn(&Request) -> Reply + Send + Sync + use<N> {
        let (latch, play) = (self.clone(), playing(replies));
        move |request| {
            until("the latch opens", || {
                (request.step() != step || latch.0.load(std::sync::atomic::Ordering::SeqCst)).then_some(())
            });
            play(request)
        }
    }
}
