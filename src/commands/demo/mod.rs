mod project;

use std::collections::HashMap;
use std::path::Path;

use midwatch_config::{Switch, TaskOptions, Usd};
use midwatch_protocol::{NewBatch, Op, Task, TaskId};
use midwatch_providers::Pricing;
use midwatch_supervisor::{
    Client, Draft, Error, Home, Mode, Preparer, Result, Wanted, block_on, termination,
};

use self::project::BUGS;
use crate::context::Context;
use crate::exit::Exit;
use crate::ui::{BOLD, DIM, Line, Ui};
use crate::view;

const CAP: Usd = Usd(500_000);

#[derive(clap::Args)]
pub struct Demo {
    /// Use the built-in script even if a model is set up
    #[arg(long)]
    script: bool,
}

impl Demo {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (ui, confined) = (context.ui, midwatch_isolation::probe().can_confine());
        let model = match () {
            () if self.script => Err("as asked".to_owned()),
            () if !confined => Err("with no sandbox, since this machine has none".to_owned()),
            () => users_model(context.home)?,
        };
        let say = |line: Line| if ui.wants_json() { ui.progress(&line) } else { ui.line(&line) };
        say(Line::new(
            BOLD,
            match &model {
                Ok(name) => format!("Demo with your model, {name}, under a cap of {CAP}."),
                Err(why) => format!("Demo with the built-in script in place of a model, {why}."),
            },
        ));

        let scratch = |name| {
            tempfile::Builder::new().prefix(name).tempdir().map_err(Error::io("make a temporary folder"))
        };
        let (state, repository) = (scratch("midwatch-state-")?, scratch("midwatch-demo-")?.keep());
        project::create(&repository)?;
        // A queue of its own, with the user's settings and keys.
        let mut env = context.home.env.clone();
        env.0.insert("MIDWATCH_STATE".into(), state.path().to_string_lossy().into_owned());
        let home = Home::find(env)?;
        let ran = submit(&home, &repository, state.path(), model.ok(), confined).and_then(|ids| {
            stop_on_signal(&home, &ids);
            watch(&home, ui, &ids)
        });
        Client::new(&home).stop()?;
        drop(midwatch_isolation::remove_tree(state.path()));

        let tasks = ran?;
        if ui.wants_json() {
            ui.json(&serde_json::json!({ "repository": repository, "tasks": tasks }));
        }
        say(Line::default());
        tasks.iter().for_each(|task| say(view::summary(task)));
        say(Line::plain(format!(
            "\nLook at the branches:\n  cd {}\n  git log --oneline --graph --branches",
            repository.display()
        )));
        tasks
            .iter()
            .filter_map(|task| task.branch.as_ref())
            .for_each(|branch| say(Line::plain(format!("  git diff main {branch}"))));
        say(Line::plain(
            "\nThen, in a repository of your own:\n  midwatch add \"Fix the date parser\" --verify \"cargo test\"",
        ));
        Ok(tasks.iter().map(Exit::of).fold(Exit::Success, Exit::worst))
    }
}

/// The model to use, or why there is none.
fn users_model(home: &Home) -> Result<Result<String, String>> {
    let settings = home.settings(None)?.settings;
    let catalog = home.catalog(&settings);
    let name = match settings.model.clone() {
        Some(name) => name,
        None => match block_on(catalog.default_model())? {
            Ok(name) => name,
            Err(_) => return Ok(Err("since none is set up".into())),
        },
    };
    Ok(match block_on(catalog.check(&name))? {
        Ok(model) if matches!(model.pricing, Pricing::Unknown) => {
            Err(format!("since {name} has no known price to cap"))
        }
        Ok(model) => Ok(model.name),
        Err(error) => Err(format!("since {error}")),
    })
}

fn submit(
    home: &Home,
    repository: &Path,
    scripts: &Path,
    model: Option<String>,
    confined: bool,
) -> Result<Vec<TaskId>> {
    let batch = NewBatch { name: "demo".into(), budget: Some(CAP) };
    let (mut preparer, mut tasks) =
        (Preparer::new(home, repository.into(), Mode::Queued, Some(batch)), Vec::new());
    preparer.ignore_task_defaults();
    for bug in &BUGS {
        let script = scripts.join(format!("{}.jsonl", bug.name));
        std::fs::write(&script, bug.script()).map_err(Error::io("write the demo's script"))?;
        let options = TaskOptions {
            model: model.clone().or_else(|| Some(format!("script/{}", script.display()))),
            verify: Some(bug.verify()),
            max_turns: Some(20),
            retries: Some(0),
            sandbox: (!confined).then_some(Switch::Off),
            ..TaskOptions::default()
        };
        let draft = Draft { wanted: Wanted::Prompt(bug.prompt.into()), options, attachments: Vec::new() };
        tasks.push(preparer.task(draft, &HashMap::new())?);
    }
    Client::new(home).apply(Op::Submit(preparer.finish(tasks)?.0))
}

/// Ctrl-C stops the tasks, after which the demo ends in the usual way.
fn stop_on_signal(home: &Home, ids: &[TaskId]) {
    let (home, ids) = (home.clone(), ids.to_vec());
    std::thread::spawn(move || {
        if let Ok(Ok(())) = block_on(async {
            termination()?.await;
            Ok::<_, Error>(())
        }) {
            ids.into_iter().for_each(|id| drop(Client::new(&home).apply(Op::Stop(id))));
        }
    });
}

/// Shows the journals side by side. A task that parks is stopped, since nobody will come back to it.
fn watch(home: &Home, ui: &Ui, ids: &[TaskId]) -> Result<Vec<Task>> {
    let (store, client, mut shown) = (home.open_store()?, Client::new(home), vec![0; ids.len()]);
    let mut subscription = client.follow(ids)?;
    loop {
        subscription.next_change()?;
        let tasks = ids.iter().map(|id| store.task(*id)).collect::<Result<Vec<_>, _>>()?;
        for (task, shown) in tasks.iter().zip(&mut shown) {
            for entry in store.journal(task.id, *shown) {
                let entry = entry?;
                *shown = entry.seq;
                if let Some(line) = view::narrate(&entry.event, false) {
                    ui.progress(&line.with_margin(&Line::new(DIM, format!("{} │ ", task.id))));
                }
            }
            if task.state == midwatch_protocol::State::Waiting {
                ui.progress(&view::summary(task));
                client.apply(Op::Stop(task.id))?;
            }
        }
        if tasks.iter().all(|task| task.state.has_ended()) {
            return Ok(tasks);
        }
    }
}
