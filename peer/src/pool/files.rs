//! The object store: git bundles, and messages that are too large for the broker.

use std::path::Path;
use std::time::Duration;

use async_nats::jetstream::object_store::{GetErrorKind, InfoErrorKind};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{Broker, decode, encode, trouble};
use crate::error::within;
use crate::{Error, MAX_MESSAGE, Result};

const STALL: Duration = Duration::from_secs(15);
/// Starts a message that only names the object with its content. No JSON starts so.
const ELSEWHERE: &[u8] = b"@";

impl Broker {
    /// A name stands for one content, so a file that is there is left alone.
    pub async fn put_file(&self, name: &str, path: &Path) -> Result<()> {
        if self.has_file(name).await? {
            return Ok(());
        }
        let mut file = tokio::fs::File::open(path).await.map_err(Error::local)?;
        self.files.put(name, &mut file).await.map(drop).map_err(trouble)
    }

    pub async fn has_file(&self, name: &str) -> Result<bool> {
        match self.files.info(name).await {
            Ok(info) => Ok(!info.deleted),
            Err(error) if error.kind() == InfoErrorKind::NotFound => Ok(false),
            Err(error) => Err(trouble(error)),
        }
    }

    pub async fn get_file(&self, name: &str, path: &Path, limit: u64) -> Result<()> {
        self.read_object(name, &mut tokio::fs::File::create(path).await.map_err(Error::local)?, limit).await
    }

    /// One that stays goes with its age.
    pub async fn remove_file(&self, name: &str) {
        drop(self.files.delete(name).await);
    }

    async fn read_object(&self, name: &str, into: &mut (impl AsyncWrite + Unpin), limit: u64) -> Result<()> {
        let mut object = self.files.get(name).await.map_err(|error| match error.kind() {
            GetErrorKind::NotFound => Error::refused("a file of the task is no longer on the broker"),
            _ => trouble(error),
        })?;
        let (mut chunk, mut size) = (vec![0; 128 << 10], 0);
        while size.max(object.info.size as u64) <= limit {
            let spoilt = |error: std::io::Error| match error.kind() {
                std::io::ErrorKind::InvalidData => {
                    Error::refused("a file of the task is damaged on the broker")
                }
                _ => trouble(error),
            };
            match within(STALL, async { object.read(&mut chunk).await.map_err(spoilt) }).await? {
                0 => return into.flush().await.map_err(Error::local),
                read => {
                    size += read as u64;
                    into.write_all(&chunk[..read]).await.map_err(Error::local)?;
                }
            }
        }
        Err(Error::Refused(format!("a file of the task is over the limit of {} KiB", limit >> 10)))
    }

    pub(super) async fn pack(&self, value: &impl Serialize) -> Result<bytes::Bytes> {
        let json = encode(value)?;
        if json.len() > MAX_MESSAGE {
            return Err(Error::Refused(format!(
                "the task's history is over the limit of {} MiB",
                MAX_MESSAGE >> 20
            )));
        }
        if json.len() < self.client.server_info().max_payload / 2 {
            return Ok(json.into());
        }
        let name = format!("message-{}", midwatch_config::digest(&json));
        if !self.has_file(&name).await? {
            self.files.put(name.as_str(), &mut &json[..]).await.map_err(trouble)?;
        }
        Ok([ELSEWHERE, name.as_bytes()].concat().into())
    }

    pub(super) async fn unpack<T: DeserializeOwned>(&self, payload: &[u8]) -> Result<T> {
        let Some(name) = payload.strip_prefix(ELSEWHERE) else { return decode(payload) };
        let mut json = Vec::new();
        self.read_object(&String::from_utf8_lossy(name), &mut json, MAX_MESSAGE as u64).await?;
        decode(&json)
    }
}
