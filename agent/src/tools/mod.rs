//! What a tool is, and which ones a model has.

mod change;
mod on_demand;
mod read;
mod replace;
mod schema;
mod search;
mod shell;

use std::cell::OnceCell;
use std::rc::Rc;

use async_trait::async_trait;
use midwatch_config::{Mask, nearest};
use midwatch_isolation::{FileError, Files, Sandbox};
use midwatch_protocol::{Image, ToolCall, ToolSpec, one_line};
use serde_json::{Value, json};

use crate::{Halt, Rules, Subject};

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

    /// What permission rules judge.
    fn subjects<'a>(&self, arguments: &'a Value) -> Vec<Subject<'a>> {
        Subject::texts(arguments)
    }

    /// Whether the call can wipe uncommitted work.
    fn is_risky(&self, _arguments: &Value) -> bool {
        false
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
    pub(crate) rules: &'a Rules,
    pub(crate) tools: &'a Toolbox,
    /// Whether a person has approved this call.
    pub(crate) approved: bool,
}

impl ToolContext<'_> {
    /// Waits for the sandbox, which decides what `/tmp` means and ends an earlier attempt's processes.
    pub async fn files(&self) -> Result<Files, ToolError> {
        self.sandbox.ready().await.map_err(|error| Halt(error.to_string()))?;
        Ok(self.sandbox.files().clone())
    }

    /// Does file work without holding up the runtime.
    async fn with_files<T: Send + 'static>(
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
}

impl ToolError {
    pub fn failed(why: impl ToString) -> Self {
        Self::Failed(why.to_string())
    }

    pub(crate) fn into_output(self) -> Result<ToolOutput, Halt> {
        let note = match &self {
            Self::Halt(halt) => return Err(halt.clone()),
            Self::File(error) if error.is_denial() => Some(error.to_string()),
            Self::File(_) | Self::Failed(_) => None,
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
fn text<'a>(arguments: &'a Value, name: &str) -> &'a str {
    arguments[name].as_str().unwrap_or_default()
}

fn count(arguments: &Value, name: &str) -> Option<usize> {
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

pub(crate) struct Toolbox {
    /// Built-in tools come first, and so win a clash of names.
    tools: Vec<Rc<dyn Tool>>,
    caller: ToolSpec,
    declared: OnceCell<Declared>,
    for_small_models: OnceCell<Declared>,
}

impl Toolbox {
    pub fn new(extra: Vec<Box<dyn Tool>>) -> Self {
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
        Self {
            tools,
            caller: on_demand::caller(),
            declared: OnceCell::new(),
            for_small_models: OnceCell::new(),
        }
    }

    fn specs(&self) -> impl Iterator<Item = &ToolSpec> {
        self.tools.iter().map(|tool| tool.spec())
    }

    pub fn declared(&self) -> &Declared {
        self.declared.get_or_init(|| self.specs().take(DECLARED).chain([&self.caller]).cloned().collect())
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
        self.for_small_models
            .get_or_init(|| self.specs().take(DECLARED_TO_SMALL_MODELS).map(simplify).collect())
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
        let Some(tool) = self.tools.iter().find(|tool| tool.spec().name == name) else {
            let likely = nearest(&name, self.specs().map(|spec| spec.name.as_str()));
            let hint = likely.map(|likely| format!(" Did you mean `{likely}`?")).unwrap_or_default();
            return Err(format!("There is no tool `{}`.{hint}", one_line(&name, 80)));
        };
        check(&mut arguments, tool.spec())?;
        Ok((Rc::clone(tool), arguments))
    }
}
