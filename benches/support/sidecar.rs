//! `blackreel serve`, and its API.

use std::time::Duration;

use anyhow::{Result, ensure};
use http::Request;
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::process::Child;
use tokio::time::sleep;

use super::agent::RequestDestination;
use super::engine::{BenchEngine, build_blackreel_command};
use super::process::spawn_and_wait_for_port;
use super::{API_KEY, build_http_client, find_free_port};

pub struct BenchSidecar {
    pub process: Child,
    proxy_port: u16,
    dashboard_port: u16,
}

impl BenchSidecar {
    pub async fn start(engine: &BenchEngine, provider: &str) -> Result<Self> {
        let (proxy_port, dashboard_port, mut serve) =
            (find_free_port()?, find_free_port()?, build_blackreel_command(engine.directory())?);
        serve.args(["serve", "--token", API_KEY, &format!("--upstream=openai={provider}")]);
        serve.arg(format!("--listen=127.0.0.1:{proxy_port}"));
        serve.arg(format!("--ui-listen=127.0.0.1:{dashboard_port}"));
        Ok(Self {
            process: spawn_and_wait_for_port(&mut serve, dashboard_port).await?,
            proxy_port,
            dashboard_port,
        })
    }

    pub fn build_destination(&self, path: &str) -> RequestDestination {
        RequestDestination::new(format!("http://127.0.0.1:{}{path}", self.proxy_port))
    }

    pub async fn fetch_dashboard_path(&self, path: &str) -> Result<bytes::Bytes> {
        let request = Request::get(format!("http://127.0.0.1:{}{path}", self.dashboard_port));
        let request = request.header("authorization", format!("Bearer {API_KEY}"));
        let response = build_http_client().request(request.body(Default::default())?).await?;
        ensure!(response.status() == 200, "GET {path} returned {}", response.status());
        Ok(response.collect().await?.to_bytes())
    }

    pub async fn wait_until_all_stored(&self) -> Result<()> {
        loop {
            let status: Value =
                serde_json::from_slice(&self.fetch_dashboard_path("/api/status").await?)?;
            ensure!(status["dropped"] == 0, "the sidecar dropped recordings: {status}");
            if status["stored"] == status["seen"] {
                return Ok(());
            }
            sleep(Duration::from_millis(10)).await;
        }
    }
}
