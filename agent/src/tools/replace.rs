//! Finds the text that an edit names and replaces it, leaving every other byte alone.

use std::ops::Range;

use memchr::memmem::Finder;
use memchr::{memchr, memchr_iter, memrchr};

const PLACES_SHOWN: usize = 5;
const NEAREST_LINES: usize = 30;

#[derive(Debug, PartialEq)]
pub(super) struct Replaced {
    pub content: Vec<u8>,
    pub count: usize,
    /// The text was found only by overlooking blanks or the style of quotes.
    pub loosely: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Miss {
    /// With the first line number and the bytes of the most similar lines, if any are similar.
    Absent(Option<(usize, Range<usize>)>),
    /// With the lines of the first few.
    Several(Vec<usize>),
}

#[derive(Clone, Copy, PartialEq)]
enum Tolerance {
    LineEnds,
    BlanksAndQuotes,
}

/// `old` must not be empty.
pub(super) fn replace(content: &[u8], old: &str, new: &str, all: bool) -> Result<Replaced, Miss> {
    // A request that spells out carriage returns means them.
    let literal = old.contains('\r');
    let mut spans = if literal || !old.contains('\n') || memchr(b'\r', content).is_none() {
        find(content, old.as_bytes(), all)
    } else {
        find_folded(content, old, all, Tolerance::LineEnds)
    };
    let loosely = spans.is_empty() && !old.trim().is_empty();
    if loosely {
        spans = find_folded(content, old, all, Tolerance::BlanksAndQuotes);
    }
    if spans.is_empty() {
        return Err(Miss::Absent(nearest(content, old)));
    }
    if spans.len() > 1 && !all {
        return Err(Miss::Several(spans.iter().map(|span| line_number(content, span.start)).collect()));
    }

    let mut edited = Vec::with_capacity(content.len() + new.len());
    let (mut copied, mut next_line, mut crlf) = (0, 0, false);
    for span in &spans {
        edited.extend_from_slice(&content[copied..span.start]);
        let restyled = loosely.then(|| restyle(old, new, &String::from_utf8_lossy(&content[span.clone()])));
        let new = restyled.as_deref().unwrap_or(new);
        if span.start >= next_line {
            (next_line, crlf) = line_end(content, span.start);
        }
        if crlf && !literal {
            edited.extend_from_slice(with_crlf(new).as_bytes());
        } else {
            edited.extend_from_slice(new.as_bytes());
        }
        copied = span.end;
    }
    edited.extend_from_slice(&content[copied..]);
    Ok(Replaced { content: edited, count: spans.len(), loosely })
}

pub(super) fn with_crlf(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\n', "\r\n")
}

/// Where the line holding `at` ends, and whether with CRLF. An unfinished last line follows the one before.
fn line_end(content: &[u8], at: usize) -> (usize, bool) {
    let end = memchr(b'\n', &content[at..]).map_or(content.len(), |ahead| at + ahead + 1);
    (end, memrchr(b'\n', &content[..end]).is_some_and(|feed| content[..feed].ends_with(b"\r")))
}

fn line_number(content: &[u8], at: usize) -> usize {
    1 + memchr_iter(b'\n', &content[..at]).count()
}

/// With `all`, every match. Without, enough to prove ambiguity, to which overlapping matches count.
fn find(content: &[u8], old: &[u8], all: bool) -> Vec<Range<usize>> {
    let finder = Finder::new(old);
    let (step, most) = if all { (old.len(), usize::MAX) } else { (1, PLACES_SHOWN) };
    let from = |start: usize| finder.find(&content[start..]).map(|found| start + found);
    std::iter::successors(from(0), |last| from(last + step)).take(most).map(|at| at..at + old.len()).collect()
}

fn find_folded(content: &[u8], old: &str, all: bool, tolerance: Tolerance) -> Vec<Range<usize>> {
    let folded = |bytes| fold(bytes, tolerance).map(|(_, byte)| byte).collect::<Vec<u8>>();
    let found = find(&folded(content), &folded(old.as_bytes()), all);
    // Folding again, instead of keeping a table of offsets, spares eight times the file's size.
    let mut starts = fold(content, tolerance).map(|(at, _)| at).enumerate();
    let mut ends = fold(content, tolerance).map(|(at, _)| at).enumerate();
    let source = |units: &mut dyn Iterator<Item = (usize, usize)>, wanted: usize| {
        Iterator::find(&mut &mut *units, |(index, _)| *index == wanted).map_or(content.len(), |(_, at)| at)
    };
    found.into_iter().map(|span| source(&mut starts, span.start)..source(&mut ends, span.end)).collect()
}

/// The bytes to compare, each with the offset where what it stands for begins.
fn fold(bytes: &[u8], tolerance: Tolerance) -> impl Iterator<Item = (usize, u8)> {
    let loose = tolerance == Tolerance::BlanksAndQuotes;
    let mut at = 0;
    std::iter::from_fn(move || {
        let rest = &bytes[at..];
        let blanks = if loose { rest.iter().take_while(|b| matches!(b, b' ' | b'\t')).count() } else { 0 };
        let (length, byte) = match &rest[blanks..] {
            [b'\r', b'\n', ..] => (blanks + 2, b'\n'),
            [b'\n', ..] => (blanks + 1, b'\n'),
            _ if blanks > 0 => (blanks, b' '),
            [0xe2, 0x80, 0x98 | 0x99, ..] if loose => (3, b'\''),
            [0xe2, 0x80, 0x9c | 0x9d, ..] if loose => (3, b'"'),
            [0xc2, 0xa0, ..] if loose => (2, b' '),
            [byte, ..] => (1, *byte),
            [] => return None,
        };
        at += length;
        Some((at - length, byte))
    })
}

fn indent(line: &str) -> &str {
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

/// `new` as the file would have it, given that the file has `found` where the request has `old`:
/// unchanged lines keep their bytes, and changed ones take the file's indentation.
fn restyle(old: &str, new: &str, found: &str) -> String {
    let pairs: Vec<_> =
        old.lines().zip(found.lines()).filter(|(asked, _)| !asked.trim().is_empty()).collect();
    let indents = || pairs.iter().map(|(asked, real)| (indent(asked), indent(real)));
    let spaces_for_tab = indents()
        .find(|(asked, real)| real.starts_with('\t') && asked.starts_with(' ') && asked.len() > real.len())
        .map(|(asked, real)| " ".repeat(asked.len() / real.len()));
    let restyle_line = |line: &str| {
        if let Some((_, real)) = pairs.iter().find(|(asked, _)| *asked == line) {
            return (*real).to_owned();
        }
        let (own, text) = line.split_at(indent(line).len());
        let known =
            indents().filter(|(asked, _)| own.starts_with(asked)).max_by_key(|(asked, _)| asked.len());
        let (asked, real) = known.unwrap_or_default();
        let deeper = &own[asked.len()..];
        let deeper = spaces_for_tab.as_ref().map_or(deeper.into(), |spaces| deeper.replace(spaces, "\t"));
        format!("{real}{deeper}{text}")
    };
    new.replace("\r\n", "\n").split('\n').map(restyle_line).collect::<Vec<_>>().join("\n")
}

/// The lines around the one that shares most pairs of bytes with the longest line of `old`.
fn nearest(content: &[u8], old: &str) -> Option<(usize, Range<usize>)> {
    let (lines_before, wanted) = old.lines().map(str::trim).enumerate().max_by_key(|(_, line)| line.len())?;
    let key = |pair: &[u8]| usize::from(pair[0]) << 8 | usize::from(pair[1]);
    let mut wanted_pairs = vec![false; 1 << 16];
    wanted.as_bytes().windows(2).for_each(|pair| wanted_pairs[key(pair)] = true);
    let likeness = |line: &[u8]| {
        let line = line.trim_ascii();
        let shared = line.windows(2).filter(|pair| wanted_pairs[key(pair)]).count().min(wanted.len());
        200 * shared / (line.len() + wanted.len()).max(1)
    };
    let lines = || content.split_inclusive(|byte| *byte == b'\n');
    let (best, score) =
        lines().map(likeness).enumerate().min_by_key(|(_, score)| std::cmp::Reverse(*score))?;
    let first = best.saturating_sub(lines_before.min(NEAREST_LINES / 2));
    let start: usize = lines().take(first).map(<[u8]>::len).sum();
    let length: usize =
        lines().skip(first).take(old.lines().count().min(NEAREST_LINES)).map(<[u8]>::len).sum();
    (score >= 25).then_some((first + 1, start..start + length))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[track_caller]
    fn check(content: &str, old: &str, new: &str, expected: &str) {
        let edited = replace(content.as_bytes(), old, new, false).unwrap().content;
        assert_eq!(String::from_utf8(edited).unwrap(), expected);
    }

    #[test]
    fn line_ends_and_the_byte_order_mark_are_kept() {
        check("\u{feff}a\r\nb\r\nc", "a\nb", "x\ny\nz", "\u{feff}x\r\ny\r\nz\r\nc");
        check("a\r\nb\r\n", "\nb", "\nc", "a\r\nc\r\n");
        check("a\r\nb", "b", "b\nc", "a\r\nb\r\nc");
        check("a\r\nb\nc\n", "b\nc", "x\ny", "a\r\nx\ny\n");
        check("a\r\nb\r\n", "a\r\n", "a\n", "a\nb\r\n");
    }

    #[test]
    fn tolerance_finds_the_span_and_changes_nothing_else() {
        check("“a”\nsay “hi”\n‘b’ \n", "say \"hi\"", "say \"ho\"", "“a”\nsay \"ho\"\n‘b’ \n");
        check(
            "f:\n\tif a: \n\t\tb\n\tc\n",
            "    if a:\n        b",
            "    if a:\n        if x:\n            b",
            "f:\n\tif a: \n\t\tif x:\n\t\t\tb\n\tc\n",
        );
        check("a  b\na b\n", "a b", "c", "a  b\nc\n");
    }

    #[test]
    fn several_matches_are_refused_unless_all_are_meant() {
        assert_eq!(replace(b"x\ny\nx\n", "x", "z", false), Err(Miss::Several(vec![1, 3])));
        assert_eq!(replace(b"aaa", "aa", "b", false), Err(Miss::Several(vec![1, 1])));
        assert_eq!(replace(b"a\nb\r\na\r\nb", "a\nb", "c", false), Err(Miss::Several(vec![1, 3])));
        assert_eq!(replace(b"x\r\nx\r\n", "x\n", "z\n", true).unwrap().content, b"z\r\nz\r\n");
    }

    #[test]
    fn a_miss_points_at_the_nearest_lines() {
        let content = b"one\nfn parse() {\n    let total = count + 1;\n}\n";
        let miss = replace(content, "fn parse() {\n    let total = count + 2;", "", false);
        assert_eq!(miss, Err(Miss::Absent(Some((2, 4..44)))));
        assert_eq!(replace(content, "zzzz", "", false), Err(Miss::Absent(None)));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn bytes_outside_the_span_never_change(
            before in prop::collection::vec(prop::sample::select(b"a \t\r\n\xff\xe2\x80".as_slice()), 0..30),
            after in prop::collection::vec(prop::sample::select(b"a \t\r\n\xff\x99".as_slice()), 0..30),
            middle in "[b \t\n“’]{0,12}",
            crlf: bool,
        ) {
            let stored = if crlf { with_crlf(&middle) } else { middle.clone() };
            let content = [&before, b"<".as_slice(), stored.as_bytes(), b">", &after].concat();
            let old = format!("<{}>", middle.replace('\t', "    ").replace('“', "\""));
            let edited = replace(&content, &old, "NEW", false).unwrap().content;
            prop_assert_eq!(edited, [&before, b"NEW".as_slice(), &after].concat());
        }
    }
}
