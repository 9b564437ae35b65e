//! Client connections, and those that stay to watch.

use std::time::Duration;

use interprocess::local_socket::traits::tokio::Listener as _;
use midwatch_protocol::{Envelope, PROTOCOL_VERSION, Request, Response, TaskId};
use midwatch_queue::Store;
use serde_json::value::RawValue;
use tokio::io::{AsyncReadExt, BufReader};
use tokio::sync::mpsc;

use super::Happening;
use crate::Result;
use crate::link::Notice;
use crate::socket::{self, Listener, Stream};

const REQUEST_DEADLINE: Duration = Duration::from_secs(60);
const BACKLOG: usize = 256;

#[derive(Clone)]
pub struct Responder(mpsc::Sender<Response>);

impl Responder {
    /// Never waits. A viewer that has fallen behind loses live text only: it reads the journal on any message.
    pub fn send(&self, response: Response) {
        drop(self.0.try_send(response));
    }
}

pub async fn accept(listener: Listener, happenings: mpsc::UnboundedSender<Happening>) {
    loop {
        match listener.accept().await {
            Ok(stream) => drop(tokio::spawn(converse(stream, happenings.clone()))),
            // Out of descriptors, most likely; some will be closed soon.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn converse(stream: Stream, happenings: mpsc::UnboundedSender<Happening>) -> Option<()> {
    let mut reader = BufReader::new(&stream);
    let line = tokio::time::timeout(REQUEST_DEADLINE, socket::receive_line(&mut reader)).await.ok()?.ok()?;
    let (sender, mut responses) = mpsc::channel(BACKLOG);
    match understand(&line, Responder(sender)) {
        Ok(happening) => happenings.send(happening).ok()?,
        Err(error) => {
            return socket::send(&mut &stream, &Response::Refused(format!("not a request: {error}")))
                .await
                .ok();
        }
    }
    drop(line);
    loop {
        tokio::select! {
            response = responses.recv() => socket::send(&mut &stream, &response?).await.ok()?,
            _hung_up = reader.read_u8() => return None,
        }
    }
}

fn understand(line: &[u8], responder: Responder) -> serde_json::Result<Happening> {
    let Envelope { version, request, secrets } = serde_json::from_slice::<Envelope<&RawValue>>(line)?;
    if version != PROTOCOL_VERSION && request.get() != r#""shutdown""# {
        return Ok(Happening::Stranger(version, responder));
    }
    let request: Request = serde_json::from_str(request.get())?;
    Ok(Happening::Request(Envelope { version, request, secrets }, responder))
}

struct Waiter {
    /// Those not yet seen to settle; `None` waits for the whole queue.
    left: Option<Vec<TaskId>>,
    responder: Responder,
}

#[derive(Default)]
pub struct Watchers {
    waiters: Vec<Waiter>,
    followers: Vec<(Vec<TaskId>, Responder)>,
}

impl Watchers {
    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty() && self.followers.is_empty()
    }

    pub fn wait(&mut self, mut ids: Vec<TaskId>, responder: Responder) {
        ids.sort_unstable_by(|a, b| b.cmp(a));
        self.waiters.push(Waiter { left: (!ids.is_empty()).then_some(ids), responder });
    }

    pub fn follow(&mut self, ids: Vec<TaskId>, responder: Responder) {
        self.followers.push((ids, responder));
    }

    pub fn relay(&self, id: TaskId, notice: &Notice) {
        for (_, responder) in self.followers.iter().filter(|(ids, _)| ids.contains(&id)) {
            responder.send(match notice {
                Notice::Delta(text) => Response::Delta { id, text: text.clone() },
                _ => Response::Changed,
            });
        }
    }

    pub fn fail_all(&mut self, problem: &str) {
        let waiters = self.waiters.drain(..).map(|waiter| waiter.responder);
        for responder in waiters.chain(self.followers.drain(..).map(|(_, responder)| responder)) {
            responder.send(Response::Failed(problem.into()));
        }
    }

    pub fn update(&mut self, store: &Store) -> Result<()> {
        self.followers.retain(|(_, responder)| !responder.0.is_closed());
        self.followers.iter().for_each(|(_, responder)| responder.send(Response::Changed));
        for waiter in &mut self.waiters {
            let Some(left) = &mut waiter.left else { continue };
            while left
                .last()
                .map(|id| store.task_even_if_removed(*id))
                .transpose()?
                .is_some_and(|task| task.is_settled())
            {
                left.pop();
            }
        }
        let all_settled = !self.waiters.is_empty() && !store.has_unsettled_work()?;
        self.waiters.retain(|waiter| {
            let done = waiter.left.as_ref().map_or(all_settled, Vec::is_empty);
            if done {
                waiter.responder.send(Response::Done(Vec::new()));
            }
            !done && !waiter.responder.0.is_closed()
        });
        Ok(())
    }
}
