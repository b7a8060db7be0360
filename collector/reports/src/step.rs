//! The decoded content of an exchange.

use std::collections::HashSet;

use blackreel_analysis::{ItemCosts, compute_fingerprint};
use blackreel_protocol::RecordingExt;
use blackreel_protocol::body_split::BodySplit;
use blackreel_schemas::item::{Item, Role};
use blackreel_schemas::{Recording, Usd};

/// An exchange as a step of a conversation.
#[derive(Clone, Debug)]
pub struct StepContent {
    /// The recording's request body may omit the middle of the history.
    pub recording: Recording,
    /// The items added since the parent exchange, or the complete prompt if there is no parent.
    pub added_items: Vec<Item>,
    pub reply: Vec<Item>,
}

/// All prompt and reply items of an exchange, with their token counts and costs.
#[derive(Clone, Debug)]
pub struct ExchangeItems {
    pub recording: Recording,
    pub prompt: Vec<ItemCost>,
    pub reply: Vec<ItemCost>,
    /// The parent's items that are absent from this prompt.
    pub dropped_items: Vec<Item>,
    /// The provider stores the earlier history, so `prompt` contains only the new items.
    pub is_continuation: bool,
}

#[derive(Clone, Debug)]
pub struct ItemCost {
    pub item: Item,
    /// `None` if the item was not counted.
    pub tokens: Option<u32>,
    pub cost: Option<Usd>,
    /// The item is absent from the parent exchange.
    pub is_new: bool,
}

impl StepContent {
    pub(crate) fn new(recording: Recording, is_continuation: bool) -> Self {
        let added_items = match is_continuation {
            true => decode_added_items(&recording).unwrap_or_default(),
            false => decode_prompt_items(&recording),
        };
        Self { added_items, reply: decode_reply_items(&recording), recording }
    }

    pub fn iter_items(&self) -> impl Iterator<Item = &Item> {
        self.added_items.iter().chain(&self.reply)
    }

    /// Returns up to `max_count` snapshots of the partially streamed reply, each with its time
    /// offset in microseconds.
    pub fn sample_partial_replies(&self, max_count: usize) -> Vec<(u64, Vec<Item>)> {
        let Recording { chunk_ends, chunk_micros, response, .. } = &self.recording;
        let chunks = chunk_ends.iter().zip(chunk_micros).rev();
        let mut partial_recording = self.recording.clone();
        let sampled_chunks = chunks.step_by(chunk_ends.len().div_ceil(max_count).max(1)).rev();
        let decode_snapshot = |(&end, &micros): (&u32, &u64)| {
            partial_recording.response.body =
                response.body.slice(..response.body.len().min(end as usize));
            (micros, decode_reply_items(&partial_recording))
        };
        sampled_chunks.map(decode_snapshot).collect()
    }
}

impl ExchangeItems {
    pub(crate) fn new(
        mut item_costs: ItemCosts,
        recording: Recording,
        parent: Option<&Recording>,
    ) -> Self {
        let parent_items = parent.map_or_default(|parent_recording| {
            [decode_prompt_items(parent_recording), decode_reply_items(parent_recording)].concat()
        });
        let parent_items: Vec<_> =
            parent_items.into_iter().map(|item| (compute_fingerprint(&item), item)).collect();
        let parent_hashes: HashSet<u64> = parent_items.iter().map(|(hash, _)| *hash).collect();
        let mut current_hashes = HashSet::new();
        let mut to_item_cost = |item: Item| {
            let hash = compute_fingerprint(&item);
            current_hashes.insert(hash);
            let (tokens, cost) =
                item_costs.get_mut(&hash).and_then(|costs| costs.pop_front()).unzip();
            ItemCost { item, tokens, cost, is_new: !parent_hashes.contains(&hash) }
        };
        let (prompt_items, is_continuation) = decode_prompt(&recording);
        let prompt = prompt_items.into_iter().map(&mut to_item_cost).collect();
        let reply = decode_reply_items(&recording).into_iter().map(&mut to_item_cost).collect();
        let dropped_items = parent_items
            .into_iter()
            .filter(|(hash, _)| !is_continuation && !current_hashes.contains(hash));
        let dropped_items = dropped_items.map(|(_, item)| item).collect();
        Self { recording, prompt, reply, dropped_items, is_continuation }
    }
}

fn decode_prompt_items(recording: &Recording) -> Vec<Item> {
    decode_prompt(recording).0
}

/// Returns the items of the prompt, and whether the provider stores the history before them.
fn decode_prompt(recording: &Recording) -> (Vec<Item>, bool) {
    let prompt =
        recording.detect_dialect().and_then(|(dialect, _)| dialect.decode_prompt(recording));
    let prompt = prompt.unwrap_or_default();
    (prompt.items, prompt.options.is_continuation())
}

fn decode_reply_items(recording: &Recording) -> Vec<Item> {
    recording.detect_dialect().map_or_default(|(dialect, _)| dialect.decode_reply(recording).items)
}

/// Decodes the history backwards, stopping at the last assistant item.
fn decode_added_items(recording: &Recording) -> Option<Vec<Item>> {
    let (dialect, _) = recording.detect_dialect()?;
    let fields = dialect.get_prompt_fields();
    let parts = BodySplit::new(&recording.request.body, fields, |_| None)?.list_parts();
    let history = parts.into_iter().rev().take_while(|part| part.field + 1 == fields.len());
    let items = history.flat_map(|part| dialect.decode_part(part).into_iter().rev());
    let mut added_items: Vec<_> = items.take_while(|item| item.role != Role::Assistant).collect();
    added_items.reverse();
    Some(added_items)
}
