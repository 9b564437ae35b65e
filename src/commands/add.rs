use std::collections::HashMap;
use std::path::PathBuf;

use midwatch_config::TaskOptions;
use midwatch_protocol::{NewBatch, Op, Task};
use midwatch_supervisor::{Draft, Mode, Preparer, Result};

use crate::context::Context;
use crate::exit::Exit;
use crate::follow::{Reader, Showing};
use crate::ui::Line;
use crate::view;
use crate::voice::{self, Heard};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub struct Add {
    /// What the agent should do; - reads it from stdin
    #[arg(group = "what")]
    prompt: Option<String>,
    /// Queue your own command, run in this folder with no model and no sandbox
    #[arg(long, group = "what", value_name = "CMD")]
    shell: Option<String>,
    /// Queue a batch from JSON Lines, TOML or a Markdown checklist, all or none; - reads stdin. --budget then caps the whole batch
    #[arg(long, group = "what", conflicts_with_all = ["key", "title"])]
    file: Option<PathBuf>,
    /// Speak the prompt or a command such as "stop task seven", or take it from an audio file
    #[arg(long, group = "what", value_name = "FILE", conflicts_with = "dry_run")]
    voice: Option<Option<PathBuf>>,
    /// Queue a spoken prompt without asking
    #[arg(long, conflicts_with_all = ["prompt", "shell", "file"])]
    yes: bool,
    /// Queue a batch with a task for each matching file, which {file} stands for
    #[arg(long, value_name = "GLOB", conflicts_with_all = ["file", "key", "title"])]
    each: Option<String>,
    /// Queue nothing: show the plan, and try keys, repositories, setup and verify with no model call
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// Follow the task, and exit as it ends
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    options: TaskOptions,
}

impl Add {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (Self { mut prompt, shell, file, voice, yes, each, dry_run, wait, mut options }, ui) =
            (self, context.ui);
        if let Some(clip) = voice {
            match spoken(context, clip, yes, options.local_only == Some(true))? {
                Ok(text) => prompt = Some(text),
                Err(exit) => return Ok(exit),
            }
        }
        let names_a_batch = |word: &&String| {
            !word.contains(' ')
                && [".md", ".toml", ".jsonl"].iter().any(|end| word.ends_with(end))
                && std::path::Path::new(word).is_file()
        };
        if let Some(word) = prompt.as_ref().filter(names_a_batch) {
            return Err(midwatch_supervisor::Error::Input(format!(
                "{word} is a file, not a prompt; `midwatch add --file {word}` queues its tasks"
            )));
        }
        let name =
            file.as_ref().map(|file| file.file_name().unwrap_or_default().to_string_lossy().into_owned());
        let batch = name.or(each.clone()).map(|name| NewBatch { name, budget: options.budget.take() });
        let mut preparer = Preparer::new(context.home, context.cwd()?, Mode::Queued, batch);
        let tasks = match (file, each) {
            (Some(file), _) if file.as_os_str() == "-" => {
                preparer.file_text("stdin".as_ref(), &context.text_argument("-".into())?, &options)?
            }
            (Some(file), _) => preparer.file(&file, &options)?,
            (None, Some(pattern)) => preparer.each(&pattern, &context.wanted(prompt, shell)?, &options)?,
            (None, None) => {
                let draft =
                    Draft { wanted: context.wanted(prompt, shell)?, options, attachments: Vec::new() };
                vec![preparer.task(draft, &HashMap::new())?]
            }
        };
        if dry_run {
            let (submission, notes) = preparer.finish_unpinned(tasks);
            return super::dry_run::run(context, &submission, &notes);
        }
        let (submission, notes) = preparer.finish(tasks)?;
        let ids = context.client().apply(Op::Submit(submission))?;
        for id in &ids {
            if ui.wants_json() {
                ui.json(&serde_json::json!({ "type": "added", "id": id }))
            } else {
                ui.say(id)
            }
        }
        notes.iter().for_each(|note| ui.note(note));
        ui.flush();
        match ids[..] {
            _ if !wait => Ok(Exit::Success),
            [id] => {
                let store = context.store()?;
                super::wait::mention_a_pause(context)?;
                let task =
                    Reader::new(ui, id, 0, Showing::Progress).follow(context, &store, Task::is_settled)?;
                if ui.wants_json() {
                    crate::follow::conclude(ui, &task)
                } else {
                    ui.progress(&view::summary(&task))
                }
                Ok(Exit::of(&task))
            }
            _ => super::wait::wait_for(context, &ids, None),
        }
    }
}

/// The prompt to queue, or how to exit when there is none.
fn spoken(
    context: &Context,
    clip: Option<PathBuf>,
    yes: bool,
    local_only: bool,
) -> Result<Result<String, Exit>> {
    let (kind, text, exit, said) = match voice::listen(context, clip.as_deref(), local_only)? {
        Heard::Done(done) => ("done", done.clone(), Exit::Success, done),
        Heard::Draft(draft) if yes => return Ok(Ok(draft)),
        Heard::Draft(draft) => match voice::confirm(context, draft.clone())? {
            Some(prompt) => return Ok(Ok(prompt)),
            None => {
                ("draft", draft, Exit::NeedsPerson, "nothing was queued; --yes queues a draft unasked".into())
            }
        },
    };
    if context.ui.wants_json() {
        context.ui.json(&serde_json::json!({ "type": kind, "text": text }));
    }
    context.ui.progress(&Line::plain(said));
    Ok(Err(exit))
}
