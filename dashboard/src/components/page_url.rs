//! The current page's URL, and URLs derived from it. The query string holds all view and filter
//! state.

use std::fmt;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use blackreel_schemas::report::parameters::{InvalidQueryError, parse_query_string};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use url::form_urlencoded;

/// The filters that are preserved in links between pages.
const SHARED_FILTERS: [&str; 6] = ["since", "until", "tz", "app", "model", "tag"];
const PATH_SEGMENT_ENCODE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');

#[derive(Clone, Debug, Default)]
pub(crate) struct PageUrl {
    pub path: String,
    /// Decoded name-value pairs, in order.
    parameters: Vec<(String, String)>,
}

impl PageUrl {
    /// Returns this URL with `name` set to `value`; an empty value removes it.
    pub fn with_parameter(&self, name: &str, value: impl fmt::Display) -> Self {
        let mut page_url = self.clone();
        page_url.parameters.retain(|(key, _)| key != name);
        page_url.parameters.push((name.to_owned(), value.to_string()));
        page_url
    }

    /// Returns the URL of `path` with this URL's shared filters.
    pub fn with_path(&self, path: impl fmt::Display) -> Self {
        let shared =
            self.parameters.iter().filter(|(name, _)| SHARED_FILTERS.contains(&name.as_str()));
        Self { path: path.to_string(), parameters: shared.cloned().collect() }
    }

    /// Iterates over the parameters that have a non-empty value.
    pub fn iter_parameters(&self) -> impl DoubleEndedIterator<Item = &(String, String)> {
        self.parameters.iter().filter(|(_, value)| !value.is_empty())
    }

    /// Returns the last non-empty value of `name`.
    pub fn find_parameter(&self, name: &str) -> Option<&str> {
        self.iter_parameters().rfind(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Like `find_parameter`, but returns an empty string if `name` has no value.
    pub fn get_parameter(&self, name: &str) -> &str {
        self.find_parameter(name).unwrap_or_default()
    }

    pub fn parse_query<P: DeserializeOwned>(&self) -> Result<P, InvalidQueryError> {
        parse_query_string(&self.format_query())
    }

    fn format_query(&self) -> String {
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs(self.iter_parameters())
            .finish()
    }

    /// Parses the one-based parameter `name` as a zero-based index, clamped to a list of `length`.
    pub fn parse_index(&self, name: &str, length: usize) -> Option<usize> {
        Some(self.get_parameter(name).parse::<usize>().ok()?.min(length).saturating_sub(1))
    }
}

pub(crate) fn build_tool_url(tool: &str) -> String {
    format!("/tools/{}", utf8_percent_encode(tool, PATH_SEGMENT_ENCODE_SET))
}

impl fmt::Display for PageUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let query = self.format_query();
        write!(f, "{}{}{query}", self.path, if query.is_empty() { "" } else { "?" })
    }
}

impl<S: Sync> FromRequestParts<S> for PageUrl {
    type Rejection = !;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, !> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        Ok(Self { path: parts.uri.path().to_owned(), parameters: pairs.into_owned().collect() })
    }
}
