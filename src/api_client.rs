//! A client for the API of the dashboard in `--server`.

use anyhow::{Context, anyhow, bail};
use blackreel_proxy::{Upstream, UpstreamClient};
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{Request, Response};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::form_urlencoded;

pub struct ApiClient {
    dashboard: Upstream,
    token: Option<String>,
}

impl ApiClient {
    /// `url` may be the link that `serve` prints, with its token.
    pub fn new(url: &str, token: Option<String>) -> anyhow::Result<Self> {
        let (url, query) = url.split_once('?').unwrap_or((url, ""));
        let dashboard = url
            .parse()
            .ok()
            .context("--server takes a dashboard's URL, such as http://host:7412")?;
        let link_token = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "token");
        Ok(Self { dashboard, token: link_token.map(|(_, token)| token.into_owned()).or(token) })
    }

    async fn send_get_request(&self, target: &str, token: &str) -> anyhow::Result<Response<Bytes>> {
        let request = Request::get(self.dashboard.build_uri(target)?)
            .header(AUTHORIZATION, format!("Bearer {token}"))
            .body(())?;
        Ok(UpstreamClient::from_env().fetch(&self.dashboard, request).await?)
    }

    pub async fn get_bytes(&self, target: &str) -> anyhow::Result<Bytes> {
        let Self { dashboard, token } = self;
        let token = token.as_deref().context("--server requires the dashboard's --token")?;
        let response = self.send_get_request(target, token).await;
        let response = response.map_err(|cause| anyhow!("cannot reach {dashboard}: {cause}"))?;
        let (status, body) = (response.status(), response.into_body());
        if !status.is_success() {
            let response: Value = serde_json::from_slice(&body).unwrap_or_default();
            bail!(
                "{dashboard} returned {status}: {}",
                response["error"]
                    .as_str()
                    .unwrap_or("the response is not from a Blackreel dashboard")
            );
        }
        Ok(body)
    }

    pub async fn get_json<T: DeserializeOwned>(&self, target: &str) -> anyhow::Result<T> {
        let body = self.get_bytes(target).await?;
        serde_json::from_slice(&body)
            .with_context(|| format!("cannot parse the response from {}", self.dashboard))
    }
}
