//! Full-text search over runs.

use std::collections::HashMap;

use blackreel_protocol::search_terms::SearchTerms;
use blackreel_schemas::Id;
use blackreel_schemas::report::{RunFilter, SearchHit};

use super::runs::{DEFAULT_LIMIT, build_run_conditions};
use crate::sql::{Sql, build_id_condition, build_in_list, sql};
use crate::{Store, StoreError};

/// The initial and the maximum number of matching runs that are checked against the other filters
/// per query.
const INITIAL_BATCH_SIZE: usize = 500;
const MAX_BATCH_SIZE: usize = 8000;
/// ClickHouse's limit on search tokens per query.
const MAX_SEARCH_TERMS: usize = 64;

impl Store {
    /// The runs in which one step has every word of `text`, newest first.
    pub async fn search_runs(
        &self,
        text: &str,
        filter: &RunFilter,
    ) -> Result<Vec<SearchHit>, StoreError> {
        let words = SearchTerms::from_text(text).text;
        let words: String = words.split_inclusive(' ').take(MAX_SEARCH_TERMS).collect();
        let limit = filter.limit.unwrap_or(DEFAULT_LIMIT) as usize;
        let since = filter.since.map_or(Id::NONE, Id::min_for_timestamp);
        let mut before = filter.before.or(filter.until.map(Id::min_for_timestamp));
        let (mut hits, mut batch_size) = (Vec::<SearchHit>::new(), INITIAL_BATCH_SIZE);
        while !words.is_empty() && hits.len() < limit {
            let sql = sql!(
                "SELECT scope, id FROM words
                WHERE hasAllTokens(words, {words}) AND scope >= {since} AND scope < {before}
                ORDER BY scope DESC, id LIMIT 1 BY scope LIMIT {batch_size}",
                batch_size,
                words = Sql::bind(&words),
                since,
                before = before.unwrap_or(Id::from(u128::MAX))
            );
            let rows = self.select::<(u128, u128)>(&sql).await?;
            let Some(&(oldest, _)) = rows.last() else { break };
            let exchanges: Vec<Id> = rows.iter().map(|&(_, exchange)| exchange.into()).collect();
            for hit in self.build_hits(&exchanges, filter).await? {
                if hits.iter().all(|existing_hit| existing_hit.run.id != hit.run.id) {
                    hits.push(hit);
                }
            }
            if rows.len() < batch_size {
                break;
            }
            (before, batch_size) = (Some(oldest.into()), MAX_BATCH_SIZE.min(4 * batch_size));
        }
        hits.truncate(limit);
        Ok(hits)
    }

    /// Builds a hit for each run of `exchanges` that matches `filter`. A scope is the run id at
    /// insertion time, so each exchange's current run is read from its row.
    async fn build_hits(
        &self,
        exchanges: &[Id],
        filter: &RunFilter,
    ) -> Result<Vec<SearchHit>, StoreError> {
        let runs = sql!(
            "SELECT run, id FROM exchange_summaries WHERE {condition}
            GROUP BY run, id HAVING sum(sign) > 0 ORDER BY id DESC",
            condition = build_id_condition(exchanges)
        );
        let first_exchange_by_run: HashMap<Id, Id> =
            self.select_pairs(&runs).await?.into_iter().collect();
        let mut conditions = build_run_conditions(filter);
        conditions.push(sql!(
            "run IN {runs}",
            runs = build_in_list(first_exchange_by_run.keys().copied().chain([Id::NONE]))
        ));
        conditions.extend(filter.launch.map(|launch| sql!("launch = {launch}", launch)));
        let runs = self.query_summaries(&conditions, filter.limit.unwrap_or(DEFAULT_LIMIT)).await?;
        Ok(runs
            .into_iter()
            .map(|run| SearchHit { exchange: first_exchange_by_run[&run.id], run })
            .collect())
    }
}
