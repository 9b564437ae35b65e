//! The on-demand tools that work in the checkout.

use crate::support::*;

#[test]
fn the_todo_list_and_plan_mode_outlast_a_reboot() {
    let write = || ("write", json!({ "path": "app.txt", "content": "fixed\n" }));
    let (model, scene) = calling([
        ("todo_list", json!({ "items": [{ "text": "look", "status": "done" }, { "text": "fix" }] })),
        ("plan_begin", json!({})),
        ("ask", json!({ "question": "Go?" })),
        write(),
        ("todo_list", json!({})),
        ("read", json!({ "path": "app.txt" })),
        ("plan_end", json!({ "plan": "Write it." })),
        write(),
    ]);
    scene.finish(&scene.add(&["Fix"]), 3);
    scene.kill_everything();
    scene.ok(&["reply", "1", "go"]);
    assert_eq!(scene.on_branch(&scene.finish("1", 0), "app.txt"), "fixed\n");
    assert_results(
        &model,
        &["[ ] fix", "is on", "go", "Not run: plan mode", "[x] look\n[ ] fix", "broken", "is off", "ok"],
    );
    assert_has(scene.ok(&["logs", "1"]).stdout, "its plan: Write it.");
}

#[test]
fn notebooks_json_and_sent_files_meet_the_rules_for_paths() {
    let (model, scene) = calling([
        ("notebook_edit", json!({ "path": "n.ipynb", "cell": 0, "action": "replace", "source": "a\nb" })),
        (
            "notebook_edit",
            json!({ "path": "n.ipynb", "cell": 1, "action": "insert", "source": "# T", "type": "markdown" }),
        ),
        ("notebook_edit", json!({ "path": "n.ipynb", "cell": 2, "action": "delete" })),
        (
            "json_query",
            json!({ "path": "n.ipynb", "query": "$.cells[?@.cell_type == 'code']['source','outputs']" }),
        ),
        ("json_query", json!({ "path": "secret.json", "query": "$" })),
        ("send_file", json!({ "path": "secret.json" })),
        ("send_file", json!({ "path": "app.txt", "caption": "the app" })),
    ]);
    let cell =
        r#"{"cell_type": "code", "source": "old", "outputs": [1], "execution_count": 1, "metadata": {}}"#;
    scene.commit(
        "n.ipynb",
        &format!("\u{feff}{{\r\n \"cells\": [{cell}],\r\n \"nbformat_minor\": 5\r\n}}\r\n"),
    );
    scene.configure("permissions.deny = ['read(secret.json)']");
    let task = scene.finish(&scene.add(&["Edit"]), 0);
    assert_results(
        &model,
        &["1 cells", "2 cells", "unchanged", "2 found\n[\"a\\n\",\"b\"]\n[]", "Refused", "Refused", "sent"],
    );
    assert_has(scene.on_branch(&task, "n.ipynb"), "\r\n   \"cell_type\": \"markdown\",\r\n   \"id\": ");
    let logs = scene.ok(&["logs", "1"]).stdout;
    let sent = logs.split_once("it sent you ").unwrap().1.split_once(" the app").unwrap().0;
    assert_eq!(scene.read(sent), "broken\n");
}

#[test]
fn a_background_command_is_watched_stopped_and_bound_by_shell_rules() {
    let (model, scene) = calling([
        (
            "background_start",
            json!({ "command": "echo up >&2; until [ -e go ]; do sleep 0.05; done; sleep 1; echo over; exit 3", "until": "up" }),
        ),
        ("shell", json!({ "command": "touch go" })),
        ("background_monitor", json!({ "id": 1 })),
        ("background_start", json!({ "command": "true && git push" })),
        ("background_start", json!({ "command": "yes flood" })),
        ("background_stop", json!({ "id": 2 })),
        ("background_monitor", json!({ "id": 2 })),
        ("background_start", json!({ "command": "sleep 7777" })),
    ]);
    scene.configure("permissions.deny = ['shell(git push *)']");
    scene.finish(&scene.add(&["Serve"]), 0);
    let wanted = [
        "up\n(id 1: still running)",
        "",
        "over\n(id 1: exit code 3)",
        "Refused",
        "left out",
        "stopped",
        "no command 2",
        "id 3",
    ];
    assert_results(&model, &wanted);
    scene.wait_until_no_process("sleep 7777");
}

#[test]
fn a_terminal_takes_keys_and_ctrl_c_inside_the_sandbox() {
    let keys = |keys: &str, until: &str| ("terminal_type", json!({ "id": 1, "keys": keys, "until": until }));
    let (model, scene) = calling([
        ("terminal_open", json!({ "command": "PS1='ready> ' sh -i", "until": "ready>" })),
        keys("[ -t 0 ] && stty size\n", "40 120"),
        keys("echo x > app.txt || echo $((6*7))\n", "42"),
        keys("sh -c 'echo $((7*8)); exec sleep 7778'\n", "56"),
        keys("\u{3}", "^C"),
        keys("exit 5\n", "never"),
    ]);
    scene.ok(&["run", "Type", "--read-only"]);
    assert_results(&model, &["ready>", "40 120", "42", "56", "^C", "exit code 5"]);
    assert_eq!(scene.read("app.txt"), "broken\n");
}

#[test]
fn a_missing_language_server_costs_only_the_call() {
    let (model, scene) = calling([("lsp_query", json!({ "action": "diagnostics", "path": "app.txt" }))]);
    scene.ok(&["run", "Look"]);
    scene.configure("lsp.text = { command = 'no-such-server', extensions = 'txt' }");
    scene.ok(&["run", "Look"]);
    assert_results(&model, &["No language server", "The language server no-such-server"]);
}

#[test]
#[ignore = "needs node and MIDWATCH_NODE_MODULES"]
fn a_real_language_server_answers_and_sees_edits() {
    let ask = |action: &str, path: &str, line: u32| {
        ("lsp_query", json!({ "action": action, "path": path, "line": line, "symbol": "add" }))
    };
    let (model, scene) = calling([
        ask("diagnostics", "main.py", 1),
        ask("definition", "main.py", 3),
        ask("references", "sums.py", 2),
        ("edit", json!({ "path": "sums.py", "old": "a: int", "new": "a: str" })),
        ask("diagnostics", "main.py", 1),
    ]);
    scene.commit("sums.py", "\ndef add(a: int) -> None: ...\n");
    scene.commit("main.py", "from sums import add\n\nprint('😀', add('one'))\n");
    scene.configure(&format!(
        "lsp.python = {{ command = '{}', args = ['--stdio'], extensions = 'py' }}",
        node_module(".bin/pyright-langserver")
    ));
    let node = scene.program("node", &["-p", "path.dirname(process.execPath)"]).output().unwrap().stdout;
    scene.finish(
        &scene.add(&["Look", "--read", &node_module(""), "--read", str::from_utf8(&node).unwrap().trim()]),
        0,
    );
    assert_results(&model, &["1 found\nline 3: error", "sums.py:2", "main.py:3", "ok", "0 found"]);
    scene.wait_until_no_process("pyright");
}
