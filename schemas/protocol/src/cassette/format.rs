//! The parts of the file format that the reader and the writer share.

use blackreel_schemas::Id;
use blackreel_schemas::recording::{ExchangeLabels, RecordedUpstream, Termination};
use serde::{Deserialize, Serialize};

pub(super) const SIGNATURE: &str = "blackreel cassette";
pub(super) const VERSION: u32 = 1;

/// The JSON object on the first line of a step.
#[derive(Serialize, Deserialize)]
pub(super) struct StepHeader {
    pub method: String,
    pub target: String,
    pub status: u32,
    pub ending: Termination,
    #[serde(default, skip_serializing_if = "is_default")]
    pub turn: usize,
    pub id: Id,
    pub upstream: RecordedUpstream,
    pub labels: ExchangeLabels,
    pub head_micros: u64,
    pub duration_micros: u64,
    #[serde(flatten)]
    pub flags: StepFlags,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct StepFlags {
    #[serde(skip_serializing_if = "is_default")]
    pub failure: String,
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "asked_for_usage")]
    pub is_usage_injected: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub masked: bool,
    /// Whether the request body and the response body are truncated, in that order.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "cut")]
    pub truncated: [bool; 2],
    #[serde(skip_serializing_if = "is_default")]
    pub decoded_from: [String; 2],
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
