//! The names by which a browser may call the server. Any other is a stranger's name, pointed at this machine.

use std::net::IpAddr;

use axum::http::Uri;
use axum::http::uri::Authority;
use midwatch_supervisor::{Error, Result};

const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];

pub struct Site {
    scheme: &'static str,
    /// The first is for links.
    names: Vec<String>,
    /// From `--url`.
    public: Option<String>,
}

impl Site {
    pub fn new(ip: IpAddr, has_tls: bool, url: Option<&str>) -> Result<Self> {
        let mut addresses = vec![ip];
        if ip.is_unspecified() {
            let mut interfaces =
                if_addrs::get_if_addrs().map_err(Error::io("list this machine's addresses"))?;
            interfaces.retain(|one| !one.is_link_local() && (ip.is_ipv6() || one.ip().is_ipv4()));
            interfaces.sort_by_key(|one| (one.is_loopback(), one.ip().is_ipv6()));
            addresses = interfaces.iter().map(if_addrs::Interface::ip).collect();
        }
        let written = |ip: IpAddr| if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() };
        let (public, name) = url.map(public_origin).transpose()?.unzip();
        let names =
            name.into_iter().chain(addresses.into_iter().map(written)).chain(LOOPBACK.map(Into::into));
        Ok(Self { scheme: if has_tls { "https" } else { "http" }, names: names.collect(), public })
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn origin(&self, port: u16) -> String {
        self.public.clone().unwrap_or_else(|| format!("{}://{}:{port}", self.scheme, self.names[0]))
    }

    pub fn is_secure(&self) -> bool {
        self.scheme == "https" || self.public.as_ref().is_some_and(|origin| origin.starts_with("https:"))
    }

    /// Any port will do, since a tunnel may change it.
    pub fn knows_host(&self, host: &str) -> bool {
        let is_ours = |host: Authority| self.names.iter().any(|name| name.eq_ignore_ascii_case(host.host()));
        !host.contains('@') && host.parse().is_ok_and(is_ours)
    }

    /// Whether a page from `origin` is the page at `host`. Another port of this machine is not.
    pub fn is_own_origin(&self, origin: &str, host: &str) -> bool {
        origin.eq_ignore_ascii_case(&format!("{}://{host}", self.scheme))
            || self.public.as_deref() == Some(origin)
    }
}

/// The origin as a browser writes it, and its host.
fn public_origin(url: &str) -> Result<(String, String)> {
    let parse = || {
        let uri: Uri = url.trim().to_lowercase().parse().ok()?;
        let (scheme, host) = (uri.scheme_str()?, uri.host()?);
        let usual_port = match scheme {
            "https" => 443,
            "http" if LOOPBACK.contains(&host) => 80,
            _ => return None,
        };
        let port = uri.port_u16().filter(|port| *port != usual_port).map(|port| format!(":{port}"));
        let is_bare = uri.path() == "/" && uri.query().is_none() && !url.contains('@');
        is_bare.then(|| (format!("{scheme}://{host}{}", port.unwrap_or_default()), host.into()))
    };
    parse().ok_or_else(|| {
        Error::Input(format!("--url {url} will not do; write https://HOST[:PORT], with no path"))
    })
}
