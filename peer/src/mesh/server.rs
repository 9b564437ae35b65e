//! The listening side. Until a connection has shown a member's key it gets little room and little time.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};

use super::client::CONNECT;
use super::team::REVOKED;
use super::{Body, Incoming, Mesh, tls};
use crate::{Error, PROTOCOL, PeerId, Result};

const STRANGERS: usize = 128;
const STRANGERS_FROM_ONE_ADDRESS: usize = 32;
const FROM_ONE_MEMBER: usize = 128;
const MAX_BUFFER: usize = 256 << 10;
const MAX_COMPLAINT: usize = 1000;

/// Counts open connections by whom they are from.
pub(super) struct Crowd<K>(Rc<RefCell<BTreeMap<K, usize>>>);

struct Place<K: Ord>(Rc<RefCell<BTreeMap<K, usize>>>, K);

impl<K: Ord + Clone> Crowd<K> {
    pub fn new() -> Self {
        Self(Rc::default())
    }

    fn enter(&self, who: K, each: usize, all: usize) -> Option<Place<K>> {
        let mut counts = self.0.borrow_mut();
        if counts.get(&who).is_some_and(|count| *count >= each) || counts.values().sum::<usize>() >= all {
            return None;
        }
        *counts.entry(who.clone()).or_default() += 1;
        Some(Place(self.0.clone(), who))
    }
}

impl<K: Ord> Drop for Place<K> {
    fn drop(&mut self) {
        self.0.borrow_mut().retain(|who, count| {
            *count -= usize::from(*who == self.1);
            *count > 0
        });
    }
}

impl Mesh {
    pub(super) async fn accept(self: Rc<Self>, listener: TcpListener) {
        let strangers = Crowd::new();
        loop {
            match listener.accept().await {
                Ok((stream, from)) => {
                    if let Some(place) = strangers.enter(from.ip(), STRANGERS_FROM_ONE_ADDRESS, STRANGERS) {
                        let mesh = self.clone();
                        self.spawn(async {
                            drop(tokio::time::timeout(CONNECT, mesh.greet(stream, place)).await)
                        });
                    }
                }
                // Out of descriptors, most likely; some will be closed soon.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn greet(self: Rc<Self>, stream: TcpStream, place: Place<IpAddr>) -> Option<()> {
        stream.set_nodelay(true).ok()?;
        let stream = self.acceptor.accept(stream).await.ok()?;
        let (peer, ip) = (tls::peer_of(stream.get_ref().1).ok()?, place.1);
        let (mesh, from) = (self.clone(), peer.clone());
        let service =
            hyper::service::service_fn(move |request| mesh.clone().respond(from.clone(), ip, request));
        let mut http = hyper::server::conn::http1::Builder::new();
        http.keep_alive(false).max_buf_size(MAX_BUFFER).timer(TokioTimer::new());
        let conversation = http.serve_connection(TokioIo::new(stream), service);
        if !self.is_member(&peer) {
            return conversation.await.ok();
        }
        let place = self.members_here.enter(peer.clone(), FROM_ONE_MEMBER, usize::MAX)?;
        self.spawn_until_revoked(peer, async { drop((conversation.await, place)) });
        Some(())
    }

    async fn respond(
        self: Rc<Self>,
        from: PeerId,
        ip: IpAddr,
        request: Request<hyper::body::Incoming>,
    ) -> std::result::Result<
        Response<http_body_util::combinators::UnsyncBoxBody<bytes::Bytes, std::io::Error>>,
        Infallible,
    > {
        let path = request.uri().path().to_owned();
        let (status, body) = match self.route(&from, ip, &path, Incoming::new(request.into_body())).await {
            Ok(body) => (StatusCode::OK, body),
            Err(error) => {
                let is_final = matches!(error, Error::Refused(_));
                let complaint: String = error.to_string().chars().take(MAX_COMPLAINT).collect();
                (
                    if is_final { StatusCode::FORBIDDEN } else { StatusCode::SERVICE_UNAVAILABLE },
                    Body::json(&complaint),
                )
            }
        };
        let mut response = Response::new(body.frames);
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert("content-type", hyper::header::HeaderValue::from_static(body.media_type));
        headers.extend(body.length.map(|length| (hyper::header::CONTENT_LENGTH, length.into())));
        Ok(response)
    }

    async fn route(self: &Rc<Self>, from: &PeerId, ip: IpAddr, path: &str, body: Incoming) -> Result<Body> {
        let Some(route) = path.strip_prefix(&format!("/{PROTOCOL}/")) else {
            return Err(Error::Refused(format!(
                "it speaks mesh protocol {PROTOCOL}; run the same midwatch on both machines"
            )));
        };
        match route {
            _ if self.team.borrow().revoked.contains(from) => Err(Error::refused(REVOKED)),
            "pair/start" => self.start_pairing(from, body).await,
            "pair/finish" => self.finish_pairing(from, body).await,
            _ if !self.is_member(from) => Err(Error::refused("it does not know this machine as a member")),
            "hello" => self.answer_hello(from, ip, body).await,
            _ => self.service.clone().serve(self.clone(), from.clone(), route, body).await,
        }
    }
}
