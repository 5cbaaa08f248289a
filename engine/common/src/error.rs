//! Errors as PostgreSQL reports them: a SQLSTATE, a message that names the object, and a hint.

use std::fmt::{self, Display};
use std::io::ErrorKind;

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use parking_lot::Mutex;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A five-character SQLSTATE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SqlState(&'static str);

impl SqlState {
    pub const PROTOCOL_VIOLATION: Self = Self("08P01");
    pub const UNSUPPORTED: Self = Self("0A000");
    pub const CARDINALITY_VIOLATION: Self = Self("21000");
    pub const DATA_EXCEPTION: Self = Self("22000");
    pub const STRING_TOO_LONG: Self = Self("22001");
    pub const OUT_OF_RANGE: Self = Self("22003");
    pub const NULL_NOT_ALLOWED: Self = Self("22004");
    pub const INVALID_DATETIME: Self = Self("22007");
    pub const DATETIME_OVERFLOW: Self = Self("22008");
    pub const INVALID_ZONE_OFFSET: Self = Self("22009");
    pub const SUBSTRING_ERROR: Self = Self("22011");
    pub const DIVISION_BY_ZERO: Self = Self("22012");
    pub const INVALID_FRAME_OFFSET: Self = Self("22013");
    pub const INVALID_REGEX: Self = Self("2201B");
    pub const INVALID_LOGARITHM: Self = Self("2201E");
    pub const INVALID_POWER: Self = Self("2201F");
    pub const INVALID_BUCKETS: Self = Self("2201G");
    pub const INVALID_LIMIT: Self = Self("2201W");
    pub const INVALID_OFFSET: Self = Self("2201X");
    pub const INVALID_ENCODING: Self = Self("22021");
    pub const INVALID_PARAMETER: Self = Self("22023");
    pub const INVALID_ESCAPE: Self = Self("22025");
    pub const INVALID_SUBSCRIPT: Self = Self("2202E");
    pub const INVALID_TEXT: Self = Self("22P02");
    pub const INVALID_BINARY: Self = Self("22P03");
    pub const BAD_FILE_FORMAT: Self = Self("22P04");
    pub const UNTRANSLATABLE_CHARACTER: Self = Self("22P05");
    pub const NOT_NULL_VIOLATION: Self = Self("23502");
    pub const UNIQUE_VIOLATION: Self = Self("23505");
    pub const CHECK_VIOLATION: Self = Self("23514");
    pub const IN_TRANSACTION: Self = Self("25001");
    pub const READ_ONLY: Self = Self("25006");
    pub const NO_TRANSACTION: Self = Self("25P01");
    pub const FAILED_TRANSACTION: Self = Self("25P02");
    pub const IDLE_TOO_LONG: Self = Self("25P03");
    pub const UNKNOWN_STATEMENT: Self = Self("26000");
    pub const INVALID_GRANT: Self = Self("0LP01");
    pub const INVALID_AUTHORIZATION: Self = Self("28000");
    pub const INVALID_PASSWORD: Self = Self("28P01");
    pub const DEPENDENT_OBJECTS: Self = Self("2BP01");
    pub const UNKNOWN_PORTAL: Self = Self("34000");
    pub const UNKNOWN_SAVEPOINT: Self = Self("3B001");
    pub const UNKNOWN_DATABASE: Self = Self("3D000");
    pub const UNKNOWN_SCHEMA: Self = Self("3F000");
    pub const COMMIT_CONFLICT: Self = Self("40001");
    pub const COMMIT_UNKNOWN: Self = Self("40003");
    pub const DENIED: Self = Self("42501");
    pub const SYNTAX_ERROR: Self = Self("42601");
    pub const NAME_TOO_LONG: Self = Self("42622");
    pub const DUPLICATE_COLUMN: Self = Self("42701");
    pub const AMBIGUOUS_COLUMN: Self = Self("42702");
    pub const UNKNOWN_COLUMN: Self = Self("42703");
    pub const UNKNOWN_OBJECT: Self = Self("42704");
    pub const DUPLICATE_OBJECT: Self = Self("42710");
    pub const DUPLICATE_ALIAS: Self = Self("42712");
    pub const GROUPING_ERROR: Self = Self("42803");
    pub const TYPE_MISMATCH: Self = Self("42804");
    pub const WRONG_OBJECT_TYPE: Self = Self("42809");
    pub const CANNOT_CAST: Self = Self("42846");
    pub const UNKNOWN_FUNCTION: Self = Self("42883");
    pub const RESERVED_NAME: Self = Self("42939");
    pub const UNKNOWN_TABLE: Self = Self("42P01");
    pub const UNKNOWN_PARAMETER: Self = Self("42P02");
    pub const DUPLICATE_PORTAL: Self = Self("42P03");
    pub const DUPLICATE_STATEMENT: Self = Self("42P05");
    pub const DUPLICATE_SCHEMA: Self = Self("42P06");
    pub const DUPLICATE_TABLE: Self = Self("42P07");
    pub const INVALID_COLUMN_REFERENCE: Self = Self("42P10");
    pub const INVALID_DEFINITION: Self = Self("42P16");
    pub const INVALID_RECURSION: Self = Self("42P19");
    pub const INDETERMINATE_TYPE: Self = Self("42P18");
    pub const WINDOWING_ERROR: Self = Self("42P20");
    pub const DISK_FULL: Self = Self("53100");
    pub const OUT_OF_MEMORY: Self = Self("53200");
    pub const TOO_MANY_CONNECTIONS: Self = Self("53300");
    pub const OVER_BUDGET: Self = Self("53400");
    pub const LIMIT_EXCEEDED: Self = Self("54000");
    pub const TOO_COMPLEX: Self = Self("54001");
    pub const TOO_MANY_COLUMNS: Self = Self("54011");
    pub const WRONG_STATE: Self = Self("55000");
    pub const CANNOT_CHANGE_SETTING: Self = Self("55P02");
    pub const CANCELLED: Self = Self("57014");
    pub const SHUTDOWN: Self = Self("57P01");
    pub const UNAVAILABLE: Self = Self("58000");
    pub const IO_ERROR: Self = Self("58030");
    pub const MISSING_FILE: Self = Self("58P01");
    pub const INTERNAL: Self = Self("XX000");
    pub const DAMAGED_DATA: Self = Self("XX001");

    /// For a worker's error. Workers send only our own codes, so few are ever kept.
    pub fn of_code(code: &str) -> Self {
        static KNOWN: Mutex<Vec<&'static str>> = Mutex::new(Vec::new());
        let mut known = KNOWN.lock();
        let found = known.iter().copied().find(|own| *own == code);
        Self(found.unwrap_or_else(|| *known.push_mut(String::from(code).leak())))
    }

    pub fn code(self) -> &'static str {
        self.0
    }

    /// The name that tells a caller what to do, or else the SQLSTATE.
    pub fn error_code(self) -> &'static str {
        match self {
            Self::DENIED => "POLICY_DENIED",
            Self::OVER_BUDGET => "COST_BUDGET_EXCEEDED",
            Self::CANCELLED => "QUERY_TIMEOUT",
            Self::UNAVAILABLE => "ENGINE_UNAVAILABLE",
            Self::COMMIT_CONFLICT => "COMMIT_CONFLICT",
            Self::COMMIT_UNKNOWN => "COMMIT_UNKNOWN",
            Self::UNSUPPORTED => "UNSUPPORTED",
            other => other.code(),
        }
    }

    pub fn error(self, message: impl Into<String>) -> Error {
        Error { state: self, message: message.into(), hint: None, context: None, location: None, retry_after: None }
    }
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Error {
    pub state: SqlState,
    pub message: String,
    pub hint: Option<String>,
    /// Where in the data it arose.
    pub context: Option<Box<str>>,
    /// The line and column in the SQL, each from 1.
    location: Option<(u32, u32)>,
    /// Set if nothing was changed, and the same work may succeed after this wait.
    pub retry_after: Option<Box<std::time::Duration>>,
}

/// Returns an error with the named [`SqlState`] and a formatted message.
#[macro_export]
macro_rules! fail {
    ($state:ident, $($message:tt)+) => {
        return Err($crate::SqlState::$state.error(format!($($message)+)).into())
    };
}
pub use crate::fail;

pub fn unsupported(what: impl Display) -> Error {
    SqlState::UNSUPPORTED.error(format!("{what} is not supported"))
}

/// Refuses the first of the clauses that is present, so that none is ever ignored.
pub fn refuse_any(clauses: &[(bool, &str)]) -> Result<()> {
    clauses.iter().find(|(present, _)| *present).map_or(Ok(()), |(_, clause)| Err(unsupported(clause)))
}

impl Error {
    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Whether some value caused it, as an overflow or a division by zero.
    pub fn is_about_data(&self) -> bool {
        self.state.0.starts_with("22")
    }

    /// Points at a place in the SQL, unless it does already.
    pub fn at(self, place: sqlparser::tokenizer::Location) -> Self {
        let place = Some((place.line as u32, place.column as u32)).filter(|(line, _)| *line > 0);
        Self { location: self.location.or(place), ..self }
    }

    /// For an error in other text than the client sent.
    pub fn unlocated(self) -> Self {
        Self { location: None, ..self }
    }

    /// The character at fault, counted from 1, in the text that the failed statement was parsed from.
    pub fn position_in(&self, sql: &str) -> Option<usize> {
        let (line, column) = self.location?;
        let before = sql.split_inclusive('\n').take(line as usize - 1).map(|line| line.chars().count()).sum::<usize>();
        Some((before + column as usize).min(sql.chars().count() + 1))
    }

    pub fn from_panic(payload: Box<dyn std::any::Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        SqlState::INTERNAL.error(format!("internal error: {}", text.unwrap_or("a panic")))
    }

    fn from_arrow(error: &ArrowError) -> Self {
        let state = match error {
            ArrowError::ExternalError(cause) => return Self::from_foreign(cause.as_ref()),
            ArrowError::DivideByZero => return SqlState::DIVISION_BY_ZERO.error("division by zero"),
            ArrowError::ArithmeticOverflow(_) => SqlState::OUT_OF_RANGE,
            ArrowError::NotYetImplemented(_) => SqlState::UNSUPPORTED,
            ArrowError::OffsetOverflowError(_) => SqlState::LIMIT_EXCEEDED,
            ArrowError::IoError(_, cause) => return Self::from_io(cause),
            _ => SqlState::DATA_EXCEPTION,
        };
        state.error(error.to_string())
    }

    /// A writer can pass one of ours on only inside such an error.
    fn from_io(error: &std::io::Error) -> Self {
        let ours = error.get_ref().and_then(|cause| cause.downcast_ref::<Self>());
        ours.cloned().unwrap_or_else(|| SqlState::IO_ERROR.error(error.to_string()))
    }

    fn from_foreign(error: &(dyn std::error::Error + 'static)) -> Self {
        let ours = error.downcast_ref::<Self>().cloned();
        let known = ours.or_else(|| error.downcast_ref().map(Self::from_datafusion));
        known.unwrap_or_else(|| SqlState::INTERNAL.error(error.to_string()))
    }

    fn from_datafusion(error: &DataFusionError) -> Self {
        match error {
            DataFusionError::External(cause) => Self::from_foreign(cause.as_ref()),
            DataFusionError::ArrowError(cause, _) => Self::from_arrow(cause),
            DataFusionError::Context(_, cause) | DataFusionError::Diagnostic(_, cause) => Self::from_datafusion(cause),
            DataFusionError::Shared(cause) => Self::from_datafusion(cause),
            DataFusionError::Collection(causes) if !causes.is_empty() => Self::from_datafusion(&causes[0]),
            DataFusionError::ResourcesExhausted(message) => SqlState::OUT_OF_MEMORY
                .error(format!(
                    "out of memory: {}",
                    message.lines().last().unwrap_or_default().trim_start_matches("Error: ")
                ))
                .with_hint("Narrow the query, or raise tarn.max_memory or --memory-limit."),
            // The binder accepted the statement, so what the planner rejects is a gap and not a mistake.
            DataFusionError::NotImplemented(message) | DataFusionError::Plan(message) => {
                SqlState::UNSUPPORTED.error(format!("this query is not supported: {message}"))
            }
            DataFusionError::Execution(message) if message.to_lowercase().contains("more than one row") => {
                too_many_rows()
            }
            DataFusionError::Execution(message) => SqlState::DATA_EXCEPTION.error(message),
            DataFusionError::IoError(cause) => Self::from_io(cause),
            other => SqlState::INTERNAL.error(other.strip_backtrace()),
        }
    }
}

pub fn too_many_rows() -> Error {
    SqlState::CARDINALITY_VIOLATION.error("more than one row returned by a subquery used as an expression")
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::from_arrow(&error)
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::from_datafusion(&error)
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        error.try_into_panic().map_or_else(|_| SqlState::SHUTDOWN.error("the engine is stopping"), Self::from_panic)
    }
}

impl From<tarn_storage::Error> for Error {
    fn from(error: tarn_storage::Error) -> Self {
        use tarn_storage::Error as Storage;
        let message = error.to_string();
        match error {
            Storage::Invalid(_) => SqlState::INVALID_PARAMETER.error(message),
            Storage::Ambiguous { hint, .. } => SqlState::INVALID_PARAMETER.error(message).with_hint(hint),
            Storage::NoSuchVersion(_) => SqlState::UNKNOWN_OBJECT.error(message),
            Storage::Unsupported(_) => SqlState::UNSUPPORTED.error(message),
            Storage::Corrupt { .. } => SqlState::DAMAGED_DATA.error(message),
            Storage::Conflict(_) => SqlState::COMMIT_CONFLICT.error(message).with_hint("Run the transaction again."),
            Storage::CommitUnknown(_) => {
                SqlState::COMMIT_UNKNOWN.error(message).with_hint("Look at the table before retrying.")
            }
            Storage::Unavailable(_) => SqlState::UNAVAILABLE.error(message).with_hint("Try again later."),
            Storage::TryAgain { after, .. } => Self {
                retry_after: Some(after.into()),
                ..SqlState::UNAVAILABLE.error(message).with_hint("Try again later.")
            },
            Storage::OutOfMemory(_) => SqlState::OUT_OF_MEMORY.error(message).with_hint("Try again later."),
            Storage::TooLarge(_) => SqlState::LIMIT_EXCEEDED.error(message),
            Storage::Cancelled => SqlState::CANCELLED.error(message),
            Storage::Arrow(cause) => cause.into(),
            Storage::Io { source, .. } => match source.kind() {
                ErrorKind::NotFound => SqlState::MISSING_FILE,
                ErrorKind::PermissionDenied => SqlState::DENIED,
                ErrorKind::ReadOnlyFilesystem => SqlState::READ_ONLY,
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => SqlState::DISK_FULL,
                _ => SqlState::IO_ERROR,
            }
            .error(message),
        }
    }
}
