//! Reads the `context` column of a stored row, for other crates.

use blackreel_schemas::linking::BaseContexts;
use blackreel_schemas::rows::ExchangeRow;

use super::context_column::{decode_column, decode_rows};
use crate::billing::item_costs::{ItemCosts, prorate_bill};
use crate::tokens::context::TokenContext;
use crate::tokens::snapshot::ContextError;

/// Decodes the keys of the ancestors that were not stored when `row` was analyzed.
pub fn decode_unresolved_keys(row: &ExchangeRow) -> Result<Vec<u64>, ContextError> {
    decode_column(&row.context).map(|(_, state)| state.link_state.unresolved_keys)
}

/// Computes the tokens and cost of each item of `row`. `bases` contains the base columns needed to
/// decode the delta in `row.context`.
pub fn compute_item_costs(
    row: &ExchangeRow,
    bases: &BaseContexts,
) -> Result<ItemCosts, ContextError> {
    let (_, decode_result) = decode_rows(std::slice::from_ref(row), bases)
        .next()
        .expect("`decode_rows` should yield one result per input row");
    let (snapshot, state) = decode_result?;
    Ok(prorate_bill(row, &TokenContext::rebuild(&snapshot, &state.metadata)?))
}
