//! The lines about the whole queue: workers, spending, schedules and peers.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use midwatch_protocol::{State, Usd, one_line};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::board::{Overview, Timeline};
use crate::tui::text::{cut, fit};
use crate::tui::theme::Theme;

const HEIGHTS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const NAME_WIDTH: usize = 14;

/// With the day, unless it is near.
pub fn clock(time: Timestamp) -> String {
    let is_near = time.duration_since(Timestamp::now()).as_secs().abs() < 18 * 3600;
    TimeZone::system().to_datetime(time).strftime(if is_near { "%H:%M" } else { "%b %d %H:%M" }).to_string()
}

fn axis(timeline: &Timeline, indent: usize, width: usize, theme: &Theme) -> Line<'static> {
    let from = clock(timeline.from);
    Line::styled(
        format!("{:indent$}{from}{:>rest$}", "", "now", rest = width.saturating_sub(from.len())),
        theme.muted,
    )
}

/// A row for each worker, of which at most `most` are drawn, and the times below.
pub fn workers(timeline: &Timeline, width: usize, most: usize, theme: &Theme) -> Vec<Line<'static>> {
    let Some(first) = timeline.workers.first() else {
        return vec![Line::styled("nothing has run in the last 24 hours", theme.muted)];
    };
    let has_one_host = timeline.workers.iter().all(|worker| worker.host == first.host);
    let indent = if has_one_host { 3 } else { NAME_WIDTH };
    let cells = width.saturating_sub(indent).max(1);
    let whole = timeline.until.duration_since(timeline.from).as_secs_f64();
    let cell = |time: Timestamp| {
        (time.duration_since(timeline.from).as_secs_f64() / whole * cells as f64).round() as usize
    };
    let mut rows = Vec::new();
    for worker in timeline.workers.iter().take(most) {
        let host =
            if has_one_host { String::new() } else { format!("{} ", one_line(&worker.host, NAME_WIDTH - 4)) };
        let (mut row, mut used) =
            (fit(&Line::styled(format!("{host}{}", worker.slot), theme.muted), indent), 0);
        for stint in &worker.stints {
            let start = cell(stint.from).min(cells - 1);
            let end = stint.until.map_or(cells, cell).clamp(start + 1, cells);
            let start = start.max(used);
            if start >= end {
                continue;
            }
            let style = match stint.state {
                State::InProgress => theme.busy,
                State::Completed => theme.good,
                State::Waiting => theme.warn,
                State::Failed | State::DeadLetter => theme.bad,
                State::Pending | State::Cancelled => theme.muted,
            };
            let label =
                Some(stint.task.to_string()).filter(|label| label.len() < end - start).unwrap_or_default();
            row.push_span(Span::styled("·".repeat(start - used), theme.border));
            row.push_span(Span::styled(format!("{label:━<length$}╸", length = end - start - 1), style));
            used = end;
        }
        row.push_span(Span::styled("·".repeat(cells - used), theme.border));
        rows.push(row);
    }
    rows.push(axis(timeline, indent, cells, theme));
    rows
}

pub fn spending(timeline: &Timeline, width: usize, height: usize, theme: &Theme) -> Vec<Line<'static>> {
    let (steps, width) = (&timeline.spending, width.max(1));
    let column = |at: usize| {
        let within = &steps[at * steps.len() / width..((at + 1) * steps.len()).div_ceil(width)];
        within.iter().map(|cost| cost.0).sum::<i64>() / within.len() as i64
    };
    let columns: Vec<_> = (0..width).map(column).collect();
    let most = columns.iter().copied().max().unwrap_or(0).max(1);
    let row = |level: usize| {
        let bar = |cost: &i64| {
            let eighths = (*cost as f64 / most as f64 * (8 * height) as f64).ceil() as usize;
            eighths.checked_sub(8 * level + 1).map_or(' ', |over| HEIGHTS[over.min(7)])
        };
        Line::styled(columns.iter().map(bar).collect::<String>(), theme.busy)
    };
    (0..height).rev().map(row).chain([axis(timeline, 0, width, theme)]).collect()
}

pub fn spending_title(timeline: &Timeline) -> String {
    format!("Spending {}", Usd(timeline.spending.iter().map(|cost| cost.0).sum()))
}

/// Each is a name, a state and a detail.
fn table(
    entries: Vec<(&str, Span<'static>, &str)>,
    command: &str,
    width: usize,
    theme: &Theme,
) -> Vec<Line<'static>> {
    let Some(widest) = entries.iter().map(|(name, ..)| Span::raw(*name).width()).max() else {
        return vec![Line::styled(format!("none; see `midwatch {command}`"), theme.muted)];
    };
    let row = |(name, state, detail)| {
        let mut line = fit(&Line::raw(name), widest.min(width / 2));
        line.extend([Span::raw("  "), state, Span::styled(format!("  {detail}"), theme.muted)]);
        cut(&line, width)
    };
    entries.into_iter().map(row).collect()
}

pub fn schedules(overview: &Overview, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let entries = overview.schedules.iter().map(|one| {
        let state = match one.paused {
            Some(_) => Span::styled("paused", theme.warn),
            None => Span::raw(one.next_at.map(clock).unwrap_or_default()),
        };
        (&*one.name, state, &*one.when)
    });
    table(entries.collect(), "cron", width, theme)
}

pub fn peers(overview: &Overview, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let entries = overview.peers.iter().map(|one| {
        let style = if one.state == "active" { theme.good } else { theme.muted };
        (&*one.name, Span::styled(one.state.clone(), style), &*one.detail)
    });
    table(entries.collect(), "peer", width, theme)
}

/// All of it, one below the other.
pub fn night(overview: &Overview, timeline: &Timeline, width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let sections = [
        ("Workers".into(), workers(timeline, width, usize::MAX, theme)),
        (spending_title(timeline), spending(timeline, width, 3, theme)),
        ("Schedules".into(), schedules(overview, width, theme)),
        ("Peers".into(), peers(overview, width, theme)),
    ];
    let section = |(title, lines): (String, _)| [vec![Line::styled(title, theme.accent)], lines].concat();
    sections.map(section).join(&Line::default())
}

pub fn header(overview: &Overview, theme: &Theme) -> Vec<Span<'static>> {
    let busy = overview.supervisor.as_ref().map_or(0, |status| status.busy);
    let is_dear = overview.spent_today_usd.0 > overview.daily_budget_usd.0 / 5 * 4;
    let active = overview.peers.iter().filter(|peer| peer.state == "active").count();
    let next = overview.schedules.iter().find_map(|one| one.next_at);
    let parts = [
        overview.paused.then(|| ("paused".into(), theme.warn)),
        Some((
            format!("{busy}/{} workers", overview.workers),
            if busy > 0 { theme.busy } else { Style::new() },
        )),
        Some((
            format!("{} of {} today", overview.spent_today_usd, overview.daily_budget_usd),
            if is_dear { theme.warn } else { Style::new() },
        )),
        next.map(|next| (format!("cron {}", clock(next)), Style::new())),
        (!overview.peers.is_empty())
            .then(|| (format!("{active}/{} peers", overview.peers.len()), Style::new())),
    ];
    let spans = |(words, style): (String, _)| [Span::styled(" · ", theme.muted), Span::styled(words, style)];
    parts.into_iter().flatten().flat_map(spans).collect()
}
