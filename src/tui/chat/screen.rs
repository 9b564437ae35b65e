//! Draws below what the terminal already shows. Finished lines are printed once and scroll away as any output
//! does; only the live rows beneath them are drawn again.
//!
//! The hidden cursor rests on the first live row. Terminals keep a cursor with its row when they rewrap on a
//! change of size, so the rows are found again without asking where they are.

use std::fmt::Write as _;
use std::io::{self, Write};

use midwatch_protocol::printable;
use ratatui::backend::IntoCrossterm;
use ratatui::crossterm::{cursor, queue, terminal};
use ratatui::style::Style;
use ratatui::text::Line;

use crate::tui::text;

#[derive(Default)]
pub struct Screen {
    live: Vec<Line<'static>>,
}

/// The columns and rows to draw in. The last column stays empty, since terminals differ on what a full row does.
pub fn size() -> (usize, usize) {
    let (columns, rows) = terminal::size().ok().filter(|(columns, _)| *columns > 0).unwrap_or((80, 24));
    (usize::from(columns).max(9) - 1, usize::from(rows).max(1))
}

impl Screen {
    /// The next draw takes nothing on the screen for granted.
    pub fn forget(&mut self) {
        self.live.clear();
    }

    pub fn clear(&mut self) -> io::Result<()> {
        self.forget();
        queue!(io::stdout(), terminal::Clear(terminal::ClearType::All), cursor::MoveTo(0, 0))
    }

    pub fn draw(&mut self, finished: &[Line<'_>], live: &[Line<'_>]) -> io::Result<()> {
        let (width, height) = size();
        let live: Vec<_> =
            live[live.len().saturating_sub(height)..].iter().map(|row| text::cut(row, width)).collect();
        if finished.is_empty() && live == self.live {
            return Ok(());
        }
        let mut frame = Vec::new();
        queue!(frame, terminal::BeginSynchronizedUpdate, cursor::MoveToColumn(0))?;
        for row in finished {
            // Otherwise tmux takes it to be as long as the live row that it replaces, when it rewraps.
            queue!(frame, terminal::Clear(terminal::ClearType::CurrentLine))?;
            write!(frame, "{}\r\n", painted(row))?;
        }
        // A row that the terminal measures wider than we do must not become two.
        queue!(frame, terminal::DisableLineWrap)?;
        for (number, row) in live.iter().enumerate() {
            if number > 0 {
                frame.extend(b"\r\n");
            }
            if !finished.is_empty() || self.live.get(number) != Some(row) || number + 1 == live.len() {
                frame.extend(painted(row).bytes());
            }
        }
        queue!(frame, terminal::Clear(terminal::ClearType::FromCursorDown), cursor::MoveToColumn(0))?;
        if live.len() > 1 {
            queue!(frame, cursor::MoveUp(live.len() as u16 - 1))?;
        }
        queue!(frame, terminal::EnableLineWrap, terminal::EndSynchronizedUpdate)?;
        self.live = live;
        let mut out = io::stdout().lock();
        out.write_all(&frame).and_then(|()| out.flush())
    }
}

/// The one way from text to the terminal, so it drops control codes whatever came before.
fn painted(row: &Line<'_>) -> String {
    let mut painted = String::new();
    for span in &row.spans {
        let (style, text) =
            (row.style.patch(span.style), printable(&span.content).replace(['\n', '\t'], " "));
        _ = match style == Style::new() {
            true => painted.write_str(&text),
            false => write!(painted, "{}", style.into_crossterm().apply(text)),
        };
    }
    painted + "\u{1b}[K"
}
