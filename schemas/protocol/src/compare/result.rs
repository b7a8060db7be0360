//! The result of comparing two requests.

use std::collections::BTreeSet;

use blackreel_schemas::string_enum;

use super::RequestDifference;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ComparisonResult {
    Exact,
    Equivalent(BTreeSet<ToleratedDifference>),
    Diverged(RequestDifference),
}

/// The reason why two requests with different bytes are equivalent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ToleratedDifference {
    Form,
    Ids,
    CurrentTime,
    Directory,
    Duration,
    Mask,
    WrappedTool,
}
string_enum!(ToleratedDifference:
    Form = "form",
    Ids = "client ids",
    CurrentTime = "current time",
    Directory = "working directory",
    Duration = "durations",
    Mask = "masks",
    WrappedTool = "wrapped tool"
);
