//! The loop.

use midwatch_config::Mask;
use midwatch_isolation::Sandbox;
use midwatch_protocol::{Effort, Ending, Event, Network, Question, Speaker, Unavailable};
use midwatch_providers::Model;

use crate::state::{Next, State};
use crate::tools::Toolbox;
use crate::turn::Seat;
use crate::{Halt, Host, Rules, Shelf, Tool, clip};

/// The task, as the agent needs to know it.
#[derive(Default)]
pub struct Brief {
    pub prompt: String,
    pub attachments: Vec<Attachment>,
    pub verify: Option<String>,
    pub read_only: bool,
    /// The checkout is someone else's work, so its instruction files are not obeyed.
    pub foreign: bool,
    pub network: Network,
    pub today: String,
    pub effort: Option<Effort>,
    pub cache_key: String,
    pub rules: Rules,
    pub mask: Mask,
    /// Reached on demand, so they add nothing to a request.
    pub extra_tools: Vec<Box<dyn Tool>>,
    pub shelves: Vec<Box<dyn Shelf>>,
    /// Further lines for the context in the first message.
    pub hints: Vec<String>,
    /// If given, the other tools are refused.
    pub only_tools: Option<Vec<String>>,
    pub edit_check: Option<std::rc::Rc<dyn crate::EditCheck>>,
}

impl Brief {
    /// What holds for every conversation of the task, with no prompt and no tools.
    pub fn surroundings(&self) -> Self {
        Self {
            read_only: self.read_only,
            foreign: self.foreign,
            network: self.network.clone(),
            today: self.today.clone(),
            effort: self.effort,
            rules: self.rules.clone(),
            mask: self.mask.clone(),
            edit_check: self.edit_check.clone(),
            ..Self::default()
        }
    }
}

/// Third-party text, which the model gets as data.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attachment {
    pub source: String,
    pub text: String,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    Finished {
        message: String,
    },
    GaveUp {
        reason: String,
    },
    Failed {
        reason: String,
    },
    /// Waits for a person's [`Event::Answer`].
    Asked(Question),
    /// No model can be used for now. This is the one that comes back soonest.
    Unavailable(Unavailable),
    /// Retries in place are used up.
    Outage {
        reason: String,
    },
    /// The gate refused: a budget or the turn limit is reached.
    Limit,
    /// A tool asked to park the task.
    Yielded,
}

pub struct Agent<'a> {
    pub(crate) host: &'a dyn Host,
    pub(crate) sandbox: &'a Sandbox,
    pub(crate) brief: Brief,
    pub(crate) tools: Toolbox,
    /// The first model, then its fallbacks.
    pub(crate) seats: Vec<Seat>,
    pub(crate) current: usize,
    pub(crate) state: State,
}

impl<'a> Agent<'a> {
    pub fn new(host: &'a dyn Host, sandbox: &'a Sandbox, models: Vec<Model>, mut brief: Brief) -> Self {
        models.iter().flat_map(Model::secrets).for_each(|secret| brief.mask.add(secret));
        let mut tools =
            Toolbox::new(std::mem::take(&mut brief.extra_tools), std::mem::take(&mut brief.shelves));
        tools.scope.only = brief.only_tools.take();
        let seats = models.into_iter().map(Seat::new).collect();
        Self { host, sandbox, brief, tools, seats, current: 0, state: State::default() }
    }

    /// Takes in the journal's next event. Those that are not the agent's are ignored.
    pub fn replay(&mut self, event: Event) {
        self.state.apply(event);
    }

    /// Goes on from wherever the journal ends. The future may be dropped at any await.
    pub async fn run(&mut self) -> Result<Outcome, Halt> {
        loop {
            if let Some(outcome) = self.answer_calls().await? {
                return Ok(outcome);
            }
            for message in self.host.take_messages()? {
                self.state.apply(message);
            }
            match self.state.next.clone() {
                Next::Turn => {
                    if let Some(outcome) = self.take_turn().await? {
                        return Ok(outcome);
                    }
                }
                Next::Nudge(text) => self.tell(Speaker::Midwatch, text)?,
                Next::End(ending) => self.record(Event::Ended(ending))?,
                Next::Ended(Ending::Finished) => {
                    return Ok(Outcome::Finished { message: self.state.last_text.trim().into() });
                }
                Next::Ended(Ending::GaveUp { reason }) => return Ok(Outcome::GaveUp { reason }),
                Next::Ended(Ending::Failed { reason }) => return Ok(Outcome::Failed { reason }),
            }
        }
    }

    /// Adds a message in the user's role, in any state. An ended conversation goes on at the next `run`.
    pub fn tell(&mut self, from: Speaker, text: &str) -> Result<(), Halt> {
        while let Some(open) = self.state.open.front() {
            self.record(Event::CallResult(open.abandoned()))?;
        }
        let text = self.brief.mask.apply(text);
        // Only the user's own words are worth more room than a tool's output.
        let is_output = from == Speaker::Verify && !self.seats.is_empty();
        let most = if is_output { self.meter().largest_piece() } else { usize::MAX };
        self.record(Event::User { text: clip::ends(&text, most).into(), from })
    }

    pub(crate) fn record(&mut self, event: Event) -> Result<(), Halt> {
        self.host.record(&event)?;
        self.state.apply(event);
        Ok(())
    }
}
