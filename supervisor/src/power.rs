//! Whether the machine runs on its battery. One that cannot tell is taken to be on mains.

#[cfg(target_os = "linux")]
pub fn is_on_battery() -> bool {
    discharges("/sys/class/power_supply".as_ref())
}

#[cfg(target_os = "linux")]
fn discharges(supplies: &std::path::Path) -> bool {
    crate::home::file_names(supplies).iter().any(|name| {
        let read = |file| std::fs::read_to_string(supplies.join(name).join(file)).unwrap_or_default();
        // A mouse's battery has the scope `Device`.
        read("status").trim() == "Discharging" && read("scope").trim() != "Device"
    })
}

#[cfg(all(unix, not(target_os = "linux")))]
pub fn is_on_battery() -> bool {
    let output = std::process::Command::new("/usr/bin/pmset").args(["-g", "ps"]).output();
    output.is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains("'Battery Power'"))
}

#[cfg(windows)]
pub fn is_on_battery() -> bool {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetSystemPowerStatus(status: &mut [u32; 3]) -> i32;
    }
    let mut status = [0; 3];
    // SAFETY: SYSTEM_POWER_STATUS is twelve bytes, aligned as these are. Its first is 0 when off the mains.
    unsafe { GetSystemPowerStatus(&mut status) != 0 && status[0].to_ne_bytes()[0] == 0 }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn only_the_machines_own_battery_counts() {
        let folder = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            midwatch_config::write_private(&folder.path().join(path), text.as_bytes()).unwrap()
        };
        [("mouse/status", "Discharging\n"), ("mouse/scope", "Device\n"), ("BAT0/status", "Full\n")]
            .into_iter()
            .for_each(|(path, text)| write(path, text));
        assert!(!discharges(folder.path()));
        write("BAT0/status", "Discharging\n");
        assert!(discharges(folder.path()));
    }
}
