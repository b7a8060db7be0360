//! The Python programs in `tests/agents`, and the model script that they expect.

use std::path::Path;

use serde_json::json;

use super::provider::MockConversation;
use super::{MockDialect, MockReply};

const REPOSITORY_ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// The text of the final reply of [`generate_shop_reply`].
pub const FINAL_REPLY: &str =
    "Your café crème mug ☕ is at depot 30. I found no order B-99 to refund.";

#[derive(Clone, Debug)]
pub struct TestAgent {
    /// The Python interpreter that has the script's packages, relative to `target`.
    python: &'static str,
    script: String,
    args: Vec<String>,
}

impl TestAgent {
    /// `name` is a file in `tests/agents`, or an absolute path.
    pub fn from_script(name: &str) -> Self {
        Self { python: "venv/bin/python", script: name.to_owned(), args: Vec::new() }
    }

    /// A script that requires the packages installed by `tests/install-clients`.
    pub fn from_framework_script(name: &str) -> Self {
        Self { python: "clients/venv/bin/python", ..Self::from_script(name) }
    }

    /// The shop agent's tool loop, using the official SDK of `dialect`.
    pub fn from_dialect(dialect: MockDialect) -> Self {
        Self::from_script(match dialect {
            MockDialect::Anthropic => "anthropic_agent.py",
            MockDialect::Chat => "chat_agent.py",
            MockDialect::Responses => "responses_agent.py",
        })
    }

    pub fn with_streaming(self) -> Self {
        self.arg("--stream")
    }

    pub fn arg(mut self, arg: &str) -> Self {
        self.args.push(arg.to_owned());
        self
    }

    pub fn build_argv(&self) -> Vec<String> {
        let python = find_installed_program(self.python);
        let script = Path::new(REPOSITORY_ROOT).join("tests/agents").join(&self.script);
        [python, script.display().to_string()].into_iter().chain(self.args.clone()).collect()
    }
}

/// Returns the path of `program`, which is relative to `target`. Panics if it is not installed.
#[track_caller]
pub fn find_installed_program(program: &str) -> String {
    let path = format!("{REPOSITORY_ROOT}/target/{program}");
    assert!(
        Path::new(&path).exists(),
        "program {path} is not installed; run `tests/run --all-clients`"
    );
    path
}

/// Responds to each user message in three exchanges: two parallel calls, of which `refund` fails; a
/// call with a long result; and [`FINAL_REPLY`].
pub fn generate_shop_reply(conversation: &MockConversation) -> MockReply {
    match conversation.count_turn_results() {
        0 => MockReply::from_text("Let me check both orders.")
            .with_thinking("There are two orders, and neither depends on the other.")
            .with_call("look_up_order", json!({"order": "A-17"}))
            .with_call("refund", json!({"order": "B-99"})),
        2 => MockReply::default().with_call("track_parcel", json!({"parcel": "P-4711"})),
        _ => MockReply::from_text(FINAL_REPLY),
    }
}
