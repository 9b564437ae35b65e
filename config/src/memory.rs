//! Settings of memory and taste.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::options::list;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MemorySettings {
    /// Whether tasks read and leave notes. Off, it switches taste off too.
    pub enabled: bool,
    /// Whether rules and a working style are learnt from reviews, and given to tasks.
    pub taste: bool,
    /// Globs of notes that are not indexed, such as `wiki/drafts/*`.
    #[serde(deserialize_with = "list")]
    pub exclude: Vec<String>,
}

impl Default for MemorySettings {
    fn default() -> Self {
        Self { enabled: true, taste: true, exclude: Vec::new() }
    }
}

crate::words!(
    /// How a task goes about its work.
    Style {
        Auto = "auto",
        Off = "off",
        Minimal = "minimal",
        StrictStyle = "strict-style" | "strict style",
        ArchitectureFirst = "architecture-first" | "architecture first",
        TestFirst = "test-first" | "test first",
        SafetyFirst = "safety-first" | "safety first",
        RefactorHeavy = "refactor-heavy" | "refactor heavy",
    }
);
