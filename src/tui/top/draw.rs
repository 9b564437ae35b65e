//! Where everything goes on the screen.

use std::borrow::Cow;

use midwatch_protocol::{Priority, last_lines};
use midwatch_queue::Lane;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Block, BorderType, Padding};

use super::commands::Command;
use super::scroll::Place;
use super::state::{Screen, Tab, Top};
use super::{detail, panels};
use crate::board::Row;
use crate::tui::text::{cut, fit, wrap};
use crate::tui::theme::Theme;
use crate::ui::{self, BOLD, DIM, PLAIN, WARN};
use crate::view;

/// From here on the task stands beside the list, and the panels have room above both.
const WIDE: u16 = 120;
const TALL: u16 = 32;
const MOST_WORKERS: usize = 6;

pub fn board(top: &mut Top, frame: &mut Frame) {
    let (whole, width) = (frame.area(), usize::from(frame.area().width));
    let warnings = top.surveyed.iter().flat_map(|surveyed| &surveyed.0.warnings);
    let notes = warnings.map(|warning| ui::Line::new(WARN, warning)).chain(top.message.clone());
    let notes = first_rows(
        notes.flat_map(|note| top.theme.lines(&note)),
        width,
        usize::from(whole.height / 3),
        &top.theme,
    );
    let [header, body, below, footer] =
        Layout::vertical([Length(1), Fill(1), Length(notes.len() as u16), Length(1)]).areas(whole);
    let mut title = Line::from(Span::styled(" midwatch", top.theme.accent));
    title.extend(top.surveyed.iter().flat_map(|surveyed| panels::header(&surveyed.0, &top.theme)));
    frame.render_widget(cut(&title, width), header);
    match top.screen {
        Screen::Board => {
            let body =
                if whole.width >= WIDE && whole.height >= TALL { strip(top, frame, body) } else { body };
            let list_rows = (top.lineup.len() as u16).saturating_add(2).clamp(3, (body.height / 2).max(3));
            let [list, open] = match whole.width >= WIDE {
                true => Layout::horizontal([Fill(1), Fill(1)]).areas(body),
                false => Layout::vertical([Length(list_rows), Fill(1)]).areas(body),
            };
            tasks(top, frame, list);
            task(top, frame, open);
        }
        Screen::Task => task(top, frame, body),
        Screen::Night | Screen::Help => {
            let title = if top.screen == Screen::Help { "Keys" } else { "The last 24 hours" };
            let pane = boxed(frame, body, title.into(), &top.theme);
            top.pane = pane.as_size();
            frame.render_widget(Text::from(top.place.rows(&text(top), top.pane)), pane);
        }
    }
    frame.render_widget(Text::from(notes), below);
    match &top.prompt {
        Some(prompt) => {
            let label = Span::styled(format!(" {}: ", prompt.label), top.theme.accent);
            let [name, input] = Layout::horizontal([Length(label.width() as u16), Fill(1)]).areas(footer);
            frame.render_widget(label, name);
            frame.render_widget(&prompt.text, input);
        }
        None => frame.render_widget(hints(top, width), footer),
    }
}

/// Wrapped, with a mark in the last row if some are left out.
fn first_rows(
    lines: impl IntoIterator<Item = Line<'static>>,
    width: usize,
    most: usize,
    theme: &Theme,
) -> Vec<Line<'static>> {
    let mut rows: Vec<_> = lines.into_iter().flat_map(|line| wrap(&line, width)).take(most + 1).collect();
    if rows.len() > most {
        rows.pop();
        if let Some(last) = rows.last_mut() {
            *last = cut(last, width.saturating_sub(2));
            last.push_span(Span::styled(" …", theme.muted));
        }
    }
    rows
}

/// Returns the room inside.
fn boxed(frame: &mut Frame, area: Rect, title: Line, theme: &Theme) -> Rect {
    let mut title = cut(&title, usize::from(area.width.saturating_sub(4)));
    title.spans.insert(0, " ".into());
    title.push_span(" ");
    let block = Block::bordered().border_type(BorderType::Rounded).border_style(theme.border);
    let block = block.padding(Padding::horizontal(1)).title_style(Style::reset()).title(title);
    frame.render_widget(&block, area);
    block.inner(area)
}

/// Draws the panels at the top of `area`, and returns the rest.
fn strip(top: &Top, frame: &mut Frame, area: Rect) -> Rect {
    let (theme, surveyed) = (&top.theme, top.surveyed.as_deref());
    let height = surveyed.map_or(0, |(_, timeline)| timeline.workers.len()).clamp(3, MOST_WORKERS);
    let [strip, rest] = Layout::vertical([Length(height as u16 + 3), Fill(1)]).areas(area);
    let Some((overview, timeline)) = surveyed else { return rest };
    let areas: [_; 4] = Layout::horizontal([Fill(7), Fill(3), Fill(5), Fill(5)]).areas(strip);
    let [workers, spending, schedules, peers] = areas.map(|area| usize::from(area.width.saturating_sub(4)));
    let panels = [
        ("Workers".into(), panels::workers(timeline, workers, height, theme)),
        (panels::spending_title(timeline), panels::spending(timeline, spending, height, theme)),
        ("Schedules".into(), panels::schedules(overview, schedules, theme)),
        ("Peers".into(), panels::peers(overview, peers, theme)),
    ];
    for ((title, lines), area) in panels.into_iter().zip(areas) {
        let inside = boxed(frame, area, Line::styled(title, Style::new().bold()), theme);
        frame.render_widget(Text::from(lines), inside);
    }
    rest
}

fn tasks(top: &mut Top, frame: &mut Frame, area: Rect) {
    let theme = &top.theme;
    let count = |lane: &[(_, Lane)]| {
        let (words, style) = match lane[0].1 {
            Lane::NeedsYou => ("waiting", theme.warn),
            Lane::Running => ("running", theme.busy),
            Lane::Review => ("to review", theme.good),
            Lane::Failed => ("failed", theme.bad),
            Lane::Queued => ("queued", Style::new()),
            Lane::Done => ("done", theme.muted),
        };
        [Span::raw("  "), Span::styled(format!("{} {words}", lane.len()), style)]
    };
    let search = (!top.search.is_empty())
        .then(|| [Span::raw(""), Span::styled(format!("/{}", top.search), theme.accent)]);
    let counts = top.lineup.chunk_by(|one, next| one.1 == next.1).map(count);
    let title: Line = search.into_iter().chain(counts).flatten().skip(1).collect();
    let inside = boxed(frame, area, if title.spans.is_empty() { "Tasks".into() } else { title }, theme);
    let (height, width) = (usize::from(inside.height), usize::from(inside.width));
    top.list_height = height;
    top.offset = top.offset.min(top.lineup.len().saturating_sub(height)).min(top.cursor);
    top.offset = top.offset.max((top.cursor + 1).saturating_sub(height));
    let digits = top.lineup.iter().map(|(id, _)| *id).max().unwrap_or(0).to_string().len();
    let shown = top.lineup.iter().enumerate().skip(top.offset).take(height).map(|(at, &(id, lane))| {
        let line = Row::read(&top.store, id, lane)
            .map_or_else(|_| Line::default(), |one| row(&one, digits, width, theme));
        if at == top.cursor { Line::styled(line.to_string(), theme.selected) } else { line }
    });
    let nothing = if top.search.is_empty() {
        "no tasks; `midwatch add \"PROMPT\"` queues one"
    } else {
        "no task matches"
    };
    let nothing = top.lineup.is_empty().then(|| Line::styled(nothing, theme.muted));
    frame.render_widget(Text::from_iter(shown.chain(nothing)), inside);
}

fn row(Row { task, standing, .. }: &Row, digits: usize, width: usize, theme: &Theme) -> Line<'static> {
    let urgency =
        (task.priority != Priority::Normal && !task.state.has_ended()).then(|| task.priority.to_string());
    let when = urgency.or(task.due_at.or(task.ended_at).map(panels::clock)).unwrap_or_default();
    let cost = if task.turns > 0 { view::cost(task) } else { String::new() };
    let end = Span::styled(format!(" {when} {cost:>6}"), theme.muted);
    let mut line = Line::from(Span::styled(format!("{:>digits$} ", task.id), theme.muted));
    line.extend(fit(&theme.lines(standing)[0], 11).spans);
    line.push_span(task.title.clone());
    line = fit(&line, width.saturating_sub(end.width()));
    line.push_span(end);
    line
}

fn task(top: &mut Top, frame: &mut Frame, area: Rect) {
    let theme = &top.theme;
    let Some(open) = &top.open else {
        boxed(frame, area, "No task".into(), theme);
        return;
    };
    let Row { task, standing, .. } = &open.detail.row;
    let title = ui::Line::new(DIM, format!("{} ", task.id))
        .and(BOLD, &task.title)
        .and(PLAIN, "  ")
        .then(standing.clone());
    let inside = boxed(frame, area, theme.lines(&title).remove(0), theme);
    let (width, most) = (
        usize::from(inside.width),
        usize::from(if top.tab == Tab::About { 0 } else { inside.height / 3 + 1 }),
    );
    let reviewed = open.reviewed.as_ref().map(|(_, reviewed)| reviewed);
    let head = first_rows(detail::head(&open.detail, reviewed, theme), width, most, theme);
    let asked = detail::question(&open.detail, theme)
        .iter()
        .flat_map(|line| wrap(line, width))
        .take(most + 1)
        .count();
    top.question_is_cut = asked >= most && (top.screen, top.tab) != (Screen::Task, Tab::About);
    let [above, rule, pane] = Layout::vertical([Length(head.len() as u16), Length(1), Fill(1)]).areas(inside);
    top.pane = pane.as_size();

    let mut tabs = Line::default();
    for (tab, name) in [(Tab::Log, " log "), (Tab::Diff, " diff "), (Tab::About, " info ")] {
        tabs.extend([
            Span::styled("─", theme.border),
            Span::styled(name, if tab == top.tab { theme.accent } else { theme.muted }),
        ]);
    }
    if top.tab == Tab::Log && !open.log.follows() {
        tabs.push_span(Span::styled(format!("─ {} follows again ", top.keys.key(Command::Last)), theme.warn));
    }
    tabs.push_span(Span::styled("─".repeat(width), theme.border));
    let rows = match top.tab {
        Tab::Log => {
            let draft = open
                .draft
                .as_ref()
                .filter(|_| open.log.follows())
                .map(|draft| draft.text())
                .unwrap_or_default();
            let mut rows = open.log.place.rows(&open.log.lines, top.pane);
            if !draft.is_empty() {
                rows.extend(theme.lines(&ui::Line::new(DIM, last_lines(&draft, pane.height.into()))));
            }
            Place::END.rows(&rows, top.pane)
        }
        Tab::Diff | Tab::About => top.place.rows(&text(top), top.pane),
    };
    frame.render_widget(Text::from(head), above);
    frame.render_widget(tabs, rule);
    frame.render_widget(Text::from(rows), pane);
}

/// What the pane scrolls through, unless that is a log.
pub fn text<'a>(top: &'a Top) -> Cow<'a, [Line<'static>]> {
    let theme = &top.theme;
    let (open, reviewed) =
        (top.open.as_ref(), top.open.as_ref().and_then(|open| Some(&open.reviewed.as_ref()?.1)));
    let key = |(keys, about): (String, &'static str)| {
        Line::from(vec![Span::styled(format!("{keys:>16}  "), theme.accent), about.into()])
    };
    match (top.screen, top.tab, top.surveyed.as_deref(), open) {
        (Screen::Help, ..) => top.keys.help().map(key).collect(),
        (Screen::Night, _, Some((overview, timeline)), _) => {
            panels::night(overview, timeline, top.pane.width.into(), theme).into()
        }
        (Screen::Night, ..) | (.., None) => Cow::default(),
        (_, Tab::About, _, Some(open)) => detail::about(&open.detail, reviewed, theme).into(),
        (.., Some(open)) => match reviewed {
            Some(reviewed) if !reviewed.diff.is_empty() => Cow::Borrowed(&reviewed.diff),
            None if open.detail.row.task.state.has_ended() && open.detail.row.task.attempts > 0 => {
                Cow::default()
            }
            _ => vec![Line::styled("no change to show", theme.muted)].into(),
        },
    }
}

/// The keys that matter now, as many as fit.
fn hints(top: &Top, width: usize) -> Line<'static> {
    let open = top.open.as_ref().filter(|_| matches!(top.screen, Screen::Board | Screen::Task));
    let needs_fix =
        open.and_then(|open| open.reviewed.as_ref()).is_some_and(|(_, reviewed)| reviewed.needs_fix);
    let offered = open.iter().flat_map(|open| &open.detail.actions).filter_map(|name| {
        Some(match *name {
            "approve" => (Command::Approve, *name),
            "deny" => (Command::Deny, *name),
            "accept" if needs_fix => (Command::Fix, "queue a fix"),
            "accept" => (Command::Accept, *name),
            "reject" | "dismiss" => (Command::Reject, *name),
            "retry" => (Command::Retry, *name),
            "reply" => (Command::Reply, *name),
            "prioritise" => (Command::Raise, "priority"),
            "stop" => (Command::Stop, *name),
            _ => return None,
        })
    });
    let views: &[_] = match top.screen {
        Screen::Board => &[
            (Command::Diff, "diff"),
            (Command::Log, "log"),
            (Command::Night, "night"),
            (Command::Search, "search"),
            (Command::Pause, "pause"),
        ],
        Screen::Task => &[
            (Command::Back, "back"),
            (Command::Next, "next"),
            (Command::Diff, "diff"),
            (Command::Log, "log"),
            (Command::About, "info"),
        ],
        Screen::Night | Screen::Help => &[(Command::Back, "back"), (Command::PageDown, "more")],
    };
    let hint = |(command, name): (Command, &str)| {
        [
            Span::styled(format!(" {}", top.keys.key(command)), top.theme.accent),
            Span::styled(format!(" {name} "), top.theme.muted),
        ]
    };
    let mut all: Vec<_> = offered
        .chain(views.iter().copied())
        .chain([(Command::Help, "keys"), (Command::Quit, "quit")])
        .map(hint)
        .collect();
    while all.len() > 2 && all.iter().flatten().map(Span::width).sum::<usize>() > width {
        all.remove(all.len() - 3);
    }
    all.into_iter().flatten().collect()
}
