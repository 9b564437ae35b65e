//! The binary in a real pseudo-terminal, with the screen as a user would see it.

use std::io::{Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use super::{Scene, until};

pub struct Terminal {
    child: Box<dyn Child>,
    keyboard: Box<dyn Write + Send>,
    screen: Arc<Mutex<vt100::Parser>>,
    master: Box<dyn MasterPty>,
}

impl Terminal {
    pub fn start(scene: &Scene, arguments: &[&str], (cols, rows): (u16, u16)) -> Self {
        let pair = native_pty_system().openpty(PtySize { rows, cols, ..PtySize::default() }).unwrap();
        let mut command = CommandBuilder::new(&scene.binary);
        command.args(arguments);
        command.cwd(&scene.repo);
        command.env_clear();
        command.env("TERM", "xterm-256color");
        scene.env.iter().for_each(|(name, value)| command.env(name, value));
        let child = pair.slave.spawn_command(command).unwrap();
        let screen = Arc::new(Mutex::new(vt100::Parser::new(
            rows.try_into().unwrap(),
            cols.try_into().unwrap(),
            1000,
        )));
        let (mut output, shared) = (pair.master.try_clone_reader().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                shared.lock().unwrap().process(&buffer[..length]);
            }
        });
        Self { child, keyboard: pair.master.take_writer().unwrap(), screen, master: pair.master }
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        self.wait_until(text, |shown| shown.contains(text));
    }

    /// If it never holds, the test's output has the screen.
    #[track_caller]
    pub fn wait_until(&self, what: &str, holds: impl Fn(&str) -> bool) {
        let waited = catch_unwind(AssertUnwindSafe(|| until(what, || holds(&self.shown()).then_some(()))));
        assert!(waited.is_ok(), "the screen is:\n{}", self.shown());
    }

    pub fn screen(&self) -> vt100::Screen {
        self.screen.lock().unwrap().screen().clone()
    }

    pub fn shown(&self) -> String {
        self.screen.lock().unwrap().screen().contents()
    }

    /// The scrollback, and then the screen.
    pub fn everything(&self) -> String {
        let (mut screen, mut rows) = (self.screen(), String::new());
        for back in (1..=screen.scrollback_len()).rev() {
            screen.set_scrollback(back);
            rows += &format!("{}\n", screen.rows(0, u16::MAX).next().unwrap());
        }
        screen.set_scrollback(0);
        rows + &screen.contents()
    }

    pub fn resize(&self, (cols, rows): (u16, u16)) {
        let mut parser = self.screen.lock().unwrap();
        parser.set_size(rows.try_into().unwrap(), cols.try_into().unwrap());
        self.master.resize(PtySize { rows, cols, ..PtySize::default() }).unwrap();
    }

    pub fn pid(&self) -> u32 {
        self.child.process_id().unwrap()
    }

    pub fn type_in(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    pub fn exit_code(mut self) -> u32 {
        self.child.wait().unwrap().exit_code()
    }
}
