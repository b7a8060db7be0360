//! An embedded ClickHouse in a temporary directory.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::Request;
use axum::routing::get;
use blackreel_store::engine;
use http::{HeaderValue, StatusCode};
use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;
use tokio::process::Command;

use super::{BLACKREEL, build_http_client, process, provider};

pub struct BenchEngine {
    pub client: clickhouse::Client,
    pub endpoint: BenchEngineEndpoint,
    _engine_handle: engine::Engine,
    directory: PathBuf,
}

#[derive(Deserialize)]
pub struct BenchEngineEndpoint {
    pub pid: u32,
    port: u16,
    key: String,
}

/// Builds a `blackreel` command whose data directory is `directory`.
pub fn build_blackreel_command(directory: &Path) -> Result<Command> {
    let mut command = process::build_isolated_command(BLACKREEL, directory);
    command.env("BLACKREEL_DATA_DIR", directory).env("BLACKREEL_ENGINE", resolve_library_path()?);
    Ok(command)
}

fn resolve_library_path() -> Result<PathBuf> {
    Ok(engine::resolve_library_path(
        std::env::var_os("BLACKREEL_ENGINE").as_deref().map(Path::new),
    )?)
}

impl BenchEngine {
    pub async fn start(directory: &Path) -> Result<Self> {
        let engine = engine::Engine::new(directory, Some(resolve_library_path()?));
        let engine = engine.with_program(BLACKREEL.into());
        let client = engine.get_client().await?;
        let endpoint = serde_json::from_slice(&fs::read(directory.join("engine/endpoint"))?)?;
        Ok(Self { client, endpoint, _engine_handle: engine, directory: directory.to_owned() })
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Starts a relay that adds the engine's key header for programs that cannot send it. Returns
    /// its URL.
    pub async fn start_relay(&self) -> Result<String> {
        let (client, port) = (build_http_client(), self.endpoint.port);
        let key = HeaderValue::try_from(&self.endpoint.key)?;
        let relay = async move |mut request: Request| {
            let url = format!("http://127.0.0.1:{port}{}", request.uri());
            *request.uri_mut() = url.parse().map_err(|_| StatusCode::BAD_REQUEST)?;
            request.headers_mut().insert("x-blackreel-engine-key", key);
            client.request(request).await.map_err(|_| StatusCode::BAD_GATEWAY)
        };
        provider::serve_router(Router::new().route("/ping", get("Ok.\n")).fallback(relay)).await
    }

    pub async fn query_u64(&self, query: &str) -> Result<u64> {
        Ok(self.client.query(query).fetch_one().await?)
    }

    pub async fn query_bytes_on_disk(&self) -> Result<u64> {
        self.query_u64("SELECT sum(bytes_on_disk) FROM system.parts WHERE active").await
    }

    /// Waits until `table` has `count` rows. Times out if rows are lost.
    pub async fn wait_for_rows(
        &self,
        table: &str,
        count: usize,
        poll_interval: Duration,
    ) -> Result<()> {
        let all_stored = async {
            while self.query_u64(&format!("SELECT count() FROM {table}")).await? < count as u64 {
                tokio::time::sleep(poll_interval).await;
            }
            Ok(())
        };
        tokio::time::timeout(Duration::from_secs(180), all_stored).await?
    }
}

impl Drop for BenchEngine {
    /// Kills the engine, which would otherwise keep running in a directory that is being removed.
    fn drop(&mut self) {
        if let Some(pid) = Pid::from_raw(self.endpoint.pid as i32) {
            kill_process(pid, Signal::KILL).ok();
        }
    }
}
