//! The kinds of fault and waste that are diagnosed.

use crate::string_enum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FindingKind {
    MissingToolResult,
    OrphanToolResult,
    ToolResultNotFirst,
    TruncatedArguments,
    InvalidArguments,
    UnknownTool,
    ThinkingAltered,
    ToolsDropped,
    ToolLoop,
    StreamFailed,
    CacheMiss,
    CacheUnused,
    OversizedResult,
    UnusedTool,
    WeakDefinition,
}
string_enum!(FindingKind:
    MissingToolResult = "missing_tool_result",
    OrphanToolResult = "orphan_tool_result",
    ToolResultNotFirst = "tool_result_not_first",
    TruncatedArguments = "truncated_arguments",
    InvalidArguments = "invalid_arguments",
    UnknownTool = "unknown_tool",
    ThinkingAltered = "thinking_altered",
    ToolsDropped = "tools_dropped",
    ToolLoop = "tool_loop",
    StreamFailed = "stream_failed",
    CacheMiss = "cache_miss",
    CacheUnused = "cache_unused",
    OversizedResult = "oversized_result",
    UnusedTool = "unused_tool",
    WeakDefinition = "weak_definition"
);

impl FindingKind {
    /// Whether this kind diagnoses a failure, rather than wasted cost or time.
    pub fn is_failure(self) -> bool {
        self < Self::CacheMiss
    }

    /// Whether this kind is a state that persists across steps, rather than a single event.
    pub fn is_persistent(self) -> bool {
        self == Self::ToolLoop || !self.is_failure()
    }
}
