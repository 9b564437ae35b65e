use crate::support::*;

fn ids(web: &Web, query: &str) -> Vec<i64> {
    let rows = web.get(&format!("/api/tasks{query}")).json(200);
    rows.as_array().unwrap().iter().map(|row| row["id"].as_i64().unwrap()).collect()
}

#[test]
fn a_task_goes_from_the_form_to_the_main_branch() {
    let model = Model::playing([shell("echo mended > app.txt"), say("Mended."), say("Noted.")]);
    let scene = Scene::with(&model);
    scene.configure("permissions.ask = ['shell(echo *)']");
    let web = Web::start(&scene, &[]);
    let act = |action: Value| web.post("/api/actions", action);
    let added = web.post(
        "/api/tasks",
        json!({ "prompt": "Mend it", "verify": "grep -q mended app.txt", "budget": "2" }),
    );
    assert_eq!(added.json(201)["id"], 1);

    scene.finish("1", 3);
    let task = web.get("/api/tasks/1").json(200);
    assert_eq!([&task["lane"], &task["actions"][0], &task["prompt"]], ["needs_you", "approve", "Mend it"]);
    assert_has(text(&task["question"]["text"]), "echo mended");
    assert_has(act(json!({ "action": "approve", "id": 1, "seen": 1 })).text(400), "has moved on");
    act(json!({ "action": "approve", "id": 1, "seen": task["seen"] })).text(200);

    scene.finish("1", 0);
    let review = web.get("/api/tasks/1/review").json(200);
    assert_eq!([&review["group"], &review["target"]], ["ready", "main"]);
    assert_eq!(
        review["files"][0]["lines"],
        json!([["@", 1, "@@ -1 +1 @@"], ["-", 1, "broken"], ["+", 1, "mended"]])
    );
    let comment = |path, line| {
        act(json!({ "action": "comment", "id": 1, "path": path, "line": line, "text": "Why so?" }))
    };
    assert_eq!(
        [comment("app.txt", 0), comment("app.txt", 2), comment("../x", 1), comment("app.txt", 1)]
            .map(|one| one.status),
        [400, 400, 400, 200]
    );
    assert_has(scene.ok(&["comments", "1"]).stdout, "app.txt:1");
    act(json!({ "action": "send_comments", "id": 1 })).text(200);
    scene.finish("1", 0);
    assert_has(model.requests().last().unwrap().last(), "Why so?");
    act(json!({ "action": "answer_comment", "comment": 1, "status": "addressed" })).text(200);
    assert_eq!(web.get("/api/tasks/1/review").json(200)["comments"][0]["status"], "addressed");

    let timeline = web.get("/api/timeline").json(200);
    let states: Vec<_> = timeline["workers"][0]["stints"]
        .as_array()
        .unwrap()
        .iter()
        .map(|stint| text(&stint["state"]))
        .collect();
    assert_eq!(states, ["waiting", "completed", "completed"]);
    let spent: f64 = timeline["spending"].as_array().unwrap().iter().map(|cost| cost.as_f64().unwrap()).sum();
    assert!(spent > 0.0 && (spent - scene.task("1")["cost_usd"].as_f64().unwrap()).abs() < 1e-9);

    assert_eq!(act(json!({ "action": "accept_ready" })).json(200)["acceptances"][0]["outcome"], "merged");
    assert_eq!(scene.read("app.txt"), "mended\n");
    assert_eq!(web.get("/api/tasks").json(200)[0]["standing"], json!([["good", "accepted"]]));
    assert_eq!(web.get("/api/report").json(200)["items"], json!([]));
}

#[test]
fn work_that_conflicts_is_not_merged_and_can_be_rejected() {
    let (_model, scene) = calling([("shell", json!({ "command": "printf 'a\\033[2Jb\\n' > app.txt" }))]);
    scene.finish(&scene.add(&["Go"]), 0);
    scene.commit("app.txt", "mine\n");
    let web = Web::start(&scene, &[]);
    let review = web.get("/api/tasks/1/review").json(200);
    assert_eq!(
        [&review["needs_fix"], &review["files"][0]["lines"][2][2]],
        [&json!(true), &json!("a\\u{1b}[2Jb")]
    );
    let act = |action: &str| web.post("/api/actions", json!({ "action": action, "id": 1 }));
    assert_has(act("accept").text(409), "conflicts with main");
    assert_has(act("dismiss").text(400), "accept or reject it");
    act("reject").text(200);
    assert_eq!((&scene.task("1")["review"], &*scene.read("app.txt")), (&json!("rejected"), "mine\n"));
}

#[test]
fn the_list_is_in_lanes_and_pages_and_the_queue_can_be_steered() {
    let scene = Scene::new();
    let web = Web::start(&scene, &[]);
    let act = |action: Value| web.post("/api/actions", action).text(200);
    scene.finish(&scene.add(&["--shell", "true"]), 0);
    scene.finish(&scene.add(&["--shell", "false"]), 1);
    scene.add(&["--shell", &scene.held("a"), "--title", "Long"]);
    scene.add(&["--shell", &scene.held("b"), "--title", "Longer"]);
    ["a-began", "b-began"].iter().for_each(|mark| scene.wait_for_mark(mark));
    act(json!({ "action": "pause" }));
    for title in ["100%", "Later", "Last"] {
        web.post("/api/tasks", json!({ "shell": "true", "title": title })).text(201);
    }
    scene.ok(&["cron", "add", "0 3 1 1 *", "--shell", "true", "--name", "yearly"]);
    act(json!({ "action": "prioritise", "id": 7, "priority": "HIGH" }));
    assert_eq!(ids(&web, ""), [3, 4, 2, 7, 5, 6, 1]);
    assert_eq!(ids(&web, "?lane=queued&offset=1&limit=1"), [5]);
    assert_eq!(
        [ids(&web, "?search=LA"), ids(&web, "?search=%25"), ids(&web, "?search=2")],
        [vec![7, 6], vec![5], vec![2]]
    );
    assert_eq!(web.get("/api/tasks?limit=1").headers["x-total-count"], "7");

    let board = web.get("/api/board").json(200);
    assert_eq!(
        board["lanes"],
        json!({ "needs_you": 0, "running": 2, "review": 0, "failed": 1, "queued": 3, "done": 1 })
    );
    assert_eq!([&board["paused"], &board["schedules"][0]["name"]], [&json!(true), &json!("yearly")]);
    assert_eq!(web.get("/api/timeline").json(200)["workers"].as_array().unwrap().len(), 2);
    let metrics = web.get("/metrics").text(200);
    for line in ["midwatch_tasks{state=\"pending\"} 3\n", "midwatch_workers_busy 2\n", "midwatch_paused 1\n"]
    {
        assert_has(&metrics, line);
    }

    act(json!({ "action": "stop", "id": 3 }));
    scene.wait_for_state("3", "cancelled");
    act(json!({ "action": "retry", "id": 3 }));
    act(json!({ "action": "dismiss", "id": 2 }));
    assert_eq!(ids(&web, ""), [4, 7, 3, 5, 6, 2, 1]);
    act(json!({ "action": "resume" }));
    scene.finish("6", 0);
}

#[test]
fn bad_requests_are_explained_and_change_nothing() {
    let scene = Scene::new();
    let web = Web::start(&scene, &[]);
    let huge = "x".repeat(9 << 20);
    for (line, body, status, wanted) in [
        ("GET /api/tasks/9", "", 404, "9"),
        ("GET /api/tasks/9/stream", "", 404, "9"),
        ("GET /api/tasks/x", "", 400, "x"),
        ("GET /api/tasks?limit=5000", "", 400, "from 1 to 1000"),
        ("GET /api/tasks?lane=fast", "", 400, "needs_you"),
        ("GET /api/timeline?hours=0", "", 400, "from 1 to"),
        ("GET /api/other", "", 404, "nothing at this address"),
        ("POST /api/tasks", "{", 400, "not JSON"),
        ("POST /api/tasks", "{}", 400, "`prompt` or `shell`"),
        ("POST /api/tasks", r#"{"shell": " "}"#, 400, "shell command"),
        ("POST /api/tasks", "\u{feff}{\"shell\": \"true\", \"priorty\": \"low\"}", 400, "priority"),
        ("POST /api/tasks", &huge, 413, "limit"),
        ("POST /api/actions", r#"{"action": "aprove", "id": 1}"#, 400, "approve"),
        ("POST /api/actions", r#"{"action": "pause", "id": 1}"#, 400, "id"),
        ("POST /api/actions", r#"{"action": "accept_ready"}"#, 400, "no task is ready"),
    ] {
        let answer = web.ask(line, &[&web.bearer()], body);
        if status == 413 {
            // The connection is cut with the rest unread, so the body may not arrive.
            assert_eq!(answer.status, status);
        } else {
            assert_has(text(&answer.json(status)["error"]), wanted);
        }
    }
    assert!(scene.tasks().is_empty());
    scene.configure("workers = [");
    let board = web.get("/api/board").json(200);
    assert_has(text(&board["warnings"][0]), "config.toml");
    assert_eq!(board["supervisor"], Value::Null, "looking starts no supervisor");
}

#[test]
fn a_local_only_reviews_comment_is_not_sent_to_a_hosted_task() {
    let comment =
        json!({ "place": { "path": "app.txt", "line": 1, "quote": "mended" }, "kind": "bug", "body": "No." });
    let reviewer = Model::playing([say(&json!({ "comments": [comment] }).to_string())]);
    let (model, mut scene) = calling([("shell", json!({ "command": "echo mended > app.txt" }))]);
    scene.set("OPENAI_COMPATIBLE_BASE_URL", &reviewer.url);
    scene.configure("[models.'openai-compatible/m']\ncontext_window = 100000");
    scene.finish(&scene.add(&["Mend it"]), 0);
    scene.ok(&["review", "1", "--local-only", "--model", "openai-compatible/m"]);
    let sent = Web::start(&scene, &[]).post("/api/actions", json!({ "action": "send_comments", "id": 1 }));
    assert_has(sent.text(400), "comment 1 is from a local-only review");
    assert_eq!(model.count(), 2);
}
