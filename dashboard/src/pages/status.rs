//! `/status`: whether any data is being lost. It responds even if ClickHouse is unavailable.

use std::time::Duration;

use askama::Template;
use axum::extract::State;
use blackreel_schemas::latency::Percentiles;
use blackreel_schemas::report::TableSize;

use super::render::{PageResult, render_template};
use crate::components::{FormatMillis, FormatNumber};
use crate::{Dashboard, ProcessStatus};

const QUERY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Template)]
#[template(path = "status.html")]
struct StatusPage {
    status: ProcessStatus,
    proxy_url: Option<String>,
    tables: Vec<TableSize>,
    /// Why ClickHouse is unavailable or rejects batches.
    store_error: Option<String>,
}

pub(super) async fn render_page(State(dashboard): State<Dashboard>) -> PageResult {
    let (tables, store_error) =
        match tokio::time::timeout(QUERY_TIMEOUT, dashboard.store.list_table_sizes()).await {
            Ok(Ok(tables)) => (tables, None),
            Ok(Err(error)) => (Vec::new(), Some(error.to_string())),
            Err(_) => (
                Vec::new(),
                Some(format!(
                    "the table size query timed out after {} seconds",
                    QUERY_TIMEOUT.as_secs()
                )),
            ),
        };
    let status = (dashboard.status)();
    let store_error = store_error.or_else(|| status.collector.store_error.clone());
    render_template(&StatusPage { status, proxy_url: dashboard.proxy_url, tables, store_error })
}

impl StatusPage {
    fn build_latency_rows(&self) -> [(&'static str, [Option<f64>; 4]); 3] {
        let to_millis = |Percentiles { count, p50_micros, p90_micros, p99_micros, max_micros }| {
            [p50_micros, p90_micros, p99_micros, max_micros]
                .map(|micros| (count > 0).then_some(micros as f64 / 1e3))
        };
        let latencies = &self.status.latencies;
        [
            ("The proxy's own overhead", to_millis(latencies.overhead)),
            ("To the first byte", to_millis(latencies.first_byte)),
            ("Complete exchange", to_millis(latencies.duration)),
        ]
    }

    fn sum_table_bytes(&self) -> u64 {
        self.tables.iter().map(|table| table.bytes).sum()
    }
}
