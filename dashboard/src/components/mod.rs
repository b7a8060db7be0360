//! Components shared by pages. A component with a template renders as escaped HTML.

mod bill;
mod block;
mod chart;
mod completeness;
mod curl;
mod exports;
mod filters;
mod format;
mod markdown;
mod page_url;
mod period;
mod step;
mod waterfall;

use askama::filters::HtmlSafe;
pub(crate) use bill::{BillView, COST_COMPONENTS};
pub(crate) use block::{BlockBuilder, ItemBlock, hash_item_text};
pub(crate) use chart::{Bar, Chart, ChartColumn, Palette};
pub(crate) use completeness::CompletenessNotice;
pub(crate) use curl::format_curl_command;
pub(crate) use exports::format_exports;
pub(crate) use filters::FilterBar;
pub(crate) use format::{
    FormatCost, FormatMillis, FormatNumber, FormatText, FormatTimestamp, compute_ratio,
    format_dollars, get_latency_prefix,
};
pub(crate) use page_url::{PageUrl, build_tool_url};
pub(crate) use period::Period;
pub(crate) use step::{StepCard, build_step_url};
pub(crate) use waterfall::Waterfall;

impl HtmlSafe for Bar {}
impl HtmlSafe for BillView {}
impl HtmlSafe for ItemBlock {}
impl HtmlSafe for Chart {}
impl HtmlSafe for FilterBar {}
impl HtmlSafe for markdown::Markdown {}
impl HtmlSafe for format::InlineCodeText<'_> {}
impl HtmlSafe for StepCard {}
impl HtmlSafe for Waterfall {}
