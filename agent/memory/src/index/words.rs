//! Text as search terms. Documents and queries pass through the same rules, and a term is only letters and digits.

use std::borrow::Cow;
use std::collections::HashSet;

use unicode_normalization::UnicodeNormalization;

const LONGEST_TERM: usize = 64;
/// Words that say nothing of what a task is about.
const FILLER: &str = " a about add after again all also an and any are as at be because been before but by can change \
    could did do does each fix for from get had has have how i if in instead into is it its just let make me more must my \
    need new now of on one only or other our out please s should so some t task than that the their them then there these \
    they this to too up update us use used using want was we were what when where which while who why will with would \
    you your always avoid don dont never no not stop ";

/// Scripts that are written without spaces.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{20000}'..='\u{3ffff}')
}

fn without_accents(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    let bare: String = text.nfkd().filter(|c| !matches!(c, '\u{300}'..='\u{36f}')).nfc().collect();
    let whole_letters =
        [("ßẞ", "ss"), ("øØ", "o"), ("łŁ", "l"), ("đĐ", "d"), ("æÆ", "ae"), ("œŒ", "oe"), ("ı", "i")];
    let replace = |text: String, (letters, plain): (&str, &str)| text.replace(|c| letters.contains(c), plain);
    whole_letters.into_iter().fold(bare, replace).into()
}

/// Enough to bring "parse", "parses", "parsed" and "parsing" together.
fn stem(word: &str) -> &str {
    let without = |ending| {
        word.strip_suffix(ending).filter(|rest: &&str| rest.len() >= 4 || (ending == "s" && rest.len() == 3))
    };
    let is_plain = word.bytes().all(|byte| byte.is_ascii_lowercase()) && !word.ends_with("ss");
    ["ing", "ed", "es", "s", "e"].into_iter().filter(|_| is_plain).find_map(without).unwrap_or(word)
}

/// The parts of `parseHTTPDate` or `parse_http_date`.
fn parts(identifier: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    for piece in identifier.split('_').filter(|piece| !piece.is_empty()) {
        let (mut start, mut previous, mut chars) = (0, 'A', piece.char_indices().peekable());
        while let Some((at, c)) = chars.next() {
            let next_is_small = chars.peek().is_some_and(|(_, next)| next.is_lowercase() && *next != 's');
            if at > 0 && c.is_uppercase() && (previous.is_lowercase() || next_is_small) {
                parts.push(&piece[start..at]);
                start = at;
            }
            previous = c;
        }
        parts.push(&piece[start..]);
    }
    parts
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Document,
    Query,
}

fn each_word(text: &str, side: Side, mut visit: impl FnMut(&str)) {
    let text = without_accents(text);
    let mut visit = |word: &str| visit(&word[..word.floor_char_boundary(LONGEST_TERM)]);
    for mut rest in text.split(|c: char| !c.is_alphanumeric() && c != '_') {
        while let Some(unspaced) = rest.chars().next().map(is_unspaced) {
            let run;
            (run, rest) = rest.split_at(rest.find(|c| is_unspaced(c) != unspaced).unwrap_or(rest.len()));
            if unspaced {
                let edges: Vec<_> = run.char_indices().map(|(at, _)| at).chain([run.len()]).collect();
                edges.windows(3).for_each(|pair| visit(&run[pair[0]..pair[2]]));
                if side == Side::Document || edges.len() == 2 {
                    edges.windows(2).for_each(|one| visit(&run[one[0]..one[1]]));
                }
                continue;
            }
            let parts = parts(run);
            let whole = (parts.len() > 1).then(|| parts.concat());
            for word in parts.into_iter().chain(whole.as_deref()) {
                visit(&word.to_lowercase().replace(|c: char| !c.is_alphanumeric(), ""));
            }
        }
    }
}

/// Every word and its stem, each between spaces.
pub fn of_document(text: &str) -> String {
    let mut terms = String::from(" ");
    each_word(text, Side::Document, |word| {
        terms.extend([word, " "]);
        terms.extend(Some([stem(word), " "]).filter(|[stem, _]| *stem != word).into_iter().flatten());
    });
    terms
}

fn stems(text: &str, wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let (mut stems, mut seen) = (Vec::new(), HashSet::new());
    each_word(text, Side::Query, |word| {
        if wanted(word) && seen.insert(stem(word).to_owned()) {
            stems.push(stem(word).to_owned());
        }
    });
    stems
}

/// The distinct stems that say what a text is about.
pub fn topics(text: &str) -> Vec<String> {
    stems(text, |word| word.len() > 1 && !FILLER.contains(&format!(" {word} ")))
}

/// The topics; or every word, for a query that has nothing else.
pub fn of_query(text: &str) -> Vec<String> {
    Some(topics(text)).filter(|topics| !topics.is_empty()).unwrap_or_else(|| stems(text, |_| true))
}
