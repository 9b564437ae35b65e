//! What tokens cost.

use midwatch_config::ModelSettings;
use midwatch_protocol::{Rates, Usage, Usd};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Pricing {
    Free,
    Known(Price),
    Unknown,
}

/// Dollars per million tokens. A cache price that is not given is the input price.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
    pub long: Option<LongPrompt>,
}

/// Prices for the whole request once its prompt is longer than `above` tokens.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LongPrompt {
    pub above: u64,
    pub input: f64,
    pub output: f64,
}

impl Price {
    /// Other base prices, with the cache prices keeping their proportion to the input price.
    fn rebased(self, input: f64, output: f64) -> Self {
        let scaled = |price: Option<f64>| price.filter(|_| self.input > 0.0).map(|p| p * input / self.input);
        let (cache_read, cache_write) = (scaled(self.cache_read), scaled(self.cache_write));
        Self { input, output, cache_read, cache_write, long: None }
    }

    fn at(self, input_tokens: u64) -> Self {
        match self.long {
            Some(long) if input_tokens > long.above => self.rebased(long.input, long.output),
            _ => self,
        }
    }
}

impl Pricing {
    /// These prices under the user's. `None` when the result lacks an input or an output price.
    pub(crate) fn overridden(self, settings: &ModelSettings) -> Option<Self> {
        let ModelSettings { input_price, output_price, cache_read_price, cache_write_price, .. } = *settings;
        if [input_price, output_price, cache_read_price, cache_write_price] == [None; 4] {
            return Some(self);
        }
        let mut price = match (self, input_price, output_price) {
            (Self::Known(listed), None, None) => listed,
            (Self::Known(listed), input, output) => {
                listed.rebased(input.unwrap_or(listed.input), output.unwrap_or(listed.output))
            }
            (_, input, output) => Price { input: input?, output: output?, ..Price::default() },
        };
        price.cache_read = cache_read_price.or(price.cache_read);
        price.cache_write = cache_write_price.or(price.cache_write);
        let all = [Some(price.input), Some(price.output), price.cache_read, price.cache_write];
        Some(if all.into_iter().flatten().all(|p| p == 0.0) { Self::Free } else { Self::Known(price) })
    }

    pub(crate) fn worst_rates(self, input_tokens: u64) -> Option<Rates> {
        match self {
            Self::Free => Some(Rates { input: 0.0, output: 0.0 }),
            Self::Unknown => None,
            Self::Known(price) => {
                let Price { input, output, cache_read, cache_write, .. } = price.at(input_tokens);
                let input = [cache_read, cache_write].into_iter().flatten().fold(input, f64::max);
                Some(Rates { input, output })
            }
        }
    }

    /// `None` when the price or the usage is unknown.
    pub fn cost(self, usage: Option<Usage>) -> Option<Usd> {
        match (self, usage) {
            (Self::Free, _) => Some(Usd::ZERO),
            (Self::Known(price), Some(usage)) => {
                let price = price.at(usage.input_tokens);
                let (read, written) = (usage.cache_read_tokens, usage.cache_write_tokens);
                let millionths = usage.input_tokens.saturating_sub(read).saturating_sub(written) as f64
                    * price.input
                    + read as f64 * price.cache_read.unwrap_or(price.input)
                    + written as f64 * price.cache_write.unwrap_or(price.input)
                    + usage.output_tokens as f64 * price.output;
                Some(Usd(millionths.round() as i64))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTED: Pricing = Pricing::Known(Price {
        input: 2.0,
        output: 10.0,
        cache_read: Some(0.1),
        cache_write: Some(2.5),
        long: Some(LongPrompt { above: 1000, input: 4.0, output: 15.0 }),
    });

    #[test]
    fn cache_and_long_prompts_have_their_own_prices() {
        let usage = |input_tokens| {
            Some(Usage { input_tokens, output_tokens: 10, cache_read_tokens: 600, cache_write_tokens: 200 })
        };
        assert_eq!(LISTED.cost(usage(1000)), Some(Usd(400 + 60 + 500 + 100)));
        assert_eq!(LISTED.cost(usage(1001)), Some(Usd(804 + 120 + 1000 + 150)));
        assert_eq!(LISTED.cost(None), None);
        assert_eq!(LISTED.worst_rates(1000), Some(Rates { input: 2.5, output: 10.0 }));
        assert_eq!(LISTED.worst_rates(1001), Some(Rates { input: 5.0, output: 15.0 }));
    }

    #[test]
    fn a_configured_price_wins_and_half_of_one_is_refused() {
        let set =
            |input_price, output_price| ModelSettings { input_price, output_price, ..Default::default() };
        let rates =
            |base: Pricing, settings| base.overridden(&settings).map(|p| p.worst_rates(5000).unwrap());
        assert_eq!(rates(LISTED, set(Some(4.0), None)), Some(Rates { input: 5.0, output: 10.0 }));
        assert_eq!(rates(Pricing::Free, set(Some(1.0), Some(2.0))), Some(Rates { input: 1.0, output: 2.0 }));
        assert_eq!(rates(Pricing::Unknown, set(Some(1.0), None)), None);
        assert_eq!(LISTED.overridden(&set(Some(0.0), Some(0.0))), Some(Pricing::Free));
    }
}
