use midwatch_protocol::{Op, State};
use midwatch_supervisor::{Result, Service, keys_lost_at_reboot, lingering_note};
use serde_json::json;

use crate::context::Context;
use crate::exit::Exit;

#[derive(clap::Args)]
pub struct Daemon {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start the supervisor, and return once it is ready
    Start,
    /// Stop the supervisor. Running tasks finish; queued ones stay queued
    Stop,
    /// Say whether the supervisor is running. This starts nothing
    Status,
    /// Have systemd, launchd or Task Scheduler start the supervisor when you log in
    Install {
        /// Print the service's file, and install nothing
        #[arg(long)]
        print: bool,
    },
    /// Undo `install`
    Uninstall,
}

impl Daemon {
    pub fn run(self, context: &Context) -> Result<Exit> {
        match self.action {
            Action::Start => drop(context.client().start()?),
            Action::Stop if context.ui.wants_json() => drop(context.client().stop()?),
            Action::Stop => {
                let was_running = context.client().stop()?;
                context.ui.say(if was_running { "stopped" } else { "not running" });
                return Ok(Exit::Success);
            }
            Action::Status => {}
            Action::Install { print: true } => {
                context.ui.text(&Service::of(context.home)?.text);
                return Ok(Exit::Success);
            }
            Action::Install { print: false } => return set_service(context, true),
            Action::Uninstall => return set_service(context, false),
        }
        report(context)
    }
}

fn set_service(context: &Context, wanted: bool) -> Result<Exit> {
    let (home, ui, service) = (context.home, context.ui, Service::of(context.home)?);
    let file = service.file.display();
    if wanted {
        let lost_keys = keys_lost_at_reboot(home, &context.settings()?.settings, None);
        service.install(home)?;
        ui.note(&format!("installed {file}; the supervisor now starts when you log in"));
        lingering_note(home).into_iter().chain(lost_keys).for_each(|note| ui.note(&note));
    } else if service.is_installed() {
        service.uninstall(home)?;
        ui.note(&format!("removed {file}; `midwatch daemon stop` ends a supervisor that is running"));
    } else {
        ui.note("no service is installed");
    }
    if ui.wants_json() {
        ui.json(&json!({ "file": service.file, "installed": wanted }));
    }
    Ok(Exit::Success)
}

fn report(context: &Context) -> Result<Exit> {
    let (ui, status) = (context.ui, context.client().status()?);
    // Stopping must work whatever state the database is in.
    let counts = context
        .home
        .open_store_unexplained()
        .ok()
        .and_then(|store| store.count_by_state().ok())
        .unwrap_or_default();
    if ui.wants_json() {
        let mut report = status.as_ref().map_or(json!({ "pid": null }), |status| json!(status));
        report["running"] = status.is_some().into();
        report["tasks"] = counts.iter().map(|(state, count)| (state.as_str(), *count)).collect();
        ui.json(&report);
        return Ok(Exit::Success);
    }
    match &status {
        Some(status) => ui.say(format!(
            "running as process {}, with {} of {} workers busy",
            status.pid, status.busy, status.workers
        )),
        None => ui.say("not running"),
    }
    let unfinished: Vec<_> = counts
        .iter()
        .filter(|(state, _)| !state.has_ended())
        .map(|(state, count)| format!("{count} {state}"))
        .collect();
    if !unfinished.is_empty() {
        ui.say(format!("tasks: {}", unfinished.join(", ")));
    }
    match status {
        Some(status) => status
            .paused
            .map(|why| format!("paused {why}"))
            .into_iter()
            .chain(status.warnings)
            .for_each(|text| ui.note(&text)),
        None if counts.iter().any(|(state, _)| *state == State::InProgress) => {
            ui.note("tasks in progress finish by themselves; `midwatch stop ID` ends one");
        }
        None => {}
    }
    Ok(Exit::Success)
}

#[derive(clap::Args)]
pub struct Pause;

impl Pause {
    pub fn run(self, context: &Context) -> Result<Exit> {
        context.client().apply(Op::Pause)?;
        context.ui.note("paused; running tasks finish, and `midwatch resume` starts the rest");
        if context.ui.wants_json() { report(context) } else { Ok(Exit::Success) }
    }
}

#[derive(clap::Args)]
pub struct Resume;

impl Resume {
    pub fn run(self, context: &Context) -> Result<Exit> {
        context.client().apply(Op::Resume)?;
        super::wait::mention_a_pause(context)?;
        if context.ui.wants_json() { report(context) } else { Ok(Exit::Success) }
    }
}
