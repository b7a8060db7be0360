//! The link keys of an exchange: keys for looking up its parent, and keys under which later
//! requests can look up the exchange.

use std::sync::Arc;

use blackreel_protocol::anchor::{ContentHash, hash_by_role};
use blackreel_protocol::dialect::Operation;
use blackreel_protocol::item::CallExt;
use blackreel_protocol::key_hasher::{self, KeyHasher};
use blackreel_schemas::item::Role;
use blackreel_schemas::rows::LinkMethod;
use blackreel_schemas::{Id, Recording};

use super::correlation_keys::CorrelationKeyBuilder;
use crate::decode::item_summary::{ItemKind, ItemSummary};
use crate::decode::{DecodedExchange, ParsedPayload};

/// Headers that contain an agent's session id, and the id of a sub-agent in that session.
const SESSION_HEADERS: &[&str] =
    &["x-claude-code-session-id", "session-id", "session_id", "x-session-id"];
const AGENT_HEADERS: &[&str] = &["x-claude-code-agent-id", "thread-id"];
/// The maximum number of anchors looked up in the last reply, and again in the earlier history.
const MAX_ANCHOR_CANDIDATES: usize = 8;
/// The number of trailing outline hashes compared when a sliding window has truncated the history.
const OUTLINE_TAIL_LENGTH: usize = 32;
/// The minimum length of a tool argument that is treated as a sub-agent's task. A shorter argument
/// may equal a user's message by chance.
const MIN_TASK_BYTES: usize = 12;

#[derive(Debug, Default)]
pub(crate) struct LinkKeys {
    /// The hash of launch, app, tags, user and agent. Text matches link only within one scope.
    pub scope: u64,
    /// The hash of the run name or, if there is none, of the agent's session id.
    pub group: Option<u64>,
    pub agent: String,
    /// The launch id of a fork, which resends its origin's replies but is a separate run.
    pub fork: Option<Id>,
    /// Parent lookup keys, in order of priority.
    pub parent_candidates: Vec<ParentCandidate>,
    /// A hash that is equal for all attempts at one step.
    pub attempt_key: u64,
    /// The SDK's retry count header is nonzero.
    pub is_sdk_retry: bool,
    /// The hash of the request's target and body.
    pub request_hash: u64,
    /// The key of a tool call that could have started this conversation or caused this traffic.
    pub spawn_key: Option<u64>,
    /// Set only for the first request of a conversation.
    pub initial_prompt: Option<InitialPrompt>,
    /// For tool traffic: keys to match against the `pending_call_keys` of the calling exchange.
    pub correlation_keys: Vec<u64>,
    /// The last `OUTLINE_TAIL_LENGTH` hashes of the outline, including this exchange's reply. The
    /// outline has one hash per sequence of consecutive items with the same role.
    pub outline: Vec<u64>,
    /// Keys under which later requests can look up this exchange.
    pub provided_keys: Vec<u64>,
    /// Lookup keys that are valid only while a call is outstanding, each with that call's index.
    pub pending_call_keys: Vec<(u64, usize)>,
}

#[derive(Debug)]
pub(crate) struct InitialPrompt {
    /// The hash of the user's message.
    pub hash: u64,
    pub tools: Vec<Arc<str>>,
}

#[derive(Debug)]
pub(crate) struct ParentCandidate {
    pub key: u64,
    pub link: LinkMethod,
    /// The required suffix of the parent's outline.
    pub outline_suffix: Vec<u64>,
    /// `key` identifies the exact reply that the request continues, not an ancestor or a heuristic
    /// match.
    pub is_direct: bool,
}

impl LinkKeys {
    pub fn from_exchange(exchange: &DecodedExchange) -> Self {
        let DecodedExchange { recording, blobs, payload, mcp, .. } = exchange;
        let labels = &recording.labels;
        let find_header =
            |names: &[&str]| names.iter().find_map(|name| recording.request.get_header(name));
        let session = find_header(SESSION_HEADERS);
        // The thread id of Codex's main agent equals the session id.
        let agent =
            find_header(AGENT_HEADERS).filter(|agent| Some(*agent) != session).unwrap_or_default();
        let name = Some(&labels.run_name)
            .filter(|name| !name.is_empty())
            .map(|name| KeyHasher::hash_run_name(name));
        let fork = labels.forked_from.to_option().map(|_| labels.launch);
        let scope_to_fork =
            |key| KeyHasher(key).add_u64s(fork.map(|launch| u128::from(launch) as u64)).0;
        let group = name.or(session.map(KeyHasher::hash_external_id).map(scope_to_fork));
        let user = payload.as_ref().map_or("", |payload| &payload.options.user);
        let base_scope = hash_base_scope(recording, group);
        let scope = labels
            .tags
            .iter()
            .fold(base_scope, |key, (name, value)| key.add_text(name).add_text(value));

        let addresses = blobs.iter().map(|&(address, _)| address as u64);
        let request_hash = KeyHasher::new(&recording.target).add_u64s(addresses).0;
        // Task keys exclude the agent name, because one agent delegates the task to another.
        let task_scope = scope.add_text(user);
        let scope = task_scope.add_text(agent).0;
        let mut link_keys = Self {
            scope,
            group,
            agent: agent.to_owned(),
            fork,
            attempt_key: KeyHasher::new("attempt").add_u64s([scope, request_hash]).0,
            is_sdk_retry: find_header(&["x-stainless-retry-count"])
                .is_some_and(|count| count != "0"),
            request_hash,
            provided_keys: group
                .into_iter()
                .chain(key_hasher::extract_external_id_keys(recording))
                .collect(),
            ..Self::default()
        };
        // Without a launch or group, the traffic could come from any app that uses the sidecar.
        let traffic_key = (group.is_some() || labels.launch.to_option().is_some())
            .then(|| base_scope.add_text("traffic").0);
        let min_value_length = if traffic_key.is_some() { 1 } else { MIN_TASK_BYTES };
        let key_builder =
            CorrelationKeyBuilder { launch: labels.launch, scope: base_scope, min_value_length };
        match payload {
            Some(payload)
                if matches!(payload.operation, Operation::Generate | Operation::Retrieve) =>
            {
                link_keys.collect_conversation_keys(payload);
                link_keys.collect_call_keys(payload, task_scope, traffic_key, key_builder);
            }
            _ => {
                link_keys.spawn_key = traffic_key;
                link_keys.correlation_keys = match (mcp, &blobs[..]) {
                    (Some(request), _) if request.get_tool_name().is_some() => key_builder
                        .build_argument_keys(request.canonicalize_arguments())
                        .into_iter()
                        .chain(traffic_key)
                        .collect(),
                    (None, [(_, body)]) if payload.is_none() => {
                        key_builder.build_request_keys(recording, body)
                    }
                    _ => Vec::new(),
                };
            }
        }
        link_keys.provided_keys.sort_unstable();
        link_keys.provided_keys.dedup();
        link_keys
    }

    fn collect_conversation_keys(&mut self, payload: &ParsedPayload) {
        let ParsedPayload { options, reply, reply_summaries, .. } = payload;
        let retrieved_id = if payload.operation == Operation::Retrieve { &reply.id } else { "" };
        let referenced_ids = [&options.previous_response, &options.conversation, retrieved_id];
        for id in referenced_ids.into_iter().filter(|id| !id.is_empty()) {
            self.push_candidate(KeyHasher::hash_external_id(id), LinkMethod::Named, &[], true);
        }
        let provided_ids = [&reply.id, &options.conversation].into_iter().chain(&reply.stored_ids);
        let provided_ids = provided_ids.filter(|id| !id.is_empty() && !reply.id.is_empty());
        self.provided_keys.extend(provided_ids.map(|id| KeyHasher::hash_external_id(id)));

        let history: Vec<&ItemSummary> = payload.iter_history().collect();
        self.add_history_candidates(&history, payload.collect_new_items().len());

        let items = history.iter().copied().chain(reply_summaries);
        let full_outline = extract_hashes(&build_outline(items.clone()));
        self.outline = take_suffix(&full_outline, OUTLINE_TAIL_LENGTH).to_vec();
        self.provided_keys.extend(reply_summaries.iter().filter_map(|summary| summary.anchor));
        if reply_summaries.iter().any(|summary| summary.echo_hash.is_some()) {
            self.provided_keys.push(self.build_history_key(&full_outline, items));
            self.provided_keys.push(self.build_tail_key(&full_outline));
            self.provided_keys.extend(self.build_call_id_key(reply_summaries));
        } else if reply.error.is_some() {
            self.provided_keys.push(self.build_failed_request_key(&full_outline));
        }

        // A retry may truncate results or change the model. Different user text or media starts a
        // new turn, and a different system prompt makes a first request a different task.
        let parent_key = self.parent_candidates.iter().map(|candidate| candidate.key).take(1);
        let is_initial_system_item = |summary: &&ItemSummary| {
            self.parent_candidates.is_empty() && summary.role == Role::System
        };
        let system = payload
            .iter_static_prefix()
            .chain(payload.iter_history())
            .take_while(is_initial_system_item);
        let system = system.filter(|summary| matches!(summary.kind, ItemKind::Text { .. }));
        let user_items = payload.collect_new_items().into_iter();
        let user_items =
            user_items.filter(|summary| summary.role == Role::User && !summary.is_client_result());
        let step = parent_key.chain(system.chain(user_items).map(|summary| summary.hash));
        self.attempt_key = KeyHasher::new("attempt").add_u64s([self.scope]).add_u64s(step).0;
    }

    fn add_history_candidates(&mut self, history: &[&ItemSummary], new_item_count: usize) {
        let is_from_assistant = |summary: &&ItemSummary| summary.role == Role::Assistant;
        let mut resent_items = &history[..history.len() - new_item_count];
        let last_reply_start = resent_items
            .iter()
            .rposition(|summary| !is_from_assistant(summary))
            .map_or(0, |index| index + 1);
        let (earlier_items, latest_items) = history.split_at(last_reply_start);
        for anchor in
            latest_items.iter().filter_map(|summary| summary.anchor).take(MAX_ANCHOR_CANDIDATES)
        {
            self.push_candidate(anchor, LinkMethod::Anchor, &[], true);
        }
        self.add_text_candidates(resent_items);
        if new_item_count == 0 {
            // The last assistant message may be a prefill, in which case the previous assistant
            // message is the parent's reply.
            resent_items = &earlier_items
                [..earlier_items.iter().rposition(is_from_assistant).map_or(0, |last| last + 1)];
            self.add_text_candidates(resent_items);
        }
        let earlier_items = earlier_items.iter().rev().filter(|summary| is_from_assistant(summary));
        for anchor in earlier_items.filter_map(|summary| summary.anchor).take(MAX_ANCHOR_CANDIDATES)
        {
            self.push_candidate(anchor, LinkMethod::Anchor, &[], false);
        }
    }

    fn add_text_candidates(&mut self, resent_items: &[&ItemSummary]) {
        let full_outline = extract_hashes(&build_outline(resent_items.iter().copied()));
        if let [prompt_outline @ .., _] = &full_outline[..]
            && !prompt_outline.is_empty()
        {
            self.push_candidate(
                self.build_history_key(&full_outline, resent_items.iter().copied()),
                LinkMethod::History,
                &[],
                true,
            );
            self.push_candidate(
                self.build_tail_key(&full_outline),
                LinkMethod::History,
                take_suffix(&full_outline, OUTLINE_TAIL_LENGTH),
                false,
            );
            self.push_candidate(
                self.build_failed_request_key(prompt_outline),
                LinkMethod::History,
                &[],
                false,
            );
        } else if let Some(key) = self.build_call_id_key(resent_items.iter().copied()) {
            // A reply alone, such as a greeting, is not unique enough to link by, unless it has
            // call ids.
            self.push_candidate(key, LinkMethod::History, &full_outline, true);
        }
    }

    fn collect_call_keys(
        &mut self,
        payload: &ParsedPayload,
        task_scope: KeyHasher,
        traffic_key: Option<u64>,
        key_builder: CorrelationKeyBuilder,
    ) {
        let build_task_key =
            |echo: ContentHash| task_scope.add_text("task").add_u64s([echo.to_u64()]).0;
        if self.parent_candidates.is_empty() {
            let user_message = payload.iter_history().rfind(|summary| summary.is_user_text());
            self.spawn_key = user_message.and_then(|summary| summary.echo_hash).map(build_task_key);
            let tools = payload.iter_static_prefix().filter_map(|summary| match &summary.kind {
                ItemKind::Definition { tool, .. } => Some(tool.clone()),
                _ => None,
            });
            self.initial_prompt = user_message.map(|user_message| InitialPrompt {
                hash: user_message.hash,
                tools: tools.collect(),
            });
        }
        for (position, call) in payload.reply.iter_calls().filter(|call| !call.server).enumerate() {
            let arguments = call.parse_arguments();
            let values = arguments.as_object().into_iter().flat_map(|members| members.values());
            let texts = values.chain([&arguments]).filter_map(|value| value.as_str());
            let tasks = texts
                .filter(|text| text.len() >= MIN_TASK_BYTES)
                .map(ContentHash::from_text)
                .map(build_task_key);
            self.pending_call_keys.extend(tasks.chain(traffic_key).map(|key| (key, position)));
            let argument_keys = key_builder.build_argument_keys(arguments);
            self.pending_call_keys.extend(argument_keys.into_iter().map(|key| (key, position)));
        }
    }

    /// If `items` contains a result with an anchor, that anchor replaces the scope, so that the
    /// conversation can resume in another launch.
    fn build_history_key<'a>(
        &self,
        outline: &[u64],
        items: impl DoubleEndedIterator<Item = &'a ItemSummary>,
    ) -> u64 {
        let anchor = items
            .filter(|summary| summary.is_client_result())
            .rev()
            .find_map(|summary| summary.anchor);
        KeyHasher::new("whole")
            .add_u64s([anchor.unwrap_or(self.scope)])
            .add_u64s(outline.iter().copied())
            .0
    }

    fn build_tail_key(&self, outline: &[u64]) -> u64 {
        KeyHasher::new("tail")
            .add_u64s([self.scope])
            .add_u64s(take_suffix(outline, 2).iter().copied())
            .0
    }

    /// Builds the lookup key of a failed request, because some apps continue after an error with a
    /// synthetic reply.
    fn build_failed_request_key(&self, prompt_outline: &[u64]) -> u64 {
        KeyHasher::new("unanswered")
            .add_u64s([self.scope])
            .add_u64s(prompt_outline.iter().copied())
            .0
    }

    /// Builds a scoped key from the first call id that is not unique enough to be an anchor.
    fn build_call_id_key<'a>(
        &self,
        reply: impl IntoIterator<Item = &'a ItemSummary>,
    ) -> Option<u64> {
        reply.into_iter().find_map(|summary| match &summary.kind {
            ItemKind::Call { id, .. } if summary.anchor.is_none() && !id.is_empty() => {
                Some(KeyHasher::new("call").add_u64s([self.scope]).add_text(id).0)
            }
            _ => None,
        })
    }

    fn push_candidate(
        &mut self,
        key: u64,
        link: LinkMethod,
        outline_suffix: &[u64],
        is_direct: bool,
    ) {
        self.parent_candidates.push(ParentCandidate {
            key,
            link,
            outline_suffix: outline_suffix.to_vec(),
            is_direct,
        });
    }
}

/// Hashes the launch, app and `group`, which all traffic of one agent shares.
fn hash_base_scope(recording: &Recording, group: Option<u64>) -> KeyHasher {
    // A named run or a session can span several launches.
    let launch = if group.is_some() { 0 } else { u128::from(recording.labels.launch) as u64 };
    KeyHasher::new("scope").add_u64s([launch, group.unwrap_or(0)]).add_text(&recording.labels.app)
}

fn build_outline<'a>(summaries: impl Iterator<Item = &'a ItemSummary>) -> Vec<(Role, u64)> {
    hash_by_role(summaries.filter_map(|summary| Some((summary.role, summary.echo_hash?))))
}

fn extract_hashes(outline: &[(Role, u64)]) -> Vec<u64> {
    outline.iter().map(|(_, hash)| *hash).collect()
}

fn take_suffix(hashes: &[u64], length: usize) -> &[u64] {
    &hashes[hashes.len().saturating_sub(length)..]
}
