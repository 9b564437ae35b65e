use std::io::{Read, Write};
use std::time::Instant;

use portable_pty::{CommandBuilder, PtySize, native_pty_system};

use crate::measure::*;
use crate::support::*;

/// Reads the terminal's bytes as they come, since polling a screen would be coarser than the figure.
pub fn launch() {
    let model = Model::playing([say("Done.")]);
    let scene = scene(Some(&model));
    let launch = |run| {
        let pair =
            native_pty_system().openpty(PtySize { rows: 50, cols: 200, ..PtySize::default() }).unwrap();
        let mut command = CommandBuilder::new(&scene.binary);
        command.cwd(&scene.repo);
        command.env_clear();
        scene.env.iter().for_each(|(name, value)| command.env(name, value));
        let (mut output, mut keyboard) =
            (pair.master.try_clone_reader().unwrap(), pair.master.take_writer().unwrap());
        let began = Instant::now();
        let mut child = pair.slave.spawn_command(command).unwrap();
        let mut time_of = |wanted: &str| {
            let (mut seen, mut buffer) = (Vec::new(), [0; 8192]);
            while !String::from_utf8_lossy(&seen).contains(wanted) {
                let length = output.read(&mut buffer).unwrap();
                seen.extend(&buffer[..length]);
            }
            began.elapsed()
        };
        let drawn = time_of("Say what to do");
        keyboard.write_all("ø".as_bytes()).unwrap();
        let echoed = time_of("ø");
        if run == 0 {
            report_memory("Chat, memory at rest", &scene);
        }
        child.kill().unwrap();
        child.wait().unwrap();
        (drawn, echoed)
    };
    let (drawn, echoed): (Vec<_>, Vec<_>) = (0..31).map(launch).unzip();
    report("Chat, launch to the input box", median(drawn));
    report("Chat, launch to the first key shown in it", median(echoed));
}
