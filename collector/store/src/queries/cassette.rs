//! Loads a run or a launch as a cassette.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use blackreel_protocol::cassette::Cassette;
use blackreel_schemas::spool_entry::SpoolEntry;
use blackreel_schemas::{Id, Recording};
use clickhouse::Row;
use serde::Deserialize;

use crate::sql::sql;
use crate::{RunTarget, Store, StoreError, run_blocking};

/// The maximum time by which a side call may precede the run that it belongs to.
const MAX_LEAD_TIME: Duration = Duration::from_secs(300);

impl Store {
    /// Loads the cassette for `selector`; see [`Store::resolve_selector`]. `last` and `last-failed`
    /// select the entire launch if it was a script, because running the script again sends the
    /// requests of all its runs.
    pub async fn load_cassette(&self, selector: &str) -> Result<Cassette, StoreError> {
        let mut target = self.resolve_selector(selector).await?;
        let mut events = self.list_events(target).await?;
        let script_launch = events.iter().rev().find_map(|event| match event {
            SpoolEntry::Exit(exit) if !exit.interrupted => Some(RunTarget::Launch(exit.launch)),
            _ => None,
        });
        if let Some(launch) = script_launch.filter(|_| matches!(selector, "last" | "last-failed")) {
            target = launch;
            events = self.list_events(launch).await?;
        }
        self.build_cassette(target, events).await
    }

    async fn build_cassette(
        &self,
        target: RunTarget,
        events: Vec<SpoolEntry>,
    ) -> Result<Cassette, StoreError> {
        let mut related_recordings = Vec::new();
        let mut related_ids: BTreeSet<Id> =
            self.list_side_calls(target).await?.into_iter().collect();
        related_ids.extend(self.list_discovery_exchanges(target).await?);
        for exchange in related_ids {
            // An expired side call must not prevent loading the run.
            match self.get_recording(exchange).await {
                Err(StoreError::NotFound(_)) => {}
                result => related_recordings.push(result),
            }
        }
        let mut cassette = assemble_cassette(
            self.load_recordings(target).await?.chain(related_recordings),
            events,
        )
        .await?;
        let client_responses = self.find_unlinked_client_responses(&cassette).await?;
        if !client_responses.is_empty() {
            cassette = Cassette::new(cassette.iter_entries().chain(client_responses));
        }
        cassette.assign_turns(&self.query_turns(target).await?);
        Ok(cassette)
    }

    /// The run and the turn of each exchange that is in a run.
    async fn query_turns(&self, target: RunTarget) -> Result<HashMap<Id, (Id, u32)>, StoreError> {
        #[derive(Row, Deserialize)]
        struct TurnRow {
            id: Id,
            run: Id,
            turn: u32,
        }
        let sql = sql!(
            "SELECT id, run, turn FROM exchange_summaries WHERE {condition} AND run != 0
            GROUP BY id, run, turn HAVING sum(sign) > 0",
            condition = target.to_sql_condition()
        );
        let rows = self.select::<TurnRow>(&sql).await?.into_iter();
        Ok(rows.map(|TurnRow { id, run, turn }| (id, (run, turn))).collect())
    }

    /// Lists the side calls, such as token counts, that have the run's name or launch but belong to
    /// no run, because they preceded its first exchange or were concurrent with it.
    pub(crate) async fn list_side_calls(&self, target: RunTarget) -> Result<Vec<Id>, StoreError> {
        let RunTarget::Run(run) = target else { return Ok(Vec::new()) };
        let earliest = Id::min_for_timestamp(run.to_timestamp() - MAX_LEAD_TIME);
        let select_from_run = |column: &'static str| {
            sql!(
                "(SELECT {column} FROM exchange_summaries WHERE {condition})",
                column,
                condition = target.to_sql_condition()
            )
        };
        let sql = sql!(
            "SELECT id FROM exchange_summaries
            WHERE run = 0 AND id >= {earliest} AND id <= {last} AND if(run_name != '',
                run_name IN {names}, launch != 0 AND launch IN {launches} AND kind IN ('side', 'tool'))
            GROUP BY id HAVING sum(sign) > 0",
            earliest,
            last = select_from_run("max(id)"),
            names = select_from_run("run_name"),
            launches = select_from_run("launch"),
        );
        Ok(self.select::<u128>(&sql).await?.into_iter().map(Id::from).collect())
    }
}

pub async fn assemble_cassette(
    recordings: impl Iterator<Item = Result<Recording, StoreError>> + Send + 'static,
    events: Vec<SpoolEntry>,
) -> Result<Cassette, StoreError> {
    run_blocking(move || {
        let mut first_error = None;
        let valid_recordings =
            recordings.map_while(|result| result.map_err(|error| first_error = Some(error)).ok());
        let cassette = Cassette::new(valid_recordings.map(SpoolEntry::from).chain(events));
        first_error.map_or(Ok(cassette), Err)
    })
    .await
}
