//! The ways to a server: a program's stdio, streamable HTTP, legacy SSE, WebSocket and this process.

use std::collections::HashMap;
use std::future::ready;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{SinkExt, StreamExt};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use midwatch_config::McpTransport;
use midwatch_isolation::{Command, Piped, Process, Reader, Sandbox, Writer};
use midwatch_protocol::{last_lines, one_line};
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
};
use rmcp::transport::{AuthClient, StreamableHttpClientTransport, Transport};
use sse_stream::Sse;
use tokio::io::AsyncReadExt;
use tokio::task::JoinHandle;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message};

use crate::connection::{Connection, Opening};
use crate::plan::Remote;
use crate::{Error, Service, Surroundings, oauth, serve};

const LARGEST_MESSAGE: usize = 16 << 20;
/// A program that has written this much on either stream is cut off, and started again when next needed.
const MOST_OUTPUT: u64 = 256 << 20;
const LAST_WORDS: usize = 4096;

type HttpClient = AuthClient<reqwest::Client>;
type HttpError = StreamableHttpError<reqwest::Error>;

/// A server that we started.
pub(crate) struct Child {
    process: Process,
    stderr: JoinHandle<Vec<u8>>,
}

impl Child {
    pub fn has_ended(&self) -> bool {
        self.process.exit().is_some()
    }

    /// Ends it, and adds to `error` how it ended if it did so by itself.
    pub async fn explain(self, error: Error) -> Error {
        let ended = async { (self.process.wait().await, self.stderr.await.unwrap_or_default()) };
        let Error::Broken(_) = error else { return error };
        let Ok((Some(exit), said)) = tokio::time::timeout(Duration::from_millis(500), ended).await else {
            return error;
        };
        let said = one_line(last_lines(&String::from_utf8_lossy(&said), 8), LAST_WORDS);
        Error::Broken(format!("it ended ({exit}){}{said}", if said.is_empty() { "" } else { ": " }))
    }
}

pub(crate) async fn program(
    command: &Command,
    sandbox: &Sandbox,
    opening: Opening,
) -> Result<Connection, Error> {
    let Piped { process, stdin, stdout, stderr } = sandbox.spawn(command).await.map_err(Error::refused)?;
    let child = Child { process, stderr: tokio::spawn(last_words(stderr)) };
    let stdout: Reader = Box::new(stdout.take(MOST_OUTPUT));
    match Connection::open((stdout, stdin), opening).await {
        Ok(mut connection) => {
            connection.child = Some(child);
            Ok(connection)
        }
        Err(error) => Err(child.explain(error).await),
    }
}

async fn last_words(stderr: Reader) -> Vec<u8> {
    let (mut stderr, mut kept) = (stderr.take(MOST_OUTPUT), Vec::with_capacity(16 * LAST_WORDS));
    while let Ok(1..) = stderr.read_buf(&mut kept).await {
        kept.drain(..kept.len().saturating_sub(LAST_WORDS));
    }
    kept
}

pub(crate) async fn in_process(service: Arc<dyn Service>, opening: Opening) -> Result<Connection, Error> {
    let halves = |stream| {
        let (reader, writer) = tokio::io::split(stream);
        (Box::new(reader) as Reader, Box::new(writer) as Writer)
    };
    let (ours, theirs) = tokio::io::duplex(64 << 10);
    tokio::spawn(serve::serve(service, halves(theirs)));
    Connection::open(halves(ours), opening).await
}

pub(crate) async fn remote(
    remote: &Remote,
    around: &Surroundings,
    opening: Opening,
) -> Result<Connection, Error> {
    let mut builder = around.route.builder(&remote.url).map_err(Error::Refused)?;
    if remote.transport == McpTransport::Ws {
        builder = builder.http1_only();
    }
    let client =
        AuthClient::new(builder.build().map_err(Error::broken)?, oauth::resume(remote, around).await?);
    match remote.transport {
        McpTransport::Sse => Connection::open(LegacySse::connect(client, remote).await?, opening).await,
        McpTransport::Ws => web_socket(client, remote, opening).await,
        McpTransport::Http | McpTransport::Stdio => {
            let config = StreamableHttpClientTransportConfig::with_uri(remote.url.as_str())
                .custom_headers(remote.headers.clone());
            Connection::open(StreamableHttpClientTransport::with_client(client, config), opening).await
        }
    }
}

/// The transport of protocol 2024-11-05: one stream from the server, which names where to post.
struct LegacySse {
    client: HttpClient,
    endpoint: Arc<str>,
    headers: HashMap<HeaderName, HeaderValue>,
    events: BoxStream<'static, Result<Sse, sse_stream::Error>>,
}

impl LegacySse {
    async fn connect(client: HttpClient, remote: &Remote) -> Result<Self, Error> {
        let (url, headers) = (&remote.url, remote.headers.clone());
        let opened = client.get_stream(url.as_str().into(), None, None, None, headers.clone()).await;
        let mut events = opened.map_err(|error| match error.auth_challenge() {
            Some(challenge) => Error::challenged(Some(challenge)),
            None => Error::broken(error),
        })?;
        while let Some(event) = events.next().await {
            let Sse { event, data, .. } = event.map_err(Error::broken)?;
            if event.as_deref() == Some("endpoint") {
                let endpoint =
                    url.join(data.unwrap_or_default().trim()).ok().filter(|to| to.origin() == url.origin());
                let endpoint =
                    endpoint.ok_or_else(|| Error::refused("it wants its messages sent to another host"))?;
                return Ok(Self { client, endpoint: endpoint.as_str().into(), headers, events });
            }
        }
        Err(Error::Broken("it named no endpoint; try `type = \"http\"`".into()))
    }
}

impl Transport<RoleClient> for LegacySse {
    type Error = HttpError;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), HttpError>> + Send + 'static {
        let (client, endpoint, headers) =
            (self.client.clone(), Arc::clone(&self.endpoint), self.headers.clone());
        async move { client.post_message(endpoint, message, None, None, headers).await.map(drop) }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let data = self.events.next().await?.ok()?.data;
            if let Some(message) = data.and_then(|data| serde_json::from_str(&data).ok()) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> Result<(), HttpError> {
        Ok(())
    }
}

/// The handshake goes through our HTTP client, for its proxies and certificates.
async fn web_socket(client: HttpClient, remote: &Remote, opening: Opening) -> Result<Connection, Error> {
    let mut request = (client.http_client.get(remote.url.clone()))
        .headers(HeaderMap::from_iter(remote.headers.clone()))
        .header(header::CONNECTION, "Upgrade")
        .header(header::UPGRADE, "websocket")
        .header(header::SEC_WEBSOCKET_VERSION, "13")
        .header(header::SEC_WEBSOCKET_PROTOCOL, "mcp")
        .header(header::SEC_WEBSOCKET_KEY, generate_key());
    if let Ok(token) = client.get_access_token().await {
        request = request.bearer_auth(token);
    }
    let response = request.send().await.map_err(Error::broken)?;
    let challenge = response.headers().get(header::WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
    match response.status() {
        StatusCode::SWITCHING_PROTOCOLS => {}
        _ if challenge.is_some() => return Err(Error::challenged(challenge)),
        status => return Err(Error::Broken(format!("it answered {status} instead of opening a WebSocket"))),
    }
    let (stream, config) = (response.upgrade().await.map_err(Error::broken)?, WebSocketConfig::default());
    let config = config.max_message_size(Some(LARGEST_MESSAGE));
    let (sink, stream) = WebSocketStream::from_raw_socket(stream, Role::Client, Some(config)).await.split();
    let sink = sink.with(|message: ClientJsonRpcMessage| {
        ready(
            serde_json::to_string(&message)
                .map(Message::text)
                .map_err(|error| tungstenite::Error::Io(io::Error::from(error))),
        )
    });
    let stream = stream.take_while(|frame| ready(frame.is_ok())).filter_map(|frame| {
        ready(
            frame
                .ok()
                .and_then(|frame| serde_json::from_slice::<ServerJsonRpcMessage>(&frame.into_data()).ok()),
        )
    });
    Connection::open((sink, stream), opening).await
}
