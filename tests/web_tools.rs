//! Web fetch and web search, against sites on loopback.

use crate::support::*;

fn fetch(url: String) -> (&'static str, Value) {
    ("web_fetch", json!({ "url": url }))
}

#[test]
fn pages_arrive_as_markdown_and_every_redirect_meets_the_rules() {
    let unlisted = Site::new(|_| page("text/plain", "private"));
    let away = unlisted.url("/");
    let site = Site::new(move |visit| match &*visit.path {
        "/moved" => (302, "location: /page".into(), String::new()),
        "/away" => (302, format!("location: {away}"), String::new()),
        "/sneak" => (302, "location: /admin".into(), String::new()),
        "/loop" => (302, "location: /loop".into(), String::new()),
        "/huge" => page("text/plain", "word ".repeat(1 << 20)),
        "/zip" => page("application/zip", "PK"),
        _ => page("text/html", "<script>hidden()</script><h1>Title</h1><a href='/x'>link</a>"),
    });
    let (model, scene) =
        calling(["/moved", "/away", "/sneak", "/loop", "/huge", "/zip"].map(|path| fetch(site.url(path))));
    scene.configure("permissions.deny = ['web_fetch(*/admin)']");
    scene.ok(&["run", "Read", "--network", &site.host]);
    let option = format!("--network {}", unlisted.host);
    assert_results(
        &model,
        &[
            "instructions\">\n# Title\n\n[link](/x)",
            &option,
            "permission rules",
            "more than 10",
            "first 2 MiB",
            "not text",
        ],
    );
    assert!(unlisted.visits().is_empty() && site.visits().iter().all(|visit| visit.path != "/admin"));
}

#[test]
fn this_machine_is_not_fetched_unless_it_is_listed() {
    let site = Site::new(|_| page("text/plain", "private"));
    let (model, scene) =
        calling([fetch(site.url("/")), fetch(site.url("/").replace("127.0.0.1", "localhost"))]);
    scene.ok(&["run", "Read"]);
    scene.ok(&["run", "Read", "--network", "on"]);
    assert_results(&model, &["may not reach", "may not reach", "is not allowed", "is not allowed"]);
    assert!(site.visits().is_empty());
}

#[test]
fn search_uses_the_configured_service_under_the_tasks_options() {
    let site = Site::new(|visit| {
        let results = json!([{ "title": "Found", "url": "u", "content": "plain", "description": "keyed" }]);
        let keyed = visit.headers.get("x-subscription-token").is_some_and(|key| key == "the-key");
        page(
            "application/json",
            if keyed { json!({ "web": { "results": results } }) } else { json!({ "results": results }) },
        )
    });
    let (model, mut scene) = calling([("web_search", json!({ "query": "a&b" }))]);
    scene.set("BRAVE_API_KEY", "the-key");
    let search = |options: &[&str]| scene.ok(&[&["run", "Find"], options].concat());
    search(&["--network", "on"]);
    scene.configure(&format!("web_search = {{ service = 'searxng', url = '{}' }}", site.url("/")));
    search(&[]);
    search(&["--network", &site.host]);
    scene.configure(&format!("web_search = {{ service = 'brave', url = '{}' }}", site.url("")));
    search(&["--network", "on"]);
    assert_results(&model, &["no search service", "may not reach", "Found\nu\nplain", "Found\nu"]);
    let paths: Vec<_> = site.visits().into_iter().map(|visit| visit.path).collect();
    assert_eq!(paths, ["/search?format=json&q=a%26b", "/res/v1/web/search?q=a%26b"]);
    assert!(site.visits()[1].headers.contains_key("x-subscription-token"));
}

#[test]
fn a_local_only_task_does_not_search_even_through_this_machine() {
    let site = Site::new(|_| page("application/json", "{}"));
    let (model, scene) = calling([("web_search", json!({ "query": "a" }))]);
    scene.configure(&format!("web_search = {{ service = 'searxng', url = '{}' }}", site.url("/")));
    let settings = scene.read("../midwatch/config.toml");
    scene.write(
        "../midwatch/config.toml",
        settings.replace("[providers.mock]", "[providers.mock]\nlocal = true"),
    );
    scene.ok(&["run", "Find", "--network", "on", "--local-only"]);
    assert_results(&model, &["local-only"]);
    assert!(site.visits().is_empty());
}
