use midwatch_protocol::TaskId;
use rusqlite::ErrorCode;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no task {0}; `midwatch list` shows the ids")]
    NoSuchTask(TaskId),
    /// The op makes no sense for the task as it is. Nothing was changed.
    #[error("{0}")]
    Refused(String),
    #[error("task {0} was handed to another worker")]
    StaleLease(TaskId),
    #[error("the database has format {found}, and this midwatch reads up to {known}; upgrade midwatch")]
    NewerFormat { found: u32, known: u32 },
    #[error("the database is damaged ({0})")]
    Damaged(String),
    #[error("the disk is full; free some space, or run `midwatch gc`")]
    DiskFull,
    #[error("the database failed: {0}")]
    Sql(rusqlite::Error),
}

impl Error {
    /// Whether the caller's input was at fault.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::NoSuchTask(_) | Self::Refused(_))
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged(error.to_string()),
            Some(ErrorCode::DiskFull) => Self::DiskFull,
            _ => Self::Sql(error),
        }
    }
}

macro_rules! refuse {
    ($($words:tt)+) => { return Err($crate::Error::Refused(format!($($words)+))) };
}
pub(crate) use refuse;
