//! Runs user-supplied SQL. ClickHouse can read local files even in read-only mode, so this module
//! is only for the owner of the data directory and is never exposed over HTTP.

use serde::Deserialize;
use serde_json::Value;

use crate::{Store, StoreError};

/// The leading keywords of read-only statements, after ClickHouse has formatted them.
const READ_ONLY_KEYWORDS: [&str; 6] = ["SELECT", "WITH", "SHOW", "DESCRIBE", "EXPLAIN", "EXISTS"];

pub struct QueryResult {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
}

#[derive(Deserialize)]
struct JsonCompactResponse {
    meta: Vec<ColumnMetadata>,
    data: Vec<Vec<Value>>,
}

#[derive(Deserialize)]
struct ColumnMetadata {
    name: String,
}

impl Store {
    /// Runs a read-only query.
    pub async fn run_user_query(&self, query: &str) -> Result<QueryResult, StoreError> {
        let client = self.get_read_client().await?.with_setting("readonly", "1");
        // The embedded engine runs SYSTEM statements even with `readonly = 1`.
        let parsed = client.query("SELECT formatQuerySingleLine({query:String})");
        let parsed: String = parsed.param("query", query).fetch_one().await?;
        if !READ_ONLY_KEYWORDS.iter().any(|start| parsed.trim_start_matches('(').starts_with(start))
        {
            let message = "`sql` is read-only: only SELECT, SHOW, DESCRIBE and EXPLAIN statements are allowed";
            return Err(StoreError::Rejected { code: None, message: message.to_owned() });
        }
        let bytes = client.query_raw(query).fetch_bytes("JSONCompact")?.collect().await?;
        let response: JsonCompactResponse = serde_json::from_str(&String::from_utf8_lossy(&bytes))
            .map_err(|_| StoreError::Rejected {
                code: None,
                message:
                    "cannot parse the query result as a table; remove the FORMAT clause, and use --json or --csv"
                        .to_owned(),
            })?;
        Ok(QueryResult {
            columns: response.meta.into_iter().map(|column| column.name).collect(),
            rows: response.data,
        })
    }
}
