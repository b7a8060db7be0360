//! The proxies under test, each configured as its documentation recommends for production.

use std::fs;
use std::process::Stdio;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::support::agent::RequestDestination;
use crate::support::engine::{BenchEngine, build_blackreel_command};
use crate::support::process::{self, build_isolated_command};
use crate::support::{API_KEY, find_free_port, get_peers_directory};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProxyUnderTest {
    Nginx,
    Blackreel,
    TensorZero,
    LiteLlm,
}

pub struct RunningProxy {
    pub destination: RequestDestination,
    pub pid: u32,
    _process: Child,
}

impl ProxyUnderTest {
    pub const ALL: [Self; 4] = [Self::Nginx, Self::Blackreel, Self::TensorZero, Self::LiteLlm];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Nginx => "nginx",
            Self::Blackreel => "Blackreel",
            Self::TensorZero => "TensorZero",
            Self::LiteLlm => "LiteLLM",
        }
    }

    /// Returns the table that receives one row per exchange.
    pub fn get_table_name(self) -> Option<&'static str> {
        match self {
            Self::Blackreel => Some("blackreel.exchange_summaries"),
            Self::TensorZero => Some("tensorzero.ModelInference"),
            Self::Nginx | Self::LiteLlm => None,
        }
    }

    pub async fn start(self, provider: &str, engine: &BenchEngine) -> Result<RunningProxy> {
        let (directory, port) = (engine.directory(), find_free_port()?);
        let write_config = |name: &str, template: &str| {
            let text = template.replace("PROVIDER", provider.trim_start_matches("http://"));
            fs::write(directory.join(name), text.replace("PORT", &port.to_string()))
        };
        let build_python_command =
            || build_isolated_command(get_peers_directory().join("bin/python"), directory);
        match self {
            Self::Nginx => {
                write_config("nginx.conf", include_str!("nginx.conf"))?;
                let mut nginx = build_isolated_command("nginx", directory);
                let nginx = nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(directory);
                spawn_proxy(nginx, port, "").await
            }
            Self::Blackreel => {
                let mut serve = build_blackreel_command(directory)?;
                serve.args(["serve", "--ui-listen=127.0.0.1:0"]);
                serve.arg(format!("--listen=127.0.0.1:{port}"));
                spawn_proxy(serve.arg(format!("--upstream=openai={provider}")), port, "/openai")
                    .await
            }
            Self::TensorZero => {
                write_config("tensorzero.toml", include_str!("tensorzero.toml"))?;
                let database = format!("{}/tensorzero", engine.start_relay().await?);
                let mut gateway = build_python_command();
                gateway.args(["-c", include_str!("tensorzero_gateway.py"), &database]);
                let mut process = gateway.stdout(Stdio::piped()).spawn()?;
                let mut lines = BufReader::new(
                    process.stdout.take().context("TensorZero's stdout is not piped")?,
                )
                .lines();
                let base_url = loop {
                    let line = lines
                        .next_line()
                        .await?
                        .context("TensorZero exited before printing its base URL")?;
                    if let Some(url) =
                        line.strip_suffix("/v1").filter(|url| url.starts_with("http"))
                    {
                        break url.to_owned();
                    }
                };
                tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
                let model_prefix = "tensorzero::model_name::";
                build_running_proxy(
                    process,
                    RequestDestination { model_prefix, ..RequestDestination::new(base_url) },
                )
            }
            Self::LiteLlm => {
                write_config("litellm.yaml", include_str!("litellm.yaml"))?;
                let mut litellm = build_python_command();
                litellm.arg(get_peers_directory().join("bin/litellm")).stderr(Stdio::null());
                litellm.args(["--config=litellm.yaml", "--host=127.0.0.1", "--telemetry=False"]);
                litellm.env("LITELLM_LOCAL_MODEL_COST_MAP", "True").env("LITELLM_LOG", "ERROR");
                litellm.env("LITELLM_MASTER_KEY", API_KEY);
                spawn_proxy(litellm.arg(format!("--port={port}")), port, "").await
            }
        }
    }
}

async fn spawn_proxy(command: &mut Command, port: u16, prefix: &str) -> Result<RunningProxy> {
    let process = process::spawn_and_wait_for_port(command, port).await?;
    build_running_proxy(
        process,
        RequestDestination::new(format!("http://127.0.0.1:{port}{prefix}")),
    )
}

fn build_running_proxy(process: Child, destination: RequestDestination) -> Result<RunningProxy> {
    Ok(RunningProxy {
        destination,
        pid: process.id().context("cannot get the proxy's PID: the process has exited")?,
        _process: process,
    })
}
