//! Runs and their steps as tables.

use std::io::{self, Write};

use blackreel_schemas::item::ToolOutcome;
use blackreel_schemas::recording::Origin;
use blackreel_schemas::report::{Exchange, Run, RunSummary};
use jiff::tz::TimeZone;

use super::{ReportTable, TableCell, sanitize_line};

pub fn build_table(runs: &[RunSummary], zone: &TimeZone) -> ReportTable {
    let mut table = ReportTable::new([
        "run", "started", "outcome", "steps", "calls", "time", "cost", "origin", "app", "about",
    ]);
    for run in runs {
        let description = run.reason.as_ref().or(run.name.as_ref()).or(run.title.as_ref());
        table.add_row([
            TableCell::from_text(run.id),
            TableCell::from_text(zone.to_datetime(run.started_at).strftime("%Y-%m-%d %H:%M:%S")),
            TableCell::from_text(run.outcome),
            TableCell::from_number(run.exchange_count),
            TableCell::from_number(run.tool_call_count),
            TableCell::from_millis(Some(run.duration_ms)),
            TableCell::from_cost(run.cost_usd)
                .with_prefix_if("~", run.estimated_exchanges > 0 && run.cost_usd.is_some())
                .with_prefix_if("≥", run.unpriced_exchanges > 0 && run.cost_usd.is_some()),
            TableCell::from_text(run.origin).hide_if(run.origin == Origin::Live),
            TableCell::from_text(run.app.as_deref().unwrap_or_default()),
            TableCell::from_truncated_text(description.map_or("", String::as_str), 50),
        ]);
    }
    table
}

pub fn write_heading(out: &mut impl Write, run: &RunSummary) -> io::Result<()> {
    writeln!(out, "Run {}: {}", run.id, run.outcome)?;
    let fields =
        [("Why", &run.reason), ("Name", &run.name), ("App", &run.app), ("Asked", &run.title)];
    for (label, value) in fields {
        if let Some(value) = value {
            writeln!(out, "{label}: {}", sanitize_line(value))?;
        }
    }
    writeln!(out)
}

pub fn build_steps_table(run: &Run) -> ReportTable {
    let mut table = ReportTable::new([
        "step",
        "turn",
        "agent",
        "model",
        "status",
        "input",
        "cached",
        "output",
        "first_token",
        "time",
        "cost",
        "did",
    ]);
    for (exchange, step) in run.exchanges.iter().zip(1..) {
        let usage = exchange.usage;
        let is_estimated = usage.is_some_and(|usage| usage.estimated);
        let count =
            |count: Option<u64>| count.map_or_else(TableCell::empty, TableCell::from_number);
        table.add_row([
            TableCell::from_number(step),
            TableCell::from_number(exchange.turn),
            TableCell::from_truncated_text(exchange.agent.as_deref().unwrap_or_default(), 20),
            TableCell::from_text(format_model(exchange)),
            count(exchange.status.map(u64::from)),
            count(usage.map(|usage| usage.input_tokens)).with_prefix_if("~", is_estimated),
            count(usage.map(|usage| usage.cache_read_tokens)),
            count(usage.map(|usage| usage.output_tokens)).with_prefix_if("~", is_estimated),
            TableCell::from_millis(exchange.first_token_ms),
            TableCell::from_millis(Some(exchange.duration_ms)),
            TableCell::from_cost(exchange.cost_usd),
            TableCell::from_truncated_text(&describe_action(exchange), 70),
        ]);
    }
    table
}

fn format_model(exchange: &Exchange) -> String {
    let model = exchange.model.as_ref().unwrap_or(&exchange.upstream);
    let provider = exchange.answered_by.as_ref();
    provider.map_or_else(|| model.clone(), |provider| format!("{model} via {provider}"))
}

fn describe_action(exchange: &Exchange) -> String {
    let calls = exchange.tool_calls.iter().map(|call| match call.outcome {
        ToolOutcome::Failed => format!("{} (failed)", call.name),
        _ => call.name.clone(),
    });
    let calls = Some(calls.collect::<Vec<_>>().join(", ")).filter(|calls| !calls.is_empty());
    let action = exchange.error.clone().or(calls).or_else(|| exchange.stop_reason.clone());
    action.unwrap_or_else(|| format!("{} {}", exchange.method, exchange.path))
}
