//! Finds the MCP exchanges that belong to no run but are needed to replay one.

use std::time::Duration;

use blackreel_protocol::cassette::Cassette;
use blackreel_protocol::{RecordingExt, mcp};
use blackreel_schemas::Id;
use blackreel_schemas::spool_entry::SpoolEntry;

use crate::sql::sql;
use crate::{RunTarget, Store, StoreError};

/// The SQL condition for an MCP handshake or list request, which any number of runs may share.
pub(crate) const IS_MCP_DISCOVERY: &str = "(run = 0 AND dialect = 'mcp'
    AND (method IN ('initialize', 'server/discover') OR method LIKE '%/list'))";

impl Store {
    /// The latest handshakes and list requests for a run's MCP servers, regardless of their age.
    pub(super) async fn list_discovery_exchanges(
        &self,
        target: RunTarget,
    ) -> Result<Vec<Id>, StoreError> {
        let RunTarget::Run(_) = target else { return Ok(Vec::new()) };
        let select_from_run = |column: &'static str| {
            sql!(
                "(SELECT {column} FROM exchange_summaries WHERE {condition})",
                column,
                condition = target.to_sql_condition()
            )
        };
        let sql = sql!(
            "SELECT max(id) FROM (
                SELECT id, upstream, path, method FROM exchange_summaries
                WHERE {IS_MCP_DISCOVERY} AND id <= {last} AND outcome = 'ok' AND scope != 0
                    AND launch IN {launches} AND (launch != 0 OR provider IN {servers})
                GROUP BY id, upstream, path, method HAVING sum(sign) > 0
            ) GROUP BY upstream, path, method",
            IS_MCP_DISCOVERY,
            last = select_from_run("max(id)"),
            launches = select_from_run("launch"),
            servers = select_from_run("arrayJoin(arrayPushBack(bill.server, toString(provider)))")
        );
        Ok(self.select::<u128>(&sql).await?.into_iter().map(Id::from).collect())
    }

    /// Finds the app's responses to requests that MCP servers sent during the cassette's calls.
    /// Without a launch or a run name, only the request id associates a response with a run.
    pub(super) async fn find_unlinked_client_responses(
        &self,
        cassette: &Cassette,
    ) -> Result<Vec<SpoolEntry>, StoreError> {
        let mut responses = Vec::new();
        for call in cassette.iter_partial_recordings().filter(|recording| recording.may_be_mcp()) {
            let request_ids: Vec<_> = mcp::list_server_request_ids(&call.response.body).collect();
            if request_ids.is_empty() {
                continue;
            }
            let end = Id::min_for_timestamp(
                call.id.to_timestamp() + Duration::from_micros(call.duration_micros),
            );
            let sql = sql!(
                "SELECT id FROM exchange_summaries WHERE run = 0 AND id BETWEEN {start} AND {end}
                    AND dialect = 'mcp' AND method = 'POST' AND scope != 0
                GROUP BY id HAVING sum(sign) > 0",
                start = call.id,
                end
            );
            for exchange in self.select::<u128>(&sql).await?.into_iter().map(Id::from) {
                let response = self.get_recording(exchange).await?;
                let [response_session, call_session] = [&response, call]
                    .map(|candidate| candidate.request.get_header(mcp::SESSION_HEADER));
                let matches_request_id =
                    |candidate: mcp::McpRequest| request_ids.contains(&candidate.message["id"]);
                if (response_session, &response.target) == (call_session, &call.target)
                    && mcp::McpRequest::from_recording(&response).is_some_and(matches_request_id)
                    && cassette.iter_partial_recordings().all(|recording| recording.id != exchange)
                {
                    responses.push(response.into());
                }
            }
        }
        Ok(responses)
    }
}
