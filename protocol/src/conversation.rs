//! A conversation with a model, in no vendor's dialect.

use serde::{Deserialize, Serialize};

use crate::Usd;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Message {
    User(String),
    Assistant(Turn),
    Tool(ToolResult),
}

/// One finished reply of a model.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    /// `PROVIDER/MODEL`, as we name it.
    pub model: String,
    pub text: String,
    /// The readable part of its reasoning, for people.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    pub calls: Vec<ToolCall>,
    pub stop: Stop,
    /// `None` when the provider did not say, which is not the same as zero.
    pub usage: Option<Usage>,
    /// The reply in its dialect's own form, with signed or encrypted reasoning. It is sent back only to
    /// the model that wrote it; without it the turn is rendered from `text` and `calls`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native: Option<serde_json::Value>,
    /// Where the key that paid came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_source: Option<String>,
    /// `None` when the price or the usage is unknown.
    pub cost_usd: Option<Usd>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// A clean end. Any calls are to be run.
    #[default]
    End,
    /// Cut off by the output limit. No call may be run.
    Length,
    /// The provider paused a long turn and wants it sent back.
    Pause,
    /// The model or a content filter declined.
    Refusal,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them, which may not be valid JSON.
    pub arguments: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolResult {
    pub call_id: String,
    pub name: String,
    pub text: String,
    pub is_error: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub media_type: String,
    pub base64: String,
}

/// A tool as it is declared to a model.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    pub parameters: serde_json::Value,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Cached tokens included.
    pub input_tokens: u64,
    /// Reasoning included.
    pub output_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
}
