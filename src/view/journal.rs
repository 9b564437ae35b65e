use midwatch_protocol::{Answer, Event, Speaker, Step, ToolCall, last_lines, one_line};
use serde_json::Value;

use crate::ui::{BAD, BOLD, BUSY, DIM, GOOD, Line, PLAIN, WARN};

const EXCERPT_LINES: usize = 6;
const WIDTH: usize = 160;

/// An event as a person reads it; `None` for bookkeeping. With `full`, nothing is shortened.
pub fn narrate(event: &Event, full: bool) -> Option<Line> {
    let quoted = |text: &str| {
        let shown = if full { text.trim_end() } else { last_lines(text, EXCERPT_LINES) };
        let cut =
            |line: &str| line[..if full { line.len() } else { line.floor_char_boundary(WIDTH) }].to_owned();
        let more = (shown.len() < text.trim_end().len()).then(|| "…".to_owned());
        more.into_iter()
            .chain(shown.lines().map(cut))
            .map(|line| format!("    {line}"))
            .collect::<Vec<_>>()
            .join("\n")
    };
    let below =
        |text: &str| if text.trim().is_empty() { String::new() } else { format!("\n{}", quoted(text)) };
    Some(match event {
        Event::Started { attempt: 2.., host } => Line::new(DIM, format!("taken up again on {host}")),
        Event::System { text } if full => Line::new(DIM, format!("system:{}", below(text))),
        Event::User { text, from: Speaker::Person } => Line::new(BOLD, "you: ").and(PLAIN, text),
        Event::User { text, from: Speaker::Midwatch | Speaker::Schema | Speaker::Hook } => {
            Line::new(WARN, format!("midwatch: {text}"))
        }
        Event::User { text, .. } if full => Line::new(BOLD, "task:").and(PLAIN, below(text)),
        Event::Turn(turn) => {
            let reasoning =
                (full && !turn.reasoning.is_empty()).then(|| Line::new(DIM, turn.reasoning.trim()));
            let text = (!turn.text.trim().is_empty()).then(|| Line::plain(turn.text.trim()));
            let calls = turn
                .calls
                .iter()
                .map(|call| Line::new(BUSY, format!("> {} ", call.name)).and(PLAIN, arguments(call, full)));
            reasoning
                .into_iter()
                .chain(text)
                .chain(calls)
                .reduce(|all, next| all.and(PLAIN, "\n").then(next))?
        }
        Event::CallResult(result) if full || result.is_error || result.name == "shell" => {
            Line::new(if result.is_error { WARN } else { DIM }, quoted(&result.text))
        }
        Event::Question(question) => Line::new(WARN, format!("? {}", question.text)),
        Event::Answer { answer, .. } => Line::new(BOLD, "you: ").and(
            PLAIN,
            match answer {
                Answer::Approve => "approved".into(),
                Answer::Deny { why } => why.as_ref().map_or("denied".into(), |why| format!("denied: {why}")),
                Answer::Reply { text } => text.clone(),
            },
        ),
        Event::ModelChanged { from, to, why } => Line::new(WARN, format!("moved from {from} to {to}: {why}")),
        Event::Compacted(compaction) => Line::new(DIM, compaction),
        Event::Check { step, command, passed, output } => {
            let step = if *step == Step::Setup { "setup" } else { "verify" };
            let verdict = if *passed {
                Line::new(GOOD, format!("{step} passed"))
            } else {
                Line::new(BAD, format!("{step} failed"))
            };
            verdict
                .and(PLAIN, format!(": {command}"))
                .and(DIM, if *passed && !full { String::new() } else { below(output) })
        }
        Event::Judged { met: Some(true), .. } => Line::new(GOOD, "the goal check is satisfied"),
        Event::Judged { why, .. } => Line::new(WARN, "goal check: ").and(PLAIN, why),
        Event::Output { text } => Line::plain(text.trim_end()),
        Event::Kept { key, value } if key == "todo" => Line::new(DIM, format!("todo:{}", below(value))),
        // The parent puts a sub-agent's question.
        Event::Nested { event, .. } if matches!(**event, Event::Question(_)) => return None,
        Event::Nested { name, event, .. } => {
            narrate(event, full)?.with_margin(&Line::new(DIM, format!("  {name} | ")))
        }
        Event::Hooked { ruling, .. } if full => Line::new(WARN, ruling.block.as_ref()?),
        Event::Note { text } => Line::new(WARN, "note: ").and(PLAIN, text),
        _ => return None,
    })
}

fn arguments(call: &ToolCall, full: bool) -> String {
    if full {
        return call.arguments.clone();
    }
    let parsed: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    let main = ["command", "pattern", "path"].iter().find_map(|key| parsed[key].as_str());
    one_line(main.unwrap_or(&call.arguments), WIDTH)
}
