use super::*;

#[test]
fn a_message_can_have_lines_and_large_pastes() {
    let (model, scene) = parrot();
    let mut terminal = chat(&scene);
    let pasted: String = (0..3000).map(|n| format!("line {n}\r\n")).collect();
    terminal.type_in(&format!("one\ntwo\\\rthree \u{1b}[200~{pasted}\u{1b}[201~end"));
    terminal.wait_for("three [paste 1: 3000 lines]end");
    assert_eq!(model.count(), 0);
    terminal.ask("", "END");
    assert_has(model.requests()[0].prompt(), &format!("one\ntwo\nthree {}end", pasted.replace('\r', "")));
    terminal.type_in(&format!("\u{1b}[200~{}\u{1b}[201~", "x".repeat(5 << 20)));
    terminal.rests_with("over the limit of 4 MiB");
}

#[test]
fn files_and_commands_complete() {
    let (_model, scene) = parrot();
    scene.write("src/deep/parser.rs", "");
    scene.write("target/parser.o", "");
    scene.write(".gitignore", "target");
    let mut terminal = chat(&scene);
    terminal.type_in("see @pars");
    terminal.wait_for("src/deep/parser.rs");
    assert!(!terminal.shown().contains("parser.o"));
    terminal.type_in("\t");
    terminal.wait_for("› see @src/deep/parser.rs");
    terminal.type_in("\u{3}/perm");
    terminal.wait_for("Show the sandbox and rules");
    terminal.type_in("\t");
    terminal.wait_for("│ › /permissions");
}

#[test]
fn history_is_saved_without_keys_and_searched() {
    let (_model, scene) = parrot();
    let mut terminal = chat(&scene);
    terminal.ask("mend the parser", "THE PARSER");
    terminal.ask(" private", "PRIVATE");
    terminal.ask(&format!("use {KEY} now"), "NOW");
    let saved = scene.read("../midwatch/state/history.jsonl");
    assert!(saved.lines().count() == 2 && !saved.contains(KEY), "{saved}");

    let mut terminal = chat(&scene);
    terminal.type_in("\u{12}PARSER\r");
    terminal.wait_for("│ › mend the parser");
    terminal.type_in("\u{1b}[A");
    terminal.wait_for("│ › use ");
    terminal.type_in("\u{1b}[B");
    terminal.wait_for("│ › mend the parser");
}

#[test]
fn vi_keys_and_the_users_bindings_work() {
    let (_model, scene) = parrot();
    scene.configure("tui.vi = true\ntui.keys.chat = { send = 'ctrl+g', newline = 'enter' }");
    let mut terminal = chat(&scene);
    terminal.type_in("first\rdrop keep");
    terminal.wait_for("drop keep");
    terminal.type_in(ESC);
    terminal.wait_for("NORMAL");
    terminal.type_in("0dwA!\u{7}");
    terminal.rests_with("  KEEP!");
}
