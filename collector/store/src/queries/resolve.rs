//! Resolves a user's selector to a run or a launch.

use std::fmt;
use std::ops::RangeInclusive;

use blackreel_protocol::key_hasher::KeyHasher;
use blackreel_schemas::Id;
use blackreel_schemas::report::RunOutcome;

use crate::sql::{Sql, build_id_condition, sql};
use crate::{Store, StoreError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunTarget {
    Run(Id),
    Launch(Id),
}

impl RunTarget {
    /// The SQL condition that selects the target's rows from any table with `run` and `launch`.
    pub(crate) fn to_sql_condition(self) -> Sql {
        match self {
            Self::Run(run) => sql!("run = {run}", run),
            Self::Launch(launch) => sql!("launch = {launch}", launch),
        }
    }
}

impl fmt::Display for RunTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run(run) => write!(f, "run {run}"),
            Self::Launch(launch) => write!(f, "launch {launch}"),
        }
    }
}

impl Store {
    /// `selector` is `last`, `last-failed`, a run name, a trace, response or request id, an
    /// exchange id, or the id or unique id prefix of a run or a launch.
    pub async fn resolve_selector(&self, selector: &str) -> Result<RunTarget, StoreError> {
        let target = match selector {
            "last" => self.find_latest_run(&[]).await?,
            // Excludes forks, so that `last-failed` selects the same run while fixes are tested on
            // its forks.
            "last-failed" => {
                let failed = sql!("outcome = '{outcome}'", outcome = RunOutcome::Failed.name());
                self.find_latest_run(&[failed, sql!("forked_from = 0")]).await?
            }
            _ => {
                match (self.resolve_exact_match(selector).await?, Id::parse_prefix_range(selector))
                {
                    (None, Some(ids)) if !selector.is_empty() => {
                        self.resolve_prefix(selector, ids).await?
                    }
                    (target, _) => target,
                }
            }
        };
        target.ok_or_else(|| {
            StoreError::NotFound(match selector {
                "last" => "no run has been recorded yet".to_owned(),
                "last-failed" => "no run has failed".to_owned(),
                _ => format!(
                    "no run has the id or name `{selector}`; `blackreel runs` lists the stored runs"
                ),
            })
        })
    }

    /// Like [`Store::resolve_selector`], but a launch resolves to its last run.
    pub async fn resolve_run(&self, selector: &str) -> Result<Id, StoreError> {
        match self.resolve_selector(selector).await? {
            RunTarget::Run(run) => Ok(run),
            target @ RunTarget::Launch(launch) => {
                let last = self.list_launch_runs(launch).await?.pop();
                last.ok_or_else(|| StoreError::NotFound(format!("{target} has no runs")))
            }
        }
    }

    /// Resolves a name or a complete id. A run's id is an exchange id, so it still resolves after
    /// the run is merged into another.
    pub async fn resolve_exact_match(
        &self,
        selector: &str,
    ) -> Result<Option<RunTarget>, StoreError> {
        if let Some(run) =
            self.find_run_of_latest_exchange(&Vec::from_iter(selector.parse().ok())).await?
        {
            return Ok(Some(run));
        }
        let anchor_matches = self
            .find_by_anchor(&[
                KeyHasher::hash_run_name(selector),
                KeyHasher::hash_external_id(selector),
            ])
            .await?;
        self.find_run_of_latest_exchange(
            &anchor_matches.into_iter().map(|(_, id)| id).collect::<Vec<_>>(),
        )
        .await
    }

    async fn find_run_of_latest_exchange(
        &self,
        exchanges: &[Id],
    ) -> Result<Option<RunTarget>, StoreError> {
        if exchanges.is_empty() {
            return Ok(None);
        }
        let runs = sql!(
            "SELECT run FROM exchange_summaries WHERE {condition} AND run != 0
            GROUP BY run, id HAVING sum(sign) > 0 ORDER BY id DESC LIMIT 1",
            condition = build_id_condition(exchanges)
        );
        Ok(self.select::<u128>(&runs).await?.pop().map(|run| RunTarget::Run(run.into())))
    }

    async fn resolve_prefix(
        &self,
        prefix: &str,
        ids: RangeInclusive<Id>,
    ) -> Result<Option<RunTarget>, StoreError> {
        let between = sql!("BETWEEN {first} AND {last}", first = *ids.start(), last = *ids.end());
        let runs = sql!(
            "SELECT run FROM run_totals WHERE run {between}
            GROUP BY run HAVING sum(exchanges) > 0 LIMIT 2",
            between
        );
        if let Some(run) = self.select_unique_id(prefix, &runs).await? {
            return Ok(Some(RunTarget::Run(run)));
        }
        let launches = sql!(
            "SELECT DISTINCT launch FROM exchange_summaries WHERE launch {between} AND launch != 0 LIMIT 2",
            between
        );
        Ok(self.select_unique_id(prefix, &launches).await?.map(RunTarget::Launch))
    }

    async fn select_unique_id(&self, prefix: &str, sql: &Sql) -> Result<Option<Id>, StoreError> {
        match self.select::<u128>(sql).await?[..] {
            [] => Ok(None),
            [unique_id] => Ok(Some(unique_id.into())),
            [first, second, ..] => Err(StoreError::AmbiguousPrefix {
                prefix: prefix.to_owned(),
                examples: [first.into(), second.into()],
            }),
        }
    }

    async fn find_latest_run(&self, conditions: &[Sql]) -> Result<Option<RunTarget>, StoreError> {
        let runs = self.query_newest_summaries(conditions, None, 1).await?;
        Ok(runs.first().map(|run| RunTarget::Run(run.id)))
    }

    /// A launch's runs, sorted by the time of their last exchange.
    pub async fn list_launch_runs(&self, launch: Id) -> Result<Vec<Id>, StoreError> {
        let runs = sql!(
            "SELECT run FROM exchange_summaries WHERE launch = {launch} AND run != 0
            GROUP BY run HAVING sum(sign) > 0 ORDER BY max(id)",
            launch
        );
        Ok(self.select::<u128>(&runs).await?.into_iter().map(Id::from).collect())
    }
}
