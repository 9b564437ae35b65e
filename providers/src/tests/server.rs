//! A loopback HTTP server that can stall, cut and flood.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::support::fixture_text;
use crate::wire::Dialect;

#[derive(Debug, Clone, Default)]
pub struct Seen {
    /// Which connection brought it, counting from 0.
    pub connection: usize,
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Seen {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

#[derive(Clone)]
pub struct Answer {
    pub status: u16,
    pub header: String,
    pub body: Vec<u8>,
    pub then: Then,
}

#[derive(Clone)]
pub enum Then {
    End,
    HangUp,
    Silence,
    /// For ever, with a pause in milliseconds.
    Repeat(String, u64),
}

impl Answer {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, header: String::new(), body: body.into(), then: Then::End }
    }

    pub fn json(body: Value) -> Self {
        Self::new(200, body.to_string())
    }

    pub fn of(dialect: Dialect) -> Self {
        Self::new(200, fixture_text(dialect))
    }
}

type Script = Arc<dyn Fn(&Seen) -> Answer + Send + Sync>;

pub struct Server {
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Server {
    pub async fn always(answer: Answer) -> Self {
        Self::new(move |_| answer.clone()).await
    }

    pub async fn new(script: impl Fn(&Seen) -> Answer + Send + Sync + 'static) -> Self {
        Self::start(Arc::new(script), None).await
    }

    pub async fn start(script: Script, tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url =
            format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        let seen = Arc::default();
        let log = Arc::clone(&seen);
        tokio::spawn(async move {
            for connection in 0.. {
                let (socket, _) = listener.accept().await.unwrap();
                socket.set_nodelay(true).unwrap();
                let (script, log, tls) = (Arc::clone(&script), Arc::clone(&log), tls.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => serve(tls.accept(socket).await?, connection, script, log).await,
                        None => serve(socket, connection, script, log).await,
                    }
                });
            }
        });
        Self { url, seen }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    pub fn last(&self) -> Seen {
        self.seen().pop().unwrap()
    }
}

/// An address that refuses connections, held so that nobody else can take it.
pub fn dead_address() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

async fn serve(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    connection: usize,
    script: Script,
    log: Arc<Mutex<Vec<Seen>>>,
) -> std::io::Result<()> {
    let mut socket = BufReader::new(socket);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if socket.read_line(&mut head).await? == 0 {
                return Ok(());
            }
        }
        let headers = head.lines().filter_map(|line| line.split_once(": "));
        let headers: BTreeMap<_, _> =
            headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        socket.read_exact(&mut body).await?;
        let path = head.split(' ').nth(1).unwrap().into();
        let seen = Seen { connection, path, headers, body: String::from_utf8(body).unwrap() };
        let Answer { status, header, body, then } = script(&seen);
        log.lock().unwrap().push(seen);
        let chunk = |bytes: &[u8]| [format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat();
        let mut out =
            format!("HTTP/1.1 {status} X\r\n{header}transfer-encoding: chunked\r\n\r\n").into_bytes();
        out.extend(body.chunks(1 << 16).flat_map(chunk));
        out.extend(if matches!(then, Then::End) { chunk(b"") } else { Vec::new() });
        socket.write_all(&out).await?;
        socket.flush().await?;
        match then {
            Then::End => {}
            Then::HangUp => return Ok(()),
            Then::Silence => std::future::pending().await,
            Then::Repeat(more, pause) => loop {
                socket.write_all(&chunk(more.as_bytes())).await?;
                tokio::time::sleep(Duration::from_millis(pause)).await;
            },
        }
    }
}
