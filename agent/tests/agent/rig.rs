//! A host in memory, a scripted model and a sandbox in a scratch folder.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::PathBuf;
use std::rc::Rc;

use async_trait::async_trait;
pub use midwatch_agent::{Agent, Aside, Attachment, Brief, Denied, Halt, Host, Outcome, Rules, Setback};
use midwatch_agent::{Then, Tool, ToolContext, ToolError, ToolOutput};
use midwatch_isolation::{Policy, Sandbox};
pub use midwatch_protocol::*;
use midwatch_providers::{Delta, Provider, Request};
pub use midwatch_providers::{Fault, FaultKind, Model};
pub use serde_json::{Value, json};
use tokio::time::Instant;

pub const TASK: &str = "Fix the date parser.";

type Gate = Box<dyn Fn(&Quote) -> Result<u64, Denied>>;

#[derive(Default)]
pub struct Memory {
    pub journal: RefCell<Vec<Event>>,
    pub quotes: RefCell<Vec<Quote>>,
    pub charges: RefCell<Vec<Charge>>,
    pub holds: RefCell<Vec<Unavailable>>,
    pub inbox: Rc<RefCell<Vec<String>>>,
    pub answer: RefCell<Option<Answer>>,
    /// The journal's length at each checkpoint.
    pub checkpoints: RefCell<Vec<usize>>,
    pub gate: Option<Gate>,
}

#[async_trait(?Send)]
impl Host for Memory {
    fn record(&self, event: &Event) -> Result<(), Halt> {
        let stored = serde_json::from_str(&serde_json::to_string(event).unwrap()).unwrap();
        self.journal.borrow_mut().push(stored);
        Ok(())
    }

    async fn reserve(&self, quote: &Quote) -> Result<Grant, Denied> {
        let max_output = self.gate.as_ref().map_or(Ok(quote.max_output), |gate| gate(quote))?;
        assert_eq!(self.quotes.borrow().len(), self.charges.borrow().len(), "a grant was not settled");
        self.quotes.borrow_mut().push(quote.clone());
        Ok(Grant { id: 1, max_output })
    }

    fn settle(&self, _: Grant, charge: Charge, event: Option<&Event>) -> Result<(), Halt> {
        if let Charge::Used { usage, .. } = charge {
            assert!(
                usage.input_tokens <= self.quotes.borrow().last().unwrap().input_tokens,
                "quoted too little"
            );
        }
        self.charges.borrow_mut().push(charge);
        event.map_or(Ok(()), |event| self.record(event))
    }

    fn hold_provider(&self, unavailable: &Unavailable) -> Result<(), Halt> {
        self.holds.borrow_mut().push(unavailable.clone());
        Ok(())
    }

    fn take_messages(&self) -> Result<Vec<Event>, Halt> {
        let said = self.inbox.take().into_iter().map(|text| Event::User { text, from: Speaker::Person });
        said.map(|event| self.record(&event).map(|()| event)).collect()
    }

    async fn ask(&self, _: &Question) -> Result<Option<Answer>, Halt> {
        Ok(self.answer.take())
    }

    async fn before_risky_call(&self) {
        self.checkpoints.borrow_mut().push(self.journal.borrow().len());
    }

    fn delta(&self, _: &str) {}
}

impl Memory {
    pub fn pick<T>(&self, wanted: impl Fn(Event) -> Option<T>) -> Vec<T> {
        self.journal.borrow().iter().cloned().filter_map(wanted).collect()
    }

    pub fn results(&self) -> Vec<String> {
        self.pick(|event| if let Event::CallResult(result) = event { Some(result.text) } else { None })
    }

    pub fn compactions(&self) -> Vec<Compaction> {
        self.pick(|event| if let Event::Compacted(compaction) = event { Some(compaction) } else { None })
    }

    pub fn notes(&self) -> Vec<String> {
        self.pick(|event| if let Event::Note { text } = event { Some(text) } else { None })
    }

    pub fn nudges(&self) -> usize {
        self.pick(|event| matches!(event, Event::User { from: Speaker::Midwatch, .. }).then_some(())).len()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Sent {
    pub system: String,
    pub tools: Vec<ToolSpec>,
    pub messages: Vec<Message>,
    pub max_output: u64,
    pub stalls: u32,
}

impl Sent {
    pub fn prefix_bytes(&self) -> usize {
        let declare = |tool: &ToolSpec| {
            let function =
                json!({"name": tool.name, "description": tool.description, "parameters": tool.parameters});
            json!({"type": "function", "function": function})
        };
        self.system.len() + self.tools.iter().map(declare).collect::<Value>().to_string().len()
    }

    pub fn bytes(&self) -> u64 {
        let bytes = |message: &Message| match message {
            Message::User(text) => text.len(),
            Message::Tool(result) => result.text.len(),
            Message::Assistant(turn) => {
                turn.text.len() + turn.calls.iter().map(|c| c.arguments.len()).sum::<usize>()
            }
        };
        (self.prefix_bytes() + self.messages.iter().map(|message| 30 + bytes(message)).sum::<usize>()) as u64
    }

    pub fn user_text(&self) -> String {
        let texts = self
            .messages
            .iter()
            .filter_map(|m| if let Message::User(text) = m { Some(&**text) } else { None });
        texts.collect::<Vec<_>>().join("\n")
    }

    pub fn results(&self) -> Vec<&ToolResult> {
        self.messages
            .iter()
            .filter_map(|m| if let Message::Tool(result) = m { Some(result) } else { None })
            .collect()
    }

    /// How many turns have been answered, read from ids of the form `STEP-INDEX`.
    pub fn step(&self) -> usize {
        self.results()
            .last()
            .map_or(0, |last| last.call_id.split('-').next().unwrap().parse::<usize>().unwrap() + 1)
    }

    fn assert_valid(&self) {
        assert!(matches!(self.messages[0], Message::User(_)));
        let mut waiting = VecDeque::new();
        for message in &self.messages {
            assert!(waiting.is_empty() || matches!(message, Message::Tool(_)), "a call has no result");
            match message {
                Message::Tool(result) => assert_eq!(waiting.pop_front(), Some(&result.call_id)),
                Message::Assistant(turn) => {
                    assert!(!turn.text.is_empty() || !turn.calls.is_empty());
                    waiting.extend(turn.calls.iter().map(|call| &call.id));
                }
                Message::User(text) => assert!(!text.is_empty()),
            }
        }
        assert!(waiting.is_empty(), "a call has no result");
    }
}

pub type Reply = Result<Turn, Fault>;

pub struct Script {
    reply: Box<dyn Fn(&Sent) -> Reply>,
    pub sent: RefCell<Vec<Sent>>,
    pub times: RefCell<Vec<Instant>>,
}

#[async_trait(?Send)]
impl Provider for Script {
    async fn complete(&self, request: &Request<'_>, _: &mut dyn FnMut(Delta<'_>)) -> Reply {
        let Request { system, tools, messages, max_output, stalls, .. } = *request;
        let sent = Sent {
            system: system.into(),
            tools: tools.into(),
            messages: messages.into(),
            max_output,
            stalls,
        };
        sent.assert_valid();
        let reply = (self.reply)(&sent);
        assert!(self.count() < 500, "the conversation does not end");
        self.sent.borrow_mut().push(sent);
        self.times.borrow_mut().push(Instant::now());
        reply
    }
}

impl Script {
    pub fn new(reply: impl Fn(&Sent) -> Reply + 'static) -> Rc<Self> {
        Rc::new(Self { reply: Box::new(reply), sent: RefCell::default(), times: RefCell::default() })
    }

    /// The last reply repeats.
    pub fn of(replies: impl Into<Vec<Reply>>) -> Rc<Self> {
        let (replies, next) = (replies.into(), Cell::new(0));
        Self::new(move |_| replies[next.replace(next.get() + 1).min(replies.len() - 1)].clone())
    }

    pub fn named(self: &Rc<Self>, name: &str) -> Model {
        Model::with_provider(name, self.clone())
    }

    pub fn model(self: &Rc<Self>) -> Model {
        self.named("test/model")
    }

    pub fn last(&self) -> Sent {
        self.sent.borrow().last().unwrap().clone()
    }

    pub fn count(&self) -> usize {
        self.sent.borrow().len()
    }
}

pub fn say(text: &str) -> Reply {
    Ok(Turn { text: text.into(), ..Turn::default() })
}

pub fn calls(step: usize, calls: &[(&str, Value)]) -> Reply {
    let call = |(index, (name, arguments)): (usize, &(&str, Value))| ToolCall {
        id: format!("{step}-{index}"),
        name: (*name).into(),
        arguments: arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned),
    };
    Ok(Turn { calls: calls.iter().enumerate().map(call).collect(), ..Turn::default() })
}

pub fn shell(command: &str) -> Reply {
    calls(0, &[("shell", json!({"command": command}))])
}

pub fn fault(kind: FaultKind) -> Reply {
    Err(Fault::new(kind, format!("{kind:?}")))
}

pub fn done() -> Outcome {
    Outcome::Finished { message: "done".into() }
}

pub fn brief() -> Brief {
    Brief { prompt: TASK.into(), today: "2031-04-05".into(), ..Brief::default() }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in {text:?}");
}

#[track_caller]
pub fn assert_failed(outcome: Outcome, part: &str) {
    let Outcome::Failed { reason } = outcome else { panic!("{outcome:?}") };
    assert_has(&reason, part);
}

/// An on-demand tool that returns `bytes` of text after letting others run, and logs its `label`.
pub struct Probe {
    spec: ToolSpec,
    log: Rc<RefCell<Vec<String>>>,
}

impl Probe {
    /// `probe_look` is read-only and `probe_act` is not.
    pub fn brief(log: &Rc<RefCell<Vec<String>>>) -> Brief {
        let tool = |name: &str| -> Box<dyn Tool> {
            let parameters =
                json!({"type": "object", "properties": {"label": {"type": "string"}}, "required": ["label"]});
            let spec = ToolSpec { name: name.into(), description: "Measures the soil.".into(), parameters };
            Box::new(Probe { spec, log: log.clone() })
        };
        Brief { extra_tools: vec![tool("probe_look"), tool("probe_act")], ..brief() }
    }
}

#[async_trait(?Send)]
impl Tool for Probe {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn read_only(&self) -> bool {
        self.spec.name == "probe_look"
    }

    async fn run(&self, arguments: Value, _: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        let label = arguments["label"].as_str().unwrap();
        self.log.borrow_mut().push(format!("+{label}"));
        tokio::task::yield_now().await;
        self.log.borrow_mut().push(format!("-{label}"));
        let then = if label == "sleep" { Then::Yield } else { Then::GoOn };
        let filler = "x".repeat(arguments["bytes"].as_u64().unwrap_or(0) as usize);
        Ok(ToolOutput { then, ..format!("{label}{filler}").into() })
    }
}

pub struct Rig {
    pub host: Memory,
    pub sandbox: Sandbox,
    pub folder: tempfile::TempDir,
}

impl Rig {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [work, scratch, caches, home] =
            ["work", "scratch", "caches", "home"].map(|name| folder.path().join(name));
        [&work, &work.join("private"), &home].into_iter().for_each(|path| std::fs::create_dir(path).unwrap());
        let mut policy = Policy::new(&work, scratch, caches);
        policy.hidden.push(work.join("private"));
        policy.env.insert("PATH".into(), "/usr/local/bin:/usr/bin:/bin".into());
        policy.env.insert("HOME".into(), home.display().to_string());
        Self { host: Memory::default(), sandbox: Sandbox::start(policy).unwrap(), folder }
    }

    /// With the task already told and the clock stopped, so that waits take no time.
    pub fn paused() -> Self {
        let rig = Self::new();
        rig.host.record(&Event::User { text: TASK.into(), from: Speaker::Task }).unwrap();
        tokio::time::pause();
        rig
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.sandbox.files().workdir().join(name)
    }

    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn get(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// A new agent that has replayed the journal, as after a restart.
    pub fn agent(&self, models: Vec<Model>, brief: Brief) -> Agent<'_> {
        let mut agent = Agent::new(&self.host, &self.sandbox, models, brief);
        self.host.journal.borrow().iter().for_each(|event| agent.replay(event.clone()));
        agent
    }

    pub async fn run_on(&self, models: Vec<Model>, brief: Brief) -> Outcome {
        self.agent(models, brief).run().await.unwrap()
    }

    pub async fn run(&self, script: &Rc<Script>) -> Outcome {
        self.run_on(vec![script.model()], brief()).await
    }

    /// Makes the calls in one turn of a new conversation and returns their results.
    pub async fn call_with(&self, brief: Brief, wanted: &[(&str, Value)]) -> Vec<String> {
        self.host.journal.take();
        let script = Script::of([calls(0, wanted), say("done")]);
        assert_eq!(self.run_on(vec![script.model()], brief).await, done());
        self.host.results()
    }

    pub async fn call(&self, name: &str, arguments: Value) -> String {
        self.call_with(brief(), &[(name, arguments)]).await.remove(0)
    }
}
