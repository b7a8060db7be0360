//! Checks the links and prices of recorded provider traffic against the corpus's expected values.

#[path = "../../../../tests/e2e/support/corpus.rs"]
#[allow(dead_code, reason = "some fields are read only by the end-to-end tests")]
mod files;

use std::collections::BTreeMap;

use blackreel_schemas::rows::{ExchangeOutcome, Pricing};

use super::*;

fn build_recording(exchange: &files::CorpusExchange) -> Recording {
    let url = format!("https://{}{}", exchange.host, exchange.path);
    let mut recording = Recording {
        upstream: RecordedUpstream { name: "corpus".into(), url, provider: String::new() },
        method: exchange.method.clone(),
        target: exchange.path.clone(),
        status: exchange.status.into(),
        ..Recording::default()
    };
    let convert_headers = |header_map: &BTreeMap<String, String>| {
        header_map.iter().map(|(name, value)| Header::new(name, value)).collect()
    };
    recording.response.headers = convert_headers(&exchange.response_headers);
    recording.request.headers = convert_headers(&exchange.request_headers);
    recording.request.body = exchange.request_body.clone().into();
    recording.response.body = exchange.decode_response_body();
    recording
}

#[test]
#[ignore = "needs BLACKREEL_CORPUS"]
fn corpus_links_and_costs_match_expected_values() {
    let (mut mismatches, mut link_count, mut cost_count) = (Vec::new(), 0, 0);
    for conversation in files::load_conversations() {
        let mut fixture = AnalyzerFixture::new();
        for (index, exchange) in conversation.exchanges.iter().enumerate() {
            let row = fixture.analyze(build_recording(exchange));
            let mut report_mismatch = |description: String| {
                mismatches.push(format!("{} #{index}: {description}", conversation.id))
            };
            if row.kind == ExchangeKind::Undecoded {
                continue;
            }
            if let Some(expected) = exchange.expect.get("continues") {
                link_count += 1;
                let find_index =
                    |id: Id| fixture.rows.iter().position(|stored_row| stored_row.id == id);
                let parent = find_index(row.parent).filter(|_| row.link != LinkMethod::Inferred);
                // The corpus's expected parent is the polled request, whereas the row's parent is
                // the poll.
                let poll = parent
                    .map(|parent| &fixture.rows[parent])
                    .filter(|stored_row| stored_row.method == "GET");
                let parent = poll.map_or(parent, |poll| find_index(poll.parent));
                if json!(parent) != *expected {
                    report_mismatch(format!(
                        "parent index is {parent:?} (link method {}), expected {expected}",
                        row.link
                    ));
                }
            }
            let expected = ["reported_cost_usd", "cost_usd"]
                .iter()
                .find_map(|key| exchange.expect.get(*key)?.as_f64());
            if let Some(expected) = expected {
                cost_count += 1;
                // The corpus includes search fees only for Anthropic.
                let has_fees = exchange.dialect == "anthropic" || row.pricing == Pricing::Reported;
                let fees: Usd = row.bill.iter().filter(|_| !has_fees).map(|line| line.fees).sum();
                if (row.cost - fees - Usd::from_dollars(expected)).0.abs() > 1 {
                    report_mismatch(format!(
                        "cost for model {} is {} USD (pricing {}), expected {expected}",
                        row.model,
                        (row.cost - fees).to_dollars(),
                        row.pricing
                    ));
                }
            }
        }
    }
    println!("{link_count} links and {cost_count} costs checked");
    assert!(
        link_count > 0 && cost_count > 0,
        "expected links and costs in the corpus, found {link_count} links and {cost_count} costs"
    );
    assert!(
        mismatches.is_empty(),
        "{} link or cost mismatches with the corpus:\n{}",
        mismatches.len(),
        mismatches.join("\n")
    );
}

/// Whether the response stopped at the token limit, or the request contains an argument validation
/// error.
fn has_explicit_error(exchange: &files::CorpusExchange) -> bool {
    let response = String::from_utf8_lossy(&exchange.decode_response_body()).replace(": ", ":");
    let limits = [r#"reason":"length""#, r#"reason":"max_output_tokens""#];
    limits.iter().any(|limit| response.contains(limit))
        || exchange.request_body.contains("validation error")
}

#[test]
#[ignore = "needs BLACKREEL_CORPUS"]
fn successful_corpus_conversations_have_no_failure_findings() {
    let (mut mismatches, mut successful_count, mut diagnosed_count) = (Vec::new(), 0, 0);
    for conversation in files::load_conversations() {
        let mut fixture = AnalyzerFixture::new();
        conversation
            .exchanges
            .iter()
            .for_each(|exchange| drop(fixture.analyze(build_recording(exchange))));
        let findings = fixture.rows.iter().flat_map(|row| &row.findings);
        let mut failures = findings.filter(|finding| finding.kind.is_failure());
        if fixture.rows.iter().any(|row| row.outcome != ExchangeOutcome::Ok)
            || conversation.exchanges.iter().any(has_explicit_error)
        {
            diagnosed_count += usize::from(failures.next().is_some());
        } else {
            successful_count += 1;
            mismatches.extend(failures.map(|finding| format!("{}: {finding:?}", conversation.id)));
        }
    }
    println!(
        "{successful_count} successful conversations checked, and {diagnosed_count} failed conversations diagnosed"
    );
    assert!(
        successful_count > 0 && diagnosed_count > 0,
        "expected successful and diagnosed conversations in the corpus, found {successful_count} and {diagnosed_count}"
    );
    assert!(
        mismatches.is_empty(),
        "{} unexpected findings:\n{}",
        mismatches.len(),
        mismatches.join("\n")
    );
}
