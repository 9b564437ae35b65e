//! `mcp serve`, over its stdio.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use crate::support::*;

struct Caller(Child);

impl Caller {
    fn new(scene: &Scene, flags: &[&str]) -> Self {
        let mut caller =
            Self(scene.command(&[&["mcp", "serve"], flags].concat()).stdin(Stdio::piped()).spawn().unwrap());
        caller.ask("initialize", json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "t", "version": "1" } }));
        caller.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
        caller
    }

    fn send(&mut self, message: Value) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }));
        serde_json::from_str(
            &BufReader::new(self.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap(),
        )
        .unwrap()
    }

    fn call(&mut self, name: &str, arguments: Value) -> Value {
        self.ask("tools/call", json!({ "name": name, "arguments": arguments }))["result"].take()
    }
}

#[test]
fn a_caller_queues_and_inspects_work() {
    let (_model, scene) = calling([("shell", json!({ "command": "echo fixed > app.txt" }))]);
    let mut caller = Caller::new(&scene, &[]);
    let added = caller.call("add_task", json!({ "prompt": "Fix", "verify": "grep fixed app.txt", "budget": 0.5, "tag": ["a"], "timeout": "5m" }));
    assert_eq!(added["structuredContent"]["id"], 1, "{added}");
    let task = scene.finish("1", 0);
    assert_eq!(
        caller.call("wait_for_task", json!({ "id": 1 }))["structuredContent"]["branch"],
        task["branch"]
    );
    assert_eq!(
        caller.call("list_tasks", json!({ "state": "completed", "tag": "a" }))["structuredContent"]["tasks"]
            [0]["verified"],
        true
    );
    assert_has(caller.call("task_logs", json!({ "id": 1 })).to_string(), "echo fixed");
    assert_eq!(caller.call("show_task", json!({ "id": 9 }))["isError"], true);
    caller.call("remove_task", json!({ "id": 1 }));
    assert!(scene.tasks().is_empty());
    caller.call("restore_task", json!({ "id": 1 }));
    assert_eq!(scene.tasks().len(), 1);
    Ran::of(caller.0).exits(0);
}

#[test]
fn nothing_runs_unsandboxed_without_the_flag() {
    let (_model, scene) = calling([]);
    scene.ok(&["add", "--shell", "true", "--wait"]);
    scene.ok(&["add", "Mine", "--sandbox", "off", "--wait"]);
    let mut caller = Caller::new(&scene, &[]);
    let mut refused =
        |name, arguments| assert_has(caller.call(name, arguments).to_string(), "--allow-unsandboxed");
    refused("add_task", json!({ "shell": "true" }));
    refused("add_task", json!({ "prompt": "x", "sandbox": "off" }));
    refused("add_task", json!({ "prompt": "x", "write": [scene.marks()] }));
    refused("retry_task", json!({ "id": 1 }));
    refused("reply_to_task", json!({ "id": 2, "text": "more" }));
    scene.configure("defaults.sandbox = 'off'");
    refused("add_task", json!({ "prompt": "x" }));
    assert_eq!(scene.tasks().len(), 2);
    Caller::new(&scene, &["--allow-unsandboxed"]).call("add_task", json!({ "shell": "true" }));
    scene.finish("3", 0);
}
