//! Text formatting that the CLI and the dashboard share.

use super::CostTotals;

/// Escapes `text` for a CSV cell, to prevent spreadsheet formula and terminal escape injection.
pub fn escape_csv_cell(text: &str) -> String {
    let text = text.replace(|c: char| c.is_control() && c != '\n', " ");
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

impl CostTotals {
    /// Returns one sentence for each category of estimated or excluded exchanges.
    pub fn format_caveats(&self) -> Vec<String> {
        let spend = &self.spend;
        let example = self.unpriced_models.first().map_or("MODEL", String::as_str);
        let caveats = [
            (
                spend.estimated_exchanges,
                "Estimated",
                format!("for {} of the total", spend.estimated_usd),
            ),
            (
                spend.unpriced_exchanges,
                "Excluded as unpriced",
                format!(
                    "of {}. Add [prices.models.{example:?}] with `input` and `output` to blackreel.toml, \
                 then run `blackreel reindex`",
                    self.unpriced_models.join(", ")
                ),
            ),
            (
                spend.undecoded_exchanges,
                "Excluded as undecoded",
                "such as Batch API jobs".to_owned(),
            ),
            (self.dropped_exchanges as i64, "Excluded as dropped", "never recorded".to_owned()),
        ];
        let format_sentence = |(count, category, detail)| match count {
            ..=0 => None,
            1 => Some(format!("{category}: 1 exchange, {detail}.")),
            _ => Some(format!("{category}: {count} exchanges, {detail}.")),
        };
        caveats.into_iter().filter_map(format_sentence).collect()
    }
}
