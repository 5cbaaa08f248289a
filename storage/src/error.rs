//! Storage errors, divided by what the caller can do about them.

use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request is wrong as it stands.
    #[error("{0}")]
    Invalid(String),
    /// The request can mean several things, and `hint` says how to choose.
    #[error("{reason}")]
    Ambiguous { reason: String, hint: String },
    /// The request or the table uses a feature that is not built.
    #[error("{0} is not supported")]
    Unsupported(String),
    /// The version, tag or branch is not there, or is no longer kept.
    #[error("{0}")]
    NoSuchVersion(String),
    /// A file is there, but its bytes are not what they should be.
    #[error("file \"{location}\" is damaged: {reason}")]
    Corrupt { location: String, reason: String },
    #[error("could not {action} \"{location}\": {source}")]
    Io { action: &'static str, location: String, source: std::io::Error },
    /// Someone else changed the same thing first. Nothing was committed.
    #[error("{0}")]
    Conflict(String),
    /// The commit may or may not have happened. Look before retrying, and delete nothing.
    #[error("the outcome of the commit is unknown: {0}")]
    CommitUnknown(String),
    /// A store, a catalog or a database does not answer. It may later.
    #[error("{0}")]
    Unavailable(String),
    /// As [`Self::Unavailable`], when nothing was changed and the same request may pass once `after` is over.
    #[error("{reason}")]
    TryAgain { reason: String, after: std::time::Duration },
    #[error("out of memory: {0}")]
    OutOfMemory(String),
    /// It is past one of the documented limits.
    #[error("{0}")]
    TooLarge(String),
    #[error("the write was cancelled")]
    Cancelled,
    #[error(transparent)]
    Arrow(#[from] arrow::error::ArrowError),
}

impl Error {
    pub fn corrupt(location: &str, reason: impl Display) -> Self {
        Self::Corrupt { location: location.to_owned(), reason: reason.to_string() }
    }

    pub(crate) fn expands_too_far(location: &str) -> Self {
        Self::TooLarge(format!("file \"{location}\" expands to more than 1 GB, the limit for metadata"))
    }

    pub fn io(action: &'static str, location: impl Display, source: std::io::Error) -> Self {
        // A writer can pass one of ours on only inside an `io::Error`.
        source.downcast().unwrap_or_else(|source| Self::Io { action, location: location.to_string(), source })
    }

    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Io { source, .. } if source.kind() == std::io::ErrorKind::NotFound)
    }

    /// For each of the readers that shared a request.
    pub(crate) fn duplicate(&self) -> Self {
        match self {
            Self::Io { action, location, source } => {
                Self::io(action, location, std::io::Error::new(source.kind(), source.to_string()))
            }
            Self::Corrupt { location, reason } => Self::corrupt(location, reason),
            Self::TryAgain { reason, after } => Self::TryAgain { reason: reason.clone(), after: *after },
            Self::Unavailable(reason) => Self::Unavailable(reason.clone()),
            other => Self::Invalid(other.to_string()),
        }
    }
}

/// Runs blocking work off the async threads. A panic in it continues in the caller.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    joined(tokio::task::spawn_blocking(work).await)
}

pub(crate) fn joined<T>(ending: Result<Result<T>, tokio::task::JoinError>) -> Result<T> {
    match ending {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_) => Err(Error::Cancelled),
    }
}
