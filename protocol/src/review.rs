//! What is said and decided about finished work.

use serde::{Deserialize, Serialize};

/// The text that a comment is about, as it was when the comment was made.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchor {
    /// From 1; 0 when the quote was never found.
    pub line: usize,
    pub quote: Vec<String>,
    pub prefix: Vec<String>,
    pub suffix: Vec<String>,
    /// How often the file held the quote.
    pub copies: usize,
    /// Whether the prefix and suffix told it from the other copies.
    pub distinct: bool,
    /// Of the whole file.
    pub digest: String,
}
