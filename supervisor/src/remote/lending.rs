//! What a machine lends, and the model calls that it makes for others.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use midwatch_config::{Env, Settings, Terms, tidy_labels};
use midwatch_protocol::{ModelFacts, Network, Turn, Wish};
use midwatch_providers::{Catalog, Fault, Model, Pricing};
use midwatch_queue::StoredEnv;
use serde::{Deserialize, Serialize};

use super::Remote;
use super::fair::Turns;
use super::relay::{self, Call, Pieces, facts_of};
use super::wire::Offer;
use crate::keyring::fingerprints;
use crate::{Error, Result};

const SERVER_CHECK: Duration = Duration::from_secs(20);
/// All that a guest's commands see of the lender's environment.
const FOR_GUESTS: &[&str] = &[
    "PATH",
    "HOME",
    "USER",
    "LANG",
    "LC_ALL",
    "TZ",
    "CARGO_HOME",
    "RUSTUP_HOME",
    "GOROOT",
    "JAVA_HOME",
    "DOTNET_ROOT",
    "PYENV_ROOT",
    "NVM_DIR",
    "ASDF_DATA_DIR",
    "MISE_DATA_DIR",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Lending {
    pub terms: Terms,
    /// Ids. Empty for everyone.
    pub members: Vec<String>,
    /// The lender's variables when it lent, to find its keys and tools by.
    env: StoredEnv,
    pub local_models: Vec<ModelFacts>,
    /// What the budget buys for a task that names no model.
    usual_model: Option<String>,
}

/// What a lender tells those whom it lends to.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Advert {
    pub slots: u16,
    pub labels: Vec<String>,
    pub network: Network,
    pub models: Vec<ModelFacts>,
    pub pays: bool,
}

impl Advert {
    pub fn of(member: &midwatch_peer::Member) -> Option<Self> {
        serde_json::from_value(member.advert.clone()).ok()
    }

    /// Why a task with this wish cannot run there.
    pub fn objection(advert: Option<&Self>, wish: &Wish) -> Option<String> {
        let Some(advert) = advert.filter(|advert| advert.slots > 0) else {
            return Some("it is not lent to you; `midwatch peer lend` there does that".into());
        };
        if let Some(label) = wish.labels.iter().find(|label| !advert.labels.contains(label)) {
            return Some(format!("it lacks the label {label}"));
        }
        (!advert.network.covers(&wish.network))
            .then(|| format!("it allows only --network {}", advert.network))
    }
}

impl Lending {
    /// Checks the terms as far as can be. `env` and `secrets` are the user's.
    pub(super) async fn new(
        remote: &Remote,
        mut terms: Terms,
        members: Vec<String>,
        env: Env,
        secrets: &Env,
    ) -> Result<Self> {
        terms.labels = tidy_labels(&terms.labels).map_err(Error::Input)?;
        if let Some(refusal) = (terms.slots > 0).then(|| midwatch_isolation::probe().refusal).flatten() {
            return Err(Error::Input(format!(
                "lent work needs the sandbox, so only --slots 0 works here: {refusal}"
            )));
        }
        let env = StoredEnv { plain: env, secrets: fingerprints(secrets) };
        let mut lending = Self { terms, members, env, local_models: Vec::new(), usual_model: None };
        if lending.terms.budget.is_some() {
            let (env, settings) = (lending.whole_env(remote), remote.settings.borrow().clone());
            lending.usual_model =
                match env.get("MIDWATCH_MODEL").map(str::to_owned).or(settings.model.clone()) {
                    None => Catalog::new(&settings, &env, &remote.home.paths).default_model().await.ok(),
                    named => named,
                };
        }
        for name in lending.terms.models.clone() {
            let mut model = lending.resolve(remote, &name)?;
            let prepared = tokio::time::timeout(SERVER_CHECK, model.prepare()).await;
            prepared
                .map_err(|_| Error::Input(format!("the server of {name} does not answer")))?
                .map_err(Error::input)?;
            if !model.local {
                return Err(Error::Input(format!(
                    "{name} is not on this machine; to pay for others' calls use --budget"
                )));
            }
            lending.local_models.push(facts_of(&model, None));
        }
        Ok(lending)
    }

    pub fn is_for(&self, member: &str) -> bool {
        self.members.is_empty() || self.members.iter().any(|id| id == member)
    }

    pub fn advert(&self) -> Advert {
        let Terms { slots, labels, network, budget, .. } = self.terms.clone();
        Advert {
            slots,
            labels,
            network,
            pays: budget.is_some() || !self.local_models.is_empty(),
            models: self.local_models.clone(),
        }
    }

    /// Git reads none of the lender's settings either: a guest's attributes could start their filters.
    pub fn env_for_guests(&self) -> Env {
        let passed = FOR_GUESTS.iter().filter_map(|name| Some((*name, self.env.plain.get(name)?)));
        passed.chain([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1")]).collect()
    }

    fn whole_env(&self, remote: &Remote) -> Env {
        self.env
            .plain
            .0
            .clone()
            .into_iter()
            .chain(remote.keyring.borrow().recall(&self.env.secrets).0)
            .collect()
    }

    fn resolve(&self, remote: &Remote, name: &str) -> Result<Model> {
        Catalog::new(&remote.settings.borrow(), &self.whole_env(remote), &remote.home.paths)
            .resolve(name)
            .map_err(Error::input)
    }

    /// The models that the lender will serve this task with; none if that is left to its owner.
    pub(super) fn models_for(&self, remote: &Remote, offer: &Offer, has_money: bool) -> Vec<ModelFacts> {
        let served = |name: &str| {
            // In `peer/NAME/MODEL` the owner has resolved the name, and sends it in the lender's words.
            if let Some(facts) = self.local_models.iter().find(|facts| facts.name == name) {
                return Some(facts.clone());
            }
            let is_script = name.trim().to_lowercase().starts_with("script");
            let model = (has_money && !offer.work.local_only && !is_script)
                .then(|| self.resolve(remote, name).ok())??;
            matches!(model.pricing, Pricing::Known(_))
                .then(|| facts_of(&model, model.worst_rates(model.context_window)))
        };
        let own = || self.usual_model.as_deref().and_then(served).or(self.local_models.first().cloned());
        let Some(first) = served(&offer.work.model).or_else(|| offer.any_model.then(own)?) else {
            return Vec::new();
        };
        let others = offer.work.fallback.iter().take(8).chain(&offer.work.goal_model);
        [first].into_iter().chain(others.filter_map(|name| served(name))).collect()
    }
}

/// The lender's models, each local server behind a fair queue.
#[derive(Default)]
pub struct LentModels {
    ready: RefCell<BTreeMap<String, Model>>,
    queues: RefCell<BTreeMap<String, Rc<Turns>>>,
}

impl LentModels {
    pub fn forget(&self) {
        self.ready.borrow_mut().clear();
    }

    /// The caller has checked that `who` may use this model.
    pub(super) async fn call(
        &self,
        remote: &Remote,
        lending: &Lending,
        who: &str,
        call: Call,
        pieces: &Pieces,
    ) -> Result<Turn, Fault> {
        let known = self.ready.borrow().get(&call.model).cloned();
        let model = match known {
            Some(model) => model,
            None => {
                let mut model = lending.resolve(remote, &call.model).map_err(relay::unreachable)?;
                model.prepare().await?;
                self.ready.borrow_mut().insert(call.model.clone(), model.clone());
                model
            }
        };
        let queue = model.local.then(|| self.queue(&remote.settings.borrow(), model.provider_id()));
        let _turn = match queue {
            Some(queue) => Some(queue.wait(who).await),
            None => None,
        };
        let turn = call.make(&model, pieces).await?;
        Ok(Turn { key_source: None, ..turn })
    }

    fn queue(&self, settings: &Settings, provider: &str) -> Rc<Turns> {
        let queue = self.queues.borrow_mut().entry(provider.into()).or_default().clone();
        queue.set_capacity(
            match settings.providers.get(provider).and_then(|provider| provider.concurrency) {
                Some(0) => usize::MAX,
                concurrency => concurrency.unwrap_or(1).into(),
            },
        );
        queue
    }
}
