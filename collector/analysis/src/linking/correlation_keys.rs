//! The keys that correlate a tool call with its traffic: hashes of the values that both contain.

use blackreel_protocol::json::{canonicalize, parse};
use blackreel_protocol::key_hasher::KeyHasher;
use blackreel_schemas::{Id, Recording};
use percent_encoding::percent_decode_str;
use serde_json::Value;

/// The maximum size of a plain HTTP request body that is searched for call arguments.
const MAX_BODY_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(super) struct CorrelationKeyBuilder {
    pub launch: Id,
    pub scope: KeyHasher,
    /// Values with fewer bytes than this are ignored, because they may occur in unrelated traffic.
    pub min_value_length: usize,
}

impl CorrelationKeyBuilder {
    /// Returns one key per member of `arguments`, and one for the complete value.
    pub fn build_argument_keys(self, arguments: Value) -> Vec<u64> {
        let arguments = canonicalize(arguments);
        let hasher = KeyHasher::new("arguments").add_u64s([u128::from(self.launch) as u64]);
        self.build_member_keys(&arguments)
            .chain([hasher.add_text(&arguments.to_string()).0])
            .collect()
    }

    /// Returns one key for each value in a path, a query, a form or a JSON body.
    pub fn build_request_keys(self, recording: &Recording, body: &[u8]) -> Vec<u64> {
        let body = if body.len() > MAX_BODY_BYTES { &[] } else { body };
        let json: Option<Value> = parse(body);
        let query = recording.target.split_once('?').unwrap_or_default().1.as_bytes();
        let forms = [query].into_iter().chain(json.is_none().then_some(body));
        let fields = forms.flat_map(url::form_urlencoded::parse).map(|(_, value)| value);
        let segments = recording.path().split('/');
        let segments = segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy());
        let keys = fields.chain(segments).filter_map(|text| self.build_text_key(&text));
        keys.chain(self.build_member_keys(&json.unwrap_or_default())).collect()
    }

    fn build_member_keys(self, object: &Value) -> impl Iterator<Item = u64> {
        let values = object.as_object().into_iter().flat_map(|members| members.values());
        values.filter_map(move |value| match value {
            Value::Number(number) => self.build_text_key(&number.to_string()),
            _ => self.build_text_key(value.as_str()?),
        })
    }

    fn build_text_key(self, text: &str) -> Option<u64> {
        (text.len() >= self.min_value_length).then(|| self.scope.add_text("value").add_text(text).0)
    }
}
