//! Reads exchange rows.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use blackreel_protocol::context_column::{VERSION_MARKER, find_base_id};
use blackreel_schemas::Id;
use blackreel_schemas::linking::{BaseContexts, MAX_NODES_PER_KEY, StoredAncestors};
use blackreel_schemas::report::Exchange;
use blackreel_schemas::rows::{CallRow, ExchangeKind, ExchangeOutcome, ExchangeRow};
use bytes::Bytes;
use clickhouse::Row;
use serde::Deserialize;

use super::conversions::build_exchange;
use crate::sql::{
    Sql, build_id_condition, build_in_list, list_columns, list_columns_replacing, sql,
};
use crate::{Store, StoreError};

const BASE_PAGE_ROWS: usize = 2000;

/// The columns that linking reads, which exclude arguments, bill lines and findings.
#[derive(Row, Deserialize)]
struct LinkRow {
    run: Id,
    id: Id,
    sign: i8,
    version: i64,
    scope: Id,
    started_at: i64,
    kind: ExchangeKind,
    launch: Id,
    forked_from: Id,
    turn: u32,
    agent: String,
    model: String,
    status: u16,
    outcome: ExchangeOutcome,
    duration_micros: u64,
    #[serde(rename = "calls.id")]
    call_ids: Vec<String>,
    #[serde(rename = "calls.tool")]
    call_tools: Vec<String>,
    #[serde(rename = "calls.server")]
    call_server_flags: Vec<bool>,
    anchors: Vec<u64>,
    context: Bytes,
}

#[derive(Row, Deserialize)]
struct ContextRow {
    run: Id,
    id: Id,
    sign: i8,
    version: i64,
    context: Bytes,
}

impl Store {
    pub async fn get_exchange(&self, exchange: Id) -> Result<Exchange, StoreError> {
        let row = self.get_exchange_row(exchange).await?;
        let child_condition =
            sql!("run = {run} AND parent = {parent}", run = row.run, parent = row.id);
        let children = self.select_rows_where(&child_condition).await?;
        let results = children.iter().flat_map(|child| &child.results);
        Ok(build_exchange(&row, results.chain(&row.results)))
    }

    pub(super) async fn get_exchange_row(&self, exchange: Id) -> Result<ExchangeRow, StoreError> {
        let mut rows = self.select_rows_where(&build_id_condition(&[exchange])).await?;
        rows.pop().ok_or_else(|| {
            StoreError::NotFound(format!("exchange {exchange} was not found in the store"))
        })
    }

    /// The uncancelled rows that match `condition`, sorted by start time.
    pub(super) async fn select_rows_where(
        &self,
        condition: &Sql,
    ) -> Result<Vec<ExchangeRow>, StoreError> {
        // Reports do not need the linker's columns.
        let columns = list_columns_replacing::<ExchangeRow>(&[
            ("anchors", "emptyArrayUInt64()"),
            ("context", "''"),
        ]);
        self.select_current_rows(&columns, condition).await
    }

    pub async fn get_rows_by_id(&self, ids: &[Id]) -> Result<Vec<ExchangeRow>, StoreError> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        self.select_current_rows(&list_columns::<ExchangeRow>(), &build_id_condition(ids)).await
    }

    async fn select_current_rows(
        &self,
        columns: &Sql,
        condition: &Sql,
    ) -> Result<Vec<ExchangeRow>, StoreError> {
        let rows = self
            .select(&sql!(
                "SELECT {columns} FROM exchange_summaries WHERE {condition}",
                columns,
                condition
            ))
            .await?;
        Ok(drop_cancelled(rows, |row: &ExchangeRow| (row.id, row.version, row.sign)))
    }

    pub async fn find_stored_ids(&self, ids: &[Id]) -> Result<HashSet<Id>, StoreError> {
        if ids.is_empty() {
            return Ok(HashSet::new());
        }
        let sql = sql!(
            "SELECT id FROM exchange_summaries WHERE {condition} GROUP BY id HAVING sum(sign) > 0",
            condition = build_id_condition(ids)
        );
        Ok(self.select::<u128>(&sql).await?.into_iter().map(Id::from).collect())
    }

    /// The exchanges that have each of `keys` as an anchor, newest first.
    pub async fn find_by_anchor(&self, keys: &[u64]) -> Result<Vec<(u64, Id)>, StoreError> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let sql = sql!(
            "SELECT DISTINCT key, id FROM anchors WHERE key IN {keys}
            ORDER BY id DESC LIMIT {MAX_NODES_PER_KEY} BY key",
            MAX_NODES_PER_KEY,
            keys = build_in_list(keys.iter().copied())
        );
        self.select_pairs(&sql).await
    }

    /// Loads the link state of the exchanges that have one of `keys` as an anchor.
    pub async fn load_ancestors(&self, keys: &[u64]) -> Result<StoredAncestors, StoreError> {
        let ids: Vec<Id> = self.find_by_anchor(keys).await?.into_iter().map(|(_, id)| id).collect();
        if ids.is_empty() {
            return Ok(StoredAncestors::default());
        }
        let (columns, condition) = (list_columns::<LinkRow>(), build_id_condition(&ids));
        let rows = self
            .select(&sql!(
                "SELECT {columns} FROM exchange_summaries WHERE {condition}",
                columns,
                condition
            ))
            .await?;
        let rows = drop_cancelled(rows, |row: &LinkRow| (row.id, row.version, row.sign));
        let rows: Vec<ExchangeRow> = rows.into_iter().map(ExchangeRow::from).collect();
        if rows.is_empty() {
            return Ok(StoredAncestors::default());
        }
        let successors = sql!(
            "SELECT earlier, min(id) FROM (
                SELECT earlier, id FROM exchange_summaries
                ARRAY JOIN [
                    if(kind = 'model' AND link NOT IN ('inferred', 'inherited'), parent, 0), retry_of
                ] AS earlier
                WHERE run IN {runs} AND earlier IN {ids}
                GROUP BY earlier, id HAVING sum(sign) > 0
            ) GROUP BY earlier",
            runs = build_in_list(rows.iter().map(|row| row.run)),
            ids = build_in_list(ids),
        );
        let (successors, bases) =
            tokio::try_join!(self.select_pairs(&successors), self.read_bases(&rows))?;
        Ok(StoredAncestors { rows, bases, successors })
    }

    /// Reads the base `context` columns that the deltas in `rows` depend on, transitively.
    ///
    /// A base precedes its delta in the same run, so one backward scan finds a complete chain. The
    /// scan is paged and ends at the last base, because a named run may contain any number of other
    /// rows.
    pub async fn read_bases(&self, rows: &[ExchangeRow]) -> Result<BaseContexts, StoreError> {
        let loaded_ids: HashSet<Id> = rows.iter().map(|row| row.id).collect();
        let find_base_key = |run: Id, exchange: Id, column: &[u8]| {
            let base_id = find_base_id(column)?;
            (base_id < exchange && !loaded_ids.contains(&base_id)).then_some((run, base_id))
        };
        let mut pending: BTreeSet<(Id, Id)> =
            rows.iter().filter_map(|row| find_base_key(row.run, row.id, &row.context)).collect();
        let mut bases = BaseContexts::new();
        while !pending.is_empty() {
            let requested = pending.clone();
            let page = self.read_context_page(&requested).await?;
            let page_end = page.get(BASE_PAGE_ROWS - 1).map(|row| (row.run, row.id));
            let page = drop_cancelled(page, |row| (row.id, row.version, row.sign));
            for row in page.into_iter().rev() {
                if pending.remove(&(row.run, row.id)) {
                    pending.extend(find_base_key(row.run, row.id, &row.context));
                    bases.insert(row.id, row.context);
                }
            }
            // A requested row that is within the page's key range but absent from the page is not
            // stored.
            pending
                .retain(|key| !requested.contains(key) || page_end.is_some_and(|end| *key < end));
        }
        Ok(bases)
    }

    /// Reads backwards from the last of `keys`, each a run id and an exchange id. A format-1
    /// `context` contains a complete conversation and has no base, so its row is included only if
    /// it is in `keys`.
    async fn read_context_page(
        &self,
        keys: &BTreeSet<(Id, Id)>,
    ) -> Result<Vec<ContextRow>, StoreError> {
        let Some(&(last_run, last_id)) = keys.last() else { return Ok(Vec::new()) };
        let marker = format!("{:04x}", u16::from_be_bytes(VERSION_MARKER));
        let page = sql!(
            "SELECT {columns} FROM exchange_summaries
            WHERE run IN {runs} AND (run < {last_run} OR id <= {last_id})
                AND (startsWith(context, unhex({marker})) OR id IN {ids})
            ORDER BY run DESC, id DESC LIMIT {BASE_PAGE_ROWS} WITH TIES",
            BASE_PAGE_ROWS,
            columns = list_columns::<ContextRow>(),
            runs = build_in_list(keys.iter().map(|&(run, _)| run)),
            ids = build_in_list(keys.iter().map(|&(_, exchange)| exchange)),
            last_run,
            last_id,
            marker = Sql::quote_literal(&marker)
        );
        self.select(&page).await
    }
}

impl From<LinkRow> for ExchangeRow {
    fn from(row: LinkRow) -> Self {
        let calls = row.call_ids.into_iter().zip(row.call_tools).zip(row.call_server_flags);
        let calls = calls.map(|((id, tool), server)| CallRow {
            id,
            tool,
            server,
            arguments: String::new(),
        });
        Self {
            run: row.run,
            id: row.id,
            sign: row.sign,
            version: row.version,
            scope: row.scope,
            started_at: row.started_at,
            kind: row.kind,
            launch: row.launch,
            forked_from: row.forked_from,
            turn: row.turn,
            agent: row.agent,
            model: row.model,
            status: row.status,
            outcome: row.outcome,
            duration_micros: row.duration_micros,
            anchors: row.anchors,
            context: row.context,
            calls: calls.collect(),
            ..Self::default()
        }
    }
}

/// Drops cancelled rows, like `FINAL`, which would prevent ClickHouse from using its indexes.
/// `get_key` returns a row's id, version and sign. The result is in order of id.
fn drop_cancelled<T>(rows: Vec<T>, get_key: impl Fn(&T) -> (Id, i64, i8)) -> Vec<T> {
    let cancelling = rows.iter().map(&get_key).filter(|&(_, _, sign)| sign < 0);
    let cancelled: HashSet<_> = cancelling.map(|(id, version, _)| (id, version)).collect();
    let current = rows.into_iter().filter_map(|row| {
        let (id, version, _) = get_key(&row);
        (!cancelled.contains(&(id, version))).then_some((id, row))
    });
    BTreeMap::from_iter(current).into_values().collect()
}
