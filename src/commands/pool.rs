use std::path::PathBuf;

use midwatch_config::{PoolAccess, Terms};
use midwatch_protocol::{Answer, PeerOp, PoolOp, Steer, TaskId, one_line};
use midwatch_supervisor::{Error, Result};
use serde_json::Value;

use super::peer::{describe, items, settled, text};
use crate::context::Context;
use crate::exit::Exit;
use crate::ui::{BOLD, DIM, Line, PLAIN, Ui, WARN};
use crate::view;

#[derive(clap::Args)]
pub struct Pool {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Join a pool, or change this machine's terms in it; --slots 0 only submits
    Join(Box<Join>),
    /// List each pool's members, depth and oldest waiting task
    List,
    /// Take no more of a pool's tasks, and return once those here are done
    Drain { pool: String },
    /// Hand a pool's tasks back, take yours out of it, and disconnect
    Leave { pool: String },
    /// Print this machine's key, for another to pair with
    Key,
    /// Let the machine with this key send ops to this one, with all of your rights
    Pair { pool: String, key: String },
    /// Stop a key from sending ops
    Unpair { pool: String, key: String },
    /// Send an op to a member that has paired with this machine's key
    Send {
        pool: String,
        member: String,
        #[command(subcommand)]
        op: Remotely,
    },
}

#[derive(clap::Args)]
struct Join {
    pool: String,
    /// What the pool calls this machine [default: its host name]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    access: PoolAccess,
    #[command(flatten)]
    terms: Terms,
}

#[derive(clap::Subcommand)]
enum Remotely {
    /// List its newest tasks
    List,
    /// Queue a task there
    Add {
        prompt: String,
        /// The repository on that machine
        #[arg(long, value_name = "DIR")]
        repo: PathBuf,
    },
    /// End a task
    Stop { id: TaskId },
    /// Take a task up again
    Retry { id: TaskId },
    /// Steer or answer a task
    Reply { id: TaskId, text: String },
    /// Allow the call that a task is waiting on
    Approve { id: TaskId },
    /// Refuse the call that a task is waiting on
    Deny { id: TaskId },
    /// Start no more tasks there
    Pause,
    /// Start tasks there again
    Resume,
}

impl From<Remotely> for Steer {
    fn from(op: Remotely) -> Self {
        match op {
            Remotely::List => Self::List,
            Remotely::Add { prompt, repo } => Self::Add { prompt, repo },
            Remotely::Stop { id } => Self::Stop(id),
            Remotely::Retry { id } => Self::Retry(id),
            Remotely::Reply { id, text } => Self::Answer(id, Answer::Reply { text }),
            Remotely::Approve { id } => Self::Answer(id, Answer::Approve),
            Remotely::Deny { id } => Self::Answer(id, Answer::Deny { why: None }),
            Remotely::Pause => Self::Pause,
            Remotely::Resume => Self::Resume,
        }
    }
}

impl Pool {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (op, show): (_, fn(&Ui, &Value)) = match self.action {
            Action::Join(join) => {
                let Join { pool, name, mut access, terms } = *join;
                for path in [
                    &mut access.creds,
                    &mut access.nkey,
                    &mut access.ca,
                    &mut access.cert,
                    &mut access.cert_key,
                ]
                .into_iter()
                .flatten()
                {
                    *path = dunce::canonicalize(&path)
                        .map_err(|error| Error::Input(format!("{}: {error}", path.display())))?;
                }
                (PoolOp::Join { pool, member: name, access, terms: settled(context, terms)? }, joined)
            }
            Action::List => (PoolOp::List, list),
            Action::Drain { pool } => {
                (PoolOp::Drain(pool), |ui, _| ui.say("drained; `midwatch pool join` takes work again"))
            }
            Action::Leave { pool } => {
                (PoolOp::Leave(pool), |ui, told| ui.say(format!("left {}", text(&told["pool"]))))
            }
            Action::Key => (PoolOp::Key, |ui, told| ui.say(text(&told["key"]))),
            Action::Pair { pool, key } => (PoolOp::Pair { pool, key, allowed: true }, paired),
            Action::Unpair { pool, key } => (PoolOp::Pair { pool, key, allowed: false }, paired),
            Action::Send { pool, member, op } => (PoolOp::Send { pool, member, steer: op.into() }, tasks),
        };
        let told = context.client().peer(context.home.person(), PeerOp::Pool(op.into()))?;
        if context.ui.wants_json() {
            context.ui.json(&told)
        } else {
            show(context.ui, &told)
        }
        Ok(Exit::Success)
    }
}

fn joined(ui: &Ui, told: &Value) {
    let lends = &told["lends"];
    ui.say(format!("joined {} as {}: {}", text(&told["pool"]), text(&told["name"]), describe(lends)));
    if lends["slots"] != 0 && lends["budget"].is_null() && items(&lends["models"]).next().is_none() {
        ui.note("with no --budget or --model it takes only shell tasks");
    }
}

fn list(ui: &Ui, told: &Value) {
    if items(told).next().is_none() {
        ui.note("no pools; `midwatch pool join NAME --url URL` joins one");
    }
    for pool in items(told) {
        let name = Line::new(BOLD, text(&pool["name"]));
        if let Some(problem) = pool["problem"].as_str() {
            ui.line(&name.and(WARN, format!("  {problem}")));
            continue;
        }
        ui.line(&name.and(PLAIN, format!("  {} waiting, {} running", pool["waiting"], pool["running"])));
        let oldest = &pool["oldest"];
        if let Ok(since) = text(&oldest["since"]).parse() {
            let whose =
                format!("{}'s task {}, {}", text(&oldest["submitter"]), oldest["id"], text(&oldest["title"]));
            ui.say(format!("oldest: {}, since {}", one_line(&whose, 120), view::local_time(since)));
        }
        let row = |member: &Value| {
            vec![
                Line::plain(one_line(text(&member["name"]), 40)),
                Line::new(DIM, one_line(text(&member["key"]).get(..12).unwrap_or_default(), 12)),
                Line::plain(one_line(&describe(&member["lends"]), 200)),
                Line::new(WARN, if member["draining"] == true { "draining" } else { "" }),
            ]
        };
        ui.table(&["MEMBER", "KEY", "TAKES", ""], items(&pool["members"]).map(row).collect());
    }
}

fn paired(ui: &Ui, told: &Value) {
    ui.say(format!("keys that may send ops: {}", items(&told["paired"]).count()));
}

fn tasks(ui: &Ui, told: &Value) {
    let row = |task: &Value| {
        let cells = [
            &task["id"].to_string(),
            text(&task["state"]),
            text(&task["title"]),
            text(&task["branch"]),
            text(&task["reason"]),
        ];
        cells.map(|cell| Line::plain(one_line(cell, 200))).into()
    };
    ui.table(&[], items(told).map(row).collect());
}
