//! The report's words, which every format shares, and its form on a terminal.

use midwatch_protocol::{Step, TaskId, last_lines, one_line};
use midwatch_supervisor::morning::{Acceptance, Check, Group, Item, Landed, Report};

use super::{cost, count, duration};
use crate::ui::{BAD, BOLD, BUSY, DIM, GOOD, Line, PLAIN, WARN};

const NAMED: usize = 8;

/// Each group that has items, under its heading.
pub fn sections(report: &Report) -> impl Iterator<Item = (Group, String, &[Item])> {
    report.items.chunk_by(|one, next| one.group == next.group).map(|items| {
        let name = match items[0].group {
            Group::NeedsAnswer => "Needs an answer",
            Group::Ready => "Ready to accept",
            Group::Flagged => "Flagged",
            Group::Failed => "Failed",
            Group::NothingToDo => "Nothing to do",
        };
        (items[0].group, format!("{name} ({})", items.len()), items)
    })
}

pub fn totals(report: &Report) -> String {
    let tasks = match report.items.len() {
        0 => "Nothing waits for you".into(),
        number => format!("{} for {}", count(number, "task"), report.cost_usd),
    };
    let unpriced = report.items.iter().filter(|item| item.task.cost_usd.is_none()).count();
    let parts = [
        Some(tasks),
        (unpriced > 0).then(|| format!("{unpriced} with no known price")),
        (report.under_way > 0).then(|| format!("{} still under way", report.under_way)),
    ];
    let tasks = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
    format!("{tasks}. Today {} of the {} cap is spent.", report.spent_today_usd, report.daily_budget_usd)
}

pub fn figures(item: &Item) -> String {
    let size =
        item.diff.map(|size| format!("{} +{} -{}", count(size.files, "file"), size.added, size.removed));
    let parts = size.into_iter().chain([cost(&item.task), duration(item.task.running_ms)]);
    let parts = parts.chain(item.style.map(|style| format!("style {style}")));
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
}

/// Why it ended or waits, or else the model's last words.
pub fn gist(item: &Item) -> String {
    let parts = [&item.task.reason, &item.task.result].into_iter().flatten();
    // A check shows its own output; this is for a shell command's.
    let errors = item.task.errors.as_deref().filter(|_| item.group == Group::Failed && item.check.is_none());
    let errors = errors.into_iter().flat_map(|text| last_lines(text, 4).lines());
    let parts =
        parts.map(String::as_str).chain(errors.filter(|line| Some(*line) != item.task.reason.as_deref()));
    parts.map(|text| one_line(text, 400)).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
}

pub fn warnings(item: &Item) -> Vec<String> {
    let list = |names: Vec<String>| match names.len().checked_sub(NAMED) {
        Some(more @ 1..) => format!("{} and {more} more", names[..NAMED].join(", ")),
        _ => names.join(", "),
    };
    let tasks = |what: &str, ids: &[TaskId]| {
        let plural = if ids.len() > 1 { "s" } else { "" };
        (!ids.is_empty())
            .then(|| format!("{what} task{plural} {}", list(ids.iter().map(TaskId::to_string).collect())))
    };
    let target = item.target.as_ref().filter(|_| !item.base_conflicts.is_empty());
    let with_base =
        target.map(|target| format!("conflicts with {target} in {}", list(item.base_conflicts.clone())));
    let links =
        [with_base, tasks("conflicts with", &item.conflicts_with), tasks("builds on", &item.stacked_on)];
    item.task.flags.iter().cloned().chain(links.into_iter().flatten()).chain(item.notes.clone()).collect()
}

pub fn verdict(check: &Check) -> String {
    let step = if check.step == Step::Setup { "setup" } else { "verify" };
    format!("{step} {}", if check.passed { "passed" } else { "failed" })
}

pub fn lines(report: &Report) -> Vec<Line> {
    let (mut lines, margin) = (Vec::new(), Line::plain("      "));
    for (group, heading, items) in sections(report) {
        let style = match group {
            Group::NeedsAnswer | Group::Flagged => WARN,
            Group::Ready => GOOD,
            Group::Failed => BAD,
            Group::NothingToDo => DIM,
        };
        lines.push(Line::new(style.bold(), heading));
        for item in items {
            let title = Line::new(BOLD, format!("{:>4}  {}", item.task.id, item.task.title));
            lines.push(title.and(DIM, format!("  ({})", figures(item))));
            let mut body: Vec<_> = gist(item).lines().map(Line::plain).collect();
            body.extend(warnings(item).iter().map(|warning| Line::new(WARN, format!("! {warning}"))));
            if let Some(check) = &item.check {
                let verdict = Line::new(if check.passed { GOOD } else { BAD }, verdict(check));
                body.push(verdict.and(PLAIN, format!(": {}", one_line(&check.command, 100))));
                let end = last_lines(&check.output, if check.passed { 2 } else { 6 })
                    .lines()
                    .filter(|line| !line.is_empty());
                body.extend(end.map(|line| Line::new(DIM, format!("  {}", one_line(line, 100)))));
            }
            body.extend((group != Group::NothingToDo).then(|| Line::new(BUSY, &item.next)));
            lines.extend(body.iter().map(|line| line.with_margin(&margin)));
        }
        lines.extend(whole_group(group).map(|advice| Line::new(BUSY, format!("  all of these: {advice}"))));
        lines.push(Line::default());
    }
    lines.push(Line::plain(totals(report)));
    lines
}

/// The command that deals with a whole group.
pub fn whole_group(group: Group) -> Option<&'static str> {
    match group {
        Group::Ready => Some("midwatch accept --verified"),
        Group::NothingToDo => Some("midwatch report --clear"),
        _ => None,
    }
}

pub fn acceptance(Acceptance { id, title, landed }: &Acceptance) -> Line {
    let offer = |fix: &Option<TaskId>| match fix {
        Some(fix) => format!("\n  nothing was merged; task {fix} is queued to mend it"),
        None => format!("\n  nothing was merged; `midwatch accept {id} --fix` queues a task to mend it"),
    };
    let line = Line::new(BOLD, format!("task {id} "));
    match landed {
        Landed::Merged { target, commit, verified } => line
            .and(GOOD, format!("merged into {target} as {commit:.8}"))
            .and(WARN, if *verified { "" } else { " with no check" })
            .and(PLAIN, format!(": {title}")),
        Landed::AlreadyMerged { target } => line.and(GOOD, format!("is in {target} already")),
        Landed::PullRequest { url, .. } => line.and(GOOD, "is a pull request: ").and(PLAIN, url),
        Landed::Conflict { target, files, fix } => line
            .and(BAD, format!("conflicts with {target}"))
            .and(PLAIN, format!(" in {}{}", files.join(", "), offer(fix))),
        Landed::Red { target, check, fix } => line
            .and(BAD, format!("fails on top of {target}"))
            .and(PLAIN, format!(": {}\n", check.command))
            .then(Line::new(DIM, &check.output).with_margin(&Line::plain("    ")))
            .and(PLAIN, offer(fix)),
        Landed::Refused { why } => line.and(BAD, "was not accepted: ").and(PLAIN, why),
    }
}
