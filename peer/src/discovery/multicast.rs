//! mDNS. The daemon has a thread of its own, follows address changes and announces again by itself.

use std::net::SocketAddr;

use mdns_sd::{IfKind, Receiver, ServiceDaemon, ServiceEvent, ServiceInfo};

use super::Sighting;

const SERVICE: &str = "_midwatch._tcp.local.";
/// How often the daemon looks for new addresses. Its default would wake an idle machine more than needed.
const ADDRESS_CHECK_SECONDS: u32 = 15;

pub struct Multicast {
    daemon: ServiceDaemon,
    events: Receiver<ServiceEvent>,
    own: Option<String>,
}

impl Multicast {
    /// Joins the multicast group at once, on every interface, before any filter can apply.
    pub fn start(interfaces: &[String]) -> mdns_sd::Result<Self> {
        let daemon = ServiceDaemon::new()?;
        daemon.set_ip_check_interval(ADDRESS_CHECK_SECONDS)?;
        if !interfaces.is_empty() {
            daemon.disable_interface(IfKind::All)?;
            interfaces.iter().try_for_each(|name| daemon.enable_interface(name))?;
        }
        daemon.disable_interface(vec![IfKind::IPv6, IfKind::LoopbackV4])?;
        Ok(Self { events: daemon.browse(SERVICE)?, daemon, own: None })
    }

    /// The record is named after the key, so two machines with one name do not clash.
    pub fn announce(&mut self, own: &Sighting) -> mdns_sd::Result<()> {
        let addresses: Vec<SocketAddr> = own.addresses.iter().flat_map(|address| address.parse()).collect();
        let ips: Vec<_> = addresses.iter().map(SocketAddr::ip).collect();
        let port = addresses.first().map_or(0, SocketAddr::port);
        let (instance, protocol) = (&own.id.as_str()[..32], own.protocol.to_string());
        let properties = [("id", own.id.as_str()), ("name", &own.name), ("protocol", &protocol)];
        let host = format!("{instance}.local.");
        let mut record = ServiceInfo::new(SERVICE, instance, &host, &ips[..], port, &properties[..])?;
        record.set_requires_probe(false);
        self.own = Some(record.get_fullname().into());
        self.daemon.register(record)
    }

    /// The next record that came or went, by its name.
    pub async fn next(&self) -> Option<(String, Option<Sighting>)> {
        loop {
            match self.events.recv_async().await.ok()? {
                ServiceEvent::ServiceResolved(record) => {
                    let text = |key| record.get_property_val_str(key).map(str::to_owned);
                    let ips = record.get_addresses_v4().into_iter();
                    let addresses = ips.map(|ip| format!("{ip}:{}", record.get_port())).collect();
                    let sighting = (|| {
                        let (id, protocol) = (text("id")?.try_into().ok()?, text("protocol")?.parse().ok()?);
                        Sighting { id, name: text("name")?, protocol, addresses }.checked()
                    })();
                    return Some((record.get_fullname().into(), sighting));
                }
                ServiceEvent::ServiceRemoved(_, name) => return Some((name, None)),
                _ => {}
            }
        }
    }
}

impl Drop for Multicast {
    fn drop(&mut self) {
        self.own.iter().for_each(|name| drop(self.daemon.unregister(name)));
        drop(self.daemon.shutdown());
    }
}
