//! Summary statistics of the store.

use clickhouse::Row;
use serde::Deserialize;

/// The available values of each filter.
#[derive(Clone, Debug, Default, Row, Deserialize)]
pub struct FilterOptions {
    pub apps: Vec<String>,
    pub models: Vec<String>,
    /// Tags, each formatted as `key=value`.
    pub tags: Vec<String>,
    pub tools: Vec<String>,
    pub findings: Vec<String>,
}

/// The number of runs that started in an hour, a day or a month.
#[derive(Clone, Debug, Default, Row, Deserialize)]
pub struct RunCount {
    pub label: String,
    pub runs: u64,
    pub failed: u64,
}

#[derive(Clone, Debug, Row, Deserialize)]
pub struct TableSize {
    pub table: String,
    pub rows: u64,
    pub bytes: u64,
}
