//! Checks for errors in the model's tool calls.

use blackreel_protocol::json::parse;
use blackreel_schemas::FindingKind;
use blackreel_schemas::item::{Content, ToolCallItem};
use serde::de::IgnoredAny;

use super::check::{Check, Violation};
use super::evidence;
use super::step::StepContext;
use crate::decode::item_summary::ItemKind;
use crate::decode::tool_schema::ToolSchema;

/// Anthropic's recommended minimum length for a tool description.
const MIN_DESCRIPTION_SENTENCES: usize = 3;

/// A client-side tool call and its validation result.
pub(super) struct ValidatedCall<'a> {
    call: &'a ToolCallItem,
    schema: Option<&'a ToolSchema>,
    error: Option<ToolCallError>,
}

#[derive(PartialEq)]
enum ToolCallError {
    Truncated,
    Invalid(Vec<String>),
    Undeclared,
}

impl<'a> ValidatedCall<'a> {
    pub fn validate_calls(step: &StepContext<'a>) -> Vec<Self> {
        let reply = &step.payload.reply;
        // Calls in an aborted response are skipped, because the model did not cause the truncation.
        let calls = reply.iter_calls().filter(|call| reply.finished && !call.server);
        calls.map(|call| Self::new(call, step)).collect()
    }

    fn new(call: &'a ToolCallItem, step: &StepContext<'a>) -> Self {
        let payload = step.payload;
        let items = payload
            .iter_static_prefix()
            .chain(payload.iter_history())
            .chain(&payload.reply_summaries);
        let schemas = items.filter_map(|summary| match &summary.kind {
            ItemKind::Definition { tool, .. } if **tool == call.name => {
                summary.tool_schema.as_deref()
            }
            _ => None,
        });
        // Several namespaces may define a tool with this name. The call is valid if it matches any
        // of their schemas.
        let validations =
            schemas.map(|schema| (schema, schema.validate_arguments(&call.arguments)));
        let (schema, schema_errors) =
            validations.min_by_key(|(_, schema_errors)| schema_errors.is_some()).unzip();
        let schema_errors = schema_errors.flatten();
        let is_last = payload.reply.items.last().is_some_and(
            |item| matches!(&item.content, Content::Call(last) if std::ptr::eq(last, call)),
        );
        // In a non-streamed response, Anthropic closes truncated JSON arguments, so they always
        // parse.
        let may_be_truncated = || {
            schema_errors.is_some()
                || (step.row.dialect == "anthropic" && !step.row.streamed)
                || parse::<IgnoredAny>(call.arguments.as_bytes()).is_none()
        };
        // If the request declares no tools, they may be in a provider-stored prompt or cache.
        // Gemini's computer tool adds functions that no request declares.
        let provides_function =
            |tool| tool == call.name || (tool == "computer" && step.row.dialect == "gemini");
        let is_undeclared = || {
            step.iter_tool_names().next().is_some()
                && !step.iter_tool_names().any(provides_function)
        };
        let error = if payload.reply.truncated && is_last && may_be_truncated() {
            Some(ToolCallError::Truncated)
        } else if schema.is_none() && is_undeclared() {
            Some(ToolCallError::Undeclared)
        } else {
            schema_errors.map(ToolCallError::Invalid)
        };
        Self { call, schema, error }
    }
}

/// The output token limit truncated a call.
pub(super) struct TruncatedArguments;

impl Check<[ValidatedCall<'_>]> for TruncatedArguments {
    const KIND: FindingKind = FindingKind::TruncatedArguments;

    fn find_violations(
        step: &StepContext<'_>,
        calls: &[ValidatedCall<'_>],
    ) -> impl IntoIterator<Item = Violation> {
        let truncated_calls = calls
            .iter()
            .filter(|validated_call| validated_call.error == Some(ToolCallError::Truncated));
        truncated_calls.map(|ValidatedCall { call, .. }| Violation {
            cause: call.name.clone(),
            message: format!(
                "The token limit stopped the model after {} tokens, inside its call to `{}`.",
                step.row.output_tokens, call.name
            ),
            evidence: evidence::truncate_to_suffix(&call.arguments),
            fix: "Raise the limit on output tokens, and never run a call from a reply that hit it.",
            impact: step.divide_impact(calls.len()),
        })
    }
}

/// A call's arguments violate its tool's schema.
pub(super) struct InvalidArguments;

impl Check<[ValidatedCall<'_>]> for InvalidArguments {
    const KIND: FindingKind = FindingKind::InvalidArguments;

    fn find_violations(
        step: &StepContext<'_>,
        calls: &[ValidatedCall<'_>],
    ) -> impl IntoIterator<Item = Violation> {
        calls.iter().filter_map(|ValidatedCall { call, error, .. }| {
            let Some(ToolCallError::Invalid(schema_errors)) = error else { return None };
            let lines: Vec<_> =
                schema_errors.iter().map(|line| evidence::truncate_to_prefix(line)).collect();
            Some(Violation {
                cause: call.name.clone(),
                message: format!("The arguments for `{}` violate its schema.", call.name),
                evidence: format!(
                    "{}\n{}",
                    evidence::truncate_to_prefix(&call.arguments),
                    lines.join("\n")
                ),
                fix: "Enable `strict` for the tool, or describe the parameter with an example.",
                impact: step.divide_impact(calls.len()),
            })
        })
    }
}

/// A call to a tool that the request does not declare.
pub(super) struct UnknownTool;

impl Check<[ValidatedCall<'_>]> for UnknownTool {
    const KIND: FindingKind = FindingKind::UnknownTool;

    fn find_violations(
        step: &StepContext<'_>,
        calls: &[ValidatedCall<'_>],
    ) -> impl IntoIterator<Item = Violation> {
        let undeclared_calls = calls
            .iter()
            .filter(|validated_call| validated_call.error == Some(ToolCallError::Undeclared));
        undeclared_calls.map(|ValidatedCall { call, .. }| Violation {
            cause: call.name.clone(),
            message: format!(
                "The model called `{}`, which the request does not declare.",
                call.name
            ),
            evidence: evidence::truncate_to_prefix(&format!(
                "Declared: {}",
                step.iter_tool_names().collect::<Vec<_>>().join(", ")
            )),
            fix: "Declare the tool, or take its name out of the prompt and the other descriptions.",
            impact: step.divide_impact(calls.len()),
        })
    }
}

/// A call that suggests an inadequate tool definition. Reports show the tools for which this
/// finding is frequent.
pub(super) struct WeakDefinition;

impl Check<[ValidatedCall<'_>]> for WeakDefinition {
    const KIND: FindingKind = FindingKind::WeakDefinition;

    fn find_violations(
        step: &StepContext<'_>,
        calls: &[ValidatedCall<'_>],
    ) -> impl IntoIterator<Item = Violation> {
        let forced_tool = step.payload.options.forced_tool.as_deref();
        calls.iter().filter_map(move |ValidatedCall { call, schema, error }| {
            let (tool, schema) = (&call.name, (*schema)?);
            let is_invalid = matches!(error, Some(ToolCallError::Invalid(_)));
            // Forcing the only tool is the standard way to get structured output.
            let is_forced_choice = forced_tool == Some(tool) && step.iter_tool_names().nth(1).is_some();
            let (message, fix) = if is_invalid && count_sentences(&schema.description) < MIN_DESCRIPTION_SENTENCES {
                (
                    format!("`{tool}` is often called with invalid arguments, and its description has fewer than three sentences."),
                    "Describe what the tool does, when to use it and what each parameter means.",
                )
            } else if is_forced_choice || (is_invalid && forced_tool.is_some()) {
                (
                    format!("Calls to `{tool}` are forced by `tool_choice`, whether or not the model has the arguments."),
                    "Describe when the tool applies, and leave `tool_choice` on auto.",
                )
            } else {
                return None;
            };
            Some(Violation {
                cause: tool.clone(),
                message,
                evidence: evidence::truncate_to_prefix(&format!("Description: {:?}", schema.description)),
                fix,
                impact: if is_invalid { step.divide_impact(calls.len()) } else { Default::default() },
            })
        })
    }
}

fn count_sentences(text: &str) -> usize {
    let is_sentence_end = |word: &&str| {
        word.ends_with(['.', '!', '?']) && !word.contains("e.g.") && !word.contains("i.e.")
    };
    let count_in_line = |line: &str| {
        let inner_count = line.split_whitespace().rev().skip(1).filter(is_sentence_end).count();
        inner_count + line.split_terminator(['。', '！', '？']).count()
    };
    text.lines().map(str::trim).map(count_in_line).sum()
}
