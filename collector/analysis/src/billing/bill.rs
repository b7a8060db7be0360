//! Splits an exchange's cost among tools and other categories, with nanodollar precision.

use std::collections::BTreeMap;

use blackreel_protocol::dialect::TokenUsage;
use blackreel_schemas::Usd;
use blackreel_schemas::item::parse_mcp_server;
use blackreel_schemas::rows::BillLine;

use crate::prices::TokenRates;
use crate::proportional_split::apportion_total;
use crate::tokens::context::TokenContext;
use crate::tokens::slot::{TokenCategory, TokenSlot, is_model_generated};

/// An index into a bill line's `tokens` and `dollars` arrays.
#[derive(Clone, Copy)]
pub(super) enum CostComponent {
    Definition,
    Arguments,
    Result,
    Carried,
}

/// Identifies a bill line by tool name or by another category.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum BillKey<'a> {
    Tool(&'a str),
    Other(&'a str),
}

/// A bill before rounding.
#[derive(Default)]
pub(super) struct BillBuilder<'a> {
    lines: BTreeMap<BillKey<'a>, UnroundedLine>,
}

#[derive(Default)]
struct UnroundedLine {
    tokens: [i64; 4],
    dollars: [f64; 4],
    fees: Usd,
}

impl<'a> BillBuilder<'a> {
    /// Cache reads apply to the start of the prompt, followed by cache writes and then uncached
    /// input.
    pub fn charge_context(
        &mut self,
        context: &'a TokenContext,
        usage: &TokenUsage,
        rates: &TokenRates,
    ) {
        let mut segments = rates.split_input_by_rate(usage);
        let (server_slots, output_slots): (Vec<_>, Vec<_>) =
            context.get_reply_slots().iter().partition(|slot| !is_model_generated(slot));
        for slot in context.get_prompt_slots().iter().chain(server_slots) {
            let (mut remaining_tokens, mut dollars) = (u64::from(slot.tokens), 0.0);
            for (segment_tokens, rate) in &mut segments {
                let charged_tokens = remaining_tokens.min(*segment_tokens);
                (*segment_tokens, remaining_tokens) =
                    (*segment_tokens - charged_tokens, remaining_tokens - charged_tokens);
                dollars += charged_tokens as f64 * *rate;
            }
            self.charge_tokens(
                get_bill_key(&slot.category),
                classify_input_slot(slot),
                slot.tokens.into(),
                dollars,
            );
        }
        for slot in output_slots {
            let dollars = f64::from(slot.tokens) * rates.output;
            self.charge_tokens(
                get_bill_key(&slot.category),
                CostComponent::Arguments,
                slot.tokens.into(),
                dollars,
            );
        }
    }

    /// Charges all of `usage` to the line of `bill_key`.
    pub fn charge_usage(&mut self, bill_key: BillKey<'a>, usage: &TokenUsage, rates: &TokenRates) {
        self.charge_tokens(
            bill_key,
            CostComponent::Result,
            usage.input,
            rates.compute_input_cost(usage),
        );
        self.charge_tokens(
            bill_key,
            CostComponent::Arguments,
            usage.output,
            usage.output as f64 * rates.output,
        );
    }

    /// Creates the line of `bill_key` even if `fee` is zero.
    pub fn charge_fee(&mut self, bill_key: BillKey<'a>, fee: Usd) {
        self.lines.entry(bill_key).or_default().fees += fee;
    }

    fn charge_tokens(
        &mut self,
        bill_key: BillKey<'a>,
        component: CostComponent,
        tokens: u64,
        dollars: f64,
    ) {
        if tokens > 0 {
            let line = self.lines.entry(bill_key).or_default();
            line.tokens[component as usize] += tokens as i64;
            line.dollars[component as usize] += dollars;
        }
    }

    /// Builds the bill lines, dividing `token_cost` in proportion to each line's `dollars`.
    pub fn build_lines(mut self, token_cost: Usd) -> Vec<BillLine> {
        if token_cost > Usd::ZERO && self.lines.values().all(|line| line.dollars == [0.0; 4]) {
            self.lines.entry(get_bill_key(&TokenCategory::Overhead)).or_default().dollars
                [CostComponent::Definition as usize] = 1.0;
        }
        let weights: Vec<f64> = self.lines.values().flat_map(|line| line.dollars).collect();
        let shares = apportion_total(token_cost.0.unsigned_abs(), &weights);
        let bill_lines = self.lines.into_iter().zip(shares.as_chunks::<4>().0).map(
            |((bill_key, line), shares)| {
                let (BillKey::Tool(key) | BillKey::Other(key)) = bill_key;
                BillLine {
                    is_tool: matches!(bill_key, BillKey::Tool(_)),
                    key: key.to_owned(),
                    server: parse_mcp_server(key).unwrap_or_default().to_owned(),
                    tokens: line.tokens.into(),
                    cost: shares.map(|share| Usd(share as i64)).into(),
                    fees: line.fees,
                }
            },
        );
        bill_lines.collect()
    }
}

pub(super) fn get_bill_key(category: &TokenCategory) -> BillKey<'_> {
    match category {
        TokenCategory::Overhead => BillKey::Other("overhead"),
        TokenCategory::System => BillKey::Other("system"),
        TokenCategory::User => BillKey::Other("user"),
        TokenCategory::Assistant => BillKey::Other("assistant"),
        TokenCategory::Thinking => BillKey::Other("thinking"),
        TokenCategory::Definition(tool)
        | TokenCategory::Call(tool)
        | TokenCategory::Result(tool) => BillKey::Tool(tool),
    }
}

pub(super) fn classify_input_slot(slot: &TokenSlot) -> CostComponent {
    match slot.category {
        TokenCategory::Overhead | TokenCategory::System | TokenCategory::Definition(_) => {
            CostComponent::Definition
        }
        _ if slot.is_new => CostComponent::Result,
        _ => CostComponent::Carried,
    }
}
