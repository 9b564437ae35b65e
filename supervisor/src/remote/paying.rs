//! Model calls that a host sends home. Only the conversation is taken from it: the model, its price and
//! the charge are ours, and so is the gate.

use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use midwatch_config::{Env, Limits, Loaded, Mask};
use midwatch_protocol::{Charge, Hold, Purpose, Quote, TaskId, Turn, Unavailable};
use midwatch_providers::{Catalog, Fault, FaultKind, Model};
use midwatch_queue::{Release, Verdict};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::Remote;
use super::origin::Loan;
use super::relay::{self, Call, Pieces, resolve_model};
use crate::{Result, worker};

const USEFUL_OUTPUT: u64 = 1024;
const CATCHING_UP: Duration = Duration::from_secs(120);
const SERVER_CHECK: Duration = Duration::from_secs(10);

/// The last reply that was paid for, until it is in the journal.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Bought {
    request: String,
    pub is_a_turn: bool,
    pub turn: Turn,
}

/// The models that one loan may use at our cost.
pub struct Purse {
    pub models: Vec<Model>,
    /// What becomes of the task if there is none, and its host does not pay either.
    pub without: Option<Release>,
    limits: Limits,
    one_at_a_time: Mutex<()>,
}

impl Remote {
    fn secrets_of(&self, id: TaskId) -> Result<(Env, Env)> {
        let env = self.store.env(id)?;
        Ok((env.plain, self.keyring.borrow().recall(&env.secrets)))
    }

    pub(super) fn mask_for(&self, id: TaskId) -> Result<Mask> {
        Ok(self.home.mask(&self.secrets_of(id)?.1))
    }

    pub(super) async fn purse(&self, loan: &Loan) -> Result<Rc<Purse>> {
        if let Some(purse) = self.purses.borrow().get(&loan.name) {
            return Ok(purse.clone());
        }
        let (id, spec) = (loan.lease.task, self.store.spec(loan.lease.task)?);
        let (plain, secrets) = self.secrets_of(id)?;
        let env: Env = plain.0.into_iter().chain(secrets.0).collect();
        let settings = Loaded::load(&self.home.paths, Some(&spec.project), &env)?.settings;
        let catalog = Catalog::new(&settings, &env, &self.home.paths);
        let (mut models, mut without) = (Vec::new(), None);
        for name in spec.agent().iter().flat_map(|work| [&work.model].into_iter().chain(&work.fallback)) {
            match resolve_model(&self.home, &catalog, name) {
                Ok(mut model) => match tokio::time::timeout(SERVER_CHECK, model.prepare()).await {
                    Ok(Ok(())) => models.push(model),
                    _ => {
                        let reason = format!("the server of {name} does not answer");
                        without.get_or_insert(Release::Retry { reason, backoff: SERVER_CHECK });
                    }
                },
                Err(problem) => {
                    let hold = if problem.needs_key().is_some() { Hold::Key } else { Hold::Settings };
                    let reason = format!("{problem}, then `midwatch retry {id}`");
                    without.get_or_insert(Release::Park { hold, reason, until: None });
                }
            }
        }
        if let Some(name) =
            spec.agent().and_then(|work| work.goal_model.as_ref()).filter(|_| !models.is_empty())
            && let Ok(mut judge) = resolve_model(&self.home, &catalog, name)
            && let Ok(Ok(())) = tokio::time::timeout(SERVER_CHECK, judge.prepare()).await
        {
            models.push(judge);
        }
        let purse = Rc::new(Purse {
            models,
            without,
            limits: settings.limits.clone(),
            one_at_a_time: Mutex::default(),
        });
        // After a restart, the key may still be on its way.
        if purse.models.is_empty() || self.loan(&loan.name).is_err() {
            return Ok(purse);
        }
        self.awake.borrow_mut().set(&self.home, settings.keep_awake);
        Ok(self.purses.borrow_mut().entry(loan.name.clone()).or_insert(purse).clone())
    }

    pub(super) fn close_purse(&self, name: &str) {
        self.purses.borrow_mut().remove(name);
        if self.purses.borrow().is_empty() {
            self.awake.borrow_mut().set(&self.home, false);
        }
    }

    /// `after` is where the host's journal stood. Nothing is bought until ours has caught up, so that the
    /// reply can be recorded here even if the host dies. It goes on if the caller hangs up.
    pub(super) async fn pay_for(
        &self,
        name: &str,
        after: u64,
        call: Call,
        pieces: &Pieces,
    ) -> Result<Turn, Fault> {
        let mut progress = self.progress.subscribe();
        let caught_up = progress.wait_for(|()| self.loan(name).map_or(true, |loan| loan.cursor >= after));
        tokio::time::timeout(CATCHING_UP, caught_up)
            .await
            .map(drop)
            .map_err(|_| relay::unreachable("its journal has not come home"))?;
        let taken_back = progress.wait_for(|()| self.loan(name).is_err_and(|error| error.is_bad_input()));
        tokio::select! {
            biased;
            _ = taken_back => Err(relay::unreachable("that task was taken back")),
            bought = self.buy(name, call, pieces) => bought.unwrap_or_else(|error| Err(relay::unreachable(error))),
        }
    }

    async fn buy(&self, name: &str, mut call: Call, pieces: &Pieces) -> Result<Result<Turn, Fault>> {
        let purse = self.purse(&self.loan(name)?).await?;
        let _turn = purse.one_at_a_time.lock().await;
        let (loan, (request, input_tokens)) = (self.loan(name)?, call.measure());
        if let Some(bought) = loan.bought.filter(|bought| bought.request == request) {
            return Ok(Ok(bought.turn));
        }
        let Some(model) = purse.models.iter().find(|model| model.name == call.model) else {
            return match purse.without.clone() {
                Some(release) => self.stop_with(name, release).await,
                None => Ok(Err(relay::refusal("that is not one of the task's models"))),
            };
        };
        let (is_a_turn, max_output) =
            (!call.cache_key.is_empty(), call.max_output.clamp(1, model.max_output));
        let quote = Quote {
            model: model.name.clone(),
            key_source: model.key_source.clone(),
            purpose: if is_a_turn { Purpose::Turn } else { Purpose::Compaction },
            local: model.local,
            input_tokens,
            max_output,
            min_output: max_output.min(USEFUL_OUTPUT),
            rates: model.worst_rates(input_tokens),
        };
        let grant = match worker::pass_gate(&self.home, &self.store, loan.lease, &quote, &purse.limits)
            .await?
        {
            Ok(grant) => grant,
            Err(Verdict::Held(hold)) => return Ok(Err(as_fault(hold))),
            Err(Verdict::Stop(limit)) => {
                let resume = format!("midwatch retry {}", loan.lease.task);
                return self
                    .stop_with(name, worker::release_at(Some(limit), &resume, false, &purse.limits))
                    .await;
            }
            Err(_) => return Ok(Err(relay::refusal("the task is local-only, and that model is not local"))),
        };
        call.max_output = grant.max_output;
        let outcome = call.make(model, pieces).await;
        let mut loan = self.loan(name)?;
        let charge = match &outcome {
            Ok(turn) => {
                loan.bought = Some(Bought { request, is_a_turn, turn: turn.clone() });
                turn.usage.map_or(Charge::Unknown, |usage| Charge::Used { usage, cost: turn.cost_usd })
            }
            Err(fault) => fault.billed,
        };
        self.store.write(|| {
            self.store.settle(loan.lease, &grant, charge)?;
            self.store.put_record(loan.lease.task, &loan)
        })?;
        Ok(outcome)
    }

    /// The call is never answered, so the conversation is left as a local gate would leave it.
    async fn stop_with<T>(&self, name: &str, verdict: Release) -> Result<T> {
        self.change_loan(name, |loan| loan.verdict = Some(verdict))?;
        self.changes.send_replace(());
        std::future::pending().await
    }
}

fn as_fault(hold: Unavailable) -> Fault {
    let retry_after =
        hold.until.map(|until| Timestamp::now().duration_until(until).try_into().unwrap_or_default());
    let kind = if retry_after.is_some() { FaultKind::UsageWindow } else { FaultKind::NoCredit };
    Fault { retry_after, ..Fault::new(kind, hold.why) }
}
