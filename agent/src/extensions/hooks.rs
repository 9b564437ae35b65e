//! The places in the loop that hooks hear of. The host runs the hooks.

use midwatch_config::HookEvent;
use midwatch_protocol::{Answer, Message, Ruling, Speaker};
use serde_json::{Value, json};

use crate::rules::Verdict;
use crate::state::OpenCall;
use crate::{Agent, Halt, Setback, Subject, Tool, ToolOutput};

#[derive(Clone)]
pub struct Occasion<'a> {
    pub event: HookEvent,
    /// Tells apart occasions with the same details. It is the same again after a crash.
    pub moment: i64,
    /// What a matcher is held against, unless there is a call.
    pub topic: &'a str,
    pub call: Option<Call<'a>>,
    /// Fields of the hook's input.
    pub details: Value,
}

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub tool: &'a str,
    pub subjects: &'a [Subject<'a>],
}

impl<'a> Occasion<'a> {
    pub fn new(event: HookEvent, moment: i64, topic: &'a str, details: Value) -> Self {
        Self { event, moment, topic, call: None, details }
    }
}

impl Agent<'_> {
    pub(crate) async fn announce(
        &self,
        event: HookEvent,
        topic: &str,
        details: Value,
    ) -> Result<Ruling, Halt> {
        self.host.fire(Occasion::new(event, self.state.turns, topic, details)).await
    }

    async fn announce_call(
        &self,
        event: HookEvent,
        (open, tool, arguments): (&OpenCall, &dyn Tool, &Value),
        mut details: Value,
    ) -> Result<Ruling, Halt> {
        let name = tool.spec().name.as_str();
        details["tool_name"] = name.into();
        details["tool_use_id"] = open.call.id.as_str().into();
        details["tool_input"] = arguments.clone();
        let subjects = tool.subjects(arguments);
        let call = Some(Call { tool: name, subjects: &subjects });
        self.host.fire(Occasion { call, ..Occasion::new(event, self.state.turns, name, details) }).await
    }

    /// The rules' verdict on a call, after the hooks have had their say. No hook lifts a deny rule.
    pub(crate) async fn judge(
        &self,
        open: &OpenCall,
        tool: &dyn Tool,
        arguments: &Value,
    ) -> Result<Verdict, Halt> {
        let mut verdict =
            self.brief.rules.judge(&tool.spec().name, &tool.subjects(arguments), self.sandbox.files());
        verdict = verdict.max(tool.needs_approval().map_or(Verdict::Allow, |why| Verdict::Ask(why.into())));
        if !self.host.has_hooks() {
            return Ok(verdict);
        }
        let call = (open, tool, arguments);
        if !matches!(verdict, Verdict::Deny(_)) {
            let ruling = self.announce_call(HookEvent::PreToolUse, call, json!({})).await?;
            let objection = ruling.block.map(Verdict::Deny).or(ruling.ask.map(Verdict::Ask));
            verdict = verdict.max(objection.unwrap_or(Verdict::Allow));
        }
        if let (Verdict::Ask(why), false) = (&verdict, open.asked) {
            match self.announce_call(HookEvent::PermissionRequest, call, json!({"reason": why})).await? {
                Ruling { block: Some(why), .. } => verdict = Verdict::Deny(why),
                Ruling { allow: true, .. } => verdict = Verdict::Allow,
                _ => {}
            }
        }
        let reason = match (&verdict, &open.answer) {
            (Verdict::Deny(why), _) => why,
            (Verdict::Ask(_), Some(Answer::Deny { .. } | Answer::Reply { .. })) => "the user refused",
            _ => return Ok(verdict),
        };
        self.announce_call(HookEvent::PermissionDenied, call, json!({"reason": reason})).await?;
        Ok(verdict)
    }

    /// Announces what the first open call did, and adds what the hooks say to its output.
    pub(crate) async fn after_call(&self, output: &mut ToolOutput, limit: usize) -> Result<(), Halt> {
        let Some(open) = self.state.open.front().filter(|_| self.host.has_hooks()) else { return Ok(()) };
        let Ok((tool, arguments)) = self.tools.parse(&open.call) else { return Ok(()) };
        let response = crate::clip::ends(&self.brief.mask.apply(&output.text), limit).into_owned();
        let event = if output.is_error { HookEvent::PostToolUseFailure } else { HookEvent::PostToolUse };
        let mut events = vec![(event, json!({"tool_response": response}))];
        for subject in tool.subjects(&arguments).into_iter().filter(|_| !output.is_error) {
            events.extend(match subject {
                Subject::Write(path) => Some((HookEvent::FileChanged, json!({"file_path": path}))),
                Subject::ShellLine(line) => {
                    entered_folder(line).map(|folder| (HookEvent::CwdChanged, json!({"new_cwd": folder})))
                }
                _ => None,
            });
        }
        if tool.spec().name == "task_create" && !output.is_error {
            events.push((HookEvent::TaskCreated, json!({"tool_response": response})));
        }
        for (event, details) in events {
            let Ruling { block, context, .. } =
                self.announce_call(event, (open, &*tool, &arguments), details).await?;
            output.text.extend(block.into_iter().chain(context).map(|said| format!("\n{said}")));
        }
        Ok(())
    }

    /// Shows the hooks what the user has said since the last turn, before any model sees it.
    pub(crate) async fn screen_messages(&mut self) -> Result<(), Setback> {
        let mut added = Vec::new();
        for prompt in self.state.unanswered.iter().filter(|_| self.host.has_hooks()) {
            let prompt = prompt.as_deref().unwrap_or(&self.brief.prompt);
            let ruling = self.announce(HookEvent::UserPromptSubmit, "", json!({"prompt": prompt})).await?;
            if let Some(why) = ruling.block {
                return Err(Setback::unfit(format!("the prompt was not sent: {why}")));
            }
            added.extend(ruling.context);
        }
        let added = added.join("\n");
        if !added.is_empty() && self.state.history.messages().last() != Some(&Message::User(added.clone())) {
            self.tell(Speaker::Midwatch, &added)?;
        }
        Ok(())
    }
}

/// Where the last `cd` of a command line leads, as it is written.
fn entered_folder(line: &str) -> Option<&str> {
    line.rsplit([';', '&', '|', '\n', '('])
        .find_map(|command| command.trim().strip_prefix("cd "))
        .map(str::trim)
}
