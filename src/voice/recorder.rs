//! Recording with a program that the machine has. Each writes bare samples, so it can be ended at any moment.

use std::io::{ErrorKind, IsTerminal, Read};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use midwatch_protocol::{last_lines, one_line};
use midwatch_supervisor::{Error, Result};

use super::clip::Clip;
use crate::context::Context;
use crate::ui::{BUSY, Line};

const RECORDERS: &[&str] = &[
    "parec --format=s16le --rate=16000 --channels=1 --latency-msec=50",
    "arecord -q -t raw -f S16_LE -r 16000 -c 1",
    "sox -q -d -t raw -b 16 -e signed-integer -L -r 16000 -c 1 -",
    #[cfg(target_os = "macos")]
    "ffmpeg -loglevel error -f avfoundation -i :default -f s16le -ar 16000 -ac 1 -",
];
const TEN_MINUTES_BYTES: usize = 10 * 60 * 16_000 * 2;
const FIRST_SOUND: Duration = Duration::from_secs(10);
/// Lets the last syllable through the recorder's buffers.
const TAIL: Duration = Duration::from_millis(300);
/// Of 32,767. Given silence, Whisper makes words up.
const QUIETEST_SPEECH: u16 = 100;

struct Recorder(Child);

impl Drop for Recorder {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

/// Records until Enter is pressed, with `own` if the user has named a recorder.
pub fn record(context: &Context, own: &[String]) -> Result<Clip> {
    if !std::io::stdin().is_terminal() {
        return Err(Error::input("recording needs a terminal; give an audio file instead"));
    }
    let candidates: Vec<Vec<&str>> = match own {
        [] => RECORDERS.iter().map(|line| line.split(' ').collect()).collect(),
        own => vec![own.iter().map(String::as_str).collect()],
    };
    let mut problems = Vec::new();
    let started = candidates
        .iter()
        .find_map(|line| start(line).map_err(|why| problems.push(format!("{}: {why}", line[0]))).ok());
    let Some((mut recorder, samples)) = started else {
        let problems = problems.join("; ");
        return Err(Error::Input(format!(
            "cannot record ({problems}); install sox, set `voice.recorder`, or give an audio file"
        )));
    };
    context.ui.progress(&Line::new(BUSY, "recording; press Enter when you have spoken"));
    super::read_line()?;
    std::thread::sleep(TAIL);
    // Ctrl-C ends the recorder, and the chat outlives it.
    let broke_off = recorder.0.try_wait().is_ok_and(|ended| ended.is_some_and(|status| !status.success()));
    drop(recorder);
    let samples = Vec::from_iter(samples);
    if samples.len() >= TEN_MINUTES_BYTES {
        context.ui.note("only the first 10 minutes were recorded");
    } else if broke_off {
        return Err(Error::input("the recording was broken off, so nothing was sent"));
    }
    let whole = samples.as_chunks().0;
    if whole.iter().all(|sample| i16::from_le_bytes(*sample).unsigned_abs() < QUIETEST_SPEECH) {
        return Err(Error::input(
            "the recording is silent; check that the microphone is on, and that this terminal may use it",
        ));
    }
    Ok(Clip::of_samples(whole.as_flattened()))
}

/// Returns once the first samples have come, so that nobody speaks to a recorder that has no microphone.
fn start(line: &[&str]) -> Result<(Recorder, impl Iterator<Item = u8> + use<>), String> {
    let complaints = tempfile::NamedTempFile::new().map_err(|error| error.to_string())?;
    let spawn = |stderr| {
        Command::new(line[0])
            .args(&line[1..])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(stderr)
            .spawn()
    };
    let mut recorder = match complaints.reopen().and_then(spawn) {
        Ok(child) => Recorder(child),
        Err(error) if error.kind() == ErrorKind::NotFound => return Err("not installed".into()),
        Err(error) => return Err(error.to_string()),
    };
    let mut output = recorder.0.stdout.take().ok_or("it has no output")?.take(TEN_MINUTES_BYTES as u64);
    let (send, pieces) = mpsc::channel();
    std::thread::spawn(move || {
        let mut buffer = [0; 8192];
        while let Ok(length @ 1..) = output.read(&mut buffer) {
            drop(send.send(buffer[..length].to_vec()));
        }
    });
    let Ok(first) = pieces.recv_timeout(FIRST_SOUND) else {
        let said = std::fs::read_to_string(complaints.path()).unwrap_or_default();
        return Err(if said.trim().is_empty() {
            "no sound came".into()
        } else {
            one_line(last_lines(&said, 1), 120)
        });
    };
    Ok((recorder, first.into_iter().chain(std::iter::from_fn(move || pieces.try_recv().ok()).flatten())))
}
