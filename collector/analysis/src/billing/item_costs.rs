//! Computes the tokens and cost of each item from a row's bill.

use std::collections::{HashMap, VecDeque};

use blackreel_schemas::Usd;
use blackreel_schemas::item::Item;
use blackreel_schemas::rows::{ExchangeRow, Metering};

use super::bill::{BillKey, CostComponent, classify_input_slot, get_bill_key};
use crate::decode::item_summary::ItemSummary;
use crate::tokens::context::TokenContext;
use crate::tokens::slot::{TokenSlot, is_model_generated};

/// The tokens and cost of each item, by fingerprint and in order.
pub type ItemCosts = HashMap<u64, VecDeque<(u32, Usd)>>;

/// Returns a hash that is equal for `item` and for its copy in a later request.
pub fn compute_fingerprint(item: &Item) -> u64 {
    ItemSummary::from_item(item).hash
}

/// The bill stores costs per line and component, so each item's cost is prorated by its tokens.
pub(crate) fn prorate_bill(row: &ExchangeRow, context: &TokenContext) -> ItemCosts {
    let classify_reply_slot = |slot| {
        if is_model_generated(slot) { CostComponent::Arguments } else { classify_input_slot(slot) }
    };
    let prompt = context.get_prompt_slots().iter().map(|slot| (slot, classify_input_slot(slot)));
    let reply = context.get_reply_slots().iter().map(|slot| (slot, classify_reply_slot(slot)));
    let mut item_costs = ItemCosts::new();
    for (slot, component) in prompt.chain(reply).filter(|_| row.metering != Metering::None) {
        let cost = compute_slot_cost(row, slot, component).unwrap_or_default();
        item_costs.entry(slot.hash).or_default().push_back((slot.tokens, cost));
    }
    item_costs
}

fn compute_slot_cost(row: &ExchangeRow, slot: &TokenSlot, component: CostComponent) -> Option<Usd> {
    let line = row.bill.iter().find(|line| {
        get_bill_key(&slot.category)
            == if line.is_tool { BillKey::Tool(&line.key) } else { BillKey::Other(&line.key) }
    })?;
    let numerator =
        i128::from(line.cost.into_array()[component as usize].0) * i128::from(slot.tokens);
    Some(Usd(numerator.checked_div(line.tokens.into_array()[component as usize].into())? as i64))
}
