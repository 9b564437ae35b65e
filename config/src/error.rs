use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {source}", path.display())]
    Io { path: PathBuf, source: std::io::Error },
    #[error("{}: {problem}", path.display())]
    Invalid { path: PathBuf, problem: String },
    #[error("cannot find your home folder; set MIDWATCH_HOME")]
    NoHome,
    #[error("`{0}` is not a provider id; `midwatch providers` lists them")]
    BadProviderId(String),
    #[error("the key_command of provider {provider} {problem}; fix it in your settings")]
    KeyCommand { provider: String, problem: String },
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::Io { path: path.into(), source }
    }

    pub(crate) fn invalid(path: &Path, problem: impl Into<String>) -> Self {
        Self::Invalid { path: path.into(), problem: problem.into() }
    }
}

/// The candidate that `typed` is most likely a misspelling of.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&typed, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// Shortens serde's "unknown field `x`, expected one of ..." to the likely spelling, if there is one.
pub fn explain_unknown(message: &str) -> String {
    let Some(rest) = message.strip_prefix("unknown field ") else { return message.to_owned() };
    let mut names = rest.split('`').skip(1).step_by(2);
    let typed = names.next().unwrap_or_default();
    match nearest(typed, names) {
        Some(likely) => format!("unknown key `{typed}`; did you mean `{likely}`?"),
        None => format!("unknown key {rest}"),
    }
}
