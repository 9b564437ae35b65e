//! What is said and decided about finished work.

use std::path::PathBuf;

use jiff::Timestamp;
use midwatch_config::words;
use serde::{Deserialize, Serialize};

use crate::{Review, TaskId};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub review: Review,
    pub why: Option<String>,
    /// The commits between which the judged work lay, with the user's own edits to its branch.
    pub base: Option<String>,
    pub tip: Option<String>,
    /// The commit that holds the work in the end.
    pub kept: Option<String>,
    /// Of a pull request.
    pub url: Option<String>,
}

impl Decision {
    pub fn new(review: Review) -> Self {
        Self { review, why: None, base: None, tip: None, kept: None, url: None }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct DecisionRecord {
    pub task: TaskId,
    pub project: PathBuf,
    pub title: String,
    pub at: Timestamp,
    pub author: String,
    #[serde(flatten)]
    pub decision: Decision,
}

words!(CommentKind { Bug = "bug", Security = "security", Test = "test", Design = "design", Style = "style", Question = "question" });
words!(CommentStatus { Open = "open", Addressed = "addressed", Dismissed = "dismissed" });

/// What a reviewer said. It never changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remark {
    /// `task ID`, or the name of a branch.
    pub subject: String,
    pub commit: String,
    pub path: String,
    pub anchor: Anchor,
    pub kind: CommentKind,
    pub body: String,
    /// Of a local-only review or task, so no other model may be told of it.
    #[serde(default)]
    pub local_only: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Comment {
    pub id: i64,
    pub status: CommentStatus,
    pub at: Timestamp,
    #[serde(flatten)]
    pub remark: Remark,
    pub replies: Vec<CommentReply>,
}

/// Words, a change of status, or both.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct CommentReply {
    pub at: Timestamp,
    pub author: String,
    pub status: Option<CommentStatus>,
    pub text: Option<String>,
}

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
