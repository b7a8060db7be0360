//! Finds corrupt derived tables.

use std::collections::BTreeMap;

use blackreel_store::write::rollup::RollupTable;
use blackreel_store::{
    DerivedIndex, EXCHANGE_TABLE, REBUILDABLE_TABLES, Reconciler, STATE_TABLE, Store, StoreError,
};
use futures_util::future::BoxFuture;

use super::grace_period::IN_FLIGHT_GRACE_PERIOD;

/// Maps the name of each corrupt table to a description of the corruption.
pub type TableCorruption = BTreeMap<String, String>;

/// Marks each corrupt table, so that reports show a notice, and unmarks the other tables.
pub fn verify_derived_tables(store: &Store) -> BoxFuture<'_, Result<TableCorruption, StoreError>> {
    Box::pin(async move {
        let mut corruption = TableCorruption::new();
        for table in REBUILDABLE_TABLES.into_iter().chain([EXCHANGE_TABLE]) {
            let parts = store.find_corrupt_parts(table).await;
            let describe = |parts: Vec<String>| {
                (!parts.is_empty()).then(|| format!("corrupt parts: {}", parts.join(", ")))
            };
            record_check(&mut corruption, table, parts.map(describe))?;
        }
        // Rollups and indexes are compared with the exchange rows, so those rows must be readable.
        let is_compared =
            !corruption.contains_key(EXCHANGE_TABLE) && !corruption.contains_key(STATE_TABLE);
        if is_compared {
            compare_tables(store, &mut corruption).await?;
        }
        for table in store.list_tables_with_detached_parts().await? {
            corruption.entry(table).or_insert_with(|| "ClickHouse has detached a part".to_owned());
        }
        if is_compared {
            store.clear_corruption_marks(|table| !corruption.contains_key(table)).await?;
        }
        for table in corruption.keys() {
            store.put_corruption_mark(table).await?;
        }
        Ok(corruption)
    })
}

async fn compare_tables(store: &Store, corruption: &mut TableCorruption) -> Result<(), StoreError> {
    // `Store::verify_recordings` reports a corrupt recording.
    match count_recordings_without_one_row(store).await {
        Ok(0) | Err(StoreError::Corrupt(_)) => {}
        Ok(count) => {
            let problem = format!("{count} recordings do not have exactly one exchange row");
            corruption.insert(EXCHANGE_TABLE.to_owned(), problem);
        }
        Err(error) => return Err(error),
    }
    let reconciler = store.create_reconciler().await?;
    for &table in RollupTable::ALL {
        let describe = |has_mismatch: bool| {
            has_mismatch.then(|| "the rollup sums differ from the exchange rows".to_owned())
        };
        record_check(
            corruption,
            table.name(),
            has_incorrect_sums(&reconciler, table).await.map(describe),
        )?;
    }
    let describe = |is_incomplete: bool| {
        is_incomplete.then(|| "the index lacks rows for stored exchanges".to_owned())
    };
    let started_at_micros = blackreel_schemas::Id::now().to_micros();
    for index in DerivedIndex::ALL {
        let mut is_incomplete = store.has_missing_rows(index, started_at_micros).await;
        if matches!(is_incomplete, Ok(true)) {
            tokio::time::sleep(IN_FLIGHT_GRACE_PERIOD).await;
            is_incomplete = store.has_missing_rows(index, started_at_micros).await;
        }
        record_check(corruption, index.get_table(), is_incomplete.map(describe))?;
    }
    match store.has_missing_words().await {
        // The checksum check has already reported `words` if that table is the corrupt one.
        Err(error) if error.is_corruption() => Ok(()),
        result => record_check(corruption, "words", result.map(describe)),
    }
}

async fn has_incorrect_sums(
    reconciler: &Reconciler,
    table: RollupTable,
) -> Result<bool, StoreError> {
    const MAX_ATTEMPTS: usize = 3;
    'periods: for days in reconciler.list_periods(table).await? {
        for attempt in 1..=MAX_ATTEMPTS {
            if reconciler.is_consistent(table, &days).await? {
                continue 'periods;
            }
            if attempt < MAX_ATTEMPTS {
                tokio::time::sleep(IN_FLIGHT_GRACE_PERIOD / 2).await;
            }
        }
        return Ok(true);
    }
    Ok(false)
}

async fn count_recordings_without_one_row(store: &Store) -> Result<usize, StoreError> {
    let first = store.find_recordings_without_one_row().await?;
    if first.is_empty() {
        return Ok(0);
    }
    tokio::time::sleep(IN_FLIGHT_GRACE_PERIOD).await;
    let second = store.find_recordings_without_one_row().await?;
    Ok(second.keys().filter(|id| first.contains_key(id)).count())
}

fn record_check(
    corruption: &mut TableCorruption,
    table: &str,
    result: Result<Option<String>, StoreError>,
) -> Result<(), StoreError> {
    let problem = match result {
        Err(error) if error.is_table_corruption(table) => {
            Some(format!("reading {table} failed with a corruption error"))
        }
        problem => problem?,
    };
    if let Some(problem) = problem {
        corruption.entry(table.to_owned()).or_insert(problem);
    }
    Ok(())
}
