use std::path::PathBuf;

use jiff::Timestamp;
use midwatch_config::Span;
use midwatch_crontab::{Schedule, zone};
use midwatch_protocol::{Op, RoutineOp, RunOutcome, Trigger};
use midwatch_queue::StoredRoutine;
use midwatch_supervisor::{
    CATCH_UP, Error, Mode, Preparer, Result, parse_time, run_now, schedule_of, zone_name,
};

use super::routines::{self, Job, Kind, Manage, Which};
use crate::context::Context;
use crate::exit::Exit;
use crate::ui::Line;

#[derive(clap::Args)]
pub struct Cron {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add a schedule and print its id
    Add {
        /// Five crontab fields, @daily and its kin, or "@every 90s"
        #[arg(index = 1, value_name = "EXPR")]
        expression: String,
        /// How late the newest missed slot may still run
        #[arg(long, value_name = "DURATION", default_value_t = CATCH_UP)]
        catch_up: Span,
        #[command(flatten)]
        job: Box<Job>,
    },
    /// Print the coming times of an expression
    Next {
        #[arg(value_name = "EXPR")]
        expression: String,
        /// The time zone [default: this machine's]
        #[arg(long, value_name = "ZONE")]
        tz: Option<String>,
        /// Start after this time [default: now]
        #[arg(long, value_name = "TIME")]
        from: Option<String>,
        /// How many to print
        #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(..=1_000_000))]
        count: u32,
    },
    /// Queue a run now and print its task's id
    Run(Which),
    #[command(flatten)]
    Manage(Manage),
}

impl Cron {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let ui = context.ui;
        match self.action {
            Action::Add { expression, catch_up, job } => {
                let draft =
                    job.draft(context, Trigger::Cron { expression: expression.trim().into(), catch_up })?;
                let stored = routines::add(
                    context,
                    Preparer::new(context.home, context.cwd()?, Mode::Queued, None),
                    draft,
                )?;
                if ui.wants_json() {
                    ui.json(&routines::as_json(&stored))
                } else {
                    ui.say(stored.id)
                }
                tell_next_runs(context, &stored)?;
            }
            Action::Next { expression, tz, from, count } => {
                let zone = zone(&zone_name(context.home, tz.as_deref())?).map_err(Error::input)?;
                let now = Timestamp::now().to_zoned_datetime(zone.clone());
                let from = from.map_or(Ok(now.timestamp()), |from| parse_time(&from, &now))?;
                let schedule = Schedule::parse(&expression, zone).map_err(Error::input)?;
                let times = schedule.after(from).take(count as usize).map(|slot| rfc3339(&schedule, slot));
                if ui.wants_json() {
                    ui.json(&times.collect::<Vec<_>>())
                } else {
                    times.for_each(|time| ui.say(time))
                }
            }
            Action::Run(which) => {
                let store = context.home.open_store()?;
                let run = run_now(context.home, &store, which.find(context, &store, Kind::Schedule)?)?;
                if ui.wants_json() {
                    ui.json(&run)
                } else {
                    run.task.into_iter().for_each(|id| ui.say(id))
                }
                match (run.outcome, run.note.unwrap_or_default()) {
                    (RunOutcome::Queued, _) => {}
                    (RunOutcome::Failed, why) => return Err(Error::Failed(why)),
                    (outcome, why) => ui.note(&format!("{outcome}: {why}")),
                }
            }
            Action::Manage(action) => return action.run(context, Kind::Schedule),
        }
        Ok(Exit::Success)
    }
}

fn rfc3339(schedule: &Schedule, slot: Timestamp) -> String {
    slot.display_with_offset(schedule.zone().to_offset(slot)).to_string()
}

fn tell_next_runs(context: &Context, stored: &StoredRoutine) -> Result<()> {
    let (Some(schedule), Some(first)) = (schedule_of(&stored.routine)?, stored.next_at) else {
        return Ok(());
    };
    let slots = || [first].into_iter().chain(schedule.after(first));
    let times: Vec<_> = slots().take(3).map(|slot| rfc3339(&schedule, slot)).collect();
    let (name, job) = (stored.routine.name.clone().unwrap_or_else(|| stored.label()), &stored.routine.job);
    let zone = job.tz.as_deref().unwrap_or_default();
    context.ui.progress(&Line::plain(format!("{name} next runs at {} ({zone})", times.join(", "))));
    if let Some(hours) = job.hours.filter(|hours| {
        !slots().take(2000).any(|slot| hours.contains(schedule.zone().to_datetime(slot).time()))
    }) {
        context.ui.note(&format!("none of its coming slots is within --hours {hours}"));
    }
    Ok(())
}

/// Brings the project's schedules into line with its settings, as far as those are trusted.
pub fn declare(context: &Context, project: PathBuf) -> Result<()> {
    let (home, has_a_queue) = (context.home, context.home.paths.database().exists());
    let declares = home.settings(Some(&project)).is_ok_and(|loaded| !loaded.settings.schedules.is_empty());
    if !declares && (!has_a_queue || home.open_store()?.declared_routines(&project)?.is_empty()) {
        return Ok(());
    }
    let mut preparer = Preparer::new(home, project.clone(), Mode::Queued, None);
    let routines = if declares { preparer.declared_routines()? } else { Vec::new() };
    let (env, notes) = preparer.finish_routines();
    let ids = context.client().apply(Op::Routine(RoutineOp::Declare { project, routines, env }))?;
    let store = home.open_store()?;
    ids.iter().try_for_each(|id| tell_next_runs(context, &store.routine(*id)?))?;
    match declares {
        true => routines::give_notes(context, &notes),
        false => context.ui.note("the project's schedules are removed"),
    }
    Ok(())
}
