//! A scripted model on loopback that speaks OpenAI Chat and Anthropic Messages, and keeps every request.

use std::collections::HashMap;
use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

use super::text;

#[derive(Debug, Clone)]
pub enum Reply {
    Say(String),
    Calls(Vec<(String, Value)>),
    Error {
        status: u16,
        headers: &'static str,
        body: Value,
    },
    /// Accepts the request and never answers.
    Hang,
    /// Streams these words in the Chat dialect, and never ends.
    Stall(String),
}

pub fn say(words: &str) -> Reply {
    Reply::Say(words.into())
}

pub fn call(tool: &str, arguments: Value) -> Reply {
    Reply::Calls(vec![(tool.into(), arguments)])
}

pub fn shell(command: &str) -> Reply {
    call("shell", json!({ "command": command }))
}

pub fn http_error(status: u16, headers: &'static str, code: &str, message: &str) -> Reply {
    Reply::Error {
        status,
        headers,
        body: json!({ "error": { "type": code, "code": code, "message": message } }),
    }
}

#[derive(Debug, Clone)]
pub struct Request {
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: Value,
    arrived: Instant,
    answered: Instant,
}

impl Request {
    pub fn messages(&self) -> &[Value] {
        self.body["messages"].as_array().unwrap()
    }

    /// How many turns the model has had in this conversation.
    pub fn step(&self) -> usize {
        self.messages().iter().filter(|message| message["role"] == "assistant").count()
    }

    /// The first thing said in the user's role: the prompt, with its context.
    pub fn prompt(&self) -> String {
        content(&self.messages().iter().find(|message| message["role"] == "user").unwrap()["content"])
    }

    pub fn last(&self) -> String {
        content(&self.messages().last().unwrap()["content"])
    }

    /// Four bytes to a token.
    pub fn input_tokens(&self) -> usize {
        self.body.to_string().len() / 4
    }

    /// Whether each call is directly followed by its one result, in the Chat dialect.
    pub fn is_well_formed(&self) -> bool {
        let mut open: Vec<&Value> = Vec::new();
        for message in self.messages() {
            match (message["role"] == "tool", open.iter().position(|id| **id == message["tool_call_id"])) {
                (true, Some(place)) => drop(open.remove(place)),
                (false, _) if open.is_empty() => {
                    open.extend(
                        message["tool_calls"].as_array().into_iter().flatten().map(|call| &call["id"]),
                    );
                }
                _ => return false,
            }
        }
        open.is_empty() && self.messages().last().is_some_and(|last| last["role"] != "assistant")
    }
}

fn content(value: &Value) -> String {
    match value {
        Value::Array(blocks) => {
            blocks.iter().map(|block| text(&block["text"]).to_owned() + &content(&block["content"])).collect()
        }
        other => text(other).into(),
    }
}

pub const OUTPUT_TOKENS: usize = 20;

type Script = dyn Fn(&Request) -> Reply + Send + Sync;

pub struct Model {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    closed: Arc<AtomicBool>,
}

impl Model {
    pub fn new(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let model = Self { url, requests: Arc::default(), closed: Arc::default() };
        let (script, requests, closed): (Arc<Script>, _, _) =
            (Arc::new(script), model.requests.clone(), model.closed.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !closed.load(Ordering::SeqCst)) {
                let (script, requests) = (script.clone(), requests.clone());
                std::thread::spawn(move || serve(stream, &*script, &requests));
            }
        });
        model
    }

    /// Gives each conversation these replies in turn; the last one repeats.
    pub fn playing(replies: impl Into<Vec<Reply>>) -> Self {
        let replies = replies.into();
        Self::new(move |request| replies[request.step().min(replies.len() - 1)].clone())
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// When each request arrived and was answered.
    pub fn exchanges(&self) -> Vec<(Instant, Instant)> {
        self.requests.lock().unwrap().iter().map(|request| (request.arrived, request.answered)).collect()
    }

    /// What it was told in answer to each of its turns.
    pub fn results(&self) -> Vec<String> {
        self.requests().iter().filter(|request| request.step() > 0).map(Request::last).collect()
    }

    pub fn count(&self) -> usize {
        self.exchanges().len()
    }

    pub fn wait_for_request(&self, count: usize) {
        super::until("the model is asked", || (self.count() >= count).then_some(()));
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::SeqCst);
        drop(TcpStream::connect(self.url.trim_start_matches("http://").trim_end_matches("/v1")));
    }
}

fn serve(stream: TcpStream, script: &Script, requests: &Mutex<Vec<Request>>) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    let mut reader = BufReader::new(&stream);
    loop {
        let super::Visit { path, headers, body } = super::Visit::read(&mut reader)?;
        let (arrived, mut place) = (Instant::now(), None);
        let (status, extra, kind, payload) = match serde_json::from_slice(&body) {
            Err(_) => (404, "", "application/json", "{}".to_owned()),
            Ok(body) => {
                let request = Request { path, headers, body, arrived, answered: arrived };
                let mut kept = requests.lock().unwrap();
                place = Some(kept.len());
                kept.push(request.clone());
                drop(kept);
                match script(&request) {
                    Reply::Hang => return reader.read_to_end(&mut Vec::new()).ok().map(drop),
                    Reply::Stall(words) => {
                        let delta = json!({ "choices": [{ "index": 0, "delta": { "content": words } }] });
                        write!(
                            &stream,
                            "HTTP/1.1 200 X\r\ncontent-type: text/event-stream\r\n\r\ndata: {delta}\n\n"
                        )
                        .ok()?;
                        return reader.read_to_end(&mut Vec::new()).ok().map(drop);
                    }
                    Reply::Error { status, headers, body } => {
                        (status, headers, "application/json", body.to_string())
                    }
                    Reply::Say(words) => (200, "", "text/event-stream", events(&request, &words, &[])),
                    Reply::Calls(calls) => (200, "", "text/event-stream", events(&request, "", &calls)),
                }
            }
        };
        let response = format!(
            "HTTP/1.1 {status} X\r\ncontent-type: {kind}\r\ncontent-length: {}\r\n{extra}\r\n{payload}",
            payload.len()
        );
        place.into_iter().for_each(|place| requests.lock().unwrap()[place].answered = Instant::now());
        (&stream).write_all(response.as_bytes()).ok()?;
    }
}

fn events(request: &Request, words: &str, calls: &[(String, Value)]) -> String {
    let (input, id) = (request.input_tokens(), |index| format!("call_{}_{index}", request.step()));
    let mut events = Vec::new();
    if request.path.ends_with("/messages") {
        events.push(json!({ "type": "message_start", "message": { "usage": { "input_tokens": input, "output_tokens": 1 } } }));
        let said = (!words.is_empty())
            .then(|| (json!({ "type": "text", "text": "" }), json!({ "type": "text_delta", "text": words })));
        let used = calls.iter().enumerate().map(|(index, (name, arguments))| {
            let start = json!({ "type": "tool_use", "id": id(index), "name": name, "input": {} });
            (start, json!({ "type": "input_json_delta", "partial_json": arguments.to_string() }))
        });
        for (index, (start, delta)) in said.into_iter().chain(used).enumerate() {
            events.push(json!({ "type": "content_block_start", "index": index, "content_block": start }));
            events.push(json!({ "type": "content_block_delta", "index": index, "delta": delta }));
            events.push(json!({ "type": "content_block_stop", "index": index }));
        }
        let stop = if calls.is_empty() { "end_turn" } else { "tool_use" };
        events.push(json!({ "type": "message_delta", "delta": { "stop_reason": stop }, "usage": { "output_tokens": OUTPUT_TOKENS } }));
        events.push(json!({ "type": "message_stop" }));
    } else {
        let calls = calls.iter().enumerate().map(|(index, (name, arguments))| {
            json!({ "index": index, "id": id(index), "function": { "name": name, "arguments": arguments.to_string() } })
        });
        let delta = json!({ "content": words, "tool_calls": calls.collect::<Vec<_>>() });
        events.push(json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": "stop" }] }));
        events.push(
            json!({ "choices": [], "usage": { "prompt_tokens": input, "completion_tokens": OUTPUT_TOKENS } }),
        );
    }
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}
