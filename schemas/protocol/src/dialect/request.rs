//! A decoded request.

use blackreel_schemas::item::Item;
use percent_encoding::percent_decode_str;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Requests a reply from a model.
    Generate,
    /// Fetches a previously requested reply, and repeats its usage.
    Retrieve,
    /// Computes embeddings. Charged, but not a conversation step.
    Embed,
    /// Counts tokens, lists models or stores files. Free, and not a conversation step.
    Side,
}

/// The parameters of a request other than its prompt.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequestOptions {
    pub model: String,
    pub stream: bool,
    /// The response that this request continues without resending its history.
    pub previous_response: String,
    /// The tools and system prompt of `previous_response` are inherited, unless the request sets
    /// them.
    pub inherits_static_prefix: bool,
    /// The provider-side conversation that holds the history.
    pub conversation: String,
    /// The app's end user.
    pub user: String,
    /// If set, the model must call the tool with this name, or any tool if the name is empty.
    pub forced_tool: Option<String>,
    /// The request generates no reply, and only stores its prompt for a later request to continue.
    pub warm_up: bool,
}

impl RequestOptions {
    /// Whether the provider stores the earlier history, so that the request has only new messages.
    pub fn is_continuation(&self) -> bool {
        !(self.previous_response.is_empty() && self.conversation.is_empty())
    }
}

/// A complete decoded request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prompt {
    pub options: RequestOptions,
    pub items: Vec<Item>,
}

/// Parses the model from a `path` of the form `/models/{model}:{action}` (Google) or
/// `/model/{model}/{action}` (Bedrock).
pub(super) fn parse_model_from_path(path: &str) -> Option<String> {
    let google = || path.rsplit_once("/models/")?.1.rsplit_once(':');
    let bedrock = || {
        let (_, rest) = path.split_once("/model/")?;
        rest.rsplit_once("/invoke").or_else(|| rest.rsplit_once("/converse"))
    };
    let (model, _) = google().or_else(bedrock)?;
    Some(percent_decode_str(model).decode_utf8_lossy().into_owned())
}
