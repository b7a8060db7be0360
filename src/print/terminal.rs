//! Notices, coloured diffs and confirmation prompts.

use std::io::{self, IsTerminal};

use blackreel_protocol::compare::{DiffLine, LineChange};
use blackreel_schemas::report::Completeness;

use super::sanitize_line;

/// Prints the reasons that data is incomplete, to stdout if `is_on_stdout` and otherwise to stderr.
pub fn print_notices(completeness: &Completeness, is_on_stdout: bool) {
    for notice in completeness.format_notices() {
        match is_on_stdout {
            true => println!("\n{}", sanitize_line(&notice)),
            false => eprintln!("blackreel: {}", sanitize_line(&notice)),
        }
    }
}

/// Formats `diff` with indentation, and with colour if `out` is a terminal.
pub fn format_diff(diff: &[DiffLine], out: &impl IsTerminal) -> String {
    let is_coloured =
        out.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let formatted_lines = diff.iter().map(|diff_line| {
        match (diff_line.change, sanitize_line(&diff_line.to_string())) {
            (LineChange::Removed, text) if is_coloured => format!("  \x1b[31m{text}\x1b[0m\n"),
            (LineChange::Added, text) if is_coloured => format!("  \x1b[32m{text}\x1b[0m\n"),
            (_, text) => format!("  {text}\n"),
        }
    });
    formatted_lines.collect()
}

/// Prompts with `question` on the terminal. Returns true only for `y` or `yes`.
pub fn prompt_for_confirmation(question: &str) -> io::Result<bool> {
    eprint!("{question} [y/N] ");
    let mut input = String::new();
    io::stdin().read_line(&mut input)?;
    Ok(matches!(&*input.trim().to_lowercase(), "y" | "yes"))
}
