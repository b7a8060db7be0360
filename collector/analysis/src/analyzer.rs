//! Runs the stages in order, and owns their caches.

use std::sync::Arc;

use blackreel_schemas::Recording;
use blackreel_schemas::linking::StoredAncestors;
use blackreel_schemas::rows::{ExchangeKind, ExchangeRow};

use crate::batch::{AnalyzedExchange, UnlinkedExchange};
use crate::billing::cost::compute_cost_and_bill;
use crate::decode::DecodedExchange;
use crate::decode::decoder::ExchangeDecoder;
use crate::findings::evidence::QuotableItemIndex;
use crate::findings::prefix_index::PromptPrefixIndex;
use crate::findings::run_checks;
use crate::findings::step::StepContext;
use crate::linking::graph::LinkGraph;
use crate::linking::keys::LinkKeys;
use crate::linking::link_result::LinkResult;
use crate::linking::node::ExchangeNode;
use crate::linking::tool_results::collect_new_results;
use crate::linking::tool_traffic::{MatchedCall, ToolTrafficMatcher};
use crate::panic_isolation::catch_panic;
use crate::prices::Prices;
use crate::rows::builder::{build_result_rows, build_row};
use crate::rows::context_column::{InheritableState, decode_rows, encode_column};
use crate::rows::fallback::build_fallback_row;
use crate::rows::node_state::{AnalyzedNode, NodeState, build_node, is_delta_base};
use crate::tokens::attribution::attribute_usage;
use crate::tokens::context::TokenContext;
use crate::tokens::context_cache::ContextCache;
use crate::tokens::snapshot::{DeltaBase, SlotSnapshot};

pub struct Analyzer {
    decoder: ExchangeDecoder,
    graph: LinkGraph<NodeState>,
    traffic_matcher: ToolTrafficMatcher,
    contexts: ContextCache,
    prices: Prices,
    prefix_index: PromptPrefixIndex,
    quotable_items: QuotableItemIndex,
}

/// The exchange whose conversation the analyzed exchange continues.
struct ContinuedParent<'a> {
    node: Option<&'a AnalyzedNode>,
    /// Empty if `node` is `None`.
    context: &'a TokenContext,
}

/// The results of the stages that have run for one exchange.
#[derive(Default)]
struct StageResults {
    row: ExchangeRow,
    state: InheritableState,
    context: TokenContext,
}

impl Analyzer {
    pub fn new(prices: Prices) -> Self {
        Self {
            decoder: ExchangeDecoder::new(),
            graph: LinkGraph::new(),
            traffic_matcher: ToolTrafficMatcher::new(),
            contexts: ContextCache::new(),
            prices,
            prefix_index: PromptPrefixIndex::new(),
            quotable_items: QuotableItemIndex::new(),
        }
    }

    pub fn set_prices(&mut self, prices: Prices) {
        self.prices = prices;
    }

    /// Clears the cached exchanges, so that they are loaded from the store again.
    pub fn clear_caches(&mut self) {
        self.graph = LinkGraph::new();
        self.contexts = ContextCache::new();
        self.prefix_index = PromptPrefixIndex::new();
        self.clear_content();
    }

    /// Drops all cached text, which only the decoder holds. Must be called between batches.
    pub fn clear_content(&mut self) {
        self.decoder = ExchangeDecoder::new();
        self.quotable_items = QuotableItemIndex::new();
    }

    /// Starts a batch. All previously analyzed exchanges must already be stored.
    pub fn decode_batch(
        &mut self,
        recordings: impl IntoIterator<Item = Recording>,
    ) -> Vec<UnlinkedExchange> {
        self.decoder.begin_batch();
        self.graph.rotate_generations();
        self.traffic_matcher.rotate_generations();
        self.quotable_items.rotate_generations();
        let exchanges =
            recordings.into_iter().map(|recording| self.decoder.decode_recording(recording));
        let mut batch: Vec<UnlinkedExchange> = exchanges.map(UnlinkedExchange::new).collect();
        self.decoder.end_batch();
        batch.sort_by_cached_key(|unlinked| unlinked.recording().id);
        batch
    }

    /// Returns the keys to look up in the store before [`Analyzer::analyze_batch`].
    pub fn find_missing_keys(&self, batch: &[UnlinkedExchange]) -> Vec<u64> {
        self.graph.find_missing_keys(
            batch.iter().map(|unlinked| (unlinked.exchange.recording.id, &unlinked.link_keys)),
        )
    }

    pub fn analyze_batch(
        &mut self,
        batch: Vec<UnlinkedExchange>,
        ancestors: StoredAncestors,
    ) -> Vec<AnalyzedExchange> {
        for (row, decode_result) in decode_rows(&ancestors.rows, &ancestors.bases) {
            // `decode_rows` has logged the error. The exchange can still be a parent, and its
            // child's tokens are then estimated.
            let (snapshot, state) = decode_result.unwrap_or_else(|_| {
                (Arc::new(SlotSnapshot::new(&[], None)), InheritableState::default())
            });
            self.graph.add_node(build_node(row, state, snapshot), &row.anchors);
        }
        for (predecessor, successor) in ancestors.successors {
            self.graph.add_successor(predecessor, successor);
        }
        batch.into_iter().map(|exchange| self.analyze_exchange(exchange)).collect()
    }

    fn analyze_exchange(&mut self, unlinked: UnlinkedExchange) -> AnalyzedExchange {
        let UnlinkedExchange { exchange, mut link_keys, is_dry_run } = unlinked;
        let (id, has_recording) = (exchange.recording.id, !exchange.recording.numbers_only);

        // Linking.
        let (matched_call, link_result) = self.link_exchange(&exchange, &link_keys);
        let node = link_result.as_ref().and_then(LinkResult::get_continued_parent);
        let context =
            node.map_or_default(|node| self.contexts.get_context(node, &node.attachment.tokens));
        let parent = ContinuedParent { node, context: &context };

        // Tokens, prices and billing.
        let results = link_result.as_ref().and_then(|link_result| {
            catch_panic(id, || {
                self.compute_tokens_and_bill(&exchange, &mut link_keys, link_result, &parent)
            })
        });
        let mut results = results.unwrap_or_else(|| {
            let run = link_result.as_ref().and_then(|link_result| link_result.run);
            StageResults {
                row: build_fallback_row(&exchange.recording, run),
                ..StageResults::default()
            }
        });
        catch_panic(id, || {
            self.traffic_matcher.record_and_enrich(&mut results.row, &exchange, matched_call)
        });

        // Findings.
        self.diagnose_exchange(&exchange, &parent, &mut results);

        // The `context` column, and the node that later exchanges link to.
        let StageResults { mut row, state, context } = results;
        let snapshot =
            Arc::new(SlotSnapshot::new(&context.slots, parent.to_delta_base(&row, has_recording)));
        row.context = encode_column(&snapshot.delta, &state);
        let unresolved_keys = state.link_state.unresolved_keys.clone();
        let mut node = build_node(&row, state, snapshot);
        node.exchange.pending_call_keys = link_keys.pending_call_keys;
        node.attachment.has_recording = has_recording;
        node.attachment.is_dry_run = is_dry_run;
        self.cache_exchange(&row, node, context);

        let row = if has_recording { row } else { row.without_content() };
        let parent = link_result.and_then(|link_result| link_result.parent);
        AnalyzedExchange { exchange, row, unresolved_keys, parent }
    }

    /// Returns the tool call that caused `exchange`, and its links, which are `None` after a panic.
    fn link_exchange(
        &mut self,
        exchange: &DecodedExchange,
        link_keys: &LinkKeys,
    ) -> (Option<MatchedCall<NodeState>>, Option<LinkResult<NodeState>>) {
        let id = exchange.recording.id;
        let matched_call = catch_panic(id, || {
            self.traffic_matcher.find_matching_call(&self.graph, exchange, link_keys)
        })
        .flatten();
        let caller = matched_call.as_ref().map(|matched_call| matched_call.caller.clone());
        let has_prompt_item = |node: &AnalyzedNode, hash: u64| {
            let context = self.contexts.get_context(node, &node.attachment.tokens);
            context.get_prompt_slots().iter().any(|slot| slot.hash == hash)
        };
        let link_result =
            catch_panic(id, || self.graph.link_exchange(id, link_keys, caller, has_prompt_item));
        (matched_call, link_result)
    }

    fn compute_tokens_and_bill(
        &self,
        exchange: &DecodedExchange,
        link_keys: &mut LinkKeys,
        link_result: &LinkResult<NodeState>,
        parent: &ContinuedParent<'_>,
    ) -> StageResults {
        let recording = &exchange.recording;
        let mut row = build_row(exchange, link_keys, link_result, &self.prices);
        let payload = exchange.get_billable_payload(row.kind);
        let is_queued = payload.is_some_and(|payload| payload.reply.queued);
        let link_state = link_result.build_state(link_keys, is_queued);

        let mut context = TokenContext::default();
        if let Some(payload) = payload {
            context = TokenContext::new(payload, &row.model, parent.get_exchange(), parent.context);
            let (usage, metering) = attribute_usage(&row, recording, &payload.reply, &mut context);
            row.metering = metering;
            compute_cost_and_bill(&mut row, payload, &context, usage, &self.prices);
            row.results =
                build_result_rows(collect_new_results(recording, payload, link_result), &context);
        } else if let Some(warm_up) = exchange.get_warm_up_payload() {
            context = TokenContext::new(
                warm_up,
                &warm_up.options.model,
                parent.get_exchange(),
                parent.context,
            );
        }
        let state = InheritableState {
            link_state,
            metadata: context.to_metadata(),
            ..InheritableState::default()
        };
        StageResults { row, state, context }
    }

    fn diagnose_exchange(
        &mut self,
        exchange: &DecodedExchange,
        parent: &ContinuedParent<'_>,
        results: &mut StageResults,
    ) {
        let StageResults { row, state, context } = results;
        let Some(payload) = exchange.payload.as_ref().filter(|_| row.kind == ExchangeKind::Model)
        else {
            return;
        };
        let (content_cache, is_metadata_only) =
            (&mut self.decoder.content_cache, exchange.recording.numbers_only);
        content_cache.promote_static_prefix(payload);
        let step = StepContext {
            row,
            payload,
            context,
            parent: parent.get_exchange(),
            parent_state: parent.node.map(|node| &node.attachment.checks),
            parent_prompt: parent.context.get_prompt_slots(),
            evidence: self.quotable_items.register_request(
                content_cache,
                row,
                payload,
                is_metadata_only,
            ),
            prices: &self.prices,
        };
        (row.findings, state.check_state) =
            catch_panic(row.id, || run_checks(&step, &mut self.prefix_index)).unwrap_or_default();
    }

    fn cache_exchange(&mut self, row: &ExchangeRow, node: AnalyzedNode, context: TokenContext) {
        let continued_parent = row.parent.to_option().filter(|_| row.is_parent_continuation());
        for predecessor in continued_parent.into_iter().chain(row.retry_of.to_option()) {
            self.graph.add_successor(predecessor, row.id);
        }
        self.contexts.insert_context(row.id, &node.attachment.tokens, context);
        self.graph.add_node(node, &row.anchors);
    }
}

impl<'a> ContinuedParent<'a> {
    fn get_exchange(&self) -> Option<&'a ExchangeNode> {
        self.node.map(|node| &node.exchange)
    }

    /// Returns `None` if the `context` column of `child` must be a full copy.
    fn to_delta_base(
        &self,
        child: &ExchangeRow,
        child_has_recording: bool,
    ) -> Option<DeltaBase<'a>> {
        let (node, slots) = (self.node?, &self.context.slots);
        (!slots.is_empty() && is_delta_base(node, child, child_has_recording)).then(|| DeltaBase {
            id: node.id,
            snapshot: &node.attachment.tokens.snapshot,
            slots,
        })
    }
}
