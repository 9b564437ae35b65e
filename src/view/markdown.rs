//! Reports and conversations as Markdown. Others' words are escaped or fenced, so they make no links or images.

use midwatch_protocol::{Event, Speaker, Task, one_line, printable};
use midwatch_supervisor::morning::{Item, Report};

use super::report::{figures, gist, sections, totals, verdict, warnings};

fn escaped(text: &str) -> String {
    let escape = |c: char| if "\\`*_[]<>&|~#@!$".contains(c) { format!("\\{c}") } else { c.into() };
    one_line(text, 1000).chars().map(escape).collect::<String>().replace("://", "\\://")
}

fn fenced(text: &str) -> String {
    let text = printable(text.trim_end());
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(3.max(longest + 1));
    if text.is_empty() { String::new() } else { format!("{fence}text\n{text}\n{fence}\n\n") }
}

fn evidence(item: &Item) -> String {
    let mut text = format!("{}\n\n", escaped(&figures(item)));
    text.extend(gist(item).lines().map(|line| format!("> {}\n\n", escaped(line))));
    text.extend(warnings(item).iter().map(|warning| format!("- **{}**\n\n", escaped(warning))));
    text.extend(item.check.iter().map(|check| {
        format!("{}:\n\n{}", verdict(check), fenced(&format!("$ {}\n{}", check.command, check.output)))
    }));
    text
}

pub fn report(report: &Report) -> String {
    let mut text = format!("# midwatch report\n\n{}\n\n", escaped(&totals(report)));
    for (_, heading, items) in sections(report) {
        text += &format!("## {heading}\n\n");
        for item in items {
            let (id, title) = (item.task.id, escaped(&item.task.title));
            text += &format!("### {id}. {title}\n\n{}Next: `{}`\n\n", evidence(item), item.next);
        }
    }
    text
}

pub fn job_summary(item: &Item) -> String {
    format!("### midwatch: {} ({})\n\n{}", escaped(&item.task.title), item.task.state, evidence(item))
}

pub fn heading(task: &Task) -> String {
    format!(
        "# Task {}: {}\n\n{}\n\n",
        task.id,
        escaped(&task.title),
        escaped(&super::summary(task).unstyled())
    )
}

/// Empty for bookkeeping.
pub fn event(event: &Event) -> String {
    match event {
        Event::User { text, from } => {
            let who = match from {
                Speaker::Task => "Task",
                Speaker::Person => "You",
                _ => "midwatch",
            };
            format!("## {who}\n\n{}", fenced(text))
        }
        Event::Turn(turn) => {
            let calls = turn
                .calls
                .iter()
                .map(|call| format!("Calls **{}**:\n\n{}", escaped(&call.name), fenced(&call.arguments)));
            format!("## {}\n\n{}{}", escaped(&turn.model), fenced(&turn.text), calls.collect::<String>())
        }
        Event::CallResult(result) => {
            format!("Result of **{}**:\n\n{}", escaped(&result.name), fenced(&result.text))
        }
        Event::System { .. } => String::new(),
        other => super::narrate(other, true).map(|line| fenced(&line.unstyled())).unwrap_or_default(),
    }
}
