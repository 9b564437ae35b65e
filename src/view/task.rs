use jiff::Timestamp;
use jiff::tz::TimeZone;
use midwatch_protocol::{Kind, Outcome, State, Task};

use crate::ui::{BAD, BOLD, BUSY, DIM, GOOD, Line, PLAIN, WARN};

pub fn state(task: &Task) -> Line {
    let style = match task.state {
        State::Pending | State::Cancelled => DIM,
        State::InProgress => BUSY,
        State::Waiting => WARN,
        State::Completed => GOOD,
        State::Failed | State::DeadLetter => BAD,
    };
    Line::new(style, task.state)
}

pub fn cost(task: &Task) -> String {
    match (task.kind, task.cost_usd) {
        (Kind::Shell, _) => String::new(),
        (Kind::Agent, cost) => cost.map_or("unpriced".into(), |cost| cost.to_string()),
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn duration(millis: u64) -> String {
    match millis / 1000 {
        0..10 => format!("{:.1}s", millis as f64 / 1000.0),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn local_time(time: Timestamp) -> String {
    TimeZone::system().to_datetime(time).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// How a task stands, in a sentence, with its flags below.
pub fn summary(task: &Task) -> Line {
    let mut line = Line::new(BOLD, format!("task {} ", task.id)).then(state(task));
    if task.outcome == Some(Outcome::Verified) {
        line = line.and(GOOD, ", verified");
    }
    if let Some(due) = task.due_at {
        line = line.and(PLAIN, format!(" until {}", local_time(due)));
    }
    if let Some(branch) = &task.branch {
        line = line.and(PLAIN, format!(", on {branch}"));
    }
    if let Some(reason) = &task.reason {
        line = line.and(PLAIN, format!(": {reason}"));
    }
    if task.turns > 0 && task.is_settled() {
        let turns = count(task.turns as usize, "turn");
        line = line.and(DIM, format!(" ({turns}, {}, {})", cost(task), duration(task.running_ms)));
    }
    task.flags.iter().fold(line, |line, flag| line.and(WARN, format!("\n  flag: {flag}")))
}
