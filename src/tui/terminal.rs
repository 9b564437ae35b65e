//! Taking the terminal over, and giving it back however the program ends.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, Once, PoisonError, mpsc};
use std::time::Duration;

use midwatch_supervisor::{Error, Result};
use ratatui::crossterm::event::{self, Event};
use ratatui::crossterm::{cursor, queue, terminal};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// Below what is on the screen, so that the terminal's scrollback works.
    Inline,
    FullScreen,
}

/// How the terminal is in use, if it is.
static TAKEN: Mutex<Option<Layout>> = Mutex::new(None);

/// Whether a person is at a terminal that can be drawn on.
pub fn is_present() -> bool {
    io::stdin().is_terminal()
        && io::stdout().is_terminal()
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// The terminal in raw mode, until this is dropped. It is asked nothing, so there is no answer to wait for.
pub struct Terminal(Layout);

impl Terminal {
    pub fn open(layout: Layout) -> Result<Self> {
        static HOOK: Once = Once::new();
        // A release build aborts on a panic, so nothing is dropped.
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                give_back();
                report(panic);
                std::process::exit(101);
            }));
        });
        let terminal = Self(layout);
        take(layout).map(|()| terminal)
    }

    /// Runs `work` with the terminal as it was found. The view must draw all of itself afterwards.
    pub fn lend<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        give_back();
        let value = work();
        take(self.0).map(|()| value)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        give_back();
    }
}

fn take(layout: Layout) -> Result<()> {
    *TAKEN.lock().unwrap_or_else(PoisonError::into_inner) = Some(layout);
    let set_up = || {
        let mut out = io::stdout().lock();
        terminal::enable_raw_mode()?;
        // On Windows, the first command also turns escape sequences on.
        queue!(out, cursor::Hide)?;
        if layout == Layout::FullScreen {
            queue!(out, terminal::EnterAlternateScreen)?;
        }
        // These tell a paste from typing, and Shift-Enter from Enter. A terminal that lacks them ignores them.
        if cfg!(unix) {
            let flags = event::KeyboardEnhancementFlags::DISAMBIGUATE_ESCAPE_CODES;
            queue!(out, event::EnableBracketedPaste, event::PushKeyboardEnhancementFlags(flags))?;
        }
        out.flush()
    };
    set_up().map_err(Error::io("set the terminal up"))
}

/// Failures are passed over: the terminal may be gone.
fn give_back() {
    let Some(layout) = TAKEN.lock().unwrap_or_else(PoisonError::into_inner).take() else { return };
    let mut out = io::stdout().lock();
    if cfg!(unix) {
        drop(queue!(out, event::PopKeyboardEnhancementFlags, event::DisableBracketedPaste));
    }
    drop(match layout {
        Layout::Inline => queue!(out, terminal::Clear(terminal::ClearType::FromCursorDown)),
        Layout::FullScreen => queue!(out, terminal::LeaveAlternateScreen),
    });
    drop(queue!(out, terminal::EnableLineWrap, cursor::Show));
    drop(out.flush());
    drop(terminal::disable_raw_mode());
}

/// Keys, pastes and changes of size that came together. Nothing more is read from the terminal until this is
/// dropped, so whoever holds it may lend the terminal out.
pub struct Typed {
    pub events: Vec<Event>,
    _held: mpsc::Sender<()>,
}

/// Calls `tell` from other threads: with what is typed, and with `None` when the terminal is gone or the
/// program is told to end. An interrupt signal is left to whoever borrows the terminal.
pub fn listen(tell: impl Fn(Option<Typed>) + Clone + Send + 'static) {
    let on_signal = tell.clone();
    std::thread::spawn(move || {
        if matches!(midwatch_supervisor::block_on(told_to_end()), Ok(Ok(()))) {
            on_signal(None);
        }
    });
    std::thread::spawn(move || {
        while let Ok(first) = event::read() {
            let waiting = || event::poll(Duration::ZERO).ok()?.then(event::read)?.ok();
            let events = std::iter::once(first).chain(std::iter::from_fn(waiting)).collect();
            let (_held, released) = mpsc::channel();
            tell(Some(Typed { events, _held }));
            let _dropped = released.recv();
        }
        tell(None);
    });
}

static ENDS_ON_INTERRUPT: AtomicBool = AtomicBool::new(false);

/// For work in this process on a lent terminal, which Ctrl-C has no other way to stop.
pub fn ending_on_interrupt<T>(work: impl FnOnce() -> T) -> T {
    ENDS_ON_INTERRUPT.store(true, Ordering::SeqCst);
    let value = work();
    ENDS_ON_INTERRUPT.store(false, Ordering::SeqCst);
    value
}

fn on_interrupt() {
    if ENDS_ON_INTERRUPT.load(Ordering::SeqCst) {
        std::process::exit(crate::exit::Exit::Interrupted as i32);
    }
}

#[cfg(unix)]
async fn told_to_end() -> io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (mut term, mut hangup) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    loop {
        tokio::select! {
            _ = term.recv() => return Ok(()),
            _ = hangup.recv() => return Ok(()),
            _ = interrupt.recv() => on_interrupt(),
        }
    }
}

#[cfg(windows)]
async fn told_to_end() -> io::Result<()> {
    use tokio::signal::windows::{ctrl_c, ctrl_close};
    let (mut interrupt, mut close) = (ctrl_c()?, ctrl_close()?);
    loop {
        tokio::select! { _ = close.recv() => return Ok(()), _ = interrupt.recv() => on_interrupt() }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::io::Read;

    use portable_pty::{CommandBuilder, PtySize, native_pty_system};

    use super::*;

    /// Runs itself again in a terminal, where another thread panics and so drops nothing.
    #[test]
    fn a_panic_gives_the_terminal_back() {
        if std::env::var_os("PANIC_IN_A_TERMINAL").is_some() {
            let _terminal = Terminal::open(Layout::FullScreen).unwrap();
            std::thread::spawn(|| panic!("on purpose"));
            std::thread::sleep(Duration::from_secs(120));
        }
        let pair = native_pty_system().openpty(PtySize::default()).unwrap();
        let mut command = CommandBuilder::new("sh");
        command.args(["-c", "\"$0\" --nocapture a_panic_gives_the_terminal_back; stty -a"]);
        command.arg(std::env::current_exe().unwrap());
        command.env("PANIC_IN_A_TERMINAL", "1");
        command.env("RUST_BACKTRACE", "0");
        let mut child = pair.slave.spawn_command(command).unwrap();
        drop(pair.slave);
        let mut output = Vec::new();
        drop(pair.master.try_clone_reader().unwrap().read_to_end(&mut output));
        child.wait().unwrap();
        let mut parser = vt100::Parser::new(60.try_into().unwrap(), 200.try_into().unwrap(), 0);
        parser.process(&output);
        let (screen, shown) = (parser.screen(), parser.screen().contents());
        assert!(!screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste());
        assert!(shown.contains("on purpose") && shown.contains(" icanon"), "{shown}");
    }
}
