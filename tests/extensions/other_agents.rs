use std::process::Command;

use crate::support::*;

/// A scene whose agent `own` is this script.
fn with_agent(script: &str, more: &str) -> Scene {
    let scene = Scene::new();
    scene.commit("agent.sh", script);
    scene.configure(&format!("[agents.own]\ncommand = 'sh agent.sh'\n{more}"));
    scene
}

#[test]
fn another_agent_gets_the_checkout_its_login_and_a_red_check() {
    let script = "cat ~/.own/login.json; echo changed > ~/.own/login.json; echo \"key: ${OWN_KEY:+given}${OTHER_KEY:+leaked}\"\n\
        if grep -q 'Fix the cause'; then echo fixed > app.txt; fi";
    let mut scene = with_agent(script, "pass_env = 'OWN_KEY'\nhome_files = '.own/login.json'");
    let login = r#"{"tokens": {"accessToken": "abcdefghij0123456789"}}"#;
    scene.write("../home/.own/login.json", login);
    ["OWN_KEY", "OTHER_KEY"].iter().for_each(|name| scene.set(name, KEY));
    let task = scene.finish(&scene.add(&["Fix", "--agent", "own", "--verify", "grep fixed app.txt"]), 0);
    assert_eq!((scene.on_branch(&task, "app.txt"), text(&task["outcome"])), ("fixed\n".into(), "verified"));
    assert!(text(&task["result"]).ends_with("key: given"), "{task}");
    assert_eq!(scene.read("../home/.own/login.json"), login);
    assert!(!scene.state_contains("abcdefghij0123456789"));
}

#[test]
fn one_that_hangs_or_crashes_keeps_its_work() {
    let scene =
        with_agent("echo half > app.txt; grep -q hang && sleep 654321; echo no login >&2; exit 9", "");
    assert_has(
        text(&scene.finish(&scene.add(&["crash", "--agent", "own"]), 1)["reason"]),
        "exit code 9: no login",
    );
    let hung = scene.add(&["hang", "--agent", "own"]);
    until("it hangs", || scene.processes().into_iter().find(|(_, line)| line.starts_with("sleep 654321")));
    scene.ok(&["stop", &hung]);
    assert_eq!(scene.on_branch(&scene.wait_for_state(&hung, "cancelled"), "app.txt"), "half\n");
    scene.wait_until_no_process("654321");
}

#[test]
fn it_can_have_a_terminal_or_speak_acp() {
    let scene = with_agent("test -t 0 && cat \"$MIDWATCH_PROMPT_FILE\" > app.txt", "transport = 'pty'");
    assert_has(
        scene.on_branch(&scene.finish(&scene.add(&["Typed", "--agent", "own"]), 0), "app.txt"),
        "Typed",
    );
    let script = r#"read l; echo '{"id":1,"result":{"protocolVersion":1}}'; read l; echo '{"id":2,"result":{"sessionId":"s"}}'
        read prompt; echo '{"id":3,"method":"session/request_permission","params":{"options":[{"kind":"allow_once","optionId":"go"}]}}'
        read leave; echo "$prompt $leave" > app.txt
        echo '{"method":"session/update","params":{"update":{"sessionUpdate":"agent_message_chunk","content":{"text":"All done."}}}}'
        echo '{"id":3,"result":{"stopReason":"end_turn"}}'; sleep 600"#;
    let scene = with_agent(script, "transport = 'acp'");
    let task = scene.finish(&scene.add(&["Spoken", "--agent", "own"]), 0);
    ["Spoken", r#""optionId":"go""#]
        .iter()
        .for_each(|part| assert_has(scene.on_branch(&task, "app.txt"), part));
    assert_eq!(task["result"], "All done.");
}

#[test]
fn a_program_in_the_home_folder_is_found_and_a_missing_one_refused() {
    let scene = Scene::new();
    scene.configure("agents.own.command = '~/bin/own app.txt'");
    assert_has(scene.run(&["add", "Fix", "--agent", "own"]).exits(2).stderr, "home/bin/own");
    let make = "mkdir ~/bin && printf '#!/bin/sh\\necho fixed > $1' > ~/bin/own && chmod +x ~/bin/own";
    Ran::of(scene.program("sh", &["-c", make]).spawn().unwrap()).exits(0);
    assert_eq!(
        scene.on_branch(&scene.finish(&scene.add(&["Fix", "--agent", "own"]), 0), "app.txt"),
        "fixed\n"
    );
}

#[test]
fn options_that_would_pretend_are_refused() {
    let scene = with_agent("", "");
    for option in [&["--budget", "1"][..], &["--max-turns", "3"], &["--model", "a/b"], &["--local-only"]] {
        assert_has(
            scene.run(&[&["add", "Fix", "--agent", "own"], option].concat()).exits(2).stderr,
            "--agent",
        );
    }
    assert_has(scene.run(&["add", "Fix", "--agent", "codx"]).exits(2).stderr, "did you mean `codex`?");
    scene.add(&["Fix", "--agent", "own", "--at", "2h"]);
    assert_has(scene.run(&["edit", "1", "--budget", "1"]).exits(2).stderr, "cannot hold");
}

#[test]
#[ignore = "needs the Codex CLI's folder in MIDWATCH_CODEX_BIN, unshare and ip"]
fn the_real_codex_completes_a_queued_task() {
    // Codex calls its maker, so the test runs itself again where there is only loopback.
    if std::env::var_os("MIDWATCH_IN_PRIVATE_NETWORK").is_none() {
        let name = "extensions::other_agents::the_real_codex_completes_a_queued_task";
        let mut again = Command::new("unshare");
        again.args(["-rn", "sh", "-c", "ip link set lo up && exec \"$0\" --ignored --exact \"$1\""]);
        again.arg(std::env::current_exe().unwrap()).arg(name).env("MIDWATCH_IN_PRIVATE_NETWORK", "1");
        let output = again.output().unwrap();
        return assert_has(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()), "ok. 1 passed");
    }
    let site = Site::new(|visit| {
        let item = if String::from_utf8_lossy(&visit.body).contains("\"function_call_output\"") {
            json!({ "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": "Mended." }] })
        } else {
            let arguments = json!({ "cmd": "echo fixed > app.txt" }).to_string();
            json!({ "type": "function_call", "call_id": "one", "name": "exec_command", "arguments": arguments })
        };
        let events = [
            json!({ "type": "response.output_item.done", "item": item }),
            json!({ "type": "response.completed", "response": { "id": "r" } }),
        ];
        page(
            "text/event-stream",
            events.map(|event| format!("event: {}\ndata: {event}\n\n", text(&event["type"]))).concat(),
        )
    });
    let mut scene = Scene::new();
    let config = format!(
        "model = 'gpt-5.5'\nmodel_provider = 'scripted'\n[model_providers.scripted]\nname = 'scripted'\n\
         base_url = '{}'\nenv_key = 'OPENAI_API_KEY'\nwire_api = 'responses'",
        site.url("/v1")
    );
    scene.write("../home/.codex/config.toml", config);
    scene.set("OPENAI_API_KEY", KEY);
    scene.set("PATH", &format!("{}:{}", std::env::var("MIDWATCH_CODEX_BIN").unwrap(), scene.env["PATH"]));
    let task = scene.finish(&scene.add(&["Fix app.txt", "--verify", "grep fixed app.txt", "--agent"]), 0);
    assert_eq!((scene.on_branch(&task, "app.txt"), text(&task["result"])), ("fixed\n".into(), "Mended."));
}
