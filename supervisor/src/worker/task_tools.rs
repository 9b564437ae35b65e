//! The agent's tools for tasks. They write the same ops as a person does, as `Author::Task`.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::{Timestamp, ZonedDateTime};
use midwatch_agent::{Then, Tool, ToolContext, ToolError, ToolOutput, as_data, tool_spec};
use midwatch_config::{Env, JobOptions, Span, TaskOptions, Usd};
use midwatch_protocol::{
    Author, Changes, Dependency, Event, Op, Routine, RoutineOp, Submission, TaskId, ToolSpec, Trigger,
    Wanted, Work, one_line,
};
use midwatch_queue::{Lease, Store};
use serde::Deserialize;
use serde_json::{Value, json};

use super::job::Job;
use super::workspace::blocking;
use crate::prepare::{CATCH_UP, zone_name};
use crate::{Client, Error, Home, Result, authority, ops, parse_time};

const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 3600);

/// What the tools share. It cannot borrow from the job, so it opens the store itself when first used.
pub struct Desk {
    home: Home,
    lease: Lease,
    store: OnceCell<Store>,
    /// Set by `sleep`.
    pub wake_at: Cell<Option<Timestamp>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Create,
    CreateOnPeer,
    Get,
    List,
    Output,
    Update,
    Stop,
    Schedule,
    Sleep,
    Notify,
}

struct TaskTool {
    spec: ToolSpec,
    action: Action,
    desk: Rc<Desk>,
}

/// Every tool's arguments. Each tool's schema has said which it takes and needs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    id: TaskId,
    prompt: Option<String>,
    title: Option<String>,
    after: Vec<TaskId>,
    at: Option<String>,
    budget: Option<Usd>,
    priority: Option<midwatch_protocol::Priority>,
    read_only: bool,
    cron: String,
    duration: Option<Span>,
    until_tasks_end: bool,
    message: String,
    peer: Option<String>,
}

impl Desk {
    pub fn new(job: &Job<'_>) -> Rc<Self> {
        let home = job.seat.home;
        let env = home.env.0.clone().into_iter().chain(job.whole_env.0.clone()).collect();
        Rc::new(Self {
            home: Home { paths: home.paths.clone(), env },
            lease: job.lease,
            store: OnceCell::new(),
            wake_at: Cell::new(None),
        })
    }

    pub fn tools(self: &Rc<Self>) -> Vec<Box<dyn Tool>> {
        let (text, id, flag) =
            (json!({"type": "string"}), json!({"type": "integer"}), json!({"type": "boolean"}));
        let tool = |action, name, required, properties, description| -> Box<dyn Tool> {
            Box::new(TaskTool {
                spec: tool_spec(name, description, required, properties),
                action,
                desk: self.clone(),
            })
        };
        let ids = json!({"type": "array", "items": id});
        vec![
            tool(
                Action::Create,
                "task_create",
                1,
                json!({"prompt": text, "title": text, "after": ids, "at": text, "budget": {"type": "number"}, "read_only": flag}),
                "Queue a subtask for another agent, paid from your budget. It starts from your first commit, without \
                 your changes, and ends on its own branch. With `after` it starts from those tasks' branches.",
            ),
            tool(
                Action::CreateOnPeer,
                "peer_run",
                2,
                json!({"peer": text, "prompt": text, "title": text, "budget": {"type": "number"}}),
                "Like task_create, but the subtask runs on a teammate's machine.",
            ),
            tool(
                Action::Get,
                "task_get",
                1,
                json!({"id": id}),
                "Get the state and result of a task that you queued.",
            ),
            tool(Action::List, "task_list", 0, json!({}), "List the tasks that you queued."),
            tool(
                Action::Output,
                "task_output",
                1,
                json!({"id": id}),
                "Read the output of a task that you queued: its words and checks.",
            ),
            tool(
                Action::Update,
                "task_update",
                1,
                json!({"id": id, "prompt": text, "title": text, "priority": text, "at": text}),
                "Update a task that you queued and that is not running.",
            ),
            tool(Action::Stop, "task_stop", 1, json!({"id": id}), "Stop a task that you queued."),
            tool(
                Action::Schedule,
                "task_schedule",
                2,
                json!({"cron": text, "prompt": text}),
                "Schedule a recurring task, by five cron fields or `@every 2h`, paid from your budget.",
            ),
            tool(
                Action::Sleep,
                "sleep",
                1,
                json!({"duration": text, "until_tasks_end": flag}),
                "Wait at no cost for a duration such as 10m, or until the tasks that you queued end if that is sooner. \
                 Your background processes are ended.",
            ),
            tool(
                Action::Notify,
                "notify",
                1,
                json!({"message": text}),
                "Send the user a notification that cannot wait for your final message.",
            ),
        ]
    }

    fn store(&self) -> Result<&Store> {
        match self.store.get() {
            Some(store) => Ok(store),
            None => self.home.open_store_unexplained().map(|store| self.store.get_or_init(|| store)),
        }
    }

    async fn apply(&self, op: Op) -> Result<i64> {
        let (store, author) = (self.store()?, Author::Task(self.lease.task));
        let apply =
            || store.under(self.lease, || ops::apply(store, &op, &author, &Env::default(), Timestamp::now()));
        let ids = store.write_durably(apply)?;
        // The op stands whether or not a supervisor can be told of it now.
        let home = self.home.clone();
        drop(
            blocking(move || Ok((!Client::new(&home).was_stopped()).then(|| Client::new(&home).start())))
                .await,
        );
        Ok(ids.first().copied().unwrap_or_default())
    }

    async fn act(&self, action: Action, given: Arguments) -> Result<ToolOutput> {
        let (store, own) = (self.store()?, self.lease.task);
        let at = given.at.as_deref().map(|text| parse_time(text, &ZonedDateTime::now())).transpose()?;
        let title =
            given.title.as_deref().map(|title| one_line(title, 200)).filter(|title| !title.is_empty());
        let noted = |text: String| ToolOutput { note: Some(text.clone()), ..text.into() };
        if matches!(action, Action::Get | Action::Output) {
            authority::check_descendant(store, own, given.id)?;
        }
        Ok(match action {
            Action::Create | Action::CreateOnPeer => {
                noted(format!("queued task {}", self.create(given, title, at).await?))
            }
            Action::Get => store.account_of(given.id, false)?.into(),
            Action::List => {
                let line = |id| {
                    store.task_even_if_removed(id).map(|task| format!("{id} {} {}\n", task.state, task.title))
                };
                store.descendants(own)?.into_iter().map(line).collect::<Result<String, _>>()?.into()
            }
            Action::Output => self.output(given.id)?.into(),
            Action::Update => {
                let changes = Changes {
                    title,
                    prompt: given.prompt,
                    priority: given.priority,
                    at,
                    ..Changes::default()
                };
                noted(format!("updated task {}", self.apply(Op::Edit { id: given.id, changes }).await?))
            }
            Action::Stop => noted(format!("told task {} to stop", self.apply(Op::Stop(given.id)).await?)),
            Action::Schedule => {
                let project = store.spec(own)?.project;
                let routine = Box::new(Routine {
                    name: None,
                    trigger: Trigger::Cron { expression: one_line(&given.cron, 1000), catch_up: CATCH_UP },
                    wanted: given.prompt.map(Wanted::Prompt),
                    options: TaskOptions::default(),
                    job: JobOptions { tz: Some(zone_name(&self.home, None)?), ..JobOptions::default() },
                    dir: project.clone(),
                    project,
                    declared: None,
                });
                noted(format!(
                    "made schedule {}",
                    self.apply(Op::Routine(RoutineOp::Add { routine, env: Env::default() })).await?
                ))
            }
            Action::Sleep => {
                let duration = given.duration.filter(|span| span.0 <= LONGEST_SLEEP);
                let duration = duration.ok_or_else(|| Error::input("sleep for at most 24h"))?;
                if given.until_tasks_end && !store.has_unfinished_children(own)? {
                    return Ok("None of your tasks is still to end.".into());
                }
                store.under(self.lease, || store.await_children(own, given.until_tasks_end))?;
                self.wake_at.set(Some(Timestamp::now() + duration.0));
                ToolOutput { then: Then::Yield, .."You have slept.".into() }
            }
            Action::Notify => self.apply(Op::Notify(given.message)).await.map(|_| "Sent.".into())?,
        })
    }

    async fn create(&self, given: Arguments, title: Option<String>, at: Option<Timestamp>) -> Result<TaskId> {
        let (store, own) = (self.store()?, self.lease.task);
        let spec = store.spec(own)?;
        let checkout = match spec.checkout() {
            Some(checkout) => checkout.clone(),
            None => authority::fresh_checkout(&spec, &store.env(own)?.plain)?,
        };
        let mut task =
            authority::child_task(&store.task(own)?, &spec, given.prompt.unwrap_or_default(), checkout);
        if let Work::Agent(work) = &mut task.spec.work {
            (work.budget, work.read_only) =
                (given.budget.unwrap_or(work.budget).min(work.budget), work.read_only || given.read_only);
        }
        (task.title, task.at) = (title.unwrap_or(task.title), at);
        if let (Some(name), Some(work)) = (given.peer, task.spec.agent()) {
            let team = midwatch_peer::Team::load(&crate::remote::mesh_folder(&self.home.paths))?;
            task.spec.place = authority::on_peer(team.find(&name)?.0.as_str(), work);
        }
        task.after = given.after.into_iter().map(Dependency::Task).collect();
        self.apply(Op::Submit(Submission { tasks: vec![task], batch: None, env: Env::default() })).await
    }

    fn output(&self, id: TaskId) -> Result<String> {
        let mut text = String::new();
        for entry in self.store()?.journal(id, 0) {
            match entry?.event {
                Event::Turn(turn) if !turn.text.is_empty() => text += &format!("{}\n", turn.text),
                Event::Check { command, passed, output, .. } => {
                    text += &format!("`{command}` passed: {passed}\n{output}\n")
                }
                Event::Stopped { state, reason } => {
                    text += &format!("[{state}] {}\n", reason.unwrap_or_default())
                }
                _ => {}
            }
        }
        Ok(text)
    }
}

#[async_trait(?Send)]
impl Tool for TaskTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn needs_approval(&self) -> Option<&str> {
        (self.action == Action::CreateOnPeer).then_some("it sends this repository to another machine")
    }

    fn read_only(&self) -> bool {
        matches!(self.action, Action::Get | Action::List | Action::Output)
    }

    async fn run(&self, arguments: Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        let given = Arguments::deserialize(arguments).map_err(ToolError::failed)?;
        let mut output = self.desk.act(self.action, given).await.map_err(ToolError::failed)?;
        if matches!(self.action, Action::Get | Action::Output) {
            output.text = as_data("another task", &context.mask.apply(&output.text), &context.files().await?);
        }
        Ok(output)
    }
}
