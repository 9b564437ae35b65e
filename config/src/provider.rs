//! The `[providers.ID]` and `[models."ID/NAME"]` tables.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Span;
use crate::options::list;

/// A new provider, or changes to a known one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderSettings {
    pub dialect: Option<String>,
    pub base_url: Option<String>,
    pub key_env: Option<String>,
    /// A shell line that prints the key.
    pub key_command: Option<String>,
    /// What the provider's id alone stands for.
    pub default_model: Option<String>,
    pub idle_timeout: Option<Span>,
    pub first_byte_timeout: Option<Span>,
    /// The longest that one reply may take.
    pub request_timeout: Option<Span>,
    /// Whether its models run on your own machine, as `--local-only` demands.
    pub local: Option<bool>,
    /// Requests in flight at once, across all workers. Zero is no limit.
    pub concurrency: Option<u16>,
    /// Departures from the dialect, beside those of the built-in vendor.
    #[serde(deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    pub quirks: Vec<String>,
    /// The version that the Anthropic dialect asks for.
    pub api_version: Option<String>,
    /// For Azure and Foundry.
    pub resource: Option<String>,
    /// For Bedrock and Vertex.
    pub region: Option<String>,
    /// For Vertex.
    pub project: Option<String>,
}

/// Prices are dollars per million tokens.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ModelSettings {
    pub context_window: Option<u64>,
    pub max_output: Option<u64>,
    pub input_price: Option<f64>,
    pub output_price: Option<f64>,
    pub cache_read_price: Option<f64>,
    pub cache_write_price: Option<f64>,
    /// For a provider whose models differ in dialect.
    pub dialect: Option<String>,
    pub images: Option<bool>,
    /// Whether it gets the profile for small models.
    pub small: Option<bool>,
    /// Whether the server is made to decode replies against the tools' schemas.
    pub constrained: Option<bool>,
}
