use blackreel_schemas::recording::{Header, HttpMessage};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::format::SIGNATURE;
use super::*;

fn build_recording(number: u128, request: impl Into<Bytes>, chunks: &[Vec<u8>]) -> Recording {
    let headers = vec![Header::new("content-type", "application/json"), Header::new("x", b"\xff ")];
    let ends = chunks.iter().scan(0, |end, chunk| {
        *end += chunk.len() as u32;
        Some(*end)
    });
    Recording {
        id: number.into(),
        method: "POST".into(),
        target: "/v1/chat/completions".into(),
        request: HttpMessage { headers, body: request.into(), ..HttpMessage::default() },
        status: 200,
        response: HttpMessage {
            body: chunks.concat().into(),
            is_truncated: true,
            ..HttpMessage::default()
        },
        chunk_ends: ends.collect(),
        chunk_micros: (0..chunks.len() as u64).map(|n| n * 700).collect(),
        origin: Origin::Imported.into(),
        ..Recording::default()
    }
}

fn build_conversation(step_count: usize) -> Cassette {
    let messages: Vec<Value> =
        (0..step_count).map(|n| json!({"content": format!("say {n}.")})).collect();
    let step = |n: usize| {
        let request = json!({"model": "m", "messages": messages[..=n]}).to_string();
        build_recording(n as u128 + 1, request, &[b"data: 1\n\n".to_vec()]).into()
    };
    let exit = LaunchExit { id: 9.into(), launch: 8.into(), code: 1, interrupted: false };
    Cassette::new((0..step_count).map(step).chain([SpoolEntry::Exit(exit)]))
}

fn collect_entries(cassette: &Cassette) -> Vec<SpoolEntry> {
    cassette.iter_entries().collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn arbitrary_bytes_and_chunk_boundaries_round_trip(
        request in "[ \r\n\t↵␛\u{a0}\u{feff}a\\\\]{0,12}",
        chunks in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..20), 0..5),
    ) {
        let original = vec![SpoolEntry::from(build_recording(1, request, &chunks))];
        let text = Cassette::new(original.clone()).to_string();
        prop_assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
        prop_assert_eq!(collect_entries(&Cassette::parse(text.as_bytes()).unwrap()), original);
    }
}

#[test]
fn resent_history_is_written_once_and_deterministically() {
    let cassette = build_conversation(200);
    let text = cassette.to_string();
    assert_eq!(text.matches("say 0.").count(), 1);
    assert!(text.len() < 200 * 600, "the cassette is too large: {} bytes", text.len());

    let parsed = Cassette::parse(text.as_bytes()).unwrap();
    assert_eq!(collect_entries(&parsed), collect_entries(&cassette));
    assert_eq!(Cassette::new(collect_entries(&parsed).into_iter().rev()).to_string(), text);
}

#[test]
fn bom_crlf_and_trailing_whitespace_are_ignored() {
    let cassette = build_conversation(3);
    let edited_text = format!("\u{feff}{}", cassette.to_string().trim_end().replace('\n', " \r\n"));
    assert_eq!(
        collect_entries(&Cassette::parse(edited_text.as_bytes()).unwrap()),
        collect_entries(&cassette)
    );
}

#[test]
fn every_truncation_and_corrupt_byte_is_rejected() {
    let text = build_conversation(2).to_string().into_bytes();
    for offset in SIGNATURE.len() + 2..text.len() - 1 {
        let error = Cassette::parse(&text[..offset]).unwrap_err();
        std::assert_matches!(error, CassetteError::Truncated(_), "truncation at offset {offset}");
        let mut corrupted = text.clone();
        corrupted[offset] = b'#';
        assert!(
            Cassette::parse(&corrupted).is_err(),
            "a corrupt byte at offset {offset} was accepted"
        );
    }
}

#[test]
fn parse_error_identifies_the_cause() {
    let text = build_conversation(2).to_string();
    let parse_error = |text: &str| Cassette::parse(text.as_bytes()).unwrap_err();
    assert_eq!(
        parse_error(&text.replace("cassette 1", "cassette 2")),
        CassetteError::UnsupportedVersion(2)
    );
    assert_eq!(
        parse_error(&text.replace("say 1", "say 7")),
        CassetteError::ChecksumMismatch { from: 11, to: 19 }
    );
    assert_eq!(parse_error(&text.repeat(2)), CassetteError::InvalidLine(23));
    assert_eq!(parse_error("{}"), CassetteError::NotCassette);
    assert_eq!(
        parse_error("version https://git-lfs.github.com/spec/v1"),
        CassetteError::LfsPointer
    );
}

#[test]
fn personal_data_is_redacted_at_any_depth_and_json_remains_valid() {
    let mut redaction = Redaction::default();
    redaction.add_pattern(r"CUST-\d+").unwrap();
    redaction.add_pattern("José|Acme").unwrap();
    let text = "to:\nann.lee@example.org +44 20 7946 0958 (415) 555-0132 CUST-17 Acme";
    let expected = "to:\nxxx.xxx@xxxxxxx.xxx +99 99 9999 9999 (999) 999-9999 xxxx-99 xxxx";
    let non_personal =
        "2027-01-02 18:30:00 order 4111111111111112 at 1798914181000, 0.4111111111111111";
    let body = |text, card: u64| {
        json!({"text": text, "inner": json!([text]).to_string(), "card": card, "kept": non_personal})
            .to_string()
    };
    let original = body(text, 4111_1111_1111_1111);
    let redacted = redaction.apply(original.as_bytes());
    assert_eq!(str::from_utf8(&redacted).unwrap(), body(expected, 9999_9999_9999_9999));
    assert_eq!(redaction.apply(&redacted), redacted);
    assert_eq!(*redaction.apply(br"Jos\u00e9 a%40b.org"), *b"xxxxxxxxx x%40x.xxx");
}

#[test]
fn numeric_pattern_preserves_usage_and_enables_no_builtin_pattern() {
    let mut redaction = Redaction::without_builtin_patterns();
    redaction.add_pattern(r"\d{4}").unwrap();
    let body = br#"{"text":"PIN 4711, ann@example.org","pin":4711,"usage":{"input_tokens":1234}}"#;
    assert_eq!(
        *redaction.apply(body),
        *String::from_utf8_lossy(body).replace("4711", "9999").as_bytes()
    );
}

#[test]
fn redacted_cassette_contains_no_split_email_address_or_literal_pattern() {
    let event = |text| format!("data: {}\n\n", json!({"content": text})).into_bytes();
    let chunks = ["Acme wrote to ann", "lee@exam", "ple.org"].map(event);
    let mut cassette = Cassette::new([build_recording(1, "Acme", &chunks).into()]);
    let mut redaction = Redaction::default();
    redaction.add_pattern("Acme").unwrap();
    cassette.redact(redaction);

    let text = cassette.to_string();
    assert!(
        ["Acme", "to ann", "lee@", "ple.org"].iter().all(|word| !text.contains(word)),
        "{text}"
    );
    let parsed = Cassette::parse(text.as_bytes()).unwrap();
    assert_eq!(*parsed.redaction().unwrap().apply(b"Dear Acme"), *b"Dear xxxx");
}

#[test]
fn pattern_redacts_key_in_upstream_url() {
    let (mut recording, mut redaction) =
        (Recording::default(), Redaction::without_builtin_patterns());
    recording.upstream.url = "https://tools.example/s/acme_Zq8/mcp".to_owned();
    redaction.add_pattern(r"acme_\w+").unwrap();
    assert!(redaction.apply_to_recording(&mut recording));
    assert_eq!(recording.upstream.url, "https://tools.example/s/xxxx_xx9/mcp");
}
