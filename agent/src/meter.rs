//! How big the next request is, without a tokenizer and without reading the history.

use midwatch_providers::Model;

use crate::state::{Counted, State};

/// Providers add their own text about tools.
const HIDDEN_TOKENS: u64 = 1000;
/// Tokens for each byte, until a provider has counted.
const USUAL_DENSITY: f64 = 0.3;
/// Some servers leave cached tokens out of their count.
const LEAST_DENSITY: f64 = 0.2;
pub(crate) const LARGEST_PIECE: usize = 30_000;

/// No tokenizer makes more than one token of a byte.
pub fn bound(bytes: usize) -> u64 {
    bytes as u64 + HIDDEN_TOKENS
}

pub(crate) struct Meter<'a> {
    state: &'a State,
    /// The size of the system prompt, the tools and any examples.
    fixed: usize,
    counted: Option<&'a Counted>,
    density: f64,
    max_output: u64,
    pub window: u64,
}

impl<'a> Meter<'a> {
    pub fn new(state: &'a State, model: &Model, fixed: usize) -> Self {
        let counted = state.counted.as_ref().filter(|counted| counted.model == model.name);
        let density =
            counted.map_or(USUAL_DENSITY, |counted| counted.tokens as f64 / (fixed + counted.size) as f64);
        let window = model.context_window.min(state.windows.get(&model.name).copied().unwrap_or(u64::MAX));
        let density = density.clamp(LEAST_DENSITY, 1.0);
        Self { state, fixed, counted, density, max_output: model.max_output, window }
    }

    /// Tokens that the request cannot exceed.
    pub fn upper_bound(&self) -> u64 {
        let history = &self.state.history;
        let whole = bound(self.fixed + history.size());
        let Some(counted) = self.counted else { return whole };
        let grown = counted.tokens.saturating_add((history.growth() - counted.growth) as u64);
        if counted.compacted_since { grown.min(whole) } else { grown }
    }

    /// Tokens that it probably has.
    pub fn estimate(&self) -> u64 {
        ((self.fixed + self.state.history.size()) as f64 * self.density) as u64
    }

    /// The bytes that `tokens` probably stand for.
    pub fn bytes(&self, tokens: u64) -> usize {
        (tokens as f64 / self.density) as usize
    }

    /// The most bytes for one tool result, or for the project's instructions.
    pub fn largest_piece(&self) -> usize {
        self.bytes(self.window / 8).min(LARGEST_PIECE)
    }

    /// The largest request that leaves space for a reply and for a wrong estimate.
    fn limit(&self) -> u64 {
        self.window - self.window / 16 - self.max_output.min(self.window / 8)
    }

    /// The size left for turns and results. `None` when even the task does not fit.
    pub fn room(&self) -> Option<usize> {
        self.bytes(self.limit()).checked_sub(self.fixed + self.state.history.pinned_size())
    }

    /// Whether the provider's own count is over the limit, whatever the estimate says.
    pub fn counted_too_many(&self) -> bool {
        self.counted.is_some_and(|counted| !counted.compacted_since && counted.tokens > self.limit())
    }

    /// Some servers refuse a request whose output limit does not fit in the window too.
    pub fn output_limit(&self) -> u64 {
        let free = (self.window - self.window / 16).saturating_sub(self.estimate());
        self.max_output.min(free.max(self.window / 8)).max(1)
    }
}
