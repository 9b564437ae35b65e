use midwatch_config::{Span, Terms};
use midwatch_protocol::{PeerOp, Profile, one_line};
use midwatch_supervisor::{Error, Result};
use serde_json::Value;

use crate::context::Context;
use crate::exit::Exit;
use crate::ui::{BAD, BOLD, DIM, GOOD, Line, PLAIN, Ui, WARN};
use crate::view;

#[derive(clap::Args)]
pub struct Peer {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Args)]
struct Introduction {
    /// What teammates call this machine [default: its host name]
    #[arg(long)]
    name: Option<String>,
    /// A few words on what it is for
    #[arg(long)]
    role: Option<String>,
    /// Where to listen [default: 0.0.0.0:7468]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Turn the mesh on, or change this machine's name or role
    Share {
        #[command(flatten)]
        introduction: Introduction,
        /// The name of the team that this machine founds [default: NAME-team]
        #[arg(long)]
        team: Option<String>,
    },
    /// Print a code that lets one machine join the team
    Invite {
        /// How long the code works
        #[arg(long, value_name = "DURATION", default_value = "10m")]
        expires: Span,
    },
    /// Turn the mesh on, and join a team with a code
    Join {
        code: String,
        /// The inviter's address, when it cannot be discovered
        #[arg(long, value_name = "ADDR")]
        address: Option<String>,
        #[command(flatten)]
        introduction: Introduction,
    },
    /// List the team's machines, and others in sight
    List,
    /// Show this machine's part in the mesh
    Status,
    /// Check that a member answers
    Ping { name: String },
    /// Let teammates' tasks run here, in the sandbox; this replaces earlier terms
    Lend {
        #[command(flatten)]
        terms: Terms,
        /// Only for these members [default: the whole team]
        #[arg(long = "for", value_name = "NAME", value_delimiter = ',')]
        members: Vec<String>,
    },
    /// Take this machine back at once; teammates' tasks move on
    Reclaim,
    /// Send a member a message, which waits if it is offline
    Send { name: String, text: String },
    /// Send every member a message
    Broadcast { text: String },
    /// Print the unread messages
    Inbox {
        /// The ones already read too
        #[arg(long)]
        all: bool,
    },
    /// Remove a member from the team for good
    Revoke { name: String },
    /// Turn the mesh off, and stay a member
    Disconnect,
    /// Leave the team, and discard this machine's key
    Leave,
}

impl Introduction {
    fn profile(self, team: Option<String>) -> Profile {
        Profile { name: self.name, role: self.role, listen: self.listen, team }
    }
}

impl Peer {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let is_list = matches!(self.action, Action::List);
        let (op, show): (_, fn(&Ui, &Value)) = match self.action {
            Action::Share { introduction, team } => (PeerOp::Share(introduction.profile(team)), status),
            Action::Invite { expires } => (PeerOp::Invite(expires), invitation),
            Action::Join { code, address, introduction } => {
                (PeerOp::Join { code, address, profile: introduction.profile(None) }, status)
            }
            Action::List => (PeerOp::Status, list),
            Action::Status => (PeerOp::Status, status),
            Action::Ping { name } => (PeerOp::Ping(name), |ui, told| {
                ui.say(format!("{} answered in {} ms", text(&told["name"]), told["milliseconds"]))
            }),
            Action::Lend { terms, members } => {
                (PeerOp::Lend { terms: settled(context, terms)?, members }, status)
            }
            Action::Reclaim => (PeerOp::Reclaim, status),
            Action::Send { name, text } => {
                (PeerOp::Send { to: Some(name), text: context.text_argument(text)? }, deliveries)
            }
            Action::Broadcast { text } => {
                (PeerOp::Send { to: None, text: context.text_argument(text)? }, deliveries)
            }
            Action::Inbox { all } => (PeerOp::Inbox { all }, inbox),
            Action::Revoke { name } => (PeerOp::Revoke(name), revocation),
            Action::Disconnect => (PeerOp::Disconnect, status),
            Action::Leave => (PeerOp::Leave, status),
        };
        let told = context.client().peer(context.home.person(), op)?;
        match context.ui.wants_json() {
            true => context.ui.json(if is_list { &told["peers"] } else { &told }),
            false => show(context.ui, &told),
        }
        items(&told["troubles"]).for_each(|trouble| context.ui.note(text(trouble)));
        Ok(Exit::Success)
    }
}

/// The supervisor is in another folder, so paths are made whole here.
pub fn settled(context: &Context, mut terms: Terms) -> Result<Terms> {
    if cfg!(windows) && terms.when_idle.is_some() {
        return Err(Error::input("--when-idle cannot be checked on Windows; use --hours"));
    }
    for folder in &mut terms.read {
        let real = dunce::canonicalize(&folder).ok().filter(|real| real.is_dir());
        *folder = real.ok_or_else(|| {
            Error::Input(format!("--read {} is not a folder; name one that exists", folder.display()))
        })?;
    }
    for model in &mut terms.models {
        if let Some(file) = model.strip_prefix("script/") {
            *model = format!("script/{}", context.cwd()?.join(file).display());
        }
    }
    Ok(terms)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn joined(value: &Value) -> String {
    items(value).map(text).collect::<Vec<_>>().join(", ")
}

/// Terms, or the part of them that a lender tells others.
pub fn describe(terms: &Value) -> String {
    let slots = terms["slots"].as_u64().unwrap_or(0);
    let listed = |name: &str| {
        Some(joined(&terms[name])).filter(|list| !list.is_empty()).map(|list| format!("{name} {list}"))
    };
    let parts = [
        Some(format!("{slots} slot{}", if slots == 1 { "" } else { "s" })),
        listed("for"),
        listed("labels"),
        listed("models"),
        terms["network"]
            .as_str()
            .filter(|network| *network != "off")
            .map(|network| format!("network {network}")),
        terms["budget"].as_f64().map(|budget| {
            format!("${:.2} of ${budget:.2} spent today", terms["spent_today"].as_f64().unwrap_or(0.0))
        }),
        (terms["pays"] == true).then(|| "pays for model calls".into()),
        terms["guests"].as_u64().map(|guests| format!("{guests} running")),
        terms["closed"].as_str().map(|why| format!("none for now: {why}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn status(ui: &Ui, told: &Value) {
    if told["on"] != true {
        return ui.say("the mesh is off; `midwatch peer share` turns it on");
    }
    let others = items(&told["peers"]).filter(|peer| peer["joined"] == true).count();
    let (name, team, addresses) = (text(&told["name"]), text(&told["team"]), joined(&told["addresses"]));
    ui.say(format!(
        "this is {name} at {addresses}, in {team} with {others} other{}",
        if others == 1 { "" } else { "s" }
    ));
    match &told["lending"] {
        Value::Null if others == 0 => ui.say("`midwatch peer invite` makes a code for a teammate"),
        Value::Null => ui.say("it is not lent; `midwatch peer lend` lets teammates' tasks run here"),
        lending => ui.say(format!("it is lent: {}", describe(lending))),
    }
}

fn list(ui: &Ui, told: &Value) {
    let row = |peer: &Value| {
        let style = match text(&peer["state"]) {
            "active" => GOOD,
            "offline" => BAD,
            _ => DIM,
        };
        let lends = if peer["lends"].is_null() { String::new() } else { describe(&peer["lends"]) };
        vec![
            Line::plain(text(&peer["name"])),
            Line::new(style, text(&peer["state"])),
            Line::new(DIM, text(&peer["id"]).get(..12).unwrap_or_default()),
            Line::plain(text(&peer["addresses"][0])),
            Line::plain(text(&peer["role"])),
            Line::plain(one_line(&lends, 200)),
            Line::new(WARN, one_line(text(&peer["problem"]), 200)),
        ]
    };
    match items(&told["peers"]).map(row).collect::<Vec<_>>() {
        _ if told["on"] != true => ui.note("the mesh is off; `midwatch peer share` turns it on"),
        rows if rows.is_empty() => ui.note("no other machine is in sight"),
        rows => ui.table(&["NAME", "STATE", "ID", "ADDRESS", "ROLE", "LENDS", ""], rows),
    }
}

fn invitation(ui: &Ui, told: &Value) {
    ui.say(text(&told["code"]));
    ui.note(&format!("on the other machine, run `midwatch peer join CODE` within {}", text(&told["lasts"])));
}

fn deliveries(ui: &Ui, told: &Value) {
    for one in items(told) {
        ui.say(match one["problem"].as_str() {
            None => format!("delivered to {}", text(&one["to"])),
            Some(problem) => format!("kept for {} until it can be reached ({problem})", text(&one["to"])),
        });
    }
}

fn inbox(ui: &Ui, told: &Value) {
    if items(told).next().is_none() {
        ui.note("no unread messages");
    }
    for letter in items(told) {
        let at = text(&letter["at"]).parse().map(view::local_time).unwrap_or_default();
        ui.line(
            &Line::new(BOLD, text(&letter["from"]))
                .and(DIM, format!("  {}, {at}", one_line(text(&letter["author"]), 40))),
        );
        ui.line(&Line::new(PLAIN, text(&letter["text"]).trim_end()).with_margin(&Line::plain("  ")));
    }
}

fn revocation(ui: &Ui, told: &Value) {
    ui.say("revoked");
    let late = joined(&told["not_told_yet"]);
    if !late.is_empty() {
        ui.note(&format!("out of reach, and told as soon as any member reaches them: {late}"));
    }
}
