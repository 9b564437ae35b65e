use std::path::PathBuf;

use midwatch_config::TaskOptions;
use midwatch_protocol::{CommentStatus, Op, Span, TaskId, Usd};
use midwatch_supervisor::Result;
use midwatch_supervisor::morning::{self, ReviewPlan};

use super::run::Terminal;
use crate::context::Context;
use crate::exit::Exit;
use crate::follow::Showing;
use crate::view;
use crate::view::comments::Format;

#[derive(clap::Args)]
pub struct Review {
    /// A task, or the branch or commit to compare HEAD with [default: your uncommitted changes]
    #[arg(value_name = "ID|BASE")]
    what: Option<String>,
    /// text, sarif, or github for workflow annotations
    #[arg(long, default_value = "text")]
    format: Format,
    /// A file for the reviewer to read as data, such as a pull request's description
    #[arg(long, value_name = "FILE")]
    attach: Vec<PathBuf>,
    /// The reviewer's model
    #[arg(long, value_name = "PROVIDER/MODEL")]
    model: Option<String>,
    /// The most to spend on the whole review, in dollars [default: 5]
    #[arg(long, value_name = "USD")]
    budget: Option<Usd>,
    /// The most time for each part of the diff [default: 30m]
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// Send nothing to a model outside this machine
    #[arg(long)]
    local_only: bool,
}

impl Review {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (Self { what, format, attach, model, budget, timeout, local_only }, ui) = (self, context.ui);
        let options = TaskOptions {
            model,
            budget,
            timeout,
            local_only: local_only.then_some(true),
            ..TaskOptions::default()
        };
        let plan =
            ReviewPlan { dir: context.cwd()?, what, options, attachments: super::bot::attachments(&attach)? };
        let terminal = |id, after| Terminal::new(ui, id, after, Showing::Aside);
        let reviewed = plan.run(context.home, &context.home.open_store()?, terminal)?;
        if ui.wants_json() {
            ui.json(&reviewed)
        } else {
            view::comments::print(ui, format, &reviewed.comments)
        }
        let (read, parts) = (reviewed.parts_read, reviewed.parts);
        reviewed.unfinished.iter().for_each(|task| ui.progress(&view::summary(task)));
        if read < parts {
            ui.error(&format!(
                "only {read} of {parts} parts were reviewed; the same command goes on from there"
            ));
            let exit = reviewed.unfinished.as_ref().map(Exit::of);
            return Ok(exit.filter(|_| !reviewed.interrupted).unwrap_or(Exit::Interrupted));
        }
        let (parts, open) =
            (view::count(parts, "part"), view::count(reviewed.comments.len(), "open comment"));
        ui.progress(&crate::ui::Line::plain(format!("read the diff in {parts}; {open}")));
        Ok(Exit::Success)
    }
}

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Comments {
    /// The task whose comments to show [default: those on the branch that you are on]
    id: Option<TaskId>,
    /// Addressed and dismissed ones too
    #[arg(long)]
    all: bool,
    /// text, sarif, or github for workflow annotations
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(subcommand)]
    answer: Option<Answer>,
}

#[derive(clap::Subcommand)]
enum Answer {
    /// Add a reply to a comment
    Reply { number: i64, text: String },
    /// Mark a comment as dealt with
    Address(Change),
    /// Mark a comment as wrong or unwanted, so that it is not raised again
    Dismiss(Change),
    /// Open a comment again
    Reopen(Change),
}

#[derive(clap::Args)]
struct Change {
    number: i64,
    /// The reason, which is kept as a reply
    #[arg(long, value_name = "TEXT")]
    why: Option<String>,
}

impl Comments {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (ui, store) = (context.ui, context.home.open_store()?);
        let Some(answer) = self.answer else {
            let mut comments = morning::comments(context.home, &store, &context.cwd()?, self.id)?;
            comments.retain(|comment| self.all || comment.status == CommentStatus::Open);
            if ui.wants_json() {
                ui.json(&comments)
            } else {
                view::comments::print(ui, self.format, &comments)
            }
            if comments.is_empty() {
                ui.note("no comment under this branch name; `midwatch review` makes them, and `midwatch comments ID` shows a task's");
            }
            return Ok(Exit::Success);
        };
        let (status, Change { number, why }) = match answer {
            Answer::Reply { number, text } => (None, Change { number, why: Some(text) }),
            Answer::Address(change) => (Some(CommentStatus::Addressed), change),
            Answer::Dismiss(change) => (Some(CommentStatus::Dismissed), change),
            Answer::Reopen(change) => (Some(CommentStatus::Open), change),
        };
        morning::record(context.home, &store, &[Op::AnswerComment { id: number, status, text: why }])?;
        ui.note(&format!(
            "comment {number} {}",
            status.map_or("has your reply".into(), |status| format!("is {status}"))
        ));
        Ok(Exit::Success)
    }
}
