//! A pool on NATS JetStream: a work queue, a log, and a store of files. It uses only what NATS 2.9 has.

mod files;
mod log;
mod signing;
mod work;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use async_nats::jetstream::context::{CreateStreamErrorKind, GetStreamErrorKind};
use async_nats::jetstream::object_store::{self, ObjectStore};
use async_nats::jetstream::stream::{self, DiscardPolicy, RetentionPolicy, Stream};
use async_nats::jetstream::{self, consumer::PullConsumer};
use async_nats::{Client, ConnectErrorKind, ConnectOptions, ServerAddr};
use futures_util::StreamExt;
use midwatch_config::PoolAccess;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::log::{Appended, Logged};
pub use self::signing::Signed;
pub use self::work::{Backlog, Delivery};
use crate::error::within;
use crate::{Error, PROTOCOL, Result};

const PATIENCE: Duration = Duration::from_secs(5);
/// How long results and files wait for a submitter that is offline.
const KEEP: Duration = Duration::from_secs(14 * 86_400);
const MAX_KEY_FILE: u64 = 64 << 10;
const MAX_ANSWERS: usize = 10_000;

pub struct Broker {
    pool: String,
    client: Client,
    jetstream: jetstream::Context,
    work: Stream,
    log: Stream,
    files: ObjectStore,
    consumers: RefCell<BTreeMap<String, PullConsumer>>,
}

/// Messages that are lost if nobody listens.
pub struct Listener(async_nats::Subscriber);

pub struct Heard {
    pub payload: bytes::Bytes,
    reply: Option<async_nats::Subject>,
}

impl Listener {
    /// Safe to cancel.
    pub async fn next(&mut self) -> Heard {
        match self.0.next().await {
            Some(message) => Heard { payload: message.payload, reply: message.reply },
            None => std::future::pending().await,
        }
    }
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(Error::local)
}

fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| Error::Refused(format!("a message makes no sense: {error}")))
}

/// The library's errors keep the server's own words in their sources.
fn trouble(error: impl std::error::Error) -> Error {
    let (mut text, mut cause) = (error.to_string(), error.source());
    while let Some(next) = cause {
        if !text.contains(&next.to_string()) {
            text += &format!(": {next}");
        }
        cause = next.source();
    }
    if ["maximum bytes exceeded", "maximum messages exceeded", "insufficient resources"]
        .iter()
        .any(|words| text.contains(words))
    {
        return Error::Refused(
            "the pool's stream is full; let members catch up, or raise its limit on the broker".into(),
        );
    }
    Error::Unreachable(format!("the broker: {text}"))
}

async fn connect(access: &PoolAccess) -> Result<Client> {
    let address = |url: &String| match url.trim().parse::<ServerAddr>() {
        // It would be stored and shown.
        _ if url.contains('@') => {
            Err(Error::refused("the URL holds a login; give it through --creds or --nkey"))
        }
        parsed => parsed
            .map_err(|_| Error::Refused(format!("{url} is not a NATS URL; write it like nats://HOST:4222"))),
    };
    let servers = access.urls.iter().map(address).collect::<Result<Vec<_>>>()?;
    let read = |path: &PathBuf| midwatch_config::read_text(path, MAX_KEY_FILE).map_err(Error::refused);
    let mut options =
        ConnectOptions::new().name("midwatch").connection_timeout(PATIENCE).ping_interval(3 * PATIENCE);
    if let Some(path) = &access.creds {
        let unusable = |_| Error::Refused(format!("{} is not a NATS credentials file", path.display()));
        options = options.credentials(&read(path)?.replace('\r', "")).map_err(unusable)?;
    }
    if let Some(path) = &access.nkey {
        let seed = read(path)?.split_whitespace().find(|word| word.starts_with("SU")).map(str::to_owned);
        options = options.nkey(
            seed.ok_or_else(|| Error::Refused(format!("{} holds no user's nkey seed", path.display())))?,
        );
    }
    if let Some(path) = access.ca.clone() {
        options = options.add_root_certificates(path).require_tls(true);
    }
    if let Some((certificate, key)) = access.cert.clone().zip(access.cert_key.clone()) {
        options = options.add_client_certificate(certificate, key).require_tls(true);
    }
    let connected = within(3 * PATIENCE, async {
        options.connect(servers).await.map_err(|error| match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                Error::refused("it refused the credentials; check --creds or --nkey")
            }
            _ => Error::Unreachable(format!("{error}; check --url, and --ca if it uses TLS")),
        })
    });
    connected
        .await
        .map_err(|error| Error::Refused(format!("cannot connect to {}: {error}", access.urls.join(", "))))
}

impl Broker {
    /// Makes the pool's streams if they are not there. Existing ones keep their limits.
    pub async fn open(pool: &str, access: &PoolAccess) -> Result<Self> {
        crate::check_name(pool)?;
        let client = connect(access).await?;
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(PATIENCE);
        let share = |percent: i64| i64::from(access.max_mb) * 10_000 * percent;
        let stream = async |kind: &str, retention, max_bytes, max_age| {
            let config = stream::Config {
                name: format!("midwatch{PROTOCOL}_{pool}_{kind}"),
                subjects: vec![format!("midwatch{PROTOCOL}.{pool}.{kind}.>")],
                retention,
                max_bytes,
                max_age,
                description: Some(format!("{:016x}", fastrand::u64(..))),
                discard: DiscardPolicy::New,
                num_replicas: access.replicas.into(),
                ..Default::default()
            };
            jetstream.get_or_create_stream(config).await.map_err(|error| match error.kind() {
                CreateStreamErrorKind::JetStreamUnavailable => {
                    Error::refused("the server has JetStream switched off; start it with `nats-server -js`")
                }
                CreateStreamErrorKind::JetStream(refusal) => Error::Refused(format!(
                    "the pool's streams cannot be made: {refusal}; check --replicas and --max-mb"
                )),
                _ => trouble(error),
            })
        };
        // Work is never dropped for its age.
        let work = stream("work", RetentionPolicy::WorkQueue, share(10), Duration::ZERO).await?;
        let log = stream("log", RetentionPolicy::Limits, share(20), KEEP).await?;
        let bucket = format!("midwatch{PROTOCOL}_{pool}");
        let files = match jetstream.get_object_store(&bucket).await {
            Ok(files) => files,
            Err(_) => {
                let (max_bytes, num_replicas) = (share(70), log.cached_info().config.num_replicas);
                let config = object_store::Config {
                    bucket,
                    max_age: KEEP,
                    max_bytes,
                    num_replicas,
                    ..Default::default()
                };
                jetstream.create_object_store(config).await.map_err(trouble)?
            }
        };
        Ok(Self { pool: pool.into(), client, jetstream, work, log, files, consumers: RefCell::default() })
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == async_nats::connection::State::Connected
    }

    /// Differs once the streams were lost and made again.
    pub fn birth(&self) -> String {
        let log = self.log.cached_info();
        log.config.description.clone().unwrap_or_default()
    }

    /// Whether the streams are known to be gone, or to be others than at the start.
    pub async fn was_reset(&self) -> bool {
        match self.jetstream.get_stream(&self.log.cached_info().config.name).await {
            Ok(log) => log.cached_info().config.description != self.log.cached_info().config.description,
            Err(error) => {
                matches!(error.kind(), GetStreamErrorKind::JetStream(refusal) if refusal.code() == 404)
            }
        }
    }

    fn subject(&self, kind: &str, topic: &str) -> String {
        format!("midwatch{PROTOCOL}.{}.{kind}.{topic}", self.pool)
    }

    pub async fn listen(&self, topic: &str) -> Result<Listener> {
        self.client.subscribe(self.subject("live", topic)).await.map(Listener).map_err(trouble)
    }

    /// Tells whoever listens. It may be lost, so it can only ever say "look".
    pub async fn ring(&self, topic: &str, word: &str) {
        if self.is_connected() {
            drop(self.client.publish(self.subject("live", topic), word.to_owned().into()).await);
        }
    }

    pub async fn reply(&self, to: Heard, answer: &impl Serialize) -> Result<()> {
        let Some(subject) = to.reply else { return Ok(()) };
        self.client.publish(subject, encode(answer)?.into()).await.map_err(trouble)
    }

    /// Gathers answers for `patience`, or until there are `enough`.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        topic: &str,
        question: &impl Serialize,
        enough: usize,
        patience: Duration,
    ) -> Result<Vec<T>> {
        if !self.is_connected() {
            return Err(Error::unreachable("the broker cannot be reached"));
        }
        let inbox = self.client.new_inbox();
        let answers = self.client.subscribe(inbox.clone()).await.map_err(trouble)?;
        self.client
            .publish_with_reply(self.subject("live", topic), inbox, encode(question)?.into())
            .await
            .map_err(trouble)?;
        let answers = answers.take(enough.min(MAX_ANSWERS)).take_until(tokio::time::sleep(patience));
        Ok(answers.filter_map(async |message| decode(&message.payload).ok()).collect().await)
    }
}
