//! Parses the exit status that Codex prefixes to each tool result, because the Responses API has no
//! tool error flag.

use std::sync::LazyLock;

use blackreel_schemas::item::Content;
use regex::Regex;

/// Matches the status prefix of a script, a command, or a command within a script.
static EXIT_STATUS_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    let alternatives = [
        r"Script (completed|failed)\nWall time",
        r"Chunk ID: \w+\nWall time: [ -~]*\nProcess exited with code (-?\d+)\n",
        r"Exit code: (-?\d+)\nWall time",
        r#"\{"chunk_id":"\w+","wall_time_seconds":[0-9.e-]+,"exit_code":(-?\d+),"#,
    ];
    Regex::new(&format!("(?-u)^(?:{})", alternatives.join("|")))
        .expect("EXIT_STATUS_PATTERN must be a valid regular expression")
});

/// Returns whether any Codex status prefix in `result` reports a failure. Returns `None` if
/// `result` has no status prefix, or its command is still running.
pub(super) fn parse_failure_status(result: &[Content]) -> Option<bool> {
    let statuses = result.iter().filter_map(|part| match part {
        Content::Text(text) => {
            EXIT_STATUS_PATTERN.captures(text).map(|captures| captures.extract().1)
        }
        _ => None,
    });
    statuses.map(|[status]| !matches!(status, "completed" | "0")).reduce(|a, b| a || b)
}
