//! Sub-agents: the same loop with a conversation of its own, kept inside the parent's journal.

use std::cell::RefCell;

use async_trait::async_trait;
use midwatch_config::HookEvent;
use midwatch_protocol::{
    Answer, Charge, Event, Grant, Question, Quote, Ruling, Speaker, ToolSpec, Unavailable,
};
use serde_json::{Value, json};

use super::library::named;
use super::page::Page;
use super::skills::listing;
use crate::tools::Scope;
use crate::{
    Agent, Brief, Denied, Halt, Host, Occasion, Outcome, Tool, ToolContext, ToolError, ToolOutput, text,
    tool_spec,
};

const NAME: &str = "agent_run";
/// They would start more agents, or park the parent.
const PARENTS_ONLY: [&str; 4] = [NAME, "task_*", "peer_*", "sleep"];
/// How often a hook can send a sub-agent back to work.
const MOST_ROUNDS: u32 = 3;

/// The host of a conversation within a task. It shares the task's gate and journal.
pub struct Nested<'a> {
    pub host: &'a dyn Host,
    pub id: &'a str,
    pub name: &'a str,
    pub has_hooks: bool,
    /// Gets each event once it is in the journal.
    pub recorded: &'a RefCell<Vec<Event>>,
}

impl Nested<'_> {
    fn wrap(&self, event: &Event) -> Event {
        Event::Nested { id: self.id.into(), name: self.name.into(), event: event.clone().into() }
    }
}

#[async_trait(?Send)]
impl Host for Nested<'_> {
    fn record(&self, event: &Event) -> Result<(), Halt> {
        let event = self.wrap(event);
        self.host.record(&event).map(|()| self.recorded.borrow_mut().push(event))
    }

    async fn reserve(&self, quote: &Quote) -> Result<Grant, Denied> {
        self.host.reserve(quote).await
    }

    fn settle(&self, grant: Grant, charge: Charge, event: Option<&Event>) -> Result<(), Halt> {
        let event = event.map(|event| self.wrap(event));
        self.host.settle(grant, charge, event.as_ref()).map(|()| self.recorded.borrow_mut().extend(event))
    }

    fn hold_provider(&self, unavailable: &Unavailable) -> Result<(), Halt> {
        self.host.hold_provider(unavailable)
    }

    fn take_messages(&self) -> Result<Vec<Event>, Halt> {
        Ok(Vec::new())
    }

    /// The parent puts the question, so that a person gets one at a time.
    async fn ask(&self, _: &Question) -> Result<Option<Answer>, Halt> {
        Ok(None)
    }

    async fn before_risky_call(&self) {
        self.host.before_risky_call().await;
    }

    async fn after_changing_call(&self) -> Result<(), Halt> {
        self.host.after_changing_call().await
    }

    fn delta(&self, _: &str) {}

    fn has_hooks(&self) -> bool {
        self.has_hooks && self.host.has_hooks()
    }

    async fn fire(&self, mut occasion: Occasion<'_>) -> Result<Ruling, Halt> {
        if !self.has_hooks() || occasion.event == HookEvent::UserPromptSubmit {
            return Ok(Ruling::default());
        }
        occasion.details["agent_id"] = self.id.into();
        occasion.details["agent_type"] = self.name.into();
        self.host.fire(occasion).await
    }
}

struct SubAgents {
    spec: ToolSpec,
    pages: Vec<Page>,
}

pub(super) fn tool(pages: Vec<Page>) -> Box<dyn Tool> {
    let about = "Delegate to a sub-agent, which works in your checkout with a fresh context and returns its answer. \
        Calls in one turn run in parallel. `agent` is general (the default), explore (only looks) or one of the user's.";
    let spec = tool_spec(NAME, about, 1, json!({"prompt": {"type": "string"}, "agent": {"type": "string"}}));
    Box::new(SubAgents { spec, pages })
}

#[async_trait(?Send)]
impl Tool for SubAgents {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn company(&self) -> Option<&'static str> {
        Some(NAME)
    }

    async fn run(&self, arguments: Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        let (parent, open) = (context.agent, context.inquiry.open);
        let wanted = arguments["agent"].as_str().unwrap_or("general");
        let page = named(&self.pages, wanted).ok_or_else(|| {
            ToolError::Failed(format!(
                "There is no such sub-agent. These exist:\n{}",
                listing(&self.pages, wanted)
            ))
        })?;
        let (name, moment, prompt) = (page.name.as_str(), parent.state.turns, text(&arguments, "prompt"));
        let (id, recorded) = (open.call.id.as_str(), context.inquiry.recorded);
        let host = Nested { host: parent.host, id, name, has_hooks: true, recorded };
        let fire = |event, details| host.fire(Occasion::new(event, moment, name, details));
        let start = fire(HookEvent::SubagentStart, json!({"prompt": prompt})).await?;
        if let Some(why) = start.block {
            return Err(ToolError::Failed(format!("Not run: {why}")));
        }

        // Other programs' names for a class of model, such as `inherit`, have no provider in them.
        let models = match page.model.as_ref().filter(|model| model.contains('/')) {
            Some(model) => vec![parent.host.model(model).map_err(ToolError::Failed)?],
            None => parent.seats.iter().map(|seat| seat.model.clone()).collect(),
        };
        let brief = Brief {
            prompt: format!("{}\n\nYour task:\n{prompt}", page.body),
            hints: start.context,
            cache_key: format!("{}-{id}", parent.brief.cache_key),
            ..parent.brief.surroundings()
        };
        let mut agent = Agent::new(&host, parent.sandbox, models, brief);
        let never = PARENTS_ONLY.map(String::from).into_iter().chain(page.denied_tools.clone()).collect();
        agent.tools = parent.tools.within(Scope { only: page.tools.clone(), never });
        open.nested.iter().for_each(|event| agent.replay(event.clone()));

        let is_objection = |event: &&Event| matches!(event, Event::User { from: Speaker::Hook, .. });
        let mut rounds = open.nested.iter().filter(is_objection).count() as u32;
        loop {
            let message = match agent.run().await? {
                Outcome::Finished { message } => message,
                Outcome::GaveUp { reason } | Outcome::Failed { reason } => {
                    return Err(ToolError::Failed(format!("The sub-agent did not finish: {reason}")));
                }
                Outcome::Asked(question) => {
                    let text = format!("sub-agent {name}: {}", question.text);
                    return Err(ToolError::Suspended(Outcome::Asked(Question {
                        call_id: id.into(),
                        text,
                        ..question
                    })));
                }
                pause => return Err(ToolError::Suspended(pause)),
            };
            let details =
                json!({"last_assistant_message": message, "stop_hook_active": rounds > 0, "round": rounds});
            match fire(HookEvent::SubagentStop, details).await?.block {
                Some(why) if rounds < MOST_ROUNDS => agent.tell(Speaker::Hook, &why)?,
                Some(why) => return Err(ToolError::Failed(format!("The sub-agent did not finish: {why}"))),
                None => return Ok(message.into()),
            }
            rounds += 1;
        }
    }
}
