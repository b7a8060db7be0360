//! A recorded request as a command for a POSIX shell.

use blackreel_protocol::redaction::credentials::REMOVED;
use blackreel_schemas::Recording;

/// The largest body passed inline. Linux limits an argument to 128 KB, and a larger command is
/// impractical to paste.
const MAX_INLINE_BODY_BYTES: usize = 64_000;
/// Headers that curl generates, or that describe an encoding that was already decoded.
const OMITTED_HEADERS: [&str; 6] = [
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "host",
    "transfer-encoding",
];

/// Formats `recording`'s request as a curl command. The API key is never stored, so the command
/// reads `$API_KEY`.
pub(crate) fn format_curl_command(recording: &Recording) -> String {
    let Recording { upstream, method, target, request, .. } = recording;
    let url = shell_quote(&format!("{}{target}", upstream.url));
    let url = url.replace(&format!("={REMOVED}"), r#"='"$API_KEY"'"#);
    let mut lines = vec![format!("curl --globoff --request {} --url {url}", shell_quote(method))];
    for header in request.headers.iter().filter(|it| !OMITTED_HEADERS.contains(&it.name.as_str())) {
        let (name, value) = (&header.name, String::from_utf8_lossy(&header.value));
        lines.push(match &*value {
            REMOVED if name == "authorization" => {
                r#"-H "authorization: Bearer $API_KEY""#.to_owned()
            }
            REMOVED => format!(r#"-H {}"$API_KEY""#, shell_quote(&format!("{name}: "))),
            _ => format!("-H {}", shell_quote(&format!("{name}: {value}"))),
        });
    }
    let is_printable = |body: &&str| !body.contains(|c: char| c.is_control() && c != '\n');
    match str::from_utf8(&request.body).ok().filter(is_printable) {
        Some("") => {}
        Some(body) if body.len() <= MAX_INLINE_BODY_BYTES => {
            lines.push(format!("--data-raw {}", shell_quote(body)));
        }
        _ => lines.push(format!("--data-binary @{}.request", recording.id)),
    }
    lines.join(" \\\n  ")
}

fn shell_quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
