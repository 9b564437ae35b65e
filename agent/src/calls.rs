//! The one pipeline for every tool call: parse, validate, permission, run, mask and cap, record.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::future::join_all;
use midwatch_config::Mask;
use midwatch_protocol::{Answer, Ending, Event, Question, QuestionKind, ToolResult, one_line, printable};
use serde_json::Value;

use crate::inquiry::Inquiry;
use crate::rules::Verdict;
use crate::state::OpenCall;
use crate::tools::WHOLE_OUTPUT;
use crate::{
    Agent, Halt, Outcome, PLANNING, Then, Tool, ToolContext, ToolError, ToolOutput, as_data, clip, prompt,
};

const TOGETHER: usize = 8;
/// What a tool may add to output of the full size: an exit code, a path, a hint.
const FOOTER_BYTES: usize = 1000;

enum Plan {
    Run(Run),
    Ask(Question),
    /// The call gets this result without running.
    Answer(ToolResult),
}

struct Run {
    tool: Rc<dyn Tool>,
    arguments: Value,
    approved: bool,
}

impl Agent<'_> {
    /// Gives each open call its result, in order, unless the run has to stop first.
    pub(crate) async fn answer_calls(&mut self) -> Result<Option<Outcome>, Halt> {
        while let Some(open) = self.state.open.front() {
            let problems = match open.void {
                None => self.tools.stock_for(&open.call, self.sandbox).await.join("\n"),
                Some(_) => String::new(),
            };
            let (mut plan, problems) =
                (self.plan(open).await?, self.brief.mask.apply(&problems).into_owned());
            if !problems.is_empty() {
                if let Plan::Answer(result) = &mut plan {
                    result.text +=
                        &format!("\n{}", as_data("tools that are missing", &problems, self.sandbox.files()));
                }
                self.record(Event::Note { text: problems })?;
            }
            let outcome = match plan {
                Plan::Answer(result) => self.record(Event::CallResult(result)).map(|()| None)?,
                Plan::Ask(question) => self.put_question(question).await?,
                Plan::Run(run) => self.run_from(run).await?,
            };
            if outcome.is_some() {
                return Ok(outcome);
            }
        }
        Ok(None)
    }

    async fn plan(&self, open: &OpenCall) -> Result<Plan, Halt> {
        let refuse = |why: String| Ok(Plan::Answer(open.result(why, true)));
        if open.void.is_some() {
            return Ok(Plan::Answer(open.abandoned()));
        }
        if let Some(question) = &open.inquiry {
            return Ok(Plan::Ask(question.clone()));
        }
        let (tool, arguments) = match self.tools.parse(&open.call) {
            Ok(parsed) => parsed,
            Err(why) => return refuse(why),
        };
        if !tool.read_only() && arguments.to_string().contains(Mask::MARK) {
            return refuse(format!(
                "Not run: `{}` stands for a secret and must not replace it. Change only the text around it.",
                Mask::MARK
            ));
        }
        if !tool.suits_planning() && self.state.kept.get(PLANNING).is_some_and(|value| !value.is_empty()) {
            return refuse(
                "Not run: plan mode only allows looking. Call plan_end with your plan first.".into(),
            );
        }
        let name = &tool.spec().name;
        let verdict = self.judge(open, &*tool, &arguments).await?;
        let (kind, text) = match (verdict, tool.question(&arguments)) {
            (Verdict::Deny(why), _) => {
                return refuse(format!("Refused by the user's permission rules: {why}."));
            }
            (_, Some(question)) => (QuestionKind::Open, question),
            // A person must see all of what they approve.
            (Verdict::Ask(why), None) => (QuestionKind::Approval, format!("{name} {arguments} ({why})")),
            (Verdict::Allow, None) => return Ok(Plan::Run(Run { tool, arguments, approved: false })),
        };
        let says = |text: &str| format!("{}{}", prompt::ANSWERED, self.brief.mask.apply(text));
        match (&open.answer, kind) {
            (None, _) => {
                Ok(Plan::Ask(Question { call_id: open.call.id.clone(), kind, text: printable(&text).into() }))
            }
            (Some(Answer::Approve), QuestionKind::Approval) => {
                Ok(Plan::Run(Run { tool, arguments, approved: true }))
            }
            (Some(Answer::Deny { why: None }), QuestionKind::Approval) => {
                refuse(says("do not make this call."))
            }
            (Some(Answer::Deny { why: Some(text) } | Answer::Reply { text }), QuestionKind::Approval) => {
                refuse(says(&format!("do not make this call. {text}")))
            }
            (Some(answer), QuestionKind::Open) => {
                let text = match answer {
                    Answer::Approve => "yes".into(),
                    Answer::Deny { why: None } => "no".into(),
                    Answer::Deny { why: Some(why) } => format!("no. {why}"),
                    Answer::Reply { text } => text.clone(),
                };
                Ok(Plan::Answer(open.result(says(&text), false)))
            }
        }
    }

    async fn put_question(&mut self, question: Question) -> Result<Option<Outcome>, Halt> {
        if self.state.open.front().is_some_and(|open| !open.asked && open.inquiry.is_none()) {
            self.record(Event::Question(question.clone()))?;
        }
        match self.host.ask(&question).await? {
            Some(answer) => self.record(Event::Answer { call_id: question.call_id, answer }).map(|()| None),
            None => Ok(Some(Outcome::Asked(question))),
        }
    }

    /// Runs the first open call. Those of its company that follow run with it.
    async fn run_from(&mut self, first: Run) -> Result<Option<Outcome>, Halt> {
        let only_reads = first.tool.read_only();
        let (company, mut runs) = (first.tool.company(), vec![first]);
        let belongs = |open: &&OpenCall| {
            company.is_some() && self.tools.parse(&open.call).is_ok_and(|(tool, _)| tool.company() == company)
        };
        for open in self.state.open.iter().take(TOGETHER).skip(1).take_while(belongs) {
            let Plan::Run(run) = self.plan(open).await? else { break };
            runs.push(run);
        }
        if runs.iter().any(|run| run.tool.is_risky(&run.arguments)) {
            self.host.before_risky_call().await;
        }
        for index in 0..runs.len() {
            self.record(Event::CallStarted { call_id: self.state.open[index].call.id.clone() })?;
        }

        let limit = self.meter().largest_piece();
        let recorded = RefCell::default();
        let runs = runs.into_iter().zip(&self.state.open);
        let outputs = join_all(runs.map(async |(Run { tool, arguments, approved }, open)| {
            let context = ToolContext {
                sandbox: self.sandbox,
                mask: &self.brief.mask,
                limit,
                images: self.model().images,
                agent: self,
                rules: &self.brief.rules,
                tools: &self.tools,
                approved,
                kept: &self.state.kept,
                inquiry: Inquiry { host: self.host, open, recorded: &recorded },
            };
            tool.run(arguments, &context).await
        }))
        .await;
        if !only_reads {
            self.host.after_changing_call().await?;
        }

        recorded.take().into_iter().for_each(|event| self.state.apply(event));

        let mut outcome = None;
        for output in outputs {
            let mut output = match output {
                Err(ToolError::Unanswered(question)) => return Ok(Some(Outcome::Asked(question))),
                Err(ToolError::Suspended(Outcome::Asked(question))) => {
                    return self.record(Event::Question(question)).map(|()| None);
                }
                Err(ToolError::Suspended(pause)) => return Ok(Some(pause)),
                other => other.or_else(ToolError::into_output)?,
            };
            self.after_call(&mut output, limit).await?;
            outcome = self.finish_call(output, limit)?.or(outcome);
        }
        Ok(outcome)
    }

    fn finish_call(&mut self, output: ToolOutput, limit: usize) -> Result<Option<Outcome>, Halt> {
        let Some(open) = self.state.open.front() else { return Ok(None) };
        let mask = &self.brief.mask;
        let text = self.capped(mask.apply(&output.text).into(), limit);
        let result = ToolResult { images: output.images, ..open.result(text, output.is_error) };
        let note = output.note.map(|note| Event::Note { text: mask.apply(&note).into() });
        if let Some((key, value)) = output.keep {
            self.record(Event::Kept { key: key.into(), value: mask.apply(&value).into() })?;
        }
        // Before the result, so that no crash can leave a task going on after it gave up.
        if let Then::GiveUp(reason) = &output.then {
            self.record(Event::Ended(Ending::GaveUp { reason: one_line(reason, 2000) }))?;
        }
        self.record(Event::CallResult(result))?;
        note.map_or(Ok(()), |note| self.record(note))?;
        Ok((output.then == Then::Yield).then_some(Outcome::Yielded))
    }

    fn capped(&self, text: String, limit: usize) -> String {
        if text.is_empty() {
            return "(empty)".into();
        }
        if text.len() <= limit + FOOTER_BYTES {
            return text;
        }
        let name = format!("result-{}.txt", &midwatch_config::digest(&text)[..16]);
        let shown = clip::ends(&text, limit);
        match self.sandbox.files().stash(&name, text.as_bytes()) {
            Ok(path) => format!("{shown}{WHOLE_OUTPUT}{}", path.display()),
            Err(_) => shown.into(),
        }
    }
}
