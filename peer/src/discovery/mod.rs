//! Hints about where machines are. Anyone can forge them, so they grant nothing.

pub mod multicast;
pub mod registry;

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::{PeerId, check_name};

pub const MAX_ADDRESSES: usize = 16;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub id: PeerId,
    pub name: String,
    pub protocol: u32,
    pub addresses: Vec<String>,
}

impl Sighting {
    fn checked(mut self) -> Option<Self> {
        // A name would make us ask DNS whatever a stranger likes.
        self.addresses.retain(|address| address.parse::<SocketAddr>().is_ok());
        self.addresses.sort();
        self.addresses.truncate(MAX_ADDRESSES);
        check_name(&self.name).ok().map(|()| self)
    }
}

/// Where a listener on `bound` can be reached, on the named interfaces or on all.
pub fn own_addresses(bound: SocketAddr, interfaces: &[String]) -> Vec<String> {
    if !bound.ip().is_unspecified() {
        return vec![bound.to_string()];
    }
    let usable = |interface: &if_addrs::Interface| {
        !interface.is_loopback()
            && (interface.ip().is_ipv4() || (bound.is_ipv6() && !interface.is_link_local()))
            && (interfaces.is_empty() || interfaces.contains(&interface.name))
    };
    let all = if_addrs::get_if_addrs().unwrap_or_default();
    let mut ips: Vec<IpAddr> = all.into_iter().filter(usable).map(|interface| interface.ip()).collect();
    ips.sort();
    ips.extend(ips.is_empty().then_some(IpAddr::from([127, 0, 0, 1])));
    ips.into_iter().take(MAX_ADDRESSES).map(|ip| SocketAddr::new(ip, bound.port()).to_string()).collect()
}
