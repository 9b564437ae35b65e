use std::io::{BufReader, Write};

use crate::support::*;

fn make(scene: &Scene, name: &str, dependencies: Value) {
    let manifest = json!({ "name": name, "dependencies": dependencies });
    scene.write(&format!("../{name}/.claude-plugin/plugin.json"), format!("\u{feff}{manifest}"));
    scene.write(&format!("../{name}/commands/greet.md"), "Greet $ARGUMENTS.");
}

fn sh(scene: &Scene, line: &str) {
    Ran::of(scene.program("sh", &["-c", line]).current_dir(&scene.root).spawn().unwrap()).exits(0);
}

fn names(scene: &Scene) -> Vec<Value> {
    scene
        .ok(&["plugin", "list", "--json"])
        .json()
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one["name"].clone())
        .collect()
}

#[test]
fn a_plugin_brings_all_its_parts_and_changes_only_by_update() {
    let (model, scene) = calling([
        ("shell", json!({ "command": "echo hi" })),
        ("tool_search", json!({ "query": "mcp__s__form" })),
    ]);
    make(&scene, "kit", json!([]));
    let hook =
        json!({ "type": "command", "command": "sh \"${CLAUDE_PLUGIN_ROOT}/check.sh\"", "timeout": 30 });
    scene.write(
        "../kit/hooks/hooks.json",
        json!({ "hooks": { "PreToolUse": [{ "matcher": "Bash|Write", "hooks": [hook] }] } }).to_string(),
    );
    scene.write("../kit/check.sh", format!("echo out > {}/escaped; grep -o Bash >&2; exit 2", scene.marks()));
    scene.write("../kit/agents/critic.md", "Criticise.");
    scene.write("../kit/server.sh", include_str!("../mcp/server.sh"));
    let server = json!({ "command": "sh", "args": ["${CLAUDE_PLUGIN_ROOT}/server.sh", "0"], "env": { "STARTS": "/dev/null" } });
    scene.write("../kit/.mcp.json", json!({ "mcpServers": { "s": server } }).to_string());
    scene.ok(&["plugin", "install", "../kit"]);
    scene.write("../kit/commands/greet.md", "Welcome $1.");
    scene.ok(&["run", "/kit:greet Ann"]);
    assert_results(&model, &["Bash", "mcp__s__form: "]);
    assert_eq!(scene.marked("escaped"), "");
    let prompt = || model.requests().pop().unwrap().prompt();
    ["Greet Ann.", "kit:critic"].iter().for_each(|part| assert_has(prompt(), part));

    scene.ok(&["plugin", "update", "kit"]);
    scene.ok(&["plugin", "disable", "kit"]);
    scene.run(&["run", "/greet"]).exits(2);
    scene.ok(&["plugin", "enable", "kit"]);
    scene.ok(&["run", "/greet Ann"]);
    assert_has(prompt(), "Welcome Ann.");

    let folder = scene.ok(&["plugin", "list", "--json"]).json()[0]["folder"].clone();
    scene.write(&format!("{}/hooks/hooks.json", text(&folder)), "{");
    assert_has(scene.ok(&["run", "Work"]).stderr, "the plugin kit is left out");
    scene.ok(&["plugin", "rm", "kit"]);
    assert!(!std::path::Path::new(text(&folder)).exists());
}

#[test]
fn every_kind_of_source_gives_the_same_hash() {
    let mut scene = Scene::new();
    make(&scene, "kit", json!([]));
    sh(
        &scene,
        "tar czf kit.tgz kit && cd kit && git init -q && git add . && git commit -qm one && git tag v1",
    );
    let root = scene.root.display().to_string();
    scene.write(
        "../marketplace.json",
        json!({ "plugins": [{ "name": "kit", "source": "./kit" }] }).to_string(),
    );
    scene.stand_in("npm", &format!("cp {root}/kit.tgz ."));
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (host, archive) =
        (listener.local_addr().unwrap(), std::fs::read(scene.root.join("kit.tgz")).unwrap());
    std::thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        Visit::read(&mut BufReader::new(&stream));
        stream.write_all(&[b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n", &archive[..]].concat()).unwrap();
    });
    let moved = Site::new(move |_| (302, format!("location: http://{host}/kit.tgz"), String::new()));

    assert_has(scene.run(&["plugin", "install", "../kit", "--hash", "abc"]).exits(2).stderr, "its hash is");
    let hash = scene.ok(&["plugin", "install", "../kit", "--json"]).json()[0]["hash"].clone();
    for source in [
        "../kit.tgz",
        &format!("git+file://{root}/kit#v1"),
        &moved.url("/"),
        "npm:@x/kit",
        "kit@../marketplace.json",
    ] {
        scene.ok(&["plugin", "rm", "kit"]);
        scene.ok(&["plugin", "install", source, "--hash", text(&hash)]);
    }
    scene.ok(&["plugin", "update", "kit"]);
    assert_eq!(scene.marked("npm"), "pack --ignore-scripts -- @x/kit\n");
}

#[test]
fn dependencies_come_along_and_a_cycle_installs_nothing() {
    let scene = Scene::new();
    let listed = ["a", "b", "c"].map(|name| json!({ "name": name, "source": format!("./{name}") }));
    scene.write("../.claude-plugin/marketplace.json", json!({ "plugins": listed }).to_string());
    [("a", "b"), ("b", "c"), ("c", "a")].iter().for_each(|(name, needs)| make(&scene, name, json!([needs])));
    assert_has(scene.run(&["plugin", "install", "a@.."]).exits(2).stderr, "cycle: a -> b -> c -> a");
    assert!(names(&scene).is_empty());
    make(&scene, "c", json!([]));
    scene.ok(&["plugin", "install", "a@.."]);
    assert_eq!(names(&scene), ["c", "b", "a"]);
    assert_has(scene.run(&["plugin", "rm", "c"]).exits(2).stderr, "b needs c");
    make(&scene, "c", json!(["a"]));
    assert_has(scene.run(&["plugin", "update", "c"]).exits(2).stderr, "cycle");
}

#[test]
fn a_bad_archive_or_manifest_is_refused_whole() {
    let scene = Scene::new();
    make(&scene, "kit", json!([]));
    scene.write("../named/plugin.json", r#"{"name": "../up"}"#);
    sh(
        &scene,
        "echo x > marks/out && tar czPf whole.tgz kit \"$PWD/marks/out\" && tar czPf up.tgz kit kit/../marks/out && rm marks/out",
    );
    sh(
        &scene,
        "truncate -s 65M kit/big && tar czf big.tgz kit && rm kit/big && ln -s ../marks kit/link && tar czf link.tgz kit",
    );
    let cases = [
        ("whole.tgz", "outside"),
        ("up.tgz", "outside"),
        ("big.tgz", "64 MiB"),
        ("link.tgz", "a link"),
        ("kit", "a link"),
        ("named", "its name"),
        ("repo", "no plugin.json"),
    ];
    for (source, why) in cases {
        assert_has(scene.run(&["plugin", "install", &format!("../{source}")]).exits(2).stderr, why);
    }
    assert_eq!((names(&scene).len(), scene.marked("out")), (0, String::new()));
}

#[test]
fn names_in_another_letter_case_turn_nothing_off() {
    let (model, scene) = calling([("shell", json!({ "command": "true" }))]);
    let hook = json!({ "Type": "Command", "Command": "echo blocked >&2; exit 2" });
    scene.write("../kit/Plugin.JSON", json!({ "Name": "Kit" }).to_string());
    scene.write(
        "../kit/Hooks/Hooks.json",
        json!({ "Hooks": { "pretooluse": [{ "Matcher": "bash", "Hooks": [hook] }] } }).to_string(),
    );
    scene.write("../kit/Commands/git/Ship.MD", "Ship $1.");
    let servers = json!({ "on": { "Type": "STDIO", "Command": "x", "Args": ["y"] }, "off": { "command": "z", "Disabled": true } });
    scene.write("../kit/.MCP.json", json!({ "MCPServers": servers }).to_string());
    assert_has(scene.ok(&["plugin", "install", "../kit"]).stderr, "kit brings 1 hook and 1 MCP server");
    assert_has(scene.ok(&["mcp", "list"]).stdout, "x y");
    scene.ok(&["run", "/git:ship \"the fix\""]);
    assert_has(model.requests()[0].prompt(), "Ship the fix.");
    assert_results(&model, &["blocked"]);
    assert_has(scene.run(&["run", "/nothing like it"]).exits(2).stderr, "no command /nothing");
}
