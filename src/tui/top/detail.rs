//! The open task in words: its head, and its diff with the comments at their lines.

use midwatch_protocol::last_lines;
use midwatch_supervisor::Result;
use midwatch_supervisor::morning::Placed;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::scroll::chopped;
use crate::board::{Detail, Review};
use crate::tui::text;
use crate::tui::theme::Theme;
use crate::ui::{self, BAD, BOLD, DIM, GOOD, PLAIN, WARN};
use crate::view;

/// A review, ready to draw.
#[derive(Default)]
pub struct Reviewed {
    pub needs_fix: bool,
    /// The warnings and the check.
    verdict: Vec<ui::Line>,
    pub diff: Vec<Line<'static>>,
    /// Where each file begins in `diff`.
    pub files: Vec<usize>,
}

impl Reviewed {
    pub fn new(review: Result<Review>, theme: &Theme) -> Self {
        let review = match review {
            Ok(review) => review,
            Err(error) => return Self { verdict: vec![ui::Line::new(BAD, error)], ..Self::default() },
        };
        let (mut diff, mut files, mut left) = (Vec::new(), Vec::new(), Vec::from_iter(&review.comments));
        let boxed = |comment: &Placed| {
            let mut lines =
                theme.lines(&view::comments::text(comment).with_margin(&ui::Line::new(WARN, "    ┃ ")));
            lines.pop();
            lines
        };
        for file in &review.files {
            diff.extend((!files.is_empty()).then(Line::default));
            files.push(diff.len());
            let size =
                [(format!("  +{}", file.added), theme.good), (format!(" -{}", file.removed), theme.bad)];
            let name = [Span::styled(&file.name, theme.accent)];
            diff.extend(text::lines(
                name.into_iter().chain(size.map(|(words, style)| Span::styled(words, style))),
            ));
            diff.extend(file.notes.iter().map(|note| Line::styled(note.clone(), theme.muted)));
            for (sign, number, words) in &file.lines {
                let (gutter, mark, style) = match sign {
                    '@' => (String::new(), ' ', theme.busy),
                    '-' => (String::new(), '-', theme.removed),
                    '+' => (number.to_string(), '+', theme.added),
                    _ => (number.to_string(), ' ', Style::new()),
                };
                let is_here = |comment: &mut &Placed| {
                    !gutter.is_empty() && comment.end_line == Some(*number) && comment.path == file.path
                };
                let spans = [
                    Span::styled(format!("{gutter:>4} "), theme.muted),
                    Span::styled(format!("{mark}{words}"), style),
                ];
                diff.extend(chopped(text::lines(spans)));
                diff.extend(left.extract_if(.., is_here).flat_map(&boxed));
            }
        }
        diff.extend(left.into_iter().flat_map(boxed));
        Self { needs_fix: review.needs_fix, verdict: verdict(&review), diff, files }
    }
}

fn verdict(review: &Review) -> Vec<ui::Line> {
    let mut lines: Vec<_> =
        review.warnings.iter().map(|warning| ui::Line::new(WARN, format!("! {warning}"))).collect();
    if let Some(check) = &review.check {
        let end = last_lines(&check.output, if check.passed { 1 } else { 4 });
        let words = ui::Line::new(if check.passed { GOOD } else { BAD }, view::report::verdict(check));
        let gap = if check.passed { "  " } else { "\n" };
        lines.push(words.and(PLAIN, format!(": {}", check.command)).and(DIM, format!("{gap}{end}")));
    }
    if !review.files.is_empty() {
        let (added, removed) =
            review.files.iter().fold((0, 0), |sum, file| (sum.0 + file.added, sum.1 + file.removed));
        let open =
            review.comments.iter().filter(|one| one.status == midwatch_protocol::CommentStatus::Open).count();
        let size = ui::Line::plain(view::count(review.files.len(), "file"))
            .and(GOOD, format!(" +{added}"))
            .and(BAD, format!(" -{removed}"))
            .and(PLAIN, review.target.as_ref().map(|target| format!(" for {target}")).unwrap_or_default());
        lines.push(if open > 0 {
            size.and(WARN, format!(", {}", view::count(open, "open comment")))
        } else {
            size
        });
    }
    lines
}

pub fn question(detail: &Detail, theme: &Theme) -> Vec<Line<'static>> {
    let asked = detail.question.iter().map(|question| ui::Line::new(WARN, format!("? {}", question.text)));
    chopped(asked.flat_map(|line| theme.lines(&line)))
}

/// What matters most comes first, since a small screen shows only the start.
pub fn head(detail: &Detail, reviewed: Option<&Reviewed>, theme: &Theme) -> Vec<Line<'static>> {
    let task = &detail.row.task;
    let reason = task.reason.iter().filter(|_| detail.question.is_none());
    let reason = reason.map(|reason| ui::Line::new(if task.state.has_ended() { BAD } else { WARN }, reason));
    let verdict = reviewed.into_iter().flat_map(|reviewed| reviewed.verdict.iter().cloned());
    let result =
        task.result.iter().filter(|_| task.state.has_ended()).map(|text| ui::Line::plain(text.trim()));
    let facts = detail.facts.iter().fold(ui::Line::default(), |line, (name, value)| {
        line.and(DIM, format!("{name}\u{a0}")).and(PLAIN, format!("{value}  "))
    });
    let lines = reason.chain(verdict).chain(result).chain([facts]).flat_map(|line| theme.lines(&line));
    [question(detail, theme), chopped(lines)].concat()
}

pub fn about(detail: &Detail, reviewed: Option<&Reviewed>, theme: &Theme) -> Vec<Line<'static>> {
    let asked = ui::Line::new(BOLD, "\nAsked for\n").and(PLAIN, detail.prompt.trim());
    [head(detail, reviewed, theme), chopped(theme.lines(&asked))].concat()
}
