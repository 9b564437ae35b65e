//! The agent's tools for memory and taste. Nothing that they write reaches another task before this one is accepted.

use std::rc::Rc;

use async_trait::async_trait;
use midwatch_agent::{Tool, ToolContext, ToolError, ToolOutput, text, tool_spec};
use midwatch_protocol::{ToolSpec, one_line};
use serde_json::{Value, json};

use crate::briefing::render;
use crate::taste::{Origin, Rule};
use crate::{Briefing, Error, Kind, Result, task_note};

const LONGEST_WISH: usize = 500;
/// All of it is shown in the report, where the user must be able to read it.
const MOST_PENDING_BYTES: usize = 3000;
const MOST_PROPOSALS: usize = 5;

type Act = fn(&Briefing, &str) -> Result<String>;

/// A name, its one argument, a description, and what it does.
const TOOLS: [(&str, &str, &str, Act); 6] = [
    (
        "memory_search",
        "query",
        "Search the notes on this project: the user's words, feedback and earlier tasks.",
        search,
    ),
    (
        "memory_remember",
        "text",
        "Remember a fact for later tasks. It is kept if the user accepts this task.",
        remember,
    ),
    ("taste_list", "", "List the user's taste: rules and preferences about how code is written.", list),
    ("taste_why", "id", "Show the evidence for a rule of the user's taste.", why),
    (
        "taste_learn",
        "rule",
        "Propose a rule of taste. It holds here, and for the project if the user accepts this task.",
        learn,
    ),
    ("taste_forget", "id", "Withdraw a rule of taste that you proposed.", forget),
];

struct MemoryTool {
    spec: ToolSpec,
    argument: &'static str,
    act: Act,
    briefing: Rc<Briefing>,
}

pub(crate) fn is_ours(tool: &str) -> bool {
    TOOLS.iter().any(|(name, ..)| *name == tool)
}

pub(crate) fn all(briefing: &Rc<Briefing>) -> impl Iterator<Item = Box<dyn Tool>> {
    let offered = TOOLS.into_iter().filter(|(name, ..)| briefing.has_taste || !name.starts_with("taste"));
    offered.map(|(name, argument, about, act)| {
        let properties = if argument.is_empty() { json!({}) } else { json!({argument: {"type": "string"}}) };
        Box::new(MemoryTool {
            spec: tool_spec(name, about, 1, properties),
            argument,
            act,
            briefing: Rc::clone(briefing),
        }) as _
    })
}

#[async_trait(?Send)]
impl Tool for MemoryTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn read_only(&self) -> bool {
        matches!(&*self.spec.name, "memory_search" | "taste_list" | "taste_why")
    }

    async fn run(&self, arguments: Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        let argument = context.mask.apply(text(&arguments, self.argument));
        (self.act)(&self.briefing, argument.trim()).map(ToolOutput::from).map_err(ToolError::failed)
    }
}

fn or_else(text: String, nothing: &str) -> Result<String> {
    Ok(if text.is_empty() { nothing.into() } else { text })
}

fn search(briefing: &Briefing, query: &str) -> Result<String> {
    let found = briefing.memory.search(&briefing.scope.view(), query, 8, 1500, (briefing.clock)())?;
    or_else(render(&found), "No note matches.")
}

fn remember(Briefing { memory, scope, task, .. }: &Briefing, wish: &str) -> Result<String> {
    let note = memory.note(scope, Kind::Pending, &task_note(*task));
    if wish.len() > LONGEST_WISH || note.text().unwrap_or_default().len() + wish.len() > MOST_PENDING_BYTES {
        let limits =
            format!("a fact has at most {LONGEST_WISH} bytes, and a task's facts {MOST_PENDING_BYTES}");
        return Err(Error::Refused(format!("Not kept: {limits}.")));
    }
    memory.append(&note, &one_line(wish, LONGEST_WISH))?;
    Ok("It will be remembered if the user accepts this task.".into())
}

fn list(briefing: &Briefing, _: &str) -> Result<String> {
    let now = (briefing.clock)();
    let rules = briefing.rules()?.into_iter().filter(|(_, rule)| rule.is_in_force(now));
    or_else(
        rules
            .map(|(_, rule)| format!("{} ({:.2}): {}\n", rule.id, rule.confidence(now), rule.text))
            .collect(),
        "There is no rule yet.",
    )
}

fn why(briefing: &Briefing, id: &str) -> Result<String> {
    let rules = briefing.rules()?;
    let (_, rule) = rules
        .iter()
        .find(|(_, rule)| rule.id == id)
        .ok_or_else(|| Error::Refused("There is no such rule.".into()))?;
    Ok(rule.evidence.iter().fold(rule.text.clone(), |all, evidence| format!("{all}\n{evidence}")))
}

fn learn(Briefing { memory, scope, task, clock, .. }: &Briefing, text: &str) -> Result<String> {
    let rule = Rule::given(&memory.scrub(text), None, Origin::Agent, Some(*task), clock())?;
    memory.change_taste(scope, clock(), |taste| {
        if taste.proposals(*task).count() >= MOST_PROPOSALS {
            return Err(Error::Refused(format!("A task may propose {MOST_PROPOSALS} rules.")));
        }
        Ok(format!("It is rule {}.", taste.teach(rule)?.id))
    })
}

fn forget(Briefing { memory, scope, task, clock, .. }: &Briefing, id: &str) -> Result<String> {
    memory.change_taste(scope, clock(), |taste| {
        if !taste.proposals(*task).any(|rule| rule.id == id) {
            return Err(Error::Refused(
                "You did not propose that rule, so only the user can drop it.".into(),
            ));
        }
        taste.rules.retain(|rule| rule.id != id);
        Ok("It is withdrawn.".into())
    })
}
