//! Commands that go on between calls: in the background with a monitor, or on a terminal that can be typed into.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use midwatch_agent::{
    Subject, Tool, ToolContext, ToolError, ToolOutput, can_wipe_work, count, text, tool_spec,
};
use midwatch_isolation::{Command, Piped, Process, Reader, Writer};
use midwatch_protocol::{ToolSpec, printable};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

const MOST_SESSIONS: usize = 16;
const MOST_UNREAD: usize = 1 << 20;
const USUAL_SECONDS: usize = 60;
const MOST_SECONDS: usize = 3600;
/// How long output must pause before it is shown, when nothing else was asked for.
const QUIET: Duration = Duration::from_millis(400);
const LONGEST_BURST: Duration = Duration::from_secs(3);
const ROWS: NonZeroU16 = NonZeroU16::new(40).unwrap();
const COLUMNS: NonZeroU16 = NonZeroU16::new(120).unwrap();
/// Numbers the sessions across a crash, so that an old id never means a new process.
const LAST_ID: &str = "last-session";

enum Output {
    Lines { unread: Vec<u8>, lost: usize },
    Screen(Box<vt100::Parser>),
}

impl Output {
    fn add(&mut self, bytes: &[u8]) {
        match self {
            Self::Screen(screen) => screen.process(bytes),
            Self::Lines { unread, lost } => {
                unread.extend(bytes);
                if unread.len() > MOST_UNREAD {
                    // Cut after a whole word, since half of a secret would not be masked.
                    let half = MOST_UNREAD / 2;
                    let cut = half
                        + unread[half..].iter().take(4096).position(u8::is_ascii_whitespace).unwrap_or(0);
                    *lost += unread.drain(..cut).len();
                }
            }
        }
    }

    fn text(&self) -> String {
        match self {
            Self::Screen(screen) => screen.screen().contents().trim_end().into(),
            Self::Lines { unread, lost: 0 } => String::from_utf8_lossy(unread).into(),
            Self::Lines { unread, lost } => {
                format!("[{lost} bytes left out]\n{}", String::from_utf8_lossy(unread))
            }
        }
    }
}

struct Session {
    process: Process,
    keys: Mutex<Writer>,
    output: Arc<watch::Sender<Output>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Start,
    OpenTerminal,
    Type,
    Watch,
    Stop,
}

struct SessionTool {
    spec: ToolSpec,
    action: Action,
    sessions: Rc<RefCell<BTreeMap<usize, Rc<Session>>>>,
}

pub(crate) fn tools() -> [Box<dyn Tool>; 5] {
    let (string, id) = (json!({"type": "string"}), json!({"type": "integer"}));
    let until = json!({"type": "string", "description": "Wait until the output holds this text"});
    let seconds = json!({"type": "integer", "minimum": 0, "description": format!("Seconds to wait; default {USUAL_SECONDS}")});
    let start = json!({"command": string, "until": until, "timeout": seconds});
    let sessions = Rc::default();
    [
        (Action::Start, tool_spec("background_start", "Start a shell command in the background, such as a server or a long build. Gives its id.", 1, start.clone())),
        (Action::Watch, tool_spec("background_monitor", "Wait for a background command or terminal to end or to print some text, and show what is new.", 1, json!({"id": id, "until": until, "timeout": seconds}))),
        (Action::Stop, tool_spec("background_stop", "End a background command or terminal.", 1, json!({"id": id}))),
        (Action::OpenTerminal, tool_spec("terminal_open", "Run an interactive command, such as a REPL or debugger, on a terminal. Gives its id and screen.", 1, start)),
        (Action::Type, tool_spec("terminal_type", "Type into a terminal and see its screen. \\n is Enter and \\u0003 is Ctrl-C.", 2, json!({"id": id, "keys": string, "until": until, "timeout": seconds}))),
    ]
    .map(|(action, spec)| Box::new(SessionTool { spec, action, sessions: Rc::clone(&sessions) }) as _)
}

/// What the call hands to a shell, or may.
fn line_of(arguments: &Value) -> Option<&str> {
    arguments["command"].as_str().or(arguments["keys"].as_str())
}

#[async_trait(?Send)]
impl Tool for SessionTool {
    has_spec!();

    fn suits_planning(&self) -> bool {
        self.action == Action::Watch
    }

    fn subjects<'a>(&self, arguments: &'a Value) -> Vec<Subject<'a>> {
        line_of(arguments).map(Subject::ShellLine).into_iter().collect()
    }

    fn is_risky(&self, arguments: &Value) -> bool {
        line_of(arguments).is_some_and(can_wipe_work)
    }

    async fn run(&self, arguments: Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        let is_new = matches!(self.action, Action::Start | Action::OpenTerminal);
        let id = if is_new {
            self.start(text(&arguments, "command"), context).await?
        } else {
            count(&arguments, "id").unwrap_or_default()
        };
        let session = self.sessions.borrow().get(&id).cloned().ok_or_else(|| {
            ToolError::Failed(format!(
                "There is no command {id}. None outlasts a pause or restart of the task; start it again."
            ))
        })?;
        let mut changes = session.output.subscribe();
        if self.action == Action::Type {
            let keys = text(&arguments, "keys").replace("\r\n", "\r").replace('\n', "\r");
            let typed =
                timeout(LONGEST_BURST, async { session.keys.lock().await.write_all(keys.as_bytes()).await })
                    .await;
            typed
                .ok()
                .and_then(Result::ok)
                .ok_or_else(|| ToolError::failed("It is not a terminal that takes input now."))?;
        }

        let until = text(&arguments, "until");
        let patience = Duration::from_secs(
            count(&arguments, "timeout").unwrap_or(USUAL_SECONDS).min(MOST_SECONDS) as u64,
        );
        let mut state = "still running".to_owned();
        if self.action == Action::Stop {
            self.sessions.borrow_mut().remove(&id);
            state = "stopped".into();
        } else if (!until.is_empty() || self.action == Action::Watch)
            && timeout(patience, session.ends_or_shows(until)).await.is_err()
        {
            state += &format!(" after {} s", patience.as_secs());
        }
        let burst = async { while timeout(QUIET, changes.changed()).await.is_ok() {} };
        let _ = timeout(LONGEST_BURST, burst).await;

        let exit = session.process.exit();
        let shown = session.take_text(context, exit.is_some() || self.action == Action::Stop);
        let state = exit.map_or(state, |exit| exit.to_string());
        let keep = is_new.then(|| (LAST_ID, id.to_string()));
        Ok(ToolOutput {
            keep,
            ..format!("{}\n(id {id}: {state})", printable(shown.trim_end())).trim_start().into()
        })
    }
}

impl SessionTool {
    async fn start(&self, line: &str, context: &ToolContext<'_>) -> Result<usize, ToolError> {
        let mut sessions = self.sessions.take();
        if sessions.len() >= MOST_SESSIONS {
            sessions.retain(|_, session| session.process.exit().is_none());
        }
        let is_full = sessions.len() >= MOST_SESSIONS;
        self.sessions.replace(sessions);
        if is_full {
            return Err(ToolError::Failed(format!("{MOST_SESSIONS} commands are running. Stop one first.")));
        }
        let (spawned, output) = if self.action == Action::OpenTerminal {
            let command = Command::shell(line).added_env([("TERM".into(), "xterm".into())].into());
            let screen = Output::Screen(vt100::Parser::new(ROWS, COLUMNS, 0).into());
            (context.sandbox.spawn_on_terminal(&command, ROWS.get(), COLUMNS.get()).await, screen)
        } else {
            let command = Command::shell(format!("exec 2>&1 </dev/null; {line}"));
            (context.sandbox.spawn(&command).await, Output::Lines { unread: Vec::new(), lost: 0 })
        };
        let Piped { process, stdin, stdout, stderr } = spawned.map_err(ToolError::failed)?;
        let output = Arc::new(watch::Sender::new(output));
        for stream in [stdout, stderr] {
            tokio::spawn(collect(stream, Arc::clone(&output)));
        }
        let id = context.kept(LAST_ID).parse().unwrap_or(0) + 1;
        self.sessions.borrow_mut().insert(id, Rc::new(Session { process, keys: stdin.into(), output }));
        Ok(id)
    }
}

async fn collect(mut stream: Reader, output: Arc<watch::Sender<Output>>) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = stream.read(&mut buffer).await {
        output.send_modify(|output| output.add(&buffer[..length]));
        tokio::task::yield_now().await;
    }
}

impl Session {
    /// An empty `wanted` is never shown.
    async fn ends_or_shows(&self, wanted: &str) {
        let mut changes = self.output.subscribe();
        tokio::select! {
            _ = self.process.wait() => {}
            _ = changes.wait_for(|output| !wanted.is_empty() && printable(&output.text()).contains(wanted)) => {}
        }
    }

    /// The screen, or the output since the last time. What could be the start of a secret waits for its end.
    fn take_text(&self, context: &ToolContext<'_>, is_last: bool) -> String {
        let mut text = self.output.borrow().text();
        self.output.send_modify(|output| {
            if let Output::Lines { unread, lost } = output {
                let waiting = if is_last { 0 } else { context.mask.unfinished_tail(&text) };
                (*unread, *lost) = (text.split_off(text.len() - waiting).into(), 0);
            }
        });
        text
    }
}
