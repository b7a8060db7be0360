//! Tracks which of the app's tools may run, and supplies recorded results to wrapped tools.

use std::collections::BTreeSet;

use blackreel_protocol::item::CallExt;
use blackreel_protocol::json::{canonicalize, is_superset_of};
use blackreel_protocol::mcp;
use blackreel_schemas::item::{ToolCallItem, ToolResult};
use serde_json::Value;

use super::ReplayError;
use super::cassette_index::CassetteIndex;

/// The tool name that allows every tool.
pub const ALL_TOOLS: &str = "all";

#[derive(Default)]
pub(super) struct ToolPermissions {
    /// Tools that may run, and wrapped tools, which do not run.
    allowed: BTreeSet<String>,
    /// Calls served to the app whose results have not been requested yet.
    pending_calls: Vec<PendingToolCall>,
    /// The MCP servers that the app is known to reach through the replay.
    connected_servers: BTreeSet<String>,
    /// The step and tool of each call that was served without permission because its MCP server is
    /// replayed. These calls must never be forwarded to the real server.
    replay_only_calls: Vec<(usize, String)>,
}

struct PendingToolCall {
    step: usize,
    position: usize,
    name: String,
    arguments: Value,
}

impl ToolPermissions {
    pub fn new(allowed: Vec<String>) -> Self {
        Self { allowed: allowed.into_iter().collect(), ..Self::default() }
    }

    pub fn allow(&mut self, names: impl IntoIterator<Item = String>) {
        self.allowed.extend(names);
    }

    /// A wrapped tool needs no permission. A wrapped tool named `all` does not allow other tools.
    pub fn register_wrapped(&mut self, names: &[String]) {
        self.allow(names.iter().map(|name| format_wrapped_key(name)));
    }

    pub fn find_disallowed<'a>(
        &self,
        calls: impl Iterator<Item = &'a ToolCallItem>,
    ) -> Vec<String> {
        let is_allowed = |name: &str| {
            [ALL_TOOLS, name, &format_wrapped_key(name)]
                .iter()
                .any(|each| self.allowed.contains(*each))
        };
        let names = calls.map(|call| &call.name).filter(|name| !is_allowed(name));
        names.collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }

    pub fn register_server(&mut self, server: String) {
        self.connected_servers.insert(server);
    }

    /// Registers the calls of `step` as served. Fails if a tool would then run without permission.
    pub fn authorize_calls(
        &mut self,
        index: &CassetteIndex,
        step: usize,
    ) -> Result<(), ReplayError> {
        let disallowed = self.find_disallowed(index.iter_client_calls(step));
        let calls = index.iter_client_calls(step).filter(|call| disallowed.contains(&call.name));
        let (replayed_calls, live_calls): (Vec<_>, Vec<_>) = calls.partition(|call| {
            index
                .find_mcp_server(step, call)
                .is_some_and(|server| self.connected_servers.contains(server))
        });
        if !live_calls.is_empty() {
            let are_mcp = live_calls.iter().all(|call| index.find_mcp_server(step, call).is_some());
            let (step, tools) = (step + 1, self.find_disallowed(live_calls.into_iter()));
            return Err(match are_mcp {
                true => ReplayError::NotConnected { step, tools },
                false => ReplayError::NoConsent { step, tools },
            });
        }
        let completed_calls = replayed_calls.into_iter().filter(|_| index.replies[step].finished);
        self.replay_only_calls.extend(completed_calls.map(|call| (step, call.name.clone())));
        self.pending_calls.extend(index.iter_client_calls(step).enumerate().map(
            |(position, call)| {
                let arguments = canonicalize(call.parse_arguments());
                PendingToolCall { step, position, name: call.name.clone(), arguments }
            },
        ));
        Ok(())
    }

    pub fn take_replay_only_call(&mut self, request: &mcp::McpRequest) -> Option<(usize, String)> {
        let position =
            self.replay_only_calls.iter().position(|(_, tool)| request.matches_tool_name(tool))?;
        Some(self.replay_only_calls.remove(position))
    }

    /// Removes the earliest pending call that matches `name` and `live_arguments`, and returns its recorded
    /// result.
    pub fn take_result(
        &mut self,
        index: &mut CassetteIndex,
        name: &str,
        live_arguments: &Value,
    ) -> Option<ToolResult> {
        let live_arguments =
            index.normalizer.mask_secrets(live_arguments.to_string().as_bytes()).into_owned();
        let live_arguments = canonicalize(serde_json::from_slice(&live_arguments).ok()?);
        let mut take = |matches_arguments: &dyn Fn(&Value) -> bool| loop {
            let is_match =
                |call: &PendingToolCall| call.name == name && matches_arguments(&call.arguments);
            let call = self.pending_calls.remove(self.pending_calls.iter().position(is_match)?);
            // A call in a truncated stream has no result, but its retry does.
            let results = index.find_results(call.step).map(|(_, results)| results);
            if let Some(result) = results.and_then(|mut each| each.swap_remove(call.position)) {
                return Some(result);
            }
        };
        take(&|arguments| *arguments == live_arguments)
            .or_else(|| take(&|arguments| is_superset_of(&live_arguments, arguments)))
    }
}

fn format_wrapped_key(name: &str) -> String {
    format!("wrapped {name}")
}
