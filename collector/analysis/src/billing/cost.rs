//! Computes a row's token totals, cost and bill.

use blackreel_protocol::dialect::TokenUsage;
use blackreel_schemas::Usd;
use blackreel_schemas::recording::Origin;
use blackreel_schemas::rows::{
    BillLine, ExchangeKind, ExchangeOutcome, ExchangeRow, Metering, Pricing,
};

use super::bill::{BillBuilder, BillKey};
use crate::decode::ParsedPayload;
use crate::prices::{PriceQuery, Prices};
use crate::tokens::context::TokenContext;

const WEB_SEARCH: &str = "web_search";
/// Anthropic's price multiplier for US-only inference, which the price table does not include.
const US_INFERENCE_MULTIPLIER: f64 = 1.1;

pub(crate) fn compute_cost_and_bill(
    row: &mut ExchangeRow,
    payload: &ParsedPayload,
    context: &TokenContext,
    usage: TokenUsage,
    prices: &Prices,
) {
    let reply = &payload.reply;
    if row.metering == Metering::None {
        return;
    }

    let price_query = PriceQuery {
        exchange: row.id,
        provider: &row.provider,
        requested_model: &payload.options.model,
        model: &row.model,
        tier: &reply.tier,
        usage: &usage,
        web_searches: reply.web_searches,
    };
    let mut bill = BillBuilder::default();
    let mut quote = prices.compute_quote(price_query);
    match row.kind {
        ExchangeKind::Embedding => {
            bill.charge_usage(BillKey::Other("embeddings"), &usage, &quote.rates)
        }
        _ => bill.charge_context(context, &usage, &quote.rates),
    }
    for extra in &reply.extra_usage {
        let extra_query = PriceQuery { usage: &extra.usage, web_searches: 0, ..price_query };
        let extra_quote = prices.compute_quote(match &*extra.model {
            "" => extra_query,
            model => PriceQuery { requested_model: model, model, ..extra_query },
        });
        let default_key =
            BillKey::Other(if extra.model.is_empty() { "compaction" } else { "declined" });
        let bill_key = extra.tool.as_deref().map_or(default_key, BillKey::Tool);
        bill.charge_usage(bill_key, &extra.usage, &extra_quote.rates);
        quote.add_quote(&extra_quote);
    }

    if reply.region == "us" {
        quote.dollars *= US_INFERENCE_MULTIPLIER;
    }

    let reported_cost = reply.reported_cost.map(Usd::from_dollars);
    let search_fee = reported_cost
        .map_or(quote.search_cost, |reported_cost| quote.search_cost.min(reported_cost));
    let token_cost = reported_cost
        .map_or(Usd::from_dollars(quote.dollars), |reported_cost| reported_cost - search_fee);
    let is_free = row.origin == Origin::Replayed;
    let zero_if_free = |amount: Usd| if is_free { Usd::ZERO } else { amount };
    for call in reply.iter_calls() {
        // An app does not execute the calls of a failed reply, and the retry returns the same calls
        // again.
        let is_executed = call.server || row.outcome == ExchangeOutcome::Ok;
        let fee = prices.find_tool_price(&call.name).filter(|_| is_executed).unwrap_or_default();
        bill.charge_fee(BillKey::Tool(&call.name), zero_if_free(fee));
    }
    // A user-declared price for `WEB_SEARCH` overrides the price table's search fee.
    if search_fee > Usd::ZERO
        && (reported_cost.is_some() || prices.find_tool_price(WEB_SEARCH).is_none())
    {
        bill.charge_fee(BillKey::Tool(WEB_SEARCH), zero_if_free(search_fee));
    }

    row.pricing = match reported_cost {
        _ if is_free => Pricing::Free,
        Some(_) => Pricing::Reported,
        None => quote.pricing,
    };
    row.bill = bill.build_lines(zero_if_free(token_cost));
    row.cost = row.bill.iter().map(BillLine::sum_cost).sum();
    row.reasoning_tokens = usage.reasoning;
    for usage in reply.extra_usage.iter().map(|extra| &extra.usage).chain([&usage]) {
        row.input_tokens += usage.input;
        row.cache_read_tokens += usage.cache_read;
        row.cache_write_tokens += usage.cache_write;
        row.output_tokens += usage.output;
    }
}
