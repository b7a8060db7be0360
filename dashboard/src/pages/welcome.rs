//! `/` before any run is stored: instructions for recording an agent.

use askama::Template;

use super::render::{PageResult, render_template};
use crate::components::format_exports;

#[derive(Template)]
#[template(path = "welcome.html")]
struct WelcomePage {
    exports: Option<String>,
}

pub(super) fn render_page(proxy_url: Option<&str>) -> PageResult {
    render_template(&WelcomePage { exports: proxy_url.map(format_exports) })
}
