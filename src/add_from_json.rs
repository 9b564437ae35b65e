//! Queueing a task that a program describes as a JSON object.

use std::collections::HashMap;
use std::path::PathBuf;

use midwatch_config::explain_unknown;
use midwatch_protocol::{Op, Spec};
use midwatch_supervisor::{Client, Draft, Error, Home, Mode, Preparer, Result, Wanted};
use serde_json::{Map, Value, json};

/// As `add` would in `dir`, unless `vet` refuses the task. Answers with its id, and notes for the user.
pub fn add(
    home: &Home,
    dir: PathBuf,
    mut fields: Map<String, Value>,
    vet: impl FnOnce(&Spec) -> Result<()>,
) -> Result<Value> {
    let mut take = |name| fields.remove(name).filter(|value| !value.is_null());
    let wanted = match (take("prompt"), take("shell")) {
        (Some(Value::String(prompt)), None) => Wanted::Prompt(prompt),
        (None, Some(Value::String(command))) => Wanted::Shell(command),
        _ => return Err(Error::input("a task needs either `prompt` or `shell`, as text")),
    };
    let options = serde_json::from_value(fields.into())
        .map_err(|error| Error::Input(explain_unknown(&error.to_string())))?;
    let mut preparer = Preparer::new(home, dir, Mode::Queued, None);
    let task = preparer.task(Draft { wanted, options, attachments: Vec::new() }, &HashMap::new())?;
    vet(&task.spec)?;
    let (submission, notes) = preparer.finish(vec![task])?;
    let ids = Client::new(home).apply(Op::Submit(submission))?;
    Ok(json!({ "id": ids.first(), "notes": notes }))
}
