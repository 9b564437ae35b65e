//! The HTTP listener for webhook rules. It exists only while such a rule does.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use jiff::Timestamp;
use midwatch_config::digest;
use midwatch_protocol::Cause;
use midwatch_queue::Store;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;

use super::Happening;
use crate::Result;

const MAX_BODY_BYTES: usize = 64 << 10;
const MOST_CONNECTIONS: usize = 32;
const DEADLINE: Duration = Duration::from_secs(10);

pub struct Call {
    name: String,
    token_digest: String,
    body: String,
    answer: oneshot::Sender<StatusCode>,
}

struct Listening {
    asked_for: SocketAddr,
    address: SocketAddr,
    accepting: JoinHandle<()>,
}

#[derive(Default)]
pub struct Webhooks {
    listening: Option<Listening>,
    pub warning: Option<String>,
}

impl Webhooks {
    pub(super) fn sync(&mut self, wanted: Option<SocketAddr>, happenings: &mpsc::UnboundedSender<Happening>) {
        if let Some(old) = self.listening.take_if(|old| Some(old.asked_for) != wanted) {
            old.accepting.abort();
        }
        self.warning = None;
        let Some(asked_for) = wanted.filter(|_| self.listening.is_none()) else { return };
        let listen = || {
            let listener = std::net::TcpListener::bind(asked_for)?;
            listener.set_nonblocking(true)?;
            let address = listener.local_addr()?;
            let accepting = tokio::spawn(accept(TcpListener::from_std(listener)?, happenings.clone()));
            std::io::Result::Ok(Listening { asked_for, address, accepting })
        };
        match listen() {
            Ok(listening) => self.listening = Some(listening),
            Err(error) => {
                self.warning =
                    Some(format!("webhooks cannot listen on {asked_for} ({error}); change `webhook_listen`"))
            }
        }
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.listening.as_ref().map(|listening| listening.address)
    }
}

impl Call {
    /// The event is on disk before the caller hears that it was taken.
    pub fn take(self, store: &Store) -> Result<()> {
        let rule = store.rules_for(&format!("webhook {}", self.name))?.pop().filter(|rule| {
            matches!(rule.routine.trigger.cause(), Some(Cause::Webhook { token_digest, .. }) if *token_digest == self.token_digest)
        });
        let now = Timestamp::now();
        let status = match rule {
            None => StatusCode::UNAUTHORIZED,
            Some(rule) if rule.paused.is_some() => StatusCode::SERVICE_UNAVAILABLE,
            Some(rule) => match store
                .write_durably(|| store.signal(&rule, &self.body, store.suspected_chain(now)?, now))?
            {
                true => StatusCode::ACCEPTED,
                false => StatusCode::TOO_MANY_REQUESTS,
            },
        };
        let _caller_has_gone = self.answer.send(status);
        Ok(())
    }
}

/// Our own loop, because `axum::serve` bounds neither the number of connections nor their time.
async fn accept(listener: TcpListener, happenings: mpsc::UnboundedSender<Happening>) {
    let routes = Router::new().route("/hooks/{name}", axum::routing::post(receive));
    let service =
        TowerToHyperService::new(routes.layer(DefaultBodyLimit::max(MAX_BODY_BYTES)).with_state(happenings));
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(seat) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let connection = hyper::server::conn::http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service.clone());
        tokio::spawn(async move { drop((tokio::time::timeout(DEADLINE, connection).await, seat)) });
    }
}

async fn receive(
    State(happenings): State<mpsc::UnboundedSender<Happening>>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> StatusCode {
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let Some((_, token)) = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
        return StatusCode::UNAUTHORIZED;
    };
    let (answer, answered) = oneshot::channel();
    let call = Call {
        name,
        token_digest: digest(token.trim()),
        body: String::from_utf8_lossy(&body).into(),
        answer,
    };
    drop(happenings.send(Happening::Webhook(call)));
    answered.await.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}
