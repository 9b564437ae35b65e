//! From a routine to a task, or to the reason why there is none this time.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use midwatch_config::{Mask, stored_keys};
use midwatch_isolation::Exit;
use midwatch_protocol::{
    Attachment, NewTask, NoticeKind, Notification, Run, RunOutcome, Wanted, Work, last_lines, one_line,
    printable,
};

use super::{Firing, zone_of};
use crate::prepare::is_still_declared;
use crate::{Draft, Error, Mode, Preparer, Result, authority, block_on, ops, own_command};

/// Holds the event for a shell job and for `--if`.
const EVENT_VARIABLE: &str = "MIDWATCH_EVENT";
/// Linux allows a variable 128 KiB.
const MAX_EVENT_VARIABLE_BYTES: usize = 100 << 10;
const FIRST_BACKOFF: Duration = Duration::from_secs(300);

pub enum Attempt {
    /// With the event for a shell job's environment.
    Queue(Box<NewTask>, Option<String>),
    Skip(String),
    Fail(String),
}

impl Firing<'_> {
    /// When the allowed hours next begin, if they are not on now; and when they next end.
    pub(super) fn hours(&self) -> Result<(Option<Timestamp>, Option<Timestamp>)> {
        let Some(hours) = self.stored.routine.job.hours.filter(|hours| hours.from != hours.to) else {
            return Ok((None, None));
        };
        let here = self.now.to_zoned_datetime(zone_of(&self.stored.routine)?);
        let next = |time: jiff::civil::Time| crate::parse_time(&time.strftime("%H:%M").to_string(), &here);
        Ok((Some(next(hours.from)?).filter(|_| !hours.contains(here.time())), Some(next(hours.to)?)))
    }

    /// From the second failure in a row, each doubles the time that it is left alone.
    pub(super) fn backing_off_until(&self) -> Option<Timestamp> {
        let doublings = self.stored.failures.checked_sub(2)?.min(8);
        Some(self.stored.failed_at? + FIRST_BACKOFF * (1 << doublings)).filter(|until| *until > self.now)
    }

    pub(super) fn overlap(&self) -> midwatch_queue::Result<Option<String>> {
        let going = self.store.last_run(self.stored.id)?.filter(|task| !task.state.has_ended());
        Ok(going.map(|task| format!("its last run, task {}, is still {}", task.id, task.state)))
    }

    /// Like `attempt`, for a run that nobody asked for just now.
    pub(super) fn attempt_unattended(&self, event: Option<&str>) -> Result<Attempt> {
        if self.stored.routine.job.on_mains && crate::power::is_on_battery() {
            return Ok(Attempt::Skip("the machine is on battery".into()));
        }
        let mut attempt = self.attempt(event)?;
        // A busy queue must not carry its start out of the allowed hours.
        if let Attempt::Queue(task, _) = &mut attempt {
            task.deadline = task.deadline.into_iter().chain(self.hours()?.1).min();
        }
        Ok(attempt)
    }

    pub(super) fn attempt(&self, event: Option<&str>) -> Result<Attempt> {
        if let Some(why) = self.overlap()? {
            return Ok(Attempt::Skip(why));
        }
        if let Some((budget, _)) =
            self.store.routine_cap(self.stored.id, self.now)?.filter(|(budget, spent)| spent >= budget)
        {
            return Ok(Attempt::Skip(format!("its --job-budget of {budget} is used up")));
        }
        match self.prepare(event.map(|text| self.masked(&printable(text)))) {
            Err(Error::Store(error)) if !error.is_refusal() => Err(error.into()),
            Err(error) => Ok(Attempt::Fail(self.masked(&error.to_string()))),
            attempt => attempt,
        }
    }

    pub(super) fn masked(&self, text: &str) -> String {
        let mut mask = Mask::default();
        self.secrets.key_like_values().for_each(|value| mask.add(value));
        stored_keys(&self.home.paths).iter().for_each(|key| mask.add(key.expose()));
        mask.apply(text).into_owned()
    }

    fn prepare(&self, event: Option<String>) -> Result<Attempt> {
        let routine = &self.stored.routine;
        if let Some((declared, name)) = routine.declared.as_ref().zip(routine.name.as_ref())
            && !is_still_declared(&self.home, &routine.project, name, declared)?
        {
            let project = routine.project.display();
            return Err(Error::Input(format!(
                "the settings of {project} changed or are not trusted; run `midwatch trust` there"
            )));
        }
        let data = |source: &str, text| Attachment { source: source.into(), text };
        let variable =
            event.as_ref().map(|text| text[..text.floor_char_boundary(MAX_EVENT_VARIABLE_BYTES)].to_owned());
        let mut attachments =
            Vec::from_iter(event.map(|text| data("the event that set this task off", text)));
        if let Some(line) = &routine.job.condition {
            let mut env = self.home.env.clone();
            env.0.extend(variable.clone().map(|text| (EVENT_VARIABLE.into(), text)));
            let dir = routine.options.repo.as_ref().map_or(&routine.dir, |_| &routine.project);
            let output = block_on(own_command::run(line, dir, env))??;
            let text = self.masked(&output.text);
            match output.exit {
                Exit::Code(0) if text.trim().is_empty() => {}
                Exit::Code(0) => attachments.push(data("what the check before this task printed", text)),
                Exit::Code(1..=125) => {
                    return Ok(Attempt::Skip(format!("--if found nothing to do ({})", output.exit)));
                }
                exit => {
                    return Err(Error::Input(format!(
                        "--if did not run ({exit}): {}",
                        one_line(last_lines(&text, 2), 300)
                    )));
                }
            }
        }
        let mut task = self.new_task()?;
        let Work::Agent(work) = &mut task.spec.work else { return Ok(Attempt::Queue(task.into(), variable)) };
        if let Some(last) = self.store.last_run(self.stored.id)? {
            let discreet = !work.local_only && self.store.spec(last.id)?.is_local_only();
            attachments.push(data("the previous run of this job", self.store.account_of(last.id, discreet)?));
        }
        work.attachments = attachments;
        Ok(Attempt::Queue(task.into(), None))
    }

    fn new_task(&self) -> Result<NewTask> {
        let routine = &self.stored.routine;
        match (routine.wanted.clone(), self.stored.parent) {
            (Some(Wanted::Prompt(prompt)), Some(parent)) => {
                let spec = self.store.spec(parent)?;
                let checkout = authority::fresh_checkout(&spec, &self.home.env)?;
                Ok(authority::child_task(&self.store.task_even_if_removed(parent)?, &spec, prompt, checkout))
            }
            (Some(wanted), _) => {
                let mut preparer = Preparer::new(&self.home, routine.dir.clone(), Mode::Queued, None);
                preparer.cap_in_dollars(&routine.job);
                let draft = Draft { wanted, options: routine.options.clone(), attachments: Vec::new() };
                let task = preparer.task(draft, &HashMap::new())?;
                preparer.finish(Vec::new()).map(|_| task)
            }
            (None, _) => Err(Error::input("an inbox has no task of its own; drop a file into it")),
        }
    }

    /// Queues the task if there is one, and writes the line of history, within the caller's transaction.
    pub(super) fn record(
        &self,
        attempt: Attempt,
        key: Option<&str>,
        at: Timestamp,
        chain: u32,
        note: Option<String>,
    ) -> midwatch_queue::Result<Run> {
        let (outcome, task, note) = match (attempt, self.overlap()?) {
            (Attempt::Skip(why), _) | (Attempt::Queue(..), Some(why)) => {
                (RunOutcome::Skipped, None, Some(why))
            }
            (Attempt::Fail(why), _) => (RunOutcome::Failed, None, Some(why)),
            (Attempt::Queue(task, event), None) => {
                let extra = event.into_iter().map(|text| (EVENT_VARIABLE, text)).collect();
                match ops::submit_for(self.store, &self.stored, &[*task], None, extra, chain, self.now) {
                    Ok(ids) => (RunOutcome::Queued, ids.first().copied(), note),
                    Err(error) if error.is_refusal() => (RunOutcome::Failed, None, Some(error.to_string())),
                    Err(error) => return Err(error),
                }
            }
        };
        let run = Run { at, outcome, task, note };
        self.store.record_run(self.stored.id, key, &run)?;
        if outcome == RunOutcome::Failed {
            self.tell_of_failure("could not queue its task", run.note.clone().unwrap_or_default())?;
            self.store.note_routine_failure(self.stored.id, self.now)?;
        }
        Ok(run)
    }

    pub(super) fn tell_of_failure(&self, what: &str, body: String) -> midwatch_queue::Result<()> {
        let routine = &self.stored.routine;
        // An inbox file may itself ask for local-only, and settings that cannot be read may too.
        let by_settings = || {
            self.home
                .settings(Some(&routine.project))
                .map_or(true, |loaded| loaded.settings.defaults.local_only == Some(true))
        };
        let local_only =
            routine.options.local_only == Some(true) || routine.wanted.is_none() || by_settings();
        let title = format!("{} {what}", self.stored.label());
        self.store
            .notify(&Notification { kind: NoticeKind::Failed, task: None, title, body, local_only }, self.now)
    }
}
