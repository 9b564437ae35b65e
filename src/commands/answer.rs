use midwatch_protocol::{Answer, Op, QuestionKind, TaskId};
use midwatch_supervisor::Result;

use crate::context::Context;
use crate::exit::Exit;

#[derive(clap::Args)]
pub struct Reply {
    id: TaskId,
    /// What to say; - reads it from stdin
    text: String,
}

impl Reply {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let answer = Answer::Reply { text: context.text_argument(self.text)? };
        context.change_task(self.id, Op::Answer { id: self.id, answer })
    }
}

#[derive(clap::Args)]
pub struct Approve {
    id: TaskId,
}

impl Approve {
    pub fn run(self, context: &Context) -> Result<Exit> {
        context.change_task(self.id, Op::Answer { id: self.id, answer: Answer::Approve })
    }
}

#[derive(clap::Args)]
pub struct Deny {
    id: TaskId,
    /// The reason, which the model reads
    #[arg(long, value_name = "TEXT")]
    why: Option<String>,
}

impl Deny {
    pub fn run(self, context: &Context) -> Result<Exit> {
        context.change_task(self.id, Op::Answer { id: self.id, answer: Answer::Deny { why: self.why } })
    }
}

pub fn how_to_type(kind: QuestionKind) -> &'static str {
    match kind {
        QuestionKind::Approval => "Type y to allow it, n to refuse, or what to do instead:",
        QuestionKind::Open => "Type your answer:",
    }
}

/// A line typed at a terminal while `asked` is open. An empty one answers nothing.
pub fn from_typed(line: &str, asked: Option<QuestionKind>) -> Option<Answer> {
    Some(match (line.trim().to_lowercase().as_str(), asked) {
        ("", _) => return None,
        ("y" | "yes" | "ok" | "okay" | "approve" | "allow", Some(QuestionKind::Approval)) => Answer::Approve,
        ("n" | "no", Some(QuestionKind::Approval)) => Answer::Deny { why: None },
        _ => Answer::Reply { text: line.trim().into() },
    })
}
