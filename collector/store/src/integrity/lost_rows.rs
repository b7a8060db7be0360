//! Counts the exchange rows that were destroyed and that no recording can replace.

use blackreel_schemas::Id;
use blackreel_schemas::rows::{LossRow, SECONDS_PER_DAY};

use crate::sql::{Sql, sql};
use crate::state::{self, CORRUPTION_MARK_PREFIX, FIRST_RETAINED_DAY};
use crate::{EXCHANGE_TABLE, Store, StoreError};

const LOSS_REASON: &str = "a table was damaged";
/// The state key of the pending loss's Unix time in seconds. Until the rollups are repaired, the
/// same loss is recorded with this timestamp.
const PENDING_LOSS_KEY: &str = "pending_loss_time";

impl Store {
    /// Returns the exchange count in the rollups minus the count of this shard's exchange rows.
    pub async fn count_lost_rows(&self) -> Result<u64, StoreError> {
        let client = self.get_shard_client().await?;
        let first_day = state::get_integer_value(&client, FIRST_RETAINED_DAY).await?.unwrap_or(0);
        let is_retained = sql!(
            "started_at >= toDateTime({first_day} * {SECONDS_PER_DAY})",
            first_day,
            SECONDS_PER_DAY
        );
        // The rollup is read first, so that an in-flight batch is never counted as lost.
        let count_excess = async |rollup: &Sql, condition: &Sql| {
            let rolled_up = sql!("SELECT sum(exchanges) FROM {rollup}", rollup);
            let rolled_up = rolled_up.to_query(&client).fetch_one::<i64>().await?;
            let stored = sql!(
                "SELECT sum(sign) FROM {EXCHANGE_TABLE} WHERE {condition}",
                EXCHANGE_TABLE,
                condition
            );
            let stored = stored.to_query(&client).fetch_one::<i64>().await?;
            Ok::<_, StoreError>(u64::try_from(rolled_up - stored).unwrap_or(0))
        };
        let spend_excess = count_excess(
            &sql!("spend_rollup WHERE is_day AND tag = '' AND {is_retained}", is_retained),
            &sql!("origin IN ('live', 'demo') AND {is_retained}", is_retained),
        )
        .await?;
        let mark = format!("{CORRUPTION_MARK_PREFIX}{EXCHANGE_TABLE}");
        if spend_excess == 0 || state::get_integer_value(&client, &mark).await?.is_some() {
            return Ok(spend_excess);
        }
        // Without a corruption mark, `spend_rollup` itself may be incorrect, so `run_totals` must
        // confirm the loss.
        Ok(spend_excess.min(count_excess(&sql!("run_totals"), &sql!("run != 0")).await?))
    }

    /// Records the loss of `count` rows. Idempotent until [`Store::finish_loss_record`] is called.
    pub async fn record_loss(&self, count: u64) -> Result<(), StoreError> {
        let pending =
            state::get_integer_value(&self.get_shard_client().await?, PENDING_LOSS_KEY).await?;
        let second = pending.map_or_else(|| Id::now().to_micros() / 1_000_000, i64::from);
        self.put_state(PENDING_LOSS_KEY, &second.to_string()).await?;
        let loss =
            LossRow { noticed_at: second * 1_000_000, reason: LOSS_REASON.to_owned(), count };
        self.insert_losses(&[loss]).await
    }

    pub async fn finish_loss_record(&self) -> Result<(), StoreError> {
        match state::get_integer_value(&self.get_shard_client().await?, PENDING_LOSS_KEY).await? {
            Some(_) => self.put_state(PENDING_LOSS_KEY, "").await,
            None => Ok(()),
        }
    }
}
