//! All of the board but the tasks themselves.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::{Timestamp, ZonedDateTime};
use midwatch_protocol::{PeerOp, PoolOp, Status, Usd, Wanted, one_line};
use midwatch_queue::{Lane, Store, StoredRoutine};
use midwatch_supervisor::{Client, Home, Result};
use serde::Serialize;
use serde_json::Value;

const MOST_SCHEDULES: usize = 50;

#[derive(Serialize)]
pub struct Overview {
    pub at: Timestamp,
    /// `None` when none runs.
    pub supervisor: Option<Status>,
    pub workers: u16,
    /// Whether the user has paused the queue.
    pub paused: bool,
    pub warnings: Vec<String>,
    pub lanes: BTreeMap<Lane, usize>,
    pub spent_today_usd: Usd,
    pub daily_budget_usd: Usd,
    /// Schedules and rules, the next one due first.
    pub schedules: Vec<Schedule>,
    /// Teammates' machines, and pools.
    pub peers: Vec<Peer>,
    pub projects: Vec<PathBuf>,
}

#[derive(Serialize)]
pub struct Schedule {
    pub name: String,
    pub when: String,
    pub next_at: Option<Timestamp>,
    pub paused: Option<String>,
}

#[derive(Serialize)]
pub struct Peer {
    pub name: String,
    pub state: String,
    pub detail: String,
}

impl Overview {
    pub fn read(home: &Home, store: &Store) -> Result<Self> {
        let (client, now, mut warnings) = (Client::new(home), ZonedDateTime::now(), Vec::new());
        // Broken settings and a supervisor in trouble are when the board is needed most.
        let mut warn = |error: midwatch_supervisor::Error| warnings.push(error.to_string());
        let settings = home.settings(None).map_err(&mut warn).unwrap_or_default().settings;
        let supervisor = client.status().map_err(&mut warn).unwrap_or_default();
        let has_peers = supervisor.is_some() && store.has_memberships()?;
        let peers = if has_peers { peers(home).map_err(&mut warn).unwrap_or_default() } else { Vec::new() };
        let paused = store.is_paused()?;
        match &supervisor {
            Some(status) => {
                warnings.extend(status.paused.iter().filter(|_| !paused).map(|why| format!("paused: {why}")));
                warnings.extend(status.warnings.iter().cloned());
            }
            None if store.needs_supervisor()? => {
                warnings.push("the supervisor is stopped; `midwatch daemon start` lets work go on".into())
            }
            None => {}
        }
        warnings.dedup();
        let mut lanes: BTreeMap<_, _> = Lane::ALL.iter().map(|lane| (*lane, 0)).collect();
        store.lineup("")?.into_iter().for_each(|(_, lane)| *lanes.entry(lane).or_default() += 1);
        let mut routines = store.routines()?;
        routines.sort_by_key(|one| (one.next_at.is_none(), one.next_at));
        Ok(Self {
            at: now.timestamp(),
            workers: supervisor.as_ref().map_or(settings.workers, |status| status.workers),
            supervisor,
            paused,
            warnings,
            lanes,
            spent_today_usd: store.spent_on(&now.date().to_string())?,
            daily_budget_usd: settings.limits.daily_budget,
            schedules: routines.into_iter().take(MOST_SCHEDULES).map(schedule).collect(),
            peers,
            projects: store.recent_projects()?,
        })
    }
}

fn schedule(stored: StoredRoutine) -> Schedule {
    let routine = &stored.routine;
    let what = routine.wanted.as_ref().map(|(Wanted::Prompt(text) | Wanted::Shell(text))| text);
    Schedule {
        name: one_line(routine.name.as_ref().or(what).unwrap_or(&stored.label()), 60),
        when: one_line(&routine.trigger.to_string(), 60),
        next_at: stored.next_at,
        paused: stored.paused,
    }
}

fn peers(home: &Home) -> Result<Vec<Peer>> {
    let ask = |op| Client::new(home).peer(home.person(), op);
    let (mesh, pools) = (ask(PeerOp::Status)?, ask(PeerOp::Pool(PoolOp::List.into()))?);
    let words = |value: &Value| one_line(value.as_str().unwrap_or_default(), 200);
    let machine = |peer: &Value| Peer {
        name: words(&peer["name"]),
        state: words(&peer["state"]),
        detail: match peer["lends"]["slots"].as_u64() {
            Some(slots) => format!("lends {}", crate::view::count(slots as usize, "slot")),
            None => words(&peer["problem"]),
        },
    };
    let pool = |pool: &Value| {
        let (state, detail) = match pool["problem"].is_string() {
            true => ("offline", words(&pool["problem"])),
            false => ("active", format!("{} waiting, {} running", pool["waiting"], pool["running"])),
        };
        Peer { name: format!("pool:{}", words(&pool["name"])), state: state.into(), detail }
    };
    let members = mesh["peers"].as_array().into_iter().flatten().filter(|peer| peer["joined"] == true);
    Ok(members.map(machine).chain(pools.as_array().into_iter().flatten().map(pool)).collect())
}
