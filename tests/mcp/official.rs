//! Against the protocol's own conformance suite, reference server and SDK.

use std::net::{TcpListener, TcpStream};

use crate::support::*;

/// A service whose issuer is not the one asked for, which we refuse, and two ways to log in that we lack.
const UNSUPPORTED: [&str; 3] = [
    "auth/2025-03-26-oauth-metadata-backcompat",
    "auth/client-credentials-jwt",
    "auth/cross-app-access-complete-flow",
];

/// Searches for the server's tools and calls the first.
fn explorer() -> Model {
    Model::new(|request| {
        let last = request.last();
        let found =
            last.lines().find(|line| line.starts_with("mcp__")).and_then(|line| line.split(':').next());
        match (request.step(), found) {
            (0, _) => call("tool_search", json!({ "query": "mcp__" })),
            (1, Some(name)) => {
                call(name, if name.ends_with("add_numbers") { json!({ "a": 2, "b": 3 }) } else { json!({}) })
            }
            _ => say("Done."),
        }
    })
}

/// The suite starts a command that only hands its URL over. We then do what a user would.
fn conforms(scenario: &str) -> Result<(), String> {
    let model = explorer();
    let mut scene = Scene::with(&model);
    let (root, marks) = (scene.root.display().to_string(), scene.marks());
    let hand_over = format!(
        "echo \"$MCP_CONFORMANCE_CONTEXT\" > {marks}/context; echo \"$1\" > {marks}/url; {}",
        scene.held("client")
    );
    scene.write("../client.sh", hand_over);
    scene.write("../browser", "#!/bin/sh\nexec node -e 'fetch(process.argv[1])' \"$1\"");
    scene.program("chmod", &["+x", "../browser"]).status().unwrap();
    scene.set("BROWSER", &format!("{root}/browser"));
    let arguments = [
        "client",
        "--timeout",
        "120000",
        "--scenario",
        scenario,
        "--command",
        &format!("sh {root}/client.sh"),
    ];
    let suite = scene.program(node_module(".bin/conformance"), &arguments).spawn().unwrap();
    scene.wait_for_mark("client-began");

    let context: Value = serde_json::from_str(&scene.marked("context")).unwrap_or_default();
    let given = ["client_id", "client_secret"]
        .map(|key| context.get(key).map(|value| format!("oauth.{key} = {value}\n")).unwrap_or_default());
    scene.configure(&format!(
        "[mcp.c]\nurl = '{}'\n{}oauth.client_credentials = {}\noauth.client_metadata_url = 'https://conformance-test.local/client-metadata.json'",
        scene.marked("url").trim(),
        given.concat(),
        scenario.contains("client-credentials"),
    ));
    let mut said = String::new();
    if scenario.starts_with("elicitation") {
        let mut terminal = Terminal::start(&scene, &["run", "Work"], (400, 50));
        terminal.wait_for("Type your answer");
        terminal.type_in("{}\n");
        terminal.exit_code();
    } else {
        for _ in 0..2 {
            if scene.ok(&["run", "Work"]).stderr.contains("midwatch mcp login c") {
                said += &scene.run(&["mcp", "login", "c"]).stderr;
            }
        }
        said += &scene.ok(&["run", "Work"]).stderr;
    }
    scene.release("client");
    let ran = Ran::of(suite);
    if ran.code == 0 { Ok(()) } else { Err(format!("{scenario}:\n{said}\n{}{}", ran.stdout, ran.stderr)) }
}

#[test]
#[ignore = "needs node and MIDWATCH_NODE_MODULES"]
fn the_conformance_suites_client_scenarios_pass() {
    let listed = Ran::of(
        Scene::new()
            .program(node_module(".bin/conformance"), &["list", "--client"])
            .current_dir("/")
            .spawn()
            .unwrap(),
    )
    .exits(0)
    .stdout;
    let scenarios = listed.lines().filter_map(|line| line.trim().strip_prefix("- ")?.split(' ').next());
    let scenarios: Vec<_> = scenarios.filter(|scenario| !UNSUPPORTED.contains(scenario)).collect();
    assert_eq!(scenarios.len(), 23);
    let failures: Vec<_> = scenarios.into_iter().filter_map(|scenario| conforms(scenario).err()).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
#[ignore = "needs node and MIDWATCH_NODE_MODULES"]
fn the_everything_server_works_over_each_of_its_transports() {
    let program = node_module(".bin/mcp-server-everything");
    for (transport, path) in [("stdio", ""), ("streamableHttp", "/mcp"), ("sse", "/sse")] {
        let (model, scene) = calling([
            ("tool_search", json!({ "query": "sum of numbers" })),
            ("mcp__e__get-sum", json!({ "a": 2, "b": 3 })),
            ("mcp__e__get-tiny-image", json!({})),
            ("mcp__e__get-structured-content", json!({ "location": "Chicago" })),
            ("mcp__e__trigger-long-running-operation", json!({ "duration": 1, "steps": 2 })),
            ("mcp__e__resources", json!({})),
            ("mcp__e__resources", json!({ "uri": "demo://resource/dynamic/text/1" })),
            ("mcp__e__prompts", json!({})),
            ("mcp__e__prompts", json!({ "name": "args-prompt", "arguments": { "city": "Oslo" } })),
            ("mcp__e__trigger-elicitation-request", json!({})),
        ]);
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let server = (!path.is_empty()).then(|| {
            let server = scene
                .program(&program, &[transport])
                .env("PORT", address.port().to_string())
                .spawn()
                .unwrap();
            until("it listens", || TcpStream::connect(address).ok());
            server
        });
        scene.ok(&[
            "mcp",
            "add",
            "e",
            &server.as_ref().map_or(program.clone(), |_| format!("http://{address}{path}")),
        ]);
        scene.finish(&scene.add(&["Work"]), 3);
        scene.ok(&["reply", "1", r#"{"name": "Ada"}"#]);
        scene.finish("1", 0);
        let wanted = [
            "mcp__e__get-sum",
            "is 5",
            "image",
            "temperature",
            "completed",
            "uriTemplate",
            "Resource 1",
            "args-prompt",
            "Oslo",
            "Ada",
        ];
        assert_results(&model, &wanted);
        server.into_iter().for_each(|mut server| server.kill().and(server.wait().map(drop)).unwrap());
    }
}

#[test]
#[ignore = "needs node and MIDWATCH_NODE_MODULES"]
fn the_official_client_drives_mcp_serve() {
    const CLIENT: &str = "
        const [sdk, command] = process.argv.slice(1);
        const client = new (require(sdk + '/index.js').Client)({ name: 'test', version: '1' });
        const { StdioClientTransport } = require(sdk + '/stdio.js');
        const call = async (name, args) => (await client.callTool({ name, arguments: args })).structuredContent;
        (async () => {
            await client.connect(new StdioClientTransport({ command, args: ['mcp', 'serve'], env: process.env }));
            const { tools } = await client.listTools();
            const { id } = await call('add_task', { prompt: 'Fix', verify: 'grep fixed app.txt' });
            const { verified } = await call('wait_for_task', { id });
            console.log(JSON.stringify([tools[0].name, verified]));
            await client.close();
        })();";
    let (_model, scene) = calling([("shell", json!({ "command": "echo fixed > app.txt" }))]);
    let arguments = [
        "-e",
        CLIENT,
        &node_module("@modelcontextprotocol/sdk/dist/cjs/client"),
        scene.binary.to_str().unwrap(),
    ];
    assert_eq!(
        Ran::of(scene.program("node", &arguments).spawn().unwrap()).exits(0).json(),
        json!(["add_task", true])
    );
}
