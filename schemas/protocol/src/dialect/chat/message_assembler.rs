//! Assembles an assistant's message from deltas or from one complete message.

use blackreel_schemas::item::{Content, ToolCallItem, ToolResult};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::dialect::deltas::{self, DeltaEvent, DeltaFragment};
use crate::dialect::lenient_deserialize::{BoxedValue, deserialize_list, deserialize_object};
use crate::dialect::reply::set_if_non_empty;
use crate::dialect::{gemini, openai};
use crate::json::{LenientValue, first_non_null};

/// A complete assistant message, or a streamed message delta.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ChatMessage {
    content: BoxedValue,
    refusal: BoxedValue,
    reasoning: BoxedValue,
    reasoning_content: BoxedValue,
    reasoning_details: BoxedValue,
    audio: BoxedValue,
    /// Ollama's name for reasoning.
    thinking: BoxedValue,
    #[serde(deserialize_with = "deserialize_list")]
    tool_calls: Vec<CallFragment>,
    #[serde(deserialize_with = "deserialize_object")]
    function_call: FunctionFragment,
    /// The tools that Groq ran.
    executed_tools: BoxedValue,
    pub(super) provider_metadata: BoxedValue,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CallFragment {
    index: BoxedValue,
    id: BoxedValue,
    #[serde(deserialize_with = "deserialize_object")]
    function: FunctionFragment,
    #[serde(deserialize_with = "deserialize_object")]
    custom: FunctionFragment,
    /// Holds Gemini's signature.
    extra_content: BoxedValue,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FunctionFragment {
    name: BoxedValue,
    arguments: BoxedValue,
    input: BoxedValue,
}

impl DeltaEvent for ChatMessage {
    fn get_fragment(&mut self) -> Option<DeltaFragment<'_>> {
        let Self {
            content,
            refusal,
            reasoning,
            reasoning_content,
            reasoning_details,
            audio,
            thinking,
            tool_calls,
            function_call,
            executed_tools,
            provider_metadata,
        } = self;
        let arguments = match &mut **tool_calls {
            [] => None,
            // A fragment with a name may start a new call.
            [call] if call.function.name.is_null() && call.is_standard_function() => {
                call.function.arguments.get_mut()
            }
            _ => return None,
        };
        let non_text_members = [reasoning_details, audio, executed_tools, provider_metadata];
        let is_text_only =
            function_call.is_absent() && non_text_members.iter().all(|member| member.is_null());
        let texts = [
            ("content", content.get_mut()),
            ("refusal", refusal.get_mut()),
            ("reasoning", reasoning.get_mut()),
            ("reasoning_content", reasoning_content.get_mut()),
            ("thinking", thinking.get_mut()),
            ("arguments", arguments),
        ];
        deltas::find_single_fragment(texts).filter(|_| is_text_only)
    }
}

impl CallFragment {
    fn is_standard_function(&self) -> bool {
        self.custom.is_absent() && self.extra_content.is_null()
    }
}

impl FunctionFragment {
    fn is_absent(&self) -> bool {
        [&self.name, &self.arguments, &self.input].iter().all(|member| member.is_null())
    }
}

/// Accumulates the content of an assistant's message.
#[derive(Default)]
pub(super) struct MessageAssembler {
    thinking: String,
    signature: String,
    text: String,
    other_contents: Vec<Content>,
    executed_tools: Vec<Value>,
    /// Each call, with the `index` of its fragments.
    calls: Vec<(Value, ToolCallItem)>,
}

impl MessageAssembler {
    pub(super) fn add_message(&mut self, message: ChatMessage, is_streamed: bool) {
        let reasoning = [&message.reasoning_content, &message.reasoning, &message.thinking];
        self.thinking.extend(
            reasoning
                .map(|reasoning_text| reasoning_text.str_or_empty())
                .into_iter()
                .find(|reasoning_text| !reasoning_text.is_empty()),
        );
        for detail in message.reasoning_details.array_or_empty() {
            self.signature
                .push_str(first_non_null([&detail["signature"], &detail["data"]]).str_or_empty());
        }
        self.text.extend(
            [&*message.content, &message.refusal, &message.audio["transcript"]]
                .map(LenientValue::str_or_empty),
        );
        if message.content.is_array() {
            for content in openai::parse_contents(&message.content) {
                match content {
                    Content::Text(text) => self.text.push_str(&text),
                    Content::Thinking { text, .. } => self.thinking.push_str(&text),
                    other => self.other_contents.push(other),
                }
            }
        }
        // A stream sends each executed tool twice, the second time with its output.
        for tool in message.executed_tools.array_or_empty() {
            self.executed_tools
                .retain(|previous| !is_streamed || previous["index"] != tool["index"]);
            self.executed_tools.push(tool.clone());
        }
        let legacy = CallFragment { function: message.function_call, ..CallFragment::default() };
        for fragment in message.tool_calls.iter().chain([&legacy]) {
            self.add_call(fragment, is_streamed);
        }
    }

    /// Appends `thinking` and `text` from a format that has no message object.
    pub(super) fn append_text(&mut self, thinking: &str, text: &str) {
        self.thinking.push_str(thinking);
        self.text.push_str(text);
    }

    fn add_call(&mut self, fragment: &CallFragment, is_streamed: bool) {
        // Snowflake sends both `function` and `custom`, one of them with empty strings.
        let CallFragment { function, custom, .. } = fragment;
        let is_custom =
            [&custom.name, &custom.input].iter().any(|member| !member.str_or_empty().is_empty());
        let (name_member, arguments) = if is_custom {
            (&custom.name, &custom.input)
        } else {
            (&function.name, &function.arguments)
        };
        let (id, name, arguments) =
            (fragment.id.str_or_empty(), name_member.str_or_empty(), arguments.to_text());
        if id.is_empty() && name.is_empty() && arguments.is_empty() {
            return;
        }
        self.signature.push_str(gemini::parse_signature(
            &fragment.extra_content["google"]["thought_signature"],
        ));
        let existing_index =
            is_streamed.then(|| self.find_continued_call(&fragment.index, id, name)).flatten();
        let position = existing_index.unwrap_or_else(|| {
            self.calls.push((fragment.index.clone(), ToolCallItem::default()));
            self.calls.len() - 1
        });
        let (_, call) = &mut self.calls[position];
        set_if_non_empty(&mut call.id, &fragment.id);
        set_if_non_empty(&mut call.name, name_member);
        call.arguments.push_str(&arguments);
    }

    /// Finds the call that a fragment continues. Compatible providers omit `index`, repeat it or
    /// start it at 1, so `index` is a key rather than a position, and a new `id` takes precedence.
    fn find_continued_call(&self, index: &Value, id: &str, name: &str) -> Option<usize> {
        let at_index = || {
            let calls = self.calls.iter().enumerate().rev();
            calls
                .filter(|(_, (call_index, _))| index.is_null() || index == call_index)
                .map(|(position, (_, call))| (position, call))
        };
        let is_complete =
            |call: &ToolCallItem| serde_json::from_str::<IgnoredAny>(&call.arguments).is_ok();
        let is_continued = |call: &ToolCallItem| match (id, name) {
            (_, "") => id.is_empty() || !index.is_null(),
            ("", _) => call.name.is_empty() || (call.name == name && !is_complete(call)),
            _ => false,
        };
        let by_id = at_index().find(|(_, call)| !id.is_empty() && call.id == id);
        by_id
            .or_else(|| at_index().find(|(_, call)| is_continued(call)))
            .map(|(position, _)| position)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.text.is_empty() && self.thinking.is_empty() && self.calls.is_empty()
    }

    pub(super) fn into_contents(mut self) -> Vec<Content> {
        // Some servers embed reasoning in the text, and some clients do so when they resend it.
        let after_tag = self.text.trim_start().strip_prefix("<think>");
        if let Some((thinking, text)) = after_tag.and_then(|rest| rest.split_once("</think>")) {
            self.thinking.push_str(thinking.trim());
            self.text = text.trim_start().to_owned();
        }
        let has_thinking = !(self.thinking.is_empty() && self.signature.is_empty());
        let thinking = has_thinking
            .then_some(Content::Thinking { text: self.thinking, signature: self.signature });
        let calls = self.calls.into_iter().map(|(_, call)| Content::Call(call));
        thinking
            .into_iter()
            .chain(self.executed_tools.iter().flat_map(parse_executed_tool))
            .chain(Content::from_text(&self.text))
            .chain(self.other_contents)
            .chain(calls)
            .collect()
    }
}

fn parse_executed_tool(tool: &Value) -> [Content; 2] {
    let name = match tool["type"].str_or_empty() {
        "search" => "web_search".to_owned(),
        _ => first_non_null([&tool["name"], &tool["type"]]).to_text(),
    };
    let arguments = tool["arguments"].to_text();
    let content = Content::from_text(tool["output"].str_or_empty()).into_iter().collect();
    [
        Content::Call(ToolCallItem {
            id: String::new(),
            name: name.clone(),
            arguments,
            server: true,
        }),
        Content::Result(ToolResult { name, content, ..ToolResult::default() }),
    ]
}
