//! The queue as an MCP server's tools.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use midwatch_agent::{count, text, tool_spec};
use midwatch_mcp::{OfferedTool, Service};
use midwatch_protocol::{Answer, Op, Spec, TaskId};
use midwatch_queue::Filter;
use midwatch_supervisor::{Client, Error, Home, Result};
use serde_json::{Value, json};

const FLAG: &str = "`midwatch mcp serve --allow-unsandboxed`";
const USUAL_COUNT: usize = 50;
const MOST_COUNT: usize = 500;
/// Clients give up on a call after about a minute.
const LONGEST_WAIT: usize = 50;
const LOOK_EVERY: Duration = Duration::from_millis(200);

pub struct Queue {
    pub home: Home,
    pub cwd: PathBuf,
    /// Whether callers have all the rights of the command line.
    pub allow_unsandboxed: bool,
}

impl Service for Queue {
    fn tools(&self) -> Vec<OfferedTool> {
        let (string, number) = (json!({"type": "string"}), json!({"type": "integer"}));
        let id = json!({"id": number});
        let tool = |read_only, name, description, required, properties| OfferedTool {
            spec: tool_spec(name, description, required, properties),
            read_only,
        };
        let mut tools = vec![
            tool(
                false,
                "add_task",
                "Queue work for a coding agent. It arrives as a git branch.",
                0,
                self.task_fields(),
            ),
            tool(
                true,
                "list_tasks",
                "List the newest tasks.",
                0,
                json!({"state": string, "tag": string, "limit": number}),
            ),
            tool(true, "show_task", "Show a task's state, branch, cost and result.", 1, id.clone()),
            tool(
                true,
                "task_logs",
                "Read a task's journal, after a number of entries.",
                1,
                json!({"id": number, "after": number, "limit": number}),
            ),
            tool(
                true,
                "wait_for_task",
                "Show a task once it has ended or needs a person, or after at most 50 seconds.",
                1,
                json!({"id": number, "seconds": number}),
            ),
            tool(
                false,
                "reply_to_task",
                "Steer a running task, answer a parked one, or continue a finished one.",
                2,
                json!({"id": number, "text": string}),
            ),
            tool(
                false,
                "deny_call",
                "Refuse the call that a task is waiting on.",
                1,
                json!({"id": number, "why": string}),
            ),
            tool(false, "stop_task", "End a task, keeping its work on a branch.", 1, id.clone()),
            tool(false, "retry_task", "Take a task up again from where it stopped.", 1, id.clone()),
            tool(
                false,
                "remove_task",
                "Remove a task from the list. This can be undone for 7 days.",
                1,
                id.clone(),
            ),
            tool(false, "restore_task", "Bring back a removed task.", 1, id.clone()),
            tool(false, "pause_queue", "Start no more tasks.", 0, json!({})),
        ];
        if self.allow_unsandboxed {
            tools.push(tool(false, "approve_call", "Allow the call that a task is waiting on.", 1, id));
            tools.push(tool(false, "resume_queue", "Start tasks again.", 0, json!({})));
        }
        tools
    }

    fn call(&self, name: &str, mut arguments: Value) -> Result<Value, String> {
        let tools = self.tools();
        let tool = tools.iter().find(|tool| tool.spec.name == name).ok_or("there is no such tool")?;
        let hint = if name == "add_task" && !self.allow_unsandboxed {
            format!(". Options that widen a task's reach need {FLAG}")
        } else {
            String::new()
        };
        midwatch_agent::check_arguments(&mut arguments, &tool.spec.parameters, "arguments")
            .map_err(|problem| problem + &hint)?;
        self.act(name, arguments).map_err(|error| self.home.explain(error).to_string())
    }
}

impl Queue {
    /// Nothing else is taken, so an option that is added to tasks later is not open to callers by accident.
    fn task_fields(&self) -> Value {
        let typed = |kind: Value, names: &'static str| names.split(' ').map(move |name| (name, kind.clone()));
        let (string, list) =
            (json!({"type": "string"}), json!({"type": "array", "items": {"type": ["string", "integer"]}}));
        let mut fields: Vec<_> =
            typed(string.clone(), "prompt title verify model effort priority base timeout at deadline key")
                .chain(typed(list.clone(), "after tag"))
                .chain(typed(json!({"type": "number"}), "budget"))
                .chain(typed(json!({"type": "integer"}), "max_turns retries"))
                .chain(typed(json!({"type": "boolean", "enum": [true]}), "read_only local_only"))
                .collect();
        if self.allow_unsandboxed {
            fields.extend(
                typed(string, "shell setup network sandbox repo").chain(typed(list, "read write copy")),
            );
            fields.extend(typed(json!({"type": "boolean"}), "in_place with_changes"));
        }
        fields.into_iter().collect()
    }

    fn act(&self, name: &str, arguments: Value) -> Result<Value> {
        let client = Client::new(&self.home);
        let id: TaskId = arguments["id"].as_i64().unwrap_or_default();
        let limit = count(&arguments, "limit").unwrap_or(USUAL_COUNT).clamp(1, MOST_COUNT);
        let op = match name {
            "add_task" => return self.add(arguments),
            "show_task" => return Ok(json!(client.open_store()?.task(id)?)),
            "list_tasks" => return self.list(&arguments, limit),
            "wait_for_task" => return self.wait(id, count(&arguments, "seconds").unwrap_or(LONGEST_WAIT)),
            "task_logs" => {
                let store = client.open_store()?;
                let entries =
                    store.journal(store.task(id)?.id, arguments["after"].as_i64().unwrap_or_default());
                return Ok(
                    json!({"entries": entries.take(limit).collect::<midwatch_queue::Result<Vec<_>>>()?}),
                );
            }
            "pause_queue" => return client.apply(Op::Pause).map(|_| json!({"paused": true})),
            "resume_queue" => return client.apply(Op::Resume).map(|_| json!({"paused": false})),
            "reply_to_task" => {
                Op::Answer { id, answer: Answer::Reply { text: text(&arguments, "text").into() } }
            }
            "deny_call" => {
                Op::Answer { id, answer: Answer::Deny { why: arguments["why"].as_str().map(Into::into) } }
            }
            "approve_call" => Op::Answer { id, answer: Answer::Approve },
            "retry_task" => Op::Retry { id, changes: Default::default() },
            "restore_task" => Op::Restore(id),
            "remove_task" => Op::Remove(id),
            "stop_task" => Op::Stop(id),
            _ => return Err(Error::input("there is no such tool")),
        };
        let store = client.open_store()?;
        if !matches!(op, Op::Stop(_) | Op::Remove(_)) {
            self.check(&store.spec(id)?)?;
        }
        client.apply(op)?;
        Ok(json!(store.task_even_if_removed(id)?))
    }

    /// Whoever can start or steer a task can run what it likes, wherever that task runs.
    fn check(&self, spec: &Spec) -> Result<()> {
        if self.allow_unsandboxed || spec.agent().is_some_and(|work| !work.unconfined) {
            return Ok(());
        }
        Err(Error::Input(format!("this task runs without a sandbox, which needs {FLAG}")))
    }

    fn add(&self, arguments: Value) -> Result<Value> {
        let fields = serde_json::from_value(arguments).map_err(Error::input)?;
        crate::add_from_json::add(&self.home, self.cwd.clone(), fields, |spec| self.check(spec))
    }

    fn list(&self, arguments: &Value, limit: usize) -> Result<Value> {
        let state = serde_json::from_value(arguments["state"].clone()).map_err(Error::input)?;
        let filter = Filter { state, tag: arguments["tag"].as_str().map(Into::into), ..Filter::default() };
        let (store, mut newest) = (Client::new(&self.home).open_store()?, VecDeque::new());
        for task in store.tasks(&filter) {
            newest.push_back(task?);
            newest.drain(..newest.len().saturating_sub(limit));
        }
        Ok(json!({"tasks": newest}))
    }

    fn wait(&self, id: TaskId, seconds: usize) -> Result<Value> {
        let store = Client::new(&self.home).open_store()?;
        let deadline = Instant::now() + Duration::from_secs(seconds.min(LONGEST_WAIT) as u64);
        loop {
            let task = store.task(id)?;
            if task.is_settled() || Instant::now() >= deadline {
                return Ok(json!(task));
            }
            std::thread::sleep(LOOK_EVERY);
        }
    }
}
