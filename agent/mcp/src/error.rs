use midwatch_protocol::one_line;
use midwatch_providers::root_cause;
use rmcp::ServiceError;
use rmcp::service::ClientInitializeError;
use rmcp::transport::AuthError;
use rmcp::transport::streamable_http_client::StreamableHttpError;

const LONGEST: usize = 1000;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// Trying again would not help.
    #[error("{0}")]
    Refused(String),
    /// The connection is lost, or was never made.
    #[error("{0}")]
    Broken(String),
    #[error("it did not answer within {0} s; its `timeout` setting allows longer")]
    TimedOut(u64),
    #[error("it needs a login, or one with more rights; run `midwatch mcp login {server}`")]
    NeedsLogin { server: String, challenge: Option<String> },
}

impl Error {
    pub(crate) fn refused(why: impl ToString) -> Self {
        Self::Refused(one_line(&why.to_string(), LONGEST))
    }

    /// Only the root cause, since outer errors quote URLs, which may hold keys.
    pub(crate) fn broken(error: impl std::error::Error + 'static) -> Self {
        let mut cause: &(dyn std::error::Error + 'static) = &error;
        while let Some(inner) = cause.source() {
            cause = inner;
        }
        // This variant does not name its cause as its source.
        if let Some(StreamableHttpError::<reqwest::Error>::Client(inner)) = cause.downcast_ref() {
            cause = inner;
        }
        Self::Broken(one_line(&root_cause(cause), LONGEST))
    }

    /// The server's name is filled in where it is known.
    pub(crate) fn challenged(challenge: Option<&str>) -> Self {
        Self::NeedsLogin { server: String::new(), challenge: challenge.map(str::to_owned) }
    }
}

impl From<ServiceError> for Error {
    fn from(error: ServiceError) -> Self {
        match &error {
            _ if error.auth_challenge().is_some() => Self::challenged(error.auth_challenge()),
            ServiceError::McpError(refusal) => Self::refused(&refusal.message),
            ServiceError::ResponseTooLarge { .. } => Self::Broken("it sent a message of over 16 MiB".into()),
            ServiceError::TransportClosed => Self::Broken("it closed the connection".into()),
            ServiceError::TransportSend(_) => Self::broken(error),
            _ => Self::refused(error),
        }
    }
}

impl From<ClientInitializeError> for Error {
    fn from(error: ClientInitializeError) -> Self {
        match error {
            _ if error.auth_challenge().is_some() || error.is_authorization_required() => {
                Self::challenged(error.auth_challenge())
            }
            ClientInitializeError::TransportError { error, .. } => Self::broken(error),
            ClientInitializeError::ConnectionClosed(_) => Self::Broken("it closed the connection".into()),
            _ => Self::broken(error),
        }
    }
}

impl From<AuthError> for Error {
    fn from(error: AuthError) -> Self {
        match error {
            AuthError::AuthorizationRequired => Self::challenged(None),
            _ => Self::refused(error),
        }
    }
}
