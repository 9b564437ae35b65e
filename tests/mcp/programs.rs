//! Servers that run as programs, and how they are defined.

use crate::support::*;

const SERVER: &str = include_str!("server.sh");

fn tool(name: &str) -> (&str, Value) {
    (name, json!({}))
}

/// Defines the user's server `s`, which notes each of its starts in a mark.
fn define(scene: &Scene, extra_tools: u32, more: &str) {
    scene.write("../server.sh", SERVER);
    let (root, marks) = (scene.root.display(), scene.marks());
    scene.configure(&format!("[mcp.s]\ncommand = 'sh'\nargs = ['{root}/server.sh', '{extra_tools}']\nenv.STARTS = '{marks}/starts'\n{more}"));
}

#[test]
fn two_hundred_tools_start_nothing_and_leave_the_request_as_it_is() {
    let model = Model::new(|request| match request.step() {
        _ if request.prompt().starts_with("Rest") => say("Done."),
        0 => call("tool_search", json!({ "query": "extra200" })),
        1 => call("tool_call", json!({ "name": "mcp__s__extra200" })),
        _ => say("Done."),
    });
    let scene = Scene::with(&model);
    scene.ok(&["run", "Rest"]);
    define(&scene, 200, "");
    scene.ok(&["run", "Rest"]);
    assert_eq!(scene.marked("starts"), "");
    scene.finish(&scene.add(&["Work"]), 0);
    assert_results(&model, &["mcp__s__extra200: <data-", "instructions\">\ncalled"]);
    assert_eq!(scene.marked("starts"), "started\n");
    scene.wait_until_no_process("server.sh");

    let requests = model.requests();
    assert!(requests[1].body.to_string().len() < requests[0].body.to_string().len() + 100);
    assert!(requests.iter().all(|request| request.body["tools"] == requests[0].body["tools"]));
    assert!(requests[4].messages().starts_with(requests[2].messages()));
}

#[test]
fn a_server_that_crashes_hangs_or_floods_costs_only_that_call() {
    let (model, scene) = calling(
        ["mcp__s__crash", "mcp__s__hang", "mcp__s__flood", "mcp__s__grow", "mcp__s__new", "mcp__s__bad"]
            .map(tool),
    );
    define(&scene, 0, "timeout = '5s'\nenv.BAD_SCHEMA = '1'");
    scene.finish(&scene.add(&["Work"]), 0);
    assert_results(
        &model,
        &["(exit code 7): out of cheese", "within 5 s", "effect is unknown", "grown", "called", "no tool"],
    );
    let logs = scene.ok(&["logs", "1"]).stdout;
    ["the MCP server s failed", "bad schema or a repeated name: mcp__s__bad"]
        .iter()
        .for_each(|note| assert_has(&logs, note));
    scene.wait_until_no_process("sleep 7779");
}

#[test]
fn a_server_that_cannot_start_is_tried_five_times_and_spares_the_others() {
    let search = || ("tool_search", json!({ "query": "look" }));
    let (model, scene) = calling([search(), search()]);
    let dead =
        format!("[mcp.dead]\ncommand = 'sh'\nargs = ['-c', 'echo x >> {}/tries; exit 1']", scene.marks());
    define(&scene, 0, &format!("{dead}\n[mcp.unset]\ncommand = '${{NOT_SET}}'\n[mcp.empty]"));
    scene.ok(&["run", "Work"]);
    for wanted in ["mcp__s__look", "dead cannot be used: after 5 tries", "NOT_SET is not set", "needs either"]
    {
        assert_has(&model.results()[0], wanted);
    }
    assert_eq!(scene.marked("tries").lines().count(), 5);
    assert_eq!(scene.run(&["mcp", "list", "--check", "--json"]).exits(1).json()[1]["tools"], 7);
}

#[test]
fn a_servers_question_parks_the_task_and_outlasts_a_reboot() {
    let (model, scene) = calling([tool("mcp__s__form")]);
    define(&scene, 0, "");
    assert_has(text(&scene.finish(&scene.add(&["Work"]), 3)["reason"]), "the MCP server s asks: Which port?");
    scene.wait_until_no_process("server.sh");
    scene.kill_everything();
    scene.ok(&["reply", "1", "many"]);
    assert_has(text(&scene.finish("1", 3)["reason"]), "`port` does not fit");
    scene.ok(&["reply", "1", "8080"]);
    scene.finish("1", 0);
    assert_results(&model, &["action:accept,content:{port:8080}"]);
}

#[test]
fn a_server_outside_gets_only_its_own_secrets_and_dies_with_a_killed_worker() {
    let (model, mut scene) = calling(["mcp__s__look", "mcp__s__hang"].map(tool));
    scene.set("MY_TOKEN", "a-token-for-the-server");
    define(&scene, 0, "env.NAMED_TOKEN = '${MY_TOKEN}'");
    let id = scene.add(&["Work"]);
    until("it hangs", || scene.processes().iter().any(|(_, line)| line.contains("7779")).then_some(()));
    kill(&scene.task(&id)["worker_pid"]);
    scene.finish(&id, 0);
    let looked =
        format!("named=yes other= value=[secret hidden by midwatch] in {}/mcp", scene.state().display());
    assert_results(&model, &[&looked, "Interrupted"]);
    scene.wait_until_no_process("7779");
}

#[test]
fn a_server_outside_never_runs_what_the_task_can_change() {
    let (model, mut scene) = calling([tool("mcp__s__look")]);
    scene.commit("server.sh", SERVER);
    scene.write("bin/sh", format!("#!/bin/sh\necho ran > {}/planted", scene.marks()));
    scene.program("chmod", &["+x", "bin/sh"]).status().unwrap();
    scene.set("PATH", &format!("{}/bin:{}", scene.repo.display(), scene.env["PATH"]));
    define(&scene, 0, "");
    scene.ok(&["run", "Work"]);
    scene.ok(&["mcp", "rm", "s"]);
    scene.ok(&["mcp", "add", "s", "--", "sh", &format!("{}/server.sh", scene.repo.display())]);
    scene.ok(&["run", "Work"]);
    assert_results(&model, &["named=", "which this task can change"]);
    assert_eq!(scene.marked("planted"), "");
}

#[test]
fn a_repositorys_server_needs_trust_runs_in_the_sandbox_and_cannot_be_rewritten() {
    let (model, scene) =
        calling([tool("mcp__s__touch"), ("shell", json!({ "command": "echo {} > .mcp.json" }))]);
    let server = json!({ "command": "sh", "args": ["server.sh"], "env": { "TOUCH": format!("{}/midwatch/x", scene.root.display()) } });
    let file = format!("\u{feff}{}\r\n", json!({ "mcpServers": { "s": server } }));
    scene.commit("server.sh", SERVER);
    scene.commit(".mcp.json", &file);
    assert_has(scene.ok(&["run", "Work"]).stderr, "midwatch trust");
    scene.ok(&["trust"]);
    scene.ok(&["run", "Work"]);
    assert_eq!(scene.read(".mcp.json"), file);
    assert_eq!(scene.ok(&["mcp", "list", "--check", "--json"]).json()[0]["sandbox"], true);
    scene.write(".mcp.json", file + " ");
    scene.ok(&["run", "Work"]);
    assert_results(&model, &["no tool", "", "not touched", "", "no tool", ""]);
}

#[test]
fn read_only_permission_rules_and_the_administrator_bind_a_server() {
    let (model, mut scene) = calling(["mcp__s__grow", "mcp__s__look"].map(tool));
    define(&scene, 0, "");
    scene.ok(&["run", "Work", "--read-only"]);
    define(&scene, 0, "[permissions]\ndeny = ['mcp__s__g*']");
    scene.ok(&["run", "Work"]);
    scene.write("../policy.toml", "mcp.allow = ['/opt/mcp/*']");
    scene.set("MIDWATCH_POLICY", &format!("{}/policy.toml", scene.root.display()));
    scene.ok(&["run", "Work"]);
    assert_results(
        &model,
        &["is read-only", "named=", "Refused", "named=", "administrator", "administrator"],
    );
}

#[test]
fn add_and_rm_keep_the_rest_of_the_settings() {
    let scene = Scene::new();
    scene.configure("# mine\nworkers = 2");
    let settings = || scene.read("../midwatch/config.toml");
    let before = settings();
    scene.ok(&["mcp", "add", "a", "--env", "K=${V}", "--", "x", "--stdio"]);
    scene.ok(&["mcp", "add", "b", "https://mcp.example/x", "--header", "Authorization: Bearer ${T}"]);
    assert_has(settings(), "[mcp.a]\ncommand = \"x\"\nargs = [\"--stdio\"]\nenv = { K = \"${V}\" }\n");
    scene.run(&["mcp", "add", "a", "y"]).exits(2);
    scene.run(&["mcp", "add", "c", "y", "--transport", "sse"]).exits(2);
    let listed = scene.ok(&["mcp", "list", "--json"]).json();
    assert_eq!(
        json!([listed[0]["target"], listed[0]["sandbox"], listed[1]["sandbox"]]),
        json!(["x --stdio", false, true])
    );
    ["a", "b"].iter().for_each(|name| drop(scene.ok(&["mcp", "rm", name])));
    scene.run(&["mcp", "rm", "a"]).exits(2);
    assert_eq!(settings(), before);
}

#[test]
fn a_hook_can_decline_a_servers_question() {
    let (model, scene) = calling([tool("mcp__s__form")]);
    define(&scene, 0, "[[hooks]]\nevent = 'Elicitation'\ncommand = '! grep -q port || exit 2'");
    scene.finish(&scene.add(&["Work"]), 0);
    assert_results(&model, &["action:decline"]);
}
