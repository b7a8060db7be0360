//! The first difference between two requests, and its line diff.

use std::cmp::Ordering;
use std::fmt;
use std::time::Duration;

use serde::Serialize;
use similar::{ChangeTag, TextDiff};

use super::NormalizedRequest;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RequestDifference {
    /// A one-line description, such as "the result of `search` changed".
    pub summary: String,
    pub recorded: String,
    pub live: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiffLine {
    pub change: LineChange,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineChange {
    None,
    Removed,
    Added,
}

impl RequestDifference {
    const MAX_LINES: usize = 40;
    const MAX_LINE_WIDTH: usize = 240;

    pub(super) fn from_index(
        index: usize,
        recorded: &NormalizedRequest,
        live: &NormalizedRequest,
    ) -> Self {
        let describe_entry = |request: &NormalizedRequest| {
            let entry = request.entries.get(index)?;
            Some((request.format_heading(entry), entry.normalized.text.clone()))
        };
        // Whether this side's item occurs later on the other side: (same text, same heading).
        let occurs_later = |request: &NormalizedRequest, other: &NormalizedRequest| {
            let (item, later) = (&request.entries[index].normalized, &other.entries[index + 1..]);
            let has_text = later.iter().any(|entry| entry.normalized.hash == item.hash);
            (has_text, later.iter().any(|entry| entry.normalized.heading == item.heading))
        };
        let (summary, recorded, live) = match (describe_entry(recorded), describe_entry(live)) {
            (Some((old_heading, old)), Some((new_heading, new)))
                if old_heading == new_heading && old == new =>
            {
                (format!("the {new_heading} belongs to a different call"), old, new)
            }
            (Some((old_heading, old)), Some((new_heading, new))) if old_heading == new_heading => {
                (format!("the {new_heading} changed"), old, new)
            }
            (Some((old_heading, old)), Some((new_heading, new))) => {
                match occurs_later(recorded, live).cmp(&occurs_later(live, recorded)) {
                    Ordering::Greater => (format!("the {new_heading} is new"), String::new(), new),
                    Ordering::Less => (format!("the {old_heading} is missing"), old, String::new()),
                    Ordering::Equal => {
                        (format!("the {new_heading} replaces the {old_heading}"), old, new)
                    }
                }
            }
            (Some((old_heading, old)), None) => {
                (format!("the {old_heading} is missing"), old, String::new())
            }
            (None, new) => {
                let (new_heading, new) = new.unwrap_or_default();
                (format!("the {new_heading} is new"), String::new(), new)
            }
        };
        Self { summary, recorded, live }
    }

    /// Returns the changed lines with two lines of context, truncated to `MAX_LINES` lines of
    /// `MAX_LINE_WIDTH` characters.
    pub fn diff_lines(&self) -> Vec<DiffLine> {
        let mut config = TextDiff::configure();
        let diff =
            config.timeout(Duration::from_millis(200)).diff_lines(&self.recorded, &self.live);
        let mut lines = Vec::new();
        for operation in diff.grouped_ops(2).concat() {
            let old = diff.old_slice(operation.old_range().start).unwrap_or_default();
            let new = diff.new_slice(operation.new_range().start).unwrap_or_default();
            let common_prefix_length =
                old.chars().zip(new.chars()).take_while(|(a, b)| a == b).count();
            lines.extend(diff.iter_changes(&operation).map(|line| {
                let (change, position) = match line.tag() {
                    ChangeTag::Equal => (LineChange::None, 0),
                    ChangeTag::Delete => (LineChange::Removed, common_prefix_length),
                    ChangeTag::Insert => (LineChange::Added, common_prefix_length),
                };
                DiffLine {
                    change,
                    text: truncate_line(line.value().trim_end_matches('\n'), position),
                }
            }));
        }
        if lines.len() > Self::MAX_LINES {
            let text = format!("… {} more lines", lines.len() - Self::MAX_LINES);
            lines.splice(Self::MAX_LINES.., [DiffLine { change: LineChange::None, text }]);
        }
        lines
    }
}

/// Returns `line` or, if it is too long, the part around character index `position`.
fn truncate_line(line: &str, position: usize) -> String {
    const WIDTH: usize = RequestDifference::MAX_LINE_WIDTH;
    let length = line.chars().count();
    let start = position.saturating_sub(WIDTH / 3).min(length.saturating_sub(WIDTH));
    let ellipsis = |is_truncated| if is_truncated { "…" } else { "" };
    let part: String = line.chars().skip(start).take(WIDTH).collect();
    format!("{}{part}{}", ellipsis(start > 0), ellipsis(start + WIDTH < length))
}

impl fmt::Display for DiffLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = match self.change {
            LineChange::None => ' ',
            LineChange::Removed => '-',
            LineChange::Added => '+',
        };
        write!(f, "{sign} {}", self.text)
    }
}
