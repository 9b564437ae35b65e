//! Keeping the machine from sleeping. Whatever holds it awake ends with this process.

use crate::Home;
use crate::notifications::in_login_session;

#[derive(Default)]
pub struct Awake {
    held: bool,
    #[cfg(unix)]
    helper: Option<std::process::Child>,
}

impl Awake {
    /// A machine that has no way to be kept awake is not worth a failure.
    pub fn set(&mut self, home: &Home, wanted: bool) {
        let wanted = wanted && in_login_session(&home.env);
        if std::mem::replace(&mut self.held, wanted) != wanted {
            self.tell_the_system();
        }
    }

    #[cfg(unix)]
    fn tell_the_system(&mut self) {
        use std::process::{Command, Stdio};
        // The helper lasts as long as `cat` does, which ends when our end of its input closes.
        if let Some(mut helper) = self.helper.take() {
            std::thread::spawn(move || helper.wait());
        }
        let line: &[&str] = match cfg!(target_os = "macos") {
            true => &["caffeinate", "-i", "cat"],
            false => &["systemd-inhibit", "--what=sleep", "--who=midwatch", "--why=Tasks are running", "cat"],
        };
        let start =
            || Command::new(line[0]).args(&line[1..]).stdin(Stdio::piped()).stdout(Stdio::null()).spawn();
        self.helper = self.held.then(start).and_then(Result::ok);
    }

    #[cfg(windows)]
    fn tell_the_system(&mut self) {
        const CONTINUOUS: u32 = 0x8000_0000;
        const SYSTEM_REQUIRED: u32 = 1;
        #[link(name = "kernel32")]
        unsafe extern "system" {
            safe fn SetThreadExecutionState(flags: u32) -> u32;
        }
        SetThreadExecutionState(if self.held { CONTINUOUS | SYSTEM_REQUIRED } else { CONTINUOUS });
    }
}
