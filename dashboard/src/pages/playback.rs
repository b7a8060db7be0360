//! `/runs/{run}/play`: one step at a time. The script fetches each step as this same page.

use askama::Template;
use axum::extract::{Path, State};
use blackreel_reports::StepContent;
use blackreel_schemas::item::Item;
use blackreel_schemas::report::{Exchange, Run};
use serde_json::json;

use super::render::{PageResult, render_template};
use crate::components::{FormatCost, FormatNumber, PageUrl, StepCard};
use crate::{BoxedQueries, Dashboard};

/// The maximum number of frames sampled from a reply. `playback.js` interpolates between frames.
const MAX_FRAMES: usize = 48;
const CONTEXT_STEPS: usize = 12;

#[derive(Template)]
#[template(path = "playback.html")]
struct PlaybackPage {
    run: Run,
    index: usize,
    cards: Vec<StepCard>,
}

pub(super) async fn render_page(
    State(dashboard): State<Dashboard>,
    Path(selector): Path<String>,
    page_url: PageUrl,
) -> PageResult {
    let run = BoxedQueries(&dashboard.store).load_run(&selector).await?;
    let length = run.exchanges.len();
    let index = page_url.parse_index("step", length).unwrap_or(0);
    let mut cards =
        StepCard::load(&dashboard.store, &run, index..length.min(index + 1), false).await?;
    for StepCard { step, reply, .. } in &mut cards {
        let Some(step) = step else { continue };
        let partial_replies = step.sample_partial_replies(MAX_FRAMES);
        for (position, block) in reply.iter_mut().enumerate() {
            // The text is not pretty-printed, so that each frame is a prefix of it.
            let full_text = step.reply[position].content.to_readable_text();
            block.text = full_text[..full_text.floor_char_boundary(block.text.len())].to_owned();
            block.frames = Some(serialize_frames(step, &partial_replies, position));
        }
    }
    render_template(&PlaybackPage { run, index, cards })
}

/// Returns JSON pairs of a millisecond offset and the length of the item at `position`, in UTF-16
/// code units as in JavaScript.
fn serialize_frames(
    step: &StepContent,
    partial_replies: &[(u64, Vec<Item>)],
    position: usize,
) -> String {
    let length = |items: &[Item]| {
        items.get(position).map_or(0, |item| item.content.to_readable_text().encode_utf16().count())
    };
    let partial_replies =
        partial_replies.iter().map(|(micros, items)| (micros / 1000, length(items)));
    let end = (step.recording.duration_micros / 1000, length(&step.reply));
    json!(partial_replies.chain([end]).collect::<Vec<_>>()).to_string()
}

impl PlaybackPage {
    /// Milliseconds from the run's start to the start of `exchange`.
    fn compute_start_millis(&self, exchange: &Exchange) -> f64 {
        exchange.started_at.duration_since(self.run.summary.started_at).as_millis_f64()
    }

    /// Milliseconds from the end of this step to the start of the next.
    fn compute_gap_millis(&self) -> f64 {
        match self.run.exchanges.get(self.index..) {
            Some([current, next, ..]) => {
                self.compute_start_millis(next)
                    - self.compute_start_millis(current)
                    - current.duration_ms
            }
            _ => 0.0,
        }
    }

    fn iter_nearby_steps(&self) -> impl Iterator<Item = (usize, &Exchange)> {
        let first = self.index.saturating_sub(CONTEXT_STEPS);
        (1..).zip(&self.run.exchanges).skip(first).take(2 * CONTEXT_STEPS)
    }
}
