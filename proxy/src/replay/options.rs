//! The options of one replay, from the command line or the API.

use std::num::NonZeroUsize;

use blackreel_schemas::recording::ExchangeLabels;
use serde::Deserialize;

use super::TurnNotFound;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReplayOptions {
    /// The tools that may be executed, or [`ALL_TOOLS`](super::ALL_TOOLS).
    pub run_tools: Vec<String>,
    /// Regular expressions for values that may differ.
    pub masks: Vec<String>,
    pub from_turn: Option<NonZeroUsize>,
    /// Serves a diverged request from the step at the same position.
    pub lenient: bool,
    /// Keeps the recorded timing.
    pub pace: bool,
    /// The first step to forward. `live_from` and `live_on_divergence` require a
    /// [`Fork`](super::Fork).
    #[serde(skip)]
    pub live_from: Option<NonZeroUsize>,
    #[serde(skip)]
    pub live_on_divergence: bool,
    /// The prefix of every URL, such as `/replay/SECRET`.
    #[serde(skip)]
    pub prefix: String,
    /// The labels of the app's launch, if any.
    #[serde(skip)]
    pub labels: ExchangeLabels,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidReplayOptions {
    #[error("a mask is not a valid regular expression: {0}")]
    Mask(#[from] regex::Error),
    #[error(transparent)]
    Turn(#[from] TurnNotFound),
    #[error("there is no step {requested}: the recording's step count is {count}")]
    Step { requested: usize, count: usize },
}
