//! The binary in a real pseudo-terminal, with the screen as a user would see it.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use super::{Scene, until};

pub struct Terminal {
    child: Box<dyn Child>,
    keyboard: Box<dyn Write + Send>,
    screen: Arc<Mutex<vt100::Parser>>,
    _master: Box<dyn MasterPty>,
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
        Self { child, keyboard: pair.master.take_writer().unwrap(), screen, _master: pair.master }
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        until(text, || self.screen.lock().unwrap().screen().contents().contains(text).then_some(()));
    }

    pub fn type_in(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    pub fn exit_code(mut self) -> u32 {
        self.child.wait().unwrap().exit_code()
    }
}
