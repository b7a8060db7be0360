//! The SQL statements of retention. Each statement depends only on time and is idempotent, so
//! unlike a deletion, retention needs no cancelling rows and no coordination between sidecars.

use blackreel_schemas::Id;
use blackreel_schemas::rows::{ExchangeRow, SECONDS_PER_DAY};
use jiff::Timestamp;

use super::mutation::BODY_TABLES;
use crate::error::with_timeout;
use crate::queries::mcp::IS_MCP_DISCOVERY;
use crate::queries::runs::HAS_FAILED;
use crate::sql::{Sql, sql};
use crate::state::{self, FIRST_RETAINED_DAY};
use crate::{Store, StoreError};

/// Data older than these timestamps expires. The Unix epoch means that nothing expires.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RetentionCutoffs {
    pub bodies: Timestamp,
    pub metrics: Timestamp,
    /// A failed run that ended at or after this time is exempt.
    pub failed_runs: Option<Timestamp>,
}

impl Store {
    pub async fn remove_expired_data(&self, cutoffs: RetentionCutoffs) -> Result<(), StoreError> {
        let is_exempt = cutoffs.failed_runs.map_or_else(
            || sql!("false"),
            |since| {
                sql!(
                    "{HAS_FAILED} AND ended_at >= {since}",
                    HAS_FAILED,
                    since = since.as_microsecond()
                )
            },
        );
        // A run may have failed on another shard.
        let database =
            Sql::quote_identifier(self.get_read_client().await?.database().unwrap_or_default());
        let totals = sql!("FROM {database}.run_totals FINAL", database);
        let runs = sql!("SELECT run {totals}", totals);
        // Side calls that belong to no run, but are needed to replay an exempt run.
        let is_exempt_side_call = sql!(
            "run = 0 AND if(run_name != '', run_name IN (SELECT name {totals} WHERE {is_exempt}),
                launch != 0 AND launch IN (SELECT launch {totals} WHERE {is_exempt})
                    AND kind IN ('side', 'tool'))",
            totals,
            is_exempt
        );
        // An old MCP handshake may belong to a session that is still in use. Resource and task
        // lists may contain user data, so they expire.
        let is_retained = sql!(
            "({is_exempt_side_call}) OR ({IS_MCP_DISCOVERY} AND started_at >= {cutoff}
                AND method NOT IN ('resources/list', 'tasks/list'))",
            is_exempt_side_call,
            IS_MCP_DISCOVERY,
            cutoff = cutoffs.metrics
        );
        self.expire_bodies(cutoffs.bodies, &runs, &is_exempt, &is_retained).await?;
        if cutoffs.metrics > Timestamp::UNIX_EPOCH {
            self.expire_metrics(cutoffs.metrics, &runs, &is_exempt, &is_exempt_side_call).await?;
        }
        Ok(())
    }

    /// Rows are updated first, so that no row references a deleted body.
    async fn expire_bodies(
        &self,
        cutoff: Timestamp,
        runs: &Sql,
        is_exempt: &Sql,
        is_retained: &Sql,
    ) -> Result<(), StoreError> {
        let first_retained_id = Id::min_for_timestamp(cutoff);
        let is_not_exempt = sql!(
            "run NOT IN ({runs} WHERE run < {first_retained_id} AND {is_exempt})",
            runs,
            first_retained_id,
            is_exempt
        );
        let is_old = sql!("started_at < {cutoff} AND scope != 0", cutoff);
        self.mutate_where(
            "exchange_summaries",
            &sql!("UPDATE {assignments}", assignments = ExchangeRow::WITHOUT_CONTENT_SQL),
            &sql!(
                "{is_old} AND {is_not_exempt} AND NOT ({is_retained})",
                is_old,
                is_not_exempt,
                is_retained
            ),
        )
        .await?;

        let keys = BODY_TABLES.iter().map(|table| (*table, "id")).chain([("pieces", "scope")]);
        for (table, key) in keys {
            let retained_keys =
                sql!("(SELECT {key} FROM exchange_summaries WHERE {is_old})", key, is_old);
            self.delete_where(
                table,
                &sql!(
                    "day < toDate({cutoff}) AND {key} NOT IN {retained_keys}",
                    cutoff,
                    key,
                    retained_keys
                ),
            )
            .await?;
        }
        for (table, change, text_column, time_column) in [
            ("run_totals", "title = ''", "title", "run"),
            ("run_totals", "last_error = (last_error.1, '')", "last_error.2", "last_error.1"),
            ("run_totals", "mark = (mark.1, mark.2, '')", "mark.3", "mark.1"),
            ("run_events", "reason = '', entry = ''", "reason", "id"),
        ] {
            let is_old = sql!(
                "run < {first_retained_id} AND {time_column} < {first_retained_id} AND {text_column} != ''",
                first_retained_id,
                time_column,
                text_column
            );
            self.mutate_where(
                table,
                &sql!("UPDATE {change}", change),
                &sql!("{is_old} AND {is_not_exempt}", is_old, is_not_exempt),
            )
            .await?;
        }
        Ok(())
    }

    /// All of a run's rows expire together, so that the bill of a stored run is always complete.
    async fn expire_metrics(
        &self,
        cutoff: Timestamp,
        runs: &Sql,
        is_exempt: &Sql,
        is_retained: &Sql,
    ) -> Result<(), StoreError> {
        self.record_expired_days(cutoff).await?;
        let is_recent = sql!("ended_at >= {cutoff}", cutoff = cutoff.as_microsecond());
        let first_retained_id = Id::min_for_timestamp(cutoff);
        let is_old = sql!("started_at < {cutoff}", cutoff);
        let retained_keys = sql!(
            "({runs} WHERE run < {first_retained_id} AND ({is_recent} OR {is_exempt}))",
            runs,
            first_retained_id,
            is_recent,
            is_exempt
        );
        self.delete_where(
            "exchange_summaries",
            &sql!(
                "{is_old} AND run NOT IN {retained_keys} AND NOT ({is_retained})",
                is_old,
                retained_keys,
                is_retained
            ),
        )
        .await?;

        for (table, key) in [("anchors", "id"), ("run_events", "run"), ("run_totals", "run")] {
            let retained_keys =
                sql!("(SELECT {key} FROM exchange_summaries WHERE {is_old})", key, is_old);
            self.delete_where(
                table,
                // Smaller values are `Id::NONE` or the writer id of a progress row.
                &sql!(
                    "{key} > {max_writer} AND {key} < {first_retained_id} AND {key} NOT IN {retained_keys}",
                    key,
                    first_retained_id,
                    retained_keys,
                    max_writer = u64::MAX,
                ),
            )
            .await?;
        }
        self.delete_where(
            "run_events",
            &sql!("run = 0 AND id < {first_retained_id}", first_retained_id),
        )
        .await?;
        self.delete_where("losses", &sql!("noticed_at < {cutoff}", cutoff)).await?;
        self.remove_expired_days().await
    }

    /// Advances `FIRST_RETAINED_DAY` to the day of `cutoff`. Must run before any row is deleted, so
    /// that a repair does not treat the deleted rows as corruption.
    async fn record_expired_days(&self, cutoff: Timestamp) -> Result<(), StoreError> {
        let client = self.get_shard_client().await?;
        let exists_query = sql!(
            "SELECT 1 FROM spend_rollup WHERE is_day AND tag = '' AND started_at < {cutoff} LIMIT 1",
            cutoff
        );
        let day = (cutoff.as_second() / i64::from(SECONDS_PER_DAY)) as u32;
        if state::get_integer_value(&client, FIRST_RETAINED_DAY).await? < Some(day)
            && with_timeout(exists_query.to_query(&client).fetch_optional::<u8>()).await?.is_some()
        {
            self.put_state(FIRST_RETAINED_DAY, &day.to_string()).await?;
        }
        Ok(())
    }

    /// Deletes the rollup rows before `FIRST_RETAINED_DAY`. A run's rows may be retained longer
    /// than their rollup days, and a correction writes to those days again.
    pub async fn remove_expired_days(&self) -> Result<(), StoreError> {
        let first_day =
            state::get_integer_value(&self.get_shard_client().await?, FIRST_RETAINED_DAY).await?;
        let Some(first_day) = first_day else { return Ok(()) };
        let is_expired = sql!(
            "started_at < toDateTime({first_day} * {SECONDS_PER_DAY}) AND progress = 0",
            first_day,
            SECONDS_PER_DAY
        );
        for rollup in self.list_rollup_tables().await? {
            self.delete_where(&rollup.table, &is_expired).await?;
        }
        Ok(())
    }
}
