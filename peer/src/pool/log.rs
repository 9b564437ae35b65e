//! The durable stream of events, results and orders. Each topic is a chain that only one writer at a
//! time can extend.

use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::stream::{RawMessageError, RawMessageErrorKind};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Broker, trouble};
use crate::{Error, Result};

pub struct Logged<T> {
    pub sequence: u64,
    /// The last word of its topic.
    pub name: String,
    /// An error here is for good: the entry makes no sense.
    pub content: Result<T>,
}

#[derive(Debug, PartialEq)]
pub enum Appended {
    At(u64),
    /// Someone else has written since.
    Overtaken,
}

fn found(answer: std::result::Result<StreamMessage, RawMessageError>) -> Result<Option<StreamMessage>> {
    match answer {
        Ok(message) => Ok(Some(message)),
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        Err(error) => Err(trouble(error)),
    }
}

impl Broker {
    /// Where the log ended when the broker was opened.
    pub fn log_end(&self) -> u64 {
        self.log.cached_info().state.last_sequence
    }

    pub async fn append(&self, topic: &str, entry: &impl Serialize) -> Result<()> {
        let message = PublishMessage::build().payload(self.pack(entry).await?);
        self.publish(self.subject("log", topic), message).await.map(drop)
    }

    /// Appends only if the topic still ends at `last`, which is 0 for an empty one. After a failure it
    /// may be tried again with the same entry, as long as no other writer would write that very entry.
    pub async fn append_after(&self, topic: &str, last: u64, entry: &impl Serialize) -> Result<Appended> {
        let (subject, payload) = (self.subject("log", topic), self.pack(entry).await?);
        let message = PublishMessage::build().payload(payload.clone()).expected_last_subject_sequence(last);
        let failure = match self.publish(subject.clone(), message).await {
            Ok(sequence) => return Ok(Appended::At(sequence)),
            Err(failure) => failure,
        };
        match found(self.log.get_first_raw_message_by_subject(subject, last + 1).await)? {
            Some(next) if next.payload == payload => Ok(Appended::At(next.sequence)),
            Some(_) => Ok(Appended::Overtaken),
            None => Err(failure),
        }
    }

    pub(super) async fn publish(&self, subject: String, message: PublishMessage) -> Result<u64> {
        if !self.is_connected() {
            return Err(Error::unreachable("the broker cannot be reached"));
        }
        let sent = self.jetstream.send_publish(subject, message).await.map_err(trouble)?;
        Ok(sent.await.map_err(trouble)?.sequence)
    }

    /// The first entry after `sequence` among `topics`, which may end in `*`. The stream's leader answers,
    /// so there is no reader's state on the broker to be lost with a server.
    pub async fn entry_after<T: DeserializeOwned>(
        &self,
        topics: &str,
        sequence: u64,
    ) -> Result<Option<Logged<T>>> {
        self.read(self.log.get_first_raw_message_by_subject(self.subject("log", topics), sequence + 1).await)
            .await
    }

    pub async fn last_entry<T: DeserializeOwned>(&self, topic: &str) -> Result<Option<Logged<T>>> {
        self.read(self.log.get_last_raw_message_by_subject(&self.subject("log", topic)).await).await
    }

    async fn read<T: DeserializeOwned>(
        &self,
        answer: std::result::Result<StreamMessage, RawMessageError>,
    ) -> Result<Option<Logged<T>>> {
        let Some(message) = found(answer)? else { return Ok(None) };
        let name = message.subject.rsplit('.').next().unwrap_or_default().to_owned();
        match self.unpack(&message.payload).await {
            Err(passing @ Error::Unreachable(_)) => Err(passing),
            content => Ok(Some(Logged { sequence: message.sequence, name, content })),
        }
    }

    /// Frees the room of all but a topic's last entry. What stays goes with its age.
    pub async fn trim(&self, topic: &str) {
        drop(self.log.purge().filter(self.subject("log", topic)).keep(1).await);
    }
}
