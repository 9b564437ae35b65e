//! One JSON object a line. The first may hold the batch's `budget` and `defaults`.

use midwatch_protocol::MAX_BATCH_TASKS;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{BatchFile, Fields, Lines, Problem, Result};

pub fn read(text: &str, file: &mut BatchFile) -> Result<()> {
    for (place, (line, text)) in objects(text)?.into_iter().enumerate() {
        let object: Map<String, Value> = serde_json::from_str(text).map_err(|error| {
            let example = r#"write one a line, like {"prompt": "..."}"#;
            Problem::at(line, format!("not a JSON object (column {}); {example}", error.column()))
        })?;
        let only_a_budget = object.len() == 1;
        let mut fields = Fields::on_one_line(line, object)?;
        if place == 0 && (fields.has("defaults") || (only_a_budget && fields.has("budget"))) {
            let defaults: Map<String, Value> = fields.take("defaults")?.unwrap_or_default();
            file.set_heading(fields, Fields::on_one_line(line, defaults)?)?;
        } else {
            file.add(fields, 0)?;
        }
    }
    Ok(())
}

/// Each with its line. An array is what a `.json` file is likely to hold.
fn objects(text: &str) -> Result<Vec<(usize, &str)>> {
    if !text.trim_start().starts_with('[') {
        let says_something =
            |text: &str| !text.is_empty() && !text.starts_with('#') && !text.starts_with("//");
        // Room for the heading, and for the one that is too many.
        return Ok((1..)
            .zip(text.lines())
            .filter(|(_, text)| says_something(text.trim()))
            .take(MAX_BATCH_TASKS + 2)
            .collect());
    }
    let items: Vec<&RawValue> =
        serde_json::from_str(text).map_err(|error| Problem::at(error.line(), error))?;
    let lines = Lines::new(text);
    Ok(items
        .iter()
        .map(|item| (lines.of(item.get().as_ptr().addr() - text.as_ptr().addr()), item.get()))
        .collect())
}
