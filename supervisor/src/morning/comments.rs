//! Where each review comment belongs now.

use std::collections::HashMap;
use std::path::Path;

use midwatch_inspect::anchor;
use midwatch_isolation::{Change, Repository};
use midwatch_protocol::{Comment, CommentKind, CommentReply, CommentStatus, Op, Remark, Spec, TaskId};
use midwatch_queue::Store;
use serde::Serialize;

use super::work::{diff, no_change};
use crate::{Error, Home, Result};

const MAX_FILE_BYTES: usize = 16 << 20;
const MAX_COMMENT_BYTES: usize = 4000;

#[derive(Debug, Clone, Serialize)]
pub struct Placed {
    pub id: i64,
    pub status: CommentStatus,
    pub kind: CommentKind,
    pub subject: String,
    pub path: String,
    /// `None` when it is orphaned.
    pub line: Option<usize>,
    pub end_line: Option<usize>,
    pub orphaned: bool,
    pub quote: String,
    pub body: String,
    pub local_only: bool,
    pub replies: Vec<CommentReply>,
}

impl Placed {
    pub fn may_reach(&self, task: &Spec) -> bool {
        !self.local_only || task.is_local_only()
    }
}

/// The files of one commit, each read once.
pub(super) struct Tree<'a> {
    repository: &'a Repository,
    commit: &'a str,
    files: HashMap<String, Option<String>>,
    changes_since: HashMap<String, Vec<Change>>,
}

impl<'a> Tree<'a> {
    pub fn new(repository: &'a Repository, commit: &'a str) -> Self {
        Self { repository, commit, files: HashMap::new(), changes_since: HashMap::new() }
    }

    pub fn text(&mut self, path: &str) -> Result<Option<&str>> {
        if !self.files.contains_key(path) {
            self.files.insert(path.into(), self.repository.file_at(self.commit, path, MAX_FILE_BYTES)?);
        }
        Ok(self.files[path].as_deref())
    }

    pub fn place(&mut self, comment: Comment) -> Result<Placed> {
        let Remark { subject, commit, mut path, anchor, kind, body, local_only } = comment.remark;
        if self.text(&path)?.is_none() {
            // The reviewed commit may have been pruned, and then no rename can be followed.
            let changes = self.changes_since.entry(commit);
            let changes = changes
                .or_insert_with_key(|old| self.repository.changes(old, self.commit).unwrap_or_default());
            let renamed = changes.iter().find(|change| change.renamed_from.as_ref() == Some(&path));
            path = renamed.map_or(path, |change| change.path.clone());
        }
        let line = self.text(&path)?.and_then(|text| anchor::locate(&anchor, text));
        Ok(Placed {
            id: comment.id,
            status: comment.status,
            kind,
            subject,
            path,
            line,
            end_line: line.map(|line| line + anchor.quote.len() - 1),
            orphaned: line.is_none(),
            quote: anchor.quote.join("\n"),
            body,
            local_only,
            replies: comment.replies,
        })
    }

    pub fn place_all(&mut self, comments: impl Iterator<Item = Comment>) -> Result<Vec<Placed>> {
        let mut placed = comments.map(|comment| self.place(comment)).collect::<Result<Vec<_>>>()?;
        placed.sort_by(|one, other| (&one.path, one.line, one.id).cmp(&(&other.path, other.line, other.id)));
        Ok(placed)
    }
}

/// What comments are filed under: a task, or else the branch that is checked out.
pub(super) fn subject(repository: &Repository, task: Option<TaskId>) -> Result<String> {
    Ok(match task {
        Some(id) => format!("task {id}"),
        None => repository.current_branch()?.unwrap_or_else(|| "HEAD".into()),
    })
}

/// Every comment on a task's branch as it is now; with no task, on the files in the repository at `dir`.
pub fn comments(home: &Home, store: &Store, dir: &Path, task: Option<TaskId>) -> Result<Vec<Placed>> {
    let (repository, commit) = match task {
        Some(id) => {
            diff(home, store, id)?.map(|diff| (diff.repository, diff.tip)).ok_or_else(|| no_change(id))?
        }
        None => {
            let repository = Repository::discover(dir, &home.env.0)?;
            repository.snapshot().map(|commit| (repository, commit))?
        }
    };
    let (subject, all) = (subject(&repository, task)?, store.comments(repository.common_dir())?);
    Tree::new(&repository, &commit)
        .place_all(all.into_iter().filter(|comment| comment.remark.subject == subject))
}

/// The user's own comment on a line of a task's branch.
pub fn add_comment(
    home: &Home,
    store: &Store,
    id: TaskId,
    (path, line): (String, usize),
    kind: CommentKind,
    body: String,
) -> Result<()> {
    if body.trim().is_empty() || body.len() > MAX_COMMENT_BYTES {
        return Err(Error::Input(format!(
            "a comment must say something, in at most {MAX_COMMENT_BYTES} bytes"
        )));
    }
    let diff = diff(home, store, id)?.ok_or_else(|| no_change(id))?;
    let mut tree = Tree::new(&diff.repository, &diff.tip);
    let is_changed = diff.files.iter().any(|file| file.path == path);
    let text = if is_changed { tree.text(&path)?.unwrap_or_default() } else { "" };
    let quote =
        line.checked_sub(1).and_then(|at| text.lines().nth(at)).filter(|text| !text.trim().is_empty());
    let quote = quote.ok_or_else(|| {
        Error::Input(format!(
            "the files that task {id} changed have no text at {path}:{line}; choose another line"
        ))
    })?;
    let (subject, anchor) = (subject(&diff.repository, Some(id))?, anchor::attach(text, line, quote));
    let local_only = store.spec(id)?.is_local_only();
    let remarks = vec![Remark { subject, commit: diff.tip.clone(), path, anchor, kind, body, local_only }];
    super::record(home, store, &[Op::Comment { repository: diff.repository.common_dir().into(), remarks }])
}
