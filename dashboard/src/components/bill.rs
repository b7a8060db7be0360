//! The bill as a list of bars.

use askama::Template;
use blackreel_schemas::Usd;
use blackreel_schemas::report::{CostRow, LineKind};

use super::{Bar, FormatCost, PageUrl, Palette, build_tool_url};

/// The components of a tool's cost, each with its colour class.
pub(crate) const COST_COMPONENTS: [(&str, &str); 5] = [
    ("definition", "c1"),
    ("arguments", "c2"),
    ("result", "c3"),
    ("carried", "c4"),
    ("fees", "c5"),
];

#[derive(Template)]
#[template(path = "components/bill.html")]
pub(crate) struct BillView {
    /// Each row with its bar and, for a tool, its page URL.
    lines: Vec<(CostRow, Bar, Option<PageUrl>)>,
    is_by_component: bool,
}

impl BillView {
    /// Bars are coloured by tool if `palette` is given, otherwise by cost component. Tool links
    /// inherit the filters of `page_url`.
    pub fn new(rows: Vec<CostRow>, palette: Option<&Palette>, page_url: Option<&PageUrl>) -> Self {
        let max_cost = rows.iter().filter_map(|row| row.cost_usd).max().unwrap_or_default();
        let build_line = |row: CostRow| {
            let is_tool = row.kind == LineKind::Tool;
            let colour = palette.map(|it| if is_tool { it.get_colour(&row.key) } else { "c0" });
            let link = page_url
                .filter(|_| is_tool)
                .map(|page_url| page_url.with_path(build_tool_url(&row.key)));
            let bar = Self::build_bar(&row, max_cost, colour);
            (row, bar, link)
        };
        Self {
            lines: rows.into_iter().map(build_line).collect(),
            is_by_component: palette.is_none(),
        }
    }

    /// Returns the costs of `row` in the order of [`COST_COMPONENTS`].
    pub fn split_cost(row: &CostRow) -> [Usd; 5] {
        let [definition, arguments, result, carried] = row.usd.parts.into_array();
        [definition, arguments, result, carried, row.usd.fees]
    }

    pub fn build_bar(row: &CostRow, max_cost: Usd, colour: Option<&'static str>) -> Bar {
        let components = COST_COMPONENTS
            .into_iter()
            .zip(Self::split_cost(row))
            .filter(|(_, cost)| *cost > Usd::ZERO);
        let tooltip: Vec<_> =
            components.clone().map(|((name, _), cost)| format!("{name}: {cost}")).collect();
        let components = match colour {
            Some(colour) => vec![(row.cost_usd.unwrap_or_default().to_dollars(), colour)],
            None => components
                .map(|((_, component_colour), cost)| (cost.to_dollars(), component_colour))
                .collect(),
        };
        Bar::new(components, max_cost.to_dollars(), tooltip.join("\n"))
    }
}
