//! Questions that a tool puts to the user in the middle of its call.

use std::cell::RefCell;

use midwatch_config::HookEvent;
use midwatch_protocol::{Answer, Event, Question, QuestionKind, printable};
use serde_json::json;

use crate::state::OpenCall;
use crate::{Halt, Host, ToolContext, ToolError};

pub(crate) struct Inquiry<'a> {
    pub host: &'a dyn Host,
    pub open: &'a OpenCall,
    /// In the journal already, and yet to reach the loop's state.
    pub recorded: &'a RefCell<Vec<Event>>,
}

impl Inquiry<'_> {
    fn record(&self, event: Event) -> Result<(), Halt> {
        self.host.record(&event)?;
        self.recorded.borrow_mut().push(event);
        Ok(())
    }
}

impl ToolContext<'_> {
    /// With nobody there, this fails and the task parks. The call is then run again, and the same words get
    /// their answer at once. Only for tools that are not read-only, since those run alone.
    pub async fn ask(&self, text: &str) -> Result<Answer, ToolError> {
        let (inquiry, text) = (&self.inquiry, self.mask.apply(&printable(text)).into_owned());
        if let Some((_, answer)) = inquiry.open.replies.iter().find(|(asked, _)| *asked == text) {
            return Ok(answer.clone());
        }
        if let Some(why) =
            self.agent.announce(HookEvent::Elicitation, "", json!({"message": text})).await?.block
        {
            return Ok(Answer::Deny { why: Some(why) });
        }
        let call_id = inquiry.open.call.id.clone();
        let question = Question { call_id: call_id.clone(), kind: QuestionKind::Open, text };
        inquiry.record(Event::Question(question.clone()))?;
        let answer = inquiry.host.ask(&question).await?.ok_or(ToolError::Unanswered(question))?;
        inquiry.record(Event::Answer { call_id: call_id.clone(), answer: answer.clone() })?;
        inquiry.record(Event::CallStarted { call_id })?;
        Ok(answer)
    }
}
