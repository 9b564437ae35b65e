//! Servers behind a URL, on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use tungstenite::handshake::server::{Request as Hello, Response as Welcome};

use crate::support::*;

/// The reply of a server with one tool, `hello`.
fn reply(message: &[u8]) -> Option<Value> {
    let message: Value = serde_json::from_slice(message).ok()?;
    let result = match text(&message["method"]) {
        "initialize" => {
            json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} }, "serverInfo": { "name": "s", "version": "1" } })
        }
        "tools/list" => json!({ "tools": [{ "name": "hello", "inputSchema": { "type": "object" } }] }),
        _ => json!({ "content": [{ "type": "text", "text": "hello from afar" }] }),
    };
    Some(json!({ "jsonrpc": "2.0", "id": message.get("id")?, "result": result }))
}

fn over_http(visit: &Visit) -> Page {
    let status = if visit.body.is_empty() { 405 } else { 202 };
    reply(&visit.body)
        .map_or((status, "allow: POST".into(), String::new()), |reply| page("application/json", reply))
}

#[test]
fn a_url_from_a_project_is_under_the_network_rule_and_gets_its_headers() {
    let site = Site::new(over_http);
    let (model, mut scene) = calling([("mcp__s__hello", json!({}))]);
    scene.set("MY_TOKEN", "a-token-for-the-server");
    scene.write(
        ".midwatch/config.toml",
        format!("mcp.s = {{ url = '{}', headers.Authorization = 'Bearer ${{MY_TOKEN}}' }}", site.url("/mcp")),
    );
    scene.ok(&["trust"]);
    scene.ok(&["run", "Work"]);
    assert!(site.visits().is_empty());
    scene.ok(&["run", "Work", "--network", &site.host]);
    assert_results(&model, &["may not reach", "hello from afar"]);
    assert!(
        site.visits().iter().all(|visit| visit.headers["authorization"] == "Bearer a-token-for-the-server")
    );
}

#[test]
fn a_websocket_server_answers() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (model, scene) = calling([("mcp__s__hello", json!({}))]);
    scene.ok(&["mcp", "add", "s", &format!("ws://{}/mcp", listener.local_addr().unwrap())]);
    std::thread::spawn(move || {
        let greet = |hello: &Hello, welcome: Welcome| {
            assert_eq!(hello.headers()["sec-websocket-protocol"], "mcp");
            Ok(welcome)
        };
        let mut socket = tungstenite::accept_hdr(listener.accept().unwrap().0, greet).unwrap();
        while let Ok(frame) = socket.read() {
            reply(&frame.into_data())
                .into_iter()
                .for_each(|reply| socket.send(reply.to_string().into()).unwrap());
        }
    });
    scene.ok(&["run", "Work"]);
    assert_results(&model, &["hello from afar"]);
}

#[test]
fn a_broken_connection_is_reported_without_the_key_in_its_url() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut scene = Scene::new();
    scene.set("KEY", "hush");
    scene.ok(&["mcp", "add", "s", &format!("http://{}/mcp?key=${{KEY}}", listener.local_addr().unwrap())]);
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let said = scene.run(&["mcp", "list", "--check"]).exits(1).stderr;
    assert!(said.contains("after 5 tries") && !said.contains("hush"), "{said}");
}

fn parameter<'a>(query: &'a str, name: &str) -> &'a str {
    query.split(['?', '&']).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
}

/// The token of the login is stale at once, and each refresh token works a single time.
fn guarded_site() -> Site {
    let mut issued = 0;
    Site::new(move |visit| {
        let (base, form) =
            (format!("http://{}", visit.headers["host"]), String::from_utf8_lossy(&visit.body));
        let json = |value| page("application/json", value);
        let token = visit.headers.get("authorization");
        match &*visit.path {
            "/mcp" if token.is_some_and(|token| token != "Bearer access-1") => over_http(visit),
            "/mcp" => {
                (401, format!("www-authenticate: Bearer resource_metadata=\"{base}/about\""), String::new())
            }
            "/about" => json(json!({ "resource": format!("{base}/mcp"), "authorization_servers": [base] })),
            "/.well-known/oauth-authorization-server" => json(json!({
                "issuer": base, "authorization_endpoint": format!("{base}/authorize"), "token_endpoint": format!("{base}/token"),
                "registration_endpoint": format!("{base}/register"), "code_challenge_methods_supported": ["S256"],
                "response_types_supported": ["code"], "token_endpoint_auth_methods_supported": ["client_secret_post"],
            })),
            "/register" => json(json!({ "client_id": "us", "client_secret": "ours", "redirect_uris": [] })),
            "/token"
                if parameter(&form, "client_secret") == "ours"
                    && (parameter(&form, "code") == "granted"
                        || parameter(&form, "refresh_token") == format!("refresh-{issued}")) =>
            {
                issued += 1;
                json(
                    json!({ "token_type": "Bearer", "access_token": format!("access-{issued}"), "refresh_token": format!("refresh-{issued}") }),
                )
            }
            "/token" => (
                400,
                "content-type: application/json".into(),
                json!({ "error": "invalid_grant" }).to_string(),
            ),
            _ => (404, "allow: GET".into(), String::new()),
        }
    })
}

#[test]
fn one_login_serves_many_workers_which_never_spend_a_refresh_token_twice() {
    let site = guarded_site();
    let (model, mut scene) = calling([("mcp__s__hello", json!({}))]);
    scene.set("BROWSER", "true");
    scene.ok(&["mcp", "add", "s", &site.url("/mcp")]);
    assert_has(scene.ok(&["run", "Work"]).stderr, "midwatch mcp login s");

    let mut login = scene.spawn(&["mcp", "login", "s"]);
    let mut said = String::new();
    BufReader::new(login.stderr.as_mut().unwrap()).read_line(&mut said).unwrap();
    assert_eq!(parameter(said.trim(), "code_challenge_method"), "S256", "{said}");
    let port =
        parameter(said.trim(), "redirect_uri").rsplit("%3A").next().unwrap().split('%').next().unwrap();
    for (state, status) in [("another", "404"), (parameter(said.trim(), "state"), "200")] {
        let (mut browser, mut page) =
            (TcpStream::connect(format!("127.0.0.1:{port}")).unwrap(), String::new());
        write!(browser, "GET /callback?code=granted&state={state} HTTP/1.1\r\n\r\n").unwrap();
        browser.read_to_string(&mut page).unwrap();
        assert_has(page, status);
    }
    Ran::of(login).exits(0);

    let runs: Vec<_> = (0..4).map(|_| scene.spawn(&["run", "Work"])).collect();
    runs.into_iter().for_each(|run| drop(Ran::of(run).exits(0)));
    assert_results(&model, &["mcp login", "from afar", "from afar", "from afar", "from afar"]);
    assert!(!scene.state_contains("access-"));
    scene.ok(&["mcp", "rm", "s"]);
    scene.ok(&["mcp", "add", "s", &site.url("/mcp")]);
    assert_has(scene.run(&["mcp", "list", "--check"]).exits(1).stderr, "mcp login s");
}
