//! From a name to a model: the built-in vendors, under the user's settings and environment.

mod connect;
mod data;
mod discover;
mod error;
mod listing;

use std::rc::Rc;
use std::time::Duration;

use midwatch_config::{Env, ModelSettings, Paths, Settings, nearest};

pub use self::discover::ProviderStatus;
pub use self::error::ResolveError;
pub use self::listing::{ListSource, ListedModel, ModelList};

use self::connect::Described;
use self::data::{Entry, Vendor};
use crate::model::{Backend, Facts};
use crate::script::Script;
use crate::transport::local::{self, Served};
use crate::transport::{AwsKeys, Endpoint, Remote};
use crate::wire::{Dialect, Host};
use crate::{FaultKind, Model, Pricing, Transcriber};

const CHECK_DEADLINE: Duration = Duration::from_secs(4);
const LIST_DEADLINE: Duration = Duration::from_secs(20);

pub struct Catalog<'a> {
    settings: &'a Settings,
    env: &'a Env,
    paths: &'a Paths,
}

impl<'a> Catalog<'a> {
    pub fn new(settings: &'a Settings, env: &'a Env, paths: &'a Paths) -> Self {
        Self { settings, env, paths }
    }

    pub fn settings(&self) -> &Settings {
        self.settings
    }

    /// `PROVIDER/MODEL`, or a provider alone for its default model. Finds the key; uses no network.
    pub fn resolve(&self, name: &str) -> Result<Model, ResolveError> {
        let (provider, id) = split(name);
        if provider.eq_ignore_ascii_case("script") {
            let missing = || ResolveError::Script("name the script's file, as in script/turns.jsonl".into());
            let file = id.ok_or_else(missing)?;
            let script = Script::load(file).map_err(ResolveError::Script)?;
            let mut model = Model::with_provider(&format!("script/{file}"), Rc::new(script));
            // A script cannot summarise, so its history should never need it.
            let facts = Facts { window: Some(100_000_000), images: true, ..Facts::default() };
            model.adopt(facts, &self.model_settings(&model.name));
            return Ok(model);
        }
        let provider = self.describe(provider)?;
        let endpoint = provider.endpoint()?;
        let no_default = || ResolveError::NoDefaultModel { provider: provider.id.into() };
        self.model(&provider, endpoint, id.or(provider.default_model()).ok_or_else(no_default)?)
    }

    /// `PROVIDER/MODEL` that turns speech into text. Finds the key; uses no network.
    pub fn transcriber(&self, name: &str) -> Result<Transcriber, ResolveError> {
        let (provider, id) = split(name);
        let provider = self.describe(provider)?;
        let model = id.ok_or_else(|| ResolveError::NoDefaultModel { provider: provider.id.into() })?;
        Ok(Transcriber { endpoint: provider.endpoint()?, model: model.into() })
    }

    /// Like [`Self::resolve`], but a model that neither we nor the user's settings list is looked for in
    /// the provider's own list. A provider that cannot list or cannot be reached is no refusal.
    pub async fn check(&self, name: &str) -> Result<Model, ResolveError> {
        let (provider, id) = split(name);
        if provider.eq_ignore_ascii_case("script") {
            return self.resolve(name);
        }
        let provider = self.describe(provider)?;
        let endpoint = provider.endpoint()?;
        endpoint.route.check(&endpoint.base).map_err(ResolveError::settings(provider.id))?;
        let Some(id) = id.or(provider.default_model()) else {
            let id = self.served_model(&provider, &endpoint, CHECK_DEADLINE).await?;
            return self.model(&provider, endpoint, &id);
        };
        let known = Entry::find(provider.id, id).is_some()
            || self.settings.models.contains_key(&format!("{}/{id}", provider.id))
            || self.fresh_list(&endpoint).is_some_and(|list| list.find(id).is_some());
        if !known {
            match ModelList::fetch(&endpoint, CHECK_DEADLINE).await {
                Ok(list) => {
                    list.keep(self.paths, &endpoint);
                    find_in(&list, &endpoint, id)?;
                }
                Err(fault) if refuses_key(&fault) => {
                    return Err(ResolveError::Refused { provider: provider.id.into(), fault });
                }
                Err(_) => {}
            }
        }
        self.model(&provider, endpoint, id)
    }

    /// Shows a model's key to its provider, by asking for the list of models, which costs nothing.
    /// The inner error says why there is no telling whether the key is good.
    pub async fn try_key(&self, name: &str) -> Result<Result<(), String>, ResolveError> {
        let provider = split(name).0;
        if provider.eq_ignore_ascii_case("script") {
            return Ok(Ok(()));
        }
        let provider = self.describe(provider)?;
        match ModelList::fetch(&provider.endpoint()?, LIST_DEADLINE).await {
            Err(fault) if refuses_key(&fault) => {
                Err(ResolveError::Refused { provider: provider.id.into(), fault })
            }
            listed => Ok(listed.map(drop).map_err(|fault| fault.message)),
        }
    }

    /// The provider's own list, from our copy while that is under a day old, unless `refresh`.
    /// When the provider cannot be asked: the last copy, else the built-in catalog.
    pub async fn models(&self, provider: &str, refresh: bool) -> Result<ModelList, ResolveError> {
        let provider = self.describe(provider.trim())?;
        let built_in = ModelList::from_catalog(provider.id);
        let fallback = |copy: Option<ModelList>, error: ResolveError| match copy.unwrap_or(built_in.clone()) {
            list if list.models.is_empty() => Err(error),
            list => Ok(ModelList { note: Some(error.to_string()), ..list }),
        };
        let mut list = match provider.endpoint() {
            Err(error) => fallback(None, error)?,
            Ok(endpoint) => match self.fresh_list(&endpoint).filter(|_| !refresh) {
                Some(copy) => copy,
                None => match ModelList::fetch(&endpoint, LIST_DEADLINE).await {
                    Ok(list) => {
                        list.keep(self.paths, &endpoint);
                        list
                    }
                    Err(fault) => {
                        let error = ResolveError::Refused { provider: provider.id.into(), fault };
                        fallback(ModelList::cached(self.paths, &endpoint), error)?
                    }
                },
            },
        };
        for model in &mut list.models {
            if let Some(entry) = Entry::find(provider.id, &model.id) {
                *model = ListedModel { id: model.id.clone(), ..entry.into() };
            }
            let settings = self.model_settings(&format!("{}/{}", provider.id, model.id));
            model.context_window = settings.context_window.or(model.context_window);
            model.price = match model.price.map_or(Pricing::Unknown, Pricing::Known).overridden(&settings) {
                Some(Pricing::Known(price)) => Some(price),
                Some(Pricing::Free) => Some(crate::Price::default()),
                _ => None,
            };
        }
        Ok(list)
    }

    /// Every variable that may hold a provider's key.
    pub fn key_variables(&self) -> Vec<String> {
        let built_in = Vendor::all().flat_map(|vendor| vendor.key_variables()).chain(AwsKeys::VARIABLES);
        let mut names: Vec<String> = built_in.map(str::to_owned).collect();
        names.extend(self.settings.providers.values().filter_map(|provider| provider.key_env.clone()));
        names.sort();
        names.dedup();
        names
    }

    /// What a local server holds changes by the minute, and asking costs nothing.
    fn fresh_list(&self, endpoint: &Endpoint) -> Option<ModelList> {
        ModelList::cached(self.paths, endpoint).filter(|list| list.is_fresh() && !endpoint.local)
    }

    /// The user's own providers, then the built-in ones.
    fn ids(&self) -> impl Iterator<Item = &str> {
        let own = self.settings.providers.keys().map(String::as_str).filter(|id| Vendor::find(id).is_none());
        own.chain(Vendor::all().map(|vendor| -> &str { vendor.id }))
    }

    fn describe(&self, typed: &str) -> Result<Described<'_>, ResolveError> {
        let Some(id) = self.ids().find(|id| id.eq_ignore_ascii_case(typed)) else {
            let as_model = Vendor::all().find(|vendor| Entry::find(vendor.id, typed).is_some());
            let likely = as_model.map(|vendor| format!("{}/{typed}", vendor.id));
            let likely = likely.or_else(|| nearest(typed, self.ids().chain(["script"])).map(str::to_owned));
            return Err(ResolveError::UnknownProvider { provider: typed.into(), likely });
        };
        let settings = self.settings.providers.get(id).cloned().unwrap_or_default();
        let mut vendor = Vendor::find(id).unwrap_or_default();
        if vendor.base_url.is_empty()
            && settings.dialect.as_deref().map(str::parse) == Some(Ok(Dialect::Ollama))
        {
            vendor.host = Host::Ollama;
        }
        Ok(Described { catalog: self, id, vendor, settings })
    }

    fn model_settings(&self, name: &str) -> ModelSettings {
        self.settings.models.get(name).cloned().unwrap_or_default()
    }

    fn model(&self, provider: &Described<'_>, endpoint: Endpoint, id: &str) -> Result<Model, ResolveError> {
        let invalid = ResolveError::settings(provider.id);
        let name = format!("{}/{id}", provider.id);
        let settings = self.model_settings(&name);
        let routed = provider.vendor.dialect_of(id).filter(|_| provider.settings.dialect.is_none());
        let dialect = settings.dialect.as_deref().or(routed).map_or(Ok(endpoint.dialect), str::parse);
        let dialect = dialect.map_err(&invalid)?;
        if settings.constrained == Some(true) && !matches!(dialect, Dialect::Chat | Dialect::Ollama) {
            return Err(invalid(format!(
                "`constrained` needs the openai-chat or ollama dialect; unset it for {name}"
            )));
        }
        let forwarded = local::is_cloud_name(id);
        let local = endpoint.local && !forwarded;
        let own_server = endpoint.host.is_local_server() && !forwarded;
        let listed = Entry::find(provider.id, id).map(ListedModel::from);
        let listed = listed.or_else(|| ModelList::cached(self.paths, &endpoint)?.find(id).cloned());
        let mut facts = listed.as_ref().map(ListedModel::facts).unwrap_or_default();
        if own_server {
            facts.window = facts.window.or(Some(local::USUAL_WINDOW));
        } else if facts.window.is_none() {
            facts = Entry::facts_by_family(id).unwrap_or(facts);
        }
        let on_own_network = own_server && endpoint.key_source.is_none() && provider.settings.local.is_none();
        let pricing = match listed.and_then(|listed| listed.price) {
            _ if local || on_own_network => Pricing::Free,
            Some(price) => Pricing::Known(price),
            None => Pricing::Unknown,
        };
        let half_priced = || invalid(format!("give {name} both an input_price and an output_price"));
        let pricing = pricing.overridden(&settings).ok_or_else(half_priced)?;
        let key_source = endpoint.key_source.clone();
        let remote = Remote {
            endpoint,
            id: id.into(),
            dialect,
            settings: settings.clone(),
            served: Served::default(),
        };
        let mut model =
            Model { pricing, local, key_source, ..Model::new(&name, Backend::Remote(Rc::new(remote))) };
        model.adopt(facts, &settings);
        Ok(model)
    }
}

fn split(name: &str) -> (&str, Option<&str>) {
    let (provider, id) = name.trim().split_once('/').unwrap_or((name.trim(), ""));
    (provider, Some(id).filter(|id| !id.is_empty()))
}

fn find_in(list: &ModelList, endpoint: &Endpoint, id: &str) -> Result<(), ResolveError> {
    let takes_any_name = match endpoint.host {
        Host::LlamaCpp => list.models.len() <= 1,
        Host::Ollama => local::is_cloud_name(id),
        _ => list.models.is_empty(),
    };
    if takes_any_name || list.find(id).is_some() {
        return Ok(());
    }
    let likely = nearest(id, list.models.iter().map(|model| model.id.as_str())).map(str::to_owned);
    Err(ResolveError::UnknownModel { provider: endpoint.id.clone(), model: id.into(), likely })
}

/// A key may be allowed to call models and not to list them, which is a 403.
fn refuses_key(fault: &crate::Fault) -> bool {
    fault.kind == FaultKind::BadKey && !fault.message.contains("HTTP 403")
}
