//! The work queue. It has a lane, with a pull consumer, for each kind of work.

use std::time::{Duration, SystemTime};

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, AckKind};
use futures_util::{StreamExt, TryStreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Broker, PATIENCE, trouble};
use crate::error::within;
use crate::{Error, Result};

/// Long enough for a message that was just stored to reach its consumer's server.
const PULL: Duration = Duration::from_millis(100);
const MAX_LANES: usize = 1000;

/// It is delivered again unless its taker shows progress within `lease`.
pub struct Delivery {
    message: jetstream::Message,
    pub lease: Duration,
    /// 1 the first time.
    pub number: i64,
}

#[derive(Debug, Default, Serialize)]
pub struct Backlog {
    pub waiting: u64,
    pub running: u64,
    /// By the broker's clock.
    pub oldest: Option<(SystemTime, serde_json::Value)>,
}

impl Delivery {
    pub async fn still_working(&self) {
        drop(self.message.ack_with(AckKind::Progress).await);
    }

    pub async fn pass_on(&self, after: Duration) {
        drop(self.message.ack_with(AckKind::Nak(Some(after).filter(|after| !after.is_zero()))).await);
    }

    /// If this is lost the work is delivered again, and its taker finds the result in the log.
    pub async fn finish(&self) {
        drop(self.message.ack().await);
    }
}

impl Broker {
    /// Queueing the same `id` again within two minutes adds nothing.
    pub async fn queue(&self, lane: &str, id: &str, work: &impl Serialize) -> Result<()> {
        let message = PublishMessage::build().payload(self.pack(work).await?).message_id(id);
        self.publish(self.subject("work", lane), message).await.map(drop)
    }

    /// Each lane that holds work, taken or not, with how much.
    pub async fn lanes(&self) -> Result<Vec<(String, usize)>> {
        let listing = self.work.info_with_subjects(self.subject("work", ">")).await.map_err(trouble)?;
        let lane =
            |(subject, count): (String, usize)| (subject.replacen(&self.subject("work", ""), "", 1), count);
        listing.take(MAX_LANES).map_ok(lane).try_collect().await.map_err(trouble)
    }

    fn consumer_name(lane: &str) -> String {
        midwatch_config::digest(lane)[..16].into()
    }

    /// `lease` counts only for the first member ever to pull from this lane.
    pub async fn take(&self, lane: &str, lease: Duration) -> Result<Option<Delivery>> {
        let known = self.consumers.borrow_mut().remove(lane);
        let consumer = match known {
            Some(consumer) => consumer,
            None => {
                let name = Self::consumer_name(lane);
                let config = pull::Config {
                    durable_name: Some(name.clone()),
                    filter_subject: self.subject("work", lane),
                    ack_wait: lease,
                    max_ack_pending: -1,
                    max_waiting: 10_000,
                    ..Default::default()
                };
                self.work.get_or_create_consumer(&name, config).await.map_err(trouble)?
            }
        };
        let pull = async {
            let mut batch =
                consumer.batch().max_messages(1).expires(PULL).messages().await.map_err(trouble)?;
            batch.next().await.transpose().map_err(Error::unreachable)
        };
        let (message, lease) = (within(PATIENCE, pull).await?, consumer.cached_info().config.ack_wait);
        self.consumers.borrow_mut().insert(lane.into(), consumer);
        Ok(message.map(|message| Delivery {
            number: message.info().map_or(1, |info| info.delivered),
            message,
            lease,
        }))
    }

    pub async fn content<T: DeserializeOwned>(&self, delivery: &Delivery) -> Result<T> {
        self.unpack(&delivery.message.payload).await
    }

    pub async fn backlog(&self) -> Result<Backlog> {
        let mut backlog = Backlog::default();
        for (lane, count) in self.lanes().await? {
            // A lane has no consumer until a member can take from it.
            let consumer = self.work.consumer_info(Self::consumer_name(&lane)).await.ok();
            let (running, taken) =
                consumer.map_or((0, 0), |info| (info.num_ack_pending, info.delivered.stream_sequence));
            backlog.running += running as u64;
            backlog.waiting += count.saturating_sub(running) as u64;
            if let Ok(first) =
                self.work.get_first_raw_message_by_subject(self.subject("work", &lane), taken + 1).await
                && backlog.oldest.as_ref().is_none_or(|(since, _)| SystemTime::from(first.time) < *since)
            {
                backlog.oldest =
                    Some((first.time.into(), self.unpack(&first.payload).await.unwrap_or_default()));
            }
        }
        Ok(backlog)
    }
}
