//! A person's login to a server: discovery, registration, and the browser's way back with a code.

use std::net::Ipv4Addr;
use std::time::Duration;

use midwatch_config::McpServer;
use reqwest::Url;
use rmcp::transport::{
    AuthorizationRequest, AuthorizationSession, CredentialStore, InMemoryCredentialStore,
    WWWAuthenticateParams,
};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::connection::Opening;
use crate::oauth::{self, Login, Vault};
use crate::plan::{Plan, Remote};
use crate::{Error, Surroundings, transport};

const FOR_THE_PERSON: Duration = Duration::from_secs(600);
const FOR_THE_SERVER: Duration = Duration::from_secs(60);
const FOR_THE_BROWSER: Duration = Duration::from_secs(3);
const NAME: &str = "midwatch";

/// `show` gets the address that the person must open. An earlier login stays until the new one has succeeded.
pub async fn log_in(server: &McpServer, around: &Surroundings, show: &dyn Fn(&str)) -> Result<(), Error> {
    let Plan::Remote(remote) = Plan::of(server, around)? else {
        return Err(Error::refused("it is a program, which gets its keys through its `env` setting"));
    };
    if remote.oauth.client_credentials {
        return Err(Error::refused("it logs in by itself, with its client id and secret"));
    }
    let (vault, settings) = (Vault::of(&remote.url, &around.paths), &remote.oauth);
    let earlier = vault.read();
    let challenge = challenge(&remote, around).await.or(vault.noted_challenge()).or(earlier.challenge);

    let (mut manager, tokens) = (oauth::manager(&remote, around).await?, InMemoryCredentialStore::new());
    let metadata = manager.resolve_metadata_from_challenge(challenge.as_deref()).await?.metadata;
    let takes_url =
        metadata.additional_fields.get("client_id_metadata_document_supported") == Some(&true.into());
    manager.set_metadata(metadata);
    manager.set_credential_store(tokens.clone());

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, settings.callback_port.unwrap_or(0))).await;
    let listener =
        listener.map_err(|error| Error::refused(format!("cannot listen for the browser: {error}")))?;
    let back = format!("http://{}/callback", listener.local_addr().map_err(Error::broken)?);

    // A step up keeps the rights that were granted before.
    let mut scopes = if settings.scopes.is_empty() {
        manager.select_initial_scopes(&[]).await
    } else {
        settings.scopes.clone()
    };
    let lacking =
        vault.noted_challenge().and_then(|noted| WWWAuthenticateParams::parse(&noted, &remote.url).scope);
    scopes.extend(lacking.iter().flat_map(|scopes| scopes.split_whitespace()).map(str::to_owned));
    scopes.extend(earlier.credentials.into_iter().flat_map(|credentials| credentials.granted_scopes));
    scopes.sort();
    scopes.dedup();

    let mut request = AuthorizationRequest::new(&back).with_initial_scope_selection();
    (request.client_id, request.client_secret) = (settings.client_id.clone(), settings.client_secret.clone());
    request.client_metadata_url = settings.client_metadata_url.clone().filter(|_| takes_url);
    let mut client_secret = None;
    if request.client_id.is_none() && request.client_metadata_url.is_none() {
        let wanted: Vec<_> = scopes.iter().map(String::as_str).collect();
        let client = manager.register_client(NAME, &back, &wanted).await.map_err(|error| {
            Error::refused(format!("{error}; if it gave you a client id, set that as `oauth.client_id`"))
        })?;
        client_secret.clone_from(&client.client_secret);
        (request.client_id, request.client_secret) = (Some(client.client_id), client.client_secret);
    }
    let session =
        AuthorizationSession::new(manager, request.with_scopes(scopes)).await.map_err(|(_, error)| error)?;
    let page = Url::parse(session.get_authorization_url())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    let page = page.ok_or_else(|| Error::refused("its login page is not a web address"))?;
    show(page.as_str());

    let returned = timeout(FOR_THE_PERSON, await_browser(&listener, &page)).await;
    let returned = returned.map_err(|_| Error::refused("nobody logged in within 10 minutes"))??;
    if let Some(error) = parameter(&returned, "error") {
        return Err(Error::refused(format!("the login was refused: {error}")));
    }
    session.handle_callback_url(returned.as_str()).await?;
    let _turn = vault.acquire_refresh_guard().await?;
    vault.write(&Login { credentials: tokens.load().await?, client_secret, challenge })?;
    vault.remove("challenge");
    Ok(())
}

/// What the server says when it turns us away now.
async fn challenge(remote: &Remote, around: &Surroundings) -> Option<String> {
    let attempt = async {
        transport::remote(remote, around, Opening::Initialize).await?.new_offer(FOR_THE_SERVER).await
    };
    match timeout(FOR_THE_SERVER, Box::pin(attempt)).await {
        Ok(Err(Error::NeedsLogin { challenge, .. })) => challenge,
        _ => None,
    }
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into())
}

/// Passes over requests that do not carry the `state` of `page`.
async fn await_browser(listener: &TcpListener, page: &Url) -> Result<Url, Error> {
    loop {
        let (mut stream, _) = listener.accept().await.map_err(Error::broken)?;
        let url = timeout(FOR_THE_BROWSER, requested(&mut stream)).await.ok().flatten();
        let url = url.filter(|url| parameter(url, "state") == parameter(page, "state"));
        let (status, text) = match url {
            Some(_) => ("200 OK", "You can close this page and go back to midwatch."),
            None => ("404 Not Found", "This is not the login that midwatch is waiting for."),
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nConnection: close\r\nContent-Length: {}",
            text.len()
        );
        drop(stream.write_all(format!("{head}\r\n\r\n{text}").as_bytes()).await);
        if let Some(url) = url {
            return Ok(url);
        }
    }
}

async fn requested(stream: &mut TcpStream) -> Option<Url> {
    let mut lines = BufReader::new(stream.take(64 << 10)).lines();
    let first = lines.next_line().await.ok()??;
    while !lines.next_line().await.ok()??.is_empty() {}
    Url::parse(&format!("http://127.0.0.1{}", first.split(' ').nth(1)?)).ok()
}
