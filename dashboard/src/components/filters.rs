//! The filter bar above a page: a plain form, and links that select the period.

use askama::Template;
use blackreel_schemas::report::{FilterOptions, RunOutcome};

use super::{FormatText, PageUrl};

const RANGES: [(&str, &str); 4] = [("24h", "24h"), ("7d", "7d"), ("30d", "30d"), ("1y", "1y")];

#[derive(Template)]
#[template(path = "components/filters.html")]
pub(crate) struct FilterBar {
    page_url: PageUrl,
    /// Each time range's caption and `since` value.
    ranges: Vec<(&'static str, &'static str)>,
    menus: Vec<FilterMenu>,
    is_for_runs: bool,
}

struct FilterMenu {
    name: &'static str,
    values: Vec<String>,
    selected: String,
}

impl FilterBar {
    pub fn for_costs(page_url: &PageUrl, options: FilterOptions) -> Self {
        let FilterOptions { apps, models, tags, .. } = options;
        Self::new(page_url, [("app", apps), ("model", models), ("tag", tags)])
    }

    pub fn for_runs(page_url: &PageUrl, options: FilterOptions) -> Self {
        let FilterOptions { apps, models, tags, tools, findings } = options;
        let outcomes = RunOutcome::ALL.iter().map(ToString::to_string).collect();
        let menus = [
            ("outcome", outcomes),
            ("app", apps),
            ("model", models),
            ("tool", tools),
            ("tag", tags),
            ("finding", findings),
        ];
        let mut filters = Self { is_for_runs: true, ..Self::new(page_url, menus) };
        filters.ranges[RANGES.len() - 1] = ("All", "");
        filters
    }

    fn new(
        page_url: &PageUrl,
        menus: impl IntoIterator<Item = (&'static str, Vec<String>)>,
    ) -> Self {
        let build_menu = |(name, mut values): (_, Vec<String>)| {
            let selected = page_url.get_parameter(name).to_owned();
            if !selected.is_empty() && !values.contains(&selected) {
                values.push(selected.clone());
            }
            (!values.is_empty()).then_some(FilterMenu { name, values, selected })
        };
        Self {
            page_url: page_url.with_parameter("before", ""),
            ranges: RANGES.into(),
            menus: menus.into_iter().filter_map(build_menu).collect(),
            is_for_runs: false,
        }
    }

    fn is_selected_range(&self, since: &str) -> bool {
        self.page_url.get_parameter("since") == since
            && self.page_url.get_parameter("until").is_empty()
    }

    fn has_custom_range(&self) -> bool {
        !self.ranges.iter().any(|(_, since)| self.is_selected_range(since))
    }

    /// Query parameters that have no form field, and must be preserved when the form is submitted.
    fn iter_hidden_parameters(&self) -> impl Iterator<Item = &(String, String)> {
        self.page_url.iter_parameters().filter(|(name, value)| {
            let is_text_input = self.is_for_runs && matches!(name.as_str(), "q" | "min_cost");
            let is_selected =
                self.menus.iter().any(|menu| menu.name == name && menu.selected == *value);
            !(is_text_input || is_selected)
        })
    }
}
