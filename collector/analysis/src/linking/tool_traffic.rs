//! Matches a tool's MCP or plain HTTP traffic to the model's tool call that caused it.
//!
//! The traffic does not contain the call id, so it is matched to the outstanding calls by tool name
//! and arguments. A match provides the call's measured latency and error, and the tool's server
//! name.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use blackreel_protocol::generational_cache::GenerationalCache;
use blackreel_protocol::key_hasher::KeyHasher;
use blackreel_protocol::mcp::{self, McpMessageKind};
use blackreel_schemas::item::ToolOutcome;
use blackreel_schemas::recording::Termination;
use blackreel_schemas::rows::{ExchangeOutcome, ExchangeRow, LatencySource, ResultRow};
use blackreel_schemas::{Id, Recording};

use super::graph::LinkGraph;
use super::keys::LinkKeys;
use super::node::{GraphNode, NodeAttachment};
use crate::decode::DecodedExchange;

const CACHE_BYTES: usize = 4 << 20;
const MAX_METHOD_CHARS: usize = 64;

pub(crate) struct ToolTrafficMatcher {
    /// Keyed by the id of the calling exchange and the call's position.
    exchanges_by_call: GenerationalCache<(Id, u32), Vec<ToolExchange>>,
    /// Server names, keyed by the hash of launch, app and tool name.
    servers: GenerationalCache<u64, Arc<str>>,
}

/// The tool call that caused an exchange.
pub(crate) struct MatchedCall<A> {
    pub caller: Arc<GraphNode<A>>,
    /// The index into `caller.calls`.
    index: usize,
}

/// One exchange of a call's traffic.
struct ToolExchange {
    id: Id,
    ended_at: i64,
    /// `Unknown` unless an MCP server sent its final response.
    outcome: ToolOutcome,
    is_mcp: bool,
}

impl ToolTrafficMatcher {
    pub fn new() -> Self {
        Self {
            exchanges_by_call: GenerationalCache::with_max_bytes(CACHE_BYTES),
            servers: GenerationalCache::with_max_bytes(CACHE_BYTES),
        }
    }

    pub fn rotate_generations(&mut self) {
        self.exchanges_by_call.rotate_generations();
        self.servers.rotate_generations();
    }

    /// Returns the outstanding call that shares the most correlation keys with `exchange`.
    pub fn find_matching_call<A: NodeAttachment>(
        &self,
        graph: &LinkGraph<A>,
        exchange: &DecodedExchange,
        link_keys: &LinkKeys,
    ) -> Option<MatchedCall<A>> {
        let (id, request) = (exchange.recording.id, exchange.mcp.as_ref());
        let mut scores = HashMap::new();
        for (caller, index) in
            link_keys.correlation_keys.iter().flat_map(|&key| graph.find_outstanding_calls(key, id))
        {
            let is_same_group = link_keys
                .group
                .zip(caller.state.group)
                .is_none_or(|(request_group, caller_group)| request_group == caller_group);
            if is_same_group
                && request
                    .is_none_or(|request| request.matches_tool_name(&caller.calls[index].tool))
            {
                scores.entry((caller.id, index)).or_insert((caller, 0)).1 += 1;
            }
        }
        let best_match = scores.into_iter().max_by_key(|&((_, index), (caller, score))| {
            let call = &caller.calls[index];
            let has_call_id = request.and_then(mcp::McpRequest::get_call_id) == Some(&call.id);
            let is_pending =
                self.iter_traffic_before(caller.id, call.position, id).all(|tool_exchange| {
                    tool_exchange.is_mcp && tool_exchange.outcome == ToolOutcome::Unknown
                });
            (
                has_call_id,
                score,
                caller.ended_at <= id.to_micros(),
                is_pending,
                caller.id,
                Reverse(index),
            )
        });
        best_match.map(|((_, index), (caller, _))| MatchedCall { caller: caller.clone(), index })
    }

    /// Records the MCP server and timing of `exchange`, and adds latencies, outcomes and server
    /// names from earlier traffic to `row`.
    pub fn record_and_enrich<A>(
        &mut self,
        row: &mut ExchangeRow,
        exchange: &DecodedExchange,
        matched_call: Option<MatchedCall<A>>,
    ) {
        let mut outcome = ToolOutcome::Unknown;
        if let Some(request) = &exchange.mcp {
            let response = request.parse_response(&exchange.recording);
            set_mcp_fields(row, request, response.as_ref(), &exchange.recording);
            for tool in response.iter().flat_map(mcp::McpResponse::iter_tool_names) {
                self.register_server(row, tool);
                self.register_server(row, &format!("{}_{tool}", row.provider));
            }
            outcome = match &response {
                // The task continues asynchronously, so this duration is not the tool's latency.
                Some(response) if response.is_task() => return,
                _ if row.outcome != ExchangeOutcome::Ok => ToolOutcome::Failed,
                Some(response) if response.is_final() => ToolOutcome::Succeeded,
                _ => ToolOutcome::Unknown,
            };
        }
        if let Some(MatchedCall { caller, index }) = matched_call {
            let (call, is_mcp) = (&caller.calls[index], exchange.mcp.is_some());
            let tool_exchanges = self
                .exchanges_by_call
                .get_or_insert_default((caller.id, call.position), size_of::<ToolExchange>());
            tool_exchanges.push(ToolExchange {
                id: row.id,
                ended_at: row.get_end_micros(),
                outcome,
                is_mcp,
            });
            if is_mcp {
                self.register_server(row, &call.tool);
            }
        }
        row.results.iter_mut().for_each(|result| self.update_latency_and_outcome(result, row.id));
        for line in row.bill.iter_mut().filter(|line| line.is_tool && line.server.is_empty()) {
            let keys = [&*row.app, ""].map(|app| build_tool_key(row.launch, app, &line.key));
            let find_server = |key| {
                self.servers.get_and_promote(key, |name| name.len()).map(|name| (**name).into())
            };
            line.server = keys.iter().find_map(find_server).unwrap_or_default();
        }
    }

    fn register_server(&mut self, server_row: &ExchangeRow, tool: &str) {
        let (key, server) =
            (build_tool_key(server_row.launch, &server_row.app, tool), &server_row.provider);
        self.servers.insert(key, server.len(), (**server).into());
    }

    /// Updates `result` from the traffic of its call. Plain HTTP traffic may cover only part of the
    /// tool's duration, so a latency reported by the agent takes precedence over a plain HTTP
    /// measurement.
    fn update_latency_and_outcome(&self, result: &mut ResultRow, exchange_id: Id) {
        let (caller, position) = (result.caller, result.position);
        let traffic = || self.iter_traffic_before(caller, position, exchange_id);
        let start = traffic().map(|traffic| traffic.id.to_micros()).min();
        let Some((start, end)) = start.zip(traffic().map(|traffic| traffic.ended_at).max()) else {
            return;
        };
        let last_mcp_exchange =
            traffic().filter(|traffic| traffic.is_mcp).max_by_key(|traffic| traffic.id);
        if last_mcp_exchange.is_some() || result.latency_source != LatencySource::Reported {
            result.latency_micros = end.abs_diff(start);
            result.latency_source = LatencySource::Measured;
        }
        match last_mcp_exchange.map(|traffic| traffic.outcome) {
            Some(ToolOutcome::Unknown) | None => {}
            Some(_) if result.outcome == ToolOutcome::Failed => {}
            Some(outcome) => result.outcome = outcome,
        }
    }

    fn iter_traffic_before(
        &self,
        caller: Id,
        position: u32,
        id: Id,
    ) -> impl Iterator<Item = &ToolExchange> {
        self.exchanges_by_call
            .get_all(&(caller, position))
            .flatten()
            .filter(move |tool_exchange| tool_exchange.id < id)
    }
}

fn build_tool_key(launch: Id, app: &str, tool: &str) -> u64 {
    KeyHasher::new("tool").add_u64s([u128::from(launch) as u64]).add_text(app).add_text(tool).0
}

fn set_mcp_fields(
    row: &mut ExchangeRow,
    request: &mcp::McpRequest,
    response: Option<&mcp::McpResponse>,
    recording: &Recording,
) {
    let upstream = &recording.upstream;
    row.dialect = "mcp".to_owned();
    row.provider.clone_from(if upstream.provider.is_empty() {
        &upstream.name
    } else {
        &upstream.provider
    });
    row.method = request.method.chars().take(MAX_METHOD_CHARS).collect();
    if let Some(tool) = request.get_tool_name() {
        row.path = format!("{}: {tool}", row.provider);
    }
    (row.outcome, row.error) = match response.map(|response| response.error.clone()) {
        Some(Some(error)) => (ExchangeOutcome::Failed, error),
        Some(None) => (ExchangeOutcome::Ok, String::new()),
        // A client ends a listen request by closing the connection.
        None if request.kind == McpMessageKind::Listen && row.status < 400 => {
            (ExchangeOutcome::Ok, String::new())
        }
        None if recording.ending() == Termination::UpstreamAborted => {
            (ExchangeOutcome::Failed, format!("the server sent no response: {}", recording.failure))
        }
        None => return,
    };
}
