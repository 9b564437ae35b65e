//! Which providers can be used here, and which to use when none is named.

use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;

use super::connect::Described;
use super::{Catalog, ModelList, ResolveError};
use crate::transport::{AwsKeys, Endpoint, GoogleLogin, local};
use crate::wire::Host;

const PROBE_DEADLINE: Duration = Duration::from_secs(2);
/// Mostly set for other purposes, so a running local server comes before them.
const GENERAL_CREDENTIALS: [&str; 3] = ["HF_TOKEN", "DIGITALOCEAN_ACCESS_TOKEN", GoogleLogin::VARIABLE];

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ProviderStatus {
    pub id: String,
    pub dialect: String,
    pub base_url: Option<String>,
    pub default_model: Option<String>,
    /// It has all that it needs. A local server is ready once it has answered.
    pub ready: bool,
    pub why_not: Option<String>,
    pub key_source: Option<String>,
    pub local: bool,
    /// Whether a local server answers. `None` when it was not asked.
    pub running: Option<bool>,
}

impl Catalog<'_> {
    /// Uses no network, so no local server is ready yet.
    pub fn providers(&self) -> Vec<ProviderStatus> {
        self.all().map(|provider| status(&provider, &provider.endpoint())).collect()
    }

    /// Also asks the local servers whether they are there.
    pub async fn providers_live(&self) -> Vec<ProviderStatus> {
        join_all(self.all().map(async |provider| {
            let endpoint = provider.endpoint();
            let mut status = status(&provider, &endpoint);
            if let Some(endpoint) = endpoint.ok().filter(is_server) {
                let served = self.served_model(&provider, &endpoint, PROBE_DEADLINE).await;
                status.running = Some(!matches!(served, Err(ResolveError::Refused { .. })));
                status.ready = served.is_ok();
                status.why_not = served.as_ref().err().map(ToString::to_string);
                status.default_model = status.default_model.or(served.ok());
            }
            status
        }))
        .await
    }

    /// The default model of the first provider whose key is set, else a model of a running local server.
    pub async fn default_model(&self) -> Result<String, ResolveError> {
        let (mut servers, mut last_resort) = (Vec::new(), None);
        for provider in self.all() {
            let endpoint = match provider.endpoint() {
                Ok(endpoint) => endpoint,
                Err(error) if provider.settings.key_command.is_some() => return Err(error),
                Err(_) => continue,
            };
            let source = endpoint.key_source.as_deref().unwrap_or_default().trim_start_matches('$');
            let named = provider.default_model().map(|id| format!("{}/{id}", provider.id));
            match named {
                // Nobody sets these to choose a model, and the account is often an employer's.
                _ if source == AwsKeys::VARIABLES[0] => {}
                Some(name) if GENERAL_CREDENTIALS.contains(&source) => {
                    last_resort = last_resort.or(Some(name))
                }
                Some(name) if !source.is_empty() || !is_server(&endpoint) => return Ok(name),
                _ => servers.push((provider, endpoint)),
            }
        }
        let asked = servers.iter().map(async |(provider, endpoint)| {
            let served = self.served_model(provider, endpoint, PROBE_DEADLINE).await?;
            Ok(format!("{}/{}", provider.id, provider.default_model().unwrap_or(&served)))
        });
        let mut problem = None;
        for answer in join_all(asked).await {
            match answer {
                Ok(name) => return Ok(name),
                Err(ResolveError::Refused { .. }) => {}
                Err(error) => problem = problem.or(Some(error)),
            }
        }
        last_resort.ok_or(problem.unwrap_or(ResolveError::NoModel))
    }

    /// The model to use of those that a server lists.
    pub(super) async fn served_model(
        &self,
        provider: &Described<'_>,
        endpoint: &Endpoint,
        deadline: Duration,
    ) -> Result<String, ResolveError> {
        let no_default = || ResolveError::NoDefaultModel { provider: provider.id.into() };
        if !is_server(endpoint) && !provider.is_custom() {
            return Err(no_default());
        }
        let list = ModelList::fetch(endpoint, deadline).await;
        let list = list.map_err(|fault| ResolveError::Refused { provider: provider.id.into(), fault })?;
        let ids = list.models.into_iter().map(|model| model.id);
        let mut ids = ids.filter(|id| !id.contains("embed") && !local::is_cloud_name(id));
        let fix = if endpoint.host == Host::Ollama { "get one with `ollama pull`" } else { "load one" };
        match (ids.next(), ids.next()) {
            (None, _) => {
                Err(ResolveError::settings(provider.id)(format!("it is running with no model; {fix}")))
            }
            // Among a gateway's many models, the first could be any, at any price.
            (Some(_), Some(_)) if !is_server(endpoint) => Err(no_default()),
            (Some(first), _) => Ok(first.trim_end_matches(":latest").into()),
        }
    }

    fn all(&self) -> impl Iterator<Item = Described<'_>> {
        self.ids().filter_map(|id| self.describe(id).ok())
    }
}

fn is_server(endpoint: &Endpoint) -> bool {
    endpoint.local || endpoint.host.is_local_server()
}

fn status(provider: &Described<'_>, endpoint: &Result<Endpoint, ResolveError>) -> ProviderStatus {
    let found = endpoint.as_ref().ok();
    let why_not = match endpoint {
        Ok(endpoint) => is_server(endpoint).then(|| "not asked whether it is running".into()),
        Err(error) => Some(error.to_string()),
    };
    let base = found.map(|endpoint| endpoint.base.clone()).or_else(|| provider.base_url(None).ok());
    ProviderStatus {
        id: provider.id.into(),
        dialect: provider.dialect().map_or("unknown", |dialect| dialect.as_str()).into(),
        // A query may hold a key.
        base_url: base.map(|url| url.origin().ascii_serialization() + url.path().trim_end_matches('/')),
        default_model: provider.default_model().map(str::to_owned),
        ready: why_not.is_none(),
        why_not,
        key_source: found.and_then(|endpoint| endpoint.key_source.clone()),
        local: found.is_some_and(|endpoint| endpoint.local),
        running: None,
    }
}
