//! Starts batches, and inserts the rows that belong to no batch: losses and run events.

use blackreel_schemas::Id;
use blackreel_schemas::rows::{EventRow, LossRow};
use clickhouse::{RowOwned, RowWrite};

use crate::sql::{list_columns, sql};
use crate::write::indexes::update_run_outcomes;
use crate::write::rollup::RollupTable;
use crate::{BatchStatements, Store, StoreError};

impl Store {
    pub async fn prepare_statements(&self, batch: Id) -> Result<BatchStatements, StoreError> {
        let statements = BatchStatements::new(self.get_shard_client().await?, batch.to_string());
        Ok(statements.with_read_client(self.get_read_client().await?))
    }

    pub async fn insert_losses(&self, rows: &[LossRow]) -> Result<(), StoreError> {
        self.insert_idempotent("losses", rows).await
    }

    pub async fn insert_events(&self, rows: &[EventRow]) -> Result<(), StoreError> {
        self.insert_idempotent("run_events", rows).await?;
        let runs: Vec<Id> = rows.iter().filter_map(|row| row.run.to_option()).collect();
        if runs.is_empty() {
            return Ok(());
        }
        let table = RollupTable::Runs.name();
        match update_run_outcomes(&self.get_shard_client().await?, &runs).await {
            Err(error) if error.is_table_corruption(table) => {
                self.mark_corrupt(table, &error).await
            }
            result => result,
        }
    }

    /// For each `(from, to)` pair in `moves`, copies the exits and marks of run `from` to run `to`.
    pub async fn copy_events(&self, moves: &[(Id, Id)]) -> Result<(), StoreError> {
        let columns = list_columns::<EventRow>();
        for &(from, to) in moves {
            let rows =
                sql!("SELECT {columns} FROM run_events WHERE run = {run}", columns, run = from);
            let rows = self.select::<EventRow>(&rows).await?.into_iter();
            self.insert_events(&rows.map(|row| EventRow { run: to, ..row }).collect::<Vec<_>>())
                .await?;
        }
        Ok(())
    }

    /// Inserts `rows` into `table`, which must merge duplicate rows so that a retry is idempotent.
    async fn insert_idempotent<T: RowOwned + RowWrite>(
        &self,
        table: &str,
        rows: &[T],
    ) -> Result<(), StoreError> {
        if rows.is_empty() {
            return Ok(());
        }
        let token = Id::now().to_string();
        BatchStatements::new(self.get_shard_client().await?, token.clone())
            .insert(table, rows, &token)
            .await
    }
}
