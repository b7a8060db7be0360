//! Removes terminal control codes from untrusted text.

/// Replaces the control and bidirectional characters in untrusted `text`, producing one line.
pub fn sanitize_line(text: &str) -> String {
    let is_bidi_control = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(|c: char| c.is_control() || is_bidi_control(c), " ")
}

/// Sanitizes untrusted `text`, preserving its line breaks.
pub fn sanitize_lines(text: &str) -> String {
    text.lines().map(sanitize_line).collect::<Vec<_>>().join("\n")
}

/// Sanitizes untrusted `text`, and truncates it to one line of at most `width` characters.
pub(super) fn truncate_line(text: &str, width: usize) -> String {
    match text.char_indices().nth(width) {
        Some((end, _)) => sanitize_line(&text[..text.floor_char_boundary(end - 1)]) + "…",
        None => sanitize_line(text),
    }
}
