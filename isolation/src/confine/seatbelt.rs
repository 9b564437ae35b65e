//! Writes a Seatbelt profile, in which the last matching rule wins.

use std::path::Path;

use crate::Network;
use crate::rules::{Access, Rules};

const BASE: &str = r#"(version 1)
(deny default)
(allow process-fork process-exec sysctl-read file-read-metadata pseudo-tty ipc-posix-sem ipc-posix-shm)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow process-info-listpids)
(allow signal process-info* (target same-sandbox))
(allow system-socket (socket-domain AF_UNIX))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read-data (literal "/"))
"#;
const DEVICES: &str = r#"(allow file-read* file-write-data file-ioctl (subpath "/dev/fd")
  (literal "/dev/null") (literal "/dev/zero") (literal "/dev/random") (literal "/dev/urandom") (literal "/dev/ptmx"))
(allow file-read* file-write-data file-ioctl (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
"#;
const CERTIFICATES: &str = "(allow mach-lookup (global-name \"com.apple.trustd.agent\"))\n";
const LOOPBACK: &str = r#"(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))
"#;
const INTERNET: &str = r#"(allow system-socket)
(allow network-bind network-inbound (local ip))
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.SystemConfiguration.configd") (global-name "com.apple.SystemConfiguration.DNSConfiguration"))
"#;

pub(super) fn profile(rules: &Rules, network: &Network) -> String {
    let mut profile = BASE.to_owned();
    for (path, access) in &rules.grants {
        let (allowed, denied) = match access {
            Access::Write => {
                ("file-read* file-map-executable file-write* network-bind network-outbound", None)
            }
            Access::Read => {
                ("file-read* file-map-executable", Some("file-write* network-bind network-outbound"))
            }
            Access::Hidden => {
                ("file-read-metadata", Some("file-read* file-write* network-bind network-outbound"))
            }
        };
        profile.extend(denied.map(|denied| format!("(deny {denied} (subpath {}))\n", quote(path))));
        profile += &format!("(allow {allowed} (subpath {}))\n", quote(path));
    }
    for path in &rules.protected {
        profile += &format!("(deny file-write* (subpath {}))\n", quote(path));
    }
    for folder in rules.pinned_folders() {
        profile += &format!("(deny file-write-unlink (literal {}))\n", quote(folder));
    }
    let network = match network {
        Network::Off => [LOOPBACK, ""],
        Network::Hosts(_) => [LOOPBACK, CERTIFICATES],
        Network::On => [INTERNET, CERTIFICATES],
    };
    profile + DEVICES + &network.concat()
}

fn quote(path: &Path) -> String {
    format!("\"{}\"", path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrower_rules_come_later_and_paths_stay_text() {
        let rules = Rules {
            grants: [("/w\")/state".into(), Access::Hidden), ("/w\")".into(), Access::Write)].into(),
            protected: vec!["/w\")/.git/hooks".into()],
            links: Vec::new(),
        };
        let profile = profile(&rules, &Network::Off);
        let places = [
            r#"network-outbound (subpath "/w\")"))"#,
            r#"(deny file-read* file-write* network-bind network-outbound (subpath "/w\")/state"))"#,
            r#"(deny file-write* (subpath "/w\")/.git/hooks"))"#,
            r#"(deny file-write-unlink (literal "/w\")/.git"))"#,
        ];
        assert!(places.map(|rule| profile.find(rule).unwrap()).is_sorted());
        assert!(!profile.contains("(remote ip)"));
    }
}
