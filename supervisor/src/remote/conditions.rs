//! Whether the hour, the keyboard and the power allow a machine to be lent.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use jiff::ZonedDateTime;
use midwatch_config::Terms;

pub fn has_any(terms: &Terms) -> bool {
    terms.hours.is_some() || terms.when_idle.is_some() || terms.on_mains
}

/// What stands in the way now. It may start a program.
pub fn unmet(terms: &Terms) -> Option<String> {
    if let Some(hours) = terms.hours.filter(|hours| !hours.contains(ZonedDateTime::now().time())) {
        return Some(format!("it is lent only during {hours}"));
    }
    if terms.when_idle.is_some_and(|wanted| idle_for() < wanted.0) {
        return Some("someone is using it".into());
    }
    (terms.on_mains && crate::power::is_on_battery()).then(|| "it is on battery".into())
}

fn output_of(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output().map(|output| output.stdout);
    String::from_utf8_lossy(&output.unwrap_or_default()).into_owned()
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn idle_for() -> Duration {
    if cfg!(target_os = "macos") {
        let listing = output_of("ioreg", &["-c", "IOHIDSystem"]);
        let line = listing.lines().find(|line| line.contains("HIDIdleTime"));
        let nanoseconds = line.and_then(|line| line.rsplit(' ').next()?.parse().ok());
        return Duration::from_nanos(nanoseconds.unwrap_or(0));
    }
    if output_of("loginctl", &["show-seat", "seat0", "--property=IdleHint"]).trim() == "IdleHint=no" {
        return Duration::ZERO;
    }
    // A terminal's access time is that of the last key pressed in it.
    let terminals = entries("/dev/pts").filter(|path| !path.ends_with("ptmx"));
    let ages = terminals
        .filter_map(|path| Some(path.metadata().ok()?.accessed().ok()?.elapsed().unwrap_or_default()));
    ages.min().unwrap_or(Duration::MAX)
}
