//! The supervisor's answer to each kind of request.

use jiff::Timestamp;
use midwatch_protocol::{Envelope, Op, PROTOCOL_VERSION, Request, Response, Status};

use super::clients::Responder;
use super::{Exit, Supervisor};
use crate::keyring::Keyring;
use crate::remote::Asked;
use crate::{Result, launch, ops};

impl Supervisor<'_> {
    pub(super) fn answer(&mut self, envelope: Envelope<Request>, responder: Responder) -> Result<()> {
        self.last_activity = std::time::Instant::now();
        if !matches!(envelope.request, Request::Shutdown) && self.hands_over(&responder) {
            return Ok(());
        }
        match self.respond(envelope, &responder) {
            Ok(response) => response.into_iter().for_each(|response| responder.send(response)),
            Err(error) => {
                responder.send((&error).into());
                return if error.is_bad_input() { Ok(()) } else { Err(error) };
            }
        }
        Ok(())
    }

    pub(super) fn answer_stranger(&mut self, version: u32, responder: &Responder) {
        if !self.hands_over(responder) {
            responder.send(Response::Failed(format!(
                "the running supervisor speaks protocol {PROTOCOL_VERSION} and this midwatch speaks {version}; \
                 run `midwatch daemon stop` and try again (running tasks are not disturbed)"
            )));
        }
    }

    fn hands_over(&mut self, responder: &Responder) -> bool {
        let replaced = launch::binary_was_replaced();
        if replaced {
            self.exit = Some(Exit::HandOver);
            responder.send(Response::HandingOver);
        }
        replaced
    }

    /// `None` when the answer will come from another thread.
    fn respond(&mut self, envelope: Envelope<Request>, responder: &Responder) -> Result<Option<Response>> {
        let Envelope { request, secrets, .. } = envelope;
        if matches!(request, Request::Shutdown) {
            self.exit = Some(Exit::Stop);
            // The client takes the end of this connection as the end of the process.
            std::mem::forget(responder.clone());
            return Ok(Some(Response::Done(Vec::new())));
        }
        self.learn(Keyring::of(&secrets))?;
        // A `run` does not announce itself, and this request may be about one.
        self.pool.adopt(&self.store)?;
        Ok(Some(match request {
            Request::Peer { op, author, ticket, env } => {
                self.abroad().ask(Asked { op: *op, author, ticket, env, secrets }, responder.clone());
                return Ok(None);
            }
            Request::Apply { op, author, ticket } => {
                let now = Timestamp::now();
                let ids = self
                    .store
                    .apply_once(ticket, now, || ops::apply(&self.store, &op, &author, &secrets, now))?;
                match *op {
                    Op::Stop(id) => self.pool.ring(id),
                    Op::Routine(_) => {
                        let listening = self.listen_for_rules();
                        self.note(listening);
                    }
                    _ => {}
                }
                Response::Done(ids)
            }
            Request::Wait(ids) => {
                ids.iter().try_for_each(|id| self.store.task(*id).map(drop))?;
                self.watchers.wait(ids, responder.clone());
                Response::Changed
            }
            Request::Follow(ids) => {
                self.watchers.follow(ids, responder.clone());
                Response::Changed
            }
            Request::Status | Request::Shutdown => Response::Status(Status {
                pid: std::process::id(),
                version: env!("CARGO_PKG_VERSION").into(),
                workers: self.settings.current.workers,
                busy: self.pool.busy(),
                paused: self.why_paused()?,
                warnings: self
                    .settings
                    .warnings()
                    .chain(self.trouble.clone())
                    .chain(self.errands.warnings())
                    .chain(self.watches.warnings())
                    .chain(self.webhooks.warning.clone())
                    .collect(),
                webhooks: self.webhooks.address(),
            }),
        }))
    }
}
