//! Which hosts and addresses a network rule covers.

use std::net::IpAddr;

use http::Uri;

use crate::Network;

impl Network {
    pub fn allows(&self, host: &str, port: u16) -> bool {
        match self {
            Network::Off => false,
            Network::On => true,
            Network::Hosts(rules) => rules.iter().any(|rule| allows(rule, &normalize(host), port)),
        }
    }

    /// Whether a request that we make for the task may go to the address that an allowed host turned out to have.
    pub fn allows_address(&self, host: &str, address: IpAddr) -> bool {
        match self {
            Network::Off => false,
            Network::On => is_public(address),
            Network::Hosts(_) => is_meant(&normalize(host), address),
        }
    }
}

pub(crate) fn normalize(host: &str) -> String {
    host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase()
}

pub(crate) fn split_rule(rule: &str) -> Option<(String, Option<u16>)> {
    let uri: Uri = rule.trim().parse().ok()?;
    Some((normalize(uri.host()?), uri.port_u16()))
}

/// A rule without a port allows 80 and 443.
pub(crate) fn allows(rule: &str, host: &str, port: u16) -> bool {
    split_rule(rule).is_some_and(|(pattern, only_port)| {
        let name_matches = match pattern.strip_prefix('*') {
            Some(suffix) => {
                suffix.starts_with('.') && host.ends_with(suffix) && host.parse::<IpAddr>().is_err()
            }
            None => pattern == host,
        };
        name_matches && only_port.map_or(port == 80 || port == 443, |only| only == port)
    })
}

/// Whoever runs a listed name's DNS must not be able to point it at this machine or its link.
pub(crate) fn is_meant(host: &str, address: IpAddr) -> bool {
    let is_local = match address.to_canonical() {
        IpAddr::V4(ip) => ip.is_loopback() || ip.is_link_local() || ip.is_unspecified(),
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unicast_link_local() || ip.is_unspecified(),
    };
    !is_local || host == "localhost" || host.parse::<IpAddr>().is_ok()
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(ip) => {
            let is_reserved = matches!(
                ip.octets(),
                [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]
            );
            !(is_reserved || ip.is_loopback() || ip.is_private() || ip.is_link_local())
        }
        IpAddr::V6(ip) => {
            let carried = |high: u16, low: u16| IpAddr::V4((u32::from(high) << 16 | u32::from(low)).into());
            match ip.segments() {
                // NAT64 and 6to4 lead to the IPv4 address within, and Teredo hides one.
                [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                    is_public(carried(high, low))
                }
                [0x2001, 0, ..] => false,
                [first, ..] => (0x2000..0x4000).contains(&first),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_open_network_means_public_addresses_alone() {
        let allowed = |address: &str| Network::On.allows_address("example.com", address.parse().unwrap());
        let private = "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.100.1.1 224.0.0.1 255.255.255.255 \
            :: ::1 ::ffff:127.0.0.1 ::7f00:1 fe80::1 fd00::1 64:ff9b::a00:1 2002:c0a8:101:: 2001::1";
        assert_eq!(private.split_whitespace().find(|address| allowed(address)), None);
        assert!(["203.0.113.7", "100.128.0.1", "2001:db8::1", "64:ff9b::cb00:7107"].into_iter().all(allowed));
    }

    #[test]
    fn rules_match_whole_names_and_ports() {
        for (rule, host, port, expected) in [
            ("Pkg.Example.", "pkg.example", 443, true),
            ("https://pkg.example/simple", "pkg.example", 443, true),
            ("pkg.example", "pkg.example", 22, false),
            ("pkg.example:22", "pkg.example", 22, true),
            ("pkg.example:22", "pkg.example", 443, false),
            ("pkg.example", "a.pkg.example", 443, false),
            ("pkg.example", "pkg.example.test", 443, false),
            ("*.pkg.example", "a.b.pkg.example", 80, true),
            ("*.pkg.example", "notpkg.example", 80, false),
            ("*", "pkg.example", 80, false),
            ("*.1", "127.0.0.1", 80, false),
            ("[::1]:8080", "::1", 8080, true),
        ] {
            assert_eq!(allows(rule, host, port), expected, "{rule} {host}:{port}");
        }
    }

    #[test]
    fn a_name_may_not_lead_to_this_machine() {
        for address in ["127.0.0.1", "0.0.0.0", "::ffff:127.0.0.1", "fe80::1"] {
            assert!(!is_meant("pkg.example", address.parse().unwrap()), "{address}");
        }
        assert!(is_meant("pkg.example", "192.0.2.1".parse().unwrap()));
        assert!(is_meant("127.0.0.1", "127.0.0.1".parse().unwrap()));
    }
}
