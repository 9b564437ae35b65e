//! A provider's own list of models, and our copy of it.

use std::path::PathBuf;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use midwatch_config::{Paths, digest, read_text, write_private};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

use super::data::Entry;
use crate::model::Facts;
use crate::transport::Endpoint;
use crate::wire::json::{count, filled, items, text};
use crate::wire::{Dialect, Host};
use crate::{Fault, FaultKind, Price};

const FRESH_FOR: SignedDuration = SignedDuration::from_hours(24);
const MAX_PAGES: usize = 20;
const MAX_CACHE: u64 = 16 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ModelList {
    pub provider: String,
    pub source: ListSource,
    /// When the provider was asked. `None` for the catalog.
    pub fetched: Option<Timestamp>,
    /// Why the provider's own list could not be had.
    pub note: Option<String>,
    pub models: Vec<ListedModel>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ListSource {
    Live,
    Cache,
    Catalog,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ListedModel {
    /// Without the provider.
    pub id: String,
    pub context_window: Option<u64>,
    pub max_output: Option<u64>,
    pub images: bool,
    pub price: Option<Price>,
}

impl ListedModel {
    pub(super) fn facts(&self) -> Facts {
        Facts { window: self.context_window, output: self.max_output, images: self.images, small: false }
    }

    fn parse(model: &Value) -> Option<Self> {
        let id = filled(text(&model["id"])).or(filled(text(&model["name"]).trim_start_matches("models/")))?;
        let methods = model["supportedGenerationMethods"].as_array();
        let generates =
            methods.is_none_or(|methods| methods.iter().any(|method| method == "generateContent"));
        if !generates || id.len() > 256 || midwatch_protocol::printable(id) != id || id.contains(['\n', '\t'])
        {
            return None;
        }
        let first =
            |paths: &[&str]| paths.iter().find_map(|path| count(model.pointer(path)?).filter(|n| *n > 0));
        // Gateways give dollars a token, as text; a negative price stands for "it depends".
        let price = |keys: &[&str]| {
            let each = keys.iter().find_map(|key| model["pricing"][key].as_str()?.parse::<f64>().ok())?;
            (0.0..0.01).contains(&each).then(|| (each * 1e12).round() / 1e6)
        };
        Some(Self {
            id: id.into(),
            context_window: first(&[
                "/max_input_tokens",
                "/inputTokenLimit",
                "/context_length",
                "/context_window",
                "/max_context_length",
                "/max_model_len",
            ]),
            max_output: first(&[
                "/max_tokens",
                "/outputTokenLimit",
                "/max_completion_tokens",
                "/top_provider/max_completion_tokens",
            ]),
            images: items(&model["architecture"]["input_modalities"]).iter().any(|kind| kind == "image")
                || model["capabilities"]["vision"] == true
                || model["capabilities"]["image_input"]["supported"] == true,
            price: price(&["prompt", "input"]).zip(price(&["completion", "output"])).map(
                |(input, output)| Price {
                    input,
                    output,
                    cache_read: price(&["input_cache_read"]),
                    cache_write: price(&["input_cache_write"]),
                    long: None,
                },
            ),
        })
    }
}

impl From<Entry> for ListedModel {
    fn from(Entry { id, facts, price }: Entry) -> Self {
        Self {
            id: id.into(),
            context_window: facts.window,
            max_output: facts.output,
            images: facts.images,
            price,
        }
    }
}

impl ModelList {
    pub(super) fn from_catalog(provider: &str) -> Self {
        let models = Entry::all_of(provider).map(ListedModel::from).collect();
        Self { provider: provider.into(), source: ListSource::Catalog, fetched: None, note: None, models }
    }

    pub(super) fn cached(paths: &Paths, endpoint: &Endpoint) -> Option<Self> {
        let list = serde_json::from_str(&read_text(&cache_file(paths, endpoint), MAX_CACHE).ok()?).ok()?;
        Some(Self { source: ListSource::Cache, ..list })
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.fetched.is_some_and(|then| then.duration_until(Timestamp::now()).abs() < FRESH_FOR)
    }

    /// Ollama takes a name without its `:latest`, and a gateway's `:variant` is not always listed.
    pub(super) fn find(&self, id: &str) -> Option<&ListedModel> {
        let named = |id: &str| self.models.iter().find(|model| model.id == id);
        named(id).or_else(|| named(&format!("{id}:latest"))).or_else(|| named(id.rsplit_once(':')?.0))
    }

    /// Asks the provider for every page.
    pub(super) async fn fetch(endpoint: &Endpoint, deadline: Duration) -> Result<Self, Fault> {
        let no_list = || endpoint.explain(Fault::new(FaultKind::BadRequest, "offers no list of its models"));
        let (path, query, cursor): (_, &[_], _) = match (endpoint.host, endpoint.dialect) {
            // What these list is not what a request may name.
            (Host::Azure | Host::Foundry | Host::Bedrock | Host::Mantle | Host::Vertex, _) => {
                return Err(no_list());
            }
            (Host::Ollama, _) | (_, Dialect::Ollama) => ("api/tags", &[], ""),
            (_, Dialect::Anthropic) => ("models", &[("limit", "1000")], "after_id"),
            (_, Dialect::Gemini) => ("models", &[("pageSize", "1000")], "pageToken"),
            (_, Dialect::Cohere) => {
                ("../v1/models", &[("endpoint", "chat"), ("page_size", "1000")], "page_token")
            }
            _ => ("models", &[], ""),
        };
        let (mut models, mut next, start) = (Vec::new(), None::<String>, Instant::now());
        for _ in 0..MAX_PAGES {
            let query: Vec<_> = query.iter().copied().chain(next.as_deref().map(|at| (cursor, at))).collect();
            let left = deadline.saturating_sub(Duration::from_secs(start.elapsed().as_secs()));
            let page = endpoint.json(endpoint.url(path, &query), None, left).await?;
            let listed = [&page["data"], &page["models"], &page].into_iter().find_map(Value::as_array);
            models.extend(listed.ok_or_else(no_list)?.iter().filter_map(ListedModel::parse));
            let last_id = if page["has_more"] == true { &page["last_id"] } else { &Value::Null };
            let cursors = [last_id, &page["nextPageToken"], &page["next_page_token"]];
            next = cursors.into_iter().find_map(|at| filled(text(at))).map(str::to_owned);
            if next.is_none() || cursor.is_empty() {
                let (provider, fetched) = (endpoint.id.clone(), Some(Timestamp::now()));
                return Ok(Self { provider, source: ListSource::Live, fetched, note: None, models });
            }
        }
        Err(endpoint.explain(Fault::new(FaultKind::BadRequest, "its list of models does not end")))
    }

    /// A copy that cannot be written only means asking again.
    pub(super) fn keep(&self, paths: &Paths, endpoint: &Endpoint) {
        if let Ok(json) = serde_json::to_vec(self) {
            drop(write_private(&cache_file(paths, endpoint), &json));
        }
    }
}

fn cache_file(paths: &Paths, endpoint: &Endpoint) -> PathBuf {
    let name = digest(format!("{} {}", endpoint.id, endpoint.base));
    paths.state.join("models").join(format!("{}.json", &name[..16]))
}
