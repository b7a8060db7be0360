//! Masks the parts of a recording. The collector masks the request body separately, per blob.

use std::borrow::Cow;

use blackreel_schemas::Recording;
use blackreel_schemas::item::Content;
use bytes::Bytes;

use super::secrets::{find_secrets, mask_secrets, mask_text};
use super::stream::mask_stream;
use crate::dialect::Reply;
use crate::framing::events::is_stream;

/// Masks secrets in a [`Recording`].
pub trait MaskingExt {
    /// Masks the target and the headers.
    fn mask_heads(&mut self);

    /// Masks the response body, and returns whether it changed. `reply`, if the body was decodable,
    /// allows a cheap check for secrets that span several deltas.
    fn mask_response(&mut self, reply: Option<&Reply>) -> bool;
}

impl MaskingExt for Recording {
    fn mask_heads(&mut self) {
        self.target = mask_text(&self.target);
        for header in self.request.headers.iter_mut().chain(&mut self.response.headers) {
            mask_in_place(&mut header.value);
        }
    }

    fn mask_response(&mut self, reply: Option<&Reply>) -> bool {
        let body = &mut self.response.body;
        let complete_reply = reply.filter(|reply| !reply.has_alternatives);
        let changed = if complete_reply.map_or_else(|| is_stream(body), has_secret) {
            let masked_body = Bytes::from(mask_stream(body));
            std::mem::replace(body, masked_body) != *body
        } else {
            mask_in_place(body)
        };
        self.masked |= changed;
        changed
    }
}

/// Masks `bytes`, and returns whether they changed.
pub fn mask_in_place(bytes: &mut Bytes) -> bool {
    let Cow::Owned(masked_body) = mask_secrets(bytes) else { return false };
    *bytes = masked_body.into();
    true
}

fn has_secret(reply: &Reply) -> bool {
    reply.items.iter().any(|item| {
        let text = match &item.content {
            Content::Text(text) | Content::Thinking { text, .. } => text,
            Content::Call(call) => &call.arguments,
            Content::Opaque { json, .. } => json,
            _ => "",
        };
        find_secrets(text.as_bytes()).next().is_some()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::RecordingExt;

    #[test]
    fn secret_streamed_in_an_alternative_choice_is_masked() {
        let chat = |text| json!({"choices": [{"index": 1, "delta": {"content": text}}]});
        let gemini =
            |text| json!({"candidates": [{"index": 1, "content": {"parts": [{"text": text}]}}]});
        let dialects: [(_, fn(_) -> Value); 2] =
            [("/v1/chat/completions", chat), ("/v1/models/m:streamGenerateContent", gemini)];
        for (target, chunk) in dialects {
            let deltas = ["ghp_", "QQQQQQQQQQQQQQQQQQ", "QQQQQQQQQQQQQQQQQQ"];
            let body = deltas.map(|text| format!("data: {}\n\n", chunk(text))).concat();
            let (method, target) = ("POST".to_owned(), target.to_owned());
            let mut recording = Recording { method, target, status: 200, ..Recording::default() };
            recording.response.body = body.clone().into();

            let reply = recording.detect_dialect().unwrap().0.decode_reply(&recording);
            assert!(recording.mask_response(Some(&reply)));
            assert_eq!(recording.response.body, body.replace('Q', "*"));
        }
    }
}
