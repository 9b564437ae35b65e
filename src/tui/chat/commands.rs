//! What the slash commands do. Each passes an order to the conversation, or shows something.

use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use midwatch_config::{LOCAL_ONLY, Settings, Switch, TaskOptions, project_root};
use midwatch_protocol::{Kind, Spec, Task, TaskId, one_line};
use midwatch_queue::Filter;
use midwatch_supervisor::conversation::Order;
use midwatch_supervisor::{Error, Result, morning};

use super::Chat;
use super::live::tokens;
use super::menu::{Choice, Menu, Of};
use super::slash::{self, Does};
use crate::tui::theme::Theme;
use crate::tui::{diff, terminal};
use crate::view;
use crate::voice::{self, Heard};

impl Chat<'_> {
    /// `shown` is `whole` with its long pastes as labels.
    pub(super) fn submit(&mut self, shown: &str, whole: &str) -> Result<()> {
        let (command, line) = (slash::split(whole), whole.strip_prefix('!'));
        // An answer comes back through the journal.
        if self.question.is_none() || command.is_some() || line.is_some() {
            self.transcript.said(shown);
        }
        match (command, line) {
            (Some((name, arguments)), _) => match slash::find(name, &self.library())? {
                (_, Does::Here(act)) => act(self, arguments),
                (name, Does::Skill) => self.say(&format!("/{name} {arguments}")),
                (_, Does::Command(name, usual)) => {
                    self.run(name, if arguments.is_empty() { usual } else { arguments })
                }
            },
            (_, Some("")) => Err(Error::input("write a command after the !")),
            (_, Some(line)) => self.ordered(Order::Shell(line.trim().into())),
            _ => self.say(whole),
        }
    }

    fn ordered(&self, order: Order) -> Result<()> {
        self.order(order);
        Ok(())
    }

    fn say(&mut self, text: &str) -> Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        self.question = None;
        self.ordered(Order::Say(text.trim().into()))
    }

    /// Runs a command of the command line on the terminal, as if it had been typed at a shell.
    fn run(&mut self, name: &str, arguments: &str) -> Result<()> {
        let words = match arguments.split_once(' ') {
            // Their one argument is free text.
            Some((verb @ ("add" | "search"), text))
                if name == "memory" && !text.starts_with(['-', '"', '\'']) && !text.contains(" --") =>
            {
                vec![verb.into(), text.into()]
            }
            _ => shlex::split(arguments).ok_or_else(|| Error::input("a quote is not closed"))?,
        };
        self.run_own_command(name, &words, Stdio::inherit()).map(drop)
    }

    /// In a process of its own, so that Ctrl-C ends the command and not the chat.
    fn run_own_command(&mut self, name: &str, arguments: &[String], output: Stdio) -> Result<ExitStatus> {
        let policy = self.is_local_only()?.then_some((LOCAL_ONLY, "1"));
        let run =
            |program| Command::new(program).arg(name).args(arguments).envs(policy).stdout(output).status();
        self.lend(|| std::env::current_exe().and_then(run))?
            .map_err(Error::io(format!("run `midwatch {name}`")))
    }

    fn task(&self) -> Result<&Task> {
        self.standing
            .task
            .as_ref()
            .ok_or_else(|| Error::input("nothing has been said in this conversation yet"))
    }

    fn spec(&self) -> Result<Option<Spec>> {
        self.standing.task.as_ref().map(|task| Ok(self.context.home.open_store()?.spec(task.id)?)).transpose()
    }

    fn is_local_only(&self) -> Result<bool> {
        let of_task = self.spec()?.is_some_and(|spec| spec.is_local_only());
        Ok(of_task || self.outset.options.local_only == Some(true))
    }

    pub(super) fn settings(&self) -> Result<Settings> {
        Ok(self.context.home.settings(Some(project_root(&self.outset.cwd)))?.settings)
    }

    fn change(&mut self, options: TaskOptions) -> Result<()> {
        self.ordered(Order::Change(options.into()))
    }

    pub(super) fn help(&mut self) -> Result<()> {
        let commands = slash::TABLE.iter().map(|(name, usage, about, _)| (format!("/{name} {usage}"), about));
        self.transcript.listing("Keys", self.keys.help());
        self.transcript.listing("Commands", commands);
        self.transcript
            .note("@ completes a file's name, ! runs a shell line, and /skills lists your own commands");
        Ok(())
    }

    pub(super) fn exit(&mut self) -> Result<()> {
        self.is_over = true;
        Ok(())
    }

    pub(super) fn clear(&mut self) -> Result<()> {
        let (model, effort) = (self.standing.model.clone(), self.standing.effort);
        if !self.standing.is_queued && self.outset.options.agent.is_none() {
            (self.outset.options.model, self.outset.options.effort) = (model, effort);
        }
        if self.is_local_only()? {
            self.outset.options.local_only = Some(true);
        }
        self.begin_anew();
        self.screen.clear().map_err(super::cannot_draw)?;
        self.transcript.fresh.clear();
        self.greet();
        Ok(())
    }

    pub(super) fn resume(&mut self, id: &str) -> Result<()> {
        let store = self.context.home.open_store()?;
        if !id.is_empty() {
            let id = store.task(task_id(id)?)?.id;
            self.begin_anew();
            self.open(id, false);
            return Ok(());
        }
        let (project, everything, mut choices) =
            (project_root(&self.outset.cwd), Filter::default(), Vec::new());
        for task in store.tasks(&everything) {
            let task = task?;
            if task.kind == Kind::Agent && task.project == project {
                let about = format!(
                    "{:.16}  {}",
                    view::local_time(task.ended_at.unwrap_or(task.created_at)),
                    task.state
                );
                let label = format!("{:>3}  {}", task.id, one_line(&task.title, 100));
                choices.push(Choice { value: task.id.to_string(), label, about });
            }
        }
        if choices.is_empty() {
            return Err(Error::input("this project has no earlier conversation"));
        }
        self.menu = Some(Menu::new(Of::Tasks, choices.into_iter().rev().collect(), ""));
        Ok(())
    }

    pub(super) fn rename(&mut self, title: &str) -> Result<()> {
        if title.is_empty() {
            return Err(Error::input("give the title, as in `/rename Date parser`"));
        }
        self.change(TaskOptions { title: Some(title.into()), ..Default::default() })
    }

    pub(super) fn hand_over(&mut self, text: &str) -> Result<()> {
        self.ordered(Order::HandOver(text.into()))
    }

    pub(super) fn stop(&mut self) -> Result<()> {
        self.ordered(Order::Interrupt)
    }

    pub(super) fn compact(&mut self) -> Result<()> {
        self.ordered(Order::Compact)
    }

    /// A message that counts on a mode must not reach the model without it.
    fn check_at_rest(&self) -> Result<()> {
        match self.working_since.is_some() || self.standing.is_queued {
            true => Err(Error::input("that needs a conversation that is at rest, and not in the queue")),
            false => Ok(()),
        }
    }

    pub(super) fn plan(&mut self, text: &str) -> Result<()> {
        self.check_at_rest()?;
        self.order(Order::Plan(!text.is_empty() || !self.standing.is_planning));
        self.say(text)
    }

    pub(super) fn goal(&mut self, text: &str) -> Result<()> {
        self.check_at_rest()?;
        match text.to_lowercase().as_str() {
            "" => Err(Error::input(
                "say what must be true at the end, as in `/goal the tests pass`; `/goal off` ends it",
            )),
            "off" => self.ordered(Order::Goal(None)),
            _ => self.ordered(Order::Goal(Some(text.into()))),
        }
    }

    pub(super) fn model(&mut self, name: &str) -> Result<()> {
        if !name.is_empty() {
            return self.change(TaskOptions { model: Some(name.into()), ..Default::default() });
        }
        let name = self.standing.model.as_deref().unwrap_or("not chosen");
        self.transcript.note(&format!(
            "the model is {name}; `/model PROVIDER/MODEL` changes it, and `!midwatch models` lists others"
        ));
        Ok(())
    }

    pub(super) fn effort(&mut self, level: &str) -> Result<()> {
        self.change(TaskOptions { effort: Some(level.parse().map_err(Error::Input)?), ..Default::default() })
    }

    pub(super) fn budget(&mut self, dollars: &str) -> Result<()> {
        self.change(TaskOptions {
            budget: Some(dollars.parse().map_err(Error::input)?),
            ..Default::default()
        })
    }

    pub(super) fn show_context(&mut self) -> Result<()> {
        let (used, window) = (self.standing.used, self.standing.window);
        let filled = window.map_or(0, |window| (used * 30).div_ceil(window.max(1)).min(30)) as usize;
        let entries = [
            ("used", format!("{}{} {} tokens", "█".repeat(filled), "░".repeat(30 - filled), tokens(used))),
            ("window", window.map_or("not known".into(), |window| format!("{} tokens", tokens(window)))),
        ];
        self.transcript.listing("Context, as of the last turn", entries);
        Ok(())
    }

    pub(super) fn cost(&mut self, options: &str) -> Result<()> {
        let Some(task) = self.standing.task.as_ref().filter(|_| options.is_empty()) else {
            return self.run("cost", options);
        };
        let (usage, budget) = (task.usage, self.standing.budget.map(|budget| format!(" of {budget}")));
        let entries = [
            (
                "spent",
                format!(
                    "{}{} in {}",
                    view::cost(task),
                    budget.unwrap_or_default(),
                    view::count(task.turns as usize, "turn")
                ),
            ),
            (
                "input",
                format!(
                    "{} tokens, {} from the cache",
                    tokens(usage.input_tokens),
                    tokens(usage.cache_read_tokens)
                ),
            ),
            ("output", format!("{} tokens", tokens(usage.output_tokens))),
        ];
        self.transcript.listing("This conversation", entries);
        Ok(())
    }

    pub(super) fn diff(&mut self, id: &str) -> Result<()> {
        let home = self.context.home;
        let on_a_branch = self.standing.task.as_ref().filter(|task| task.base.is_some()).map(|task| task.id);
        let diff = match if id.is_empty() { on_a_branch } else { Some(task_id(id)?) } {
            Some(id) => morning::diff(home, &home.open_store()?, id)?,
            None => Some(morning::Diff::uncommitted(home, &self.outset.cwd)?),
        };
        match diff.map(|diff| diff.text()).transpose()?.filter(|text| !text.is_empty()) {
            Some(text) => {
                self.transcript.below(diff::unified(&text, &self.transcript.theme).collect(), usize::MAX)
            }
            None => self.transcript.note("there is no change to show"),
        }
        Ok(())
    }

    pub(super) fn export(&mut self, file: &str) -> Result<()> {
        let id = self.task()?.id.to_string();
        let file = if file.is_empty() { format!("midwatch-{id}.md") } else { file.into() };
        let output = crate::commands::open_output(
            &self.context.home.env.expand_tilde(&file),
            std::fs::File::options().write(true).create_new(true),
        )?;
        if self.run_own_command("export", &[id], output.into())?.success() {
            self.transcript.note(&format!("written to {file}"));
        }
        Ok(())
    }

    pub(super) fn skills(&mut self, text: &str) -> Result<()> {
        let library = self.library();
        let name = text.split_whitespace().next().unwrap_or_default().to_lowercase();
        match library.skills().any(|(known, _)| known == name) {
            true => return self.say(&format!("/{text}")),
            false if text.is_empty() => {
                self.transcript.listing("Skills and custom commands", library.skills())
            }
            false => return Err(Error::Input(format!("there is no skill `{name}`; /skills lists them"))),
        }
        library.problems.iter().for_each(|problem| self.transcript.note(problem));
        Ok(())
    }

    pub(super) fn agents(&mut self) -> Result<()> {
        let library = self.library();
        self.transcript.listing("Sub-agents", library.agents());
        Ok(())
    }

    pub(super) fn permissions(&mut self) -> Result<()> {
        let settings = self.settings()?;
        let spec = self.spec()?;
        let options = self.outset.options.clone().or(&settings.defaults);
        let (rules, unconfined, read_only, network) = match spec.as_ref().and_then(|spec| spec.agent()) {
            Some(work) => (
                midwatch_supervisor::binding_rules(work, &settings),
                work.unconfined,
                work.read_only,
                work.network.clone(),
            ),
            None => (
                settings.permissions,
                options.sandbox == Some(Switch::Off),
                options.read_only == Some(true),
                options.network.unwrap_or_default(),
            ),
        };
        let list = |rules: Vec<String>| if rules.is_empty() { "no rules".into() } else { rules.join("\n") };
        let entries = [
            (
                "sandbox",
                if unconfined {
                    "off"
                } else if read_only {
                    "on, read-only"
                } else {
                    "on"
                }
                .into(),
            ),
            ("network", if unconfined { "on".into() } else { network.to_string() }),
            ("deny", list(rules.deny)),
            ("ask", list(rules.ask)),
            ("allow", list(rules.allow)),
        ];
        self.transcript.listing("Permissions", entries);
        self.transcript.note(&format!(
            "rules go under [permissions] in {}",
            self.context.home.paths.settings_file().display()
        ));
        Ok(())
    }

    pub(super) fn theme(&mut self, name: &str) -> Result<()> {
        let settings = self.settings()?.tui;
        if !name.is_empty() {
            self.transcript.theme = Theme::named(name, &settings)?;
            self.context.edit_settings("tui", |table| {
                table.insert("theme", toml_edit::value(name));
                Ok(())
            })?;
        }
        let (name, names) = (&self.transcript.theme.name, Theme::names(&settings).join(", "));
        self.transcript.note(&format!("the theme is {name}; there are {names}"));
        Ok(())
    }

    pub(super) fn voice(&mut self, file: &str) -> Result<()> {
        let (context, file) =
            (self.context, Some(Path::new(file.trim_matches(['"', '\'']))).filter(|_| !file.is_empty()));
        let local_only = self.is_local_only()?;
        // Ctrl-C must not let a recording go on to be sent.
        match self.lend(|| terminal::ending_on_interrupt(|| voice::listen(context, file, local_only)))?? {
            Heard::Done(done) => self.transcript.note(&done),
            Heard::Draft(draft) => self.input.set(&draft),
        }
        Ok(())
    }
}

fn task_id(text: &str) -> Result<TaskId> {
    text.trim_start_matches('#')
        .parse()
        .map_err(|_| Error::Input(format!("`{text}` is not a task's id; /tasks lists them")))
}
