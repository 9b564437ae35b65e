//! What a tool is.

mod change;
mod on_demand;
mod read;
mod replace;
mod schema;
mod search;
mod shelf;
mod shell;
mod toolbox;

use std::collections::BTreeMap;

use async_trait::async_trait;
use midwatch_config::Mask;
use midwatch_isolation::{FileError, Files, Sandbox};
use midwatch_protocol::{Image, Question, ToolSpec, printable};
use serde_json::{Value, json};

pub use self::change::EditCheck;
pub use self::schema::check as check_arguments;
pub use self::shelf::Shelf;
pub use self::shell::can_wipe_work;
pub(crate) use self::toolbox::{Scope, Toolbox};
use crate::inquiry::Inquiry;
use crate::{Agent, Halt, Outcome, Rules, Subject, data};

/// While a value is kept under this key, only tools that suit planning run.
pub const PLANNING: &str = "planning";

/// Ends a result that was cut, before the path of the file with all of it.
pub(crate) const WHOLE_OUTPUT: &str = "\nThe whole output is in ";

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
