//! A snapshot of an environment, and which of its variables are secrets.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Env(pub BTreeMap<String, String>);

impl Env {
    pub fn current() -> Self {
        std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect()
    }

    /// An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// `path` with the home folder in place of a leading `~`.
    pub fn expand_tilde(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        let at_home = |rest: &Path| {
            let mut home = self.get("HOME").map(PathBuf::from).or_else(std::env::home_dir)?;
            home.extend(rest);
            Some(home)
        };
        path.strip_prefix("~").ok().and_then(at_home).unwrap_or_else(|| path.into())
    }

    /// The plain variables and the secret ones. `key_variables` are secret whatever they are called.
    pub fn split(&self, key_variables: &[&str]) -> (Self, Self) {
        let (mut secret, mut plain): (BTreeMap<_, _>, BTreeMap<_, _>) =
            self.0.clone().into_iter().partition(|(name, value)| {
                key_variables.contains(&name.as_str()) || looks_secret(name, value)
            });
        let keys: Vec<String> = secret.values().filter(|value| is_key_like(value)).cloned().collect();
        secret.extend(plain.extract_if(.., |_, value| keys.iter().any(|key| value.contains(key))));
        (Self(plain), Self(secret))
    }

    /// The variables that `others` does not have.
    pub fn without(&self, others: &Self) -> Self {
        self.0.iter().filter(|(name, _)| !others.0.contains_key(*name)).collect()
    }

    /// Of secret variables, the values worth masking: no ordinary word or path would be hidden with them.
    pub fn key_like_values(&self) -> impl Iterator<Item = &str> {
        self.0.values().map(String::as_str).filter(|value| is_key_like(value))
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Env {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// Names only, since any value may be a key.
impl std::fmt::Debug for Env {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

fn is_key_like(value: &str) -> bool {
    value.len() >= 16 && !value.starts_with(['/', '~', '.']) && !Path::new(value).is_absolute()
}

pub fn looks_secret(name: &str, value: &str) -> bool {
    const ENDINGS: &[&str] = &["KEY", "KEYS", "TOKEN", "TOKENS", "SECRET", "SECRETS", "PASSWORD", "PASSWD"];
    const WORDS: &[&str] = &[
        "PASS",
        "PASSPHRASE",
        "PAT",
        "AUTH",
        "AUTHORIZATION",
        "CREDENTIAL",
        "CREDENTIALS",
        "CREDS",
        "COOKIE",
        "JWT",
        "DSN",
        "WEBHOOK",
        "BEARER",
    ];
    const PREFIXES: &[&str] =
        &["sk-", "sk_live_", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "AKIA"];
    let name = name.to_ascii_uppercase();
    let secret_word =
        |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending));
    let url_with_login = value
        .split("://")
        .skip(1)
        .any(|rest| rest.split(['/', ' ']).next().is_some_and(|authority| authority.contains('@')));
    // GIT_CONFIG_KEY_n names a setting, and git refuses to start when one of the series is missing.
    (name.split(['_', '-', '.']).any(secret_word) && !name.starts_with("GIT_CONFIG_KEY_"))
        || name.ends_with("_PWD")
        || url_with_login
        || value.contains("PRIVATE KEY-----")
        || (value.len() >= 20 && PREFIXES.iter().any(|prefix| value.starts_with(prefix)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_leading_tilde_of_its_own_is_the_home_folder() {
        let env = Env::from_iter([("HOME", "/me")]);
        let expanded = ["~", "~/a/b", "~other/a", "a/~/b"].map(|path| env.expand_tilde(path));
        assert_eq!(expanded, ["/me", "/me/a/b", "~other/a", "a/~/b"].map(PathBuf::from));
    }

    #[test]
    fn secrets_are_told_by_name_or_by_value() {
        for (name, value, secret) in [
            ("OPENAI_API_KEY", "x", true),
            ("PGPASSWORD", "x", true),
            ("npm_config__authToken", "x", true),
            ("MYSQL_PWD", "x", true),
            ("DATABASE_URL", "postgres://me:hunter2@db/app", true),
            ("ANYTHING", "ghp_0123456789abcdefghij", true),
            ("DATABASE_URL", "postgres://db/app", false),
            ("PATH", "/bin", false),
            ("PWD", "/", false),
            ("GIT_AUTHOR_NAME", "x", false),
            ("TOKENIZERS_PARALLELISM", "1", false),
        ] {
            assert_eq!(looks_secret(name, value), secret, "{name}");
        }
    }
}
