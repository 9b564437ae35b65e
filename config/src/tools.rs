//! Settings of the tools that need a service or a program.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::options::list;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "service", rename_all = "lowercase", deny_unknown_fields)]
pub enum SearchSettings {
    Searxng {
        url: String,
    },
    /// Its key is in `BRAVE_API_KEY`.
    Brave {
        url: Option<String>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LanguageServerSettings {
    pub command: String,
    #[serde(default, deserialize_with = "list")]
    pub args: Vec<String>,
    /// The endings of the files that it serves.
    #[serde(deserialize_with = "list")]
    pub extensions: Vec<String>,
}
