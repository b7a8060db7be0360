//! `blackreel sql`.

use blackreel_protocol::json::LenientValue;
use serde_json::{Map, Value};

use crate::print::{OutputFormat, ReportTable, TableCell};
use crate::reports::run_with_notices;
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct SqlArgs {
    /// A read-only query
    // The query may start with a `--` comment.
    #[arg(allow_hyphen_values = true)]
    query: String,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn run_command(args: SqlArgs, settings: &Settings) -> anyhow::Result<()> {
    settings.reject_server_flag("sql")?;
    run_with_notices(settings, args.format, print_report(args, settings)).await
}

async fn print_report(args: SqlArgs, settings: &Settings) -> anyhow::Result<()> {
    let result = settings.get_store()?.run_user_query(&args.query).await?;
    let mut table = ReportTable::new(result.columns.iter().map(String::as_str));
    for row in &result.rows {
        table.add_row(row.iter().map(|value| match value {
            Value::Number(number) => TableCell::from_number(number),
            other => TableCell::from_text(other.to_text()),
        }));
    }
    let to_object = |row: Vec<Value>| result.columns.iter().cloned().zip(row).collect();
    let objects: Vec<Map<String, Value>> = result.rows.into_iter().map(to_object).collect();
    Ok(args.format.print(&objects, &table)?)
}
