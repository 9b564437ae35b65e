//! One provider's address and credentials.

use std::time::Duration;

use midwatch_config::ProviderSettings;
use midwatch_protocol::{Charge, Span, one_line};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
use reqwest::header::HeaderValue;
use reqwest::{Method, Response, Url};
use serde_json::Value;

use super::client::{read_body, root_cause};
use super::{Auth, Route, Slots};
use crate::wire::{Dialect, Host, Quirks, classify_response, describe_page};
use crate::{Fault, FaultKind};

pub(super) const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const MAX_ERROR: usize = 64 << 10;
const ERROR_DEADLINE: Duration = Duration::from_secs(10);
const MAX_JSON: usize = 16 << 20;

#[derive(Clone)]
pub(crate) struct Endpoint {
    pub id: String,
    pub host: Host,
    /// The provider's usual dialect; a model may have another.
    pub dialect: Dialect,
    pub quirks: Quirks,
    pub base: Url,
    pub auth: Auth,
    pub key_source: Option<String>,
    pub local: bool,
    pub settings: ProviderSettings,
    pub route: Route,
    pub slots: Option<Slots>,
}

impl Endpoint {
    /// `path` under the base URL. `..` leaves its last segment.
    pub fn url(&self, path: &str, query: &[(&str, &str)]) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{path}", self.base.path().trim_end_matches('/')));
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url
    }

    /// A POST of `body`, or a GET without one, with credentials.
    pub(super) async fn request(
        &self,
        dialect: Dialect,
        url: Url,
        body: Option<Vec<u8>>,
    ) -> Result<reqwest::Request, Fault> {
        let mut request = reqwest::Request::new(if body.is_some() { Method::POST } else { Method::GET }, url);
        if let Some(body) = body {
            request.headers_mut().insert("content-type", HeaderValue::from_static("application/json"));
            *request.body_mut() = Some(body.into());
        }
        // llama.cpp hangs up after a stream without saying so, and the next request would race with that.
        if self.host == Host::LlamaCpp {
            request.headers_mut().insert("connection", HeaderValue::from_static("close"));
        }
        if dialect == Dialect::Anthropic && !matches!(self.host, Host::Bedrock | Host::Vertex) {
            let version = HeaderValue::from_str(self.settings.api_version.as_deref().unwrap_or("2023-06-01"));
            let version =
                version.map_err(|_| Fault::new(FaultKind::BadRequest, "api_version is not plain text"))?;
            request.headers_mut().insert("anthropic-version", version);
        }
        self.auth.apply(&mut request, (self.host, dialect), &self.route).await?;
        Ok(request)
    }

    pub async fn json(&self, url: Url, body: Option<Value>, deadline: Duration) -> Result<Value, Fault> {
        let fetch = async {
            let request =
                self.request(self.dialect, url, body.map(|body| body.to_string().into_bytes())).await?;
            fetch_json(&self.route, request, deadline).await
        };
        fetch.await.map_err(|fault| self.explain(fault.billed(Charge::Nothing)))
    }

    /// Makes a fault's message short and safe, and adds the provider and the fix.
    pub fn explain(&self, fault: Fault) -> Fault {
        let id = &self.id;
        let said = one_line(&self.auth.redact(&fault.message), 300);
        let fix = match fault.kind {
            FaultKind::BadKey => match &self.key_source {
                Some(source) => format!("; check the key from {source}"),
                None => format!("; give it a key with `midwatch login {id}`"),
            },
            FaultKind::NoCredit => {
                "; add credit or raise the limit with the provider, or use --fallback".into()
            }
            FaultKind::UsageWindow => "; wait for the reset, or use --fallback".into(),
            FaultKind::Unreachable if self.local => "; start the server, or check its base_url".into(),
            FaultKind::Unreachable => "; check the network, the proxy and its base_url".into(),
            FaultKind::BadRequest if said.starts_with("HTTP 404") && !said.contains("base_url") => {
                format!("; check its base_url, and the model's name with `midwatch models {id}`")
            }
            _ => String::new(),
        };
        Fault { message: format!("{id}: {}{fix}", said.trim_end_matches('.')), ..fault }
    }
}

/// Sends a request. Any status but success is a fault.
pub(super) async fn send(route: &Route, request: reqwest::Request) -> Result<Response, Fault> {
    let origin = request.url().origin().ascii_serialization();
    let response = route.client(request.url())?.execute(request).await.map_err(|error| {
        let cause = root_cause(&error);
        if cause.contains("invalid peer certificate") {
            let problem =
                format!("{origin} has an {cause}; if your network has its own authority, set ca_bundle");
            Fault::new(FaultKind::BadRequest, problem)
        } else if error.is_connect() {
            Fault::new(FaultKind::Unreachable, format!("cannot reach {origin} ({cause})"))
        } else {
            let problem = format!("the connection broke before any answer ({cause})");
            Fault::new(FaultKind::Cut, problem).billed(Charge::Unknown)
        }
    })?;
    if response.status().is_success() {
        return Ok(response);
    }
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    Err(classify_response(status, &headers, &read_body(response, MAX_ERROR, ERROR_DEADLINE).await))
}

pub(super) async fn fetch_json(
    route: &Route,
    request: reqwest::Request,
    deadline: Duration,
) -> Result<Value, Fault> {
    let fetch = async { Ok(read_body(send(route, request).await?, MAX_JSON, deadline).await) };
    let late = |_| Fault::new(FaultKind::Unreachable, format!("gave no answer in {}", Span(deadline)));
    let body: Result<String, Fault> = tokio::time::timeout(deadline, fetch).await.map_err(late)?;
    let body = body?;
    serde_json::from_str(&body).map_err(|_| {
        let what = describe_page(&body).unwrap_or_else(|| "something other than JSON".into());
        Fault::new(FaultKind::BadRequest, format!("answered with {what}; check its base_url"))
    })
}
