//! Migrates a database to the latest format.
//!
//! One process migrates while the others wait. A version is recorded only after its statements and
//! its backfill, which are both idempotent, so the next start resumes an interrupted migration.

mod lock;
mod policy;
pub mod statements;

use std::time::{Duration, Instant};

use clickhouse::Client;
use clickhouse::sql::Identifier;

use self::lock::MigrationLock;
use self::policy::FailureAction;
use self::statements::{LATEST_VERSION, Migration};
use crate::error::{UNKNOWN_DATABASE, UNKNOWN_TABLE, with_timeout};
use crate::write::reconcile::Reconciler;
use crate::write::rollup::RollupTable;
use crate::{DerivedIndex, StoreError, state};

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(50);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) async fn migrate_to_latest(client: &Client) -> Result<(), StoreError> {
    let mut progress = ProgressLogger(Instant::now());
    loop {
        if policy::list_pending_migrations(query_version(client).await?)?.is_empty() {
            return Ok(());
        }
        let Some(lock) = MigrationLock::try_acquire(client).await? else {
            progress
                .log_throttled(format_args!("waiting for another process to migrate the database"));
            tokio::time::sleep(LOCK_POLL_INTERVAL.mul_f64(1.0 + rand::random::<f64>())).await;
            continue;
        };
        if let Some(result) = lock.run_while_locked(apply_migrations(client)).await? {
            return result;
        }
    }
}

/// Returns the database's format version. Creates a missing database, and returns 0 for it.
async fn query_version(client: &Client) -> Result<u32, StoreError> {
    let query = client.query("SELECT max(version) FROM migrations");
    match with_timeout(query.fetch_one::<u32>()).await {
        Err(StoreError::Rejected {
            code: Some(code @ (UNKNOWN_TABLE | UNKNOWN_DATABASE)), ..
        }) => create_version_table(client, code == UNKNOWN_DATABASE).await.map(|()| 0),
        result => result,
    }
}

async fn create_version_table(client: &Client, needs_database: bool) -> Result<(), StoreError> {
    if let Some(database) = client.database().filter(|_| needs_database) {
        let create =
            client.clone().with_database("system").query("CREATE DATABASE IF NOT EXISTS ?");
        with_timeout(create.bind(Identifier(database)).execute()).await?;
    }
    let create = "CREATE TABLE IF NOT EXISTS migrations (version UInt32) ENGINE = ReplacingMergeTree ORDER BY version";
    with_timeout(client.query(create).execute()).await
}

async fn apply_migrations(client: &Client) -> Result<(), StoreError> {
    // The lock's previous holder may have finished.
    let initial_version = query_version(client).await?;
    let mut progress = ProgressLogger(Instant::now());
    for migration in policy::list_pending_migrations(initial_version)? {
        let Migration { version, statements, .. } = migration;
        if initial_version > 0 {
            tracing::info!("migrating the database to format {version}");
        }
        for (number, statement) in (1..).zip(statements) {
            if initial_version > 0 {
                let count = statements.len();
                progress
                    .log_throttled(format_args!("format {version}: statement {number} of {count}"));
            }
            execute_statement(client, statement).await?;
        }
        if policy::needs_backfill(migration, initial_version) {
            backfill_derived_tables(client, *version, &mut progress).await?;
        }
        with_timeout(client.query("INSERT INTO migrations SELECT ?").bind(version).execute())
            .await?;
    }
    if initial_version > 0 {
        tracing::info!("migrated the database to format {LATEST_VERSION}");
    }
    Ok(())
}

async fn execute_statement(client: &Client, statement: &str) -> Result<(), StoreError> {
    let query = client.query_raw(statement).with_setting("mutations_sync", "2");
    let execution = query.with_setting("allow_nondeterministic_mutations", "1").execute();
    let Err(error) = with_timeout(execution).await else { return Ok(()) };
    handle_failure(client, policy::classify_statement_error(statement, &error), error).await
}

async fn handle_failure(
    client: &Client,
    action: FailureAction,
    error: StoreError,
) -> Result<(), StoreError> {
    match action {
        FailureAction::LeaveMutationQueued => {
            tracing::warn!(
                "a migration's mutation is unfinished and continues in the background: {error}"
            );
            Ok(())
        }
        FailureAction::Ignore => Ok(()),
        FailureAction::MarkCorrupt(table) => state::mark_corrupt(client, table, &error).await,
        FailureAction::Abort => Err(error),
    }
}

async fn tolerate_corruption(
    client: &Client,
    result: Result<(), StoreError>,
) -> Result<(), StoreError> {
    let Err(error) = result else { return Ok(()) };
    handle_failure(client, policy::classify_error(&error), error).await
}

/// Inserts only the missing difference for each period, so it is idempotent.
async fn backfill_derived_tables(
    client: &Client,
    version: u32,
    progress: &mut ProgressLogger,
) -> Result<(), StoreError> {
    let reconciler = Reconciler::new(client.clone()).await?;
    for &table in RollupTable::ALL {
        let backfill = async {
            let checkpoint_key = policy::format_checkpoint_key(version, table);
            let last_finished_day = state::get_integer_value(client, &checkpoint_key).await?;
            let periods = reconciler.list_periods(table).await?;
            for (number, days) in policy::list_unfinished_periods(&periods, last_finished_day) {
                if !reconciler.is_consistent(table, days).await? {
                    reconciler.repair_period(table, days).await?;
                }
                let count = periods.len();
                if progress
                    .log_throttled(format!("format {version}: {table}, period {number} of {count}"))
                {
                    state::put_value(client, &checkpoint_key, &days.end().to_string()).await?;
                }
            }
            Ok(())
        };
        tolerate_corruption(client, backfill.await).await?;
    }
    for index in DerivedIndex::ALL {
        tolerate_corruption(client, index.add_missing_rows(client).await).await?;
    }
    Ok(())
}

/// A rate-limited progress logger, which stores the time of its last message.
struct ProgressLogger(Instant);

impl ProgressLogger {
    /// Logs `message` and returns true, unless less than `PROGRESS_INTERVAL` has elapsed since the
    /// last message.
    fn log_throttled(&mut self, message: impl std::fmt::Display) -> bool {
        let is_due = self.0.elapsed() >= PROGRESS_INTERVAL;
        if is_due {
            tracing::info!("{message}");
            self.0 = Instant::now();
        }
        is_due
    }
}
