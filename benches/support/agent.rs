//! The load generator, which simulates the app.

use std::fmt::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use http::Request;
use http_body_util::BodyExt;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::dialect::{BenchDialect, SeededReply};
use super::provider::format_seed_marker;
use super::text::get_excerpt;
use super::{API_KEY, BenchHttpClient, build_http_client};

#[derive(Clone, Copy)]
pub enum BenchConversation {
    /// One short Chat message, non-streamed.
    Short,
    /// Like `Short`, with `tool_count` tool definitions and `tag_count` tags. The first tag is
    /// unique to the request.
    Tagged { tool_count: usize, tag_count: usize },
    /// A streamed tool loop, with 100 events in each reply and new text in each result.
    ToolLoop { dialect: BenchDialect, step_count: usize, result_bytes: usize },
}

/// Where an agent sends its requests.
#[derive(Clone)]
pub struct RequestDestination {
    pub base_url: String,
    /// The prefix that a gateway requires before the model name.
    pub model_prefix: &'static str,
    /// How long the agent waits before each request.
    pub request_delay: Option<Duration>,
}

impl RequestDestination {
    pub fn new(base_url: String) -> Self {
        Self { base_url, model_prefix: "", request_delay: None }
    }
}

#[derive(Default)]
pub struct TrafficStats {
    pub latencies: Vec<Duration>,
    /// The total size of the request and response bodies.
    pub body_bytes: usize,
}

impl BenchConversation {
    /// The workload of the main published results.
    pub const fn new_agent_loop(dialect: BenchDialect) -> Self {
        Self::ToolLoop { dialect, step_count: 20, result_bytes: 3000 }
    }

    /// Runs the conversation once. The same `seed` produces the same requests.
    pub async fn run_once(
        self,
        destination: &RequestDestination,
        seed: u64,
    ) -> Result<TrafficStats> {
        let mut agent =
            BenchAgent { client: build_http_client(), destination, stats: TrafficStats::default() };
        agent.run_conversation(self, seed).await?;
        Ok(agent.stats)
    }

    /// Runs the conversation repeatedly on each connection: at least once, and until `period` has
    /// elapsed.
    pub async fn run_repeatedly(
        self,
        destination: &RequestDestination,
        connection_count: usize,
        period: Duration,
    ) -> Result<TrafficStats> {
        let deadline = Instant::now() + period;
        let run_connection = async || {
            let mut agent = BenchAgent {
                client: build_http_client(),
                destination,
                stats: TrafficStats::default(),
            };
            while agent.stats.latencies.is_empty() || Instant::now() < deadline {
                agent.run_conversation(self, rand::random()).await?;
            }
            anyhow::Ok(agent.stats)
        };
        let all_stats = try_join_all((0..connection_count).map(|_| run_connection())).await?;
        Ok(TrafficStats {
            body_bytes: all_stats.iter().map(|stats| stats.body_bytes).sum(),
            latencies: all_stats.into_iter().flat_map(|stats| stats.latencies).collect(),
        })
    }
}

struct BenchAgent<'a> {
    client: BenchHttpClient,
    destination: &'a RequestDestination,
    stats: TrafficStats,
}

impl BenchAgent<'_> {
    async fn run_conversation(&mut self, conversation: BenchConversation, seed: u64) -> Result<()> {
        let mut random = StdRng::seed_from_u64(seed);
        let prompt = format!("What became of order {}?", random.random::<u64>());
        let model = |dialect: BenchDialect| {
            format!("{}{}", self.destination.model_prefix, dialect.get_model_name())
        };
        let BenchConversation::ToolLoop { dialect, step_count, result_bytes } = conversation else {
            let user_message = json!({"role": "user", "content": prompt});
            let mut request =
                json!({"model": model(BenchDialect::Chat), "messages": [user_message]});
            let mut tags = Vec::new();
            if let BenchConversation::Tagged { tool_count, tag_count } = conversation {
                let define = |index| json!({"type": "function", "function": {"name": format!("tool_{index}")}});
                request["tools"] = (0..tool_count).map(define).collect();
                let format_tag =
                    |index| format!("key{index}={}", if index == 0 { seed } else { 0 });
                tags.extend((0..tag_count).map(format_tag));
            }
            return self
                .send_request(BenchDialect::Chat, request.to_string(), &tags.join(","))
                .await;
        };
        let mut seed = random.random();
        let mut request =
            dialect.build_request_prefix(&model(dialect), &(prompt + &format_seed_marker(seed)));
        for _ in 0..step_count {
            self.send_request(dialect, [&request, "]}"].concat(), "").await?;
            let step = SeededReply::new(std::mem::replace(&mut seed, random.random()));
            let result =
                get_excerpt(random.random(), result_bytes).to_owned() + &format_seed_marker(seed);
            for message in dialect.build_history_items(&step, &result) {
                write!(request, ",{message}")?;
            }
        }
        Ok(())
    }

    async fn send_request(
        &mut self,
        dialect: BenchDialect,
        body: String,
        tags: &str,
    ) -> Result<()> {
        self.stats.body_bytes += body.len();
        let mut request =
            Request::post(format!("{}{}", self.destination.base_url, dialect.get_path()))
                .header("authorization", format!("Bearer {API_KEY}"))
                .header("content-type", "application/json")
                .body(body.into())?;
        if !tags.is_empty() {
            request.headers_mut().insert("x-blackreel-tags", tags.try_into()?);
        }
        if let Some(request_delay) = self.destination.request_delay {
            tokio::time::sleep(request_delay).await;
        }
        let start = Instant::now();
        let (head, mut body) = self.client.request(request).await?.into_parts();
        ensure!(
            head.status == 200,
            "the request failed with status {}: {:?}",
            head.status,
            body.collect().await?.to_bytes()
        );
        while let Some(frame) = body.frame().await {
            self.stats.body_bytes += frame?.data_ref().map_or(0, |chunk| chunk.len());
        }
        self.stats.latencies.push(start.elapsed());
        Ok(())
    }
}
