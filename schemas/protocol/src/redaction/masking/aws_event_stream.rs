//! Masks secrets within the frames of an AWS event stream, and keeps their checksums valid.

use std::borrow::Cow;

use crate::framing::aws_event_stream::{is_stream, parse_frames};

/// Applies `mask` to the newline-joined frame contents, or to `body` itself if it has no frames.
pub(super) fn mask_frames(body: &[u8], mask: impl Fn(&[u8]) -> Cow<'_, [u8]>) -> Cow<'_, [u8]> {
    if !is_stream(body) {
        return mask(body);
    }
    let contents: Vec<_> = parse_frames(body).map(|frame| frame.decode_content()).collect();
    let lines = contents.join(&b'\n');
    let mut output = Cow::Borrowed(body);
    if let Cow::Owned(masked_content) = mask(&lines) {
        let mut start = 0;
        for (frame, content) in parse_frames(body).zip(&contents) {
            frame.overwrite_content(output.to_mut(), &masked_content[start..start + content.len()]);
            start += content.len() + 1;
        }
    }
    // The bytes after the last valid frame are masked without decoding.
    let end = parse_frames(body).last().map_or(0, |frame| frame.range.end);
    if let Cow::Owned(masked_content) = mask(&body[end..]) {
        output.to_mut()[end..].copy_from_slice(&masked_content);
    }
    output
}
