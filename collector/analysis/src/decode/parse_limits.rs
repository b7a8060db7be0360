//! Limits on the size of the bodies that are parsed.

use blackreel_schemas::Recording;

/// Limits on the number of JSON values in a body, because parsing allocates far more memory per
/// value than a small value's text. `MAX_REQUEST_VALUES` exceeds any context window, and
/// `MAX_RESPONSE_VALUES` exceeds any batch of embeddings.
const MAX_REQUEST_VALUES: usize = 1 << 20;
const MAX_RESPONSE_VALUES: usize = 8 << 20;

pub(super) fn is_within_parse_limits(recording: &Recording) -> bool {
    let is_within_limit = |body: &[u8], max_values: usize| {
        body.len() <= 2 * max_values
            || memchr::memchr3_iter(b',', b'[', b'{', body).nth(max_values).is_none()
    };
    is_within_limit(&recording.request.body, MAX_REQUEST_VALUES)
        && is_within_limit(&recording.response.body, MAX_RESPONSE_VALUES)
}
