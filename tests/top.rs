//! `midwatch top`, in a real pseudo-terminal.

use crate::support::*;

const SMALL: (u16, u16) = (80, 24);
const LARGE: (u16, u16) = (200, 50);
const ESC: &str = "\x1b[27u";

fn top(scene: &Scene, size: (u16, u16)) -> Terminal {
    let terminal = Terminal::start(scene, &["top"], size);
    terminal.wait_for(" workers");
    terminal
}

#[track_caller]
fn press(terminal: &mut Terminal, keys: &str, then_shown: &str) {
    terminal.type_in(keys);
    terminal.wait_for(then_shown);
}

/// Every row of a box ends in the last column, and the keys are in the last row.
#[track_caller]
fn wait_for_whole_frame(terminal: &Terminal, (columns, rows): (u16, u16)) {
    terminal.wait_until("the frame is whole", |shown| {
        let screen = terminal.screen();
        let is_edge = |row| ["│", "╮", "╯"].contains(&screen.cell(row, columns - 1).unwrap().contents());
        (1..rows - 1).all(is_edge) && shown.lines().last().unwrap_or_default().contains("q quit")
    });
}

#[test]
fn the_whole_morning_review_is_done_with_single_keys() {
    let model = Model::new(|request| match request.step() {
        0 => shell(request.prompt().lines().next().unwrap()),
        _ => say("Done."),
    });
    for size in [SMALL, LARGE] {
        let scene = Scene::with(&model);
        scene.configure("permissions.ask = ['shell(touch *)']");
        for (prompt, title, code) in [
            ("echo 3 > three", "Third", 0),
            ("echo 2 > two", "Second", 0),
            ("printf '直した\\033[2J\\n' > app.txt", "日本語の題", 0),
            ("touch asked", "Asker", 3),
        ] {
            scene.finish(&scene.add(&[prompt, "--title", title, "--verify", "true"]), code);
        }
        let mut terminal = top(&scene, size);
        terminal.wait_for("1 waiting  3 to review");
        terminal.wait_for("touch asked");
        wait_for_whole_frame(&terminal, size);
        press(&mut terminal, "a", "`accept` is not for task 4 now (asks you)");
        press(&mut terminal, "y", "4 Asker  verified");
        press(&mut terminal, "x", "Reject 4, why");
        press(&mut terminal, "いらない\r", "task 4 is rejected");

        terminal.wait_for("3 日本語の題  verified");
        press(&mut terminal, "d", "1 +直した\\u{1b}[2J");
        terminal.wait_for("1 file +1 -1 for main");
        press(&mut terminal, "a", "task 3 merged into main");
        terminal.wait_for("1 +2");
        press(&mut terminal, "a", "Enter to accept task 2");
        press(&mut terminal, ESC, "q quit");
        assert_eq!(scene.read("two"), "");
        press(&mut terminal, "A\r", "task 2 merged into main");
        press(&mut terminal, ESC, "4 done");
        assert_eq!(
            ["app.txt", "two", "three"].map(|file| scene.read(file)),
            ["直した\x1b[2J\n", "2\n", "3\n"]
        );
        assert_eq!(scene.task("4")["review"], "rejected");

        terminal.type_in("q");
        terminal.wait_until("the screen is given back", |_| !terminal.screen().alternate_screen());
        assert_eq!(terminal.everything().trim(), "");
        assert_eq!(terminal.exit_code(), 0);
    }
}

#[test]
fn the_queue_is_steered_and_the_cursor_stays_with_its_task() {
    let scene = Scene::new();
    scene.configure("workers = 1\ntui.keys.top.stop = 'ctrl+x'");
    let mut terminal = top(&scene, SMALL);
    terminal.wait_for("no tasks");
    assert_eq!(scene.ok(&["top", "--json"]).json()["supervisor"], Value::Null);
    scene.add(&[
        "--shell",
        &format!("echo early; {}; echo late; sleep 300", scene.held("a")),
        "--title",
        "Long",
    ]);
    terminal.wait_for("early");
    scene.release("a");
    terminal.wait_for("late");
    ["One", "Two"].iter().for_each(|title| drop(scene.add(&["--shell", "true", "--title", title])));
    terminal.wait_for("1 running  2 queued");
    press(&mut terminal, "p", "· paused");
    press(&mut terminal, "G+", "task 3 has high priority");
    terminal.wait_until("it moves up", |shown| shown.find("3 queued") < shown.find("2 queued     One"));
    terminal.wait_for("3 Two  queued");
    press(&mut terminal, "g\x18", "1 Long  stopped");
    press(&mut terminal, "r", "1 Long  queued");
    press(&mut terminal, "/one\r", "/one  1 queued");
    terminal.type_in("p");
    terminal.wait_for("tasks start again");
}

#[test]
fn it_is_redrawn_whole_at_any_size_with_wide_characters_and_control_codes() {
    let scene = Scene::new();
    let noisy = "printf '\\033]0;x\\007\\033[2J\\t%s\\n' 漢字かな🙂漢字かな🙂漢字かな🙂漢字かな🙂漢字かな🙂漢字かな🙂漢字かな🙂漢字かな🙂e\u{301}";
    scene.finish(&scene.add(&["--shell", noisy, "--title", &"広い題名 ".repeat(30)]), 0);
    scene.ok(&["cron", "add", "0 3 1 1 *", "--shell", "true", "--name", "yearly"]);
    let mut terminal = top(&scene, SMALL);
    for size in [LARGE, (81, 24), (121, 33), SMALL] {
        terminal.resize(size);
        wait_for_whole_frame(&terminal, size);
        terminal.wait_for("漢字かな🙂");
        terminal.wait_until("the panels are there if they fit", |shown| {
            shown.contains("yearly") == (size.0 > 100)
        });
    }
    press(&mut terminal, "w", "yearly");
    press(&mut terminal, "?", "Next task");
    for size in [(2, 2), (9, 4), (130, 3), (20, 40)] {
        terminal.resize(size);
        terminal.type_in(&format!("wdliG {ESC}\t"));
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    terminal.resize(LARGE);
    wait_for_whole_frame(&terminal, LARGE);
    send(terminal.pid(), rustix::process::Signal::TERM);
    terminal.wait_until("the screen is given back", |_| !terminal.screen().alternate_screen());
}

#[test]
fn a_long_log_is_paged_through_without_a_gap() {
    let scene = Scene::new();
    scene.finish(
        &scene.add(&[
            "--shell",
            "seq -f '<%g>' 6000 | sed 's/$/ the same old words, again and again and again/'",
        ]),
        0,
    );
    let mut terminal = top(&scene, LARGE);
    terminal.wait_for("<6000>");
    let numbers =
        |shown: &str| -> Vec<i32> { shown.split(['<', '>']).filter_map(|part| part.parse().ok()).collect() };
    press(&mut terminal, "lg", "<1>");
    // The last key is there to be seen, once all before it are done.
    let turn = |terminal: &mut Terminal, keys: &str| {
        press(terminal, &format!("{keys}y"), "is not for");
        terminal.type_in("ll");
        wait_for_whole_frame(terminal, LARGE);
        let shown = numbers(&terminal.shown());
        assert!(shown.windows(2).all(|pair| pair[1] == pair[0] + 1), "{shown:?}");
        (shown[0], shown.len() as i32)
    };
    let (_, height) = turn(&mut terminal, "");
    let start = turn(&mut terminal, "jjjjj").0;
    assert_eq!(turn(&mut terminal, &" ".repeat(120)).0, start + 120 * (height - 1));
    assert_eq!(turn(&mut terminal, &"b".repeat(119)).0, start + height - 1);
    press(&mut terminal, "G", "<6000>");
}

#[test]
fn a_long_call_must_be_opened_before_it_is_approved_and_a_denial_has_its_reason() {
    let long = format!("touch {} last", "name ".repeat(80));
    let (model, scene) =
        calling([("shell", json!({ "command": long })), ("shell", json!({ "command": "touch other" }))]);
    scene.configure("permissions.ask = ['shell(touch *)']");
    scene.finish(&scene.add(&["Go"]), 3);
    let mut terminal = top(&scene, (60, 16));
    terminal.wait_for("y approve");
    press(&mut terminal, "y", "read all of it");
    assert_eq!(scene.task("1")["state"], "waiting");
    press(&mut terminal, "y", "touch other");
    press(&mut terminal, "n\x1b[200~not\ntoday\x1b[201~\r", "Done.");
    assert_has(&model.results()[1], "not today");
    press(&mut terminal, "m \r", "a reply must have some text");
    press(&mut terminal, "more\r", "task 1 has your reply");
}

#[test]
fn it_needs_a_terminal_and_good_key_bindings() {
    let scene = Scene::new();
    assert_has(scene.run(&["top"]).exits(2).stderr, "needs a terminal");
    scene.configure("tui.keys.top.halt = 's'");
    let terminal = Terminal::start(&scene, &["top"], LARGE);
    terminal.wait_for("no action `halt`");
    assert_eq!(terminal.exit_code(), 2);
}
