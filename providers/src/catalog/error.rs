//! Why a model's name cannot be used.

use crate::{Fault, FaultKind};

#[derive(Debug, thiserror::Error)]
pub enum ResolveError {
    #[error("{provider} has no key; {}run `midwatch login {provider}`", set_or(variable))]
    MissingKey { provider: String, variable: Option<String> },
    /// A key command failed, or a stored key or credentials file cannot be read.
    #[error("{problem}")]
    KeyFailed { provider: String, problem: String },
    #[error("unknown provider `{provider}`; {}`midwatch providers` lists them", suggest(likely))]
    UnknownProvider { provider: String, likely: Option<String> },
    #[error("{provider} has no model `{model}`; {}`midwatch models {provider}` lists them", suggest(likely))]
    UnknownModel { provider: String, model: String, likely: Option<String> },
    #[error(
        "{provider} has no default model; write {provider}/MODEL (`midwatch models {provider}` lists them)"
    )]
    NoDefaultModel { provider: String },
    #[error(
        "no model is set up; set a key such as ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY, or start \
         Ollama, llama.cpp, LM Studio or vLLM (`midwatch providers` lists every choice)"
    )]
    NoModel,
    #[error("{provider}: {problem}")]
    Settings { provider: String, problem: String },
    #[error("{0}")]
    Script(String),
    /// The provider was asked, and said no or did not answer.
    #[error("{fault}")]
    Refused { provider: String, fault: Fault },
}

impl ResolveError {
    /// The provider, when a person has to supply a working key for it.
    pub fn needs_key(&self) -> Option<&str> {
        match self {
            Self::MissingKey { provider, .. } | Self::KeyFailed { provider, .. } => Some(provider),
            Self::Refused { provider, fault } if fault.kind == FaultKind::BadKey => Some(provider),
            _ => None,
        }
    }

    pub(super) fn settings(provider: &str) -> impl Fn(String) -> Self {
        move |problem| Self::Settings { provider: provider.into(), problem }
    }
}

fn set_or(variable: &Option<String>) -> String {
    variable.as_ref().map(|variable| format!("set {variable} or ")).unwrap_or_default()
}

fn suggest(likely: &Option<String>) -> String {
    likely.as_ref().map(|likely| format!("did you mean `{likely}`? ")).unwrap_or_default()
}
