//! Checks a call's arguments against the part of JSON Schema that tools use. Other keywords pass.

use midwatch_config::nearest;
use midwatch_protocol::one_line;
use serde_json::{Map, Value};

/// Also removes optional arguments given as `null`, which models write for "not set".
pub fn check(value: &mut Value, schema: &Value, name: &str) -> Result<(), String> {
    let kinds = match &schema["type"] {
        Value::Array(kinds) => kinds.iter().filter_map(Value::as_str).collect(),
        kind => Vec::from_iter(kind.as_str()),
    };
    if !kinds.is_empty() && !kinds.iter().any(|kind| has_type(value, kind)) {
        return Err(format!("`{name}` must be of type {}", kinds.join(" or ")));
    }
    if schema["enum"].as_array().is_some_and(|choices| !choices.contains(value)) {
        return Err(format!("`{name}` must be one of {}", schema["enum"]));
    }
    if value.as_f64().zip(schema["minimum"].as_f64()).is_some_and(|(number, least)| number < least) {
        return Err(format!("`{name}` must be at least {}", schema["minimum"]));
    }
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(|item| check(item, &schema["items"], name)),
        Value::Object(fields) => check_fields(fields, schema),
        _ => Ok(()),
    }
}

fn check_fields(fields: &mut Map<String, Value>, schema: &Value) -> Result<(), String> {
    let known = &schema["properties"];
    fields.retain(|name, value| !value.is_null() || check(value, &known[name], name).is_ok());
    for (name, value) in fields.iter_mut() {
        if known.get(name).is_none() && schema["additionalProperties"] == false {
            let names: Vec<_> =
                known.as_object().into_iter().flat_map(Map::keys).map(String::as_str).collect();
            let hint = nearest(name, names.iter().copied()).map_or_else(|| names.join(", "), str::to_owned);
            return Err(format!("there is no argument `{}`; use {hint}", one_line(name, 60)));
        }
        check(value, &known[name], name)?;
    }
    let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    required
        .find(|name| !fields.contains_key(*name))
        .map_or(Ok(()), |name| Err(format!("`{name}` is missing")))
}

fn has_type(value: &Value, kind: &str) -> bool {
    match kind {
        "string" => value.is_string(),
        "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        "number" => value.is_number(),
        "boolean" => value.is_boolean(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        "null" => value.is_null(),
        _ => true,
    }
}
