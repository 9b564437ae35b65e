//! Calling another machine: one connection for each request.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::select_ok;
use hyper::StatusCode;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use super::{Body, Incoming, Mesh, tls};
use crate::error::within;
use crate::{Error, PROTOCOL, PeerId, Result};

pub(super) const CONNECT: Duration = Duration::from_secs(5);
/// The address that worked last is tried alone for this long.
const HEAD_START: Duration = Duration::from_millis(500);
const ANSWER: Duration = Duration::from_secs(60);
/// A file gets a further second for each of these that it has.
const SLOWEST_BYTES_A_SECOND: u64 = 100_000;
const MAX_COMPLAINT: usize = 4096;

pub(super) struct Connection {
    stream: TlsStream<TcpStream>,
    pub peer: PeerId,
    pub address: String,
}

impl Mesh {
    pub async fn call(self: &Rc<Self>, to: &PeerId, route: &str, body: Body) -> Result<Incoming> {
        if !self.is_member(to) {
            return Err(Error::refused("it is no longer in the team"));
        }
        let connection = self.connect_to_any(&self.addresses_of(to), &|id| id == to).await?;
        self.contact(to, |contact| contact.address = Some(connection.address.clone()));
        self.exchange(connection, route, body).await
    }

    /// A machine may have many addresses, of which few lead to it from here.
    pub(super) async fn connect_to_any(
        &self,
        addresses: &[String],
        is_wanted: &dyn Fn(&PeerId) -> bool,
    ) -> Result<Connection> {
        if addresses.is_empty() {
            return Err(Error::unreachable("no address is known for it"));
        }
        let attempts = addresses.iter().enumerate().map(|(place, address)| {
            Box::pin(async move {
                if place > 0 {
                    tokio::time::sleep(HEAD_START).await;
                }
                let failed = |error| Error::Unreachable(format!("{address}: {error}"));
                let stream = TcpStream::connect(address).await.map_err(failed)?;
                stream.set_nodelay(true).map_err(failed)?;
                let name = ServerName::IpAddress(stream.peer_addr().map_err(failed)?.ip().into());
                let stream = self.connector.connect(name, stream).await.map_err(failed)?;
                let peer = tls::peer_of(stream.get_ref().1)?;
                if !is_wanted(&peer) {
                    return Err(Error::Unreachable(format!("the machine at {address} has another key")));
                }
                Ok(Connection { stream, peer, address: address.clone() })
            })
        });
        within(CONNECT, select_ok(attempts)).await.map(|(connection, _)| connection)
    }

    pub(super) async fn exchange(
        self: &Rc<Self>,
        connection: Connection,
        route: &str,
        body: Body,
    ) -> Result<Incoming> {
        let Connection { stream, peer, .. } = connection;
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
        let (mut sender, traffic) = handshake.await.map_err(Error::unreachable)?;
        self.spawn_until_revoked(peer, async { drop(traffic.await) });
        let mut request = hyper::Request::post(format!("/{PROTOCOL}/{route}"))
            .header("host", "midwatch")
            .header("content-type", body.media_type);
        if let Some(length) = body.length {
            request = request.header("content-length", length);
        }
        let patience = ANSWER + Duration::from_secs(body.length.unwrap_or(0) / SLOWEST_BYTES_A_SECOND);
        let request = request.body(body.frames).map_err(Error::local)?;
        let response =
            within(patience, async { sender.send_request(request).await.map_err(Error::unreachable) })
                .await?;
        let (status, body) = (response.status(), Incoming::new(response.into_body()));
        if status == StatusCode::OK {
            return Ok(body);
        }
        let complaint = body.json_within(MAX_COMPLAINT).await.unwrap_or_else(|_| status.to_string());
        Err(if status.is_client_error() { Error::Refused(complaint) } else { Error::Unreachable(complaint) })
    }
}
