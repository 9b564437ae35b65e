//! Changes to a task that exists.

use midwatch_config::TaskOptions;
use midwatch_protocol::{Changes, MAX_PROMPT_BYTES, Spec, one_line};

use super::refusals::{check_text, differing_option};
use super::{Preparer, models, other_agent};
use crate::{Error, Result};

impl Preparer<'_> {
    /// Checks changes to an existing task as its first options were checked.
    pub fn changes(&mut self, spec: &Spec, options: TaskOptions, prompt: Option<String>) -> Result<Changes> {
        if spec.agent().is_some_and(|work| work.other_agent.is_some()) {
            other_agent::refuse_pretence(&options)?;
        }
        let (at, deadline) = self.start_and_deadline(&options)?;
        let TaskOptions { title, mut model, setup, verify, priority, budget, max_turns, timeout, .. } =
            options.clone();
        let changeable = TaskOptions {
            title,
            model: model.clone(),
            effort: options.effort,
            setup,
            verify,
            priority,
            budget,
            max_turns,
            timeout,
            at: options.at.clone(),
            deadline: options.deadline.clone(),
            ..Default::default()
        };
        if let Some(name) = differing_option(&options, &changeable) {
            return Err(Error::Input(format!(
                "--{name} is fixed when a task is added; add a new task to change it"
            )));
        }
        prompt.as_deref().map_or(Ok(()), |text| check_text("prompt", text, MAX_PROMPT_BYTES))?;
        if let Some(work) = spec.agent().filter(|_| model.is_some() || budget.is_some()) {
            let (.., settings) = self.place(&Some(spec.project.clone()))?;
            let rules =
                models::Rules { local_only: work.local_only, dollar_cap: budget.is_some(), mode: self.mode };
            let name = self.absolute_script(model.as_ref().unwrap_or(&work.model));
            let checked =
                self.models.check(self.home, &settings, &spec.project, &name, rules, &mut self.notes)?;
            model = model.map(|_| checked);
        }
        let TaskOptions { title, setup, verify, .. } = changeable;
        let title = title.map(|title| one_line(&title, 200));
        Ok(Changes {
            title,
            prompt,
            model,
            setup,
            verify,
            priority,
            at,
            deadline,
            budget,
            max_turns,
            timeout,
            effort: options.effort,
            ..Changes::default()
        })
    }
}
