//! Decisions on finished work, review comments, and remembered answers of git.

use std::path::Path;

use jiff::Timestamp;
use midwatch_protocol::{
    Author, Comment, CommentReply, CommentStatus, Decision, DecisionRecord, Event, Remark, Step, TaskId,
};
use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::refuse;
use crate::sql::{Json, Time, Word};
use crate::{Result, Store};

const MAX_WORDS_BYTES: usize = 64 << 10;

fn check_words(text: Option<&str>) -> Result<()> {
    if text.is_some_and(|text| text.trim().is_empty() || text.len() > MAX_WORDS_BYTES) {
        refuse!("the text must say something, in at most 64 KiB");
    }
    Ok(())
}

impl Store {
    pub fn decide(&self, id: TaskId, decision: &Decision, author: &Author, now: Timestamp) -> Result<()> {
        check_words(decision.why.as_deref())?;
        self.write(|| {
            self.set_review(id, decision.review)?;
            let sql = "INSERT INTO decisions (task_id, project, title, at, author, decision)
                SELECT id, project, title, ?, ?, ? FROM tasks WHERE id = ?";
            self.exec(sql, params![Time(now), author.to_string(), Json(decision), id]).map(drop)
        })
    }

    pub fn note_red_merge(
        &self,
        id: TaskId,
        step: Step,
        command: &str,
        output: &str,
        now: Timestamp,
    ) -> Result<()> {
        self.write(|| {
            self.push(id, &Event::Note { text: "`accept` tried it on top of its target".into() }, now)?;
            self.push(
                id,
                &Event::Check { step, command: command.into(), passed: false, output: output.into() },
                now,
            )
        })
    }

    /// Oldest first; for one task, or for all.
    pub fn decisions(&self, task: Option<TaskId>) -> Result<Vec<DecisionRecord>> {
        let sql = "SELECT task_id, project, title, at, author, decision FROM decisions
            WHERE task_id BETWEEN ? AND ? ORDER BY id";
        let rows =
            self.rows::<(_, String, _, _, _, _)>(sql, [task.unwrap_or(0), task.unwrap_or(TaskId::MAX)])?;
        let record = |(task, project, title, Time(at), author, Json(decision)): (_, String, _, _, _, _)| {
            DecisionRecord { task, project: project.into(), title, at, author, decision }
        };
        Ok(rows.into_iter().map(record).collect())
    }

    pub fn add_comment(&self, project: &Path, remark: &Remark, now: Timestamp) -> Result<()> {
        let sql = "INSERT INTO comments (project, status, at, remark) VALUES (?, 'open', ?, ?)";
        self.exec(sql, params![project.to_string_lossy(), Time(now), Json(remark)]).map(drop)
    }

    pub fn answer_comment(
        &self,
        id: i64,
        status: Option<CommentStatus>,
        text: Option<&str>,
        author: &Author,
        now: Timestamp,
    ) -> Result<()> {
        check_words(text)?;
        let status = status.map(CommentStatus::as_str);
        self.write(|| {
            if self
                .exec("UPDATE comments SET status = coalesce(?, status) WHERE id = ?", params![status, id])?
                == 0
            {
                refuse!("there is no comment {id}; `midwatch comments --all` shows the numbers");
            }
            let sql =
                "INSERT INTO comment_replies (comment_id, at, author, status, text) VALUES (?, ?, ?, ?, ?)";
            self.exec(sql, params![id, Time(now), author.to_string(), status, text]).map(drop)
        })
    }

    /// A comment's repository, and what it says.
    pub fn remark(&self, id: i64) -> Result<Option<(std::path::PathBuf, Remark)>> {
        let row: Option<(String, _)> = self.row("SELECT project, remark FROM comments WHERE id = ?", [id])?;
        Ok(row.map(|(repository, Json(remark))| (repository.into(), remark)))
    }

    pub fn comments(&self, project: &Path) -> Result<Vec<Comment>> {
        let sql = "SELECT id, status, at, remark FROM comments WHERE project = ? ORDER BY id";
        let reply = |(Time(at), author, status, text): (_, _, Option<Word<_>>, _)| CommentReply {
            at,
            author,
            status: status.map(|word| word.0),
            text,
        };
        let comment = |(id, Word(status), Time(at), Json(remark))| {
            let sql = "SELECT at, author, status, text FROM comment_replies WHERE comment_id = ? ORDER BY id";
            Ok(Comment {
                id,
                status,
                at,
                remark,
                replies: self.rows(sql, [id])?.into_iter().map(reply).collect(),
            })
        };
        self.rows(sql, [project.to_string_lossy()])?.into_iter().map(comment).collect()
    }

    /// An answer in a form that is no longer read counts as none.
    pub fn git_answer<T: DeserializeOwned>(&self, question: &str) -> Result<Option<T>> {
        let text: Option<String> =
            self.value("SELECT answer FROM git_answers WHERE question = ?", [question])?;
        Ok(text.and_then(|text| serde_json::from_str(&text).ok()))
    }

    pub fn keep_git_answer(&self, question: &str, answer: &impl Serialize, now: Timestamp) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO git_answers VALUES (?, ?, ?)";
        self.exec(sql, params![question, Json(answer), Time(now)]).map(drop)
    }
}
