//! What a request or a response carries: JSON, a file, or server-sent events.

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body as _, Frame};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use crate::error::within;
use crate::{Error, MAX_MESSAGE, Result};

const CHUNK: usize = 256 << 10;
/// How long a body may make no progress.
pub const STALL: Duration = Duration::from_secs(30);

pub struct Body {
    pub(super) media_type: &'static str,
    pub(super) length: Option<u64>,
    pub(super) frames: UnsyncBoxBody<Bytes, std::io::Error>,
}

impl Body {
    pub fn json(value: &impl Serialize) -> Self {
        let bytes = Bytes::from(serde_json::json!(value).to_string());
        let frames = Full::new(bytes).map_err(|never| match never {}).boxed_unsync();
        Self { media_type: "application/json", length: None, frames }
    }

    pub fn file(path: &Path) -> Result<Self> {
        let file = std::fs::File::open(path)
            .map_err(|error| Error::Local(format!("{}: {error}", path.display())))?;
        let length = file.metadata().map_err(Error::local)?.len();
        let chunks = stream::try_unfold(tokio::fs::File::from_std(file), |mut file| async move {
            let mut chunk = Vec::with_capacity(CHUNK);
            Ok((file.read_buf(&mut chunk).await? > 0).then(|| (Bytes::from(chunk), file)))
        });
        Ok(Self { length: Some(length), ..Self::streamed("application/octet-stream", chunks) })
    }

    /// The stream ends when the sender is dropped, and the sender is closed when the reader has gone.
    pub fn events<T: Serialize + Send + 'static>(backlog: usize) -> (mpsc::Sender<T>, Self) {
        let (sender, mut receiver) = mpsc::channel::<T>(backlog);
        let events = stream::poll_fn(move |context| receiver.poll_recv(context))
            .map(|event| Ok(Bytes::from(format!("data: {}\n\n", serde_json::to_string(&event)?))));
        (sender, Self::streamed("text/event-stream", events))
    }

    fn streamed(
        media_type: &'static str,
        chunks: impl Stream<Item = std::io::Result<Bytes>> + Send + 'static,
    ) -> Self {
        let frames = StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data))).boxed_unsync();
        Self { media_type, length: None, frames }
    }
}

/// A body from another machine. Every way to read it has a size limit and a deadline.
pub struct Incoming {
    body: hyper::body::Incoming,
    unread: Vec<u8>,
    /// How much of `unread` is known to hold no line end.
    searched: usize,
}

impl Incoming {
    pub(super) fn new(body: hyper::body::Incoming) -> Self {
        Self { body, unread: Vec::new(), searched: 0 }
    }

    async fn chunk(&mut self, patience: Duration) -> Result<Option<Bytes>> {
        within(patience, async {
            let frame = self.body.frame().await.transpose().map_err(Error::unreachable)?;
            Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
        })
        .await
    }

    /// A declared size is refused before a byte of it is read.
    fn check_size(&self, so_far: u64, limit: u64) -> Result<()> {
        if so_far.saturating_add(self.body.size_hint().lower()) > limit {
            return Err(Error::Refused(format!("it is over the limit of {} KiB", limit >> 10)));
        }
        Ok(())
    }

    pub async fn json<T: DeserializeOwned>(self) -> Result<T> {
        self.json_within(MAX_MESSAGE).await
    }

    pub async fn json_within<T: DeserializeOwned>(mut self, limit: usize) -> Result<T> {
        loop {
            self.check_size(self.unread.len() as u64, limit as u64)?;
            match self.chunk(STALL).await? {
                Some(chunk) => self.unread.extend_from_slice(&chunk),
                None => return parse(&self.unread),
            }
        }
    }

    pub async fn save(mut self, path: &Path, limit: u64) -> Result<()> {
        let (mut file, mut size) = (tokio::fs::File::create(path).await.map_err(Error::local)?, 0);
        loop {
            self.check_size(size, limit)?;
            let Some(chunk) = self.chunk(STALL).await? else {
                return file.flush().await.map_err(Error::local);
            };
            size += chunk.len() as u64;
            file.write_all(&chunk).await.map_err(Error::local)?;
        }
    }

    /// The end of the stream is an error too: each kind of stream has a last event of its own.
    /// Safe to cancel and call again.
    pub async fn event<T: DeserializeOwned>(&mut self, patience: Duration) -> Result<T> {
        loop {
            if let Some(end) = self.unread[self.searched..].iter().position(|byte| *byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=std::mem::take(&mut self.searched) + end).collect();
                match line.strip_prefix(b"data:") {
                    Some(data) => return parse(data),
                    None => continue,
                }
            }
            self.searched = self.unread.len();
            self.check_size(self.searched as u64, MAX_MESSAGE as u64)?;
            let chunk = self.chunk(patience).await?.ok_or_else(|| Error::unreachable("it hung up"))?;
            self.unread.extend_from_slice(&chunk);
        }
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| Error::Refused(format!("a message makes no sense: {error}")))
}
