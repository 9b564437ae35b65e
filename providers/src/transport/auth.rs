//! Credentials, and how each host wants them.

use std::rc::Rc;

use jiff::Timestamp;
use midwatch_config::Secret;
use reqwest::header::HeaderValue;

use super::{AwsKeys, GoogleLogin, Route};
use crate::wire::{Dialect, Host};
use crate::{Fault, FaultKind};

#[derive(Clone)]
pub(crate) enum Auth {
    None,
    Key(Secret),
    Aws(AwsKeys),
    Google(Rc<GoogleLogin>),
}

impl Auth {
    pub fn secrets(&self) -> Vec<&str> {
        match self {
            Self::None => Vec::new(),
            Self::Key(key) => vec![key.expose()],
            Self::Aws(keys) => keys.secrets(),
            Self::Google(login) => login.secrets(),
        }
    }

    pub(super) async fn apply(
        &self,
        request: &mut reqwest::Request,
        (host, dialect): (Host, Dialect),
        route: &Route,
    ) -> Result<(), Fault> {
        let bearer = |token: &Secret| ("authorization", format!("Bearer {}", token.expose()));
        let headers = match self {
            Self::None => Vec::new(),
            Self::Key(key) => vec![match (host, dialect) {
                (Host::Azure, _) => ("api-key", key.expose().into()),
                (Host::Bedrock | Host::Mantle | Host::Vertex, _) => bearer(key),
                (_, Dialect::Anthropic) => ("x-api-key", key.expose().into()),
                (_, Dialect::Gemini) => ("x-goog-api-key", key.expose().into()),
                _ => bearer(key),
            }],
            Self::Aws(keys) => keys.sign(request, Timestamp::now()),
            Self::Google(login) => vec![bearer(&login.token(route).await?)],
        };
        for (name, value) in headers {
            let mut value = HeaderValue::from_str(&value)
                .map_err(|_| Fault::new(FaultKind::BadKey, "the key holds a line break or a control code"))?;
            value.set_sensitive(true);
            request.headers_mut().insert(name, value);
        }
        Ok(())
    }

    /// `text` without our secrets, or the pieces of them that providers quote.
    pub(super) fn redact(&self, text: &str) -> String {
        const PIECE: usize = 8;
        let token = if let Self::Google(login) = self { login.last_token() } else { None };
        let mut secrets = self.secrets();
        secrets.extend(token.as_ref().map(Secret::expose));
        let is_secret = |word: &str| {
            let quotes = |secret: &&str| {
                let (start, end) = (secret.get(..PIECE), secret.get(secret.len().saturating_sub(PIECE)..));
                let bare = word.trim_matches(|c: char| c.is_ascii_punctuation());
                bare == *secret
                    || start.zip(end).is_some_and(|(start, end)| word.contains(start) || word.contains(end))
            };
            word.contains("***") || secrets.iter().any(quotes)
        };
        let words =
            text.split_whitespace().take(200).map(|word| if is_secret(word) { "[key]" } else { word });
        words.collect::<Vec<_>>().join(" ")
    }
}
