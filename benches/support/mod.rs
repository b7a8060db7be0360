//! Code shared by the benchmarks. It uses only loopback, and requires Linux because it reads
//! `/proc`.

#![allow(dead_code, reason = "each benchmark uses a subset")]

pub mod agent;
pub mod dialect;
pub mod engine;
pub mod process;
pub mod provider;
pub mod sidecar;
pub mod text;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

pub const BLACKREEL: &str = env!("CARGO_BIN_EXE_blackreel");
/// The app's API key, also used as every token. LiteLLM rejects a weak key.
pub const API_KEY: &str = "sk-benchmark-7f3a9c1e5b2d8046e1c7a3f95d0b6428";

pub type BenchHttpClient = hyper_util::client::legacy::Client<HttpConnector, axum::body::Body>;

pub fn build_http_client() -> BenchHttpClient {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector)
}

/// The Python environment that `benches/run` installs.
pub fn get_peers_directory() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("target/peers")
}

pub fn find_free_port() -> Result<u16> {
    Ok(std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// Whether the command line contains `name`, or contains none of `names`.
pub fn is_selected<'a>(name: &str, mut names: impl Iterator<Item = &'a str>) -> bool {
    let is_named = |name: &str| std::env::args().any(|word| word.eq_ignore_ascii_case(name));
    is_named(name) || !names.any(is_named)
}

pub fn compute_median(mut durations: Vec<Duration>) -> Duration {
    durations.sort();
    durations.get(durations.len() / 2).copied().unwrap_or_default()
}
