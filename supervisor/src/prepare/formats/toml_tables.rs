//! TOML: the batch's `budget`, then `[defaults]` and a `[[task]]` for each task.

use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::fields::plain_key;
use super::{BatchFile, Fields, Lines, Problem, Result};

pub fn read(text: &str, file: &mut BatchFile) -> Result<()> {
    let lines = Lines::new(text);
    let top = DeTable::parse(text).map_err(|error| lines.problem(&error))?.into_inner();
    let (mut heading, mut defaults) = (Fields::new(1), Fields::new(1));
    for (key, value) in top {
        let line = lines.of(key.span().start);
        match (&*plain_key(key.get_ref()), value.get_ref().is_array()) {
            ("defaults", _) => defaults = lines.fields(value)?,
            ("task" | "tasks", false) => return Err(Problem::at(line, "start each task with [[task]]")),
            ("task" | "tasks", true) => {
                for task in value.get_ref().as_array().into_iter().flatten() {
                    file.add(lines.fields(task.clone())?, 0)?;
                }
            }
            (key, _) => heading.push(line, key, lines.json(value)?)?,
        }
    }
    file.entries.sort_by_key(|entry| entry.line);
    file.set_heading(heading, defaults)
}

impl Lines {
    fn problem(&self, error: &toml::de::Error) -> Problem {
        Problem::at(self.of(error.span().unwrap_or_default().start), error.message())
    }

    fn json(&self, value: Spanned<DeValue<'_>>) -> Result<Value> {
        let value = toml::Value::deserialize(ValueDeserializer::from(value));
        value.map(|value| to_json(&value)).map_err(|error| self.problem(&error))
    }

    fn fields(&self, table: Spanned<DeValue<'_>>) -> Result<Fields> {
        let mut fields = Fields::new(self.of(table.span().start));
        let DeValue::Table(table) = table.into_inner() else {
            return Err(Problem::at(
                fields.line,
                "write a table here, such as [[task]] with `prompt = \"...\"`",
            ));
        };
        for (key, value) in table {
            fields.push(self.of(key.span().start), key.get_ref(), self.json(value)?)?;
        }
        Ok(fields)
    }
}

pub fn to_json(value: &toml::Value) -> Value {
    value.as_datetime().map_or_else(|| serde_json::json!(value), |time| time.to_string().into())
}
