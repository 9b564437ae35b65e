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
    (terms.on_mains && on_battery()).then(|| "it is on battery".into())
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

fn on_battery() -> bool {
    if cfg!(target_os = "macos") {
        return output_of("pmset", &["-g", "batt"]).contains("'Battery Power'");
    }
    drains(Path::new("/sys/class/power_supply"))
}

/// A mouse has a battery too, whose scope is that device.
fn drains(supplies: &Path) -> bool {
    entries(supplies).any(|supply| {
        let is =
            |name, value| std::fs::read_to_string(supply.join(name)).is_ok_and(|text| text.trim() == value);
        is("type", "Battery") && is("status", "Discharging") && !is("scope", "Device")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_machines_own_battery_counts() {
        let folder = tempfile::tempdir().unwrap();
        let supply = |name: &str, status: &str, scope: &str| {
            std::fs::create_dir_all(folder.path().join(name)).unwrap();
            for (file, value) in [("type", "Battery"), ("status", status), ("scope", scope)] {
                std::fs::write(folder.path().join(name).join(file), format!("{value}\n")).unwrap();
            }
            drains(folder.path())
        };
        assert!(!supply("mouse", "Discharging", "Device") && !supply("BAT0", "Charging", "System"));
        assert!(supply("BAT0", "Discharging", "System"));
    }
}
