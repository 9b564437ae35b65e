//! From a definition to what is started or reached, if the administrator and the task's options allow it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use globset::GlobBuilder;
use http::{HeaderName, HeaderValue};
use midwatch_config::{
    Env, McpPolicy, McpServer, McpSettings, McpTransport, OAuthSettings, Origin, Paths, Switch, expand,
    looks_secret,
};
use midwatch_isolation::{Command, Network};
use midwatch_providers::{Route, is_loopback};
use reqwest::Url;
use serde::Serialize;

use crate::{Error, outside};

/// What binds the servers of one task.
#[derive(Clone)]
pub struct Surroundings {
    pub paths: Paths,
    /// What `${NAME}` is looked up in, secrets included.
    pub env: Env,
    /// The variables that are not secret.
    pub plain_env: Env,
    pub route: Route,
    pub network: Network,
    pub local_only: bool,
    /// The folders that the task can change.
    pub changeable: Vec<PathBuf>,
}

impl Surroundings {
    /// Whether the task's options let it reach `url`, and if not, which option would.
    pub fn check_reach(&self, url: &Url) -> Result<(), String> {
        let (host, port) =
            (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
        if self.local_only && !is_loopback(url) {
            Err(format!("this task is local-only, and {host} is not this machine"))
        } else if self.network.allows(host, port) {
            Ok(())
        } else {
            Err(format!("this task may not reach {host}:{port}; `--network {host}:{port}` allows it"))
        }
    }
}

/// Whether the task's sandbox and network rule hold for a server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    Inside,
    Outside,
}

impl Place {
    /// Only the user's own servers on this machine are outside without saying so.
    pub fn of(server: &McpServer, env: &Env) -> Self {
        let is_here = |url: &String| url_of(url, env).is_ok_and(|url| is_loopback(&url));
        let is_own =
            matches!(server.origin, Origin::User(_)) && server.settings.url.as_ref().is_none_or(is_here);
        match server.settings.sandbox {
            Some(Switch::Off) => Self::Outside,
            None if is_own => Self::Outside,
            Some(Switch::On) | None => Self::Inside,
        }
    }
}

pub(crate) enum Plan {
    Program(Command, Place),
    Remote(Box<Remote>),
}

pub(crate) struct Remote {
    /// With an HTTP scheme, whatever the transport.
    pub url: Url,
    pub transport: McpTransport,
    pub headers: std::collections::HashMap<HeaderName, HeaderValue>,
    pub oauth: OAuthSettings,
}

impl Plan {
    pub fn of(server: &McpServer, around: &Surroundings) -> Result<Self, Error> {
        Self::make(server, around).map_err(Error::Refused)
    }

    fn make(server: &McpServer, around: &Surroundings) -> Result<Self, String> {
        let (settings, env) = (&server.settings, &around.env);
        let place = Place::of(server, env);
        let policies = McpPolicy::load(env).map_err(|error| error.to_string())?;
        if let Some(url) = &settings.url {
            let remote = Remote::new(settings, url, env)?;
            check_policies(&policies, &server.name, &remote.url.origin().ascii_serialization())?;
            if place == Place::Inside || (around.local_only && !is_loopback(&remote.url)) {
                around.check_reach(&remote.url)?;
            }
            return Ok(Self::Remote(remote.into()));
        }
        let home = |word: String| env.expand_tilde(word).to_string_lossy().into_owned();
        let words = settings.command.iter().chain(&settings.args).map(|word| expand(word, env).map(home));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        check_policies(&policies, &server.name, &words.join(" "))?;
        let command =
            Command::program(words.iter().map(String::as_str)).map_err(|error| error.to_string())?;
        let command = command.added_env(expanded(&settings.env, env)?);
        // Nothing else would keep a program from passing on what it is told.
        if place == Place::Inside || around.local_only {
            return Ok(Self::Program(command, Place::Inside));
        }
        Ok(Self::Program(outside::detach(command, &words, around)?, Place::Outside))
    }
}

impl Remote {
    fn new(settings: &McpSettings, written: &str, env: &Env) -> Result<Self, String> {
        let url = url_of(written, env)?;
        let guessed = match url.path() {
            _ if expand(written, env)?.to_lowercase().starts_with("ws") => McpTransport::Ws,
            path if path.ends_with("/sse") => McpTransport::Sse,
            _ => McpTransport::Http,
        };
        let header = |(name, value): (String, String)| {
            let parsed = name.parse().ok().zip(value.trim().parse().ok());
            parsed.ok_or_else(|| format!("its header `{name}` holds characters that HTTP does not allow"))
        };
        let headers = expanded(&settings.headers, env)?.into_iter().map(header).collect::<Result<_, _>>()?;
        let mut oauth = settings.oauth.clone();
        for value in [&mut oauth.client_id, &mut oauth.client_secret].into_iter().flatten() {
            *value = expand(value, env)?;
        }
        Ok(Self { url, transport: settings.transport.unwrap_or(guessed), headers, oauth })
    }
}

pub(crate) fn url_of(written: &str, env: &Env) -> Result<Url, String> {
    let mut url =
        Url::parse(&expand(written, env)?).map_err(|error| format!("its url is not valid: {error}"))?;
    let scheme = match url.scheme() {
        "http" | "ws" => Ok("http"),
        "https" | "wss" => Ok("https"),
        _ => Err(()),
    };
    let set = scheme.and_then(|scheme| url.set_scheme(scheme));
    set.map(|()| url).map_err(|()| "its url must start with http://, https://, ws:// or wss://".into())
}

fn expanded(pairs: &BTreeMap<String, String>, env: &Env) -> Result<BTreeMap<String, String>, String> {
    pairs.iter().map(|(name, value)| Ok((name.clone(), expand(value, env)?))).collect()
}

/// The values in a definition that no model or journal should see.
pub fn secrets(server: &McpServer, env: &Env) -> Vec<String> {
    let McpSettings { env: variables, headers, oauth, .. } = &server.settings;
    let named = variables.iter().chain(headers).filter(|(name, value)| looks_secret(name, value));
    let values = named.map(|(_, value)| value).chain(&oauth.client_secret);
    let values = values.filter_map(|value| expand(value, env).ok()).filter(|value| !value.starts_with('/'));
    values.map(|value| value.strip_prefix("Bearer ").unwrap_or(&value).to_owned()).collect()
}

/// Anyone can choose a name, so a name can deny a server but never allow one.
fn check_policies(policies: &[McpPolicy], name: &str, target: &str) -> Result<(), String> {
    for McpPolicy { file, allow, deny } in policies {
        let matches = |patterns: &[String], texts: &[&str]| {
            patterns.iter().try_fold(false, |found, pattern| {
                let glob = GlobBuilder::new(pattern.trim_end_matches('/')).case_insensitive(true).build();
                let glob = glob.map_err(|error| format!("{}: {error}", file.display()))?.compile_matcher();
                Ok::<_, String>(found || texts.iter().any(|text| glob.is_match(text)))
            })
        };
        let is_listed = allow.as_ref().map_or(Ok(true), |allow| matches(allow, &[target]))?;
        if !is_listed || matches(deny, &[name, target])? {
            return Err(format!("your administrator does not allow it; see {}", file.display()));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tasks_options_decide_which_urls_are_reached() {
        let (user, project) = (Origin::User("u".into()), Origin::Project("p".into()));
        let (here, far) = ("http://localhost:9/mcp", "wss://mcp.example/x");
        let listed = Network::Hosts(vec!["mcp.example".into()]);
        for (origin, url, sandbox, network, local_only, reached) in [
            (&user, here, None, Network::Off, true, true),
            (&project, here, None, Network::Off, false, false),
            (&user, far, None, Network::Off, false, false),
            (&user, far, Some(Switch::Off), Network::Off, false, true),
            (&project, far, None, listed, false, true),
            (&user, far, Some(Switch::Off), Network::On, true, false),
        ] {
            let settings = McpSettings { url: Some(url.into()), sandbox, ..McpSettings::default() };
            let server = McpServer { name: "s".into(), origin: origin.clone(), settings };
            let around = Surroundings { network, local_only, ..crate::server::tests::surroundings() };
            assert_eq!(Plan::of(&server, &around).is_ok(), reached, "{server:?}");
        }
    }

    #[test]
    fn deny_beats_allow_and_a_name_allows_nothing() {
        let allow = Some(vec!["https://*.corp.example".into(), "/opt/mcp/*".into(), "docs".into()]);
        let policies = [McpPolicy { file: "policy".into(), allow, deny: vec!["old*".into()] }];
        let passes = |name, target| check_policies(&policies, name, target).is_ok();
        assert!(passes("a", "https://x.corp.example") && passes("a", "/opt/mcp/x --stdio"));
        assert!(
            !passes("old", "/opt/mcp/x")
                && !passes("docs", "npx x")
                && !passes("a", "https://x.corp.example.test")
        );
    }
}
