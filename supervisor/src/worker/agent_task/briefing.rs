//! What the agent is given: the prompt, rules and tools.

use jiff::ZonedDateTime;
use midwatch_agent::{self as agent, Attachment, Brief, Library, Rules};
use midwatch_config::{Hook, Permissions, Settings};
use midwatch_protocol::{AgentWork, Event, TaskId};
use midwatch_queue::Store;

use crate::remote::peer_tools;
use crate::worker::task_tools::Desk;
use crate::{Error, Result};

use super::AgentTask;

impl AgentTask<'_> {
    pub(super) fn brief(&self) -> Result<Brief> {
        let (job, work, store) = (self.job, self.work, self.job.seat.store);
        let given = work.attachments.iter().cloned().chain(results_of_dependencies(store, job.id())?);
        let attachments = given.map(|given| Attachment { source: given.source, text: given.text }).collect();
        let permissions = binding_rules(work, self.settings);
        Ok(Brief {
            prompt: match &work.output_schema {
                Some(schema) => format!(
                    "{}\n\nYour final reply must be JSON alone, matching this schema:\n{schema}",
                    work.prompt
                ),
                None => work.prompt.clone(),
            },
            foreign: work.foreign,
            attachments,
            verify: work.verify.clone(),
            read_only: work.read_only,
            network: if work.unconfined { midwatch_protocol::Network::On } else { work.network.clone() },
            today: ZonedDateTime::now().date().to_string(),
            effort: work.effort,
            cache_key: format!("midwatch-{}-{:x}", job.id(), job.task.created_at.as_millisecond()),
            rules: Rules::parse(&permissions).map_err(Error::input)?,
            mask: job.mask.borrow().clone(),
            ..Brief::default()
        })
    }

    pub(super) fn equipped_brief(&self, desk: &std::rc::Rc<Desk>, library: Library) -> Result<Brief> {
        let (job, mut brief) = (self.job, self.brief()?);
        // A guest, or one that reads a stranger's work, gets no say in the queue or the team.
        if job.spec.guest().is_none() && !self.work.foreign {
            brief.extra_tools = desk.tools();
            if self.settings.hooks.iter().any(Hook::keeps_tasks_here) {
                brief.extra_tools.retain(|tool| tool.spec().name != "peer_run");
            }
            brief
                .extra_tools
                .extend(peer_tools(job.seat.home, job.id()).into_iter().filter(|_| !self.work.local_only));
        }
        crate::worker::equipment::equip(&mut brief, job, self.work, self.settings, self.workspace.policy());
        library
            .problems
            .iter()
            .chain(&self.settings.plugin_problems)
            .try_for_each(|problem| job.note(problem))?;
        agent::extend(&mut brief, library);
        Ok(brief)
    }
}

pub fn results_of_dependencies(store: &Store, id: TaskId) -> Result<Vec<midwatch_protocol::Attachment>> {
    let mut attachments = Vec::new();
    for id in store.dependencies(id)? {
        let Ok(task) = store.task_even_if_removed(id) else { continue };
        let output = || match store.last_entry(id, "output").ok()??.event {
            Event::Output { text } => Some(text),
            _ => None,
        };
        let text = format!("{}\n\n{}", task.title, task.result.or_else(output).unwrap_or_default());
        let source = format!("the result of task {id}, which came before this one");
        attachments.push(midwatch_protocol::Attachment { source, text });
    }
    Ok(attachments)
}

/// Rules added since submission bind too; rules dropped since still do.
pub fn binding_rules(work: &AgentWork, settings: &Settings) -> Permissions {
    let (then, now) = (&work.permissions, &settings.permissions);
    let both = |then: &[String], now: &[String]| {
        then.iter().chain(now.iter().filter(|rule| !then.contains(rule))).cloned().collect()
    };
    Permissions {
        allow: then.allow.clone(),
        ask: both(&then.ask, &now.ask),
        deny: both(&then.deny, &now.deny),
    }
}
