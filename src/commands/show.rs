use midwatch_protocol::{OpRecord, Question, Task, TaskId, Work};
use midwatch_supervisor::Result;

use crate::context::Context;
use crate::exit::Exit;
use crate::ui::{BOLD, DIM, Line, PLAIN};
use crate::view;

#[derive(clap::Args)]
pub struct Show {
    id: TaskId,
}

#[derive(serde::Serialize)]
struct Detail {
    #[serde(flatten)]
    task: Task,
    after: Vec<TaskId>,
    question: Option<Question>,
    spec: midwatch_protocol::Spec,
    ops: Vec<OpRecord>,
}

impl Show {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (store, id, ui) = (context.store()?, self.id, context.ui);
        let detail = Detail {
            task: store.task(id)?,
            after: store.dependencies(id)?,
            question: store.open_question(id)?,
            spec: store.spec(id)?,
            ops: store.ops(id)?,
        };
        if ui.wants_json() {
            ui.json(&detail);
            return Ok(Exit::Success);
        }
        let Detail { task, spec, question, ops, .. } = &detail;
        ui.line(&Line::new(BOLD, &task.title));
        ui.line(&view::summary(task).and(PLAIN, "\n"));
        let facts = facts(&detail)
            .into_iter()
            .filter_map(|(name, value)| Some(vec![Line::new(DIM, name), Line::plain(value?)]));
        ui.table(&[], facts.collect());
        let asked = match &spec.work {
            Work::Agent(work) => ("Prompt", Some(work.prompt.clone())),
            Work::Shell(command) => ("Command", Some(command.clone())),
        };
        let op = |op: &OpRecord| format!("{}  {} by {}", view::local_time(op.at), op.op, op.author);
        let sections = [
            asked,
            ("Question", question.as_ref().map(|question| question.text.clone())),
            ("Result", task.result.clone()),
            (
                "Last errors",
                task.errors.clone().filter(|_| task.state != midwatch_protocol::State::Completed),
            ),
            ("History", Some(ops.iter().map(op).collect::<Vec<_>>().join("\n"))),
        ];
        for (name, text) in sections {
            if let Some(text) = text.filter(|text| !text.trim().is_empty()) {
                ui.line(&Line::new(BOLD, format!("\n{name}")));
                text.trim().lines().for_each(|line| ui.say(format!("  {line}")));
            }
        }
        Ok(Exit::Success)
    }
}

fn facts(Detail { task, spec, after, .. }: &Detail) -> Vec<(&'static str, Option<String>)> {
    let (work, usage) = (spec.agent(), task.usage);
    let listed = |items: Vec<String>| (!items.is_empty()).then(|| items.join(", "));
    let paid_by = task.key_source.as_ref().map(|source| format!(", paid by {source}")).unwrap_or_default();
    let tokens = format!(
        "{} in ({} cached), {} out",
        usage.input_tokens, usage.cache_read_tokens, usage.output_tokens
    );
    let sandbox = |work: &midwatch_protocol::AgentWork| match work.unconfined {
        true => "off".to_owned(),
        false => format!("on, network {}{}", work.network, if work.read_only { ", read-only" } else { "" }),
    };
    vec![
        ("folder", Some(spec.dir.display().to_string())),
        ("priority", Some(task.priority.to_string())),
        ("tags", listed(task.tags.clone())),
        ("after", listed(after.iter().map(ToString::to_string).collect())),
        ("model", task.model.as_ref().map(|model| format!("{model}{paid_by}"))),
        ("setup", work.and_then(|work| work.setup.clone())),
        ("verify", work.and_then(|work| work.verify.clone())),
        ("sandbox", work.map(sandbox)),
        ("cost", work.map(|work| format!("{} of {}", view::cost(task), work.budget))),
        ("tokens", (usage.input_tokens > 0).then_some(tokens)),
        ("attempts", (task.attempts > 0).then(|| task.attempts.to_string())),
        ("ran", task.host.as_ref().map(|host| format!("{} on {host}", view::duration(task.running_ms)))),
        ("deadline", task.deadline.map(view::local_time)),
        ("ended", task.ended_at.map(view::local_time)),
    ]
}
