//! A running `blackreel serve`.

use serde_json::Value;

use super::http::{TestRequest, TestResponse};
use super::process::{TestCommand, TestProcess};
use super::wait_until;

pub struct TestSidecar {
    pub process: TestProcess,
    /// The origins of the proxy and the dashboard, without a trailing slash.
    pub proxy: String,
    pub dashboard: String,
    pub token: String,
}

impl TestSidecar {
    /// Spawns the `serve` command and parses its addresses from standard output.
    #[track_caller]
    pub fn start(serve: TestCommand) -> Self {
        let mut process = serve.spawn();
        let base_url = process.wait_for_line("export ANTHROPIC_BASE_URL=");
        let link = process.wait_for_line("Dashboard: ");
        let (dashboard, token) = link.split_once("/?token=").unwrap();
        let proxy = base_url.strip_suffix("/anthropic").unwrap().to_owned();
        Self { process, proxy, dashboard: dashboard.to_owned(), token: token.to_owned() }
    }

    /// Builds a POST request to the proxy. `path` starts with the upstream, as in
    /// `/openai/v1/responses`.
    pub fn post(&self, path: &str) -> TestRequest {
        TestRequest::post(&format!("{}{path}", self.proxy))
    }

    /// Sends an authenticated GET request for a dashboard page or API route.
    #[track_caller]
    pub fn get(&self, path: &str) -> TestResponse {
        let request = TestRequest::get(&format!("{}{path}", self.dashboard));
        request.header("authorization", &format!("Bearer {}", self.token)).send()
    }

    #[track_caller]
    pub fn get_text(&self, path: &str) -> String {
        String::from_utf8(self.get(path).expect_success().into()).unwrap()
    }

    #[track_caller]
    pub fn get_json(&self, path: &str) -> Value {
        serde_json::from_str(&self.get_text(path)).unwrap()
    }

    /// Waits until this process has stored exactly `count` exchanges. Panics if it drops any.
    #[track_caller]
    pub fn wait_until_stored(&self, count: usize) {
        let stored_count = wait_until(&format!("{count} exchanges to be stored"), || {
            let status = self.get_json("/api/status");
            assert_eq!(status["dropped"], 0, "{status}");
            status["stored"].as_u64().filter(|&stored_count| stored_count >= count as u64)
        });
        assert_eq!(stored_count, count as u64);
    }
}
