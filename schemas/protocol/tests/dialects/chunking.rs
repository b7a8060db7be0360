//! Decoding does not depend on how a body is split into chunks or blobs.

use std::io::Write;

use blackreel_protocol::RecordingExt;
use blackreel_protocol::body_split::BodySplit;
use blackreel_protocol::dialect::Reply;
use blackreel_schemas::recording::Header;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::{build_recording, build_samples, decode_exchange, decode_reply};

fn encode_all_formats(body: &[u8]) -> [(&'static str, Vec<u8>); 4] {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(body).and_then(|()| zlib.write_all(body)).unwrap();
    [
        ("identity", body.to_vec()),
        ("gzip", gzip.finish().unwrap()),
        ("deflate", zlib.finish().unwrap()),
        ("zstd", zstd::encode_all(body, 1).unwrap()),
    ]
}

#[test]
fn every_dialect_decodes_same_reply_for_every_chunk_boundary_and_encoding() {
    for sample in build_samples() {
        let (body, reply) = (sample.encode_body(), sample.decode_reply());
        for (encoding, encoded) in encode_all_formats(&body) {
            for boundary in 1..encoded.len() as u32 {
                let mut recording = build_recording(sample.target, "", encoded.clone());
                recording.response.headers.push(Header::new("content-encoding", encoding));
                recording.chunk_ends = vec![boundary, encoded.len() as u32];
                recording.chunk_micros = vec![1, 2];
                recording.sanitize();

                let case = (sample.target, encoding, boundary);
                let chunks: Vec<_> = recording.iter_chunks().map(|(_, chunk)| chunk).collect();
                assert_eq!(chunks.concat(), body, "{case:?}");
                assert_eq!(decode_exchange(&recording).1, reply, "{case:?}");
                assert!(recording.find_arrival_micros(reply.first_token_end.unwrap()).is_some());
            }
        }
    }
}

#[test]
fn merged_deltas_decode_like_individual_deltas() {
    for sample in build_samples() {
        let repeated: Vec<_> = sample.events.iter().flat_map(|event| [event; 3]).cloned().collect();
        let mut unmergeable = repeated.clone();
        for (index, event) in unmergeable.iter_mut().filter_map(Value::as_object_mut).enumerate() {
            event.insert("unread".into(), index.into());
        }
        let [merged, individual] = [repeated, unmergeable].map(|events| Reply {
            first_token_end: None,
            ..decode_reply(sample.target, (sample.frame)(&events))
        });
        assert_eq!(merged, individual, "{}", sample.target);
    }
}

/// Generates JSON values whose strings consist mostly of JSON syntax characters.
fn arbitrary_json() -> impl Strategy<Value = Value> {
    let text = r#"[\]\[{}",:\\ é\n]{0,6}|messages|request"#;
    let leaf = prop_oneof![text.prop_map(Value::from), any::<i8>().prop_map(Value::from)];
    leaf.prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((text, inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

fn split_into_blobs(body: &[u8]) -> Option<Vec<&[u8]>> {
    let split = BodySplit::new(body, &["tools", "messages"], |_| None)?;
    Some(split.blobs.into_iter().map(|blob| &body[blob.range]).collect())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn appending_history_item_adds_one_blob(
        mut history in prop::collection::vec(arbitrary_json(), 0..4),
        (tools, option, item) in (arbitrary_json(), arbitrary_json(), arbitrary_json()),
        is_pretty: bool,
    ) {
        let body = |history: &[Value]| {
            let request = json!({"option": option, "messages": history, "tools": tools});
            if is_pretty { format!("{request:#}") } else { request.to_string() }
        };
        history.insert(0, json!("first"));
        let before = body(&history);
        history.push(item);
        let after = body(&history);

        let mut blobs = split_into_blobs(after.as_bytes()).unwrap();
        prop_assert_eq!(blobs.concat(), after.as_bytes());
        blobs.remove(history.len());
        prop_assert_eq!(Some(blobs), split_into_blobs(before.as_bytes()));
    }

    #[test]
    fn truncated_body_is_not_split_and_corrupted_body_loses_no_bytes(
        history in prop::collection::vec(arbitrary_json(), 0..4),
        (index, byte) in any::<(Index, u8)>(),
    ) {
        let mut body = json!({"messages": history, "n": 1}).to_string().into_bytes();
        prop_assert!((0..body.len()).all(|length| split_into_blobs(&body[..length]).is_none()));
        *index.get_mut(&mut body) = byte;
        prop_assert!(split_into_blobs(&body).is_none_or(|pieces| pieces.concat() == body));
    }
}
