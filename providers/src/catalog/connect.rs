//! From a vendor's row, the settings and the environment to an endpoint.

use std::path::Path;
use std::rc::Rc;

use midwatch_config::{ProviderSettings, find_key};
use reqwest::Url;

use super::data::Vendor;
use super::{Catalog, ResolveError};
use crate::transport::{Auth, AwsKeys, Endpoint, GoogleLogin, Route, Slots, is_loopback};
use crate::wire::{Dialect, Host, Quirk, Quirks};

/// A provider as it is described, before its key is looked for.
pub(super) struct Described<'a> {
    pub catalog: &'a Catalog<'a>,
    pub id: &'a str,
    pub vendor: Vendor,
    pub settings: ProviderSettings,
}

impl Described<'_> {
    pub fn dialect(&self) -> Result<Dialect, String> {
        match (self.settings.dialect.as_deref(), self.vendor.dialect) {
            (None, "") => Ok(Dialect::Chat),
            (configured, usual) => configured.unwrap_or(usual).parse(),
        }
    }

    pub fn default_model(&self) -> Option<&str> {
        Some(self.settings.default_model.as_deref().unwrap_or(self.vendor.default_model))
            .filter(|id| !id.is_empty())
    }

    /// Whether it is whatever the user has put at an address, rather than a vendor that we know.
    pub fn is_custom(&self) -> bool {
        self.vendor.base_url.is_empty()
    }

    pub fn endpoint(&self) -> Result<Endpoint, ResolveError> {
        let Catalog { settings: all, env, paths } = self.catalog;
        let invalid = ResolveError::settings(self.id);
        let host = self.vendor.host;
        let dialect = self.dialect().map_err(&invalid)?;
        let quirks =
            self.vendor.quirks.split_whitespace().chain(self.settings.quirks.iter().map(String::as_str));
        let quirks = Quirks::parse(quirks).map_err(&invalid)?;
        let (auth, key_source) = self.auth(quirks)?;
        let project = if let Auth::Google(login) = &auth { login.project.as_deref() } else { None };
        let base = self.base_url(project).map_err(&invalid)?;
        // Something on loopback that wants a key may well be a gateway to hosted models.
        let runs_models = host.is_local_server() || (self.is_custom() && key_source.is_none());
        let local = self.settings.local.unwrap_or(runs_models && is_loopback(&base));
        let ca_bundle = all.ca_bundle.as_deref();
        let one_at_a_time = matches!(host, Host::Ollama | Host::LlamaCpp | Host::LmStudio);
        let concurrency = self.settings.concurrency.unwrap_or(one_at_a_time.into());
        Ok(Endpoint {
            id: self.id.into(),
            route: if local { Route::direct(ca_bundle) } else { Route::from_env(env, ca_bundle) },
            slots: (concurrency > 0).then(|| Slots::new(paths.locks(), &base, concurrency)),
            settings: self.settings.clone(),
            host,
            dialect,
            quirks,
            base,
            auth,
            key_source,
            local,
        })
    }

    fn auth(&self, quirks: Quirks) -> Result<(Auth, Option<String>), ResolveError> {
        let Catalog { env, paths, .. } = self.catalog;
        let failed = |problem: String| ResolveError::KeyFailed { provider: self.id.into(), problem };
        let (host, variables) = (self.vendor.host, self.vendor.key_variables());
        let key = find_key(paths, env, self.id, Some(&self.settings), &variables);
        let key =
            key.map_err(|error| failed(error.to_string()))?.filter(|key| !key.secret.expose().is_empty());
        if let Some(key) = key {
            let names_a_file =
                key.source.ends_with(GoogleLogin::VARIABLE) || key.secret.expose().ends_with(".json");
            let auth = if host == Host::Vertex && names_a_file {
                let login = GoogleLogin::load(Path::new(key.secret.expose()));
                Auth::Google(Rc::new(login.map_err(|problem| failed(format!("{}: {problem}", self.id)))?))
            } else {
                Auth::Key(key.secret)
            };
            return Ok((auth, Some(key.source)));
        }
        let named = self.settings.key_env.as_deref();
        if named.is_none() && matches!(host, Host::Bedrock | Host::Mantle) {
            let service = if host == Host::Bedrock { "bedrock" } else { "bedrock-mantle" };
            if let Some(keys) = AwsKeys::from_env(env, self.region(), service) {
                return Ok((Auth::Aws(keys), Some(format!("${}", AwsKeys::VARIABLES[0]))));
            }
        }
        if named.is_none()
            && (variables.is_empty() || host.is_local_server() || quirks.has(Quirk::OptionalKey))
        {
            return Ok((Auth::None, None));
        }
        let variable = named.or(variables.first().copied()).map(str::to_owned);
        Err(ResolveError::MissingKey { provider: self.id.into(), variable })
    }

    fn setting<'s>(&'s self, configured: &'s Option<String>, variables: &[&str]) -> Option<&'s str> {
        configured
            .as_deref()
            .or_else(|| variables.iter().find_map(|name| self.catalog.env.get(name)))
            .map(str::trim)
    }

    fn region(&self) -> &str {
        let (variables, usual) = match self.vendor.host {
            Host::Vertex => (["GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"], "global"),
            _ => (["AWS_REGION", "AWS_DEFAULT_REGION"], "us-east-1"),
        };
        self.setting(&self.settings.region, &variables).unwrap_or(usual)
    }

    /// `project` is the one that the credentials name.
    pub fn base_url(&self, project: Option<&str>) -> Result<Url, String> {
        let (env, host) = (self.catalog.env, self.vendor.host);
        let variable =
            self.id.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_") + "_BASE_URL";
        let vendors_own = match host {
            Host::Ollama => env.get("OLLAMA_HOST"),
            Host::Azure => env.get("AZURE_OPENAI_ENDPOINT"),
            _ => None,
        };
        let given = env.get(&variable).or(self.settings.base_url.as_deref()).or(vendors_own);
        let mut text = self.fill(given.unwrap_or(self.vendor.base_url).trim(), project)?;
        if text.is_empty() {
            return Err(format!(
                "it has no address; set {variable}, or base_url under [providers.{}]",
                self.id
            ));
        }
        // Ollama's own variable is a bare host, with or without a port.
        if host == Host::Ollama && !text.contains("://") {
            let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
            let name = if text.starts_with(':') { "127.0.0.1" } else { "" };
            text = format!("http://{name}{text}{}", if has_port { "" } else { ":11434" });
        }
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or("its base_url is not an address; write it like http://127.0.0.1:8000/v1")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("its base_url holds a login; give the key through key_env instead".into());
        }
        // Other clients take these addresses with or without the version, so people write both.
        match (url.path().trim_end_matches('/'), host) {
            ("/v1", Host::Ollama) => url.set_path(""),
            ("", Host::Azure) => url.set_path("openai/v1"),
            ("", Host::LlamaCpp | Host::LmStudio | Host::Vllm) => url.set_path("v1"),
            ("", Host::Plain) if self.dialect()? == Dialect::Anthropic => url.set_path("v1"),
            _ => {}
        }
        Ok(url)
    }

    fn fill(&self, template: &str, project: Option<&str>) -> Result<String, String> {
        if !template.contains('{') {
            return Ok(template.into());
        }
        let resource_variable = if self.vendor.host == Host::Foundry {
            "ANTHROPIC_FOUNDRY_RESOURCE"
        } else {
            "AZURE_RESOURCE_NAME"
        };
        let values = [
            ("resource", self.setting(&self.settings.resource, &[resource_variable])),
            ("project", self.setting(&self.settings.project, &["GOOGLE_CLOUD_PROJECT"]).or(project)),
            ("region", Some(self.region())),
        ];
        let mut text = match self.region() {
            "global" => template.replace("{region}-aiplatform", "aiplatform"),
            "us" | "eu" => template.replace("{region}-aiplatform", "aiplatform.{region}.rep"),
            _ => template.into(),
        };
        for (name, value) in values {
            let mark = format!("{{{name}}}");
            // Any other character could move the key to another host.
            let plain = |value: &&str| value.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
            if text.contains(&mark) {
                let value = value.filter(plain).ok_or_else(|| {
                    format!(
                        "it needs a {name} of letters, digits and dashes; set `{name}` under [providers.{}]",
                        self.id
                    )
                })?;
                text = text.replace(&mark, value);
            }
        }
        Ok(text)
    }
}
