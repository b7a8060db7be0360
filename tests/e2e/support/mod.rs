//! The test harness. A test starts a [`MockProvider`], creates a [`TestEnvironment`] whose upstreams all point
//! to it, and then runs commands, [`TestAgent`]s or a [`TestSidecar`] in that environment.

pub mod agent;
pub mod anthropic_conversation;
pub mod bill;
pub mod chat;
pub mod corpus;
pub mod http;
mod leak_check;
pub mod multi_proxy_conversation;
pub mod otlp;
pub mod process;
pub mod provider;
pub mod server;
pub mod sidecar;
mod spool;
pub mod tcp_proxy;
pub mod test_environment;

use std::thread::sleep;
use std::time::{Duration, Instant};

pub use agent::TestAgent;
pub use anthropic_conversation::AnthropicConversation;
pub use provider::{MockDialect, MockProvider, MockReply, RawResponse};
use serde_json::Value;
pub use sidecar::TestSidecar;
pub use test_environment::TestEnvironment;

/// The timeout of `wait_until` and `block_on`. Only a failing test reaches this timeout.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(90);

/// Returns `full` if `BLACKREEL_TEST_FULL_SIZE` is set, and otherwise `short`. The full-size tests
/// take over ten minutes.
pub fn select_test_size<T>(short: T, full: T) -> T {
    if std::env::var_os("BLACKREEL_TEST_FULL_SIZE").is_some() { full } else { short }
}

/// Returns every eighth corpus conversation, or all of them at full size. The tests of the
/// protocol and analysis crates always decode, link and bill the complete corpus.
pub fn sample_corpus() -> Vec<corpus::CorpusConversation> {
    corpus::load_conversations().into_iter().step_by(select_test_size(8, 1)).collect()
}

/// Polls `check` until it returns a value. `description` names the condition in the timeout
/// message.
#[track_caller]
pub fn wait_until<T>(description: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(start.elapsed() < WAIT_TIMEOUT, "timed out waiting for {description}");
        sleep(Duration::from_millis(10));
    }
}

/// Accessors that panic if a JSON value does not have the expected type.
pub trait ExpectJson {
    fn expect_str(&self) -> &str;
    fn expect_array(&self) -> &[Value];
}

impl ExpectJson for Value {
    #[track_caller]
    fn expect_str(&self) -> &str {
        self.as_str().unwrap_or_else(|| panic!("{self} is not a string"))
    }

    #[track_caller]
    fn expect_array(&self) -> &[Value] {
        self.as_array().unwrap_or_else(|| panic!("{self} is not an array"))
    }
}
