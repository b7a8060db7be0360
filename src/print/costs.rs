//! Prints the cost table and its total.

use std::io::{self, Write};

use blackreel_schemas::Usd;
use blackreel_schemas::report::{CostRow, CostTotals, GroupBy, LineKind};
use blackreel_schemas::rows::LatencySource;

use super::{ReportTable, TableCell, sanitize_line};

#[rustfmt::skip]
const COLUMNS: [&str; 18] = [
    "kind", "calls", "failed", "cost", "definition", "arguments", "result", "carried", "fees", "tokens",
    "result_bytes", "p50", "p95", "p99", "latency_source", "succeeded", "unknown", "estimated",
];

pub fn build_table(by: &GroupBy, rows: &[CostRow]) -> ReportTable {
    let mut table = ReportTable::new([&*by.to_string()].into_iter().chain(COLUMNS));
    for row in rows {
        let is_other = *by == GroupBy::Tool && row.kind == LineKind::Other;
        let build_component_cell =
            |amount: Usd| TableCell::from_cost(Some(amount)).hide_if(amount == Usd::ZERO);
        let latency = row.latency_ms.map(|latency| [latency.p50, latency.p95, latency.p99]);
        let is_upper_bound = row.latency_source == Some(LatencySource::Gap);
        // Estimates below 1% of the cost are not flagged, since they would flag every row.
        let is_estimated = row.is_estimated();
        let counts = [
            TableCell::from_truncated_text(&row.key, 48).with_prefix_if("· ", is_other),
            TableCell::from_text(row.kind).hide_if(true),
            TableCell::from_number(row.calls).hide_if(is_other),
            TableCell::from_number(row.outcomes.failed).hide_if(row.outcomes.failed == 0),
            TableCell::from_cost(row.cost_usd)
                .with_prefix_if("~", is_estimated)
                .with_prefix_if("≥", row.unpriced && row.cost_usd.is_some()),
        ];
        let components =
            row.usd.parts.into_array().into_iter().chain([row.usd.fees]).map(build_component_cell);
        let sizes = [
            TableCell::from_number(row.tokens.into_array().iter().sum::<i64>()),
            row.mean_result_bytes.map_or_else(TableCell::empty, TableCell::from_number),
        ];
        let times = (0..3).map(|index| {
            TableCell::from_millis(latency.map(|times| times[index]))
                .with_prefix_if("≤", is_upper_bound)
        });
        let details = [
            TableCell::from_text(row.latency_source.map_or("", LatencySource::name)),
            TableCell::from_number(row.outcomes.succeeded),
            TableCell::from_number(row.outcomes.unknown),
            TableCell::from_cost(Some(row.estimated_usd)),
        ];
        table.add_row(
            counts
                .into_iter()
                .chain(components)
                .chain(sizes)
                .chain(times)
                .chain(details.map(|cell| cell.hide_if(true))),
        );
    }
    table
}

/// Writes the total cost of `rows`, followed by the caveats about its accuracy.
pub fn write_totals(out: &mut impl Write, totals: &CostTotals, rows: &[CostRow]) -> io::Result<()> {
    let cost: Usd = rows.iter().filter_map(|row| row.cost_usd).sum();
    let share = if cost == totals.spend.cost_usd {
        String::new()
    } else {
        format!(" of {}", totals.spend.cost_usd)
    };
    let bound = if totals.spend.unpriced_exchanges > 0 { "≥" } else { "" };
    writeln!(out, "\nTotal {bound}{cost}{share}, over {} exchanges.", totals.spend.exchanges)?;
    totals
        .format_caveats()
        .iter()
        .try_for_each(|caveat| writeln!(out, "{}", sanitize_line(caveat)))?;
    if rows.iter().any(|row| row.latency_source == Some(LatencySource::Gap)) {
        writeln!(out, "≤ is the time from a call to the request with its result: an upper bound.")?;
    }
    Ok(())
}
