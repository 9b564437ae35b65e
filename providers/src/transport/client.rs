//! HTTP clients, shared by every model on a thread so that connections are reused.

use std::cell::RefCell;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use midwatch_config::{Env, read_text};
use reqwest::{Certificate, Client, ClientBuilder, NoProxy, Proxy, Response, Url};

use crate::{Fault, FaultKind};

const CONNECT_DEADLINE: Duration = Duration::from_secs(15);
const POST_DEADLINE: Duration = Duration::from_secs(20);
/// Shorter than most servers keep a connection, so that we seldom write to one as it closes.
const KEEP_IDLE: Duration = Duration::from_secs(55);
const MAX_BUNDLE: u64 = 4 << 20;
const MAX_CLIENTS: usize = 8;

/// How requests leave the machine.
#[derive(Clone, Default)]
pub struct Route {
    http_proxy: Option<String>,
    https_proxy: Option<String>,
    no_proxy: String,
    ca_bundle: Option<PathBuf>,
}

/// Everything that a client is built from.
#[derive(PartialEq)]
struct Recipe {
    proxy: Option<String>,
    no_proxy: String,
    /// PEM to trust beside the system's roots. `None` when there is no TLS, and no root is loaded.
    roots: Option<String>,
}

thread_local! {
    static CLIENTS: RefCell<Vec<(Recipe, Client)>> = const { RefCell::new(Vec::new()) };
}

impl Route {
    pub fn direct(ca_bundle: Option<&Path>) -> Self {
        Self { ca_bundle: ca_bundle.map(Path::to_owned), ..Self::default() }
    }

    pub fn from_env(env: &Env, ca_bundle: Option<&Path>) -> Self {
        let read = |name: &str| env.get(name).or_else(|| env.get(&name.to_uppercase())).map(str::to_owned);
        Self {
            http_proxy: read("http_proxy").or_else(|| read("all_proxy")),
            https_proxy: read("https_proxy").or_else(|| read("all_proxy")),
            no_proxy: read("no_proxy").unwrap_or_default(),
            ..Self::direct(ca_bundle)
        }
    }

    pub fn client(&self, url: &Url) -> Result<Client, Fault> {
        let recipe = self.recipe(url).map_err(|problem| Fault::new(FaultKind::BadRequest, problem))?;
        CLIENTS.with_borrow_mut(|clients| {
            if let Some((_, client)) = clients.iter().find(|(known, _)| *known == recipe) {
                return Ok(client.clone());
            }
            let client = recipe
                .builder()
                .and_then(finish)
                .map_err(|problem| Fault::new(FaultKind::BadRequest, problem))?;
            clients.truncate(MAX_CLIENTS - 1);
            clients.insert(0, (recipe, client.clone()));
            Ok(client)
        })
    }

    /// For a client with needs of its own, which is not shared.
    pub fn builder(&self, url: &Url) -> Result<ClientBuilder, String> {
        self.recipe(url)?.builder()
    }

    /// A client that reaches the URL's host only at addresses that `allowed` has seen and passed.
    pub async fn client_within(&self, url: &Url, allowed: impl Fn(IpAddr) -> bool) -> Result<Client, String> {
        let (recipe, host) = (self.recipe(url)?, bare_host(url));
        let found: Vec<_> = match tokio::net::lookup_host((host, 0)).await {
            Ok(found) => found.collect(),
            // Behind a proxy, only the proxy may know outside names.
            Err(_) if recipe.proxy.is_some() => Vec::new(),
            Err(error) => return Err(format!("cannot find {host}: {error}")),
        };
        if let Some(address) = found.iter().find(|address| !allowed(address.ip())) {
            return Err(format!("{host} is at {}, an address that is not allowed", address.ip()));
        }
        finish(recipe.builder()?.resolve_to_addrs(host, &found))
    }

    /// Finds a broken bundle before a task is queued.
    pub fn check(&self, url: &Url) -> Result<(), String> {
        self.recipe(url)?.certificates().map(drop)
    }

    fn recipe(&self, url: &Url) -> Result<Recipe, String> {
        let secure = url.scheme() == "https";
        let proxy = if secure { &self.https_proxy } else { &self.http_proxy };
        let proxy = proxy.clone().filter(|_| !is_loopback(url) && self.no_proxy.trim() != "*");
        let tls = secure || proxy.as_ref().is_some_and(|proxy| proxy.starts_with("https:"));
        let roots = match &self.ca_bundle {
            Some(file) if tls => {
                let pem = read_text(file, MAX_BUNDLE).map_err(|error| format!("ca_bundle: {error}"))?;
                if !pem.contains("BEGIN CERTIFICATE") {
                    return Err(format!("ca_bundle {} holds no certificate; save it as PEM", file.display()));
                }
                Some(pem)
            }
            _ => tls.then(String::new),
        };
        let no_proxy = if proxy.is_some() { self.no_proxy.clone() } else { String::new() };
        Ok(Recipe { proxy, no_proxy, roots })
    }
}

impl Recipe {
    fn certificates(&self) -> Result<Vec<Certificate>, String> {
        Certificate::from_pem_bundle(self.roots.as_deref().unwrap_or_default().as_bytes())
            .map_err(|_| "ca_bundle holds a damaged certificate; save it again as PEM".into())
    }

    fn builder(&self) -> Result<ClientBuilder, String> {
        // An error only says that it is installed already.
        drop(cryptography().install_default());
        let mut builder = Client::builder()
            .user_agent(concat!("midwatch/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_DEADLINE)
            .pool_idle_timeout(KEEP_IDLE)
            .tcp_nodelay(true)
            .no_proxy();
        if let Some(address) = &self.proxy {
            let supported = !address.contains("://") || address.starts_with("http");
            let proxy = Proxy::all(address).ok().filter(|_| supported);
            let proxy =
                proxy.ok_or("the proxy variable is not an http:// or https:// address; fix or unset it")?;
            builder = builder.proxy(proxy.no_proxy(NoProxy::from_string(&self.no_proxy)));
        }
        Ok(match self.roots {
            Some(_) => builder.tls_certs_merge(self.certificates()?),
            None => builder.tls_certs_only([]),
        })
    }
}

fn finish(builder: ClientBuilder) -> Result<Client, String> {
    builder.build().map_err(|error| format!("cannot set up TLS ({}); check ca_bundle", root_cause(&error)))
}

#[allow(deprecated, reason = "the other provider, aws-lc, is far heavier to build")]
pub(crate) fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn bare_host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

pub fn is_loopback(url: &Url) -> bool {
    let host = bare_host(url);
    host == "localhost"
        || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback() || ip.is_unspecified())
}

/// Posts a small body by the same route as a model call. The error leaves out the URL, which may be a secret.
pub async fn post(
    env: &Env,
    ca_bundle: Option<&Path>,
    url: &str,
    headers: &[(&str, &str)],
    body: String,
) -> Result<(), String> {
    let url = Url::parse(url).map_err(|error| format!("not a URL: {error}"))?;
    let client = Route::from_env(env, ca_bundle).client(&url).map_err(|fault| fault.message)?;
    let request =
        headers.iter().fold(client.post(url), |request, (name, value)| request.header(*name, *value));
    let response = request.body(body).timeout(POST_DEADLINE).send().await;
    match response.map_err(|error| root_cause(&error.without_url()))?.status() {
        status if status.is_success() => Ok(()),
        status => Err(format!("HTTP {status}")),
    }
}

/// The innermost error, which is the only one that says what happened.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// As much of a body as comes within `deadline`, up to `limit` bytes.
pub(super) async fn read_body(response: Response, limit: usize, deadline: Duration) -> String {
    let mut body = Vec::new();
    drop(tokio::time::timeout(deadline, read_up_to(response, limit, &mut body)).await);
    String::from_utf8_lossy(&body).into_owned()
}

/// Fills `body` with the response's first `limit` bytes.
pub async fn read_up_to(mut response: Response, limit: usize, body: &mut Vec<u8>) -> reqwest::Result<()> {
    while body.len() < limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk[..chunk.len().min(limit - body.len())]);
    }
    Ok(())
}
