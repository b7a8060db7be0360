//! Runs queries and decodes their rows.

use blackreel_schemas::Id;
use clickhouse::query::Query;
use clickhouse::{Row, RowOwned, RowRead};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::error::with_timeout;
use crate::sql::Sql;
use crate::{Store, StoreError};

impl Store {
    /// Runs `sql` on all shards.
    pub(crate) async fn select<T: RowOwned + RowRead>(
        &self,
        sql: &Sql,
    ) -> Result<Vec<T>, StoreError> {
        with_timeout(self.prepare_query(sql).await?.fetch_all()).await
    }

    /// Decodes through a struct, because the client supports tuples of its built-in types only.
    pub(crate) async fn select_pairs<A: DeserializeOwned + 'static>(
        &self,
        sql: &Sql,
    ) -> Result<Vec<(A, Id)>, StoreError> {
        #[derive(Row, Deserialize)]
        struct Pair<A> {
            first: A,
            id: Id,
        }
        Ok(self
            .select::<Pair<A>>(sql)
            .await?
            .into_iter()
            .map(|pair| (pair.first, pair.id))
            .collect())
    }

    pub(crate) async fn prepare_query(&self, sql: &Sql) -> Result<Query, StoreError> {
        Ok(sql.to_query(&self.get_read_client().await?))
    }

    /// Like [`Store::select`], on this process's shard only.
    pub(crate) async fn select_local<T: RowOwned + RowRead>(
        &self,
        sql: &Sql,
    ) -> Result<Vec<T>, StoreError> {
        with_timeout(sql.to_query(&self.get_shard_client().await?).fetch_all()).await
    }

    /// Passes each row to `consume_row`, and cancels the query when `consume_row` returns false.
    /// `STATEMENT_TIMEOUT` applies to each row.
    pub(super) async fn stream_rows<T: RowOwned + RowRead>(
        &self,
        sql: &Sql,
        mut consume_row: impl FnMut(T) -> bool,
    ) -> Result<(), StoreError> {
        // Each server thread buffers a block, and the client consumes one block at a time.
        let query = self.prepare_query(sql).await?.with_setting("max_threads", "1");
        let mut cursor = query.fetch::<T>()?;
        while with_timeout(cursor.next()).await?.is_some_and(&mut consume_row) {}
        Ok(())
    }
}
