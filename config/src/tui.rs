//! How the chat and the board look, and which keys they answer to.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::options::list;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TuiSettings {
    /// A built-in theme, or one of `palettes`.
    pub theme: Option<String>,
    pub vi: bool,
    /// For each palette: its `base` theme, and a style for each role that differs.
    pub palettes: BTreeMap<String, BTreeMap<String, String>>,
    /// For each view: the keys of each action that differs.
    pub keys: BTreeMap<String, BTreeMap<String, Keys>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Keys(#[serde(deserialize_with = "list")] pub Vec<String>);
