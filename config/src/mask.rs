//! Replaces known secret values in text before it is stored, shown or sent to a model.

use std::borrow::Cow;

/// A regular expression for the start of the keys that well-known services issue.
pub const KEY_SHAPES: &str = concat!(
    r"-----BEGIN [A-Z ]*PRIVATE KEY|\b(AKIA|ASIA)[0-9A-Z]{16}\b|\bgh[pousr]_[0-9A-Za-z]{30}",
    r"|\bgithub_pat_\w{30}|\bglpat-[0-9A-Za-z_-]{20}|\bxox[abprs]-[0-9A-Za-z-]{10}|\bAIza[0-9A-Za-z_-]{35}",
    r"|\b[sr]k_live_\w{16}|\bsk-[a-z0-9-]*[0-9A-Za-z_]{20}|\bnpm_[0-9A-Za-z]{36}",
);

/// Shorter values are too likely to be ordinary words.
const SHORTEST: usize = 8;

#[derive(Clone, Default)]
pub struct Mask {
    /// Longest first, so that a secret containing another is hidden whole.
    values: Vec<String>,
}

impl Mask {
    /// What stands in for a secret. Text holding it must never be written over the real value.
    pub const MARK: &str = "[secret hidden by midwatch]";

    pub fn add(&mut self, value: &str) {
        let value = value.trim();
        if value.len() >= SHORTEST && !self.values.iter().any(|known| known == value) {
            let place = self.values.partition_point(|known| known.len() > value.len());
            self.values.insert(place, value.to_owned());
        }
    }

    pub fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.values.iter().fold(Cow::Borrowed(text), |text, value| {
            if text.contains(value.as_str()) { text.replace(value.as_str(), Self::MARK).into() } else { text }
        })
    }

    /// How many bytes at the end of `text` could be the start of a secret, and so must wait for more.
    pub fn unfinished_tail(&self, text: &str) -> usize {
        let overlap = |value: &String| {
            (1..value.len()).rev().find(|&n| value.is_char_boundary(n) && text.ends_with(&value[..n]))
        };
        self.values.iter().filter_map(overlap).max().unwrap_or(0)
    }
}

impl std::fmt::Debug for Mask {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Mask({} values)", self.values.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_secrets_are_hidden_and_split_ones_wait() {
        let mut mask = Mask::default();
        ["abcdefgh", "abcdefgh-longer", "true"].into_iter().for_each(|value| mask.add(value));
        assert_eq!(mask.apply("true abcdefgh-longer!"), format!("true {}!", Mask::MARK));
        assert_eq!(mask.unfinished_tail("x abc"), 3);
        assert_eq!(mask.unfinished_tail("x"), 0);
    }
}
