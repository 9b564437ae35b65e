//! The chat, in a real pseudo-terminal.

mod commands;
mod drawing;
mod talking;
mod typing;

use crate::support::*;

const ESC: &str = "\u{1b}";

fn open(scene: &Scene, arguments: &[&str], size: (u16, u16)) -> Terminal {
    let terminal = Terminal::start(scene, arguments, size);
    terminal.wait_for("╰");
    terminal
}

fn chat(scene: &Scene) -> Terminal {
    open(scene, &[], (100, 60))
}

/// Answers each message with its last line, in capitals.
fn parrot() -> (Model, Scene) {
    let model = Model::new(|request| {
        let said = request.last();
        say(&said.split("<context>").next().unwrap().trim().lines().last().unwrap().to_uppercase())
    });
    let scene = Scene::with(&model);
    (model, scene)
}

impl Terminal {
    /// Sends a line, and waits until `reply` shows and the work has stopped.
    #[track_caller]
    fn ask(&mut self, line: &str, reply: &str) {
        self.type_in(&format!("{line}\r"));
        self.rests_with(reply);
    }

    #[track_caller]
    fn rests_with(&self, text: &str) {
        self.wait_until(text, |shown| shown.contains(text) && shown.contains(" Say what to "));
    }
}
