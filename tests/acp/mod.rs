//! `midwatch acp`, from an editor's side of its pipes.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use crate::support::*;

struct Editor {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    session: Value,
    updates: Vec<Value>,
}

impl Editor {
    fn start(scene: &Scene) -> Self {
        let mut child = scene.command(&["acp"]).stdin(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut editor = Self { child, lines, session: Value::Null, updates: Vec::new() };
        assert_eq!(
            editor.request("initialize", json!({"protocolVersion": 1}))["result"]["protocolVersion"],
            1
        );
        editor
    }

    fn with_session(scene: &Scene, servers: Value) -> Self {
        let mut editor = Self::start(scene);
        editor.session = editor.request("session/new", json!({"cwd": scene.repo, "mcpServers": servers}))["result"]["sessionId"].take();
        editor
    }

    fn send(&mut self, line: impl std::fmt::Display) {
        self.child.stdin.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// The next message that is not an update.
    fn next(&mut self) -> Value {
        loop {
            let mut message: Value = serde_json::from_str(&self.lines.next().unwrap().unwrap()).unwrap();
            if message["method"] != "session/update" {
                return message;
            }
            self.updates.push(message["params"]["update"].take());
        }
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params}));
        self.next()
    }

    fn prompt(&mut self, words: &str) -> Value {
        self.request(
            "session/prompt",
            json!({"sessionId": self.session, "prompt": [{"type": "text", "text": words}]}),
        )
    }

    fn choose(&mut self, asked: &Value, option: &str) -> Value {
        self.send(json!({"jsonrpc": "2.0", "id": asked["id"], "result": {"outcome": {"outcome": "selected", "optionId": option}}}));
        self.next()
    }

    fn words(&self, kind: &str) -> String {
        let chunks = self.updates.iter().filter(|update| update["sessionUpdate"] == kind);
        chunks.map(|update| text(&update["content"]["text"])).collect()
    }
}

fn editing() -> (Model, Scene) {
    let todo =
        json!({"name": "todo_list", "arguments": {"items": [{"text": "Mend", "status": "in_progress"}]}});
    let (model, scene) =
        calling([("tool_call", todo), ("edit", json!({"path": "app.txt", "old": "broken", "new": "fixed"}))]);
    scene.configure("permissions.ask = ['edit']");
    (model, scene)
}

#[test]
fn a_prompt_asks_permission_shows_its_diff_and_is_loaded_by_another_process() {
    let (model, scene) = editing();
    let mut editor = Editor::with_session(&scene, json!([]));
    let asked = editor.prompt("Fix it");
    assert_eq!((text(&asked["method"]), &*scene.read("app.txt")), ("session/request_permission", "broken\n"));
    let call = editor.updates.iter().find(|update| update["kind"] == "edit").unwrap();
    let diff = json!([{"type": "diff", "path": scene.repo.join("app.txt"), "oldText": "broken", "newText": "fixed"}]);
    assert_eq!((&call["content"], &call["toolCallId"]), (&diff, &asked["params"]["toolCall"]["toolCallId"]));
    assert_eq!(editor.choose(&asked, "allow")["result"]["stopReason"], "end_turn");
    assert_eq!(
        (editor.words("agent_message_chunk"), scene.read("app.txt")),
        ("Done.".into(), "fixed\n".into())
    );

    let mut later = Editor::start(&scene);
    later.session = editor.session.clone();
    let loaded = later
        .request("session/load", json!({"sessionId": later.session, "cwd": scene.repo, "mcpServers": []}));
    assert_eq!(loaded["result"], json!({}));
    assert_eq!([later.words("user_message_chunk"), later.words("agent_message_chunk")], ["Fix it", "Done."]);
    let file = json!({"type": "resource", "resource": {"uri": "file:///a%20b.txt", "text": "its words"}});
    later.request(
        "session/prompt",
        json!({"sessionId": later.session, "prompt": [{"type": "text", "text": "See"}, file]}),
    );
    let last = model.requests().pop().unwrap();
    assert!(
        last.step() == 3 && last.last().starts_with("See @/a b.txt") && last.last().contains("its words")
    );
}

#[test]
fn only_the_allow_option_allows_and_cancel_ends_a_wait_for_permission() {
    let (model, scene) = editing();
    let mut editor = Editor::with_session(&scene, json!([]));
    let asked = editor.prompt("Fix it");
    assert_eq!(editor.choose(&asked, "never offered")["result"]["stopReason"], "end_turn");
    assert_results(&model, &["Mend", "do not make this call"]);

    let mut editor = Editor::with_session(&scene, json!([]));
    let asked = editor.prompt("Fix it");
    editor
        .send(json!({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": editor.session}}));
    assert_eq!(editor.choose(&asked, "allow")["result"]["stopReason"], "cancelled");
    assert_eq!(editor.prompt("Leave it")["result"]["stopReason"], "end_turn");
    assert_eq!(scene.read("app.txt"), "broken\n");
}

#[test]
fn a_question_ends_the_turn_and_the_next_prompt_answers_it() {
    let (model, scene) = calling([("ask", json!({"question": "Which port?"}))]);
    let mut editor = Editor::with_session(&scene, json!([]));
    assert_eq!(editor.prompt("Serve")["result"]["stopReason"], "end_turn");
    assert_has(editor.words("agent_message_chunk"), "Which port?");
    assert_eq!(editor.prompt("8080")["result"]["stopReason"], "end_turn");
    assert_results(&model, &["8080"]);
}

#[test]
fn the_editors_mcp_servers_are_used_and_their_keys_are_not_stored() {
    let (model, scene) = calling([("mcp__theirs__look", json!({}))]);
    let (script, token) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/server.sh"), "tok-0123456789abcdefghij");
    let server = json!({"name": "theirs", "command": "sh", "args": [script], "env": [{"name": "NAMED_TOKEN", "value": token}]});
    Editor::with_session(&scene, json!([server])).prompt("Look");
    assert_results(&model, &["named=yes other= "]);
    assert!(!scene.state_contains(token));
}

#[test]
fn bad_messages_get_errors_and_closing_the_pipe_ends_the_work() {
    let model = Model::playing([Reply::Hang]);
    let scene = Scene::with(&model);
    let mut editor = Editor::with_session(&scene, json!([]));
    for (line, code) in [("\r\n{oops".into(), -32700), ("[]".into(), -32600), ("x".repeat(33 << 20), -32600)]
    {
        editor.send(line);
        assert_eq!(editor.next()["error"]["code"], code);
    }
    for (method, params, code) in [
        ("session/fly", json!({}), -32601),
        ("session/new", json!({"cwd": "."}), -32602),
        ("session/load", json!({"sessionId": "other", "cwd": scene.repo}), -32002),
        ("session/prompt", json!({"sessionId": editor.session, "prompt": [{"type": "image"}]}), -32602),
    ] {
        assert_eq!(editor.request(method, params)["error"]["code"], code, "{method}");
    }
    assert_has(text(&editor.prompt("/comit")["error"]["message"]), "did you mean /commit?");
    let params = json!({"sessionId": editor.session, "prompt": [{"type": "text", "text": "Work"}]});
    editor.send(json!({"jsonrpc": "2.0", "id": 1, "method": "session/prompt", "params": params}));
    model.wait_for_request(1);
    assert_has(text(&editor.prompt("Too")["error"]["message"]), "busy");
    assert!(editor.child.wait().unwrap().success());
    assert_eq!(scene.task("1")["state"], "cancelled");
}

#[test]
#[ignore = "needs Node and the packages of tests/node/package.json"]
fn the_official_client_completes_a_prompt_with_a_permission_request() {
    let (_model, scene) = editing();
    // Node looks for packages beside the script.
    scene.write("../client.mjs", include_str!("client.mjs"));
    std::os::unix::fs::symlink(node_module(""), scene.root.join("node_modules")).unwrap();
    let ran = Ran::of(
        scene.program("node", &["../client.mjs", scene.binary.to_str().unwrap(), "acp"]).spawn().unwrap(),
    )
    .exits(0);
    // The SDK reports there each message that does not match its schema.
    assert_eq!(ran.stderr, "");
    let seen = ran.json();
    assert_eq!((text(&seen["stop"]), &*scene.read("app.txt")), ("end_turn", "fixed\n"));
    assert_has(text(&seen["asked"][0]["title"]), "app.txt");
    for wanted in [
        "available_commands_update",
        "user_message_chunk",
        "agent_message_chunk",
        "tool_call_update",
        "usage_update",
        "USD",
        "oldText",
        "\"content\":\"Mend\"",
    ] {
        assert_has(seen["updates"].to_string(), wanted);
    }
}
