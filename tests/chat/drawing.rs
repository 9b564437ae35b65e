use rustix::process::Signal;

use super::*;

/// Waits until there is one input box, and each of its rows ends in the last column but one.
#[track_caller]
fn wait_for_a_whole_box(terminal: &Terminal, (columns, rows): (u16, u16)) {
    terminal.wait_until("the box is whole", |_| {
        let screen = terminal.screen();
        // A frame is over once the cursor is back on the row above the box.
        let is_over =
            screen.cell(screen.cursor_position().0 + 1, 0).is_some_and(|cell| cell.contents() == "╭")
                && screen.cursor_position().1 == 0;
        let column =
            |column| (0..rows).map(|row| screen.cell(row, column).unwrap().contents()).collect::<String>();
        let edge = |column: String| column.chars().filter(|c| "╭╮│╰╯".contains(*c)).count();
        is_over
            && screen.contents().matches('╭').count() == 1
            && column(columns - 2).contains("╮│")
            && edge(column(0)) == edge(column(columns - 2))
    });
}

#[test]
fn a_conversation_is_drawn_at_each_size_and_survives_resizing() {
    for (size, other) in [((80, 24), (200, 50)), ((200, 50), (80, 24))] {
        let model = Model::playing([
            shell("seq -f 'row %g' 30"),
            call("edit", json!({"path": "app.txt", "old": "broken", "new": "直った 🙂"})),
            say(&format!(
                "## Fixed\n\n- **bold** `code`\u{1b}]0;title\u{7}\u{1b}[2J\n\n{}終",
                "日本語の文".repeat(50)
            )),
        ]);
        let scene = Scene::with(&model);
        let mut terminal = open(&scene, &[], size);
        terminal.ask("直して", "終");
        let all = terminal.everything();
        for wanted in [
            "› 直して",
            "● shell seq",
            "row 30\n",
            "more lines (ctrl+o)",
            "-broken",
            "+直った 🙂",
            "• bold code",
        ] {
            assert_eq!(all.matches(wanted).count(), 1, "{wanted} in {all}");
        }
        assert_eq!((all.matches('語').count(), all.contains("row 20")), (50, false));
        terminal.wait_for("mock/m · task 1");
        terminal.wait_for("% context · $0.00");
        let (screen, shown) = (terminal.screen(), terminal.shown());
        let row = shown.lines().position(|line| line.contains("+直った")).unwrap() as u16;
        assert_eq!(screen.cell(row, 4).unwrap().fgcolor(), vt100::Color::Idx(2));
        assert!(!screen.alternate_screen());

        terminal.type_in("\u{f}");
        terminal.wait_for("row 20");
        terminal.type_in("\u{c}");
        terminal.wait_until("the screen is cleared", |shown| !shown.contains("row 30"));
        terminal.type_in(&format!("{}末", "幅広".repeat(60)));
        terminal.wait_for("末");
        wait_for_a_whole_box(&terminal, size);
        for size in [other, (20, 12), size] {
            terminal.resize(size);
            wait_for_a_whole_box(&terminal, size);
        }
    }
}

#[test]
fn a_long_reply_reaches_the_scrollback_once_and_whole() {
    let model = Model::playing([say(&(1..=100).map(|n| format!("- item {n}.\n")).collect::<String>())]);
    let scene = Scene::with(&model);
    let mut terminal = open(&scene, &[], (80, 24));
    terminal.ask("List", "item 100.");
    let all = terminal.everything();
    assert!((1..=100).all(|n| all.matches(&format!("item {n}.")).count() == 1), "{all}");
    assert_eq!(all.matches('╭').count(), 1);
}

#[test]
fn the_terminal_is_given_back_on_leaving_and_on_a_signal_during_work() {
    let model = Model::playing([Reply::Hang]);
    let scene = Scene::with(&model);
    for keys in ["\u{4}", "\u{3}\u{3}", "/exit\r", "Work\r"] {
        let mut terminal = chat(&scene);
        terminal.type_in(keys);
        if keys == "Work\r" {
            model.wait_for_request(1);
            send(terminal.pid(), Signal::TERM);
        }
        terminal.wait_until("it is put away", |shown| {
            !shown.contains('╭') && !terminal.screen().hide_cursor() && !terminal.screen().bracketed_paste()
        });
        assert_eq!(terminal.exit_code(), 0);
    }
    assert_eq!(scene.task("1")["state"], "cancelled");
}

#[test]
fn without_a_terminal_there_is_help_and_bad_settings_are_named_first() {
    let scene = Scene::new();
    assert_has(scene.run(&[]).exits(2).stderr, "Usage:");
    assert_has(scene.run(&["chat"]).exits(2).stderr, "needs a terminal");
    scene.configure("tui.keys.chat.sned = 'f2'");
    let terminal = Terminal::start(&scene, &[], (200, 50));
    terminal.wait_for("no action `sned`");
    assert_eq!(terminal.exit_code(), 2);
}

#[test]
fn a_palette_colours_the_chat_and_a_chosen_theme_is_saved() {
    let scene = Scene::new();
    scene.configure("# mine\n[tui]\ntheme = 'sea'\npalettes.sea = { base = 'dark', accent = '#0080ff' }");
    let mut terminal = chat(&scene);
    assert_eq!(terminal.screen().cell(1, 2).unwrap().fgcolor(), vt100::Color::Rgb(0, 128, 255));
    terminal.ask("/theme pink", "there is no theme `pink`");
    terminal.ask("/theme light", "the theme is light");
    assert_has(scene.read("../midwatch/config.toml"), "# mine\n[tui]\ntheme = \"light\"");
}
