//! Decides whether two requests are equivalent and, if not, finds their first difference.
//!
//! - A [`RequestNormalizer`] converts a request of any dialect into normalized items. This removes
//!   client-specific variation: key order, split turns, the order of parallel results and
//!   client-generated ids.
//! - Items are compared pairwise. A volatile value, such as the current time, is tolerated only if
//!   both sides have such a value at the same position; see [`RequestComparator`].
//! - Any other difference is a divergence.

mod changes;
mod current_time;
mod difference;
mod normalize;
mod normalized_item;
mod normalized_request;
mod result;
mod tolerance;
mod undecoded_fields;

pub use changes::{ItemChange, align_keys};
pub use current_time::RequestContext;
pub use difference::{DiffLine, LineChange, RequestDifference};
pub use normalize::RequestNormalizer;
pub use normalized_item::NormalizedItem;
pub use normalized_request::{NormalizedRequest, RequestEntry};
pub use result::{ComparisonResult, ToleratedDifference};
pub use tolerance::RequestComparator;

#[cfg(test)]
mod tests;
