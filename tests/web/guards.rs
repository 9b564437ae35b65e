use std::sync::Arc;

use crate::support::*;

fn open_link(web: &Web, method: &str, link: &str) -> Answer {
    web.ask(&format!("{method} /{}", link.splitn(4, '/').last().unwrap()), &[], "")
}

fn cookie(answer: &Answer) -> String {
    format!("Cookie: other=1; {}", answer.headers["set-cookie"].split(';').next().unwrap())
}

#[test]
fn a_link_signs_in_once_and_no_secret_is_stored() {
    let scene = Scene::new();
    let web = Web::start(&scene, &[]);
    let health = web.ask("GET /healthz", &[], "").json(200);
    assert_eq!([&health["status"], &health["version"]], ["ok", env!("CARGO_PKG_VERSION")]);
    let link_as_token = format!("Authorization: Bearer {}", web.link.split('=').nth(1).unwrap());
    for line in [
        "GET /api/tasks",
        "GET /api/changes",
        "GET /api/tasks/1/stream",
        "GET /metrics",
        "GET /other",
        "POST /api/actions",
    ] {
        for headers in [&[][..], &["Authorization: Bearer wrong"], &[&link_as_token]] {
            assert_has(web.ask(line, headers, "").text(401), "midwatch web link");
        }
    }

    assert!(!open_link(&web, "HEAD", &web.link).headers.contains_key("set-cookie"));
    let opened = open_link(&web, "GET", &web.link);
    assert_eq!(opened.status, 303);
    assert_has(&opened.headers["set-cookie"], "HttpOnly; SameSite=Strict");
    assert_has(open_link(&web, "GET", &web.link).text(401), "has been used");
    let (cookie, token) = (cookie(&opened), opened.headers["location"].strip_prefix("/#token=").unwrap());
    assert_eq!(web.ask("GET /api/tasks", &[&cookie], "").json(200), json!([]));

    let pause = |header: &str| web.ask("POST /api/actions", &[header], r#"{"action": "pause"}"#).status;
    let cookie_as_token = format!("Authorization: Bearer {}", cookie.rsplit('=').next().unwrap());
    assert_eq!(
        [&cookie, &cookie_as_token, &format!("authorization: bearer {token}")].map(|one| pause(one)),
        [401, 403, 200]
    );
    for secret in [&web.link, &cookie, token, &web.token] {
        assert!(!scene.state_contains(secret.rsplit('=').next().unwrap()));
    }
}

#[test]
fn tokens_have_limits_and_revoking_ends_everything() {
    let scene = Scene::new();
    assert_has(scene.run(&["web", "link"]).exits(2).stderr, "start `midwatch web` first");
    let web = Web::start(&scene, &[]);
    let token = |more: &[&str]| {
        format!("Authorization: Bearer {}", scene.ok(&[&["web", "token"], more].concat()).stdout.trim())
    };
    let reader = token(&["--read-only"]);
    web.ask("GET /metrics", &[&reader], "").text(200);
    assert_has(web.ask("POST /api/tasks", &[&reader], r#"{"shell": "true"}"#).text(403), "only reads");
    web.ask("GET /metrics", &[&token(&["--expires", "0s"])], "").text(401);

    let cookie = cookie(&open_link(&web, "GET", scene.ok(&["web", "link"]).stdout.trim()));
    let mut stream = web.ask("GET /api/changes", &[&cookie], "");
    stream.event("changed").unwrap();
    scene.ok(&["web", "revoke"]);
    while stream.event("changed").is_some() {}
    let after =
        [web.get("/api/board"), web.ask("GET /api/board", &[&cookie], ""), open_link(&web, "GET", &web.link)];
    assert_eq!(after.map(|answer| answer.status), [401; 3]);
}

#[test]
fn other_names_and_origins_are_refused() {
    let scene = Scene::new();
    let web = Web::start(&scene, &[]);
    let status = |header: &str| web.ask("GET /api/tasks", &[&web.bearer(), header], "").status;
    for header in [
        "Host: other.example",
        "Host: localhost.other.example",
        "Host: other.example@localhost",
        "Host: ",
        "Origin: http://other.example",
        "Origin: http://127.0.0.1:1",
        "Origin: null",
    ] {
        assert_eq!(status(header), 403, "{header}");
    }
    for header in ["Host: LocalHost:9", "Host: [::1]:9", &format!("Origin: http://{}", web.host)] {
        assert_eq!(status(header), 200, "{header}");
    }
    web.ask("GET /", &["Host: other.example"], "").text(403);

    let page = web.ask("GET /", &[], "");
    let policy = page.headers["content-security-policy"].clone();
    assert!(
        policy.contains("default-src 'none'; script-src 'self';") && !policy.contains("unsafe"),
        "{policy}"
    );
    assert!(!page.text(200).contains("://"));
}

#[test]
fn bad_ways_to_listen_are_explained() {
    let scene = Scene::new();
    let web = Web::start(&scene, &[]);
    for (arguments, wanted) in [
        (&["--listen", "0.0.0.0:0"][..], "needs TLS"),
        (&["--listen", &web.host], "choose another with --listen"),
        (&["--listen", "127.0.0.1:0", "--url", "http://desk.example"], "write https://HOST"),
        (&["--listen", "127.0.0.1:0", "--url", "https://desk.example/board"], "with no path"),
        (
            &["--listen", "127.0.0.1:0", "--cert", "app.txt", "--key", "app.txt"],
            "app.txt holds no certificate",
        ),
    ] {
        assert_has(scene.run(&[&["web"], arguments].concat()).exits(2).stderr, wanted);
    }
}

#[test]
fn a_proxy_has_its_name_in_links_and_is_let_in() {
    let scene = Scene::new();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut child = scene.spawn(&["web", "--listen", &port, "--url", "https://Desk.example:443/"]);
    let link = std::io::BufRead::lines(std::io::BufReader::new(child.stdout.as_mut().unwrap()))
        .next()
        .unwrap()
        .unwrap();
    assert!(link.starts_with("https://desk.example/login?token="), "{link}");
    let web = Web { link, host: port, token: String::new(), child };
    assert_has(&open_link(&web, "GET", &web.link).headers["set-cookie"], "; Secure");
    web.ask("GET /healthz", &["Host: desk.example", "Origin: https://desk.example"], "").text(200);
}

#[allow(deprecated, reason = "the other provider is far heavier to build")]
fn trusting(web: &Web, certificate: Vec<u8>) -> impl std::io::Read + std::io::Write + 'static {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certificate.into()).unwrap();
    let config = rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let session = rustls::ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap()).unwrap();
    rustls::StreamOwned::new(session, web.connect())
}

#[test]
fn its_own_certificate_is_valid_and_is_kept() {
    let scene = Scene::new();
    drop(Web::start(&scene, &["--self-signed"]));
    let kept: Value = serde_json::from_str(&scene.read("../midwatch/state/web-certificate.json")).unwrap();
    let web = Web::start(&scene, &["--self-signed"]);
    assert!(web.link.starts_with("https://127.0.0.1:"));
    let wire = trusting(&web, serde_json::from_value(kept["certificate"].clone()).unwrap());
    assert_eq!(web.ask_over(wire, "GET /api/tasks", &[&web.bearer()], "").json(200), json!([]));
}

#[test]
#[ignore = "needs openssl"]
fn a_certificate_from_files_is_served() {
    let scene = Scene::new();
    let openssl = |line: &str| {
        Ran::of(scene.program("openssl", &line.split(' ').collect::<Vec<_>>()).spawn().unwrap()).exits(0)
    };
    for name in ["one", "other"] {
        openssl(&format!(
            "req -x509 -newkey rsa:2048 -nodes -keyout {name}.key -out {name}.pem -subj /CN=test \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        ));
    }
    openssl("x509 -in one.pem -outform der -out one.der");
    let mismatched =
        scene.run(&["web", "--listen", "127.0.0.1:0", "--cert", "one.pem", "--key", "other.key"]);
    assert_has(mismatched.exits(2).stderr, "cannot be used together");
    let web = Web::start(&scene, &["--cert", "one.pem", "--key", "one.key"]);
    let wire = trusting(&web, std::fs::read(scene.repo.join("one.der")).unwrap());
    web.ask_over(wire, "GET /healthz", &[], "").text(200);
}

#[test]
fn a_terminal_gets_a_code_to_scan_and_ctrl_c_ends_it() {
    let scene = Scene::new();
    let mut terminal = Terminal::start(&scene, &["web", "--listen", "127.0.0.1:0"], (100, 40));
    terminal.wait_for("█ ▄▄▄▄▄ █");
    terminal.wait_for("Serving until Ctrl-C");
    terminal.type_in("\x03");
    assert_eq!(terminal.exit_code(), 0);
}
