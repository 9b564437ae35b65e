//! Settings of speech input.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct VoiceSettings {
    /// `PROVIDER/MODEL` that transcribes. Without one: OpenAI's or Groq's Whisper, whichever has a key.
    pub model: Option<String>,
    /// The language spoken, such as `en`. Without one the model guesses.
    pub language: Option<String>,
    /// A program and its arguments, which writes 16 kHz mono 16-bit little-endian samples to stdout.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub recorder: Vec<String>,
}
