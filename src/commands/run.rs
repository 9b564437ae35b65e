use std::collections::HashMap;
use std::io::IsTerminal;

use async_trait::async_trait;
use jiff::Timestamp;
use midwatch_config::TaskOptions;
use midwatch_protocol::{Answer, Dependency, NewTask, Question, State, TaskId};
use midwatch_queue::Store;
use midwatch_supervisor::{Draft, Error, Foreground, Mode, Observer, Preparer, Result, Wanted};

use crate::context::Context;
use crate::exit::Exit;
use crate::follow::{Reader, Showing, conclude};
use crate::ui::{BOLD, Line, Ui};
use crate::view;

#[derive(clap::Args)]
pub struct Run {
    /// What the agent should do, or with --resume what to tell it; - reads it from stdin
    #[arg(required_unless_present = "resume")]
    prompt: Option<String>,
    /// Continue a task where it stopped
    #[arg(long, value_name = "ID")]
    resume: Option<TaskId>,
    #[command(flatten)]
    options: TaskOptions,
    #[command(flatten)]
    bot: super::bot::Bot,
}

impl Run {
    pub fn run(self, context: &Context) -> Result<Exit> {
        self.bot.check_outputs()?;
        self.work(context).inspect_err(|error| self.bot.write_refusal(error))
    }

    fn work(&self, context: &Context) -> Result<Exit> {
        let (prompt, resume, options) = (self.prompt.clone(), self.resume, self.options.clone());
        let (bot, ui) = (&self.bot, context.ui);
        let prompt = prompt.map(|prompt| context.text_argument(prompt)).transpose()?;
        let mut preparer = Preparer::new(context.home, context.cwd()?, Mode::Foreground, None);
        let store = context.home.open_store()?;
        let foreground = match resume {
            Some(id) => {
                let spec = store.spec(id)?;
                bot.check_resumed(&spec)?;
                Foreground::Resume {
                    id,
                    message: prompt,
                    changes: preparer.changes(&spec, options, None)?.into(),
                }
            }
            None => {
                let draft = Draft {
                    wanted: Wanted::Prompt(prompt.unwrap_or_default()),
                    options,
                    attachments: Vec::new(),
                };
                let mut task = preparer.task(draft, &HashMap::new())?;
                bot.shape(context, &mut task)?;
                wait_for_its_turn(context, &store, &mut task)?;
                let (submission, notes) = preparer.finish(vec![task])?;
                notes.iter().for_each(|note| ui.note(note));
                Foreground::New(submission)
            }
        };
        let terminal = |id, after| Terminal::new(ui, id, after, Showing::Progress);
        let (mut task, interrupted) = foreground.run(context.home, &store, terminal)?;
        if !task.is_settled() {
            // Its key named a task that is under way, or a late message sent it back to the queue.
            context.client().wait(&[task.id])?;
            task = store.task(task.id)?;
        }
        let written = bot.write(context, &store, &task);
        conclude(ui, &task);
        if let Err(error) = written {
            ui.error(&error.to_string());
            return Ok(Exit::Failed);
        }
        Ok(if interrupted && task.state != State::Completed { Exit::Interrupted } else { Exit::of(&task) })
    }
}

/// `--after` and `--at`, for a task that the queue does not hold.
fn wait_for_its_turn(context: &Context, store: &Store, task: &mut NewTask) -> Result<()> {
    for dependency in &task.after {
        let &Dependency::Task(id) = dependency else { continue };
        if !store.task(id)?.is_settled() {
            context.ui.note(&format!("waiting for task {id}"));
            context.client().wait(&[id])?;
        }
        let state = store.task(id)?.state;
        if state != State::Completed {
            return Err(Error::Failed(format!(
                "this comes after task {id}, which is {state}; see `midwatch show {id}`"
            )));
        }
    }
    if let Some(at) = task.at.take() {
        context.ui.note(&format!("waiting until {}", view::local_time(at)));
        while let Ok(left) = std::time::Duration::try_from(Timestamp::now().duration_until(at)) {
            std::thread::sleep(left.min(std::time::Duration::from_secs(30)));
        }
    }
    Ok(())
}

pub struct Terminal<'a> {
    ui: &'a Ui,
    reader: Reader<'a>,
}

impl<'a> Terminal<'a> {
    pub fn new(ui: &'a Ui, id: TaskId, after: i64, showing: Showing) -> Self {
        Self { ui, reader: Reader::new(ui, id, after, showing) }
    }
}

#[async_trait(?Send)]
impl Observer for Terminal<'_> {
    fn changed(&self, store: &Store) {
        // A store that cannot be read cannot be written either, and that ends the run with the cause.
        drop(self.reader.catch_up(store));
    }

    fn delta(&self, text: &str) {
        self.ui.tick(text);
    }

    async fn ask(&self, question: &Question) -> Option<Answer> {
        if self.ui.wants_json() || !std::io::stdin().is_terminal() || !std::io::stderr().is_terminal() {
            return None;
        }
        self.ui.progress(&Line::new(BOLD, super::answer::how_to_type(question.kind)));
        let typed = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()?.ok()).await.ok()??;
        super::answer::from_typed(&typed, Some(question.kind))
    }
}
