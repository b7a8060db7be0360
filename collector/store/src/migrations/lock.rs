//! A lease that lets one process migrate a database, on whichever machine it runs.
//!
//! A process inserts its claim and then reads all claims. If two claims overlap, at least one
//! process detects the conflict and releases its claim. If the holder is killed, its claim is not
//! renewed and expires.

use std::time::Duration;

use clickhouse::Client;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::StoreError;
use crate::error::with_timeout;
use crate::sql::sql;

const LEASE_DURATION: Duration = Duration::from_secs(5);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct MigrationLock {
    client: Client,
    holder: u64,
    /// The local lease deadline, which is no later than the expiry time stored on the server.
    expires_at: Instant,
}

impl MigrationLock {
    pub async fn try_acquire(client: &Client) -> Result<Option<Self>, StoreError> {
        let create = "CREATE TABLE IF NOT EXISTS migration_locks
            (holder UInt64, expires_at DateTime64(3), is_released Bool) ENGINE = Memory";
        with_timeout(client.query(create).execute()).await?;
        let mut lock =
            Self { client: client.clone(), holder: rand::random(), expires_at: Instant::now() };
        if lock.has_conflicting_claim().await? {
            return Ok(None);
        }
        Ok(lock.acquire_or_renew_lease().await?.then_some(lock))
    }

    /// Runs `work` and releases the lock. Cancels `work` and returns `None` if another process
    /// acquires the lease.
    pub async fn run_while_locked<T>(
        self,
        work: impl Future<Output = T>,
    ) -> Result<Option<T>, StoreError> {
        // Renewal runs in a separate task, so that `work` cannot delay it. Dropping `renewal`
        // cancels the task.
        let mut renewal = JoinSet::new();
        renewal.spawn(self.clone().renew_until_lost());
        let output = tokio::select! {
            biased;
            Some(Ok(result)) = renewal.join_next() => result.map(|()| None)?,
            output = work => Some(output),
        };
        drop(renewal);
        // If the release fails, the claim expires.
        self.insert_claim(true).await.ok();
        Ok(output)
    }

    async fn renew_until_lost(mut self) -> Result<(), StoreError> {
        loop {
            sleep(RENEWAL_INTERVAL).await;
            if !self.acquire_or_renew_lease().await? {
                return Ok(());
            }
        }
    }

    /// Acquires or renews the lease. Returns false if the lease had expired and another process has
    /// a claim.
    async fn acquire_or_renew_lease(&mut self) -> Result<bool, StoreError> {
        let next_expiry = Instant::now() + LEASE_DURATION;
        self.insert_claim(false).await?;
        let has_expired = std::mem::replace(&mut self.expires_at, next_expiry) <= Instant::now();
        if has_expired && self.has_conflicting_claim().await? {
            return self.insert_claim(true).await.map(|()| false);
        }
        Ok(true)
    }

    async fn insert_claim(&self, is_released: bool) -> Result<(), StoreError> {
        let insert = sql!(
            "INSERT INTO migration_locks SELECT {holder}, now64(3) + INTERVAL {seconds} SECOND, {is_released}",
            is_released,
            holder = self.holder,
            seconds = LEASE_DURATION.as_secs()
        );
        with_timeout(insert.to_query(&self.client).execute()).await
    }

    async fn has_conflicting_claim(&self) -> Result<bool, StoreError> {
        let sql = sql!(
            "SELECT holder FROM migration_locks WHERE holder != {holder}
            GROUP BY holder HAVING max(expires_at) > now64(3) AND NOT max(is_released)",
            holder = self.holder
        );
        Ok(!with_timeout(sql.to_query(&self.client).fetch_all::<u64>()).await?.is_empty())
    }
}
