//! The ways in which vendors depart from a dialect.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Quirk {
    /// The output limit is called `max_completion_tokens`.
    MaxCompletionTokens,
    NoStreamOptions,
    /// Every assistant message needs `reasoning_content`, if only an empty one.
    ReasoningContentRequired,
    /// It wants its `reasoning` field back.
    EchoReasoning,
    /// A user message may not follow a tool message.
    AssistantAfterTool,
    NoEffort,
    /// Effort is `reasoning.effort`.
    NestedEffort,
    /// A Chat gateway that passes `cache_control` on to Claude.
    ClaudeCacheMarks,
    /// It takes `prompt_cache_key`.
    CacheKey,
    /// It wants `x-opencode-session`.
    SessionHeader,
    OptionalKey,
}

const NAMES: [(Quirk, &str); 11] = [
    (Quirk::MaxCompletionTokens, "max-completion-tokens"),
    (Quirk::NoStreamOptions, "no-stream-options"),
    (Quirk::ReasoningContentRequired, "reasoning-content-required"),
    (Quirk::EchoReasoning, "echo-reasoning"),
    (Quirk::AssistantAfterTool, "assistant-after-tool"),
    (Quirk::NoEffort, "no-effort"),
    (Quirk::NestedEffort, "nested-effort"),
    (Quirk::ClaudeCacheMarks, "claude-cache-marks"),
    (Quirk::CacheKey, "cache-key"),
    (Quirk::SessionHeader, "session-header"),
    (Quirk::OptionalKey, "optional-key"),
];

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Quirks(u16);

impl Quirks {
    pub fn parse<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<Self, String> {
        words.into_iter().try_fold(Self::default(), |quirks, word| {
            match NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(word)) {
                Some((quirk, _)) => Ok(Self(quirks.0 | 1 << *quirk as u16)),
                None => {
                    Err(format!("`{word}` is not a quirk; use {}", NAMES.map(|(_, name)| name).join(", ")))
                }
            }
        })
    }

    pub fn has(self, quirk: Quirk) -> bool {
        self.0 & 1 << quirk as u16 != 0
    }
}
