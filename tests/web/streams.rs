use std::io::Write;
use std::net::TcpListener;

use crate::support::*;

fn words(page: &Value) -> String {
    page["text"].as_array().unwrap().iter().map(|piece| text(&piece[1])).collect()
}

fn numbers(last: usize) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}

#[test]
fn a_dropped_stream_resumes_with_nothing_lost_or_repeated() {
    let scene = Scene::new();
    let web = Web::start(&scene, &[]);
    let id = scene.add(&["--shell", &format!("echo 1; {}; seq 2 100000", scene.held("rest"))]);
    let mut stream = web.get("/api/tasks/1/stream");
    let mut last =
        until("the first line comes", || stream.event("log").filter(|(_, page)| words(page) == "1\n")).0;
    drop(stream);
    scene.release("rest");
    scene.finish(&id, 0);
    let (mut all, mut drops) = ("1\n".to_owned(), 0);
    while !all.ends_with("\n100000\n") {
        let mut stream = web.ask(
            "GET /api/tasks/1/stream?after=0",
            &[&web.bearer(), &format!("Last-Event-ID: {last}")],
            "",
        );
        let (id, page) = stream.event("log").unwrap();
        (last, all, drops) = (id, all + &words(&page), drops + 1);
    }
    assert!(drops > 2 && all == numbers(100_000));

    let (mut page, mut all) = (web.get("/api/tasks/1/log").json(200), String::new());
    assert!(words(&page).len() < 300_000);
    while page["first"] != 1 {
        all = words(&page) + &all;
        page = web.get(&format!("/api/tasks/1/log?before={}", page["first"])).json(200);
    }
    assert!(words(&page) + &all == numbers(100_000));
}

#[test]
fn words_are_shown_as_the_model_writes_them() {
    let (listener, mut scene) = (TcpListener::bind("127.0.0.1:0").unwrap(), Scene::new());
    scene.set("OPENAI_COMPATIBLE_BASE_URL", &format!("http://{}/v1", listener.local_addr().unwrap()));
    scene.configure("model = 'openai-compatible/m'\nmodels.'openai-compatible/m'.context_window = 100000");
    std::thread::spawn(move || {
        for mut wire in listener.incoming().flatten() {
            let visit = Visit::read(&mut std::io::BufReader::new(&wire));
            if !visit.is_some_and(|visit| visit.path.ends_with("/completions")) {
                drop(wire.write_all(b"HTTP/1.0 404 X\r\n\r\n"));
                continue;
            }
            let delta = format!(
                "data: {}\n\n",
                json!({ "choices": [{ "index": 0, "delta": { "content": "hmm " } }] })
            );
            drop(wire.write_all(b"HTTP/1.0 200 X\r\ncontent-type: text/event-stream\r\n\r\n"));
            while wire.write_all(delta.as_bytes()).is_ok() {
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
        }
    });
    let (web, id) = (Web::start(&scene, &[]), scene.add(&["Think"]));
    let mut stream = web.get("/api/tasks/1/stream");
    until("words come", || text(&stream.event("draft")?.1).contains("hmm hmm").then_some(()));
    scene.ok(&["stop", &id]);
    until("they are taken away", || (stream.event("draft")?.1 == "").then_some(()));
}

#[test]
fn stalled_viewers_hold_up_neither_work_nor_checkpoints() {
    let scene = Scene::new();
    let web = Web::start(&scene, &[]);
    let chatty = "head -c 6000000 /dev/zero | tr '\\0' x | fold";
    scene.add(&["--shell", &format!("{}; {chatty}", scene.held("talk"))]);
    let stalled: Vec<_> = (0..3).map(|_| web.get("/api/tasks/1/stream?after=0")).collect();
    scene.release("talk");
    scene.finish("1", 0);
    (0..5).for_each(|_| drop(scene.finish(&scene.add(&["--shell", chatty]), 0)));
    let log = std::fs::metadata(scene.state().join("midwatch.db-wal")).unwrap().len();
    assert!(log <= 24 << 20, "36 MB were written, and the write-ahead log has {log} bytes");
    assert_eq!(web.get("/api/board").json(200)["lanes"]["done"], 6);
    drop(stalled);
}
