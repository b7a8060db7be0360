//! Converts parameter structs to and from a URL's query string.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::InvalidQueryError;

pub fn parse_query_string<P: DeserializeOwned>(query: &str) -> Result<P, InvalidQueryError> {
    Ok(serde_html_form::from_str(query)?)
}

pub fn format_query_string(parameters: &impl Serialize) -> Result<String, InvalidQueryError> {
    Ok(serde_html_form::to_string(parameters)?)
}
