//! Checking a schedule or a rule when it is added, by preparing a run that is not queued.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use jiff::tz::{Offset, TimeZone};
use midwatch_config::{JobOptions, Span, TaskOptions, create_private_dir, digest};
use midwatch_crontab::zone;
use midwatch_isolation::Repository;
use midwatch_protocol::{Cause, Routine, Trigger, Wanted};

use super::formats::{Fields, Problem, to_json};
use super::{Draft, MAX_COMMAND_BYTES, Preparer, check_text, glob};
use crate::{Error, Home, Result, routines};

pub const CATCH_UP: Span = Span::seconds(24 * 3600);

/// A routine as it was asked for.
pub struct RoutineDraft {
    pub name: Option<String>,
    pub trigger: Trigger,
    pub wanted: Option<Wanted>,
    pub options: TaskOptions,
    pub job: JobOptions,
}

/// The zone that is named, or else this machine's, by a name that can be stored.
pub fn zone_name(home: &Home, named: Option<&str>) -> Result<String> {
    if let Some(name) = named {
        return Ok(zone(name).map_err(Error::input)?.iana_name().unwrap_or(name).into());
    }
    let here = TimeZone::system();
    let is_utc = [0, 180 * 86_400]
        .iter()
        .all(|ahead| here.to_offset(jiff::Timestamp::now() + Span::seconds(*ahead).0) == Offset::UTC);
    let name =
        here.iana_name().or(home.env.get("TZ").filter(|name| zone(name).is_ok())).or(is_utc.then_some("UTC"));
    Ok(name.ok_or_else(|| Error::input("this machine's time zone has no name; pass one with --tz"))?.into())
}

fn is_a_fixed_moment(time: &str) -> bool {
    let from = |now: jiff::Timestamp| super::parse_time(time, &now.to_zoned_datetime(TimeZone::UTC)).ok();
    from(jiff::Timestamp::UNIX_EPOCH).is_some_and(|then| Some(then) == from(jiff::Timestamp::now()))
}

/// Names go into URLs and paths, and must not be taken for ids.
fn check_name(name: &str) -> Result<()> {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if plain && name.len() <= 64 && name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        return Ok(());
    }
    Err(Error::Input(format!(
        "`{name}` cannot be a name; use up to 64 letters, digits, - and _, with a letter first"
    )))
}

impl Preparer<'_> {
    pub fn routine(&mut self, draft: RoutineDraft) -> Result<Routine> {
        let RoutineDraft { name, trigger, wanted, mut options, mut job } = draft;
        name.as_deref().map_or(Ok(()), check_name)?;
        job.condition
            .as_deref()
            .map_or(Ok(()), |line| check_text("--if command", line, MAX_COMMAND_BYTES))?;
        if options.key.is_some() {
            return Err(Error::input("with --key every run would be the same task; --name names the job"));
        }
        if let Some(deadline) = options.deadline.as_deref().filter(|time| is_a_fixed_moment(time)) {
            return Err(Error::Input(format!(
                "every run after {deadline} would be too late; give --deadline a time of day or a duration"
            )));
        }
        if job.tz.is_some() || job.hours.is_some() || trigger.cause().is_none() {
            job.tz = Some(zone_name(self.home, job.tz.as_deref())?);
        }
        let has_own_start =
            options.base.is_some() || options.in_place.is_some() || options.with_changes.is_some();
        if matches!(wanted, Some(Wanted::Prompt(_))) && !has_own_start {
            match trigger.cause() {
                Some(Cause::Changed { .. }) => options.with_changes = Some(true),
                Some(Cause::Commit { branch, .. }) => options.base = Some(branch.clone()),
                _ => {}
            }
        }
        let project = self.place(&options.repo)?.1;
        let mut routine =
            Routine { name, trigger, wanted, options, job, dir: self.cwd.clone(), project, declared: None };
        routines::schedule_of(&routine)?;
        let Some(wanted) = routine.wanted.clone() else { return Ok(routine) };
        self.cap_in_dollars(&routine.job);
        let draft = Draft { wanted, options: routine.options.clone(), attachments: Vec::new() };
        let spec = self.task(draft, &HashMap::new())?.spec;
        // Later runs follow this branch, whichever the user has checked out by then.
        if let Some(checkout) = spec.checkout().filter(|_| routine.options.with_changes != Some(true)) {
            routine.options.base = routine.options.base.take().or(checkout.target.clone());
        }
        if let Some(work) = spec.agent() {
            let settings = self.place(&routine.options.repo)?.2;
            let source =
                self.home.catalog(&settings).resolve(&work.model).ok().and_then(|model| model.key_source);
            let lost = source.map(|source| crate::keys_lost_at_reboot(self.home, &settings, Some(&source)));
            self.notes.extend(lost.unwrap_or_default());
        }
        Ok(routine)
    }

    /// A job's budget is in dollars, so like a batch's it rules out a model with no price.
    pub(crate) fn cap_in_dollars(&mut self, job: &JobOptions) {
        self.has_job_budget = job.job_budget.is_some();
    }

    pub fn on_change(&mut self, pattern: String, repo: &Option<PathBuf>) -> Result<Cause> {
        let under = self.place(repo)?.0;
        let is_folder = pattern.ends_with('/') || under.join(&pattern).is_dir();
        let pattern = if is_folder { format!("{}/**", pattern.trim_end_matches('/')) } else { pattern };
        glob(&pattern)?;
        Ok(Cause::Changed { glob: pattern, under })
    }

    pub fn on_commit(&mut self, branch: String, repo: &Option<PathBuf>) -> Result<Cause> {
        let repository =
            Repository::discover(&self.place(repo)?.0, &self.home.env.0).map_err(Error::input)?;
        let since = repository.resolve(&format!("refs/heads/{branch}")).map_err(Error::input)?;
        Ok(Cause::Commit { branch, git_dir: repository.common_dir().into(), since })
    }

    /// Also returns the token, of which only a digest is kept.
    pub fn on_webhook(name: String) -> Result<(Cause, String)> {
        check_name(&name)?;
        let mut random = [0; 32];
        getrandom::fill(&mut random)
            .map_err(|error| Error::Failed(format!("cannot make a token: {error}")))?;
        let token = digest(random);
        Ok((Cause::Webhook { name, token_digest: digest(&token) }, token))
    }

    /// The folder lies beside the settings, where no task can write: a file in it can run any command.
    pub fn on_inbox(&self, name: &str) -> Result<Cause> {
        check_name(name)?;
        let folder = self.home.paths.config.join("inbox").join(name);
        create_private_dir(&folder)?;
        Ok(Cause::Inbox { folder })
    }

    /// The schedules in this project's settings, which are there only while it is trusted.
    pub fn declared_routines(&mut self) -> Result<Vec<Routine>> {
        let (_, project, settings) = self.place(&None)?;
        let declare = |(name, table): (&String, &toml::Table)| {
            let draft = read_declared(name, table).map_err(|problem| Error::Input(problem.text));
            let routine = draft.and_then(|draft| self.routine(draft));
            let routine = routine.map_err(|error| Error::Input(format!("[schedules.{name}]: {error}")))?;
            Ok(Routine { declared: Some(digest(table.to_string())), project: project.clone(), ..routine })
        };
        settings.schedules.iter().map(declare).collect()
    }
}

/// Whether the project's trusted settings still hold this very schedule.
pub fn is_still_declared(home: &Home, project: &Path, name: &str, declared: &str) -> Result<bool> {
    let settings = home.settings(Some(project))?.settings;
    Ok(settings.schedules.get(name).is_some_and(|table| digest(table.to_string()) == declared))
}

fn read_declared(name: &str, table: &toml::Table) -> Result<RoutineDraft, Problem> {
    let mut fields = Fields::on_one_line(0, table.iter().map(|(key, value)| (key.clone(), to_json(value))))?;
    let (expression, catch_up) = (fields.text("cron")?, fields.take("catch_up")?.unwrap_or(CATCH_UP));
    let (wanted, job) = (fields.wanted(), fields.part()?);
    let options = fields.options(&[
        "cron",
        "catch_up",
        "hours",
        "on_mains",
        "job_budget",
        "job_window",
        "pause_after",
    ])?;
    let expression = expression.ok_or(Problem::at(0, "it needs `cron`, such as cron = \"0 2 * * *\""))?;
    Ok(RoutineDraft {
        name: Some(name.into()),
        trigger: Trigger::Cron { expression, catch_up },
        wanted: Some(wanted?),
        options,
        job,
    })
}
