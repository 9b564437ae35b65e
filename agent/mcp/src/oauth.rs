//! Stored logins, shared by all workers, and the requests that OAuth makes.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use midwatch_config::{Env, McpServer, Paths, create_private_dir, digest, read_text, write_private};
use midwatch_providers::{Route, is_loopback, read_up_to};
use reqwest::Url;
use rmcp::transport::auth::OAuthClientConfig;
use rmcp::transport::{
    AuthError, AuthorizationManager, ClientCredentialsConfig, CredentialRefreshGuard, CredentialStore,
    OAuthAddressPolicy, OAuthHttpClient, OAuthHttpClientFuture, OAuthHttpRequest, StoredCredentials,
};
use serde::{Deserialize, Serialize};

use crate::plan::{Remote, url_of};
use crate::{Error, Surroundings};

const LARGEST_REPLY: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Login {
    pub credentials: Option<StoredCredentials>,
    /// The secret that the server gave us on registering.
    pub client_secret: Option<String>,
    /// What the server said before this login, which leads to its metadata.
    pub challenge: Option<String>,
}

/// The login for one URL. A definition that is pointed elsewhere does not take it along.
#[derive(Clone)]
pub(crate) struct Vault(PathBuf);

impl Vault {
    pub fn of(url: &Url, paths: &Paths) -> Self {
        Self(paths.config.join("mcp-logins").join(digest(url.as_str())))
    }

    fn text(&self, extension: &str) -> Option<String> {
        read_text(&self.0.with_extension(extension), LARGEST_REPLY as u64).ok()
    }

    pub fn read(&self) -> Login {
        self.text("json").and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
    }

    pub fn write(&self, login: &Login) -> Result<(), AuthError> {
        let text = serde_json::to_vec(login).map_err(failed)?;
        write_private(&self.0.with_extension("json"), &text).map_err(failed)
    }

    /// In a file of its own, so that it cannot write over tokens that another worker is refreshing.
    pub fn note_challenge(&self, challenge: &str) {
        drop(write_private(&self.0.with_extension("challenge"), challenge.as_bytes()));
    }

    pub fn noted_challenge(&self) -> Option<String> {
        self.text("challenge")
    }

    pub fn remove(&self, extension: &str) -> bool {
        std::fs::remove_file(self.0.with_extension(extension)).is_ok()
    }
}

fn failed(error: impl ToString) -> AuthError {
    AuthError::InternalError(error.to_string())
}

#[async_trait]
impl CredentialStore for Vault {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.read().credentials)
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        self.write(&Login { credentials: Some(credentials), ..self.read() })
    }

    async fn clear(&self) -> Result<(), AuthError> {
        self.write(&Login::default())
    }

    /// A refresh token may work only once, so workers take turns, and each reads the newest.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        self.0.parent().map_or(Ok(()), create_private_dir).map_err(failed)?;
        let file = File::create(self.0.with_extension("lock")).map_err(failed)?;
        let locked = tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await;
        Ok(Some(CredentialRefreshGuard::new(locked.map_err(failed)?.map_err(failed)?)))
    }
}

/// Returns whether there was a login.
pub fn forget_login(server: &McpServer, paths: &Paths, env: &Env) -> bool {
    let Some(Ok(url)) = server.settings.url.as_ref().map(|url| url_of(url, env)) else { return false };
    let vault = Vault::of(&url, paths);
    vault.remove("challenge");
    vault.remove("json")
}

/// The server says where these requests go, so they follow no redirect and stay off addresses more private than its own.
struct Http {
    route: Route,
    policy: OAuthAddressPolicy,
    server: Url,
    local_only: bool,
}

impl OAuthHttpClient for Http {
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async move {
            let mut request = reqwest::Request::try_from(request.request)?;
            *request.timeout_mut() = Some(PATIENCE);
            let url = request.url();
            if self.local_only && !is_loopback(url) {
                return Err("this task is local-only, and the login service is not on this machine".into());
            }
            let is_its_own = url.host() == self.server.host();
            let client =
                self.route.client_within(url, |ip| is_its_own || self.policy.allows_resolved_ip(ip)).await?;
            let response = client.execute(request).await?;
            let mut reply = http::Response::new(Vec::new());
            (*reply.status_mut(), *reply.headers_mut()) = (response.status(), response.headers().clone());
            read_up_to(response, LARGEST_REPLY, reply.body_mut()).await?;
            Ok(reply)
        })
    }
}

pub(crate) async fn manager(remote: &Remote, around: &Surroundings) -> Result<AuthorizationManager, Error> {
    let (route, server) = (around.route.clone(), remote.url.clone());
    let http =
        Http { route, policy: OAuthAddressPolicy::new(&server), server, local_only: around.local_only };
    Ok(AuthorizationManager::new_with_oauth_http_client(remote.url.clone(), Arc::new(http)).await?)
}

/// What supplies and refreshes a connection's token. With no login it supplies none, and asks nothing of the server.
pub(crate) async fn resume(remote: &Remote, around: &Surroundings) -> Result<AuthorizationManager, Error> {
    let (mut manager, vault, settings) =
        (manager(remote, around).await?, Vault::of(&remote.url, &around.paths), &remote.oauth);
    if settings.client_credentials {
        let (client_id, client_secret) = (settings.client_id.clone().zip(settings.client_secret.clone()))
            .ok_or_else(|| {
                Error::refused("`client_credentials` needs a `client_id` and a `client_secret`")
            })?;
        let (scopes, resource) = (settings.scopes.clone(), Some(remote.url.to_string()));
        let config = ClientCredentialsConfig::ClientSecret { client_id, client_secret, scopes, resource };
        manager.set_metadata(manager.resolve_metadata().await.map_err(Error::broken)?.metadata);
        manager.configure_client_credentials(&config)?;
        manager.exchange_client_credentials(&config).await?;
    } else if let Login { credentials: Some(credentials), client_secret, challenge } = vault.read()
        && !remote.headers.contains_key(&http::header::AUTHORIZATION)
    {
        let found = manager.resolve_metadata_from_challenge(challenge.as_deref()).await;
        manager.set_metadata(found.map_err(Error::broken)?.metadata);
        manager.set_credential_store(vault);
        if manager.initialize_from_store().await? {
            let mut client = OAuthClientConfig::new(credentials.client_id, remote.url.as_str());
            client.client_secret = settings.client_secret.clone().or(client_secret);
            manager.configure_client(client)?;
        }
    }
    Ok(manager)
}
