//! A guest's way in, and what is told of it on its way out.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use midwatch_config::digest;
use midwatch_isolation::{Bundle, Repository};
use midwatch_protocol::{
    AgentWork, Author, CheckoutSpec, Event, Guest, Hold, ModelFacts, NewTask, Place, Spec, Work, one_line,
};
use midwatch_providers::Fault;
use midwatch_queue::{Checkpoint, Parting, Release, StoredEnv};

use super::fair::Turn;
use super::host::{Host, LAST_USED, MIRRORS, Visit};
use super::lending::Lending;
use super::origin::is_loan_name;
use super::relay::{self, Call, Pieces};
use super::wire::{Ending, Handback, Offer, Report, Source, retime};
use crate::worker::blocking;
use crate::{Error, Result};

const REPORT_BYTES: usize = 16 << 20;
const MAX_MODELS: usize = 16;

/// The models that a guest will use, and whether the host pays for them.
pub struct Payment(Vec<ModelFacts>, bool);

impl Payment {
    /// Whether the guest can do without its owner.
    pub fn is_the_hosts(&self) -> bool {
        self.1 || self.0.is_empty()
    }
}

impl Host {
    fn mirror_dir(&self, owner: &str, key: &str) -> PathBuf {
        self.home.paths.state.join(MIRRORS).join(&digest(format!("{owner}/{key}"))[..32])
    }

    fn lending_to(&self, owner: &str) -> Result<std::rc::Rc<Lending>> {
        let lending = self.lending().filter(|lending| lending.is_for(owner) && lending.terms.slots > 0);
        lending.ok_or_else(|| Error::Failed("it is not lent to you".into()))
    }

    async fn in_mirror<T: Send + 'static>(
        &self,
        owner: &str,
        source: &Source,
        work: impl FnOnce(Repository, Source) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        static MAKING: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let (dir, env, source) =
            (self.mirror_dir(owner, &source.key), self.lending_to(owner)?.env_for_guests(), source.clone());
        blocking(move || {
            let mirror = MAKING.lock().map(|_alone| Repository::mirror(&dir, &source.start, &env.0));
            let mirror = mirror.map_err(|error| Error::Failed(error.to_string()))??;
            std::fs::write(dir.join(LAST_USED), "").map_err(Error::io("mark a repository as used"))?;
            work(mirror, source)
        })
        .await
    }

    /// If the task's commit is not here yet, the ones that are.
    pub async fn lacks(&self, owner: &str, source: &Source) -> Result<Option<Vec<String>>> {
        self.in_mirror(owner, source, |mirror, source| {
            Ok((!mirror.is_pinned(&source.start)).then(|| mirror.latest_pins()).transpose()?)
        })
        .await
    }

    pub async fn receive_source(&self, owner: &str, source: &Source, bundle: &Path) -> Result<()> {
        let bundle = bundle.to_owned();
        self.in_mirror(owner, source, move |mirror, source| {
            Ok(mirror.receive(&bundle, &source.start, &source.shallow_ends)?)
        })
        .await
    }

    /// Checks an offer against the terms. `None` when there is nobody to pay for its model.
    pub fn consider(&self, owner: &str, offer: &Offer) -> Result<Option<Payment>> {
        let lending = self.lending_to(owner)?;
        if !lending.terms.network.covers(&offer.work.network) {
            return Err(Error::Input(format!("it allows only --network {}", lending.terms.network)));
        }
        if !is_loan_name(&offer.name) {
            return Err(Error::input("the offer has no proper name"));
        }
        if offer.shell.is_some() {
            return Ok(Some(Payment(Vec::new(), false)));
        }
        if offer.source.is_none() {
            return Err(Error::input("the offer is not whole"));
        }
        let ours = lending.models_for(&self.remote, offer, self.has_money());
        let free = |facts: &ModelFacts| ModelFacts { rates: (0.0, 0.0), ..facts.clone() };
        let theirs: Vec<_> = offer.models.iter().take(MAX_MODELS).map(free).collect();
        Ok([Payment(ours, true), Payment(theirs, false)].into_iter().find(|payment| !payment.0.is_empty()))
    }

    /// Queues the guest. Its commit must be here; `checkpoint` is the file of the one that the offer names.
    pub fn admit(
        &self,
        owner: &str,
        offer: Offer,
        payment: Payment,
        checkpoint: Option<&Path>,
        slot: Turn,
    ) -> Result<Visit> {
        let (lending, store, now, Payment(models, host_pays)) =
            (self.lending_to(owner)?, &self.store, Timestamp::now(), payment);
        let mut env = lending.env_for_guests();
        for role in ["AUTHOR", "COMMITTER"] {
            let parts =
                offer.source.iter().flat_map(|source| ["NAME", "EMAIL"].into_iter().zip(&source.committer));
            env.0.extend(parts.map(|(part, text)| (format!("GIT_{role}_{part}"), one_line(text, 200))));
        }
        let note = models.first().filter(|first| host_pays && first.name != offer.work.model);
        let note = note.map(|first| Event::Note { text: format!("its host serves it with {}", first.name) });
        let start = offer.source.as_ref().map(|source| source.start.clone());
        let spec = self.spec_for(owner, &offer, &lending, models);
        let (title, priority) = (one_line(&offer.title, 200), offer.priority);
        let task = NewTask::new(title, priority, spec);
        let mut past = offer.past;
        past.branch = past.branch.zip(start.clone()).map(|((name, _), start)| (name, start));
        let seeded = past.journal.len() as i64;
        past.journal.extend(note);
        let visit = store.write(|| {
            let env = StoredEnv { plain: env, ..StoredEnv::default() };
            let task = store.submit(&[task], None, &env, &Author::Automatic(owner.into()), now)?[0];
            store.seed_guest(task, &past, now)?;
            if let Some((start, tip)) = start.clone().zip(offer.checkpoint.clone()) {
                store.put_record(task, &Checkpoint { start, tip })?;
            }
            let (owner, name, mail_posted) = (owner.into(), offer.name, offer.order.read);
            let visit = Visit {
                owner,
                name,
                task,
                start,
                seeded,
                mail_posted,
                host_pays,
                evicted: None,
                forgotten: false,
            };
            self.keep(&visit).map(|()| visit)
        })?;
        self.seat(visit.task, slot);
        if let Some((file, tip)) = checkpoint.zip(offer.checkpoint) {
            let moved = self
                .bundle(&visit, &tip)
                .and_then(|to| std::fs::rename(file, to).map_err(Error::io("keep a checkpoint")));
            moved.or_else(|error| self.forget(visit.clone()).and(Err(error)))?;
        }
        self.obey(visit.clone(), &offer.order)?;
        self.tend().map(|()| visit)
    }

    /// Takes from the offer only what is the task's own business. Every path and right is the lender's.
    fn spec_for(&self, owner: &str, offer: &Offer, lending: &Lending, models: Vec<ModelFacts>) -> Spec {
        let (theirs, ours) = (offer.work.clone(), &self.remote.home.paths);
        let work = AgentWork {
            prompt: theirs.prompt,
            attachments: theirs.attachments,
            model: models.first().map(|first| first.name.clone()).unwrap_or_default(),
            fallback: (models.iter().skip(1).map(|facts| facts.name.clone()))
                .filter(|name| theirs.fallback.contains(name))
                .collect(),
            goal_model: theirs.goal_model,
            output_schema: theirs.output_schema,
            foreign: theirs.foreign,
            effort: theirs.effort,
            setup: theirs.setup,
            verify: theirs.verify,
            budget: theirs.budget,
            max_turns: theirs.max_turns,
            network: theirs.network,
            read: lending.terms.read.clone(),
            read_only: theirs.read_only,
            permissions: theirs.permissions,
            checkout: offer
                .source
                .as_ref()
                .map(|source| CheckoutSpec { base: source.start.clone(), ..Default::default() }),
            ..AgentWork::default()
        };
        let (work, shell) = match offer.shell.clone() {
            Some(command) => (Work::Shell(command), Some(AgentWork { setup: None, ..work })),
            None => (Work::Agent(work.into()), None),
        };
        let guest = Guest {
            id_at_home: offer.task,
            models,
            setup_network: lending.terms.network.clone(),
            hidden: vec![ours.config.clone(), ours.state.clone(), ours.sockets.clone()],
            shell,
        };
        let dir = self.mirror_dir(owner, offer.source.as_ref().map_or("", |source| &source.key));
        Spec {
            work,
            project: dir.clone(),
            dir,
            timeout: offer.timeout,
            retries: 0,
            place: Place::Guest(guest.into()),
        }
    }

    /// A call by a guest whose models are the lender's. It has passed the guests' own gate.
    pub async fn pay_for(
        &self,
        visit: &Visit,
        call: Call,
        pieces: &Pieces,
    ) -> Result<midwatch_protocol::Turn, Fault> {
        let lending = self.lending_to(&visit.owner).map_err(relay::unreachable)?;
        self.models.call(&self.remote, &lending, &visit.owner, call, pieces).await
    }

    pub fn bundle(&self, visit: &Visit, tip: &str) -> Result<PathBuf> {
        let folder = self.home.paths.task(visit.task, self.store.task(visit.task)?.created_at);
        midwatch_config::create_private_dir(&folder)?;
        Ok(Bundle::path_in(&folder, tip)?)
    }

    /// How far the guest's journal has come.
    pub fn position(&self, visit: &Visit) -> Result<u64> {
        Ok((self.store.journal_length(visit.task)? - visit.seeded).unsigned_abs())
    }

    /// What has happened since `after`, seen at one moment. `None` when there is nothing.
    pub fn report(&self, owner: &str, name: &str, after: u64) -> Result<Option<Report>> {
        let (visit, store) = (self.visit(owner, name)?, &self.store);
        let mut report = Report { after, upto: after, host_pays: visit.host_pays, ..Report::default() };
        store.write(|| {
            let (mut size, first) = (0, visit.seeded.saturating_add_unsigned(after));
            for entry in store.journal(visit.task, first) {
                let event = entry?.event;
                size += serde_json::json!(event).to_string().len();
                report.events.push(event);
                report.upto += 1;
                if size > REPORT_BYTES {
                    return Ok(());
                }
            }
            report.checkpoint = store.checkpoint(visit.task)?.map(|checkpoint| checkpoint.tip);
            report.ending = self.ending(&visit)?;
            Ok(())
        })?;
        Ok((report.upto > after || report.ending.is_some()).then_some(report))
    }

    fn ending(&self, visit: &Visit) -> midwatch_queue::Result<Option<Ending>> {
        let (store, task) = (&self.store, self.store.task(visit.task)?);
        Ok(match (visit.evicted.clone(), store.record(visit.task)?) {
            (Some(why), _) => Some(Ending::Evicted(why)),
            _ if !task.state.has_ended() => None,
            (_, None) => Some(Ending::Lost(task.reason.unwrap_or_default())),
            (_, Some(Parting(Release::Park { hold: Hold::DailyBudget, .. }))) => {
                Some(Ending::Evicted("what it lends for today is spent".into()))
            }
            (_, Some(Parting(release))) => Some(Ending::Released(Box::new(Handback {
                release: retime(release, Timestamp::now(), Timestamp::UNIX_EPOCH),
                result: task.result,
                verified: task.verified,
                flags: task.flags,
                errors: task.errors,
                saved: !store.has_unsaved_work(visit.task)?,
                tip: task.commit.filter(|tip| Some(tip) != visit.start.as_ref()),
                spent: store.spent_by(visit.task)?,
                running_ms: task.running_ms,
            }))),
        })
    }
}
