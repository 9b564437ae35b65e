use std::num::NonZeroU32;

use midwatch_config::{JobOptions, Span, TaskOptions, Usd};
use midwatch_protocol::{Cause, Trigger, one_line};
use midwatch_supervisor::{Mode, Preparer, Result, RoutineDraft};

use super::routines::{self, Job, Kind, Manage};
use crate::context::Context;
use crate::exit::Exit;
use crate::ui::Line;

const DEBOUNCE: Span = Span::seconds(2);

#[derive(clap::Args)]
pub struct On {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// When files that match a glob change
    #[command(mut_arg("subject", |arg| arg.value_name("GLOB").help("Relative to this folder; ** crosses folders")))]
    Changed(Rule),
    /// When a branch moves
    #[command(mut_arg("subject", |arg| arg.value_name("BRANCH").help("A local branch")))]
    Commit(Rule),
    /// When a task with a tag fails
    #[command(mut_arg("subject", |arg| arg.value_name("TAG").help("The tag to listen for")))]
    Failed(Rule),
    /// When a task with a tag completes
    #[command(mut_arg("subject", |arg| arg.value_name("TAG").help("The tag to listen for")))]
    Completed(Rule),
    /// When /hooks/NAME is posted to, with the token that this prints
    #[command(mut_arg("subject", |arg| arg.value_name("NAME").help("The last part of the URL")))]
    Webhook(Rule),
    /// Queue each batch file that is dropped into a folder, which this makes
    Inbox {
        /// The folder's name
        #[arg(default_value = "default")]
        name: String,
        /// The most that all its files together spend in any 30 days; --budget caps each file
        #[arg(long, value_name = "USD")]
        job_budget: Option<Usd>,
        #[command(flatten)]
        options: TaskOptions,
    },
    #[command(flatten)]
    Manage(Manage),
}

#[derive(clap::Args)]
struct Rule {
    #[arg(index = 1)]
    subject: String,
    /// Wait until events have stopped for this long
    #[arg(long, value_name = "DURATION", default_value_t = DEBOUNCE)]
    debounce: Span,
    /// The most runs in any hour; further events wait
    #[arg(long, value_name = "N", default_value = "10")]
    per_hour: NonZeroU32,
    #[command(flatten)]
    job: Job,
}

impl Rule {
    fn draft(self, context: &Context, on: Cause) -> Result<RoutineDraft> {
        self.job.draft(context, Trigger::Rule { on, debounce: self.debounce, per_hour: self.per_hour.get() })
    }
}

impl On {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (ui, mut token) = (context.ui, None);
        let mut preparer = Preparer::new(context.home, context.cwd()?, Mode::Queued, None);
        let draft = match self.action {
            Action::Changed(rule) => preparer
                .on_change(rule.subject.clone(), &rule.job.options.repo)
                .and_then(|on| rule.draft(context, on))?,
            Action::Commit(rule) => preparer
                .on_commit(rule.subject.clone(), &rule.job.options.repo)
                .and_then(|on| rule.draft(context, on))?,
            Action::Failed(rule) => {
                let tag = one_line(&rule.subject, 100);
                rule.draft(context, Cause::Failed { tag })?
            }
            Action::Completed(rule) => {
                let tag = one_line(&rule.subject, 100);
                rule.draft(context, Cause::Completed { tag })?
            }
            Action::Webhook(rule) => {
                let (on, secret) = Preparer::on_webhook(rule.subject.clone())?;
                token = Some(secret);
                let name = rule.subject.clone();
                let draft = rule.draft(context, on)?;
                RoutineDraft { name: draft.name.clone().or(Some(name)), ..draft }
            }
            Action::Inbox { name, job_budget, options } => {
                let trigger =
                    Trigger::Rule { on: preparer.on_inbox(&name)?, debounce: DEBOUNCE, per_hour: u32::MAX };
                RoutineDraft {
                    name: Some(name),
                    trigger,
                    wanted: None,
                    options,
                    job: JobOptions { job_budget, ..JobOptions::default() },
                }
            }
            Action::Manage(action) => return action.run(context, Kind::Rule),
        };
        let stored = routines::add(context, preparer, draft)?;
        let (status, mut report) = (context.client().start()?, routines::as_json(&stored));
        match (stored.routine.trigger.cause(), token) {
            (Some(Cause::Webhook { name, .. }), Some(token)) => {
                let url = status.webhooks.map(|address| format!("http://{address}/hooks/{name}"));
                let target = url.clone().unwrap_or_else(|| format!("/hooks/{name}"));
                if !ui.wants_json() {
                    ui.progress(&Line::plain(format!("POST to {target} with this header, which is shown only now:\nAuthorization: Bearer {token}")));
                }
                (report["url"], report["token"]) = (url.into(), token.into());
            }
            (Some(Cause::Inbox { folder }), _) => {
                ui.progress(&Line::plain(format!("drop batch files into {}", folder.display())));
                report["folder"] = folder.to_string_lossy().into();
            }
            _ => {}
        }
        if ui.wants_json() {
            ui.json(&report)
        } else {
            ui.say(stored.id)
        }
        status.warnings.iter().for_each(|warning| ui.note(warning));
        Ok(Exit::Success)
    }
}
