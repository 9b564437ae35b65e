//! The JSON Schema of a settings file, for editors.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::{
    AgentTransport, Effort, HookEvent, HookKind, Hours, JobOptions, McpTransport, Network, Priority,
    Settings, Span, Style, Switch, TaskOptions, Usd, WebhookShape,
};

pub fn settings_schema() -> Value {
    let generator = SchemaSettings::draft07().with_transform(RecursiveTransform(as_in_toml)).into_generator();
    generator.into_root_schema_for::<Settings>().into()
}

/// TOML has no null, and a lone value stands for a list of one.
fn as_in_toml(schema: &mut Schema) {
    if schema.get("default").is_some_and(|default| default.is_null() || default.is_object()) {
        schema.remove("default");
    }
    if schema.get("items") == Some(&json!({ "type": "string" })) {
        schema.insert("type".into(), json!(["array", "string"]));
    }
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it only describes a table that is read as a batch's tasks are")]
pub(crate) struct Schedule {
    /// Five crontab fields, `@daily` and its kin, or `@every 90s`.
    cron: String,
    prompt: Option<String>,
    shell: Option<String>,
    #[serde(flatten)]
    task: TaskOptions,
    #[serde(flatten)]
    job: JobOptions,
}

/// Types that are read from text.
macro_rules! written_as {
    ($($name:ident: $schema:tt,)+) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )+};
}

written_as! {
    Usd: { "type": ["number", "string"], "minimum": 0, "description": "US dollars" },
    Span: { "type": "string", "examples": ["90s", "30m", "2h", "7d"] },
    Hours: { "type": "string", "examples": ["22:00-06:00"] },
    Network: { "type": ["string", "boolean", "array"], "examples": ["off", "on", "example.org,*.example.com"] },
    Switch: { "enum": ["on", "off", true, false] },
    Priority: { "enum": Priority::ALL },
    HookEvent: { "enum": HookEvent::ALL },
    HookKind: { "enum": HookKind::ALL },
    McpTransport: { "enum": McpTransport::ALL },
    AgentTransport: { "enum": AgentTransport::ALL },
    Effort: { "enum": Effort::ALL },
    Style: { "enum": Style::ALL },
    WebhookShape: { "enum": WebhookShape::ALL },
}
