pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// No answer came. What was asked may or may not have been done.
    #[error("{0}")]
    Unreachable(String),
    /// The other side, or we, said no. Asking again will not help.
    #[error("{0}")]
    Refused(String),
    /// Trouble on this machine, such as a full disk.
    #[error("{0}")]
    Local(String),
}

impl Error {
    pub fn unreachable(cause: impl std::fmt::Display) -> Self {
        Self::Unreachable(cause.to_string())
    }

    pub fn refused(why: impl std::fmt::Display) -> Self {
        Self::Refused(why.to_string())
    }

    pub fn local(cause: impl std::fmt::Display) -> Self {
        Self::Local(cause.to_string())
    }
}

/// Gives `work` a deadline.
pub(crate) async fn within<T>(
    limit: std::time::Duration,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let late = |_| Error::Unreachable(format!("no answer within {:.0} s", limit.as_secs_f32()));
    tokio::time::timeout(limit, work).await.map_err(late)?
}
