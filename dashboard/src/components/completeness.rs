//! The notice that lists why the stored data is incomplete.

use askama::Template;

use super::FormatText;

#[derive(Template)]
#[template(path = "components/completeness.html")]
pub(crate) struct CompletenessNotice {
    pub lines: Vec<String>,
}
