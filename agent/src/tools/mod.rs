//! What a tool is, and which ones a model has.

mod change;
mod on_demand;
mod read;
mod replace;
mod schema;
mod search;
mod shelf;
mod shell;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use async_trait::async_trait;
use futures_util::future::join_all;
use midwatch_config::{Mask, nearest};
use midwatch_isolation::{FileError, Files, Sandbox};
use midwatch_protocol::{Image, Question, ToolCall, ToolSpec, one_line, printable};
use serde_json::{Value, json};

pub use self::schema::check as check_arguments;
pub use self::shelf::Shelf;
pub use self::shell::can_wipe_work;
use crate::inquiry::Inquiry;
use crate::{Agent, Halt, Outcome, Rules, Subject, data};

/// While a value is kept under this key, only tools that suit planning run.
pub const PLANNING: &str = "planning";

/// Ends a result that was cut, before the path of the file with all of it.
pub(crate) const WHOLE_OUTPUT: &str = "\nThe whole output is in ";

/// How many of the tools, from the first, are declared.
const DECLARED: usize = 7;
const DECLARED_TO_SMALL_MODELS: usize = 4;

#[async_trait(?Send)]
pub trait Tool {
    fn spec(&self) -> &ToolSpec;

    /// Whether it changes nothing, so that it can run beside others.
    fn read_only(&self) -> bool {
        false
    }

    /// Calls in a row to tools of one company run together.
    fn company(&self) -> Option<&'static str> {
        self.read_only().then_some("read-only")
    }

    /// Whether it runs in plan mode.
    fn suits_planning(&self) -> bool {
        self.read_only()
    }

    /// What permission rules judge.
    fn subjects<'a>(&self, arguments: &'a Value) -> Vec<Subject<'a>> {
        Subject::texts(arguments)
    }

    /// Whether the call can wipe uncommitted work.
    fn is_risky(&self, _arguments: &Value) -> bool {
        false
    }

    /// Why a person must approve each call, whatever the rules allow.
    fn needs_approval(&self) -> Option<&str> {
        None
    }

    /// A question for the user. The answer is then the call's result, and `run` is not called.
    fn question(&self, _arguments: &Value) -> Option<String> {
        None
    }

    /// The arguments have passed the schema and the rules. The output is masked and capped afterwards.
    async fn run(&self, arguments: Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError>;
}

pub struct ToolContext<'a> {
    pub sandbox: &'a Sandbox,
    /// For a tool that cuts its own output: half of a secret is no longer recognised.
    pub mask: &'a Mask,
    /// The bytes of output that the model is shown.
    pub limit: usize,
    /// Whether the model takes images.
    pub images: bool,
    pub(crate) agent: &'a Agent<'a>,
    pub(crate) rules: &'a Rules,
    pub(crate) tools: &'a Toolbox,
    /// Whether a person has approved this call.
    pub(crate) approved: bool,
    pub(crate) kept: &'a BTreeMap<String, String>,
    pub(crate) inquiry: Inquiry<'a>,
}

impl ToolContext<'_> {
    /// Waits for the sandbox, which decides what `/tmp` means and ends an earlier attempt's processes.
    pub async fn files(&self) -> Result<Files, ToolError> {
        self.sandbox.ready().await.map_err(|error| Halt(error.to_string()))?;
        Ok(self.sandbox.files().clone())
    }

    /// What [`ToolOutput::keep`] last stored under `key`.
    pub fn kept(&self, key: &str) -> &str {
        self.kept.get(key).map_or("", String::as_str)
    }

    /// Third-party text inside the data boundary, as much of it as a result can show.
    pub fn as_data(&self, source: &str, text: &str) -> String {
        data::within(source, &self.mask.apply(&printable(text)), self.sandbox.files(), self.limit)
    }

    /// Whether the permission rules let `tool` act on `subject` unasked, for what a call comes upon as it runs.
    pub fn permits(&self, tool: &str, subject: Subject<'_>) -> bool {
        self.rules.judge(tool, &[subject], self.sandbox.files()) == crate::rules::Verdict::Allow
    }

    /// Does file work without holding up the runtime.
    pub async fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Files) -> Result<T, ToolError> + Send + 'static,
    ) -> Result<T, ToolError> {
        let files = self.files().await?;
        tokio::task::spawn_blocking(move || work(&files)).await.map_err(ToolError::failed)?
    }
}

#[derive(Debug, Default)]
pub struct ToolOutput {
    pub text: String,
    pub is_error: bool,
    pub images: Vec<Image>,
    /// For the user, in the journal.
    pub note: Option<String>,
    /// A key and a value for the journal, which outlast a crash and compaction.
    pub keep: Option<(&'static str, String)>,
    pub then: Then,
}

impl<T: Into<String>> From<T> for ToolOutput {
    fn from(text: T) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

/// What the loop does after recording a result.
#[derive(Debug, Default, PartialEq)]
pub enum Then {
    #[default]
    GoOn,
    /// Stop with [`Outcome::Yielded`](crate::Outcome::Yielded).
    Yield,
    GiveUp(String),
}

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    /// The model reads this and goes on.
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Halt(#[from] Halt),
    /// From [`ToolContext::ask`], to be passed on.
    #[error("nobody has answered")]
    Unanswered(Question),
    /// A sub-agent cannot go on for now, so its call stays open.
    #[error("the sub-agent has to wait")]
    Suspended(Outcome),
}

impl ToolError {
    pub fn failed(why: impl ToString) -> Self {
        Self::Failed(why.to_string())
    }

    pub(crate) fn into_output(self) -> Result<ToolOutput, Halt> {
        let note = match &self {
            Self::Halt(halt) => return Err(halt.clone()),
            Self::File(error) if error.is_denial() => Some(error.to_string()),
            Self::File(_) | Self::Failed(_) | Self::Unanswered(_) | Self::Suspended(_) => None,
        };
        Ok(ToolOutput { is_error: true, note, ..self.to_string().into() })
    }
}

impl From<std::io::Error> for ToolError {
    fn from(error: std::io::Error) -> Self {
        Self::failed(error)
    }
}

/// The first `required` of `properties` must be given.
pub fn spec(name: &str, description: &str, required: usize, properties: Value) -> ToolSpec {
    let required: Vec<_> =
        properties.as_object().into_iter().flat_map(|all| all.keys().take(required)).collect();
    let parameters = json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
    ToolSpec { name: name.into(), description: description.into(), parameters }
}

/// A string argument, or nothing if it was left out.
pub fn text<'a>(arguments: &'a Value, name: &str) -> &'a str {
    arguments[name].as_str().unwrap_or_default()
}

pub fn count(arguments: &Value, name: &str) -> Option<usize> {
    arguments[name].as_f64().map(|number| number as usize)
}

pub(crate) struct Declared {
    pub specs: Vec<ToolSpec>,
    /// As bytes on the wire.
    pub size: usize,
}

impl FromIterator<ToolSpec> for Declared {
    fn from_iter<I: IntoIterator<Item = ToolSpec>>(specs: I) -> Self {
        let specs = Vec::from_iter(specs);
        let size = |spec: &ToolSpec| {
            80 + spec.name.len() + spec.description.len() + spec.parameters.to_string().len()
        };
        Self { size: specs.iter().map(size).sum(), specs }
    }
}

/// Which tools a conversation may use. A name may end in `*`.
#[derive(Default)]
pub(crate) struct Scope {
    pub only: Option<Vec<String>>,
    pub never: Vec<String>,
}

impl Scope {
    fn has(&self, tool: &str) -> bool {
        let fits =
            |name: &String| name.strip_suffix('*').map_or(name == tool, |start| tool.starts_with(start));
        let is_basic = ["tool_search", "give_up", "ask"].contains(&tool);
        !self.never.iter().any(fits)
            && self.only.as_ref().is_none_or(|only| is_basic || only.iter().any(fits))
    }
}

pub(crate) struct Toolbox {
    /// Built-in tools come first, and so win a clash of names.
    tools: Vec<Rc<dyn Tool>>,
    pub shelves: Rc<[Box<dyn Shelf>]>,
    pub scope: Scope,
    caller: ToolSpec,
    declared: OnceCell<Declared>,
    for_small_models: OnceCell<Declared>,
}

impl Toolbox {
    pub fn new(extra: Vec<Box<dyn Tool>>, shelves: Vec<Box<dyn Shelf>>) -> Self {
        let built_in: [Rc<dyn Tool>; _] = [
            Rc::new(shell::Shell::new()),
            Rc::new(read::Read::new()),
            Rc::new(change::Write::new()),
            Rc::new(change::Edit::new()),
            Rc::new(search::Search::grep()),
            Rc::new(search::Search::glob()),
            Rc::new(on_demand::ToolSearch::new()),
            Rc::new(on_demand::GiveUp::new()),
            Rc::new(on_demand::Ask::new()),
        ];
        let tools = built_in.into_iter().chain(extra.into_iter().map(Rc::from)).collect();
        Self::of(tools, shelves.into(), Scope::default())
    }

    /// The same tools, for a conversation that may use only some.
    pub fn within(&self, scope: Scope) -> Self {
        Self::of(self.tools.clone(), Rc::clone(&self.shelves), scope)
    }

    fn of(tools: Vec<Rc<dyn Tool>>, shelves: Rc<[Box<dyn Shelf>]>, scope: Scope) -> Self {
        Self {
            tools,
            shelves,
            scope,
            caller: on_demand::caller(),
            declared: OnceCell::new(),
            for_small_models: OnceCell::new(),
        }
    }

    fn specs(&self) -> impl Iterator<Item = &ToolSpec> {
        self.tools.iter().map(|tool| tool.spec())
    }

    fn shelved(&self) -> Vec<Rc<dyn Tool>> {
        self.shelves.iter().flat_map(|shelf| shelf.tools()).collect()
    }

    /// Stocks the shelves with all they have, or with the tool `wanted`. Returns what went wrong.
    async fn stock(&self, wanted: Option<&str>, sandbox: &Sandbox) -> Vec<String> {
        if self.specs().any(|spec| Some(spec.name.as_str()) == wanted) {
            return Vec::new();
        }
        join_all(self.shelves.iter().map(|shelf| shelf.stock(wanted, sandbox))).await.concat()
    }

    /// Stocks the tool that a call is for.
    pub async fn stock_for(&self, call: &ToolCall, sandbox: &Sandbox) -> Vec<String> {
        if call.name != self.caller.name {
            return self.stock(Some(&call.name), sandbox).await;
        }
        let arguments = serde_json::from_str(&call.arguments).unwrap_or_default();
        self.stock(Some(text(&arguments, "name")), sandbox).await
    }

    pub fn declared(&self) -> &Declared {
        self.declared.get_or_init(|| {
            self.specs()
                .take(DECLARED)
                .filter(|spec| self.scope.has(&spec.name))
                .chain([&self.caller])
                .cloned()
                .collect()
        })
    }

    /// Fewer tools, each with its first sentence and only its required arguments.
    pub fn for_small_models(&self) -> &Declared {
        let simplify = |full: &ToolSpec| {
            let required = &full.parameters["required"];
            let names = required.as_array().into_iter().flatten().filter_map(Value::as_str);
            let properties: Value = names.map(|name| (name, json!({"type": "string"}))).collect();
            ToolSpec {
                name: full.name.clone(),
                description: full.description.split_inclusive('.').take(1).collect(),
                parameters: json!({"type": "object", "properties": properties, "required": required}),
            }
        };
        self.for_small_models.get_or_init(|| {
            self.specs()
                .take(DECLARED_TO_SMALL_MODELS)
                .filter(|spec| self.scope.has(&spec.name))
                .map(simplify)
                .collect()
        })
    }

    /// The tool that a call is for, and its checked arguments. The error is for the model.
    pub fn parse(&self, call: &ToolCall) -> Result<(Rc<dyn Tool>, Value), String> {
        let mut arguments = match call.arguments.trim() {
            "" | "null" => json!({}),
            text => serde_json::from_str(text)
                .map_err(|error| format!("Not run: the arguments are not valid JSON: {error}."))?,
        };
        let check = |arguments: &mut Value, spec: &ToolSpec| {
            schema::check(arguments, &spec.parameters, "arguments")
                .map_err(|problem| format!("Not run: {problem}. {} takes {}", spec.name, spec.parameters))
        };
        let mut name = call.name.clone();
        if name == self.caller.name {
            check(&mut arguments, &self.caller)?;
            name = text(&arguments, "name").into();
            arguments = arguments.get_mut("arguments").map_or_else(|| json!({}), Value::take);
        }
        let shelved = self.shelved();
        let known = || self.tools.iter().chain(&shelved).filter(|tool| self.scope.has(&tool.spec().name));
        let Some(tool) = known().find(|tool| tool.spec().name == name) else {
            let likely = nearest(&name, known().map(|tool| tool.spec().name.as_str()));
            let hint = likely.map(|likely| format!(" Did you mean `{likely}`?")).unwrap_or_default();
            return Err(format!("There is no tool `{}`.{hint}", one_line(&name, 80)));
        };
        check(&mut arguments, tool.spec())?;
        Ok((Rc::clone(tool), arguments))
    }
}
