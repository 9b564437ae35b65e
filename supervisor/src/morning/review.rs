//! A read-only agent comments on a diff. Each part of the diff is a task of its own, so that all of it is
//! read, and a review that is run again pays only for the parts that it had not finished.

use std::collections::HashMap;
use std::path::PathBuf;

use midwatch_agent::fenced;
use midwatch_config::{TaskOptions, digest};
use midwatch_inspect::{Chunk, anchor, chunks};
use midwatch_isolation::Repository;
use midwatch_protocol::{
    Attachment, Changes, CommentKind, CommentStatus, Decision, NewTask, Op, Remark, Review, State, Task,
    TaskId, Usd, Work,
};
use midwatch_queue::Store;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::comments::{Placed, Tree, subject};
use super::work::{Diff, diff, no_change};
use crate::{Draft, Error, Foreground, Home, Mode, Observer, Preparer, Result, Wanted};

const PART_BYTES: u64 = 60_000;
const MAX_DISMISSED_BYTES: usize = 8000;
const ORDERS: &str = "Review the change below. The checkout has the code after the change; read whatever helps, and \
change nothing. Comment only on real problems that the change brings in or leaves, each once; having no comment is \
fine. Say what is wrong and why it matters, and write no replacement code. In each place, `line` is the number at \
the left of the diff and `quote` is the exact text of that line, or of a few lines from there, without the number \
and the sign. Do not raise again what the user has dismissed.";

pub struct ReviewPlan {
    pub dir: PathBuf,
    /// A task's id, or the commit that `HEAD` is compared with; `None` for the uncommitted changes.
    pub what: Option<String>,
    /// `budget` is for all parts together.
    pub options: TaskOptions,
    pub attachments: Vec<Attachment>,
}

#[derive(Debug, Serialize)]
pub struct Reviewed {
    pub base: String,
    pub tip: String,
    pub parts: usize,
    pub parts_read: usize,
    /// The task of the part at which the review stopped short.
    pub unfinished: Option<Task>,
    #[serde(skip)]
    pub interrupted: bool,
    /// Those that are open, from this review and earlier ones.
    pub comments: Vec<Placed>,
}

#[derive(Deserialize)]
struct Answer {
    comments: Vec<Finding>,
}

#[derive(Deserialize)]
struct Finding {
    place: Place,
    kind: CommentKind,
    body: String,
}

#[derive(Deserialize)]
struct Place {
    path: String,
    line: f64,
    quote: String,
}

/// It has no field for replacement text.
fn answer_schema() -> Value {
    let object = |fields: Value| {
        let names: Vec<_> = fields.as_object().into_iter().flat_map(|fields| fields.keys()).collect();
        json!({ "type": "object", "additionalProperties": false, "required": names, "properties": fields })
    };
    let text = |most: usize| json!({ "type": "string", "minLength": 1, "maxLength": most });
    let place = object(json!({ "path": text(1000), "line": { "type": "integer" }, "quote": text(4000) }));
    let comment = object(json!({ "place": place, "kind": { "enum": CommentKind::ALL }, "body": text(4000) }));
    object(json!({ "comments": { "type": "array", "maxItems": 100, "items": comment } }))
}

impl ReviewPlan {
    pub fn run<O: Observer>(
        self,
        home: &Home,
        store: &Store,
        observe: impl Fn(TaskId, i64) -> O,
    ) -> Result<Reviewed> {
        let (diff, id) = self.change(home, store)?;
        let (repository, subject) = (&diff.repository, subject(&diff.repository, id)?);
        let mut attachments = self.attachments;
        let mut options = TaskOptions {
            repo: Some(repository.root().into()),
            base: Some(diff.tip.clone()),
            read_only: Some(true),
            title: Some(format!("Review {subject}")),
            ..self.options
        };
        if let Some(work) = id.map(|id| store.spec(id)).transpose()?.as_ref().and_then(|spec| spec.agent()) {
            attachments.push(Attachment {
                source: "the task that the change is for".into(),
                text: work.prompt.clone(),
            });
            // Work that had to stay on this machine is reviewed on it too.
            options.local_only = options.local_only.or(work.local_only.then_some(true));
        }
        let mut preparer = Preparer::new(home, self.dir, Mode::Foreground, None);
        preparer.ignore_task_defaults();
        let draft = Draft { wanted: Wanted::Prompt(ORDERS.into()), options, attachments };
        let template = preparer.task(draft, &HashMap::new())?;
        let submission = preparer.finish(Vec::new())?.0;
        let (model, budget) =
            template.spec.agent().map(|work| (work.model.clone(), work.budget)).unwrap_or_default();
        let settings = home.settings(Some(&template.spec.project))?.settings;
        let window = home.catalog(&settings).resolve(&model).map_err(Error::input)?.context_window;
        let parts = chunks(&repository.whole_diff(&diff.base, &diff.tip)?, window.min(PART_BYTES) as usize);

        // By tree, since each snapshot of the same uncommitted changes is a new commit.
        let local_only = template.spec.is_local_only();
        let context = template.spec.agent().map(|work| &work.attachments);
        let asked = json!([
            template.spec.project.to_string_lossy(),
            subject,
            repository.tree_of(&diff.tip)?,
            model,
            context,
            local_only
        ]);

        let mut tree = Tree::new(repository, &diff.tip);
        let all = || store.comments(repository.common_dir());
        let matters = |status, about: &str| {
            status == CommentStatus::Dismissed || (status == CommentStatus::Open && about == subject)
        };
        let known = tree.place_all(
            all()?.into_iter().filter(|comment| matters(comment.status, &comment.remark.subject)),
        )?;
        let (mut left, mut parts_read, mut unfinished, mut interrupted) = (budget, 0, None, false);
        for part in &parts {
            if interrupted {
                break;
            }
            let key = digest(format!("{asked}{}", part.text));
            let tasks = vec![part_task(&template, part, &known, format!("review-{key}"), left)];
            let (newest, new) =
                (store.newest_id()?, midwatch_protocol::Submission { tasks, ..submission.clone() });
            let mut task;
            (task, interrupted) = Foreground::New(new).run(home, store, &observe)?;
            if Some(task.id) <= newest && task.state != State::Completed {
                let changes = Changes {
                    budget: Some(left),
                    timeout: template.spec.timeout,
                    max_turns: template.spec.agent().map(|work| work.max_turns),
                    ..Changes::default()
                };
                (task, interrupted) =
                    Foreground::Resume { id: task.id, message: None, changes: changes.into() }
                        .run(home, store, &observe)?;
            }
            left = Usd((left.0 - task.cost_usd.unwrap_or_default().0).max(0));
            if task.state != State::Completed {
                unfinished = Some(task);
                break;
            }
            if task.review.is_none() {
                let remarks = remarks(&task, &mut tree, &known, &subject, &diff.tip, local_only)?;
                let comment = Op::Comment { repository: repository.common_dir().into(), remarks };
                super::record(
                    home,
                    store,
                    &[comment, Op::Decide { id: task.id, decision: Decision::new(Review::Seen) }],
                )?;
            }
            parts_read += 1;
        }
        let open = all()?
            .into_iter()
            .filter(|comment| comment.status == CommentStatus::Open && comment.remark.subject == subject);
        let comments = tree.place_all(open)?;
        Ok(Reviewed {
            base: diff.base.clone(),
            tip: diff.tip.clone(),
            parts: parts.len(),
            parts_read,
            unfinished,
            interrupted,
            comments,
        })
    }

    fn change(&self, home: &Home, store: &Store) -> Result<(Diff, Option<TaskId>)> {
        // Seven digits may be a short commit id, and no queue has that many tasks.
        if let Some(id) = self.what.as_ref().filter(|what| what.len() < 7).and_then(|what| what.parse().ok())
        {
            return Ok((diff(home, store, id)?.ok_or_else(|| no_change(id))?, Some(id)));
        }
        let repository = Repository::discover(&self.dir, &home.env.0)?;
        let head = repository.resolve("HEAD").map_err(Error::input)?;
        let (base, tip) = match &self.what {
            None => (head, repository.snapshot()?),
            Some(name) => {
                let fork = repository.merge_base(&repository.resolve(name).map_err(Error::input)?, &head)?;
                let apart = || {
                    Error::Input(format!(
                        "{name} and HEAD share no history here; in a shallow clone, `git fetch --deepen 100` brings more"
                    ))
                };
                (fork.ok_or_else(apart)?, head)
            }
        };
        if self.what.is_none() && base == tip {
            return Err(Error::input(
                "nothing is uncommitted; name a task, or a base as in `midwatch review main`",
            ));
        }
        Ok((Diff::between(repository, base, tip)?, None))
    }
}

fn part_task(template: &NewTask, part: &Chunk, known: &[Placed], key: String, budget: Usd) -> NewTask {
    let mut task = NewTask { key: Some(key), ..template.clone() };
    let dismissed = known
        .iter()
        .filter(|old| old.status == CommentStatus::Dismissed && part.paths.contains(&old.path))
        .filter(|old| old.may_reach(&template.spec));
    let dismissed: String =
        dismissed.map(|old| format!("{}: {}\n{}\n\n", old.path, old.quote, old.body)).collect();
    if let Work::Agent(work) = &mut task.spec.work {
        work.prompt = format!("{ORDERS}\n\n{}", fenced("the change, or one part of it", &part.text));
        if !dismissed.is_empty() {
            let shown = &dismissed[..dismissed.floor_char_boundary(MAX_DISMISSED_BYTES)];
            work.prompt += &format!("\n\n{}", fenced("comments that the user dismissed", shown));
        }
        (work.budget, work.output_schema, work.foreign) = (budget, Some(answer_schema()), true);
    }
    task
}

/// The part's comments, without those that repeat a `known` one.
fn remarks(
    task: &Task,
    tree: &mut Tree,
    known: &[Placed],
    subject: &str,
    commit: &str,
    local_only: bool,
) -> Result<Vec<Remark>> {
    let answer: Answer = serde_json::from_str(task.result.as_deref().unwrap_or_default())
        .map_err(|error| Error::Failed(format!("the answer of task {} cannot be read: {error}", task.id)))?;
    let mut remarks = Vec::new();
    for Finding { place, kind, body } in answer.comments {
        let path = place.path.trim_start_matches("./").replace('\0', "");
        let anchor = anchor::attach(tree.text(&path)?.unwrap_or_default(), place.line as usize, &place.quote);
        let (quote, last) = (anchor.quote.join("\n"), (anchor.line + anchor.quote.len()).saturating_sub(1));
        let repeats = |old: &Placed| {
            let is_here = match old.line.zip(old.end_line) {
                Some((start, end)) if anchor.line > 0 => start <= last && anchor.line <= end,
                _ => old.quote.trim() == quote.trim(),
            };
            old.path == path && is_here && (old.kind == kind || old.body == body)
        };
        if !known.iter().any(repeats) {
            let (subject, commit) = (subject.into(), commit.into());
            remarks.push(Remark { subject, commit, path, anchor, kind, body, local_only });
        }
    }
    Ok(remarks)
}
