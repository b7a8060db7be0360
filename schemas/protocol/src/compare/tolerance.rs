//! The differences that are tolerated between equivalent requests.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::LazyLock;

use blackreel_schemas::item::{Content, ToolOutcome, ToolResult};
use regex::bytes::Regex;

use super::current_time::DATE_OR_TIME;
use super::{
    ComparisonResult, NormalizedItem, NormalizedRequest, RequestContext, RequestDifference,
    ToleratedDifference,
};
use crate::util::byte_regex::compile_regex;

/// Matches a labelled tool duration. A quantity that is unlabelled or in minutes is treated as tool
/// data.
static DURATION: LazyLock<Regex> = LazyLock::new(|| {
    let label = r"took|elapsed(?: time)?|latency|wall time|(?:done|finished|completed|passed|failed|tests?|warnings?) in";
    let number = r#"["':= ]+\d+(?:\.\d+)?"#;
    let with_unit = format!(r"\b(?:{label}){number} ?(?:[nm]?s|secs?|(?:milli)?seconds?)\b");
    compile_regex(&format!(r"(?i){with_unit}|\b(?:took|elapsed|latency)_(?:ms|s|seconds){number}"))
});
/// Durations that Claude Code and Codex write into the results of their built-in tools.
static AGENT_DURATION: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r#"(?:<duration_ms>|\bduration_ms: |"(?:wall_time|duration)_seconds": ?)[\d.]+(?:e-\d+)?"#,
    )
});
static AGENT_ID: LazyLock<Regex> = LazyLock::new(|| {
    let chunk = r#"(?:Chunk ID: |"chunk_id": ?")[0-9a-f]{6}\b"#;
    // A sub-agent's output path contains the user id and the session id.
    compile_regex(&format!(r"{chunk}|\ba[0-9a-f]{{16}}\b|/claude-\d+\b|/[0-9a-f-]{{36}}/tasks\b"))
});
/// The token count that Codex reports for an output. The output itself is still compared.
static AGENT_TOKEN_COUNT: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r#"(?:Original token count: |"original_token_count": ?)\d+"#));
/// A masked credential, whose length may differ from that of the placeholder used on replay.
static MASKED_CREDENTIAL: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"\*{2,}(?:[-_. :|~/+%]*\*+)+=*"));
static ASTERISKS: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"\*+"));

/// Compares requests, and caches the tolerated item pairs, since each request repeats the history.
#[derive(Default)]
pub struct RequestComparator {
    masks: Vec<Regex>,
    /// The recorded results that were supplied to wrapped tools.
    supplied_results: HashSet<String>,
    tolerated_pairs: HashMap<[u64; 2], Vec<ToleratedDifference>>,
}

/// The position at which two texts differ. Index 0 is the recorded side, and 1 the live side.
struct TextMismatch<'a> {
    texts: [&'a [u8]; 2],
    /// The offset in each text at which the common prefix starts.
    starts: [usize; 2],
    common_length: usize,
}

pub(super) struct ComparisonContext<'a> {
    request_contexts: [&'a RequestContext; 2],
    directories: Vec<[String; 2]>,
}

impl RequestComparator {
    /// Tolerates a difference where both sides match the regular expression `source`.
    pub fn add_mask(&mut self, source: &str) -> Result<(), regex::Error> {
        self.masks.push(Regex::new(source)?);
        Ok(())
    }

    /// Registers a `result` supplied to a wrapped tool. The tool receives the text that the model
    /// read, and the app formats it again, as a JSON string or inside an error message. That
    /// reformatting is tolerated for this result.
    pub fn add_supplied_result(&mut self, result: &ToolResult) {
        self.supplied_results.insert(result.join_text());
    }

    pub fn compare(
        &mut self,
        recorded: (&NormalizedRequest, &RequestContext),
        live: (&NormalizedRequest, &RequestContext),
    ) -> ComparisonResult {
        let ((recorded, recorded_context), (live, live_context)) = (recorded, live);
        if recorded.is_identical_to(live) {
            return ComparisonResult::Exact;
        }
        let context = ComparisonContext::new([recorded, live], [recorded_context, live_context]);
        let mut differences = BTreeSet::new();
        for index in 0..recorded.entries.len().max(live.entries.len()) {
            let pair = recorded.entries.get(index).zip(live.entries.get(index));
            let tolerated =
                pair.filter(|(a, b)| a.call_index == b.call_index).and_then(|(a, b)| {
                    differences.extend(
                        (a.normalized.call_id != b.normalized.call_id)
                            .then_some(ToleratedDifference::Ids),
                    );
                    self.check_equivalence([&a.normalized, &b.normalized], &context)
                });
            match tolerated {
                Some(tolerated) => differences.extend(tolerated),
                None => {
                    return ComparisonResult::Diverged(RequestDifference::from_index(
                        index, recorded, live,
                    ));
                }
            }
        }
        if differences.is_empty() {
            differences.insert(ToleratedDifference::Form);
        }
        ComparisonResult::Equivalent(differences)
    }

    pub(super) fn check_equivalence(
        &mut self,
        items: [&NormalizedItem; 2],
        context: &ComparisonContext<'_>,
    ) -> Option<&[ToleratedDifference]> {
        let key = items.map(|item| item.hash);
        if key[0] == key[1] {
            return Some(&[]);
        }
        if !self.tolerated_pairs.contains_key(&key) {
            self.tolerated_pairs.insert(key, self.classify_differences(items, context)?);
        }
        Some(&self.tolerated_pairs[&key])
    }

    /// Classifies each mismatch between the texts of `items`. Returns `None` if any mismatch is not
    /// tolerated.
    fn classify_differences(
        &self,
        items: [&NormalizedItem; 2],
        context: &ComparisonContext<'_>,
    ) -> Option<Vec<ToleratedDifference>> {
        if items[0].heading != items[1].heading {
            return None;
        }
        if let [Some(Content::Result(recorded)), Some(Content::Result(live))] =
            items.map(NormalizedItem::content)
            && self.is_reformatted_result(recorded, live)
        {
            return Some(vec![ToleratedDifference::WrappedTool]);
        }
        let is_result = matches!(items[0].content(), Some(Content::Result(_)));
        let is_envelope = items[0].item.is_none() || is_definition(items[0]);
        let built_in = [
            (ToleratedDifference::Duration, &*AGENT_DURATION, true),
            (ToleratedDifference::Duration, &*DURATION, is_result),
            (
                ToleratedDifference::Ids,
                &*AGENT_ID,
                items[0].text.contains("agentId") || is_agent_generated(items[0]),
            ),
            (ToleratedDifference::Form, &*AGENT_TOKEN_COUNT, is_agent_generated(items[0])),
            (ToleratedDifference::Mask, &*MASKED_CREDENTIAL, is_envelope),
        ];
        let built_in = built_in.iter().filter(|rule| rule.2).map(|rule| (rule.0, rule.1));
        let rules = self.masks.iter().map(|mask| (ToleratedDifference::Mask, mask)).chain(built_in);

        let texts = items.map(|item| item.text.as_bytes());
        let (mut starts, mut differences) = ([0, 0], Vec::new());
        while texts[0][starts[0]..] != texts[1][starts[1]..] {
            let mismatch = TextMismatch::new(texts, starts);
            let rule =
                |(difference, rule)| Some((difference, mismatch.match_regex(rule, |_, _| true)?));
            let (difference, ends) = (rules.clone().find_map(rule))
                .or_else(|| is_envelope.then(|| mismatch.match_short_credential())?)
                .or_else(|| context.classify_mismatch(&mismatch))?;
            differences.push(difference);
            starts = ends;
        }
        differences.sort();
        differences.dedup();
        Some(differences)
    }

    fn is_reformatted_result(&self, recorded: &ToolResult, live: &ToolResult) -> bool {
        let (old, new) = (recorded.join_text(), live.join_text());
        let is_quoted = serde_json::from_str::<String>(&new).is_ok_and(|inner| inner == old);
        let is_wrapped_error = recorded.outcome == ToolOutcome::Failed && new.contains(&old);
        self.supplied_results.contains(&old)
            && recorded.outcome == live.outcome
            && (is_quoted || is_wrapped_error)
    }
}

/// Whether a coding agent generated the text around the tool output in `item`, including the ids in
/// that text.
fn is_agent_generated(item: &NormalizedItem) -> bool {
    ["<task-id>", "Wall time", "wall_time_seconds"].iter().any(|marker| item.text.contains(marker))
}

fn is_definition(item: &NormalizedItem) -> bool {
    matches!(item.content(), Some(Content::Definition(_)))
}

impl<'a> ComparisonContext<'a> {
    pub(super) fn new(
        requests: [&NormalizedRequest; 2],
        request_contexts: [&'a RequestContext; 2],
    ) -> Self {
        let actual = request_contexts.map(|request_context| request_context.directory.as_str());
        let from_prompt =
            requests.map(|request| request.find_working_directory().unwrap_or_default());
        let pairs =
            [actual, from_prompt].into_iter().filter(|pair| pair.iter().all(|path| path.len() > 1));
        // Claude Code also derives a directory name from the working directory's path.
        let to_slug = |directory: &str| directory.replace(|c: char| !c.is_alphanumeric(), "-");
        let directories = pairs.flat_map(|pair| [pair.map(String::from), pair.map(to_slug)]);
        Self { request_contexts, directories: directories.collect() }
    }

    fn classify_mismatch(
        &self,
        mismatch: &TextMismatch<'_>,
    ) -> Option<(ToleratedDifference, [usize; 2])> {
        if let Some(ends) = self.directories.iter().find_map(|pair| mismatch.match_literals(pair)) {
            return Some((ToleratedDifference::Directory, ends));
        }
        let is_current = |side: usize, range: Range<usize>| {
            let text = mismatch.texts[side];
            self.request_contexts[side].is_current_time(&text[range.clone()], &text[..range.start])
        };
        Some((ToleratedDifference::CurrentTime, mismatch.match_regex(&DATE_OR_TIME, is_current)?))
    }
}

impl<'a> TextMismatch<'a> {
    fn new(texts: [&'a [u8]; 2], starts: [usize; 2]) -> Self {
        let pairs = texts[0][starts[0]..].iter().zip(&texts[1][starts[1]..]);
        Self { texts, starts, common_length: pairs.take_while(|(a, b)| a == b).count() }
    }

    /// Returns the end offsets of the `regex` matches that contain the mismatch, if both start at
    /// the same relative offset and `accept` is true for both.
    fn match_regex(
        &self,
        regex: &Regex,
        accept: impl Fn(usize, Range<usize>) -> bool,
    ) -> Option<[usize; 2]> {
        let [recorded, live] = [0, 1].map(|side| {
            let (start, mismatch) = (self.starts[side], self.starts[side] + self.common_length);
            let first = regex.find_at(self.texts[side], start);
            let mut found = std::iter::successors(first, |last| {
                let next = last.end() + usize::from(last.is_empty());
                (next <= mismatch).then(|| regex.find_at(self.texts[side], next))?
            });
            let found = found.find(|candidate| candidate.end() >= mismatch)?;
            let is_accepted = found.start() <= mismatch && accept(side, found.range());
            is_accepted.then(|| found.start() - start..found.end() - start)
        });
        let (recorded, live) = (recorded?, live?);
        (recorded.start == live.start)
            .then(|| self.to_absolute_offsets([recorded.end, live.end]))?
    }

    /// Matches a masked placeholder key such as `x`, which has fewer asterisks than
    /// [`MASKED_CREDENTIAL`] requires. The other side must have at least eight asterisks, which
    /// excludes glob patterns and Markdown.
    fn match_short_credential(&self) -> Option<(ToleratedDifference, [usize; 2])> {
        let ends = self.match_regex(&ASTERISKS, |_, _| true)?;
        let is_credential = |side: usize| self.texts[side][..ends[side]].ends_with(b"********");
        (is_credential(0) || is_credential(1)).then_some((ToleratedDifference::Mask, ends))
    }

    /// Returns the end offsets of `literals`, if the mismatch is inside each side's literal.
    fn match_literals(&self, literals: &[String; 2]) -> Option<[usize; 2]> {
        let max_length = literals[0].len().max(literals[1].len());
        (self.common_length.saturating_sub(max_length)..=self.common_length).find_map(|start| {
            let has_literal = |side: usize| {
                let rest = self.texts[side][self.starts[side] + start..]
                    .strip_prefix(literals[side].as_bytes());
                rest.is_some_and(|rest| !rest.first().is_some_and(u8::is_ascii_alphanumeric))
            };
            let ends = [0, 1].map(|side| start + literals[side].len());
            (has_literal(0) && has_literal(1)).then(|| self.to_absolute_offsets(ends))?
        })
    }

    /// Converts the relative `ends` to absolute offsets, if at least one is after the mismatch.
    fn to_absolute_offsets(&self, ends: [usize; 2]) -> Option<[usize; 2]> {
        (ends[0].max(ends[1]) > self.common_length)
            .then(|| [0, 1].map(|side| self.starts[side] + ends[side]))
    }
}
