//! A server's questions for the user, and how a typed answer fills its form.

use async_trait::async_trait;
use midwatch_protocol::one_line;
use serde_json::{Map, Value, json};

#[derive(Debug, Clone, PartialEq)]
pub struct Elicitation {
    pub message: String,
    /// A JSON Schema of flat fields.
    pub schema: Value,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Response {
    Accept(Map<String, Value>),
    Decline,
}

/// Whoever answers for the user.
#[async_trait(?Send)]
pub trait Asker {
    /// `None` gives up the call.
    async fn ask(&self, elicitation: &Elicitation) -> Option<Response>;
}

impl Elicitation {
    fn fields(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.schema["properties"].as_object().into_iter().flatten()
    }

    /// How to answer, for a person.
    pub fn instructions(&self) -> String {
        let describe = |(name, field): (&String, &Value)| {
            let kind =
                choices(field).map_or_else(|| field["type"].to_string(), |all| Value::from(all).to_string());
            let default =
                field.get("default").map(|value| format!(", by default {value}")).unwrap_or_default();
            one_line(&format!("{name}: {}{default}", kind.trim_matches('"')), 200)
        };
        let fields: Vec<_> = self.fields().take(50).map(describe).collect();
        match &fields[..] {
            [] => "Answer yes, or deny.".into(),
            [only] => format!("Answer with {only}"),
            _ => format!("Answer with a JSON object of {}", fields.join("; ")),
        }
    }

    /// Takes a JSON object, or the plain value of a form's only field. Defaults fill what is left out.
    pub fn fill(&self, typed: &str) -> Result<Response, String> {
        let (typed, fields) = (typed.trim(), Vec::from_iter(self.fields()));
        let yes_or_no = match typed.to_lowercase().as_str() {
            "y" | "yes" | "true" => Some(true),
            "n" | "no" | "false" => Some(false),
            _ => None,
        };
        let mut content = match (serde_json::from_str(typed), &fields[..], yes_or_no) {
            (Ok(Value::Object(content)), ..) => content,
            (parsed, [(name, field)], _) => {
                let value = match field["type"].as_str() {
                    Some("string") => typed.into(),
                    Some("boolean") => yes_or_no.into(),
                    _ => parsed.unwrap_or_default(),
                };
                Map::from_iter([((*name).clone(), value)])
            }
            (.., Some(true)) => Map::new(),
            (.., Some(false)) => return Ok(Response::Decline),
            _ => return Err("that is not a JSON object".into()),
        };
        for (name, field) in &fields {
            if let Some(default) = field.get("default") {
                content.entry(*name).or_insert_with(|| default.clone());
            }
        }
        if let Some((name, _)) =
            content.iter().find(|(name, value)| !fits(value, &self.schema["properties"][name]))
        {
            return Err(format!("the value of `{name}` does not fit"));
        }
        let mut required = self.schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        match required.find(|name| !content.contains_key(*name)) {
            Some(name) => Err(format!("`{name}` is missing")),
            None => Ok(Response::Accept(content)),
        }
    }
}

fn choices(field: &Value) -> Option<Vec<Value>> {
    let titled = || Some(field["oneOf"].as_array()?.iter().map(|choice| choice["const"].clone()).collect());
    field["enum"].as_array().cloned().or_else(titled)
}

fn fits(value: &Value, field: &Value) -> bool {
    let has_type = match field["type"].as_str() {
        Some("string") => value.is_string(),
        Some("integer") => value.is_i64(),
        Some("number") => value.is_number(),
        Some("boolean") => value.is_boolean(),
        Some("array") => value.is_array(),
        _ => false,
    };
    has_type && choices(field).is_none_or(|choices| choices.contains(value))
}

impl Response {
    pub(crate) fn into_json(self) -> Value {
        match self {
            Self::Accept(content) => json!({"action": "accept", "content": content}),
            Self::Decline => json!({"action": "decline"}),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_answers_fill_the_form_or_say_what_is_wrong() {
        let one = |kind| json!({"properties": {"a": {"type": kind}}});
        let two = json!({"properties": {"a": {"type": "string", "enum": ["x"]}, "b": {"type": "integer", "default": 3}},
            "required": ["a"]});
        for (schema, typed, expected) in [
            (one("string"), " 12 ", Ok(json!({"a": "12"}))),
            (one("integer"), "12", Ok(json!({"a": 12}))),
            (one("boolean"), "No", Ok(json!({"a": false}))),
            (one("integer"), "many", Err("the value of `a` does not fit")),
            (two.clone(), r#"{"a": "x"}"#, Ok(json!({"a": "x", "b": 3}))),
            (two.clone(), r#"{"a": "y"}"#, Err("the value of `a` does not fit")),
            (two.clone(), "yes", Err("`a` is missing")),
            (two, "x", Err("that is not a JSON object")),
        ] {
            let filled = Elicitation { message: String::new(), schema }.fill(typed);
            assert_eq!(
                filled.map(|filled| filled.into_json()["content"].take()),
                expected.map_err(str::to_owned)
            );
        }
    }
}
