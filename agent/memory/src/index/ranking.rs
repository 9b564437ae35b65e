//! Finds the best chunks with a bounded amount of work, however large the indexes are.
//!
//! FTS5's own `bm25()` reads every match of every word. Here FTS5 makes a shortlist from the rarest words,
//! and BM25 is worked out for that alone, from stored counts.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use memchr::memmem::Finder;
use rusqlite::{OptionalExtension, params};

use super::chunks::whole_words;
use super::{ALL_BYTES, ALL_CHUNKS, Index, PRIORITY_SHIFT, words};
use crate::Result;

/// BM25's usual constants.
const SATURATION: f64 = 1.2;
const LENGTH_WEIGHT: f64 = 0.75;
const PREFIX_WEIGHT: f64 = 0.3;
const LAST_DAY_BOOST: f64 = 1.1;
const QUERY_BYTES: usize = 2000;
const QUERY_WORDS: usize = 48;
const RAREST_WORDS: usize = 12;
const COMPLETIONS: i64 = 8;

pub(crate) struct Query {
    words: Vec<String>,
    prefixes: bool,
    /// How many chunks are looked at for each term, and how many are scored in full.
    depth: i64,
    shortlist: usize,
}

impl Query {
    /// What someone typed into a search.
    pub fn typed(text: &str) -> Self {
        Self { words: first_words(text, words::of_query), prefixes: true, depth: 2000, shortlist: 200 }
    }

    /// A task's prompt, for which there is about a millisecond.
    pub fn prompt(text: &str) -> Self {
        Self { words: first_words(text, words::topics), prefixes: false, depth: 48, shortlist: 16 }
    }

    pub fn word_count(&self) -> usize {
        self.words.len()
    }

    /// About `bytes` of `text`, from the line that has most of the words.
    pub fn excerpt(&self, text: &str, bytes: usize) -> String {
        if text.len() <= bytes {
            return text.into();
        }
        let starts: Vec<_> = self.words.iter().map(|word| format!(" {word}")).collect();
        let (mut at, mut best) = (0, (0, 0));
        while at < text.len() {
            let line = text[at..].split_inclusive('\n').next().unwrap_or_default();
            let piece = whole_words(line, bytes / 2);
            let terms = words::of_document(piece);
            let found = starts.iter().filter(|start| terms.contains(*start)).count();
            best = if found > best.0 { (found, at) } else { best };
            at += piece.len();
        }
        let shown = whole_words(&text[best.1..], bytes);
        let dots = |is_cut| if is_cut { "…" } else { "" };
        format!("{}{}{}", dots(best.1 > 0), shown.trim(), dots(best.1 + shown.len() < text.len()))
    }
}

fn first_words(text: &str, split: fn(&str) -> Vec<String>) -> Vec<String> {
    split(whole_words(text, QUERY_BYTES)).into_iter().take(QUERY_WORDS).collect()
}

#[derive(Debug, Clone, PartialEq)]
pub struct Hit {
    /// Which of the indexes has it.
    pub(crate) index: usize,
    pub source: String,
    pub text: String,
    pub score: f64,
    /// How many of the query's words it has.
    pub(crate) matched: usize,
}

struct Word<'a> {
    text: &'a str,
    /// The terms that it stands for, each with the index that has it.
    terms: Vec<(usize, String)>,
    rarity: f64,
}

/// The best chunk of each source, best first.
pub(crate) fn search(indexes: &[Index], query: &Query, now: Timestamp) -> Result<Vec<Hit>> {
    let _snapshots =
        indexes.iter().map(|index| index.0.unchecked_transaction()).collect::<Result<Vec<_>, _>>()?;
    let total = |term| indexes.iter().map(|index| index.count(term)).sum::<Result<f64>>();
    let chunks = total(ALL_CHUNKS)?.max(1.0);
    let usual_length = (total(ALL_BYTES)? / chunks).max(1.0);
    let words = rarest_words(indexes, query, chunks)?;
    let finders: Vec<_> =
        words.iter().map(|word| Finder::new(&format!(" {}", word.text)).into_owned()).collect();

    let mut hits = Vec::new();
    for (index, id) in shortlist(indexes, query, &words)? {
        let mut statement =
            indexes[index].0.prepare_cached("SELECT source, at, terms, text FROM chunks WHERE id = ?")?;
        let row = statement.query_row([id], |row| <(String, i64, String, String)>::try_from(row));
        let Some((source, at, terms, text)) = row.optional()? else { continue };
        let length = 1.0 - LENGTH_WEIGHT + LENGTH_WEIGHT * terms.len() as f64 / usual_length;
        let (mut score, mut matched) = (0.0, 0);
        for (word, finder) in words.iter().zip(&finders) {
            let weight = |at: usize| match terms.as_bytes().get(at + 1 + word.text.len()) {
                Some(b' ') => 1.0,
                _ if query.prefixes => PREFIX_WEIGHT,
                _ => 0.0,
            };
            let often: f64 = finder.find_iter(terms.as_bytes()).map(weight).sum();
            score += word.rarity * often * (SATURATION + 1.0) / (often + SATURATION * length);
            matched += usize::from(often > 0.0);
        }
        score *= truth(id) * if now.as_second() - at < 86_400 { LAST_DAY_BOOST } else { 1.0 };
        hits.push(Hit { index, source, text, score, matched });
    }
    hits.sort_by(|one, other| other.score.total_cmp(&one.score));
    let mut seen = HashSet::new();
    hits.retain(|hit| seen.insert((hit.index, hit.source.clone())));
    Ok(hits)
}

fn truth(id: i64) -> f64 {
    (id >> PRIORITY_SHIFT) as f64 / 50.0
}

fn rarest_words<'a>(indexes: &[Index], query: &'a Query, chunks: f64) -> Result<Vec<Word<'a>>> {
    let mut words = Vec::new();
    for text in &query.words {
        let (mut terms, mut holders) = (Vec::new(), 0.0);
        for (place, index) in indexes.iter().enumerate() {
            let found = match query.prefixes && text.len() > 1 {
                true => index.completions(text)?,
                false => vec![(text.clone(), index.count(text)?)],
            };
            holders += found.iter().map(|(_, count)| *count).fold(0.0, f64::max);
            terms.extend(found.into_iter().filter(|(_, count)| *count > 0.0).map(|(term, _)| (place, term)));
        }
        let rarity = (1.0 + (chunks - holders + 0.5) / (holders + 0.5)).ln();
        words.extend((!terms.is_empty()).then_some(Word { text, terms, rarity }));
    }
    words.sort_by(|one, other| other.rarity.total_cmp(&one.rarity));
    words.truncate(RAREST_WORDS);
    Ok(words)
}

fn shortlist(indexes: &[Index], query: &Query, words: &[Word<'_>]) -> Result<Vec<(usize, i64)>> {
    let (mut tally, mut is_partial) = (HashMap::<_, f64>::new(), false);
    for word in words {
        let mut seen = HashSet::new();
        for (index, term) in &word.terms {
            let (weight, depth) = if term == word.text {
                (1.0, query.depth)
            } else {
                (PREFIX_WEIGHT, query.depth / COMPLETIONS)
            };
            let ids = indexes[*index].matching(&format!("\"{term}\""), depth)?;
            is_partial |= ids.len() as i64 == depth;
            for id in ids.into_iter().filter(|id| seen.insert((*index, *id))) {
                *tally.entry((*index, id)).or_default() += weight * word.rarity * truth(id);
            }
        }
    }
    // A chunk with all the words must be found even when each of them is common.
    if is_partial && query.prefixes && words.len() > 1 {
        let all = words.iter().map(|word| format!("\"{}\"", word.terms[0].1)).collect::<Vec<_>>().join(" ");
        let rarity: f64 = words.iter().map(|word| word.rarity).sum();
        for (place, index) in indexes.iter().enumerate() {
            let ids = index.matching(&all, query.shortlist as i64)?;
            tally.extend(ids.into_iter().map(|id| ((place, id), rarity * truth(id))));
        }
    }
    let mut tally = Vec::from_iter(tally);
    tally.sort_unstable_by(|one, other| other.1.total_cmp(&one.1).then(other.0.cmp(&one.0)));
    Ok(tally.into_iter().take(query.shortlist).map(|(chunk, _)| chunk).collect())
}

impl Index {
    fn count(&self, term: &str) -> Result<f64> {
        let mut statement = self.0.prepare_cached("SELECT count FROM counts WHERE term = ?")?;
        Ok(statement.query_row([term], |row| row.get(0)).optional()?.unwrap_or(0.0))
    }

    /// The word itself, then the commonest terms that start with it.
    fn completions(&self, word: &str) -> Result<Vec<(String, f64)>> {
        let sql = "SELECT * FROM (SELECT term, count FROM counts WHERE term >= ?1 AND term < ?1 || char(1114111) LIMIT 2000)
            ORDER BY term <> ?1, count DESC LIMIT ?2";
        let mut statement = self.0.prepare_cached(sql)?;
        Ok(statement
            .query_map(params![word, COMPLETIONS], |row| row.try_into())?
            .collect::<Result<_, _>>()?)
    }

    /// The most trusted first, and among those the newest.
    fn matching(&self, expression: &str, limit: i64) -> Result<Vec<i64>> {
        let mut statement = self.0.prepare_cached("SELECT rowid FROM words(?) ORDER BY rowid DESC")?;
        Ok(statement
            .query_map([expression], |row| row.get(0))?
            .take(limit as usize)
            .collect::<Result<_, _>>()?)
    }
}
