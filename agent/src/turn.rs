//! Gets the next turn from whichever model will give it.

use std::collections::VecDeque;

use midwatch_config::HookEvent;
use midwatch_protocol::{Compaction, Ending, Event, Message, Purpose, Speaker, ToolSpec};
use midwatch_providers::{Fault, FaultKind, Model, Request};
use serde_json::json;

use crate::gate::{Patience, Retries};
use crate::meter::Meter;
use crate::{Agent, Halt, Outcome, Setback, context, prompt};

/// Rejections of one turn that are answered by changing the history.
const REPAIRS: u32 = 8;

pub(crate) struct Seat {
    pub model: Model,
    prepared: bool,
    /// A slow thinker keeps its longer deadlines.
    stalls: u32,
}

impl Seat {
    pub fn new(model: Model) -> Self {
        Self { model, prepared: false, stalls: 0 }
    }
}

fn is_outage(setback: &Setback) -> bool {
    matches!(setback, Setback::Outage(_))
}

impl Agent<'_> {
    /// Records a turn or an ending, or else says why the run must stop for now.
    pub(crate) async fn take_turn(&mut self) -> Result<Option<Outcome>, Halt> {
        let count = self.seats.len();
        let others = (0..count).filter(|seat| *seat != self.current);
        let mut queue: VecDeque<usize> = (self.current..count).take(1).chain(others).collect();
        let mut setbacks: Vec<(usize, Setback)> = Vec::new();
        while let Some(seat) = queue.pop_front() {
            let patience = if queue.is_empty() { Patience::FULL } else { Patience::SHORT };
            let why = setbacks.last().map(|(seat, setback)| setback.explain(&self.seats[*seat].model.name));
            self.current = seat;
            let setback = match self.turn_from_current(patience, why).await {
                Ok(()) => return Ok(None),
                Err(Setback::Halt(halt)) => return Err(halt),
                Err(Setback::Limit) => return Ok(Some(Outcome::Limit)),
                Err(setback) => setback,
            };
            setbacks.retain(|(earlier, _)| *earlier != seat);
            // A model that was left early, for fallbacks that are no use, gets its full time after all.
            if queue.is_empty() && !is_outage(&setback) {
                queue.extend(setbacks.iter().find(|(_, earlier)| is_outage(earlier)).map(|(seat, _)| *seat));
            }
            setbacks.push((seat, setback));
        }
        self.current = 0;
        self.no_model_answered(setbacks)
    }

    fn no_model_answered(&mut self, setbacks: Vec<(usize, Setback)>) -> Result<Option<Outcome>, Halt> {
        let reasons: Vec<_> =
            setbacks.iter().map(|(seat, setback)| setback.explain(&self.seats[*seat].model.name)).collect();
        let reason = if reasons.is_empty() { "the task has no model".into() } else { reasons.join("; ") };
        if setbacks.iter().any(|(_, setback)| is_outage(setback)) {
            return Ok(Some(Outcome::Outage { reason }));
        }
        let held = setbacks.into_iter().filter_map(|(_, setback)| match setback {
            Setback::Unavailable(unavailable) => Some(unavailable),
            _ => None,
        });
        match held.min_by_key(|held| (held.until.is_none(), held.until)) {
            Some(soonest) => Ok(Some(Outcome::Unavailable(soonest))),
            None => self.record(Event::Ended(Ending::Failed { reason })).map(|()| None),
        }
    }

    /// `why` is what went wrong with the model before this one.
    async fn turn_from_current(&mut self, patience: Patience, why: Option<String>) -> Result<(), Setback> {
        let seat = &mut self.seats[self.current];
        if !seat.prepared {
            Retries::new(self.host, patience).prepare(&mut seat.model).await?;
            seat.prepared = true;
        }
        if !self.state.begun {
            self.begin().await?;
        }
        self.screen_messages().await?;
        let mut repairs = 0;
        let reply = loop {
            self.make_room().await?;
            let meter = self.meter();
            let request = self.request(meter.output_limit());
            let call = Retries::new(self.host, patience).call(
                self.model(),
                Purpose::Turn,
                request,
                meter.upper_bound(),
            );
            match call.await {
                Err(Setback::Rejected(fault)) if repairs < REPAIRS => self.repair(fault).await?,
                other => break other?,
            }
            repairs += 1;
        };
        self.seats[self.current].stalls = reply.stalls.min(3);
        let from = self.state.model.as_ref().unwrap_or(&self.seats[0].model.name);
        if *from != reply.turn.model {
            let why = why.unwrap_or_else(|| "it is the task's first choice, and answers again".into());
            self.record(Event::ModelChanged { from: from.clone(), to: reply.turn.model.clone(), why })?;
        }
        let charge = reply.charge();
        let said = Some(reply.turn.text.clone()).filter(|text| !text.trim().is_empty());
        let event = Event::Turn(reply.turn);
        self.host.settle(reply.grant, charge, Some(&event))?;
        self.state.apply(event);
        if let Some(message) = said {
            self.announce(HookEvent::MessageDisplay, "", json!({"message": message})).await?;
        }
        Ok(())
    }

    async fn begin(&mut self) -> Result<(), Halt> {
        if self.state.system.is_none() {
            self.record(Event::System { text: self.system().into() })?;
        }
        let room = self.meter().largest_piece();
        let (text, instructions) =
            context::first_message(&self.brief, &self.tools.shelves, self.sandbox, self.model().small, room)
                .await?;
        if let Some(file) = instructions {
            self.announce(HookEvent::InstructionsLoaded, file, json!({"file_path": file})).await?;
        }
        self.tell(Speaker::Task, &text)
    }

    /// Changes the history so that a request like the rejected one can succeed.
    async fn repair(&mut self, fault: Fault) -> Result<(), Setback> {
        let history = &self.state.history;
        let has_reasoning =
            |message: &Message| matches!(message, Message::Assistant(turn) if turn.native.is_some());
        let remedy = match fault.kind {
            FaultKind::Overflow => return self.after_overflow(fault).await,
            FaultKind::StaleReasoning => {
                history.messages().iter().any(has_reasoning).then_some(Compaction::ReasoningDropped)
            }
            // A model that has never answered here more likely objects to everything.
            _ => history.suspect().filter(|suspect| {
                *suspect == Compaction::ImagesWithheld
                    || self.state.model.as_ref() == Some(&self.model().name)
            }),
        };
        Ok(self.record(Event::Compacted(remedy.ok_or(Setback::Rejected(fault))?))?)
    }

    pub(crate) fn model(&self) -> &Model {
        &self.seats[self.current].model
    }

    fn system(&self) -> &str {
        match self.state.system.as_deref() {
            _ if self.model().small => prompt::SMALL_SYSTEM,
            Some(prompt::SMALL_SYSTEM) | None => prompt::SYSTEM,
            Some(recorded) => recorded,
        }
    }

    fn declared(&self) -> (&[ToolSpec], usize) {
        let declared = if self.model().small { self.tools.for_small_models() } else { self.tools.declared() };
        (&declared.specs, declared.size)
    }

    pub(crate) fn meter(&self) -> Meter<'_> {
        let examples = if self.model().small { self.state.history.examples_size() } else { 0 };
        Meter::new(&self.state, self.model(), self.system().len() + self.declared().1 + examples)
    }

    fn request(&self, max_output: u64) -> Request<'_> {
        let history = &self.state.history;
        Request {
            system: self.system(),
            tools: self.declared().0,
            messages: if self.model().small { history.with_examples() } else { history.messages() },
            max_output,
            effort: self.brief.effort,
            cache_key: &self.brief.cache_key,
            stalls: self.seats[self.current].stalls,
        }
    }
}
