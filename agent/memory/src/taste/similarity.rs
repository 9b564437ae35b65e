//! How alike short texts are, by their words alone.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;

use super::Rule;
use crate::index::chunks::whole_words;
use crate::index::words::topics;

const MOST_IN_PROMPT: usize = 8;
const PROMPT_BYTES: usize = 4000;

pub(super) fn words(text: &str) -> BTreeSet<String> {
    topics(text).into_iter().collect()
}

pub(super) fn jaccard(one: &BTreeSet<String>, other: &BTreeSet<String>) -> f64 {
    one.intersection(other).count() as f64 / one.union(other).count().max(1) as f64
}

/// The rules in force that are most like the prompt, by TF-IDF cosine and Jaccard index in equal parts.
/// Those of this very conversation come first, and confidence settles ties.
pub fn for_prompt<'a>(rules: &'a [Rule], prompt: &str, now: Timestamp) -> Vec<&'a Rule> {
    let mut seen = BTreeSet::new();
    let rules: Vec<_> =
        rules.iter().filter(|rule| rule.is_in_force(now) && seen.insert(&rule.text)).collect();
    if rules.len() <= MOST_IN_PROMPT {
        return rules;
    }
    let (asked, each): (_, Vec<_>) =
        (words(whole_words(prompt, PROMPT_BYTES)), rules.iter().map(|rule| words(&rule.text)).collect());
    let mut holders = HashMap::<&String, f64>::new();
    each.iter().flatten().for_each(|word| *holders.entry(word).or_default() += 1.0);
    // In a sentence, a word's frequency is as good as whether it is there.
    let squared =
        |word: &String| (1.0 + rules.len() as f64 / (1.0 + holders.get(word).unwrap_or(&0.0))).ln().powi(2);
    let length = |words: &BTreeSet<String>| words.iter().map(squared).sum::<f64>().sqrt().max(f64::EPSILON);
    let asked_length = length(&asked);
    let likeness = |own: &BTreeSet<String>| {
        let cosine = own.intersection(&asked).map(squared).sum::<f64>() / (length(own) * asked_length);
        (cosine + jaccard(own, &asked)) / 2.0
    };
    let rank =
        |rule: &Rule, own| f64::from(rule.task.is_some()) + likeness(own) + rule.confidence(now) / 1000.0;
    let mut ranked: Vec<_> = rules.iter().zip(&each).map(|(rule, own)| (rank(rule, own), *rule)).collect();
    ranked.sort_by(|one, other| other.0.total_cmp(&one.0));
    ranked.into_iter().take(MOST_IN_PROMPT).map(|(_, rule)| rule).collect()
}
