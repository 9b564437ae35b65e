//! The last hours: who ran what when, and what it cost.

use std::time::Duration;

use jiff::Timestamp;
use midwatch_protocol::Usd;
use midwatch_queue::{Stint, Store};
use midwatch_supervisor::Result;
use serde::Serialize;

const MOST_TASKS: u32 = 300;
const STEPS: i64 = 48;
const SHORTEST: Duration = Duration::from_secs(60);

#[derive(Serialize)]
pub struct Timeline {
    pub from: Timestamp,
    pub until: Timestamp,
    pub workers: Vec<Worker>,
    /// From `from` on, in equal steps.
    pub spending: Vec<Usd>,
}

/// Worker processes come and go, so this is a slot: each stint is in the first that was free on its host.
#[derive(Serialize)]
pub struct Worker {
    pub host: String,
    pub slot: usize,
    pub stints: Vec<Stint>,
}

impl Timeline {
    /// From the first work within `reach` until now.
    pub fn read(store: &Store, reach: Duration) -> Result<Self> {
        let until = Timestamp::now();
        let stints = store.stints(until - reach, MOST_TASKS)?;
        let from =
            stints.first().map_or(until - reach, |first| first.from).max(until - reach).min(until - SHORTEST);
        let step = (until.as_millisecond() - from.as_millisecond()) / STEPS + 1;
        let mut spending = vec![Usd::ZERO; STEPS as usize];
        for (at, cost) in store.spending(from, step)? {
            let place = (at.as_millisecond() - from.as_millisecond()) / step;
            spending[place.clamp(0, STEPS - 1) as usize].0 += cost.0;
        }
        Ok(Self { from, until, workers: by_worker(stints), spending })
    }
}

fn by_worker(stints: Vec<Stint>) -> Vec<Worker> {
    let mut workers: Vec<Worker> = Vec::new();
    for stint in stints {
        let is_free = |worker: &&mut Worker| {
            worker.host == stint.host
                && worker.stints.last().and_then(|last| last.until).is_some_and(|end| end <= stint.from)
        };
        match workers.iter_mut().find(is_free) {
            Some(worker) => worker.stints.push(stint),
            None => {
                let slot = 1 + workers.iter().filter(|worker| worker.host == stint.host).count();
                workers.push(Worker { host: stint.host.clone(), slot, stints: vec![stint] });
            }
        }
    }
    workers.sort_by(|one, other| (&one.host, one.slot).cmp(&(&other.host, other.slot)));
    workers
}
