//! The Agent Client Protocol, version 1: JSON-RPC on stdin and stdout, one message a line.

mod params;
mod session;
mod updates;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, Read};
use std::sync::mpsc;

use midwatch_config::TaskOptions;
use midwatch_supervisor::conversation::{Conversation, Order, Outset, Update};
use midwatch_supervisor::{Error, Result, block_on, termination};
use serde_json::{Value, json};

use self::session::Session;
use crate::context::Context;
use crate::ui::Ui;

const VERSION: u16 = 1;
const LONGEST_LINE: u64 = 32 << 20;
/// Begins each session's id, which is its task's key.
const PREFIX: &str = "acp-";

enum Message {
    Line(Vec<u8>),
    TooLong,
    Update(u64, Box<Update>),
    End,
}

/// A JSON-RPC error.
struct Refusal(i32, String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(if error.is_bad_input() { -32602 } else { -32603 }, error.to_string())
    }
}

fn respond(ui: &Ui, id: &Value, outcome: Result<Value, Refusal>) {
    ui.json(&match outcome {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(Refusal(code, message)) => {
            json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
        }
    });
}

struct Server<'a> {
    context: &'a Context<'a>,
    options: TaskOptions,
    messages: mpsc::Sender<Message>,
    /// By a number that is never used again, since a session that is loaded twice may still be heard from.
    sessions: HashMap<u64, Session<'a>>,
    opened: u64,
}

pub fn serve(context: &Context, options: TaskOptions) -> Result<()> {
    let (messages, inbox) = mpsc::channel();
    let (lines, signals) = (messages.clone(), messages.clone());
    std::thread::spawn(move || read_lines(&lines));
    std::thread::spawn(move || {
        let told_to_end = block_on(async {
            termination()?.await;
            Ok::<_, Error>(())
        });
        told_to_end.flatten().map(|()| drop(signals.send(Message::End)))
    });
    let mut server = Server { context, options, messages, sessions: HashMap::new(), opened: 0 };
    for message in inbox.iter().take_while(|_| !context.ui.is_closed()) {
        match message {
            Message::Line(line) => server.take(&line),
            Message::TooLong => respond(
                context.ui,
                &Value::Null,
                Err(Refusal(-32600, "a message is over the limit of 32 MiB".into())),
            ),
            Message::Update(number, update) => {
                if let Some(session) = server.sessions.get_mut(&number) {
                    session.update(*update);
                }
            }
            Message::End => break,
        }
        context.ui.flush();
    }
    Ok(())
}

fn read_lines(messages: &mpsc::Sender<Message>) {
    let mut input = std::io::stdin().lock();
    loop {
        let mut line = Vec::new();
        drop(messages.send(match input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line) {
            Ok(0) | Err(_) => return drop(messages.send(Message::End)),
            Ok(length) if length as u64 == LONGEST_LINE && !line.ends_with(b"\n") => {
                drop(input.skip_until(b'\n'));
                Message::TooLong
            }
            Ok(_) => Message::Line(line),
        }));
    }
}

impl<'a> Server<'a> {
    fn take(&mut self, line: &[u8]) {
        let (ui, line) =
            (self.context.ui, line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii());
        let message: Value = match serde_json::from_slice(line) {
            Ok(message) => message,
            Err(_) if line.is_empty() => return,
            Err(error) => {
                return respond(ui, &Value::Null, Err(Refusal(-32700, format!("that is not JSON: {error}"))));
            }
        };
        match (message["method"].as_str(), message.get("id")) {
            (Some(method), Some(id)) => self
                .request(method, id, &message["params"])
                .unwrap_or_else(|refusal| respond(ui, id, Err(refusal))),
            (Some("session/cancel"), None) => drop(self.session(&message["params"]).map(Session::cancel)),
            (Some(_), None) => {}
            (None, Some(id)) => {
                self.sessions.values_mut().for_each(|session| session.hear_answer(id, &message["result"]))
            }
            (None, None) => {
                respond(ui, &Value::Null, Err(Refusal(-32600, "that is not a JSON-RPC message".into())))
            }
        }
    }

    /// A request that is not refused here is answered now, or by its session later.
    fn request(&mut self, method: &str, id: &Value, params: &Value) -> Result<(), Refusal> {
        let ui = self.context.ui;
        match method {
            "initialize" => {
                let capabilities = json!({
                    "loadSession": true,
                    "promptCapabilities": {"embeddedContext": true},
                    "mcpCapabilities": {"http": true, "sse": true},
                });
                let info = json!({"name": "midwatch", "version": env!("CARGO_PKG_VERSION")});
                let result = json!({"protocolVersion": VERSION, "agentCapabilities": capabilities, "agentInfo": info, "authMethods": []});
                respond(ui, id, Ok(result));
            }
            "session/new" => {
                let name = format!("{PREFIX}{:016x}", RandomState::new().hash_one(jiff::Timestamp::now()));
                let session = self.start(&name, params)?;
                respond(ui, id, Ok(json!({"sessionId": name})));
                session.offer_commands();
            }
            "session/load" => {
                let name = params["sessionId"].as_str().unwrap_or_default();
                let store = self.context.home.open_store()?;
                let task = match name.parse() {
                    Ok(task) => Some(store.task(task).map_err(Error::from)?.id),
                    // One that was never prompted has no task.
                    Err(_) if name.starts_with(PREFIX) => store.task_with_key(name).map_err(Error::from)?,
                    Err(_) => return Err(unknown(name)),
                };
                let session = self.start(name, params)?;
                session.offer_commands();
                match task {
                    Some(task) => {
                        session.load(id, Order::Open { id: task, latest: i64::MAX, leave_in_queue: false })
                    }
                    None => respond(ui, id, Ok(json!({}))),
                }
            }
            "session/prompt" => self.session(params)?.prompt(id, params::prompt(&params["prompt"])?)?,
            _ => return Err(Refusal(-32601, format!("midwatch has no method {method}"))),
        }
        Ok(())
    }

    fn start(&mut self, name: &str, params: &Value) -> Result<&mut Session<'a>> {
        let (cwd, servers) = params::place(params)?;
        self.context.home.settings(Some(midwatch_config::project_root(&cwd)))?;
        self.sessions
            .extract_if(|_, session| session.name == name)
            .for_each(|(_, mut replaced)| replaced.abandon());
        self.opened += 1;
        let (messages, number) = (self.messages.clone(), self.opened);
        let outset = Outset {
            cwd: cwd.clone(),
            options: TaskOptions { key: Some(name.into()), ..self.options.clone() },
            servers,
        };
        let conversation = Conversation::start(self.context.home, outset, move |update| {
            drop(messages.send(Message::Update(number, update.into())))
        });
        Ok(self.sessions.entry(number).or_insert(Session::new(self.context, name, cwd, conversation)))
    }

    fn session(&mut self, params: &Value) -> Result<&mut Session<'a>, Refusal> {
        let name = params["sessionId"].as_str().unwrap_or_default();
        self.sessions.values_mut().find(|session| session.name == name).ok_or_else(|| unknown(name))
    }
}

fn unknown(session: &str) -> Refusal {
    Refusal(-32002, format!("there is no session `{session}`; begin one with session/new"))
}
