//! How a front end talks to the supervisor, starting one when it must. Blocking, so that start-up is quick.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::time::Duration;

use midwatch_config::{Env, Paths};
use midwatch_protocol::{
    Author, Envelope, Op, PROTOCOL_VERSION, PeerOp, Request, Response, RoutineOp, Status, TaskId,
};
use midwatch_queue::Store;

use crate::keyring::Keyring;
use crate::socket::{self, BlockingStream, SUPERVISOR};
use crate::{Error, Home, Result, Role, launch, locks};

const TRIES: u32 = 20;

/// Present from `daemon stop` until the next start, so that merely looking does not undo the stop.
pub(crate) fn stopped_marker(paths: &Paths) -> PathBuf {
    paths.state.join("stopped")
}

pub struct Client<'a> {
    home: &'a Home,
}

impl<'a> Client<'a> {
    pub fn new(home: &'a Home) -> Self {
        Self { home }
    }

    pub fn apply(&self, op: Op) -> Result<Vec<TaskId>> {
        self.apply_as(self.home.person(), op)
    }

    pub fn apply_as(&self, author: Author, op: Op) -> Result<Vec<TaskId>> {
        let secrets = match &op {
            Op::Submit(new) => self.home.env.without(&new.env),
            Op::Routine(RoutineOp::Add { env, .. } | RoutineOp::Declare { env, .. }) => {
                self.home.env.without(env)
            }
            _ => self.secrets(),
        };
        // The ticket lets the op be sent again after a crash without being applied twice.
        let request = Request::Apply { op: Box::new(op), author, ticket: fastrand::i64(..) };
        match self.ask(&request, secrets)?.0 {
            Response::Done(ids) => Ok(ids),
            other => Err(unexpected(other)),
        }
    }

    /// Returns what the op has to say.
    pub fn peer(&self, author: Author, op: PeerOp) -> Result<serde_json::Value> {
        let (env, secrets) = self.home.split_env_leniently();
        let request = Request::Peer { op: Box::new(op), author, ticket: fastrand::i64(..), env };
        match self.ask(&request, secrets)?.0 {
            Response::Told(told) => Ok(told),
            other => Err(unexpected(other)),
        }
    }

    /// Starts the supervisor if need be.
    pub fn start(&self) -> Result<Status> {
        match self.ask(&Request::Status, self.secrets())?.0 {
            Response::Status(status) => Ok(status),
            other => Err(unexpected(other)),
        }
    }

    /// `None` when no supervisor is running.
    pub fn status(&self) -> Result<Option<Status>> {
        if locks::is_held(&locks::supervisor(&self.home.paths)) { self.start().map(Some) } else { Ok(None) }
    }

    /// Returns once the supervisor has gone; false if there was none.
    pub fn stop(&self) -> Result<bool> {
        let paths = &self.home.paths;
        paths.prepare()?;
        std::fs::write(stopped_marker(paths), "").map_err(Error::io("note the stop"))?;
        let line = encode(&Request::Shutdown, Env::default())?;
        let mut stopped = false;
        // One that was already starting may take the lock after the first has gone.
        for _ in 0..10 * TRIES {
            if !locks::is_held(&locks::supervisor(paths)) {
                return std::fs::write(stopped_marker(paths), "")
                    .map(|()| stopped)
                    .map_err(Error::io("note the stop"));
            }
            match socket::connect_blocking(paths, SUPERVISOR).ok().and_then(|stream| exchange(stream, &line))
            {
                // The connection closes as the process ends.
                Some((_, mut rest)) => stopped |= read_response(&mut rest).is_none(),
                None => std::thread::sleep(Duration::from_millis(25)),
            }
        }
        Err(Error::Failed(format!("the supervisor does not answer; see {}", paths.log().display())))
    }

    /// Opens the store to read, first bringing back a supervisor that died with work to do.
    pub fn open_store(&self) -> Result<Store> {
        let (paths, store) = (&self.home.paths, self.home.open_store()?);
        locks::bury_the_dead(paths, &store)?;
        if !locks::is_held(&locks::supervisor(paths)) && !self.was_stopped() && store.needs_supervisor()? {
            // Reading must work even when a supervisor cannot start; the next op reports why.
            drop(self.start());
        }
        Ok(store)
    }

    pub fn was_stopped(&self) -> bool {
        stopped_marker(&self.home.paths).exists()
    }

    /// Returns once these tasks, or all if none are named, have ended or need a person.
    pub fn wait(&self, ids: &[TaskId]) -> Result<()> {
        let mut subscription = self.subscribe(Request::Wait(ids.to_vec()))?;
        while !matches!(subscription.next_change()?, Response::Done(_)) {}
        Ok(())
    }

    pub fn follow(&self, ids: &[TaskId]) -> Result<Subscription<'a>> {
        self.subscribe(Request::Follow(ids.to_vec()))
    }

    fn subscribe(&self, request: Request) -> Result<Subscription<'a>> {
        let (first, stream) = self.ask(&request, self.secrets())?;
        Ok(Subscription { home: self.home, request, first: Some(first), stream })
    }

    fn secrets(&self) -> Env {
        self.home.split_env_leniently().1
    }

    fn ask(&self, request: &Request, secrets: Env) -> Result<(Response, BufReader<BlockingStream>)> {
        // Keys go only to a socket in a folder that is ours alone.
        self.home.paths.prepare()?;
        let line = encode(request, secrets.clone())?;
        let mut failure = None;
        for attempt in 0..TRIES {
            match socket::connect_blocking(&self.home.paths, SUPERVISOR).map(|stream| exchange(stream, &line))
            {
                Ok(Some((Response::Refused(problem), _))) => return Err(Error::Input(problem)),
                Ok(Some((Response::Failed(problem), _))) => return Err(Error::Failed(problem)),
                Ok(Some((Response::HandingOver, _)) | None) => {
                    std::thread::sleep(Duration::from_millis(2) * attempt)
                }
                Ok(Some(answer)) => return Ok(answer),
                Err(_) => match launch::start(self.home, Role::Supervisor, &Keyring::of(&secrets)) {
                    Ok((mut child, _)) => drop(std::thread::spawn(move || child.wait())),
                    Err(error @ Error::Vanished(_)) => failure = Some(error),
                    Err(error) => return Err(error),
                },
            }
        }
        let log = self.home.paths.log();
        Err(failure.unwrap_or_else(|| {
            Error::Failed(format!("the supervisor does not answer; see {}", log.display()))
        }))
    }
}

/// A standing request, renewed when the supervisor crashes or is replaced.
pub struct Subscription<'a> {
    home: &'a Home,
    request: Request,
    first: Option<Response>,
    stream: BufReader<BlockingStream>,
}

impl Subscription<'_> {
    pub fn next_change(&mut self) -> Result<Response> {
        let client = Client::new(self.home);
        match self.first.take().or_else(|| read_response(&mut self.stream)) {
            Some(Response::Failed(problem)) => Err(Error::Failed(problem)),
            Some(response) => Ok(response),
            None if client.was_stopped() => Err(Error::Failed(
                "the supervisor was stopped; `midwatch daemon start` lets the work go on".into(),
            )),
            None => {
                let (first, stream) = client.ask(&self.request, client.secrets())?;
                self.stream = stream;
                Ok(first)
            }
        }
    }
}

fn encode(request: &Request, secrets: Env) -> Result<Vec<u8>> {
    let line =
        socket::encode(&Envelope { version: PROTOCOL_VERSION, request, secrets }).map_err(Error::input)?;
    if line.len() as u64 >= socket::MAX_LINE {
        return Err(Error::Input(format!(
            "the batch is over {} MiB in all; split it",
            socket::MAX_LINE >> 20
        )));
    }
    Ok(line)
}

fn exchange(mut stream: BlockingStream, line: &[u8]) -> Option<(Response, BufReader<BlockingStream>)> {
    stream.write_all(line).ok()?;
    let mut stream = BufReader::new(stream);
    Some((read_response(&mut stream)?, stream))
}

fn read_response(stream: &mut impl BufRead) -> Option<Response> {
    let mut line = String::new();
    stream.read_line(&mut line).ok()?;
    serde_json::from_str(&line).ok()
}

fn unexpected(response: Response) -> Error {
    Error::Failed(format!("the supervisor answered {response:?}; run `midwatch daemon stop` and try again"))
}
