//! Which models a task can use, and the one that writes its title.

use jiff::Timestamp;
use midwatch_agent::{self as agent};
use midwatch_config::HookEvent;
use midwatch_protocol::{Hold, Purpose, one_line};
use midwatch_providers::{Catalog, Model};
use midwatch_queue::Release;

use crate::Result;
use crate::prepare::TITLE_WIDTH;
use crate::worker::gate::Gate;

use super::AgentTask;

const TITLE_PROMPT: &str =
    "Write a title of at most eight words for this coding task. Reply with the title alone.";

impl AgentTask<'_> {
    /// The task's model and fallbacks, without those that lack a key; or why it cannot start at all.
    pub(super) fn usable_models(&self, catalog: &Catalog) -> Result<Result<Vec<Model>, Release>> {
        let (job, mut models, mut problems) = (self.job, Vec::new(), Vec::new());
        for name in [&self.work.model].into_iter().chain(&self.work.fallback) {
            match job.model(catalog, name) {
                Ok(model) => models.push(model),
                Err(problem) => problems.push((name, problem)),
            }
        }
        models.iter().flat_map(Model::secrets).for_each(|secret| job.mask.borrow_mut().add(secret));
        if let Some((_, problem)) = problems.first().filter(|_| models.is_empty()) {
            let hold = if problem.needs_key().is_some() { Hold::Key } else { Hold::Settings };
            let reason = job.masked(&format!("{problem}, then `{}`", job.resume_command()));
            return Ok(Err(Release::Park { hold, reason, until: None }));
        }
        for (name, problem) in problems {
            job.note(&format!("{name} is left out: {problem}"))?;
        }
        // Seen here, a hold costs no checkout and no setup.
        let holds =
            models.iter().map(|model| job.seat.store.provider_hold(model.provider_id(), Timestamp::now()));
        let holds: Option<Vec<_>> = holds.collect::<midwatch_queue::Result<_>>()?;
        let soonest =
            holds.and_then(|holds| holds.into_iter().min_by_key(|hold| hold.until.unwrap_or(Timestamp::MAX)));
        Ok(match soonest.filter(|_| !job.is_foreground()) {
            Some(hold) => Err(self.park_for(&hold)),
            None => Ok(models),
        })
    }

    /// A title is a nicety: whatever goes wrong, the one from the prompt stays.
    pub(super) async fn improve_title(&self, catalog: &Catalog<'_>, gate: &Gate<'_>) -> Result<()> {
        // No model may see a prompt before the hooks that can block it.
        let is_screened = self.settings.hooks.iter().any(|hook| hook.event == HookEvent::UserPromptSubmit);
        let Some(name) = self.settings.title_model.as_ref().filter(|_| self.work.untitled && !is_screened)
        else {
            return Ok(());
        };
        let (store, lease) = (self.job.seat.store, self.job.lease);
        // Marks the title as settled first, so that a crash does not buy it twice.
        store.note_title(lease, &self.job.task.title)?;
        let prompt = self.job.masked(&one_line(&self.work.prompt, 4000));
        let question =
            agent::Aside { purpose: Purpose::Title, system: TITLE_PROMPT, text: &prompt, max_output: 200 };
        if let Ok(mut model) = self.job.model(catalog, name)
            && let Ok(title) = question.ask_once(gate, &mut model).await
            && !title.trim().is_empty()
        {
            store.note_title(lease, &one_line(title.trim().trim_matches(['"', '.']), TITLE_WIDTH))?;
        }
        Ok(())
    }
}
