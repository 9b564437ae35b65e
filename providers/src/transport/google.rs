//! Trades a Google credentials file for access tokens. No metadata service is ever asked.

use std::cell::RefCell;
use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use midwatch_config::{Secret, read_text};
use percent_encoding::utf8_percent_encode;
use reqwest::Url;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use super::Route;
use super::endpoint::{RESERVED, fetch_json};
use crate::{Fault, FaultKind};

const MAX_FILE: u64 = 64 << 10;
const DEADLINE: Duration = Duration::from_secs(30);
/// A token is replaced this many seconds before it expires.
const MARGIN: i64 = 300;

pub(crate) struct GoogleLogin {
    pub project: Option<String>,
    token_url: Url,
    grant: Grant,
    /// With the second, by the wall clock, at which it is to be replaced.
    token: RefCell<Option<(Secret, i64)>>,
}

enum Grant {
    ServiceAccount { email: String, pem: Secret, key: Box<RsaKeyPair> },
    User { client_id: String, client_secret: Secret, refresh_token: Secret },
}

impl GoogleLogin {
    pub const VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";

    pub fn load(file: &Path) -> Result<Self, String> {
        let text = read_text(file, MAX_FILE).map_err(|error| error.to_string())?;
        let unusable =
            |why: &str| format!("{} {why}; download a service account key in JSON", file.display());
        let json: Value = serde_json::from_str(&text).map_err(|_| unusable("is not JSON"))?;
        let field = |name: &str| json[name].as_str().ok_or_else(|| unusable(&format!("has no `{name}`")));
        let grant = match field("type")? {
            "service_account" => {
                let pem = field("private_key")?;
                let der = PrivatePkcs8KeyDer::from_pem_slice(pem.as_bytes()).ok();
                let key = der.and_then(|der| RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).ok());
                let key = key.ok_or_else(|| unusable("holds no usable RSA key"))?.into();
                Grant::ServiceAccount { email: field("client_email")?.into(), pem: Secret::new(pem), key }
            }
            "authorized_user" => Grant::User {
                client_id: field("client_id")?.into(),
                client_secret: Secret::new(field("client_secret")?),
                refresh_token: Secret::new(field("refresh_token")?),
            },
            _ => return Err(unusable("is neither a service account's nor a user's")),
        };
        let token_url = field("token_uri").unwrap_or("https://oauth2.googleapis.com/token");
        Ok(Self {
            project: field("project_id").or_else(|_| field("quota_project_id")).ok().map(str::to_owned),
            token_url: token_url.parse().map_err(|_| unusable("has a broken `token_uri`"))?,
            grant,
            token: RefCell::default(),
        })
    }

    pub(super) fn secrets(&self) -> Vec<&str> {
        match &self.grant {
            // By line, since the file has the key with its line ends escaped.
            Grant::ServiceAccount { pem, .. } => {
                pem.expose().lines().filter(|line| !line.starts_with("-----")).collect()
            }
            Grant::User { client_secret, refresh_token, .. } => {
                vec![client_secret.expose(), refresh_token.expose()]
            }
        }
    }

    pub(super) fn last_token(&self) -> Option<Secret> {
        self.token.borrow().as_ref().map(|(token, _)| token.clone())
    }

    pub(super) async fn token(&self, route: &Route) -> Result<Secret, Fault> {
        let now = Timestamp::now().as_second();
        if let Some((token, _)) = self.token.borrow().as_ref().filter(|(_, until)| now < *until) {
            return Ok(token.clone());
        }
        let mut request = reqwest::Request::new(reqwest::Method::POST, self.token_url.clone());
        let form = reqwest::header::HeaderValue::from_static("application/x-www-form-urlencoded");
        request.headers_mut().insert("content-type", form);
        *request.body_mut() = Some(self.form(now)?.into());
        let answer = fetch_json(route, request, DEADLINE).await.map_err(|fault| {
            let kind = if fault.kind == FaultKind::BadRequest { FaultKind::BadKey } else { fault.kind };
            Fault::new(kind, format!("got no access token: {fault}"))
        })?;
        let token = answer["access_token"].as_str().map(Secret::new);
        let token = token.ok_or_else(|| Fault::new(FaultKind::BadKey, "got no access token"))?;
        let lifetime = answer["expires_in"].as_i64().unwrap_or(0).clamp(0, 86_400);
        self.token.replace(Some((token.clone(), now + lifetime - MARGIN)));
        Ok(token)
    }

    fn form(&self, now: i64) -> Result<String, Fault> {
        let encode = |text| utf8_percent_encode(text, RESERVED);
        match &self.grant {
            Grant::User { client_id, client_secret, refresh_token } => Ok(format!(
                "grant_type=refresh_token&client_id={}&client_secret={}&refresh_token={}",
                encode(client_id),
                encode(client_secret.expose()),
                encode(refresh_token.expose()),
            )),
            Grant::ServiceAccount { email, key, .. } => {
                let claims = json!({
                    "iss": email,
                    "scope": "https://www.googleapis.com/auth/cloud-platform",
                    "aud": self.token_url.as_str(),
                    "iat": now,
                    "exp": now + 3600,
                });
                let parts = [json!({ "alg": "RS256", "typ": "JWT" }), claims];
                let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
                let mut signature = vec![0; key.public().modulus_len()];
                key.sign(
                    &RSA_PKCS1_SHA256,
                    &ring::rand::SystemRandom::new(),
                    signed.as_bytes(),
                    &mut signature,
                )
                .map_err(|_| Fault::new(FaultKind::BadKey, "cannot sign with the service account's key"))?;
                let grant = encode("urn:ietf:params:oauth:grant-type:jwt-bearer");
                Ok(format!(
                    "grant_type={grant}&assertion={signed}.{}",
                    BASE64_URL_SAFE_NO_PAD.encode(signature)
                ))
            }
        }
    }
}
