//! The changes between two aligned steps.

use std::collections::HashSet;

use blackreel_protocol::compare::{
    DiffLine, ItemChange, NormalizedRequest, RequestComparator, RequestContext, RequestDifference,
};
use blackreel_schemas::item::{Content, Role};
use blackreel_schemas::string_enum;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct StepChange {
    pub subject: ChangeSubject,
    /// A description of the change, such as "the result of `search` changed".
    pub summary: String,
    pub a: Option<String>,
    pub b: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeSubject {
    Settings,
    Prompt,
    Tools,
    Calls,
    Results,
    Reply,
    Error,
}
string_enum!(ChangeSubject:
    Settings = "settings",
    Prompt = "prompt",
    Tools = "tools",
    Calls = "calls",
    Results = "results",
    Reply = "reply",
    Error = "error"
);

/// A model exchange, normalized for comparison.
#[derive(Default)]
pub(super) struct ComparableExchange {
    pub request: NormalizedRequest,
    pub reply: NormalizedRequest,
    pub error: Option<String>,
}

#[derive(Default)]
pub(super) struct ChangeTracker {
    comparator: RequestComparator,
    /// For each side, the hashes of the items whose changes have been reported.
    reported_hashes: [HashSet<u64>; 2],
}

impl ChangeTracker {
    pub fn find_changes(
        &mut self,
        exchanges: [Option<ComparableExchange>; 2],
        contexts: [&RequestContext; 2],
    ) -> Vec<StepChange> {
        let is_paired = exchanges.iter().all(Option::is_some);
        let [a, b] = exchanges.map(Option::unwrap_or_default);
        let mut changes = Vec::new();
        if is_paired {
            changes = self.comparator.list_changes([&a.request, &b.request], contexts);
            changes.retain(|change| self.record_change(change));
        }
        for change in self.comparator.list_changes([&a.reply, &b.reply], contexts) {
            self.record_change(&change);
            changes.push(change);
        }
        let error = (a.error != b.error)
            .then(|| StepChange::new(ChangeSubject::Error, "error", [a.error, b.error]));
        changes.into_iter().map(StepChange::from).chain(error).collect()
    }

    /// Records `change` as reported. Returns true if it had not been reported before.
    fn record_change(&mut self, change: &ItemChange) -> bool {
        let sides = change.sides.iter().zip(&mut self.reported_hashes);
        let insertions = sides.filter_map(|(normalized_item, hashes)| {
            Some(hashes.insert(normalized_item.as_ref()?.hash))
        });
        insertions.filter(|is_new| *is_new).count() > 0
    }
}

impl StepChange {
    fn new(subject: ChangeSubject, heading: &str, [a, b]: [Option<String>; 2]) -> Self {
        let verb = match (&a, &b) {
            (None, _) => "is new",
            (_, None) => "is gone",
            _ => "changed",
        };
        Self { subject, summary: format!("the {heading} {verb}"), a, b }
    }

    /// Returns a line diff in which A's lines are removals and B's lines are additions.
    pub fn diff_lines(&self) -> Vec<DiffLine> {
        let [recorded, live] = [&self.a, &self.b].map(|text| text.clone().unwrap_or_default());
        RequestDifference { summary: String::new(), recorded, live }.diff_lines()
    }
}

impl From<ItemChange> for StepChange {
    fn from(ItemChange { heading, sides }: ItemChange) -> Self {
        let item = sides.iter().flatten().find_map(|normalized_item| normalized_item.item.as_ref());
        let subject = match item.map(|item| (&item.content, item.role)) {
            None => ChangeSubject::Settings,
            Some((Content::Definition(_) | Content::Reference(_), _)) => ChangeSubject::Tools,
            Some((Content::Call(_), _)) => ChangeSubject::Calls,
            Some((Content::Result(_), _)) => ChangeSubject::Results,
            Some((_, Role::Assistant)) => ChangeSubject::Reply,
            Some(_) => ChangeSubject::Prompt,
        };
        Self::new(
            subject,
            &heading,
            sides.map(|normalized_item| Some(normalized_item?.text.clone())),
        )
    }
}
