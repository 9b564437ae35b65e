//! A task's dealings with memory: what it is told at its start, and the note that it leaves.
//! Whatever goes wrong here is noted in the journal, and the task goes on.

use std::rc::Rc;

use jiff::Timestamp;
use midwatch_agent::Brief;
use midwatch_config::{Settings, Style};
use midwatch_memory::taste::Signal;
use midwatch_memory::{Briefing, Memory, Scope, style_in};
use midwatch_protocol::{AgentWork, Place};
use midwatch_queue::Release;
use tokio::task::{JoinHandle, spawn_blocking};

use super::job::Job;
use crate::Result;
use crate::memory::{scope_of, write_run_note};

type Hints = Vec<midwatch_memory::Result<Option<String>>>;

pub struct Recall<'a> {
    job: &'a Job<'a>,
    briefing: Option<Briefing>,
    hints: Option<JoinHandle<Hints>>,
}

fn open(job: &Job<'_>, settings: &Settings) -> midwatch_memory::Result<Memory> {
    Memory::new(&job.seat.home.paths, &settings.memory.exclude, job.mask.borrow().clone())
}

impl<'a> Recall<'a> {
    /// Looks things up on another thread, while the checkout and the sandbox are made.
    pub fn begin(job: &'a Job<'a>, work: &AgentWork, settings: &Settings) -> Result<Self> {
        let nothing = Self { job, briefing: None, hints: None };
        // The journal of a task that can move between machines is read on all of them.
        if !settings.memory.enabled || job.spec.place != Place::Here {
            return Ok(nothing);
        }
        let memory = match open(job, settings) {
            Ok(memory) => memory,
            Err(error) => {
                return Ok(job.note(&format!("it works without memory: {error}")).map(|()| nothing)?);
            }
        };
        let briefing = Briefing {
            memory,
            scope: Scope::of(&job.spec.project, work.local_only),
            task: job.id(),
            prompt: work.prompt.clone(),
            has_taste: settings.memory.taste,
            clock: Timestamp::now,
        };
        let (own, is_foreign) = (briefing.clone(), work.foreign);
        // Another agent's program is told everything afresh at each run, and no record is kept to reward a style by.
        let is_ours = work.other_agent.is_none();
        let style = match work.style.unwrap_or(Style::Auto) {
            Style::Auto if work.read_only || !is_ours => Style::Off,
            style => style,
        };
        let look_up = move || match is_foreign {
            true => vec![own.taste_in_reviews()],
            false => vec![own.notes(), own.preferences(), own.style(style)],
        };
        // They go into the first message alone, which a resumed task has in its journal.
        let hints = (job.task.turns == 0 || !is_ours).then(|| spawn_blocking(look_up));
        Ok(Self { briefing: (!is_foreign).then_some(briefing), hints, job })
    }

    pub async fn add_to(self, brief: &mut Brief) -> Result<()> {
        self.briefing.into_iter().for_each(|briefing| Rc::new(briefing).equip(brief));
        let Some(hints) = self.hints else { return Ok(()) };
        for hint in hints.await.unwrap_or_default() {
            match hint {
                Ok(hint) => brief.hints.extend(hint),
                Err(error) => self.job.note(&format!("a part of memory is left out: {error}"))?,
            }
        }
        Ok(())
    }
}

pub fn leave_note(
    job: &Job<'_>,
    settings: &Settings,
    release: &Release,
    verified: Option<bool>,
) -> Result<()> {
    let (Release::End(conclusion), Some(scope), true) =
        (release, scope_of(&job.spec), settings.memory.enabled)
    else {
        return Ok(());
    };
    let (store, id) = (job.seat.store, job.id());
    let write = || {
        let memory = open(job, settings)?;
        write_run_note(
            &memory,
            store,
            &scope,
            id,
            &format!("ended as {}; not reviewed.", conclusion.outcome),
        )?;
        if let Some(passed) = verified.filter(|_| settings.memory.taste) {
            let style = store.first_message(id)?.as_deref().and_then(style_in);
            memory.hear(&scope, &Signal::Verified { passed }, Some(id), style, Timestamp::now())?;
        }
        Result::<_>::Ok(())
    };
    write().or_else(|error| Ok(job.note(&format!("it left no note: {error}"))?))
}
