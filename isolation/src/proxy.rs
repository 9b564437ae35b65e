//! An HTTP proxy that lets a task reach only the hosts that it was given.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use http::Uri;

use crate::hosts::{allows, is_meant, normalize, split_rule};

const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD: usize = 32 << 10;
const PATIENCE: Duration = Duration::from_secs(30);
const IDLE: Duration = Duration::from_secs(15 * 60);

/// The variables that send a task's tools to the proxy.
pub(crate) fn variables(port: u16, hosts: &[String]) -> Vec<(String, String)> {
    let url = format!("http://127.0.0.1:{port}");
    // Loopback is the task's own, unless the user listed it to mean this machine's.
    let listed = |name: &str| hosts.iter().filter_map(|rule| split_rule(rule)).any(|(host, _)| host == name);
    let direct = ["localhost", "127.0.0.1", "::1"]
        .into_iter()
        .filter(|name| !listed(name))
        .collect::<Vec<_>>()
        .join(",");
    let values = [("http_proxy", &*url), ("https_proxy", &url), ("all_proxy", &url), ("no_proxy", &direct)];
    let both_cases = values.into_iter().flat_map(|(name, value)| {
        [name.to_owned(), name.to_uppercase()].map(|name| (name, value.to_owned()))
    });
    both_cases.chain([("NODE_USE_ENV_PROXY".to_owned(), "1".to_owned())]).collect()
}

pub(crate) fn serve(listener: TcpListener, hosts: Vec<String>) {
    let hosts = Arc::new(hosts);
    for client in listener.incoming().flatten() {
        if Arc::strong_count(&hosts) <= MAX_CONNECTIONS {
            let hosts = Arc::clone(&hosts);
            let _ = thread::Builder::new().spawn(move || handle(&client, &hosts));
        }
    }
}

struct Request {
    host: String,
    port: u16,
    is_tunnel: bool,
    /// What the server gets first.
    opening: Vec<u8>,
}

fn handle(mut client: &TcpStream, hosts: &[String]) -> io::Result<()> {
    let Some(request) = read_request(client)? else {
        return refuse(client, "400 Bad Request", "This is a proxy; it takes CONNECT and http:// requests.");
    };
    let Request { host, port, .. } = &request;
    if !hosts.iter().any(|rule| allows(rule, host, *port)) {
        let why = format!(
            "The sandbox does not let this task reach {host}:{port}; `--network {host}:{port}` allows it."
        );
        return refuse(client, "403 Blocked by the sandbox", &why);
    }
    let mut server = match connect(host, *port) {
        Ok(server) => server,
        Err(error) => {
            return refuse(client, "502 Bad Gateway", &format!("Cannot reach {host}:{port}: {error}"));
        }
    };
    if request.is_tunnel {
        client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
    }
    server.write_all(&request.opening)?;
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || relay(client, &server))?;
        relay(&server, client);
        client.shutdown(Shutdown::Both)
    })
}

fn relay(mut from: &TcpStream, mut to: &TcpStream) {
    let _ = from.set_read_timeout(Some(IDLE)).and(to.set_write_timeout(Some(IDLE))).and(to.set_nodelay(true));
    let _ = io::copy(&mut from, &mut to);
    let _ = to.shutdown(Shutdown::Write);
}

fn refuse(mut client: &TcpStream, status: &str, why: &str) -> io::Result<()> {
    let reply =
        format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{why}\n", why.len() + 1);
    client.write_all(reply.as_bytes())
}

fn read_request(mut client: &TcpStream) -> io::Result<Option<Request>> {
    let deadline = Instant::now() + PATIENCE;
    let (mut bytes, mut filled) = (vec![0; MAX_HEAD], 0);
    loop {
        client.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match client.read(&mut bytes[filled..])? {
            0 => return Ok(None),
            length => filled += length,
        }
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut head = httparse::Request::new(&mut headers);
        match head.parse(&bytes[..filled]) {
            Ok(httparse::Status::Partial) => {}
            Ok(httparse::Status::Complete(end)) => return Ok(interpret(&head, &bytes[end..filled])),
            Err(_) => return Ok(None),
        }
    }
}

fn interpret(head: &httparse::Request, rest: &[u8]) -> Option<Request> {
    let (method, uri) = (head.method?, head.path?.parse::<Uri>().ok()?);
    let (host, is_tunnel) = (normalize(uri.host()?), method == "CONNECT");
    let mut opening = Vec::new();
    if !is_tunnel {
        uri.scheme_str().filter(|scheme| *scheme == "http")?;
        let (path, authority) = (uri.path_and_query()?, uri.authority()?.as_str().rsplit('@').next()?);
        // One request a connection, since the client's next may be meant for another host.
        opening.extend(
            format!("{method} {path} HTTP/1.1\r\nHost: {authority}\r\nConnection: close\r\n").bytes(),
        );
        let ours = ["host", "connection", "proxy-connection", "proxy-authorization"];
        for header in head
            .headers
            .iter()
            .filter(|header| !ours.iter().any(|name| header.name.eq_ignore_ascii_case(name)))
        {
            opening.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
        opening.extend(b"\r\n");
    }
    opening.extend(rest);
    Some(Request {
        host,
        port: uri.port_u16().unwrap_or(if is_tunnel { 443 } else { 80 }),
        is_tunnel,
        opening,
    })
}

fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut outcome =
        Err(io::Error::other("its name leads to this machine or its link; list the address itself"));
    for address in (host, port).to_socket_addrs()?.filter(|address| is_meant(host, address.ip())) {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, PATIENCE));
    }
    outcome
}
