//! The rows that change: the reply so far, what is running, the input box and the footer.

use midwatch_protocol::{Answer, QuestionKind, last_lines, one_line};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::Chat;
use super::keyboard::Action;
use super::menu::Of;
use crate::commands::from_typed;
use crate::tui::text;
use crate::view;

const SPINNER: [&str; 10] = ["⠋ ", "⠙ ", "⠹ ", "⠸ ", "⠼ ", "⠴ ", "⠦ ", "⠧ ", "⠇ ", "⠏ "];
const MENU_ROWS: usize = 8;
/// Of a longer reply, only the end is laid out while it is written.
const STREAM_LINES: usize = 2000;

/// Such as `950`, `12k` or `1.0M`.
pub fn tokens(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        1000..10_000 => format!("{:.1}k", count as f64 / 1e3),
        10_000..1_000_000 => format!("{}k", count / 1000),
        _ => format!("{:.1}M", count as f64 / 1e6),
    }
}

impl Chat<'_> {
    pub(super) fn live(&mut self, height: usize) -> Vec<Line<'static>> {
        let mut lower = self.activity();
        lower.push(Line::default());
        lower.extend(self.input_box((height / 3).max(1)));
        let (theme, width) = (&self.transcript.theme, self.transcript.width);
        lower.extend(self.menu.iter().flat_map(|menu| menu.rows(theme, width, MENU_ROWS.min(height / 3))));
        lower.push(self.footer());
        let mut rows = self.transcript.reply(last_lines(&self.stream, STREAM_LINES));
        rows.drain(..rows.len().saturating_sub(height.saturating_sub(lower.len() + 1)));
        [rows, lower].concat()
    }

    fn activity(&self) -> Vec<Line<'static>> {
        let theme = &self.transcript.theme;
        let Some(since) = self.working_since.filter(|_| self.question.is_none()) else { return Vec::new() };
        let elapsed = since.elapsed().as_millis() as u64;
        let spinner = Span::styled(SPINNER[(elapsed / 100) as usize % SPINNER.len()], theme.busy);
        let task = self.standing.task.as_ref().filter(|_| self.standing.is_queued);
        let (doing, how) = match task {
            Some(task) if task.state != midwatch_protocol::State::InProgress => {
                (one_line(&view::summary(task).unstyled(), 200), "/stop ends it".into())
            }
            Some(_) => ("working".into(), "/stop ends it".into()),
            None => ("working".into(), format!("{} interrupts", self.keys.key(Action::Interrupt))),
        };
        let time = if elapsed < 10_000 { format!("{}s", elapsed / 1000) } else { view::duration(elapsed) };
        let calls = self
            .transcript
            .open
            .iter()
            .take(4)
            .map(|call| self.transcript.call_row(call, Span::styled("○ ", theme.busy)));
        let status = vec![
            spinner,
            Span::styled(doing, theme.busy),
            Span::styled(format!("  {time} · {how}"), theme.muted),
        ];
        [Line::default()].into_iter().chain(calls).chain([status.into()]).collect()
    }

    fn input_box(&mut self, most: usize) -> Vec<Line<'static>> {
        let (theme, width) = (&self.transcript.theme, self.transcript.width);
        let (typed, picker) = (self.input.shown(), self.menu.as_ref().filter(|menu| menu.is_picker()));
        let (title, border, hint) = match (picker.map(|menu| menu.of), self.question) {
            (Some(Of::History), _) => (" Search earlier messages ", theme.accent, ""),
            (Some(_), _) => (" Resume a conversation ", theme.accent, ""),
            (_, Some(QuestionKind::Approval)) => {
                (" Allow this? ", theme.warn, "y, n, or what to do instead; then Enter")
            }
            (_, Some(QuestionKind::Open)) => (" Your answer ", theme.warn, ""),
            _ if typed.starts_with('!') => (" Shell, outside the sandbox ", theme.code, ""),
            _ if self.working_since.is_some() => ("", theme.border, "Type to steer"),
            _ if self.standing.is_planning => (" Plan mode ", theme.busy, "Say what to plan"),
            _ => ("", theme.border, "Say what to do · / commands · @ files · ! shell"),
        };
        self.input.area.set_styled_placeholder(Span::styled(hint, theme.muted));
        let entry = match picker {
            Some(menu) => {
                vec![Line::from(vec![menu.query.clone().into(), Span::styled(" ", Style::new().reversed())])]
            }
            None => self.input.rows(width - 6, most),
        };
        let mut inside = Vec::new();
        if self.question == Some(QuestionKind::Approval) && picker.is_none() {
            let answer = from_typed(&typed, self.question);
            for (option, label) in
                [(Answer::Approve, " y  Yes, run it "), (Answer::Deny { why: None }, " n  No ")]
            {
                let style = if answer == Some(option) { theme.selected } else { Style::new() };
                inside.push(Line::from(vec![" ".into(), Span::styled(label, style)]));
            }
        }
        let marks = [Span::styled("› ", theme.accent)].into_iter().chain(std::iter::repeat("  ".into()));
        inside
            .extend(entry.into_iter().zip(marks).map(|(row, mark)| [mark].into_iter().chain(row).collect()));
        let edge = |left: &str, title: &str, right: &str| {
            let rule = "─".repeat(width.saturating_sub(3 + title.len()));
            Line::styled(format!("{left}─{title}{rule}{right}"), border)
        };
        let side = |row: Line<'static>| {
            [Span::styled("│ ", border)]
                .into_iter()
                .chain(text::fit(&row, width - 4))
                .chain([Span::styled(" │", border)])
                .collect()
        };
        [edge("╭", title, "╮")]
            .into_iter()
            .chain(inside.into_iter().map(side))
            .chain([edge("╰", "", "╯")])
            .collect()
    }

    fn footer(&self) -> Line<'static> {
        let (theme, standing, width) = (&self.transcript.theme, &self.standing, self.transcript.width);
        let share = standing.window.map(|window| standing.used * 100 / window.max(1));
        let context = share
            .map_or_else(|| format!("{} tokens", tokens(standing.used)), |share| format!("{share}% context"));
        let cost = standing.task.as_ref().map_or_else(|| "$0.00".into(), view::cost);
        let mut right = vec![Span::styled(context, if share >= Some(80) { theme.warn } else { theme.muted })];
        right.extend((!cost.is_empty()).then(|| Span::styled(format!(" · {cost} "), theme.muted)));
        let states = [
            self.vi.as_ref().map(|vi| if vi.is_normal { "NORMAL" } else { "INSERT" }.into()),
            Some(standing.model.as_deref().map_or("no model".into(), |name| one_line(name, 60))),
            standing.effort.map(|effort| effort.to_string()),
            standing.is_local_only.then(|| "local-only".into()),
            standing.is_planning.then(|| "plan".into()),
            standing.has_goal.then(|| "goal".into()),
            standing.task.as_ref().map(|task| {
                format!("task {}{}", task.id, if standing.is_queued { " in the queue" } else { "" })
            }),
        ];
        let left = match &self.hint {
            Some(hint) => Line::styled(format!("  {hint}"), theme.warn),
            None => Line::styled(
                format!("  {}", states.into_iter().flatten().collect::<Vec<_>>().join(" · ")),
                theme.muted,
            ),
        };
        let room = width.saturating_sub(right.iter().map(Span::width).sum::<usize>() + 2);
        text::fit(&left, room).into_iter().chain(["  ".into()]).chain(right).collect()
    }
}
