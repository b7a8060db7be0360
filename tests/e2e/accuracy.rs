//! Accuracy of per-tool token estimates when the provider counts with a real tokenizer that is
//! unknown to the collector. Run with `--nocapture` to print the errors.

use std::collections::HashMap;
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tiktoken_rs::CoreBPE;

use crate::support::{
    ExpectJson, MockDialect, MockProvider, MockReply, TestEnvironment, TestSidecar,
};

const TOOLS: [&str; 5] = ["prose", "json", "code", "cjk", "base64"];
const TURN_COUNT: usize = 20;
const RUN_COUNT: u64 = 7;
/// Tokens that the mock provider adds around each tool result.
const FRAMING_TOKENS: usize = 3;

const PROSE: &str = include_str!("../../LICENSE");
const CODE: &str = include_str!("../../schemas/protocol/src/framing/sse.rs");
const CJK: [&str; 8] = [
    "您的包裹已经离开上海的分拣中心，预计星期三下午送达。",
    "如果商品在运输途中损坏，请在七天之内联系客服申请退款。",
    "仓库目前缺货，下一批货物将于月底到港，届时我们会通知您。",
    "ご注文の商品は本日発送いたしました。到着まで今しばらくお待ちください。",
    "お支払い方法の変更は、注文履歴の画面から手続きできます。",
    "配達員が伺いましたが、ご不在のため荷物を持ち帰りました。",
    "주문하신 상품이 물류 센터에 도착했으며 내일 오전에 배송됩니다.",
    "환불은 영업일 기준으로 사흘 안에 처리될 예정입니다.",
];

/// Generates a tool result of 0.3 to 3 KB.
fn generate_tool_output(tool: &str, random: &mut StdRng) -> String {
    let length = random.random_range(300..3000);
    let mut take_excerpt = |text: &str| -> String {
        text.chars().cycle().skip(random.random_range(0..text.len())).take(length).collect()
    };
    match tool {
        "prose" => take_excerpt(&PROSE.split_whitespace().collect::<Vec<_>>().join(" ")),
        "code" => take_excerpt(CODE),
        "cjk" => (0..length / 80).map(|_| *CJK.choose(random).unwrap()).collect(),
        "base64" => {
            BASE64_STANDARD.encode(random.random_iter().take(length * 3 / 4).collect::<Vec<u8>>())
        }
        _ => {
            let generate_order = |_| {
                json!({
                    "order_id": format!("{:08x}", random.random::<u32>()),
                    "total": f64::from(random.random_range(100..90_000)) / 100.0,
                    "status": (["shipped", "pending", "returned"].choose(random)),
                    "paid": random.random::<bool>(),
                })
            };
            (0..length / 75).map(generate_order).collect::<Value>().to_string()
        }
    }
}

/// Returns the largest per-tool relative error in one run, for Blackreel's estimate and for the
/// baseline estimate of length / 4.
fn measure_max_errors(
    sidecar: &TestSidecar,
    tokenizer: &CoreBPE,
    max_parallel_calls: usize,
    seed: u64,
) -> [f64; 2] {
    let mut random = StdRng::seed_from_u64(seed);
    let stored_count = sidecar.get_json("/api/status")["seen"].as_u64().unwrap() as usize;
    let mut request =
        MockDialect::Anthropic.build_request_body(&format!("{max_parallel_calls} {seed}"), false);
    request["tools"] =
        TOOLS.map(|name| json!({"name": name, "input_schema": {"type": "object"}})).into();
    let mut actual_counts: HashMap<String, [usize; 2]> = HashMap::new();
    let mut exchange = String::new();
    for turn in 0..=TURN_COUNT {
        let response = sidecar.post(&MockDialect::Anthropic.get_proxy_path()).json(&request).send();
        exchange = response.get_exchange_id();
        let reply: Value = serde_json::from_slice(&response.expect_success()).unwrap();
        let calls =
            reply["content"].expect_array().iter().filter(|block| block["type"] == "tool_use");
        let build_result = |call: &Value| {
            let text = generate_tool_output(call["name"].expect_str(), &mut random);
            let [tokens, length] =
                actual_counts.entry(call["name"].expect_str().to_owned()).or_default();
            *tokens += tokenizer.encode_ordinary(&text).len() + FRAMING_TOKENS;
            *length += text.len();
            json!({"type": "tool_result", "tool_use_id": call["id"], "content": text})
        };
        let results: Value = calls.filter(|_| turn < TURN_COUNT).map(build_result).collect();
        request["messages"].as_array_mut().unwrap().extend([
            json!({"role": "assistant", "content": reply["content"]}),
            json!({"role": "user", "content": results}),
        ]);
    }
    sidecar.wait_until_stored(stored_count + TURN_COUNT + 1);
    assert_eq!(
        sidecar.assert_bill_matches_cost(&exchange)["exchanges"].expect_array().len(),
        TURN_COUNT + 1
    );

    let bill = sidecar.get_json(&format!("/api/costs?by=tool&run={exchange}"));
    actual_counts.iter().fold([0.0; 2], |max_errors: [f64; 2], (tool, &[actual_tokens, length])| {
        let row = bill.expect_array().iter().find(|row| row["key"] == **tool).unwrap();
        let compute_relative_error = |tokens: f64| (tokens / actual_tokens as f64 - 1.0).abs();
        [
            max_errors[0].max(compute_relative_error(row["tokens"]["result"].as_f64().unwrap())),
            max_errors[1].max(compute_relative_error(length as f64 / 4.0)),
        ]
    })
}

fn assert_is_accurate(name: &str, tokenizer: &'static CoreBPE) {
    // Token counts are cached, because every turn resends the history and a debug build tokenizes
    // slowly.
    let token_cache: Mutex<HashMap<String, u64>> = Mutex::default();
    let count = move |text: &str| {
        let count = || tokenizer.encode_ordinary(text).len() as u64;
        *token_cache.lock().unwrap().entry(text.to_owned()).or_insert_with(count)
    };
    let provider = MockProvider::with_tokenizer(
        |conversation| {
            let prompt = conversation.request["messages"][0]["content"].expect_str();
            let (max_parallel_calls, seed) = prompt.split_once(' ').unwrap();
            let step = conversation.entries.len() as u64;
            let mut random = StdRng::seed_from_u64(seed.parse::<u64>().unwrap() * 1000 + step);
            let count = match max_parallel_calls.parse().unwrap() {
                1 => 1,
                max_calls => random.random_range(2..=max_calls),
            };
            let reply = MockReply::from_text("Looking.").with_thinking("Which tools do I need?");
            TOOLS
                .sample(&mut random, count)
                .fold(reply, |reply, tool| reply.with_call(tool, json!({"step": step})))
        },
        count,
    );
    let env = TestEnvironment::new(&provider);
    let sidecar = env.start_sidecar();

    let [serial, serial_by_length] = measure_max_errors(&sidecar, tokenizer, 1, 0);
    let runs: Vec<_> =
        (1..=RUN_COUNT).map(|seed| measure_max_errors(&sidecar, tokenizer, 4, seed)).collect();
    let [parallel, parallel_by_length] = [0, 1].map(|method| {
        let mut errors: Vec<f64> = runs.iter().map(|run| run[method]).collect();
        errors.sort_by(f64::total_cmp);
        errors[errors.len() / 2]
    });
    let percent =
        [serial, serial_by_length, parallel, parallel_by_length].map(|error| 100.0 * error);
    println!("{name}: serial, serial by length, parallel, parallel by length: {percent:.1?} %");
    assert!(serial <= 0.03 && parallel <= 0.15, "{percent:.1?}");
}

#[test]
fn result_token_estimates_are_accurate_for_o200k() {
    assert_is_accurate("o200k_base", tiktoken_rs::o200k_base_singleton());
}

#[test]
fn result_token_estimates_are_accurate_for_cl100k() {
    assert_is_accurate("cl100k_base", tiktoken_rs::cl100k_base_singleton());
}

/// GPT-2's tokenizer, which produces far more tokens for CJK and for indented code.
#[test]
fn result_token_estimates_are_accurate_for_r50k() {
    assert_is_accurate("r50k_base", tiktoken_rs::r50k_base_singleton());
}
