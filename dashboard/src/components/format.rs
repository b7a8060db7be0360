//! Formats numbers, times and names for pages. An unknown value is shown as a dash, never as zero.

use askama::Template;
use blackreel_schemas::Usd;
use blackreel_schemas::duration::format_millis;
use blackreel_schemas::report::{CostRow, Exchange, RunSummary};
use blackreel_schemas::rows::{LatencySource, Pricing};
use jiff::Timestamp;
use jiff::tz::TimeZone;

const UNKNOWN: &str = "–";

pub(crate) trait FormatNumber {
    fn to_f64(&self) -> f64;

    /// Formats with thousands separators: `1,234,567`.
    fn format_grouped(&self) -> String {
        let digits = format!("{:.0}", self.to_f64());
        let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
        groups.collect::<Vec<_>>().join(",")
    }

    /// Formats with a magnitude suffix: `1.2M`.
    fn format_compact(&self) -> String {
        match self.to_f64() {
            ..9_999.5 => self.format_grouped(),
            amount @ ..999_950.0 => format!("{:.1}k", amount / 1e3),
            amount @ ..999_950_000.0 => format!("{:.1}M", amount / 1e6),
            amount => format!("{:.1}B", amount / 1e9),
        }
    }

    /// Formats as a byte size: `1.2 MB`.
    fn format_bytes(&self) -> String {
        match self.to_f64() {
            bytes @ ..999.5 => format!("{bytes:.0} B"),
            bytes @ ..999_950.0 => format!("{:.1} kB", bytes / 1e3),
            bytes @ ..999_950_000.0 => format!("{:.1} MB", bytes / 1e6),
            bytes => format!("{:.1} GB", bytes / 1e9),
        }
    }

    /// Formats as a count of `noun`: `1 step`, `2 steps`.
    fn format_count(&self, noun: &str) -> String {
        format!("{} {noun}{}", self.format_grouped(), if self.to_f64() == 1.0 { "" } else { "s" })
    }

    fn format_percent(&self) -> String {
        match self.to_f64() * 100.0 {
            percent if percent > 0.0 && percent < 9.95 => format!("{percent:.1}%"),
            percent => format!("{percent:.0}%"),
        }
    }
}

macro_rules! impl_format_number {
    ($($number:ty),+) => {$(
        impl FormatNumber for $number {
            fn to_f64(&self) -> f64 {
                *self as f64
            }
        }
    )+};
}
impl_format_number!(u32, u64, i64, usize, f64);

/// Returns `part / total`, or `None` if `total` is not positive.
pub(crate) fn compute_ratio(part: impl FormatNumber, total: impl FormatNumber) -> Option<f64> {
    (total.to_f64() > 0.0).then(|| part.to_f64() / total.to_f64())
}

/// Formats `dollars` for a chart, without trailing zeros after the cents.
pub(crate) fn format_dollars(dollars: f64) -> String {
    let text = Usd::from_dollars(dollars).to_string();
    let cents = text.find('.').map_or(text.len(), |point| point + 3);
    text[..text.trim_end_matches('0').len().max(cents)].to_owned()
}

/// Returns `≤` for a latency measured as the gap between requests, which is only an upper bound.
pub(crate) fn get_latency_prefix(source: &Option<LatencySource>) -> &'static str {
    if *source == Some(LatencySource::Gap) { "≤" } else { "" }
}

pub(crate) trait FormatMillis {
    fn format_millis(&self) -> String;
}

impl FormatMillis for f64 {
    fn format_millis(&self) -> String {
        if (0.001..1.0).contains(self) {
            format!("{:.0} µs", self * 1e3)
        } else {
            format_millis(*self)
        }
    }
}

impl FormatMillis for Option<f64> {
    fn format_millis(&self) -> String {
        self.map_or_else(|| UNKNOWN.to_owned(), |millis| millis.format_millis())
    }
}

/// Formats a cost, prefixed with `~` if it is estimated or `≥` if it is incomplete.
pub(crate) trait FormatCost {
    fn format_cost(&self) -> String;
}

fn format_prefixed_cost(cost: Option<Usd>, is_partial: bool, is_estimated: bool) -> String {
    let prefix = if is_partial {
        "≥"
    } else if is_estimated {
        "~"
    } else {
        ""
    };
    cost.map_or_else(|| "unpriced".to_owned(), |cost| format!("{prefix}{cost}"))
}

impl FormatCost for RunSummary {
    fn format_cost(&self) -> String {
        format_prefixed_cost(
            self.cost_usd,
            self.unpriced_exchanges > 0,
            self.estimated_exchanges > 0,
        )
    }
}

impl FormatCost for Exchange {
    fn format_cost(&self) -> String {
        let is_estimated =
            self.pricing == Pricing::Approximate || self.usage.is_some_and(|usage| usage.estimated);
        format_prefixed_cost(self.cost_usd, self.pricing == Pricing::Unpriced, is_estimated)
    }
}

impl FormatCost for CostRow {
    fn format_cost(&self) -> String {
        format_prefixed_cost(self.cost_usd, self.unpriced, self.is_estimated())
    }
}

impl FormatCost for Option<Usd> {
    fn format_cost(&self) -> String {
        format_prefixed_cost(*self, false, false)
    }
}

pub(crate) trait FormatTimestamp {
    /// Formats the time in the system time zone.
    fn format_local(&self) -> String;
    fn format_relative(&self) -> String;
}

impl FormatTimestamp for Timestamp {
    fn format_local(&self) -> String {
        let zone = TimeZone::system();
        let time = zone.to_datetime(*self).strftime("%b %-d, %Y, %H:%M:%S");
        format!("{time} {}", zone.to_offset_info(*self).abbreviation())
    }

    fn format_relative(&self) -> String {
        match Self::now().duration_since(*self).as_mins() {
            ..1 => "just now".to_owned(),
            minutes @ ..60 => format!("{minutes} min ago"),
            minutes @ ..1440 => format!("{} h ago", minutes / 60),
            _ => TimeZone::system().to_datetime(*self).strftime("%b %-d, %H:%M").to_string(),
        }
    }
}

/// A Blackreel message in which text between backticks is rendered as `<code>`.
#[derive(Template)]
#[template(
    ext = "html",
    source = "{% for part in text.split('`') %}{% if loop.index % 2 == 0 %}<code>{{ part }}</code>\
        {% else %}{{ part }}{% endif %}{% endfor %}"
)]
pub(crate) struct InlineCodeText<'a> {
    text: &'a str,
}

pub(crate) trait FormatText {
    fn format_inline_code(&self) -> InlineCodeText<'_>;
    /// Formats an identifier as a caption: `cache_miss` becomes `Cache miss`.
    fn format_caption(&self) -> String;
}

impl FormatText for str {
    fn format_inline_code(&self) -> InlineCodeText<'_> {
        InlineCodeText { text: self }
    }

    fn format_caption(&self) -> String {
        let mut letters = self.chars().map(|c| if c == '_' { ' ' } else { c });
        letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_round_into_the_next_unit() {
        assert_eq!(1_234_567_u64.format_grouped(), "1,234,567");
        assert_eq!(
            [9_999, 10_000, 999_949, 999_950_u64].map(|n| n.format_compact()),
            ["9,999", "10.0k", "999.9k", "1.0M"]
        );
        assert_eq!([999, 999_950_u64].map(|n| n.format_bytes()), ["999 B", "1.0 MB"]);
        assert_eq!(
            [0.0, 0.0123, 0.0996, 1.0].map(|n| n.format_percent()),
            ["0%", "1.2%", "10%", "100%"]
        );
    }
}
