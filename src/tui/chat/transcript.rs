//! What has happened, as rows that are printed once.

use midwatch_protocol::{
    Answer, Event, Outcome, Question, QuestionKind, Speaker, State, Task, ToolResult, one_line,
};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::markdown;
use crate::tui::theme::Theme;
use crate::tui::{diff, text};
use crate::view::{self, Call};

const OUTPUT_ROWS: usize = 4;
const DIFF_ROWS: usize = 24;
const MESSAGE_ROWS: usize = 20;
const FOLDS_KEPT: usize = 50;

pub struct Transcript {
    pub theme: Theme,
    pub width: usize,
    /// Rows that are yet to be printed.
    pub fresh: Vec<Line<'static>>,
    /// Calls that have no result yet.
    pub open: Vec<Call>,
    /// What was shown only in part, newest last, each with its heading.
    folds: Vec<(Line<'static>, Vec<Line<'static>>)>,
    heading: Line<'static>,
    unfold_key: String,
}

fn plain(text: &str, style: Style) -> Vec<Line<'static>> {
    text::lines([Span::styled(text.trim_end(), style)])
}

impl Transcript {
    pub fn new(theme: Theme, width: usize, unfold_key: &str) -> Self {
        let (fresh, open, folds) = Default::default();
        Self { theme, width, fresh, open, folds, heading: Line::default(), unfold_key: unfold_key.into() }
    }

    /// Begins a block after an empty row.
    pub fn block(&mut self, mark: &'static str, style: Style, lines: &[Line<'_>]) {
        self.fresh.push(Line::default());
        self.fresh.extend(text::hang(Span::styled(mark, style), "  ".into(), lines, self.width));
    }

    pub fn said(&mut self, message: &str) {
        let mut lines = plain(message, Style::new().bold());
        if lines.len() > MESSAGE_ROWS {
            let more = lines.split_off(MESSAGE_ROWS).len();
            lines.push(Line::styled(format!("… {}", view::count(more, "more line")), self.theme.muted));
        }
        self.block("› ", self.theme.accent, &lines);
    }

    pub fn note(&mut self, note: &str) {
        self.block("· ", self.theme.muted, &plain(note, self.theme.muted));
    }

    pub fn problem(&mut self, problem: &str) {
        self.block("✗ ", self.theme.bad, &plain(problem, self.theme.bad));
    }

    /// Names in a column, each with what it is.
    pub fn listing(
        &mut self,
        heading: &str,
        entries: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) {
        let named =
            |(name, about)| (Line::styled(one_line(AsRef::as_ref(&name), 80), self.theme.code), about);
        let entries: Vec<_> = entries.into_iter().map(named).collect();
        let column = entries.iter().map(|(name, _)| name.width() + 2).max().unwrap_or(0).min(self.width / 2);
        self.block("  ", Style::new(), &plain(heading, self.theme.accent));
        for (name, about) in entries {
            let margin = Span::styled(format!("  {}", text::fit(&name, column)), self.theme.code);
            let about = plain(about.as_ref(), Style::new());
            self.fresh.extend(text::hang(margin, " ".repeat(column + 2).into(), &about, self.width));
        }
    }

    /// A model's words, whole or so far.
    pub fn reply(&self, reply: &str) -> Vec<Line<'static>> {
        let mut rows = markdown::render(reply, &self.theme, self.width - 2);
        rows.iter_mut().for_each(|row| row.spans.insert(0, "  ".into()));
        rows.splice(..0, (!rows.is_empty()).then(Line::default));
        rows
    }

    pub fn call_row(&self, call: &Call, mark: Span<'static>) -> Line<'static> {
        let name = Span::styled(one_line(&call.name, 80), Style::new().bold());
        text::cut(
            &Line::from(vec![mark, name, format!(" {}", one_line(&call.subject(), 400)).into()]),
            self.width,
        )
    }

    pub fn event(&mut self, event: &Event) {
        match event {
            Event::User { text, from: Speaker::Person } => self.said(text),
            Event::User { text, from: Speaker::Midwatch } => {
                self.note(text.lines().next().unwrap_or_default())
            }
            Event::Turn(turn) => {
                self.fresh.extend(self.reply(&turn.text));
                self.open = turn.calls.iter().map(Call::of).collect();
            }
            Event::CallResult(result) => self.result(result),
            Event::Answer { answer: Answer::Reply { text }, .. } => self.said(text),
            Event::Answer { answer, .. } => {
                self.said(if *answer == Answer::Approve { "allowed" } else { "refused" })
            }
            Event::Output { text } => self.below(plain(text, Style::new()), usize::MAX),
            Event::Note { text } => self.note(text),
            Event::Nested { name, event, .. } => {
                let Event::Turn(turn) = event.innermost() else { return };
                for call in turn.calls.iter().map(Call::of) {
                    self.fresh
                        .push(self.call_row(&call, format!("  {name} │ ").into()).style(self.theme.muted));
                }
            }
            // A question is shown while it is open, and a todo list as its call's result.
            Event::Started { .. } | Event::Question(_) | Event::Kept { .. } => {}
            other => view::narrate(other, false)
                .iter()
                .for_each(|line| self.block("· ", self.theme.muted, &self.theme.lines(line))),
        }
    }

    fn result(&mut self, result: &ToolResult) {
        let known = self.open.extract_if(.., |call| call.id == result.call_id).next();
        let call = known.unwrap_or_else(|| Call {
            id: String::new(),
            name: result.name.clone(),
            arguments: ().into(),
        });
        let theme = &self.theme;
        self.heading =
            self.call_row(&call, Span::styled("● ", if result.is_error { theme.bad } else { theme.good }));
        self.fresh.extend([Line::default(), self.heading.clone()]);
        let output = plain(&result.text, theme.muted);
        match (call.change(), call.name.as_str()) {
            (_, "shell") if output.len() > OUTPUT_ROWS + 1 => self.end_below(output),
            (_, "shell") => self.below(output, 2 * OUTPUT_ROWS),
            _ if result.is_error => self.below(output, OUTPUT_ROWS),
            (Some((old, new)), _) => {
                self.below(diff::between(old.unwrap_or_default(), new, theme), DIFF_ROWS)
            }
            (_, "read" | "grep" | "glob" | "tool_search" | "skill_load") => self.below(output, 0),
            (_, "todo_list") => self.below(plain(&result.text, Style::new()), DIFF_ROWS),
            _ => self.below(output, OUTPUT_ROWS),
        }
    }

    /// At most `most` rows of `lines`, and the rest behind a key.
    pub fn below(&mut self, lines: Vec<Line<'static>>, most: usize) {
        let (room, mut left) = (self.width - 4, most);
        let widest = lines.iter().take(most).map(Line::width).max().unwrap_or(0).min(room);
        for (number, line) in lines.iter().enumerate() {
            let rows = text::wrap(line, room);
            let count = rows.len();
            for row in rows.into_iter().take(left) {
                self.put(if line.style.bg.is_some() {
                    text::fit(&row.style(line.style), widest)
                } else {
                    row
                });
            }
            let Some(rest) = left.checked_sub(count) else {
                let hidden = view::count(lines.len() - number, if most == 0 { "line" } else { "more line" });
                return self.fold(&hidden, lines);
            };
            left = rest;
        }
    }

    /// A command's verdict is at the end of what it prints.
    fn end_below(&mut self, lines: Vec<Line<'static>>) {
        let hidden = lines.len() - OUTPUT_ROWS;
        let end: Vec<_> = lines[hidden..].iter().map(|line| text::cut(line, self.width - 4)).collect();
        self.fold(&view::count(hidden, "more line"), lines);
        end.into_iter().for_each(|row| self.put(row));
    }

    fn fold(&mut self, hidden: &str, whole: Vec<Line<'static>>) {
        self.put(Span::styled(format!("… {hidden} ({})", self.unfold_key), self.theme.muted).into());
        self.folds.push((self.heading.clone(), whole));
        self.folds.drain(..self.folds.len().saturating_sub(FOLDS_KEPT));
    }

    fn put(&mut self, row: Line<'static>) {
        self.fresh.push([Span::styled("  │ ", self.theme.border)].into_iter().chain(row).collect());
    }

    /// Prints the newest folded output in full. The next call goes further back.
    pub fn unfold(&mut self) -> bool {
        let Some((heading, lines)) = self.folds.pop() else { return false };
        self.fresh.extend([Line::default(), heading]);
        self.below(lines, usize::MAX);
        true
    }

    pub fn printed(&mut self, output: &str, failure: Option<&str>) {
        let output = if output.trim().is_empty() { Vec::new() } else { plain(output, Style::new()) };
        self.below(output, usize::MAX);
        failure.into_iter().for_each(|failure| self.below(plain(failure, self.theme.bad), usize::MAX));
    }

    /// A person must see all of what they approve, so nothing here is folded.
    pub fn question(&mut self, question: &Question) {
        let (theme, whole) = (self.theme.clone(), |text: &str| plain(&text::spelt_out(text), Style::new()));
        if question.kind == QuestionKind::Open {
            return self.block("? ", theme.warn, &whole(&question.text));
        }
        // A sub-agent's or a server's question comes under the id of a call that it is not about.
        let call = self.open.iter().find(|call| call.id == question.call_id).cloned();
        let why = call
            .as_ref()
            .and_then(|call| question.text.strip_prefix(&format!("{} {} ", call.name, call.arguments)));
        let (Some(mut call), Some(why)) = (call.clone(), why) else {
            return self.block("? ", theme.warn, &whole(&question.text));
        };
        let (body, keys): (_, &[&str]) = match (call.change(), call.text("command"), call.text("plan")) {
            (Some((old, new)), ..) => {
                (diff::between(old.unwrap_or_default(), new, &theme), &["old", "new", "content"])
            }
            (_, Some(command), _) => (whole(command), &["command"]),
            (.., Some(plan)) => (markdown::render(plan, &theme, self.width - 4), &["plan"]),
            _ => (Vec::new(), &[]),
        };
        let heading =
            [Span::styled(&call.name, Style::new().bold()), Span::styled(format!(" {why}"), theme.muted)];
        self.block("? ", theme.warn, &text::lines(heading));
        let others = call
            .arguments
            .as_object_mut()
            .into_iter()
            .flatten()
            .filter(|(key, _)| !keys.contains(&key.as_str()));
        let others: Vec<_> = others.flat_map(|(key, value)| whole(&format!("{key}: {value}"))).collect();
        self.below([others, body].concat(), usize::MAX);
    }

    /// Says how the work ended, unless it is the plain end of a reply.
    pub fn rested(&mut self, task: &Task, is_queued: bool) {
        if is_queued || !task.flags.is_empty() || task.branch.is_some() {
            return self.block("· ", self.theme.muted, &self.theme.lines(&view::summary(task)));
        }
        match (task.state, task.outcome, task.reason.as_deref()) {
            (State::Completed, ..) | (.., None) => {}
            (State::Cancelled, ..) => self.note("interrupted; say what to do next"),
            (_, Some(Outcome::LimitReached), Some(reason)) if reason.contains("--budget") => {
                self.problem(&format!("{reason}. Here, `/budget USD` raises it"))
            }
            (.., Some(reason)) => self.problem(reason),
        }
    }
}
