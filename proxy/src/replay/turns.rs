//! The user messages of a recording, for an interactive app that has no script to send them.

use blackreel_protocol::RecordingExt;
use blackreel_protocol::body_split::BodySplit;
use blackreel_protocol::dialect::Operation;
use blackreel_schemas::item::Content;
use serde::Serialize;
use serde_json::Value;

use super::cassette_index::{CassetteIndex, get_operation};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ReplayTurn {
    pub turn: usize,
    /// The turn's first step.
    pub step: usize,
    /// The user's message.
    pub message: String,
    /// The conversation before `message`, in the provider's format.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<Vec<Value>>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no turn {requested}: the recording's turn count is {count}")]
pub struct TurnNotFound {
    requested: usize,
    count: usize,
}

impl CassetteIndex {
    /// Lists each turn's first model request, with the last user message in it.
    pub(super) fn list_turns(&mut self) -> Vec<ReplayTurn> {
        let mut turns: Vec<ReplayTurn> = Vec::new();
        for step in 0..self.cassette.len() {
            let turn = self.cassette.get_turn(step);
            if turn > turns.last().map_or(0, |last| last.turn)
                && get_operation(self.cassette.get_partial_recording(step))
                    == Some(Operation::Generate)
            {
                let request = self.decode_request(step);
                let user_message =
                    request.split_last_round().1.into_iter().rev().find_map(|item| {
                        match &item.content {
                            Content::Text(text) => Some(text.clone()),
                            _ => None,
                        }
                    });
                turns.push(ReplayTurn {
                    turn,
                    step: step + 1,
                    message: user_message.unwrap_or_default(),
                    history: None,
                });
            }
        }
        turns
    }

    /// Returns the turn `number`, including its history.
    pub(super) fn get_turn(&mut self, number: usize) -> Result<ReplayTurn, TurnNotFound> {
        let turns = self.list_turns();
        let not_found = TurnNotFound { requested: number, count: turns.len() };
        let turn = turns.into_iter().find(|turn| turn.turn == number).ok_or(not_found)?;
        Ok(ReplayTurn { history: self.extract_history(turn.step - 1), ..turn })
    }

    fn extract_history(&self, step: usize) -> Option<Vec<Value>> {
        let recording = self.cassette.build_recording(step);
        let fields = recording.detect_dialect()?.0.get_prompt_fields();
        let mut parts = BodySplit::new(&recording.request.body, fields, |_| None)?.list_parts();
        parts.retain(|part| part.field + 1 == fields.len());
        parts.pop();
        parts.iter().map(|part| serde_json::from_slice(part.json).ok()).collect()
    }
}
