//! The one door to the terminal. Whatever passes is stripped of control codes, so text from a model,
//! a tool or a file stays text. Results go to stdout; all else goes to stderr.

use std::cell::{Cell, RefCell};
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use midwatch_protocol::{is_unsafe, one_line, printable};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::exit::Exit;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BUSY: Style = AnsiColor::Cyan.on_default();

const TICKER_WIDTH: usize = 60;
const CLEAR_LINE: &str = "\r\u{1b}[K";

/// Pieces of text, each with a style.
#[derive(Debug, Clone, Default)]
pub struct Line(Vec<(Style, String)>);

impl Line {
    pub fn new(style: Style, text: impl ToString) -> Self {
        Self::default().and(style, text)
    }

    pub fn plain(text: impl ToString) -> Self {
        Self::new(PLAIN, text)
    }

    pub fn and(mut self, style: Style, text: impl ToString) -> Self {
        self.0.push((style, text.to_string()));
        self
    }

    pub fn then(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    /// Starts every line of this text with `margin`.
    pub fn with_margin(&self, margin: &Self) -> Self {
        let mut indented = margin.clone();
        for (style, text) in &self.0 {
            for (number, part) in text.split('\n').enumerate() {
                if number > 0 {
                    indented = indented.and(PLAIN, "\n").then(margin.clone());
                }
                indented = indented.and(*style, part);
            }
        }
        indented
    }

    pub fn pieces(&self) -> &[(Style, String)] {
        &self.0
    }

    pub fn unstyled(&self) -> String {
        self.render(false)
    }

    fn width(&self) -> usize {
        self.0.iter().map(|(_, text)| printable(text).width()).sum()
    }

    fn render(&self, colour: bool) -> String {
        let piece = |(style, text): &(Style, String)| match colour {
            true => format!("{style}{}{style:#}", printable(text)),
            false => printable(text).into_owned(),
        };
        self.0.iter().map(piece).chain(["\n".into()]).collect()
    }
}

pub struct Ui {
    json: bool,
    stdout: RefCell<BufWriter<Stdout>>,
    stdout_colour: bool,
    /// The first failure to write a result. Work goes on: a closed pipe must not end a task halfway.
    failure: Cell<Option<io::ErrorKind>>,
    ticker: RefCell<String>,
}

impl Ui {
    pub fn new(json: bool) -> Self {
        Self {
            json,
            stdout: BufWriter::with_capacity(64 << 10, io::stdout()).into(),
            stdout_colour: AutoStream::choice(&io::stdout()) != ColorChoice::Never,
            failure: Cell::new(None),
            ticker: RefCell::default(),
        }
    }

    pub fn wants_json(&self) -> bool {
        self.json
    }

    /// Whether whoever read stdout has gone.
    pub fn is_closed(&self) -> bool {
        self.failure.get().is_some()
    }

    fn write(&self, write: impl FnOnce(&mut BufWriter<Stdout>) -> io::Result<()>) {
        self.clear_ticker();
        if !self.is_closed() {
            self.failure.set(write(&mut self.stdout.borrow_mut()).err().map(|error| error.kind()));
        }
    }

    pub fn line(&self, line: &Line) {
        self.write(|out| out.write_all(line.render(self.stdout_colour).as_bytes()));
    }

    pub fn say(&self, text: impl ToString) {
        self.line(&Line::plain(text));
    }

    /// Text with no line end added.
    pub fn text(&self, text: &str) {
        self.write(|out| out.write_all(printable(text).as_bytes()));
    }

    /// Columns are as wide as their widest cell.
    pub fn table(&self, heading: &[&str], rows: Vec<Vec<Line>>) {
        let heading =
            (!heading.is_empty()).then(|| heading.iter().map(|name| Line::new(BOLD, name)).collect());
        let rows: Vec<Vec<Line>> = heading.into_iter().chain(rows).collect();
        let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
        let widest =
            |column| rows.iter().filter_map(|row| row.get(column)).map(Line::width).max().unwrap_or(0);
        let widths: Vec<usize> = (0..columns).map(widest).collect();
        for row in rows {
            let last = row.iter().rposition(|cell| cell.width() > 0).unwrap_or(0);
            let padded =
                row.into_iter().zip(&widths).take(last + 1).enumerate().map(|(column, (cell, width))| {
                    let gap = if column == last { 0 } else { width + 2 - cell.width() };
                    cell.and(PLAIN, " ".repeat(gap))
                });
            self.line(&padded.fold(Line::default(), Line::then));
        }
    }

    /// One value on one line.
    pub fn json(&self, value: &impl Serialize) {
        self.write(|out| write_json(out, value).and_then(|()| out.write_all(b"\n")));
    }

    /// An array, written as its items come.
    pub fn json_array<T: Serialize, E>(&self, items: impl Iterator<Item = Result<T, E>>) -> Result<(), E> {
        let mut separator = "";
        self.text("[");
        for item in items.take_while(|_| !self.is_closed()) {
            let item = item?;
            self.write(|out| out.write_all(separator.as_bytes()).and_then(|()| write_json(out, &item)));
            separator = ",\n";
        }
        self.text("]\n");
        Ok(())
    }

    pub fn flush(&self) {
        if !self.stdout.borrow().buffer().is_empty() {
            self.write(Write::flush);
        }
    }

    pub fn progress(&self, line: &Line) {
        self.flush();
        self.clear_ticker();
        to_stderr(line);
    }

    pub fn note(&self, text: &str) {
        self.progress(&Line::new(WARN, "note: ").and(PLAIN, text));
    }

    pub fn error(&self, text: &str) {
        self.flush();
        self.clear_ticker();
        error(text);
    }

    /// Shows the end of what a model is writing, on a terminal only, until the next real line.
    pub fn tick(&self, text: &str) {
        if self.json || AutoStream::choice(&io::stderr()) == ColorChoice::Never || !io::stderr().is_terminal()
        {
            return;
        }
        let mut ticker = self.ticker.borrow_mut();
        ticker.push_str(text);
        let start = ticker.ceil_char_boundary(ticker.len().saturating_sub(TICKER_WIDTH));
        ticker.drain(..start);
        drop(write!(io::stderr(), "{CLEAR_LINE}{DIM}{}{DIM:#}", one_line(&ticker, TICKER_WIDTH)));
    }

    fn clear_ticker(&self) {
        if !self.ticker.take().is_empty() {
            drop(io::stderr().write_all(CLEAR_LINE.as_bytes()));
        }
    }

    /// A result that could not be written is a failure, unless its reader simply stopped reading.
    pub fn finish(&self, exit: Exit) -> Exit {
        self.write(Write::flush);
        match self.failure.get() {
            None | Some(io::ErrorKind::BrokenPipe) => exit,
            Some(kind) => {
                self.error(&format!("cannot write the output: {kind}"));
                exit.worst(Exit::Failed)
            }
        }
    }
}

fn to_stderr(line: &Line) {
    let colour = AutoStream::choice(&io::stderr()) != ColorChoice::Never;
    drop(io::stderr().write_all(line.render(colour).as_bytes()));
}

/// For a thread that has no `Ui`.
pub fn error(text: &str) {
    to_stderr(&Line::new(BAD, "error: ").and(PLAIN, text));
}

fn write_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, TerminalSafe))?)
}

/// Also escapes the control codes and line separators that JSON allows raw.
struct TerminalSafe;

impl serde_json::ser::Formatter for TerminalSafe {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, fragment: &str) -> io::Result<()> {
        if fragment.bytes().all(|byte| byte < 0x7f) {
            return out.write_all(fragment.as_bytes());
        }
        fragment.chars().try_for_each(|c| match is_unsafe(c) || matches!(c, '\u{2028}' | '\u{2029}') {
            true => write!(out, "\\u{:04x}", c as u32),
            false => out.write_all(c.encode_utf8(&mut [0; 4]).as_bytes()),
        })
    }
}
