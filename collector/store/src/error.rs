//! Store errors, classified by how the caller can recover.

use std::time::Duration;

use blackreel_schemas::Id;
use clickhouse::error::Error as ClientError;
use indicatif::DecimalBytes;

use crate::engine::EngineError;
use crate::tables::{EXCHANGE_TABLE, REBUILDABLE_TABLES};

/// The maximum duration of one statement, after which ClickHouse is assumed to be hung.
pub(crate) const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) const UNKNOWN_TABLE: u32 = 60;
pub(crate) const UNKNOWN_DATABASE: u32 = 81;
pub(crate) const QUERY_ID_IN_USE: u32 = 216;
pub(crate) const UNFINISHED: u32 = 341;
pub(crate) const ACCESS_DENIED: u32 = 497;

const INVALID_VALUE_CODES: &[u32] = &[
    6,   // CANNOT_PARSE_TEXT
    38,  // CANNOT_PARSE_DATE
    41,  // CANNOT_PARSE_DATETIME
    69,  // ARGUMENT_OUT_OF_BOUND
    70,  // CANNOT_CONVERT_TYPE
    72,  // CANNOT_PARSE_NUMBER
    128, // TOO_LARGE_ARRAY_SIZE
    131, // TOO_LARGE_STRING_SIZE
    153, // ILLEGAL_DIVISION
    190, // SIZES_OF_ARRAYS_DONT_MATCH
    321, // VALUE_IS_OUT_OF_RANGE_OF_DATA_TYPE
    349, // CANNOT_INSERT_NULL_IN_ORDINARY_COLUMN
    395, // FUNCTION_THROW_IF_VALUE_IS_NON_ZERO
    407, // DECIMAL_OVERFLOW
    469, // VIOLATED_CONSTRAINT
];
const RESOURCE_LIMIT_CODES: &[u32] = &[
    159, // TIMEOUT_EXCEEDED
    160, // TOO_SLOW
    173, // CANNOT_ALLOCATE_MEMORY
    241, // MEMORY_LIMIT_EXCEEDED
];
const CORRUPTION_CODES: &[u32] = &[
    226, // NO_FILE_IN_DATA_PART
    228, // BAD_SIZE_OF_FILE_IN_DATA_PART
    231, // TOO_MANY_UNEXPECTED_DATA_PARTS
    246, // CORRUPTED_DATA
    695, // ASYNC_LOAD_FAILED
    722, // ASYNC_LOAD_WAIT_FAILED
    740, // POTENTIALLY_BROKEN_DATA_PART
];
/// Error codes that indicate corruption only while a part is read. A truncated request causes the
/// same codes.
const READ_FAILURE_CODES: &[u32] = &[
    32,  // ATTEMPT_TO_READ_AFTER_EOF
    33,  // CANNOT_READ_ALL_DATA
    39,  // TOO_LARGE_SIZE_COMPRESSED
    40,  // CHECKSUM_DOESNT_MATCH
    69,  // ARGUMENT_OUT_OF_BOUND
    74,  // CANNOT_READ_FROM_FILE_DESCRIPTOR
    87,  // CANNOT_SEEK_THROUGH_FILE
    89,  // UNKNOWN_COMPRESSION_METHOD
    107, // FILE_DOESNT_EXIST
    117, // INCORRECT_DATA
    271, // CANNOT_DECOMPRESS
    432, // UNKNOWN_CODEC
];

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error("cannot reach ClickHouse: {0}")]
    Unreachable(String),
    #[error("timeout: ClickHouse did not finish a statement in {} seconds", STATEMENT_TIMEOUT.as_secs())]
    Timeout,
    #[error("cannot decode a result from ClickHouse: {0}")]
    Decode(String),
    #[error("ClickHouse rejected the statement: {message}")]
    Rejected { code: Option<u32>, message: String },
    #[error("a table is corrupt; run `blackreel verify`, then `blackreel reindex`: {0}")]
    Corrupt(String),
    #[error(
        "table {0} still differs from the exchange rows after repair; run `blackreel reindex` again"
    )]
    Unreconciled(&'static str),
    #[error(
        "the database has format {found}, from a newer Blackreel; this version supports format {supported}"
    )]
    UnsupportedFormat { found: u32, supported: u32 },
    #[error("the ClickHouse server has version {found}; upgrade the server to {required} or later")]
    UnsupportedServerVersion { found: String, required: String },
    #[error(transparent)]
    DiskShortage(#[from] DiskSpaceError),
    #[error("{0}")]
    NotFound(String),
    #[error("`{prefix}` matches more than one run, such as {} and {}; use a longer prefix", .examples[0], .examples[1])]
    AmbiguousPrefix { prefix: String, examples: [Id; 2] },
    #[error("the recording of exchange {0} is corrupt")]
    CorruptRecording(Id),
    #[error("cannot decode the `context` column of exchange {0}; run `blackreel reindex`")]
    UndecodableContext(Id),
    #[error("cannot decode the entry of run event {0}")]
    UndecodableEvent(Id),
}

#[derive(Debug, thiserror::Error)]
#[error(
    "not enough disk space: ClickHouse needs {} free to rewrite its tables, and has {}",
    DecimalBytes(*.required_bytes),
    DecimalBytes(*.free_bytes)
)]
pub struct DiskSpaceError {
    pub(crate) required_bytes: u64,
    pub(crate) free_bytes: u64,
}

impl StoreError {
    pub(super) fn get_code(&self) -> Option<u32> {
        match self {
            Self::Rejected { code, .. } => *code,
            _ => None,
        }
    }

    /// Whether an invalid column value caused the error, so that the same rows would always fail
    /// and other rows would not.
    pub fn is_invalid_value(&self) -> bool {
        self.get_code().is_some_and(|code| INVALID_VALUE_CODES.contains(&code))
    }

    /// Whether the statement exceeded a time or memory limit, so that a smaller statement may
    /// succeed.
    pub fn is_resource_limit(&self) -> bool {
        matches!(self, Self::Timeout)
            || self.get_code().is_some_and(|code| RESOURCE_LIMIT_CODES.contains(&code))
    }

    /// Whether the statement exceeded the per-query memory limit, regardless of other server load.
    pub fn is_query_memory_limit(&self) -> bool {
        matches!(self, Self::Rejected { message, .. } if message.contains("Query memory limit exceeded"))
    }

    pub fn is_corruption(&self) -> bool {
        matches!(self, Self::Corrupt(_))
    }

    /// Whether the error indicates that `table` is corrupt or missing, which no retry can fix.
    pub fn is_table_corruption(&self, table: &str) -> bool {
        match self {
            Self::Rejected { code: Some(UNKNOWN_TABLE), message } => message.contains(table),
            _ => self.is_corruption(),
        }
    }

    /// Returns the derived table that this error identifies as corrupt or missing.
    pub(crate) fn find_corrupt_table(&self) -> Option<&'static str> {
        let message = self.to_string();
        let is_named = |table: &&str| {
            message.contains(&format!(".{table}")) && self.is_table_corruption(table)
        };
        let named_table = REBUILDABLE_TABLES.into_iter().find(is_named);
        named_table.or(self.is_corruption().then_some(EXCHANGE_TABLE))
    }

    fn from_response(message: String) -> Self {
        let digits = message.strip_prefix("Code: ").and_then(|rest| rest.split(['.', ',']).next());
        let code = digits.and_then(|digits| digits.parse().ok());
        let is_reading_part = message.to_lowercase().contains("while reading");
        match code {
            Some(code) if CORRUPTION_CODES.contains(&code) => Self::Corrupt(message),
            Some(code) if is_reading_part && READ_FAILURE_CODES.contains(&code) => {
                Self::Corrupt(message)
            }
            _ => Self::Rejected { code, message },
        }
    }
}

impl From<ClientError> for StoreError {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::BadResponse(message) => Self::from_response(message),
            ClientError::TimedOut => Self::Timeout,
            ClientError::Network(_) | ClientError::InvalidParams(_) | ClientError::Other(_) => {
                let outer_error: &dyn std::error::Error = &error;
                let causes = std::iter::successors(Some(outer_error), |error| error.source());
                Self::Unreachable(causes.last().map_or_default(ToString::to_string))
            }
            error => Self::Decode(error.to_string()),
        }
    }
}

pub(crate) async fn with_timeout<T>(
    statement: impl Future<Output = Result<T, ClientError>>,
) -> Result<T, StoreError> {
    Ok(tokio::time::timeout(STATEMENT_TIMEOUT, statement).await.or(Err(StoreError::Timeout))??)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_response(message: &str) -> StoreError {
        ClientError::BadResponse(message.to_owned()).into()
    }

    #[test]
    fn a_read_failure_is_corruption_only_in_a_part() {
        let in_part = "Code: 33. DB::Exception: Cannot read all data: While reading part all_1_1_0";
        assert!(parse_response(in_part).is_corruption());
        assert!(!parse_response("Code: 33. DB::Exception: Cannot read all data").is_corruption());
        assert!(parse_response("Code: 241. (while reading column calls)").is_resource_limit());
        assert!(!parse_response("Code: 2410. DB::Exception").is_resource_limit());
    }

    #[test]
    fn a_timeout_and_a_decode_error_name_their_causes() {
        let timeout = StoreError::from(ClientError::TimedOut);
        assert_eq!(
            timeout.to_string(),
            "timeout: ClickHouse did not finish a statement in 60 seconds"
        );
        let decode = StoreError::from(ClientError::Custom("`x` is not one of: ok".to_owned()));
        assert!(decode.to_string().starts_with("cannot decode a result from ClickHouse"));
    }
}
