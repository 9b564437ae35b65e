//! Keys and values from any format, turned into options with an error that gives the line and the key.

use midwatch_config::{Scalar, TaskOptions, nearest};
use midwatch_protocol::Wanted;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Problem, Result};

pub struct Fields {
    pub line: usize,
    values: Vec<(usize, String, Value)>,
}

/// The keys that `T` is written with.
pub fn keys_of<T: Default + Serialize>() -> Vec<String> {
    serde_json::json!(T::default()).as_object().into_iter().flat_map(Map::keys).cloned().collect()
}

/// `Max-Turns` and `max turns` are `max_turns`.
pub fn plain_key(key: &str) -> String {
    match key.trim().to_lowercase().replace(|c: char| c == '-' || c.is_whitespace(), "_") {
        key if key == "tags" => "tag".into(),
        key => key,
    }
}

/// Text stands for what it would on the command line.
fn typed(key: &str, value: Value) -> Value {
    // Spreadsheets and scripts write 2 as 2.0.
    let value = value.as_f64().filter(|_| value.is_f64()).map_or(value, |number| number.to_string().into());
    let Some(text) = value.as_str().map(str::trim) else { return value };
    match key {
        "after" | "tag" | "fallback" => {
            text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
        }
        "max_turns" | "retries" | "pause_after" => text.parse::<u32>().map_or(value, Value::from),
        "local_only" | "read_only" | "with_changes" | "in_place" | "on_mains" => {
            match &*text.to_lowercase() {
                "true" | "yes" | "on" => true.into(),
                "false" | "no" | "off" => false.into(),
                _ => value,
            }
        }
        _ => value,
    }
}

impl Fields {
    pub fn new(line: usize) -> Self {
        Self { line, values: Vec::new() }
    }

    pub fn on_one_line(line: usize, pairs: impl IntoIterator<Item = (String, Value)>) -> Result<Self> {
        let mut fields = Self::new(line);
        pairs.into_iter().try_for_each(|(key, value)| fields.push(line, &key, value))?;
        Ok(fields)
    }

    pub fn push(&mut self, line: usize, key: &str, value: Value) -> Result<()> {
        let key = plain_key(key);
        if self.has(&key) {
            return Err(Problem::at(line, format!("`{key}` is given twice; keep one")));
        }
        if self.values.len() == 100 {
            return Err(Problem::at(line, "there are more keys here than a task has options"));
        }
        let value = typed(&key, value);
        self.values.push((line, key, value));
        Ok(())
    }

    pub fn has(&self, key: &str) -> bool {
        self.values.iter().any(|(_, name, _)| name == key)
    }

    pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let Some((line, _, value)) = self.values.extract_if(.., |(_, name, _)| name == key).next() else {
            return Ok(None);
        };
        Option::deserialize(value).map_err(|error| Problem::at(line, format!("`{key}`: {error}")))
    }

    pub fn text(&mut self, key: &str) -> Result<Option<String>> {
        Ok(self.take::<Scalar>(key)?.map(|scalar| scalar.0))
    }

    pub fn wanted(&mut self) -> Result<Wanted> {
        match (self.text("prompt"), self.text("shell")) {
            (Err(problem), _) | (_, Err(problem)) => Err(problem),
            (Ok(Some(prompt)), Ok(None)) => Ok(Wanted::Prompt(prompt)),
            (Ok(None), Ok(Some(command))) => Ok(Wanted::Shell(command)),
            _ => Err(Problem::at(self.line, "a task needs either `prompt` or `shell`")),
        }
    }

    /// Takes out the keys of `T`.
    pub fn part<T: Default + Serialize + DeserializeOwned>(&mut self) -> Result<T> {
        let keys = keys_of::<T>();
        let values = self.values.extract_if(.., |(_, key, _)| keys.contains(key)).collect();
        Self { line: self.line, values }.parse()
    }

    /// All that is left, as task options. `others` are further keys that a misspelling may have meant.
    pub fn options(mut self, others: &[&str]) -> Result<TaskOptions> {
        if let Ok(options) = self.parse() {
            return Ok(options);
        }
        let (options, keys) = (self.part()?, keys_of::<TaskOptions>());
        let known =
            keys.iter().map(String::as_str).chain(["prompt", "shell", "name"]).chain(others.iter().copied());
        self.refuse_the_rest(&known.collect::<Vec<_>>()).map(|()| options)
    }

    /// Options for several tasks at once.
    pub fn shared_options(self) -> Result<TaskOptions> {
        let own = |key: &str| ["key", "title", "name", "prompt", "shell"].contains(&key);
        match self.values.iter().find(|(_, key, _)| own(key)) {
            Some((line, key, _)) => {
                Err(Problem::at(*line, format!("`{key}` belongs to one task; move it there")))
            }
            None => self.options(&[]),
        }
    }

    pub fn refuse_the_rest(&self, known: &[&str]) -> Result<()> {
        let Some((line, key, _)) = self.values.first() else { return Ok(()) };
        let hint = nearest(key, known.iter().copied()).map_or_else(
            || format!("the keys here are {}", known.join(", ")),
            |likely| format!("did you mean `{likely}`?"),
        );
        Err(Problem::at(*line, format!("unknown key `{key}`; {hint}")))
    }

    /// On failure tries the keys one by one, since serde's own error does not say which was wrong.
    fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let parse = |values: &[(usize, String, Value)]| {
            T::deserialize(
                values.iter().map(|(_, key, value)| (key.as_str(), value.clone())).collect::<Value>(),
            )
        };
        parse(&self.values).map_err(|whole| {
            let wrong = self.values.chunks(1).find_map(|one| Some((&one[0], parse(one).err()?)));
            wrong.map_or(Problem::at(self.line, whole), |((line, key, _), error)| {
                Problem::at(*line, format!("`{key}`: {error}"))
            })
        })
    }
}
