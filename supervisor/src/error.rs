pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Bad usage, input or settings. Nothing was changed.
    #[error("{0}")]
    Input(String),
    #[error("{0}")]
    Failed(String),
    #[error("{0} is not a local model, and this task is local-only; pass --model with one that is")]
    NotLocal(String),
    /// A process of ours was killed as it started. Trying again may well work.
    #[error("{0}")]
    Vanished(String),
    #[error(transparent)]
    Settings(#[from] midwatch_config::Error),
    #[error(transparent)]
    Store(#[from] midwatch_queue::Error),
    #[error(transparent)]
    Peer(#[from] midwatch_peer::Error),
    #[error(transparent)]
    Git(#[from] midwatch_isolation::GitError),
    #[error(transparent)]
    Sandbox(#[from] midwatch_isolation::Error),
}

impl Error {
    pub fn input(problem: impl std::fmt::Display) -> Self {
        Self::Input(problem.to_string())
    }

    /// For `map_err`: "cannot `doing`: cause".
    pub fn io(doing: impl std::fmt::Display) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::Failed(format!("cannot {doing}: {cause}"))
    }

    pub fn is_bad_input(&self) -> bool {
        match self {
            Self::Input(_) | Self::NotLocal(_) | Self::Settings(_) => true,
            Self::Peer(error) => matches!(error, midwatch_peer::Error::Refused(_)),
            Self::Store(error) => error.is_refusal(),
            Self::Failed(_) | Self::Vanished(_) | Self::Git(_) | Self::Sandbox(_) => false,
        }
    }
}

impl From<midwatch_agent::Halt> for Error {
    fn from(halt: midwatch_agent::Halt) -> Self {
        Self::Failed(halt.0)
    }
}

impl From<midwatch_memory::Error> for Error {
    fn from(error: midwatch_memory::Error) -> Self {
        match error {
            midwatch_memory::Error::Refused(why) => Self::Input(why),
            other => Self::Failed(other.to_string()),
        }
    }
}
