//! The parameters of reports. Each is declared once, as a struct field from which its flag (with
//! the `clap` feature), its name in a query string and its OpenAPI description are derived.
//!
//! An empty value equals an absent one, the last value of a repeated parameter is used (except for
//! `tag`, which accumulates), and unknown parameters are ignored.

mod common;
mod costs;
mod parameter;
mod query_string;
mod runs;
#[cfg(test)]
mod tests;
mod time;

pub use common::CommonParameters;
pub use costs::{CostParameters, FindingParameters, TotalsParameters};
pub use parameter::{InvalidQueryError, Parameter};
pub use query_string::{format_query_string, parse_query_string};
pub use runs::{CassetteParameters, DiffParameters, RunParameters, SearchParameters};
